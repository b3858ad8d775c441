"""Following a continuous backup, which needs no access to the table that it is of."""
