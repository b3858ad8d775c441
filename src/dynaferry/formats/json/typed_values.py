"""DynamoDB JSON as other programs and people write it: padded with nulls, or with mistakes."""

from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.formats.json import node_buffers
from dynaferry.model.limits import check_values
from dynaferry.model.values import TAGS, Item, in_attribute

_encode = msgspec.json.Encoder(decimal_format="number").encode


def checked_item(item: Any) -> Item:
    """Return the item as DynamoDB takes it, or raise `BadRecordError` with what to change."""
    if not isinstance(item, dict):
        raise BadRecordError("a record must be an object")
    try:
        check_values(item)
    except BadRecordError:
        item = node_buffers.with_base64(without_padding(item) or item)
        for name, value in item.items():
            if mistake := _mistake_in(value):
                raise in_attribute(name, BadRecordError(mistake)) from None
        check_values(item)
    return dict(item)


def without_padding(item: dict[str, Any]) -> dict[str, Any]:
    """Leave out the null tags and attributes that Go's structs and a table's columns add."""
    values = {name: _unpadded(value) for name, value in item.items()}
    return {name: value for name, value in values.items() if value is not None}


def _unpadded(value: Any) -> Any:
    if not (isinstance(value, dict) and value and value.keys() <= TAGS):
        return value
    tags = {tag: content for tag, content in value.items() if content is not None}
    if isinstance(tags.get("M"), dict):
        tags["M"] = without_padding(tags["M"])
    if isinstance(tags.get("L"), list):
        tags["L"] = list(map(_unpadded, tags["L"]))
    return tags or None


def _mistake_in(value: Any) -> str | None:
    """Say how to write the first value whose meaning is clear, but whose spelling is wrong."""
    if isinstance(value, dict) and len(value) > 1:
        return None
    right: Any
    match value:
        case {"M": dict(members)}:
            return next(filter(None, map(_mistake_in, members.values())), None)
        case {"L": list(members)}:
            return next(filter(None, map(_mistake_in, members)), None)
        case {"B": bool(flag)} | bool(flag):
            right = {"BOOL": flag}
        case {"BOOL": "true" | "false" as text}:
            right = {"BOOL": text == "true"}
        case {"N": content} | {"S": content} if _is_number(content):
            right = dict.fromkeys(value, str(content))
        case {"NS": list(members)} if any(map(_is_number, members)):
            right = {"NS": list(map(str, members))}
        case int() | Decimal():
            right = {"N": str(value)}
        case str():
            right = {"S": value}
        case {} if not value:
            right = {"M": {}}
        case []:
            right = {"L": []}
        case _:
            return None
    return f"{_shown(value)} is not a DynamoDB JSON value; write {_shown(right)}"


def _is_number(content: Any) -> bool:
    return type(content) in (int, Decimal)


def _shown(value: Any) -> str:
    text = msgspec.json.format(_encode(value), indent=0).decode()
    text = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text[:81])
    return text if len(text) <= 80 else text[:80] + "…"
