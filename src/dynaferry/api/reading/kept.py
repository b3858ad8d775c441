"""The items of a read, kept on disk so that they can be read more than once."""

import weakref
from collections.abc import Iterator
from contextlib import closing

from dynaferry.api.reading.stream import CLOSED, Stream, blocks_of
from dynaferry.aws.storage.compression import zstd
from dynaferry.base.errors import StoppedError
from dynaferry.base.scratch import Spool


class KeptItems:
    """Keeps all the items of a stream in a temporary file."""

    def __init__(self, stream: Stream) -> None:
        self._spool = Spool()
        self.close = weakref.finalize(self, self._spool.close)
        with closing(stream):
            for block in blocks_of(stream):
                self._spool.add(zstd.compress(b"\n".join(block), level=1))
        self.key_types = stream.key_types
        self.empty = not self._spool

    def blocks(self) -> Iterator[list[bytes]]:
        """Yield the items in blocks. Several threads may call this at once."""
        try:
            for frame in self._spool:
                yield zstd.decompress(frame).split(b"\n")
        except ValueError:
            if self._spool.closed:
                raise StoppedError(CLOSED) from None
            raise


class KeptStream:
    """One pass over kept items."""

    def __init__(self, kept: KeptItems) -> None:
        self.key_types = kept.key_types
        self._blocks = kept.blocks()

    def next_block(self) -> list[bytes]:
        return next(self._blocks, [])

    def close(self) -> None:
        """Do nothing, because no job runs behind this stream."""
