"""Parsing one JSON text as a record."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.formats.batcher import JsonRecord
from dynaferry.formats.json import emr, mongodb
from dynaferry.formats.json.change_records import (
    ChangeRecords,
    Stamp,
    change_of,
    change_record_in,
    stamp_of,
)
from dynaferry.formats.json.constants import constant_reason
from dynaferry.formats.json.requests import Change, request_in, unwrapped
from dynaferry.formats.json.typed_values import checked_item, without_padding
from dynaferry.model.batches import ChangeEvent, Unreadable
from dynaferry.model.codec.from_plain import items_of_json
from dynaferry.model.codec.known_shapes import KnownShapes
from dynaferry.model.limits import check_values
from dynaferry.model.values import TOO_DEEP, item_from_plain, looks_typed

# The forms of a record. Rejects files hold these names.
PLAIN = "json"
TYPED = "dynamodb-json"
MONGODB = "mongodb-json"
EMR = "emr"
PLAIN_REQUEST = "plain-request"
CHANGE_RECORD = "change-record"

_CHECKED_TOGETHER = 25

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder().encode


def decode(text: bytes) -> Any:
    try:
        document = _decode(text)
        # A repeated name would lose a value unseen. It shows as a colon fewer when the record is
        # encoded again.
        if text.count(b":") != _encode(document).count(b":"):
            json.loads(text, object_pairs_hook=_refuse_repeats, parse_int=str, parse_float=str)
        return document
    except RecursionError:
        raise BadRecordError(f"it {TOO_DEEP}") from None
    except (msgspec.DecodeError, InvalidOperation, UnicodeError) as error:
        raise BadRecordError(constant_reason(text) or f"it is not valid JSON ({error})") from None


def _refuse_repeats(members: list[tuple[str, Any]]) -> None:
    for name, count in Counter(name for name, _ in members).items():
        if count > 1:
            raise BadRecordError(f"it gives the name {quoted(name)} twice")


def form_of(document: Any) -> str:
    """Tell which form of record a JSON document is."""
    if request := request_in(document):
        return TYPED if _has_tags(request.content) else PLAIN_REQUEST
    inner = unwrapped(document)
    if isinstance(inner, Change) or looks_typed(inner):
        return TYPED
    if change_record_in(document):
        return CHANGE_RECORD
    with suppress(BadRecordError, RecursionError):
        if looks_typed(item := emr.retagged(document)):
            check_values(item)
            return EMR
    with suppress(BadRecordError, RecursionError):
        if isinstance(inner, dict):
            # An empty object is a common mistake for an empty map.
            item = {name: value for name, value in without_padding(inner).items() if value != {}}
            check_values(item)
            return TYPED if item else PLAIN
    return PLAIN


def _has_tags(item: dict[str, Any]) -> bool:
    """Return whether a request's item is in DynamoDB JSON.

    A plain item's key is not a map, and one damaged value does not make a typed item plain.
    """
    tagged = sum(looks_typed({name: value}) for name, value in item.items())
    return all(isinstance(value, dict) for value in item.values()) or tagged * 2 > len(item)


def commonest_form(texts: Sequence[bytes]) -> str:
    """Return the form that at least half of the texts have, or else `PLAIN`."""
    forms: Counter[str] = Counter()
    for text in texts:
        with suppress(BadRecordError):
            forms[form_of(decode(text))] += 1
    others = (TYPED, CHANGE_RECORD, EMR, PLAIN_REQUEST)
    return next((form for form in others if forms[form] * 2 >= len(texts)), PLAIN)


def parse_record(text: bytes, form: str) -> JsonRecord:
    try:
        if form == PLAIN:
            return item_from_plain(decode(text))
        if form == EMR:
            text = emr.as_json(text)
        return _PARSERS.get(form, _typed)(decode(text))
    except RecursionError:
        return Unreadable(f"it {TOO_DEEP}", form, text)
    except BadRecordError as error:
        return Unreadable(str(error), form, text)


def parse_records(
    texts: Sequence[bytes], form: str, shapes: KnownShapes
) -> list[JsonRecord | bytes]:
    """Parse each text as `parse_record` does, but leave encoded those that fit the fast path."""
    records: list[JsonRecord | bytes] = []
    for start in range(0, len(texts), _CHECKED_TOGETHER):
        some = texts[start : start + _CHECKED_TOGETHER]
        records += _fast_items(some, form, shapes) or [
            _parse_alone(text, form, shapes) for text in some
        ]
    return records


def _parse_alone(text: bytes, form: str, shapes: KnownShapes) -> JsonRecord | bytes:
    """Try the fast path on one text, without its spaces, and fall back on the general path."""
    compact = text
    if form == TYPED:
        with suppress(ValueError, RecursionError):
            compact = msgspec.json.format(text, indent=-1)
    items = _fast_items([compact], form, shapes)
    return items[0] if items else parse_record(text, form)


def _fast_items(texts: Sequence[bytes], form: str, shapes: KnownShapes) -> Sequence[bytes] | None:
    """Return the texts as valid encoded items, or `None` if any needs the general path."""
    if form != TYPED:
        return items_of_json(texts) if form == PLAIN else None
    items = [text[8:-1] for text in texts if text[:8] == b'{"Item":' and text[-1:] == b"}"]
    if len(items) == len(texts):
        return items if shapes.are_valid(items) else None
    joined = b"".join(texts)
    may_be_wrapped = b'"Item":' in joined or b'"Keys":' in joined
    return texts if not may_be_wrapped and shapes.are_valid(texts) else None


def parse_change_records(texts: Sequence[bytes]) -> ChangeRecords:
    events: list[ChangeEvent | Unreadable] = []
    stamps = []
    for text in texts:
        try:
            event, stamp = _stamped_event(decode(text))
        except RecursionError:
            events.append(Unreadable(f"it {TOO_DEEP}", CHANGE_RECORD, text))
        except BadRecordError as error:
            events.append(Unreadable(str(error), CHANGE_RECORD, text))
        else:
            events.append(event)
            stamps.append(stamp)
    return ChangeRecords.of(events, stamps=stamps)


def _stamped_event(document: Any) -> tuple[ChangeEvent, Stamp]:
    record = change_record_in(document)
    if record is None:
        raise BadRecordError("it is not a change record, which has an eventName and dynamodb.Keys")
    return _event(change_of(record)), stamp_of(record)


def _typed(document: Any) -> JsonRecord:
    inner = unwrapped(document)
    return _event(inner) if isinstance(inner, Change) else checked_item(inner)


def _plain_request(document: Any) -> JsonRecord:
    if request_in(document) is None:
        raise BadRecordError("it is not a put or a delete request, as the records round it are")
    inner = unwrapped(document)
    if isinstance(inner, Change):
        return _event(Change(item_from_plain(inner.keys)))
    return item_from_plain(inner)


def _event(change: Change) -> ChangeEvent:
    new, old = (
        None if one is None else _encode(checked_item(one)) for one in (change.new, change.old)
    )
    event = ChangeEvent(_encode(checked_item(change.keys)), new, old)
    match change.metadata:
        case {"WriteTimestampMicros": {"N": str(micros)}} if micros.isdecimal():
            event.time = float(micros) / 1e6
    return event


_PARSERS: dict[str, Callable[[Any], JsonRecord]] = {
    MONGODB: lambda document: item_from_plain(mongodb.plain_document(document)),
    EMR: lambda document: checked_item(emr.retagged(document)),
    PLAIN_REQUEST: _plain_request,
    CHANGE_RECORD: lambda document: _stamped_event(document)[0],
}
