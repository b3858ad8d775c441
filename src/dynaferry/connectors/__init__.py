"""The sources and the sinks of each kind. `source` and `sink` have the contracts."""
