"""The fast path from encoded items to plain JSON. It gives what `plain_json` gives."""

from typing import Any

import msgspec
from msgspec import Raw

from dynaferry.model.codec.numbers import has_non_plain_number
from dynaferry.model.numbers import number
from dynaferry.model.values import plain_json


class TextValue(msgspec.Struct, gc=False):
    """A value whose numbers and base64 stay text, and whose sets keep their order."""

    S: str | None = None
    N: str | None = None
    M: "dict[str, TextValue] | None" = None
    L: "list[TextValue] | None" = None
    BOOL: bool | None = None
    SS: list[str] | None = None
    B: str | None = None
    NS: list[str] | None = None
    BS: list[str] | None = None


text_values = msgspec.json.Decoder(dict[str, TextValue]).decode
_encode = msgspec.json.Encoder().encode


def json_item(item: bytes) -> bytes:
    if has_non_plain_number(item):
        return plain_json({"M": msgspec.json.decode(item)}).encode()
    return _encode(_members(text_values(item)))


def json_value(value: TextValue) -> bytes:
    """Encode a value as plain JSON, changing it in place. Its numbers must be valid in JSON."""
    return _encode(_plain(value))


def _members(members: dict[str, Any]) -> dict[str, Any]:
    for name, value in members.items():
        members[name] = value.S or (Raw(value.N) if value.N else _plain(value))
    return members


def _plain(value: TextValue) -> Any:
    if value.M is not None:
        return _members(value.M)
    if value.L is not None:
        return [inner.S or _plain(inner) for inner in value.L]
    if value.BOOL is not None:
        return value.BOOL
    if value.N is not None:
        return Raw(value.N)
    if value.NS is not None:
        return [Raw(number(member)) for member in value.NS]
    for content in (value.SS, value.S, value.B, value.BS):
        if content is not None:
            return content
    return None
