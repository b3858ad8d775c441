"""Turning the spool's pages into batches of change events."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from dynaferry.aws.client import on_one_line
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.model.batches import (
    BATCH_BYTES,
    BATCH_RECORDS,
    NO_ITEM,
    Batch,
    ChangeEvent,
    ChangeEvents,
)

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
    userIdentity: Any = None


_decode = msgspec.json.Decoder(list[_Record]).decode


async def replay(
    spool: StreamSpool,
    after: int,
    *,
    origin: str = "",
    rereads: PacedReads | None = None,
    needs_old_images: bool = True,
) -> AsyncGenerator[Batch, None]:
    """Yield the changes after a page of the spool, and wait for more when there are none."""
    position = after
    while True:
        events: list[ChangeEvent] = []
        size = 0
        spool.grown.clear()
        while (
            len(events) < BATCH_RECORDS
            and size < BATCH_BYTES
            and (page := spool.page_after(position))
        ):
            position, records = page
            size += len(records)
            events += events_in(records, needs_old_images)
        if events:
            if rereads:
                await _read_new_images(events, rereads)
            yield ChangeEvents(records=events, position=position, origin=origin, from_stream=True)
            await asyncio.sleep(0)
        else:
            await spool.grown.wait()


def events_in(records: bytes, needs_old_images: bool = True) -> list[ChangeEvent]:
    """Decode the records of one page of a stream."""
    return [_event(one, needs_old_images) for one in _decode(on_one_line(records))]


def _event(record: _Record, needs_old_image: bool) -> ChangeEvent:
    change, old = record.dynamodb, None
    if needs_old_image and change.OldImage != _NULL:
        old = bytes(change.OldImage)
    elif needs_old_image and record.eventName == "INSERT":
        old = NO_ITEM
    return ChangeEvent(
        bytes(change.Keys),
        None if change.NewImage == _NULL else bytes(change.NewImage),
        old,
        change.ApproximateCreationDateTime,
        change.SequenceNumber,
        record.eventName == "MODIFY",
        bool(record.userIdentity),
    )


async def _read_new_images(events: list[ChangeEvent], reads: PacedReads) -> None:
    keys = [reads.table.keys.key(msgspec.json.decode(event.keys or b"{}")) for event in events]
    current = await reads.get(list(dict.fromkeys(keys)))
    for event, key in zip(events, keys, strict=True):
        event.new = msgspec.json.encode(current[key]) if key in current else None
