"""Refusing an iterator that an unfinished job has read from, as a retry would miss records."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import ref

from dynaferry.base.errors import DynaferryError

# A retry comes soon, so the last few are enough.
_used: deque[Callable[[], object]] = deque(maxlen=64)


@contextmanager
def used_once(source: object) -> Iterator[None]:
    kind = type(source)
    if not (hasattr(kind, "__next__") or hasattr(kind, "__anext__")):
        yield
        return
    if any(used() is source for used in list(_used)):
        raise DynaferryError(
            "An earlier job took records from this iterator and did not finish, so this one would "
            "lack them. Make a new iterator or cursor, or pass a list."
        )
    try:
        yield
    except BaseException:
        try:
            _used.append(ref(source))
        except TypeError:
            _used.append(lambda: source)
        raise
