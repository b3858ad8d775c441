"""Reading and writing JSON, in each of its dialects."""
