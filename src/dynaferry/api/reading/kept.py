"""A read's items, kept on disk so that they can be gone over more than once."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import closing

from dynaferry.api.reading.stream import CLOSED, Stream, blocks_of
from dynaferry.aws.storage.compression import zstd
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.state.folder import scratch_file, state_folder


class KeptItems:
    """All of a stream, in a file that has no name, so that not even a kill leaves it behind."""

    def __init__(self, stream: Stream) -> None:
        self._file = scratch_file()
        self.close = weakref.finalize(self, self._file.close)
        self._sizes: list[int] = []
        self._seeking = threading.Lock()
        with closing(stream):
            for block in blocks_of(stream):
                self._add(zstd.compress(b"\n".join(block), level=1))
        self.key_types = stream.key_types
        self.empty = not self._sizes

    def blocks(self) -> Iterator[list[bytes]]:
        """Several threads may each be going over them."""
        offset = 0
        for size in self._sizes:
            with self._seeking:
                if self._file.closed:
                    raise StoppedError(CLOSED)
                self._file.seek(offset)
                frame = self._file.read(size)
            offset += size
            yield zstd.decompress(frame).split(b"\n")

    def _add(self, frame: bytes) -> None:
        try:
            self._file.write(frame)
            self._file.flush()
        except OSError as error:
            raise DynaferryError(
                f"The items could not be kept in {state_folder('scratch')}: {error.strerror}. Free "
                "some space there, or set DYNAFERRY_STATE_DIR."
            ) from error
        self._sizes.append(len(frame))


class KeptStream:
    """One pass over kept items."""

    def __init__(self, kept: KeptItems) -> None:
        self.key_types = kept.key_types
        self._blocks = kept.blocks()

    def next_block(self) -> list[bytes]:
        return next(self._blocks, [])

    def close(self) -> None:
        """Nothing runs between two blocks."""
