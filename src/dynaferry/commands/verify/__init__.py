"""Comparing a source with a table, and repairing the table."""
