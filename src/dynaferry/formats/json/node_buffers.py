"""Binary values as Node's `JSON.stringify` writes them."""

import re
from typing import Any

from dynaferry.model.values import to_base64

_BUFFER = re.compile(rb'\{\s*"type"\s*:\s*"Buffer"\s*,\s*"data"\s*:\s*\[')


def has_buffer(text: bytes) -> bool:
    return b'"Buffer"' in text and bool(_BUFFER.search(text))


def with_base64(typed: Any) -> Any:
    """Put base64 in the place of each Buffer or Uint8Array in a `B` or a `BS`."""
    match typed:
        case {"B": dict(content)} if len(typed) == 1 and (text := _base64(content)) is not None:
            return {"B": text}
        case {"BS": list(members)} if len(typed) == 1:
            return {"BS": [one if (text := _base64(one)) is None else text for one in members]}
        case dict():
            return {name: with_base64(inner) for name, inner in typed.items()}
        case list():
            return list(map(with_base64, typed))
    return typed


def _base64(content: Any) -> str | None:
    match content:
        case {"type": "Buffer", "data": list(numbers)} if len(content) == 2:
            pass
        # An empty object is also what is left of a whole ArrayBuffer.
        case {"0": _} if list(content) == list(map(str, range(len(content)))):
            numbers = list(content.values())
        case _:
            return None
    if all(type(one) is int and 0 <= one <= 255 for one in numbers):
        return to_base64(bytes(numbers))
    return None
