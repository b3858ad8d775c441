"""Tables of a SQL database that hold items: writing them as rows, and reading them back."""
