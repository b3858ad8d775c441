"""A source that gives a sample of another, with a few records from each of its parts in turn."""

import math
import random
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from itertools import islice
from typing import Protocol

from dynaferry.base.concurrency import all_of
from dynaferry.base.wording import counted
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.source import Source
from dynaferry.model.batches import BATCH_RECORDS, Batch, Position

_AT_ONCE = 16


class _Cursor(Protocol):
    finished: bool

    async def take(self, most: int) -> Batch | None:
        """Return the next records. The batch's `progress` counts those read before any filter."""


class _Pages:
    def __init__(self, source: TableSource, part: str) -> None:
        self._source, self._part = source, part
        self._position: Position = None
        self.finished = False

    async def take(self, most: int) -> Batch:
        page = await self._source.read_page(self._part, self._position, most)
        self._position, self.finished = page.position, page.position is True
        return page


class _Records:
    def __init__(self, batches: AsyncGenerator[Batch, None]) -> None:
        self._batches = batches
        self._rest: Batch | None = None
        self.finished = False

    async def take(self, most: int) -> Batch | None:
        batch = self._rest or await anext(self._batches, None)
        if batch is None:
            self.finished = True
            return None
        self._rest = batch.slice(most) if batch.count > most else None
        count = min(most, batch.count)
        return replace(batch.slice(0, count), progress=count)

    async def has_more(self) -> bool:
        while not (self.finished or self._rest):
            await self.take(0)
        return not self.finished


class Sample:
    """Reads at most `size` records, including those that a filter then drops.

    A part that ends leaves its share to the others, so a source with no more than `size` records is
    read whole.
    """

    def __init__(self, source: Source, size: int, segments: int | None) -> None:
        self._source, self._size = source, size
        self.limiter = source.limiter
        self.info = replace(
            source.info, parts=replace(source.info.parts, stages=[["sample"]]), size=size
        )
        if isinstance(source, TableSource):
            spread = (
                1
                if source.info.evidence.fully_sampled and size >= BATCH_RECORDS
                else math.isqrt(size)
            )
            self._parts = source.parts(segments or spread)
            self._width = min(size, len(self._parts))
        else:
            self._parts = [part for stage in source.info.parts.stages for part in stage]
            random.Random(0).shuffle(self._parts)
            # Few parts are read at once, as each holds a file open and S3 files are downloaded
            # whole.
            self._width = min(_AT_ONCE, len(self._parts))
        self._begun: set[_Cursor] = set()
        self._everything = False

    @property
    def method(self) -> str | None:
        """A description of the sample in words, or `None` if the whole source was read."""
        if self._everything:
            return None
        if self.info.table and len(self._parts) > 1:
            # Queries have no estimate.
            noun = "key" if self.info.estimated_items is None else "segment"
            method = f"the first items of each of {counted(len(self._begun), noun)}"
            has_collections = self.info.index or len(self.info.table.keys.names) > 1
            return method + (", which undercounts keys with many items" if has_collections else "")
        if len(self._parts) > 1:
            return f"the first items of {len(self._begun):,} of its {len(self._parts):,} parts"
        return "its first items" if self.info.table else "its first records"

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        room, waiting = self._size, iter(self._parts)
        page = min(BATCH_RECORDS, max(1, room // max(1, self._width)))
        cursors: deque[_Cursor] = deque()
        async with AsyncExitStack() as stack:
            while True:
                for name in islice(waiting, self._width - len(cursors)):
                    cursors.append(await self._open(name, stack))
                if not (room and cursors):
                    break
                count = min(_AT_ONCE, len(cursors), max(1, room // page))
                turn = [cursors.popleft() for _ in range(count)]
                batches = await _take_from_each(turn, min(page, room))
                cursors.extend(cursor for cursor in turn if not cursor.finished)
                self._begun.update(turn)
                for batch in batches:
                    room -= int(batch.progress)
                    yield batch
            self._everything = await _all_ended(cursors) and next(waiting, None) is None

    async def confirm(self) -> None:
        await self._source.confirm()

    async def _open(self, part: str, stack: AsyncExitStack) -> _Cursor:
        if isinstance(self._source, TableSource):
            return _Pages(self._source, part)
        return _Records(await stack.enter_async_context(aclosing(self._source.read(part, None))))


async def _take_from_each(cursors: list[_Cursor], most: int) -> list[Batch]:
    taken: dict[_Cursor, Batch | None] = dict.fromkeys(cursors)

    async def take(cursor: _Cursor) -> None:
        taken[cursor] = await cursor.take(most)

    await all_of(*map(take, cursors))
    return list(filter(None, taken.values()))


async def _all_ended(cursors: deque[_Cursor]) -> bool:
    for cursor in cursors:
        if not isinstance(cursor, _Records) or await cursor.has_more():
            return False
    return True
