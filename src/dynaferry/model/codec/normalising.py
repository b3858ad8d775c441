"""Normalising an encoded item, so that equal items are equal bytes."""

from contextlib import suppress
from typing import TypedDict

import msgspec

from dynaferry.model.codec.numbers import has_other_spelling
from dynaferry.model.values import normalised_item


class _Value(TypedDict, total=False):
    S: str
    N: str
    M: "dict[str, _Value]"
    L: "list[_Value]"
    BOOL: bool
    SS: set[str]
    B: bytes
    NULL: bool
    NS: set[str]
    BS: set[bytes]


_decode = msgspec.json.Decoder(dict[str, _Value]).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def normalised_bytes(item: bytes) -> bytes:
    """Encode the item again with sorted names and sets, and with canonical numbers and base64."""
    # msgspec refuses base64 with spare padding.
    with suppress(msgspec.ValidationError):
        spelled = _encode_sorted(_decode(item))
        if not has_other_spelling(spelled):
            return spelled
    normalised = msgspec.json.encode(normalised_item(msgspec.json.decode(item)))
    return _encode_sorted(_decode(normalised))
