"""`update` and `delete`: changing a table's own items."""
