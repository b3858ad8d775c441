"""The checks that a source and its options must pass before anything is written."""
