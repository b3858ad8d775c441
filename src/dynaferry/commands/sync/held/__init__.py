"""Syncing into a target that holds the job's position, as a database does."""
