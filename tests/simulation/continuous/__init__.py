"""The parts of the `continuous` scenario: its table, and the checks of what a backup offers."""
