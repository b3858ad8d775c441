"""What jobs share in one process: connections, workers and rate limits."""
