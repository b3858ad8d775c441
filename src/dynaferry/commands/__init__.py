"""Each command has a folder here, with all that only it uses."""
