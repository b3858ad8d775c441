"""The `changes` command, which shows what a table's stream or its continuous backup holds."""
