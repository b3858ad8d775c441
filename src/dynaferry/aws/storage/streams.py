"""The stream that writers are given."""

import io
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from dynaferry.base.errors import DynaferryError, OutputClosedError


class _Forwarding(io.RawIOBase):
    def __init__(self, receivers: tuple[Callable[[Any], object], ...]) -> None:
        self.receivers = receivers
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        return None

    def write(self, data: Any) -> int:
        for receive in self.receivers:
            receive(data)
        self._written += len(data)
        return len(data)


@contextmanager
def writing_to(*receivers: Callable[[Any], object]) -> Iterator[BinaryIO]:
    """Yield a stream that passes all its bytes to each function.

    After the block it discards them, because a library whose writing failed may try to finish its
    file when it is garbage collected.
    """
    stream = _Forwarding(receivers)
    try:
        yield cast(BinaryIO, stream)
    finally:
        stream.receivers = ()


class StandardOutput:
    """Standard output as it is now: `sys.stdout` may be pointed at stderr later in a job."""

    def __init__(self) -> None:
        sys.stdout.flush()
        # Bytes left in Python's buffer by a closed pipe would fail again at exit, as status 120.
        self._file = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                count = self._file.write(rest)
                if count is None:
                    # The pipe is full, and its reader has made it non-blocking.
                    select.select([], [self._file], [])
                else:
                    rest = rest[count:]
            self._file.flush()
        except OSError as error:
            kind = OutputClosedError if isinstance(error, BrokenPipeError) else DynaferryError
            raise kind(
                f"Standard output could not be written: {error.strerror}. What it got is not whole."
            ) from error
