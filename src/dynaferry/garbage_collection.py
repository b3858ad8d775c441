"""Pausing Python's search for cycles, in a program that is not ours to tune."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many containers and no cycle. It must not wait for anything."""
    if not gc.isenabled():
        # Another thread may have paused it, and is then the one to start it again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
