"""Plain records as encoded items, equal to what `item_from_plain` gives."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.codec.numbers import has_odd_number
from dynaferry.model.limits import MAX_NAME_BYTES
from dynaferry.model.values import Value, from_plain

# Makes a valid value of what has none of the commonest types, at a depth, or raises.
Convert = Callable[[Any, int], Value]

# Deeper values are left to `from_plain`, which knows the limit.
_DEEPEST = 16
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


def item_of_record(record: object, other: Convert = from_plain) -> bytes | None:
    """`None` unless it is a dict whose names and values DynamoDB surely takes."""
    item = _unchecked(record, other)
    return None if not item or has_odd_number(item) else item


def items_of_json(texts: Sequence[bytes]) -> list[bytes] | None:
    """As `item_of_record`, for records in ordinary JSON. It is all or none."""
    try:
        items = list(map(_unchecked, map(_decode, texts)))
    except (ValueError, RecursionError):
        return None
    given, made = b"".join(texts), b"".join(items)
    # A name that comes twice shows as a comma fewer, unless an escaped one makes up for it.
    is_whole = all(items) and made.count(b",") == given.count(b",") and b"\\u002" not in given
    return items if is_whole and not has_odd_number(made) else None


def _unchecked(record: object, other: Convert | None = None) -> bytes:
    """But for its numbers, a valid item, or else empty.

    With no `other`, the record was decoded from JSON here, so it is changed in place.
    """
    if type(record) is not dict or "" in record:
        return b""
    try:
        item = _encode(_members(record, 1, other))
    except (BadRecordError, TypeError, ValueError):
        return b""
    is_long = len(item) > MAX_NAME_BYTES and max(map(len, record)) > MAX_NAME_BYTES // 4
    return b"" if is_long else item


def _members(members: dict[Any, Any], depth: int, other: Convert | None) -> dict[str, Any]:
    if other:
        # Raises for a name that is not text, which msgspec would make text of.
        "".join(members)
        members = members.copy()
    for name, one in members.items():
        kind = type(one)
        if kind is str:
            members[name] = _Text(one)
        elif kind is Decimal:
            members[name] = _Number(one)
        elif kind is not _Number:
            members[name] = _value(one, kind, depth, other)
    return members


def _value(one: Any, kind: type, depth: int, other: Convert | None) -> Any:
    if depth > _DEEPEST:
        raise TypeError
    if kind is dict:
        return _Map(_members(one, depth + 1, other))
    if kind is int or kind is float:
        return _Number(repr(one))
    if kind is list:
        return _List(_elements(one, depth + 1, other))
    if kind is bool:
        return _TRUE if one else _FALSE
    if kind is set and set(map(type, one)) == {str}:
        return {"SS": sorted(one)}
    if kind is Decimal:
        return _Number(one)
    return one if kind is _Number else (other or from_plain)(one, depth)


def _elements(elements: list[Any], depth: int, other: Convert | None) -> list[Any]:
    values = []
    for one in elements:
        kind = type(one)
        values.append(_Text(one) if kind is str else _value(one, kind, depth, other))
    return values
