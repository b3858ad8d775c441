"""A look at the first object of a JSON file, which shows how the file is laid out."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.json.cursor import Cursor

# This is ten times the largest item.
_MAX_CHARACTERS = 4 << 20
_MAX_DEPTH = 4
_decode = json.JSONDecoder(parse_float=str, parse_int=str, strict=False).decode


@dataclass
class Outline:
    """The object, as far as it was read, with only the first element of each array."""

    # All that has been taken from the file.
    head: str
    fields: dict[str, Any] = field(default_factory=dict)
    broken: bool = False
    too_long: bool = False
    # It fills one line and no more.
    is_line: bool = False
    # No other value follows.
    alone: bool = False


class _TooLongError(Exception):
    pass


class _Recorder:
    def __init__(self, outline: Outline, text: TextIO) -> None:
        self._outline, self._text = outline, text

    def read(self, size: int, /) -> str:
        if len(self._outline.head) > _MAX_CHARACTERS:
            raise _TooLongError
        more = self._text.read(size)
        self._outline.head += more
        return more


def outline_of(head: str, text: TextIO, is_enough: Callable[[Outline], object]) -> Outline:
    """Outline the file's first object. Stop at any array for which `is_enough` returns true."""
    outline = Outline(head)
    cursor = Cursor("", head, _Recorder(outline, text))
    try:
        cursor.peek()
        first_line = cursor.line
        if not any(is_enough(outline) for _ in _walk(cursor, outline.fields, 1)):
            last_line, following = cursor.line, cursor.peek()
            shares_line = following == "{" and cursor.line == last_line
            outline.is_line = first_line == last_line and not shares_line
            outline.alone = not following
    except _TooLongError:
        outline.too_long = outline.alone = True
    except (DynaferryError, RecursionError):
        outline.broken = True
    return outline


def _walk(cursor: Cursor, fields: dict[str, Any], depth: int) -> Iterator[None]:
    for name in cursor.members():
        if cursor.peek() == "{" and depth < _MAX_DEPTH:
            fields[name] = {}
            yield from _walk(cursor, fields[name], depth + 1)
        elif cursor.peek() == "[":
            fields[name] = []
            for _ in cursor.elements():
                element = cursor.text()
                if not fields[name]:
                    fields[name].append(_decode(element))
                    yield None
        else:
            fields[name] = _decode(cursor.text())
