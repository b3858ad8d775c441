"""How fast a job may use a table."""
