"""Embulk job files, translated into a copy."""
