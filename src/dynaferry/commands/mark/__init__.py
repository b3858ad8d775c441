"""`mark`: pushing a table's items through its stream."""
