"""`make bench`: dynaferry beside the usual scripts, against loopback servers."""
