"""`sync` into a folder, which keeps a continuous backup of each table."""
