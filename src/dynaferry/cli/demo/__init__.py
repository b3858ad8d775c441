"""The emulator behind `dynaferry demo`."""
