"""The runner that takes every job through its steps."""
