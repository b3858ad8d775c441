"""The `rewind` command, which puts the items of a live table back as they were at a time."""
