"""The keys of the items to put back as a source, and the writes that put them back."""

from collections.abc import AsyncGenerator, Iterator
from typing import Protocol

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.source import Parts, SourceInfo
from dynaferry.engine.encoding.edit_encoder import writes_of_changes
from dynaferry.model.batches import Position, RawItems
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key
from dynaferry.model.values import Item
from dynaferry.model.writes import WriteBatch

# This is the most keys that one request reads.
_KEYS_AT_ONCE = 100
_PARTS = 16


class Reversals(Protocol):
    """The keys of the items that are to be put back, and the way to put back each."""

    @property
    def count(self) -> int:
        """The number of keys."""

    def keys(self, start: int, end: int) -> list[Key]:
        """Return a slice of all the keys, which are always in the same order."""

    def reversal(self, key: Key, stored: Item | None) -> Change | None:
        """Return the change that puts the item back, or `None` if it is back already.

        Raise `BadRecordError` if no change is safe.
        """


class ReversalSource:
    """A source that gives one key-only item for each key. A position is a count of keys."""

    def __init__(self, name: str, reversals: Reversals, reads: PacedReads) -> None:
        self._reversals = reversals
        self._reads = reads
        self.limiter = reads.limiter
        self.info = SourceInfo(
            name=name,
            size=reversals.count,
            parts=Parts(stages=[[str(part) for part in range(_PARTS)]], at_once=4, ordered=False),
        )

    async def read(self, part: str, after: Position) -> AsyncGenerator[RawItems, None]:
        for _, batch in self._batches(part, after):
            yield batch

    def _batches(self, part: str, after: Position) -> Iterator[tuple[list[Key], RawItems]]:
        start, end = (self._reversals.count * at // _PARTS for at in (int(part), int(part) + 1))
        for first in range(after or start, end, _KEYS_AT_ONCE):
            last = min(end, first + _KEYS_AT_ONCE)
            keys = self._reversals.keys(first, last)
            batch = RawItems(
                records=list(map(msgspec.json.encode, map(self._reads.table.keys.key_item, keys))),
                position=last,
                origin=self.info.name,
                progress=last - first,
            )
            yield keys, batch

    async def feed(self, part: str, after: Position) -> AsyncGenerator[WriteBatch, None]:
        """Read each item as it is now, and yield the writes that put the items back."""
        for keys, batch in self._batches(part, after):
            stored = await self._reads.get(keys)
            changes: dict[int, tuple[Key, Change | None]] = {}
            conflicts = {}
            for index, key in enumerate(keys):
                try:
                    if change := self._reversals.reversal(key, stored.get(key)):
                        changes[index] = key, change
                except BadRecordError as error:
                    conflicts[index] = str(error)
            writes = writes_of_changes(batch, changes, conflicts)
            # The images are attached because their size limits how many writes are held at once.
            writes.items = [
                msgspec.json.encode(one and (one.before, one.after)) for _, one in changes.values()
            ]
            yield writes

    async def confirm(self) -> None:
        """Do nothing, because the job has its own copy of the reversals."""
