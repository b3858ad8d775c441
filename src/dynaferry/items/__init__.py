"""Values, keys, limits and shaping. Standard library only, so that the Lambda bundle can carry it."""
