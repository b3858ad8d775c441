"""Values, keys, limits and shaping. The Lambda carries these, so they use no other library."""
