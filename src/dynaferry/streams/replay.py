"""The spool as a source that never ends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec

from dynaferry.engine.pipeline import Feed, feed_from
from dynaferry.engine.preparer import Preparer
from dynaferry.engine.recheck import PacedReads
from dynaferry.errors import BadRecordError
from dynaferry.items.shaper import Edit
from dynaferry.records import BATCH_BYTES, BATCH_RECORDS, Batch, Changes, Deletion
from dynaferry.sources.base import SourceInfo
from dynaferry.streams.spool import StreamSpool

PART = "stream"


class _Change(msgspec.Struct):
    Keys: dict[str, Any]
    NewImage: dict[str, Any] | None = None
    OldImage: msgspec.Raw = msgspec.Raw(b"null")


class _Record(msgspec.Struct):
    dynamodb: _Change


_decode = msgspec.json.Decoder(list[_Record]).decode


class Replay:
    """`reads` is given when the stream carries no new images, which are then read from the table."""

    def __init__(self, spool: StreamSpool, name: str, reads: PacedReads | None, needs_old: bool = True) -> None:
        self._spool, self._reads, self._needs_old = spool, reads, needs_old
        self.info = SourceInfo(f"the stream of {name}", None, stages=[[PART]])

    async def read(self, part: str, position: Any) -> AsyncIterator[Batch]:
        position = position or 0
        while True:
            edits: list[Edit] = []
            size = 0
            self._spool.grown.clear()
            while len(edits) < BATCH_RECORDS and size < BATCH_BYTES and (page := self._spool.page_after(position)):
                position, size = page[0], size + len(page[1])
                edits += [self._edit(record.dynamodb) for record in _decode(page[1])]
            if edits:
                yield Batch(await self._with_new_images(edits), position, self.info.name)
                await asyncio.sleep(0)
            else:
                await self._spool.grown.wait()

    def _edit(self, change: _Change) -> Edit:
        return Edit(change.Keys, change.NewImage, msgspec.json.decode(change.OldImage) if self._needs_old else None)

    async def _with_new_images(self, edits: list[Edit]) -> list[Edit]:
        if self._reads is None:
            return edits
        keys = [self._reads.table.keys.key(edit.keys) for edit in edits]
        current = await self._reads.get(list(dict.fromkeys(keys)))
        return [Edit(edit.keys, current.get(key), edit.old) for edit, key in zip(edits, keys, strict=True)]

    def feed(self, preparer: Preparer) -> Feed:
        """The ordinary feed, noting on the way which target keys the source has left."""
        plain = feed_from(self, preparer)

        async def feed(part: str, position: Any) -> AsyncIterator[Changes]:
            async for changes in plain(part, position):
                left = [key for key, item in zip(changes.keys, changes.items, strict=True) if type(item) is Deletion]
                for edit in map(changes.batch.records.__getitem__, changes.rejected):
                    # What an earlier version wrote stays behind when this one is refused.
                    with suppress(BadRecordError):
                        left += preparer.shaper.edit(Edit(edit.keys, None, edit.old))[1]
                if left:
                    self._spool.vacate(left)
                yield changes

        return feed
