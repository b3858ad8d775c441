"""The `changes` command, which shows what a table's stream holds."""
