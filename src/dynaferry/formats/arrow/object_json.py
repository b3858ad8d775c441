"""The fast path from Python objects to DynamoDB JSON. It gives what `from_plain` gives.

Values of one type are encoded together, and the members of dicts and lists become columns in turn.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dynaferry.model.values import Value, from_array

# Deeper values go one by one, which finds a list that holds itself before it fills the memory.
_MAX_DEPTH = 6
# Dicts go by column if there are this many for each set of names.
_DICTS_ALIKE = 4
_PLAIN_NUMBERS = re.compile(rb"(?:-?[0-9]{1,16}+(?:\.[0-9]{1,20}+)?+\n)*+")
_encoder = msgspec.json.Encoder(decimal_format="number")

# The general path for one cell at a depth. It gives `None` for an attribute that is absent.
Convert = Callable[[Any, int], Value | None]


class Texts(NamedTuple):
    """A column of JSON values, each a text between `before` and `after`. An empty one is absent."""

    before: bytes
    texts: list[bytes]
    after: bytes

    def whole(self) -> list[bytes]:
        before, texts, after = self
        return [before + text + after for text in texts] if before else texts

    def without(self, absent: list[bool]) -> "Texts":
        if not any(absent):
            return self
        before, texts, after = self
        pairs = zip(texts, absent, strict=True)
        return Texts(b"", [b"" if gone else before + text + after for text, gone in pairs], b"")


def of_values(values: Iterable[Value | None]) -> Texts:
    return Texts(b"", [_encoder.encode(value) if value else b"" for value in values], b"")


def of_objects(cells: list[Any], convert: Convert, depth: int = 1) -> Texts:
    kinds = set(map(type, cells))
    if len(kinds) > 1:
        return _by_group(cells, map(type, cells), convert, depth)
    texts = _of_one_type(kinds.pop(), cells, convert, depth) if cells else None
    return texts or of_values([convert(cell, depth) for cell in cells])


def objects(members: Sequence[tuple[str, Texts]]) -> list[bytes]:
    """Make a JSON object for each row. `members` must not be empty."""
    parts: list[Iterable[bytes]] = []
    between, is_first_optional = b"", False
    for name, (before, texts, after) in members:
        start = b",%b:%b" % (_encoder.encode(name), before)
        if not before and b"" in texts:
            start, texts = b"", [text and start + text for text in texts]
            is_first_optional |= not parts
        parts += repeat(between + start if parts else start and b"{" + start[1:]), texts
        between = after
    rows = map(b"".join, zip(*parts, repeat(between + b"}"), strict=False))
    return [b"{" + row.removeprefix(b",") for row in rows] if is_first_optional else list(rows)


def plain_numbers(cells: list[Any]) -> bytes | None:
    """Write a line for each number, or return `None` if any is NaN, long or has an exponent."""
    lines = _encoder.encode_lines(cells)
    return lines if _PLAIN_NUMBERS.fullmatch(lines) else None


def numbers(lines: bytes) -> Texts:
    return Texts(b'{"N":"', lines.splitlines(), b'"}')


def _of_one_type(kind: type, cells: list[Any], convert: Convert, depth: int) -> Texts | None:
    if kind is str or kind is bool:
        before = b'{"S":' if kind is str else b'{"BOOL":'
        return Texts(before, _encoder.encode_lines(cells).split(b"\n")[:-1], b"}")
    if kind in (int, float, Decimal):
        lines = plain_numbers(cells)
        return numbers(lines) if lines else None
    if depth > _MAX_DEPTH:
        return None
    if kind is np.ndarray:
        if set(map(attrgetter("dtype"), cells)) == {np.dtype(object)}:
            return of_objects(list(map(np.ndarray.tolist, cells)), convert, depth)
        return of_objects(list(map(from_array, cells)), convert, depth)
    if kind is dict:
        return _maps(cells, convert, depth)
    return _lists(cells, convert, depth) if kind is list else None


def _maps(cells: list[dict[Any, Any]], convert: Convert, depth: int) -> Texts | None:
    shapes = set(map(tuple, cells))
    if len(shapes) > 1:
        few = len(shapes) * _DICTS_ALIKE <= len(cells)
        return _by_group(cells, map(tuple, cells), convert, depth) if few else None
    names = shapes.pop()
    if set(map(type, names)) != {str}:
        return None
    members = [
        (name, of_objects(list(map(itemgetter(name), cells)), convert, depth + 1)) for name in names
    ]
    return Texts(b'{"M":', objects(members), b"}")


def _lists(cells: list[list[Any]], convert: Convert, depth: int) -> Texts:
    members = of_objects(list(chain.from_iterable(cells)), convert, depth + 1)
    before, texts, after = members if all(cells) else (b"", members.whole(), b"")
    join = (after + b"," + before).join
    bounds = pairwise(accumulate(map(len, cells), initial=0))
    return Texts(b'{"L":[' + before, [join(texts[a:b]) for a, b in bounds], after + b"]}")


def _by_group(cells: list[Any], keys: Iterable[Hashable], convert: Convert, depth: int) -> Texts:
    groups = defaultdict(list)
    for at, key in enumerate(keys):
        groups[key].append(at)
    texts = [b""] * len(cells)
    for places in groups.values():
        group = of_objects([cells[at] for at in places], convert, depth)
        for at, text in zip(places, group.whole(), strict=True):
            texts[at] = text
    return Texts(b"", texts, b"")
