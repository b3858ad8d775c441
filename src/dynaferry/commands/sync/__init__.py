"""Following a table's stream, for a live migration."""
