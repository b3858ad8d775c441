"""`copy`: moving any source into any target, once."""
