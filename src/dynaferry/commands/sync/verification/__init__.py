"""`sync --verify`: comparing the tables while the application runs, to keep a cut-over short."""
