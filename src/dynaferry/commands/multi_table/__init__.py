"""Jobs on many tables. Each table gets an ordinary job, and they share one plan and summary."""
