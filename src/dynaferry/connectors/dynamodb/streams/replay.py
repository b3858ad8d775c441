"""The spool as a source that never ends."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from dynaferry.aws.client import on_one_line
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.connectors.source import Parts, SourceInfo
from dynaferry.model.batches import (
    BATCH_BYTES,
    BATCH_RECORDS,
    NO_ITEM,
    Batch,
    ChangeEvent,
    ChangeEvents,
    Position,
)

PART, BACK_PART = "stream", "stream back"


_NULL = msgspec.Raw(b"null")


class _Change(msgspec.Struct):
    Keys: msgspec.Raw
    NewImage: msgspec.Raw = _NULL
    OldImage: msgspec.Raw = _NULL
    ApproximateCreationDateTime: float | None = None
    SequenceNumber: str | None = None


class _Record(msgspec.Struct):
    dynamodb: _Change
    eventName: str = ""


_decode = msgspec.json.Decoder(list[_Record]).decode


class Replay:
    """Reads the spool's change events. A position is the id of a page.

    `reads` is given when the stream carries no new images, which are then read from the table. The
    old image matters only if it decides which key is deleted, or whether one is.
    """

    def __init__(
        self,
        spool: StreamSpool,
        name: str,
        reads: PacedReads | None,
        needs_old: bool = True,
        part: str = PART,
    ) -> None:
        self._spool, self._reads, self._needs_old = spool, reads, needs_old
        self.info = SourceInfo(name=f"the stream of {name}", parts=Parts(stages=[[part]]))
        self.limiter = reads.limiter if reads else None

    async def confirm(self) -> None:
        """The spool is the job's own, and the follower reports a gap in it."""

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        position = after or 0
        while True:
            records: list[ChangeEvent] = []
            size = 0
            self._spool.grown.clear()
            while (
                len(records) < BATCH_RECORDS
                and size < BATCH_BYTES
                and (page := self._spool.page_after(position))
            ):
                position, size = page[0], size + len(page[1])
                records += [self._event(record) for record in _decode(on_one_line(page[1]))]
            if records:
                if self._reads:
                    await _read_new_images(records, self._reads)
                yield ChangeEvents(
                    records=records, position=position, origin=self.info.name, from_stream=True
                )
                await asyncio.sleep(0)
            else:
                await self._spool.grown.wait()

    def _event(self, record: _Record) -> ChangeEvent:
        change, old = record.dynamodb, None
        if self._needs_old and change.OldImage != _NULL:
            old = bytes(change.OldImage)
        elif self._needs_old and record.eventName == "INSERT":
            old = NO_ITEM
        return ChangeEvent(
            bytes(change.Keys),
            None if change.NewImage == _NULL else bytes(change.NewImage),
            old,
            change.ApproximateCreationDateTime,
            change.SequenceNumber,
            record.eventName == "MODIFY",
        )


async def _read_new_images(events: list[ChangeEvent], reads: PacedReads) -> None:
    keys = [reads.table.keys.key(msgspec.json.decode(event.keys or b"{}")) for event in events]
    current = await reads.get(list(dict.fromkeys(keys)))
    for event, key in zip(events, keys, strict=True):
        event.new = msgspec.json.encode(current[key]) if key in current else None
