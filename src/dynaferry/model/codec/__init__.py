"""Fast paths to and from encoded items. Each leaves hard cases to the general path in `model`."""
