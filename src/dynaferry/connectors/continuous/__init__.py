"""A continuous backup: reading its log, choosing what a restore applies, and writing it."""
