"""What `read` returns: items as dicts, as Arrow and as data frames."""
