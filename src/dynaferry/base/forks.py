"""Refusing library calls in a process that was forked in the middle of another thread's call.

Such a child has copies of the locks that the call held, in SQLite or in Python's imports, and it
has no thread that would release them.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dynaferry.base.errors import RefusedError

# This maps each running call to the id of the thread that made it.
_callers: dict[object, int] = {}
_forked_in_a_call = threading.Event()


def refuse_unsafe_fork() -> None:
    if _forked_in_a_call.is_set():
        raise RefusedError(
            "This process was forked while another thread was in a dynaferry call, so a call here "
            "could hang. Nothing was written. Start the process with the spawn method, as with "
            'multiprocessing.get_context("spawn").'
        )


@contextmanager
def library_call(caller: int | None = None) -> Iterator[None]:
    """Mark a block or a function as a call by this thread, or by the thread with the given id."""
    refuse_unsafe_fork()
    call = object()
    _callers[call] = caller or threading.get_ident()
    try:
        yield
    finally:
        del _callers[call]


def _note_fork() -> None:
    if set(_callers.values()) - {threading.get_ident()}:
        _forked_in_a_call.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
