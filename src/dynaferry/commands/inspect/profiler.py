"""The sink that counts what it is given, and stores nothing."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator

import msgspec

from dynaferry.commands.inspect import warnings
from dynaferry.commands.inspect.attributes import Attributes
from dynaferry.commands.inspect.batch_counts import BatchCounter, BatchCounts
from dynaferry.commands.inspect.entities import Entities
from dynaferry.commands.inspect.entity_options import entity_options
from dynaferry.commands.inspect.expiry import Expiry, TimeToLive
from dynaferry.commands.inspect.findings import DataWarning, Inspection, LargeItem
from dynaferry.commands.inspect.hot_keys import HotKeys
from dynaferry.commands.inspect.indexes import indexes_of
from dynaferry.commands.inspect.sizes import Sizes
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.source import SourceInfo
from dynaferry.model.writes import Outcome, WriteBatch
from dynaferry.runtime.workers.crew import Crew, Task

_HOTTEST = 5


class Profiler(ImmediateSink):
    """Counts a source's items in every way that `inspect` shows. `key` may be empty."""

    def __init__(
        self,
        info: SourceInfo,
        key: tuple[str, ...],
        time_to_live: TimeToLive,
        crew: Crew,
        workers: int | None,
    ) -> None:
        self._info, self._key = info, key
        self._own_key = info.keys.names if info.keys else ()
        # Each item of a table without a sort key has a partition key to itself.
        self._unique = not info.parts.ordered and len(key) == 1 and key == self._own_key
        self._has_indexes = info.origin.definition is not None and not info.coverage.projected
        self._indexes = indexes_of(info.origin.definition.table) if info.origin.definition else []
        declared = info.keys.types if info.keys else ()
        self._attributes = Attributes(filter(None, (*key, *declared, time_to_live.attribute)))
        self._expiry = Expiry(time_to_live, time.time())
        self._entities, self._hot_keys, self._sizes = Entities(), HotKeys(), Sizes()
        self._items = self._without_key = 0
        counter = BatchCounter(
            key=key,
            lists_keys=not self._unique,
            indexes=[index.keys for index in self._indexes],
            expiry=self._expiry,
        )
        self._task = Task(crew, counter.count, most=workers, share_done=self._share_done)
        self._waiting: deque[tuple[WriteBatch, asyncio.Task[BatchCounts]]] = deque()
        self._adding = asyncio.Lock()
        self._progress = 0.0

    async def store(self, writes: WriteBatch) -> Outcome:
        # An inspection is never resumed, so a batch may be acknowledged before it is counted.
        counting = self._task.run((writes.items, writes.batch.columns is not None))
        self._waiting.append((writes, asyncio.create_task(counting)))
        await self._add_all_but(self._task.ahead)
        return Outcome()

    async def commit(self) -> None:
        await self._add_all_but(0)

    async def close(self) -> None:
        self._task.close()
        for _, counting in self._waiting:
            counting.cancel()

    def report(self, found: Inspection) -> None:
        """Fill in the counts. `found` already says what was read."""
        found.items, found.bytes = self._items, self._sizes.total
        found.entities, found.items_of_other_patterns = self._entities.finish()
        found.entity_options = entity_options(found.entities, self._key)
        found.items_without_key = self._without_key
        found.attributes = self._attributes.found()
        found.values_of_other_attributes = self._attributes.other_values
        found.sizes, found.largest = self._sizes.histogram(), self._sizes.largest
        found.hottest_keys, found.other_keys_at_most = self._hot_keys.hottest(_HOTTEST)
        if self._unique:
            found.other_keys_at_most = min(1, found.items)
        if self._has_indexes:
            found.indexes = [index.coverage() for index in self._indexes]
        found.traps = list(self._warnings(found))

    async def _add_all_but(self, left: int) -> None:
        async with self._adding:
            while len(self._waiting) > left:
                writes, counting = self._waiting.popleft()
                self._add(writes, await counting)

    def _add(self, writes: WriteBatch, counts: BatchCounts) -> None:
        batch = writes.batch

        def describe(at: int) -> LargeItem:
            line = batch.lines[writes.owners[at]] if batch.lines else None
            item = msgspec.json.decode(writes.items[at])
            key = {name: item[name] for name in self._own_key or self._key if name in item}
            file = None if line is None else batch.origin
            return LargeItem(bytes=counts.sizes[at], key=key, file=file, line=line)

        self._progress += batch.progress
        self._items += len(counts.sizes)
        self._sizes.add(counts.sizes, describe)
        self._attributes.add(counts.attributes)
        self._expiry.add(counts.expiry)
        for index, covered in zip(self._indexes, counts.indexes, strict=True):
            index.add(*covered)
        if self._key:
            self._without_key += len(counts.sizes) - len(counts.keyed_sizes)
            self._entities.add(counts.alike)
            if not self._unique:
                self._hot_keys.add(counts.partition_keys, counts.keyed_sizes)

    def _share_done(self) -> float | None:
        size = self._info.size or 0
        return self._progress / size if self._progress <= size > 0 else None

    def _warnings(self, found: Inspection) -> Iterator[DataWarning]:
        yield from self._expiry.warnings()
        yield from warnings.missing_keys(found)
        yield from warnings.large_items(found)
        if self._key[:1] == self._own_key[:1]:
            yield from warnings.large_collections(self._hot_keys, self._indexes)
        # A filter, or the start of a file that is sorted by key, may well have few keys.
        if not (found.filters or found.partial or (found.sample and not self._info.table)):
            yield from warnings.hot_key(found)
        if self._has_indexes:
            yield from warnings.index_warnings(found, self._indexes)
        yield from warnings.mixed_types(found.attributes)
        yield from warnings.names_alike(found.attributes)
        yield from warnings.long_numbers(self._attributes.long_numbers)
