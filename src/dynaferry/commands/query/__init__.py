"""The `query` command, which runs SQL over the items that a `read` gives."""
