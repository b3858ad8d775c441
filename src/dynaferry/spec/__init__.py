"""The description of a job: its source, its target and its options, validated once."""
