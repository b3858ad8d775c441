"""Counting items by the pattern of their keys, such as `USER#…`.

A word in a key is a constant if few other words appear in its place. Otherwise it is a value.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

from dynaferry.commands.inspect.findings import Entity
from dynaferry.commands.inspect.key_parts import (
    ONE_VALUE,
    VALUE,
    Part,
    Parts,
    Role,
    masked,
    parts_of,
    spelled,
)

MOST_ENTITIES = 200
_MOST_PATTERNS = 4000
_MOST_SETTLED = 1000
# Once a place has more words than this, no later item can make them constants.
_SURELY_VALUES = 100

# These are the most words that may share a place and still be constants. The first number applies
# if the words recur, and the second if most do not.
_MOST_CAPITALS = {
    Role.LABEL: (_SURELY_VALUES, 16),
    Role.JOINED_LABEL: (24, 3),
    Role.SECOND_LABEL: (16, 4),
    Role.AFTER_LABEL: (1, 0),
    Role.AFTER_VALUE: (24, 8),
    Role.WHOLE: (24, 8),
}
_MOST_OTHERS = {
    Role.LABEL: (24, 8),
    Role.JOINED_LABEL: (8, 1),
    Role.AFTER_VALUE: (6, 1),
    Role.WHOLE: (6, 1),
}

# A pattern has the parts of the partition key, and those of the sort key if there is one.
Pattern = tuple[Parts, ...]
# This has the sizes of the items whose keys are the same once their ids are masked.
Alike = dict[tuple[str, ...], list[int]]


class _Place(NamedTuple):
    """A position in a key, at which words are alternatives to each other."""

    # For a place in the sort key, this is the partition key's pattern.
    under: str | None
    before: Parts
    role: Role
    capitals: bool


# A judge returns the constants among the words at a place, or `None` to decide later.
_Judge = Callable[[_Place, dict[_Place, Counter[str]]], set[str] | None]


def keys_alike(keys: Iterable[Iterable[str]], sizes: list[int]) -> Alike:
    """Group some items. `keys` has a column for each key, with "" for a number or binary."""
    alike: Alike = defaultdict(list)
    texts = zip(*(map(masked, column) for column in keys), strict=True)
    for key, size in zip(texts, sizes, strict=True):
        alike[key].append(size)
    return alike


class Entities:
    """Counts the items and bytes of each key pattern. Patterns past the limit share one count."""

    def __init__(self) -> None:
        self._items: Counter[Pattern] = Counter()
        self._bytes: Counter[Pattern] = Counter()
        # At each of these places, every word is a value except the listed constants.
        self._settled: dict[_Place, set[str]] = {}
        self._full = False
        self._others = 0

    def add(self, alike: Alike) -> None:
        for key, some in alike.items():
            pattern = tuple(map(parts_of, key))
            if pattern not in self._items and self._settled:
                for side, parts in enumerate(pattern):
                    for depth in range(len(parts)):
                        pattern = self._generalised(pattern, side, depth)
            if self._full and pattern not in self._items:
                self._others += len(some)
                continue
            self._items[pattern] += len(some)
            self._bytes[pattern] += sum(some)
        if len(self._items) > _MOST_PATTERNS and not self._full:
            self._settle(_if_crowded)
            # Nothing is evicted, so the counts of the patterns that are kept stay exact.
            self._full = len(self._items) > _MOST_PATTERNS / 2 or len(self._settled) > _MOST_SETTLED

    def finish(self) -> tuple[list[Entity], int]:
        """Return the entities, largest first, and the count of items that are in none of them."""
        self._settle(_constants)
        items: Counter[tuple[str, ...]] = Counter()
        sizes: Counter[tuple[str, ...]] = Counter()
        for pattern, count in self._items.items():
            key = tuple(map(spelled, pattern))
            items[key] += count
            sizes[key] += self._bytes[pattern]
        entities = [
            Entity(
                partition_key=key[0],
                sort_key=key[1] if key[1:] else None,
                items=items[key],
                bytes=sizes[key],
            )
            for key in sorted(items, key=lambda key: (-items[key], key))[:MOST_ENTITIES]
        ]
        return entities, self._others + items.total() - sum(one.items for one in entities)

    def _settle(self, judge: _Judge) -> None:
        """Decide which words are constants.

        The work goes from left to right, because a word that becomes a value merges the places
        after it.
        """
        places = {
            (s, d) for one in self._items for s, parts in enumerate(one) for d in range(len(parts))
        }
        for side, depth in sorted(places):
            words: defaultdict[_Place, Counter[str]] = defaultdict(Counter)
            for pattern, count in self._items.items():
                if depth < len(pattern[side]):
                    words[_place(pattern, side, depth)][pattern[side][depth].text] += count
            for place in words:
                if place.role is not Role.VALUE and (kept := judge(place, words)) is not None:
                    self._settled[place] = kept
            items, sizes = self._items, self._bytes
            self._items, self._bytes = Counter(), Counter()
            for pattern, count in items.items():
                general = self._generalised(pattern, side, depth)
                self._items[general] += count
                self._bytes[general] += sizes[pattern]

    def _generalised(self, pattern: Pattern, side: int, depth: int) -> Pattern:
        parts = pattern[side]
        if depth >= len(parts) or parts[depth].role is Role.VALUE or not parts[depth].text:
            return pattern
        constants = self._settled.get(_place(pattern, side, depth))
        if constants is None or parts[depth].text in constants:
            return pattern
        value = Part(Role.VALUE, VALUE, parts[depth].separator)
        # Without its label, `a-b-c` is one name.
        unlabelled = depth == 0 and parts[0].role is Role.JOINED_LABEL
        parts = ONE_VALUE if unlabelled else (*parts[:depth], value, *parts[depth + 1 :])
        return (*pattern[:side], parts, *pattern[side + 1 :])


def _place(pattern: Pattern, side: int, depth: int) -> _Place:
    part = pattern[side][depth]
    under = spelled(pattern[0]) if side else None
    return _Place(under, pattern[side][:depth], part.role, part.text.isupper())


def _if_crowded(place: _Place, words: dict[_Place, Counter[str]]) -> set[str] | None:
    return _outstanding(place, words[place]) if len(words[place]) > _SURELY_VALUES else None


def _constants(place: _Place, words: dict[_Place, Counter[str]]) -> set[str]:
    counts = words[place]
    if place.role is Role.WHOLE and place.under is None:
        # A partition key of one word is a name, unless it stands among keys that have labels.
        labelled = any(other.role is Role.LABEL for other in words)
        return set(counts) if labelled and place.capitals and len(counts) <= 8 else set()
    recurring = counts.total() >= 2 * len(counts)
    values = words.get(place._replace(role=Role.VALUE, capitals=False), Counter()).total()
    by_chance = place.role is Role.JOINED_LABEL or not (recurring or place.capitals)
    # Among many random ids, a few have no digit.
    if by_chance and counts.total() * 20 < values:
        return set()
    if_recurring, otherwise = (_MOST_CAPITALS if place.capitals else _MOST_OTHERS)[place.role]
    if len(counts) <= (if_recurring if recurring else otherwise):
        return set(counts)
    return _outstanding(place, counts)


def _outstanding(place: _Place, counts: Counter[str]) -> set[str]:
    """Return the sort keys, such as `profile`, that are far more common than the others.

    A common word in a partition key is just a name with many items, so it does not count.
    """
    if place.under is None or place.role is not Role.WHOLE:
        return set()
    least = max(counts.total() / 10, 5 * median(counts.values()))
    return {word for word, count in counts.items() if count >= least}
