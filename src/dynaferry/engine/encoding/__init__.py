"""Turning batches of records into writes."""
