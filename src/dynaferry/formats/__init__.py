"""Turning bytes into records, and items into bytes."""
