"""Short ways to and from encoded items. What is unusual is left to the ordinary ways in `model`."""
