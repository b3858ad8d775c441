"""The records of DynamoDB Streams and of Kinesis, as Lambda, Firehose and the CLI save them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.formats.json.requests import Change
from dynaferry.model.batches import ChangeEvents
from dynaferry.model.values import from_base64


class Stamp(NamedTuple):
    """Which change a record is, and when it was made, as far as it says."""

    table: str | None
    id: str
    # Microseconds since 1970, whichever unit the record used.
    micros: int | None
    # Text that sorts as the records of one item do in DynamoDB Streams.
    sequence: str | None


@dataclass(kw_only=True)
class ChangeRecords(ChangeEvents):
    """Changes as a file has them, which may be out of order. `stamps` go with `records`."""

    stamps: Sequence[Stamp] = ()


def change_record_in(document: Any) -> dict[str, Any] | None:
    """Return the change record that the document is, or that it carries as a Kinesis record."""
    match document:
        case (
            {"kinesis": {"data": str(data)}}
            | {"Data": str(data), "PartitionKey": _}
            | {"data": str(data), "recordId": _}
        ):
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                document = msgspec.json.decode(from_base64(data))
    match document:
        case {"eventName": str(), "dynamodb": {"Keys": dict()}}:
            return dict(document)
    return None


def table_of(record: dict[str, Any]) -> str | None:
    return str(record.get("tableName") or _stream_of(record)[0]) or None


def stamp_of(record: dict[str, Any]) -> Stamp:
    change = record["dynamodb"]
    sequence = change.get("SequenceNumber")
    if sequence is not None:
        if not str(sequence).isdecimal():
            raise BadRecordError(f"its SequenceNumber {quoted(sequence)} is not a whole number")
        # A stream's label is the time at which it began.
        sequence = f"{_stream_of(record)[1]} {sequence:0>40}"
    time = change.get("ApproximateCreationDateTime")
    return Stamp(
        table=table_of(record),
        id=str(record.get("eventID", "")),
        micros=None if time is None else _micros(time),
        sequence=sequence,
    )


def change_of(record: dict[str, Any]) -> Change:
    name, change = record["eventName"], record["dynamodb"]
    keys, new, old = change["Keys"], change.get("NewImage"), change.get("OldImage")
    if name not in ("INSERT", "MODIFY", "REMOVE"):
        raise BadRecordError(f"its eventName {quoted(name)} is not INSERT, MODIFY or REMOVE")
    if not keys or not isinstance(new, dict | None) or not isinstance(old, dict | None):
        raise BadRecordError("its Keys and images must be objects that hold attributes")
    if name != "REMOVE" and not new:
        raise BadRecordError(f"this {name} has no NewImage, so the item is not known")
    if record.get("recordFormat") == "application/json":
        keys, new, old = map(_decoded_once, (keys, new, old))
    return Change(keys, None if name == "REMOVE" else new, {} if name == "INSERT" else old or None)


def _stream_of(record: dict[str, Any]) -> tuple[str, str]:
    """Return the table's name and the stream's label, which are empty if the record has no ARN."""
    name, _, label = str(record.get("eventSourceARN")).partition(":table/")[2].partition("/stream/")
    return name, label


def _micros(time: Any) -> int:
    try:
        if isinstance(time, str) and ":" in time:
            time = datetime.fromisoformat(time).timestamp()
        count = Decimal(str(time))
        # Kinesis counts in either of the smaller units. Each limit is past the year 5000.
        for limit, scale in ((10**11, 10**6), (10**14, 10**3), (10**17, 1)):
            if 0 <= count < limit:
                return int(count * scale)
    except (ValueError, ArithmeticError):
        pass
    raise BadRecordError(f"its ApproximateCreationDateTime {quoted(time)} is not a time")


def _decoded_once(typed: Any) -> Any:
    """Undo the second base64 encoding that DynamoDB gives binary values on their way to Kinesis."""
    match typed:
        case {"B": str(text)} if len(typed) == 1:
            return {"B": _inner_base64(text)}
        case {"BS": list(members)} if len(typed) == 1:
            return {"BS": [_inner_base64(one) if isinstance(one, str) else one for one in members]}
        case dict():
            return {name: _decoded_once(inner) for name, inner in typed.items()}
        case list():
            return list(map(_decoded_once, typed))
    return typed


def _inner_base64(text: str) -> str:
    try:
        inner = from_base64(text).decode("ascii")
        from_base64(inner)
    except ValueError:
        raise BadRecordError(
            f"{quoted(text)} is not base64 twice over, as binary is in a Kinesis record; if it "
            "is so only once, remove the record's recordFormat"
        ) from None
    return inner
