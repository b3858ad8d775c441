"""The fast path from encoded items to plain dicts. It gives what `item_to_plain` gives."""

from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.model.values import item_to_plain


class _Value(msgspec.Struct, gc=False):
    S: str | None = None
    N: Decimal | None = None
    M: "dict[str, _Value] | None" = None
    L: "list[_Value] | None" = None
    BOOL: bool | None = None
    B: bytes | None = None
    SS: set[str] | None = None
    NS: set[Decimal] | None = None
    BS: set[bytes] | None = None


_decode = msgspec.json.Decoder(dict[str, _Value]).decode


def plain_item(item: bytes) -> dict[str, Any]:
    try:
        return _members(_decode(item))
    except msgspec.ValidationError:
        # msgspec refuses some values that are valid, such as base64 with spare padding.
        return item_to_plain(msgspec.json.decode(item))


def plain_items(items: list[bytes]) -> list[dict[str, Any]]:
    return list(map(plain_item, items))


def _members(members: dict[str, Any]) -> dict[str, Any]:
    for name, value in members.items():
        members[name] = value.S or value.N or _plain(value)
    return members


def _plain(value: _Value) -> Any:
    if value.M is not None:
        return _members(value.M)
    if value.L is not None:
        return [inner.S or inner.N or _plain(inner) for inner in value.L]
    if value.BOOL is not None:
        return value.BOOL
    for content in (value.SS, value.N, value.S, value.B, value.NS, value.BS):
        if content is not None:
            return content
    return None
