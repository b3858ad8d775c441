"""The targets that a job can write to. Each kind checks itself and opens a sink."""
