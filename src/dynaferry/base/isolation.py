"""Running the user's own code so that it can neither print among the items nor hold a job up."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, TypeVar

from dynaferry.base.errors import AbandonedError

T = TypeVar("T")

# This makes a call on a thread that an interrupted job can abandon. Workers and Lambda leave it
# unset.
call_elsewhere: ContextVar[Callable[[Callable[[], Any]], Any] | None] = ContextVar(
    "call_elsewhere", default=None
)
# On that thread, this tells whether the job has abandoned it.
is_abandoned: ContextVar[Callable[[], bool]] = ContextVar("is_abandoned", default=lambda: False)

# These threads are running the user's code now.
_isolated_threads: set[int] = set()
_switching = threading.Lock()


class _Stdout:
    """Stands in for `sys.stdout`, which the other threads of a library caller go on using."""

    def __init__(self, stdout: Any) -> None:
        self.stdout = stdout

    def __getattr__(self, name: str) -> Any:
        diverted = threading.get_ident() in _isolated_threads
        return getattr(sys.stderr if diverted else self.stdout, name)


# The wrappers are cached because `print` on another thread may be using one without holding a
# reference to it.
_wrap_stdout = lru_cache(maxsize=8)(_Stdout)


def isolated(call: Callable[..., T], *arguments: Any) -> T:
    """Make a call that runs the user's code. A nested call costs almost nothing."""
    if threading.get_ident() in _isolated_threads:
        if is_abandoned.get()():
            raise AbandonedError("The job has ended, so its transform gets no more records.")
        return call(*arguments)
    diverted = partial(_diverted, call, *arguments)
    elsewhere = call_elsewhere.get()
    result: T = elsewhere(diverted) if elsewhere else diverted()
    return result


def _diverted(call: Callable[..., T], *arguments: Any) -> T:
    with _printing_to_stderr():
        return call(*arguments)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    with _switching:
        _isolated_threads.add(threading.get_ident())
        if sys.stdout is not None and not isinstance(sys.stdout, _Stdout):
            sys.stdout = _wrap_stdout(sys.stdout)
    try:
        yield
    finally:
        with _switching:
            _isolated_threads.discard(threading.get_ident())
            if not _isolated_threads and isinstance(sys.stdout, _Stdout):
                sys.stdout = sys.stdout.stdout
