"""The one job runner, and the steps of each kind of job."""
