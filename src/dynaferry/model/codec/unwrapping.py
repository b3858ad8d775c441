"""Turning many encoded values into plain JSON at once, by taking their type tags out of the text.

A tag with its bracket holds a quote that is not escaped, so it cannot be part of a string. Its
closing brackets can, so they are counted.
"""

import re
from collections.abc import Sequence

from msgspec import Raw

# In this order, no step leaves text that a later one would take for a tag.
_WHOLE = ((b'{"NULL":true}', b"null"), (b'{"BOOL":true}', b"true"), (b'{"BOOL":false}', b"false"))
_PAIRS = ((b'{"S":"', b'"}'), (b'{"L":[', b"]}"), (b'{"M":{', b"}}"))


def unwrapped(values: Sequence[Raw | bytes], numbers: re.Pattern[bytes]) -> list[str] | None:
    """Return each value as plain JSON. `numbers` matches a tagged number, with its text as a group.

    It returns `None` if any has a set, binary, another number, spacing, or a brace in text.
    """
    text = b"".join(numbers.split(b"\0".join(values)))
    for tagged, plain in _WHOLE:
        text = text.replace(tagged, plain)
    for opening, closing in _PAIRS:
        opened = text.split(opening)
        closed = opening[-1:].join(opened).split(closing)
        if len(closed) != len(opened):
            return None
        text = closing[:1].join(closed)
    if not text.count(b"{") == text.count(b"}") == len(opened) - 1:
        return None
    return text.decode().split("\0") if values else []
