"""`dynaferry demo`: the main jobs on an embedded emulator."""
