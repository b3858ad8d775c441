"""A change in the JSON form that a stream gives it, and its parts."""

from typing import Any, Literal

import msgspec

from dynaferry.model.batches import NO_ITEM, ChangeEvent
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


_TTL = {"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"}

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


def encode_record(event: ChangeEvent, stream_arn: str) -> bytes:
    """Encode a change from a backup's log, which has both images."""
    images = {"Keys": event.keys, "NewImage": event.new, "OldImage": event.old}
    change: dict[str, Any] = {
        "ApproximateCreationDateTime": event.time,
        **{name: msgspec.Raw(one) for name, one in images.items() if one and one != NO_ITEM},
        "SequenceNumber": event.sequence,
    }
    name = "MODIFY" if event.modifies else "INSERT" if event.new else "REMOVE"
    record = {"eventName": name, "eventSourceARN": stream_arn, "dynamodb": change}
    return msgspec.json.encode(record | {"userIdentity": _TTL} if event.expired else record)
