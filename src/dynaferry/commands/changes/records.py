"""A change in the JSON form that a stream gives it, and its parts."""

from typing import Any, Literal

import msgspec

from dynaferry.model.values import Item


class _Change(msgspec.Struct):
    Keys: Item
    OldImage: Item | None = None
    NewImage: Item | None = None
    ApproximateCreationDateTime: float = 0
    SequenceNumber: str = ""


class _Record(msgspec.Struct):
    eventName: Literal["INSERT", "MODIFY", "REMOVE"]
    dynamodb: _Change
    userIdentity: Any = None


class ChangeRecord(msgspec.Struct, kw_only=True):
    """One change to one item. An image is `None` if there was no item, or the stream lacks it."""

    event: Literal["INSERT", "MODIFY", "REMOVE"]
    key: Item
    old: Item | None
    new: Item | None
    # DynamoDB gives the time only approximately, so it cannot order an item's changes.
    time: float
    sequence: str
    # The table's TTL deleted the item.
    expired: bool


_decode = msgspec.json.Decoder(_Record).decode


def decode_record(encoded: bytes) -> ChangeRecord:
    record = _decode(encoded)
    change = record.dynamodb
    return ChangeRecord(
        event=record.eventName,
        key=change.Keys,
        old=change.OldImage or None,
        new=change.NewImage or None,
        time=change.ApproximateCreationDateTime,
        sequence=change.SequenceNumber,
        expired=bool(record.userIdentity),
    )
