"""The `undo` command, which puts back what a job changed, from its undo log."""
