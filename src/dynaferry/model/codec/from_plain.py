"""The fast path from plain records to encoded items. It gives what `item_from_plain` gives."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.codec.numbers import has_non_plain_number
from dynaferry.model.limits import MAX_NAME_BYTES
from dynaferry.model.values import Value, from_plain

# Converts a value of a less common type, given its depth. It returns a valid value, or raises.
Convert = Callable[[Any, int], Value]

# Deeper values are left to `from_plain`, which knows the limit.
_MAX_DEPTH = 16
_TRUE, _FALSE = msgspec.Raw(b'{"BOOL":true}'), msgspec.Raw(b'{"BOOL":false}')


class _Text(msgspec.Struct, gc=False):
    S: str


class _Number(msgspec.Struct, gc=False):
    # A `Decimal` is encoded as text.
    N: str | Decimal


class _Map(msgspec.Struct, gc=False):
    M: dict[str, Any]


class _List(msgspec.Struct, gc=False):
    L: list[Any]


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float_hook=_Number).decode


def item_of_record(record: object, convert_other: Convert = from_plain) -> bytes | None:
    """Encode a dict as an item, or return `None` unless DynamoDB is sure to accept it."""
    item = _encode_record(record, convert_other)
    return None if not item or has_non_plain_number(item) else item


def items_of_json(texts: Sequence[bytes]) -> list[bytes] | None:
    """Encode records of plain JSON as items, or return `None` if any needs the general path."""
    try:
        items = list(map(_encode_record, map(_decode, texts)))
    except (ValueError, RecursionError):
        return None
    given, made = b"".join(texts), b"".join(items)
    # A name that comes twice shows as a comma fewer, unless an escaped one makes up for it.
    is_whole = all(items) and made.count(b",") == given.count(b",") and b"\\u002" not in given
    return items if is_whole and not has_non_plain_number(made) else None


def _encode_record(record: object, convert_other: Convert | None = None) -> bytes:
    """Encode the record without checking its numbers.

    Return empty bytes if it needs the general path. Without `convert_other`, the record must have
    been decoded from JSON in this module, and it is changed in place.
    """
    if type(record) is not dict or "" in record:
        return b""
    try:
        item = _encode(_members(record, 1, convert_other))
    except (BadRecordError, TypeError, ValueError):
        return b""
    is_long = len(item) > MAX_NAME_BYTES and max(map(len, record)) > MAX_NAME_BYTES // 4
    return b"" if is_long else item


def _members(members: dict[Any, Any], depth: int, convert_other: Convert | None) -> dict[str, Any]:
    if convert_other:
        # This raises for a name that is not text, which msgspec would silently convert.
        "".join(members)
        members = members.copy()
    for name, one in members.items():
        kind = type(one)
        if kind is str:
            members[name] = _Text(one)
        elif kind is Decimal:
            members[name] = _Number(one)
        elif kind is not _Number:
            members[name] = _value(one, kind, depth, convert_other)
    return members


def _value(one: Any, kind: type, depth: int, convert_other: Convert | None) -> Any:
    if depth > _MAX_DEPTH:
        raise TypeError
    if kind is dict:
        return _Map(_members(one, depth + 1, convert_other))
    if kind is int or kind is float:
        return _Number(repr(one))
    if kind is list:
        return _List(_elements(one, depth + 1, convert_other))
    if kind is bool:
        return _TRUE if one else _FALSE
    if kind is set and set(map(type, one)) == {str}:
        return {"SS": sorted(one)}
    if kind is Decimal:
        return _Number(one)
    return one if kind is _Number else (convert_other or from_plain)(one, depth)


def _elements(elements: list[Any], depth: int, convert_other: Convert | None) -> list[Any]:
    values = []
    for one in elements:
        kind = type(one)
        values.append(_Text(one) if kind is str else _value(one, kind, depth, convert_other))
    return values
