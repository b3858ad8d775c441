"""The `inspect` command, which counts what a source holds and warns of surprises."""
