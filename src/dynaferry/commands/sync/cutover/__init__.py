"""Switching the application to the target, or back, once both tables are shown to match."""
