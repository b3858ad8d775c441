"""Work that releases the GIL, spread over threads, with its results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Generic, TypeVar

from dynaferry.base.cores import thread_count

T = TypeVar("T")
U = TypeVar("U")


class OrderedCalls(Generic[T]):
    """Makes calls with no side effects on threads. A failure is raised in its result's place."""

    def __init__(self) -> None:
        self._threads = thread_count()
        self._pool = ThreadPoolExecutor(self._threads, "dynaferry")
        self._begun: deque[Future[T]] = deque()

    def add(self, call: Callable[[], T]) -> None:
        self._begun.append(self._pool.submit(call))

    def due(self) -> Iterator[T]:
        """Yield the oldest results, until no more calls are left than there are threads."""
        while len(self._begun) > self._threads:
            yield self._begun.popleft().result()

    def rest(self) -> Iterator[T]:
        while self._begun:
            yield self._begun.popleft().result()

    def close(self) -> None:
        """Drop the calls. It cannot wait, as the garbage collector may run it on their threads."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._begun.clear()


def map_on_threads(work: Callable[[T], U], inputs: Iterable[T]) -> Generator[U, None, None]:
    """Do what `map` does, a few inputs ahead. The inputs are read on the caller's thread."""
    with closing(OrderedCalls[U]()) as calls:
        for one in inputs:
            calls.add(partial(work, one))
            yield from calls.due()
        yield from calls.rest()


def write_behind(write: Callable[[T], object], values: Iterable[T]) -> None:
    """Write each value on a thread while the next is made. No write outlasts this call."""
    with ThreadPoolExecutor(1, "dynaferry") as pool:
        writing: Future[object] | None = None
        for value in values:
            if writing:
                writing.result()
            # A store finds the job's state through the context.
            writing = pool.submit(copy_context().run, write, value)
            del value
        if writing:
            writing.result()
