"""The fast way from text rows to encoded items: whole columns at a time, into one template.

The template is made by running the ordinary shaper on a row of markers, so both ways give the same
items. A row that needs any judgement (an empty cell, an unusual number) is left to the ordinary way.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import msgspec

from dynaferry.errors import BadRecordError
from dynaferry.items.keys import SURELY_SHORT, Key, KeySchema
from dynaferry.items.limits import MAX_ITEM_BYTES, check_values
from dynaferry.items.numbers import MAX_DIGITS, PLAIN
from dynaferry.items.shaper import Shaper
from dynaferry.items.values import Item
from dynaferry.records import cells_of

# A marker is a valid number as well as a valid text, and ends in its column's index.
_MARK = "7391827364559182736450"
_MARKER = re.compile(_MARK + r"([0-9]{6})1")
_KEY_NUMBER = re.compile(r"[1-9][0-9]*")
_encode_lines = msgspec.json.Encoder().encode_lines


class RowTemplate:
    def __init__(self, item: Item, keys: KeySchema | None, numeric: set[int]) -> None:
        text, self._holes = _split(msgspec.json.encode(item).decode())
        self._template = text.encode()
        self._numeric = dict.fromkeys(numeric, PLAIN)
        self._key_parts: list[tuple[str, list[int]]] = []
        self._index_parts: list[tuple[str, list[int]]] = []
        for attribute in keys.primary + keys.indexed if keys else ():
            if attribute.name in item:
                text, holes = _split(item[attribute.name][attribute.type])
                primary = keys is not None and len(self._key_parts) < len(keys.primary)
                (self._key_parts if primary else self._index_parts).append((text, holes))
                if primary and attribute.type == "N":
                    self._numeric |= dict.fromkeys(holes, _KEY_NUMBER)

    @classmethod
    def compile(cls, shaper: Shaper, columns: tuple[str, ...]) -> Self | None:
        """`None` if the shape does more than place text and plain numbers."""
        shape, keys = shaper.shape, shaper.keys
        kinds = {kind.upper() for kind in shape.types.values()} | set(keys.types.values() if keys else ())
        if (
            shaper.transform
            or not kinds <= {"S", "N"}
            or (shape.decimal_comma and "N" in kinds)
            or _MARK in repr((shape, columns))
        ):
            return None
        try:
            (item,) = shaper.items(cells_of([f"{_MARK}{i:06}1" for i in range(len(columns))], columns), True)
            check_values(item)
            if keys:
                keys.key(item)
                keys.check_index_keys(item)
        except BadRecordError:
            return None
        numbers = re.findall(r'\{"N":"([^"]*)"\}', msgspec.json.encode(item).decode())
        if not all(map(_MARKER.fullmatch, numbers)):
            return None
        typed = {index for index, column in enumerate(columns) if shape.types.get(column, "").upper() == "N"}
        return cls(item, keys, typed | {int(number[-7:-1]) for number in numbers})

    def fill(self, rows: list[list[str]]) -> tuple[list[bytes], list[Key], set[int]]:
        """The items and keys of the rows, and the indexes of the rows for which those do not count."""
        columns = list(zip(*rows, strict=True))
        odd: set[int] = set()
        escaped = {}
        for index in {*self._holes, *self._numeric}:
            cells = columns[index]
            if pattern := self._numeric.get(index):
                if not all(map(pattern.fullmatch, cells)) or max(map(len, cells)) > MAX_DIGITS:
                    odd.update(i for i, c in enumerate(cells) if len(c) > MAX_DIGITS or not pattern.fullmatch(c))
            elif not all(cells):
                odd.update(i for i, cell in enumerate(cells) if not cell)
            # JSON has no bare line break, so this splits between the cells and nowhere else.
            escaped[index] = _encode_lines(cells)[1:-2].split(b'"\n"')
        items = _filled(self._template, self._holes, escaped, len(rows))
        parts = [_filled(text, holes, columns, len(rows)) for text, holes in self._key_parts + self._index_parts]
        if max(map(len, items)) > SURELY_SHORT:
            odd.update(_longer(items, MAX_ITEM_BYTES), *(_longer(part, SURELY_SHORT) for part in parts))
        keys: list[Key] = (
            list(zip(*parts[: len(self._key_parts)], strict=True)) if self._key_parts else [()] * len(rows)
        )
        return items, keys, odd


def _split(text: str) -> tuple[str, list[int]]:
    """A `%` template, and the column for each of its holes."""
    pieces = _MARKER.split(text.replace("%", "%%"))
    return "%s".join(pieces[::2]), [int(index) for index in pieces[1::2]]


def _filled(template: Any, holes: list[int], columns: Any, count: int) -> list[Any]:
    if template == "%s":
        return list(columns[holes[0]])
    if not holes:
        return [template % ()] * count
    return list(map(template.__mod__, zip(*(columns[index] for index in holes), strict=True)))


def _longer(texts: Sequence[Any], most: int) -> list[int]:
    return [i for i, text in enumerate(texts) if len(text) > most] if max(map(len, texts)) > most else []
