"""Statistics of each attribute's values, from which its column is chosen."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value

# Beyond these limits, a value's nesting is treated as data, and is not looked into.
MAX_FIELDS, _MAX_NODES, _MAX_DEPTH = 200, 1000, 8
# This many attributes are looked into, and this many are counted at all.
_FOLLOWED_ATTRIBUTES, _COUNTED_ATTRIBUTES = 2000, 20_000
# The digits after the point that every Parquet file has room for.
SCALE = 9


@dataclass(slots=True)
class Observed:
    """The values at one place in the items: an attribute, a map's field or a list's elements."""

    depth: int = 1
    tags: Counter[str] = field(default_factory=Counter)
    # The most digits that a number has had before the point, and after it.
    whole: int = 0
    scale: int = 0
    # A number that is not zero would be rounded to zero at `SCALE` digits.
    tiny: bool = False
    fields: dict[str, "Observed"] = field(default_factory=dict)
    element: "Observed | None" = None
    # What is inside its maps and lists is not looked into.
    opaque: bool = False

    @property
    def count(self) -> int:
        return self.tags.total()

    @property
    def inside(self) -> list["Observed"]:
        return [*self.fields.values(), *filter(None, [self.element])]

    def nodes(self) -> int:
        return 1 + sum(one.nodes() for one in self.inside)

    def is_followed_throughout(self) -> bool:
        hides = self.opaque and (self.tags["M"] or self.tags["L"])
        return not hides and all(one.is_followed_throughout() for one in self.inside)

    def add(self, values: list[Value]) -> None:
        tags = Counter(chain.from_iterable(values))
        self.tags.update(tags)

        def contents(tag: str) -> list[Value]:
            return [value[tag] for value in values if tag in value] if tag in tags else []

        self.add_numbers(chain(contents("N"), *contents("NS")))  # type: ignore[arg-type]
        if self.opaque:
            return
        by_name = _by_name(contents("M"))
        if len(by_name.keys() | self.fields.keys()) > MAX_FIELDS:
            self.stop_following()
            return
        for name, inner in by_name.items():
            self._field(name).add(inner)
        if "L" in tags:
            self._elements().add(list(chain.from_iterable(contents("L"))))  # type: ignore[arg-type]

    def add_numbers(self, texts: Iterable[str]) -> None:
        for text in set(texts):
            whole, _, fraction = canonical(text).lstrip("-0").partition(".")
            self.whole, self.scale = max(self.whole, len(whole)), max(self.scale, len(fraction))
            self.tiny |= not whole and fraction.startswith("0" * SCALE)

    def merge(self, other: "Observed") -> None:
        self.tags.update(other.tags)
        self.whole, self.scale = max(self.whole, other.whole), max(self.scale, other.scale)
        self.tiny |= other.tiny
        if self.opaque or other.opaque or len(self.fields | other.fields) > MAX_FIELDS:
            self.stop_following()
            return
        for name, inner in other.fields.items():
            self._field(name).merge(inner)
        if other.element:
            self._elements().merge(other.element)

    def stop_following(self) -> None:
        self.opaque, self.fields, self.element = True, {}, None

    def _field(self, name: str) -> "Observed":
        if name not in self.fields:
            self.fields[name] = self._inner()
        return self.fields[name]

    def _elements(self) -> "Observed":
        self.element = self.element or self._inner()
        return self.element

    def _inner(self) -> "Observed":
        return Observed(self.depth + 1, opaque=self.depth + 1 >= _MAX_DEPTH)


@dataclass
class ObservedItems:
    """The attributes of some items, in bounded memory."""

    count: int = 0
    attributes: dict[str, Observed] = field(default_factory=dict)
    # There were more attributes than are counted.
    has_others: bool = False

    def add(self, items: Iterable[Item]) -> None:
        """Observe the attributes. It leaves `count` alone, since these may be parts of items."""
        for name, values in _by_name(items).items():
            if observed := self._attribute(name):
                observed.add(values)
                _bound(observed)

    def merge(self, other: "ObservedItems") -> None:
        self.count += other.count
        self.has_others |= other.has_others
        for name, theirs in other.attributes.items():
            if observed := self._attribute(name):
                observed.merge(theirs)
                _bound(observed)

    def _attribute(self, name: str) -> Observed | None:
        known = self.attributes
        if name not in known and len(known) < _COUNTED_ATTRIBUTES:
            known[name] = Observed(opaque=len(known) >= _FOLLOWED_ATTRIBUTES)
        self.has_others |= name not in known
        return known.get(name)


def _bound(attribute: Observed) -> None:
    if attribute.nodes() > _MAX_NODES:
        attribute.stop_following()


def _by_name(maps: Iterable[Item]) -> dict[str, list[Value]]:
    by_name: dict[str, list[Value]] = defaultdict(list)
    for one in maps:
        for name, value in one.items():
            by_name[name].append(value)
    return by_name
