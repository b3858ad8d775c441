"""`read`: handing the items of any source to Python."""
