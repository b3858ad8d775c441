"""The fast path from rows of text to encoded items, which fills a template column by column.

The template is made by running the shaper on a row of markers, so both paths give the same items. A
second row shows what an empty cell gives. A row that needs a decision, such as one with an exponent
in a number, is left to the general path.
"""

import re
from collections.abc import Container, Iterable, Sequence
from itertools import chain, groupby, repeat
from typing import Any, Self

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.batches import row_cells
from dynaferry.model.keys import SURELY_SHORT, Key, KeySchema
from dynaferry.model.limits import MAX_ITEM_BYTES
from dynaferry.model.numbers import MAX_DIGITS, PLAIN, canonical
from dynaferry.model.shaper import Shaper, checked
from dynaferry.model.values import Item

# A marker is a valid number as well as a valid text, and ends in its column's index.
_MARK = "7391827364559182736450"
_MARKER = re.compile(_MARK + r"([0-9]{6})1")
_KEY_NUMBER = re.compile(r"[1-9][0-9]*")
_encode_lines = msgspec.json.Encoder().encode_lines

# A part of the output: one text for all rows, or a text for each row.
_Part = str | Sequence[str]


class _Text:
    """Text with a hole where each marker was."""

    def __init__(self, marked: str) -> None:
        pieces = _MARKER.split(marked)
        self._pieces = [int(piece) if at % 2 else piece for at, piece in enumerate(pieces) if piece]
        # The column for each hole.
        self.holes = [piece for piece in self._pieces if isinstance(piece, int)]

    def parts(self, columns: Any) -> list[_Part]:
        return [columns[piece] if isinstance(piece, int) else piece for piece in self._pieces]


def _joined(parts: list[_Part], count: int) -> Iterable[str]:
    """Join the parts into one text for each of `count` rows."""
    columns: list[Iterable[str]] = []
    for is_fixed, run in groupby(parts, lambda part: isinstance(part, str)):
        some: list[Any] = list(run)
        columns += [repeat("".join(some), count)] if is_fixed else some
    return columns[0] if len(columns) == 1 else map("".join, zip(*columns, strict=True))


class RowTemplate:
    """An encoded item with a hole for each cell of a row."""

    def __init__(
        self, item: Item, keys: KeySchema | None, numeric: set[int], if_empty: dict[int, str]
    ) -> None:
        """`if_empty` has the JSON that an empty cell gives, for each column that may be empty."""
        self._members = list(map(_Text, _members(item).values()))
        self._holes = {hole for member in self._members for hole in member.holes}
        self._if_empty = if_empty
        self._numeric = dict.fromkeys(numeric, PLAIN)
        self._key_parts: list[_Text] = []
        self._index_parts: list[_Text] = []
        for attribute in keys.primary + keys.indexed if keys else ():
            if attribute.name in item:
                text = _Text(item[attribute.name][attribute.type])
                primary = keys is not None and len(self._key_parts) < len(keys.primary)
                (self._key_parts if primary else self._index_parts).append(text)
                if primary and attribute.type == "N":
                    self._numeric |= dict.fromkeys(text.holes, _KEY_NUMBER)

    @classmethod
    def compile(cls, shaper: Shaper, columns: tuple[str, ...]) -> Self | None:
        """Make the template, or return `None` if a value needs more than to be put in its place.

        The caller must have checked that the options touch only layout, types and empty cells.
        """
        shape, keys = shaper.shape, shaper.keys
        kinds = {kind.upper() for kind in shape.types.values()}
        kinds.update(keys.types.values() if keys else ())
        if not kinds <= {"S", "N"} or (shape.decimal_comma and "N" in kinds):
            return None
        if _MARK in repr((shape, columns)):
            return None
        try:
            item = _marked_item(shaper, columns, ())
        except BadRecordError:
            return None
        numbers = re.findall(r'\{"N":"([^"]*)"\}', msgspec.json.encode(item).decode())
        if not item or _builds_a_number(shaper) or (numbers and shape.decimal_comma):
            return None
        # A constant number from `--set` is the same in every row, so it needs no check.
        numbers = [number for number in numbers if _MARK in number or canonical(number) != number]
        if not all(map(_MARKER.fullmatch, numbers)):
            return None
        typed = {
            index
            for index, column in enumerate(columns)
            if shape.types.get(column, "").upper() == "N" and (column,) not in shaper.set_casts
        }
        # What `--set` makes a number of must be one, even if it is then dropped.
        typed |= {
            columns.index(column)
            for path in shaper.numeric_sets()
            for column in shaper.sets[path].columns
            if column in columns
        }
        numeric = typed | {int(number[-7:-1]) for number in numbers}
        return cls(item, keys, numeric, _if_empty(shaper, columns, item))

    def fill(self, columns: Sequence[Sequence[str]]) -> tuple[list[bytes], list[Key], set[int]]:
        """Return the items, the keys, and the positions of the rows that need the general path."""
        count = len(columns[0])
        left_over: set[int] = set()
        escaped = {}
        for index in {*self._holes, *self._numeric}:
            left_over.update(self._left_over_cells(index, columns[index]))
            # A row whose number would need escapes is left to the general path already.
            escaped[index] = columns[index] if index in self._numeric else _escaped(columns[index])
        members = chain.from_iterable(self._parts(one, escaped) for one in self._members)
        items = list(map(str.encode, _joined([*members, "}"], count)))
        texts = self._key_parts + self._index_parts
        parts = [list(_joined(text.parts(columns), count)) for text in texts]
        if max(map(len, items)) > SURELY_SHORT:
            left_over.update(
                _longer(items, MAX_ITEM_BYTES), *(_longer(part, SURELY_SHORT) for part in parts)
            )
        keys: list[Key] = (
            list(zip(*parts[: len(self._key_parts)], strict=True))
            if self._key_parts
            else [()] * count
        )
        return items, keys, left_over

    def _left_over_cells(self, index: int, cells: Sequence[str]) -> Iterable[int]:
        needed, pattern = index not in self._if_empty, self._numeric.get(index)
        if pattern:
            given = cells if needed else filter(None, cells)
            if all(map(pattern.fullmatch, given)) and max(map(len, cells)) <= MAX_DIGITS:
                return ()
            return [
                at
                for at, cell in enumerate(cells)
                if (cell or needed) and (len(cell) > MAX_DIGITS or not pattern.fullmatch(cell))
            ]
        if not needed or all(cells):
            return ()
        return [at for at, cell in enumerate(cells) if not cell]

    def _parts(self, member: _Text, columns: dict[int, Sequence[str]]) -> list[_Part]:
        parts = member.parts(columns)
        empty = self._if_empty.get(member.holes[0]) if member.holes else None
        if empty is None or all(parts[1]):
            return parts
        before, cells, after = parts
        return [[f"{before}{cell}{after}" if cell else empty for cell in cells]]


def _marked_item(shaper: Shaper, columns: tuple[str, ...], empty: Container[int]) -> Item:
    """Shape a row that has a marker in each cell, except in the columns that are `empty`."""
    row = ["" if at in empty else f"{_MARK}{at:06}1" for at in range(len(columns))]
    (item,) = shaper.items(row_cells(columns, row), True)
    checked(item, shaper.keys)
    return item


def _members(item: Item) -> dict[str, str]:
    """Return each attribute as JSON, with the brace or comma that comes before it."""
    texts = {name: msgspec.json.encode({name: item[name]}).decode() for name in item}
    return {name: ("," if at else "{") + texts[name][1:-1] for at, name in enumerate(texts)}


def _if_empty(shaper: Shaper, columns: tuple[str, ...], item: Item) -> dict[int, str]:
    """Find the JSON that an empty cell gives, for each column that makes an attribute by itself."""
    needed = {column for template in shaper.sets.values() for column in template.columns}
    full, optional = _members(item), {}
    for name in list(full)[1:]:
        holes = _Text(full[name]).holes
        is_key = shaper.keys and name in shaper.keys.names
        if len(holes) == 1 and columns[holes[0]] not in needed and not is_key:
            optional[holes[0]] = name
    try:
        empty = _members(_marked_item(shaper, columns, optional))
    except BadRecordError:
        return {}
    members = {at: empty.pop(name, "") for at, name in optional.items()}
    return members if empty.items() <= full.items() else {}


def _builds_a_number(shaper: Shaper) -> bool:
    """Return whether `--set` joins a cell with other text to make a number.

    The markers cannot show that: `0{n}` gives just the marker, but for a cell it may give no
    number.
    """
    templates = [shaper.sets[path] for path in shaper.numeric_sets()]
    return any(t.columns and t.literals != ("", "") for t in templates)


def _escaped(cells: Sequence[str]) -> Sequence[str]:
    """Return the cells as they are written between JSON's quotes."""
    joined = "".join(cells)
    if len(msgspec.json.encode(joined)) == len(joined.encode()) + 2:
        return cells
    # JSON has no bare line break, so this splits between the cells and nowhere else.
    return _encode_lines(cells).decode()[1:-2].split('"\n"')


def _longer(texts: Sequence[Any], most: int) -> list[int]:
    return (
        [i for i, text in enumerate(texts) if len(text) > most]
        if max(map(len, texts)) > most
        else []
    )
