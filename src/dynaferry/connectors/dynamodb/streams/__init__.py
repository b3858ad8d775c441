"""A table's stream as a source."""
