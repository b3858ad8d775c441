"""What a job can write to. Each kind of target checks itself, and opens a sink."""
