"""Items kept in the job's state until their file can be written whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dynaferry.aws.storage.compression import zstd
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.state.append_file import AppendFile


class ItemSpool(AppendFile):
    """A file of items.

    Each batch is its own zstd frame, so it can be cut back to any checkpoint.
    """

    def add(self, items: list[bytes]) -> None:
        if items:
            self.append(frame_of(items))

    def observed(self) -> ObservedItems | None:
        """Return what has been observed of all the items, if this kind of spool observes them."""
        return None

    def blocks(self) -> Iterator[list[bytes]]:
        return blocks_in(self.path) if self.length else iter(())


def frame_of(items: list[bytes]) -> bytes:
    return bytes(zstd.compress(b"\n".join([*items, b""]), level=1))


def blocks_in(frames: Path | BinaryIO) -> Iterator[list[bytes]]:
    with zstd.open(frames) as file:
        while block := file.read(BATCH_BYTES):
            yield (block + file.readline()).removesuffix(b"\n").split(b"\n")
