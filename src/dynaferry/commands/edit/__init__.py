"""The `update` and `delete` commands, which change a table's own items."""
