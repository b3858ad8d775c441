"""The system's limit on open files, which sockets count against."""

import sys
from contextlib import suppress

# macOS allows no more than 10,240, whatever its hard limit says.
_WANTED = 8192
# Windows has no such limit, but an event loop there can watch only this many sockets.
_ON_WINDOWS = 512
# These are reserved for the job's state, its input, temporary files, workers and S3.
_FOR_FILES = 128
# The source and the target each have a client for tables and one for streams.
_CLIENTS = 4
_FEWEST, _MOST = 8, 320


def connections_each() -> int:
    """Return how many connections one client may hold, after raising a low soft limit."""
    return max(_FEWEST, min(_MOST, (_raised_limit() - _FOR_FILES) // _CLIENTS))


def _raised_limit() -> int:
    if sys.platform == "win32":
        return _ON_WINDOWS
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, most = (_WANTED if n == resource.RLIM_INFINITY else min(n, _WANTED) for n in limits)
    if soft < most:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            return most
    return soft
