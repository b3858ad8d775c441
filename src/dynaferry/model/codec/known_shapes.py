"""Checking items by a pattern of the shapes that valid ones have had, which builds no objects."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, filterfalse

import msgspec

from dynaferry.model.codec.validation import are_valid_items
from dynaferry.model.limits import MAX_NAME_BYTES
from dynaferry.model.values import Item, Value

# A pattern pays for its compiling only after about this many items.
_FIRST_LESSON = 2000
_MOST_NAMES = 200
# A group is never possessive here, because Python matched those wrongly before 3.11.5.
_LETTERS = rb"[ !#-\[\]-\xff]*+"
_TEXT = rb'"%b(?:"|(?:\\["\\bfnrt]%b)+")' % (_LETTERS, _LETTERS)
_CONTENTS = {
    "S": _TEXT,
    "N": rb'"-?(?:[1-9][0-9]{0,19}+|0)(?:"|\.[0-9]{1,16}+")',
    "B": rb'"(?:[A-Za-z0-9+/]{4}){0,64}(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?"',
    "BOOL": rb"(?:true|false)",
    "NULL": rb"true",
}
# Each member has one spelling, so two are equal only if their texts are.
_MEMBERS = {"SS": _TEXT, "NS": rb'"(?:0|-?[1-9][0-9]{0,37}+)"'}
# Each member of a set is compared with all those after it.
_MOST_MEMBERS = 8


@dataclass
class _Shape:
    """The values at one place in the items. A map's names are kept in their order."""

    tags: dict[str, None] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    fields: dict[str, "_Shape"] = field(default_factory=dict)
    element: "_Shape | None" = None


class KnownShapes:
    """Does what `are_valid_items` does, and learns from the items that it has to give to that."""

    def __init__(self) -> None:
        self._shape = _Shape()
        self._room = _MOST_NAMES
        self._match: Callable[[bytes], object] | None = None
        self._unknown, self._next_lesson = 0, _FIRST_LESSON
        # This is how many more items the pattern has missed than matched.
        self._debt = 0

    def __reduce__(self) -> tuple[Callable[[], "KnownShapes"], tuple[()]]:
        """A worker is sent this with each batch, and goes on with what it has learnt itself."""
        return _of_this_process, ()

    def are_valid(self, texts: Sequence[bytes]) -> bool:
        """Return true only if `check_values` would pass every text. They must be valid UTF-8."""
        unknown = texts
        if self._match and self._debt < _FIRST_LESSON and max(map(len, texts)) <= MAX_NAME_BYTES:
            unknown = list(filterfalse(self._match, texts))
            self._debt += 2 * len(unknown) - len(texts)
        if not unknown:
            return True
        if not are_valid_items(unknown):
            return False
        self._unknown += len(unknown)
        if self._unknown >= self._next_lesson:
            self._next_lesson *= 2
            self.learn(unknown)
        return True

    def learn(self, texts: Sequence[bytes]) -> None:
        """Add the shapes of texts that `are_valid_items` has passed."""
        for text in texts:
            self._add_map(self._shape, msgspec.json.decode(text))
        self._match, self._debt = re.compile(_map(self._shape, count())).fullmatch, 0

    def _add_map(self, shape: _Shape, item: Item) -> None:
        place = 0
        for name, value in item.items():
            if name not in shape.fields:
                if not self._room:
                    continue
                self._room -= 1
                shape.fields[name] = _Shape()
                shape.names.insert(place, name)
            place = shape.names.index(name) + 1
            self._add(shape.fields[name], value)

    def _add(self, shape: _Shape, value: Value) -> None:
        ((tag, content),) = value.items()
        shape.tags[tag] = None
        if tag == "M":
            self._add_map(shape, content)
        for member in content if tag == "L" else ():
            shape.element = shape.element or _Shape()
            self._add(shape.element, member)


@cache
def _of_this_process() -> KnownShapes:
    return KnownShapes()


def _map(shape: _Shape, groups: Iterator[int]) -> bytes:
    """Match any of the names, in their order, so that none can come twice."""
    members = (
        rb'(?:%b:%b(?:,(?=")|(?=\}))|)'
        % (re.escape(msgspec.json.encode(name)), _value(shape.fields[name], groups))
        for name in shape.names
    )
    return rb"\{%b\}" % b"".join(members)


def _value(shape: _Shape, groups: Iterator[int]) -> bytes:
    each = (rb'\{"%b":%b\}' % (tag.encode(), _content(tag, shape, groups)) for tag in shape.tags)
    return b"(?:%b)" % b"|".join(each)


def _content(tag: str, shape: _Shape, groups: Iterator[int]) -> bytes:
    if tag == "M":
        return _map(shape, groups)
    if tag == "L":
        element = _value(shape.element, groups) if shape.element else b"(?!)"
        return rb"\[(?:%b(?:,(?=\{)|(?=\])))*\]" % element
    if member := _MEMBERS.get(tag):
        group = b"m%d" % next(groups)
        unrepeated = rb"(?P<%b>%b)(?!(?:,%b){0,%d}?,(?P=%b))" % (
            (group, member, member, _MOST_MEMBERS, group)
        )
        return rb'\[(?:%b(?:,(?=")|(?=\]))){1,%d}\]' % (unrepeated, _MOST_MEMBERS)
    return _CONTENTS.get(tag, b"(?!)")
