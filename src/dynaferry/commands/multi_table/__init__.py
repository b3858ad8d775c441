"""A job of many tables: an ordinary job for each, under one plan, summary and resume."""
