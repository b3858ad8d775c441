"""Turning one chunk into a Parquet file, here or on a worker."""

import asyncio
import io
from collections.abc import Iterator

from dynaferry.connectors.files.spool import blocks_in
from dynaferry.formats.arrow.layout import Layout
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.parsing import observe
from dynaferry.formats.parquet.writer import write_blocks


class ChunkWriter:
    """Writes chunks as Parquet. It takes and returns bytes, as it may run on another machine."""

    async def open(self) -> None:
        return None

    async def observe(self, frames: bytes) -> ObservedItems:
        return await asyncio.to_thread(observe, _blocks(frames))

    async def write(
        self, frames: bytes, observed: ObservedItems, layout: Layout
    ) -> tuple[bytes, int]:
        """Return the file, and how many of its rows have an overflow.

        `observed` covers all chunks.
        """
        file = io.BytesIO()
        overflowed = await asyncio.to_thread(write_blocks, _blocks(frames), observed, layout, file)
        return file.getvalue(), overflowed


def _blocks(frames: bytes) -> Iterator[list[bytes]]:
    return blocks_in(io.BytesIO(frames)) if frames else iter(())
