"""Counting the types of each attribute, and of the members of maps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain

from dynaferry.commands.inspect.findings import Attribute
from dynaferry.model.values import Item, Value

MOST_NAMES = 1000
MOST_MEMBERS = 100
_MOST_MEMBERS_IN_ALL = 5000
_MOST_LEVELS = 4
# A float keeps any number of this many digits exactly.
_FLOAT_DIGITS = 15

# This maps each name to the values that some items have under it.
Columns = dict[str, list[Value]]


@dataclass(slots=True)
class _Node:
    types: Counter[str] = field(default_factory=Counter)
    # This becomes `None` once there are too many members to list.
    members: "dict[str, _Node] | None" = field(default_factory=dict)


# This has the types of an attribute's values in one batch. If a float would change some of its
# numbers, it also has their count and the first of them.
Tally = tuple[_Node, tuple[int, str] | None]


class Attributes:
    """Counts the types under the first `MOST_NAMES` names. Later names share a single count."""

    def __init__(self, always: Iterable[str]) -> None:
        """The names in `always` are counted however late they come."""
        self._nodes = {name: _Node() for name in always}
        self._members = 0
        self.other_values = 0
        # This maps a top-level attribute to how many of its numbers a float would change, and to
        # the first such number.
        self.long_numbers: dict[str, tuple[int, str]] = {}

    def add(self, tallies: dict[str, Tally]) -> None:
        for name, (counted, long_numbers) in tallies.items():
            if name not in self._nodes:
                if len(self._nodes) >= MOST_NAMES:
                    self.other_values += counted.types.total()
                    continue
                self._nodes[name] = _Node()
            self._merge(self._nodes[name], counted)
            if long_numbers:
                count, first = self.long_numbers.get(name, (0, long_numbers[1]))
                self.long_numbers[name] = count + long_numbers[0], first

    def found(self) -> list[Attribute]:
        """List the attributes, with the most common first and each map before its members."""
        return list(_listed(self._nodes, ()))

    def _merge(self, node: _Node, counted: _Node) -> None:
        node.types.update(counted.types)
        if node.members is None:
            return
        new = len((counted.members or {}).keys() - node.members.keys())
        if (
            counted.members is None
            or len(node.members) + new > MOST_MEMBERS
            or self._members + new > _MOST_MEMBERS_IN_ALL
        ):
            node.members = None
            return
        self._members += new
        for name, inner in counted.members.items():
            self._merge(node.members.setdefault(name, _Node()), inner)


def tally_of(values: list[Value]) -> Tally:
    node = _counted(values, level=1)
    if node.types.keys().isdisjoint(("N", "NS", "L", "M")):
        return node, None
    changed = [
        text
        for text in _numbers_in(values)
        if len(text) > _FLOAT_DIGITS and Decimal(repr(float(text))) != Decimal(text)
    ]
    return node, (len(changed), changed[0]) if changed else None


def _counted(values: list[Value], level: int) -> _Node:
    types = Counter(chain.from_iterable(values))
    columns = columns_of(value["M"] for value in values if "M" in value) if "M" in types else {}
    if len(columns) > (0 if level == _MOST_LEVELS else MOST_MEMBERS):
        return _Node(types, None)
    return _Node(types, {name: _counted(inner, level + 1) for name, inner in columns.items()})


def columns_of(items: Iterable[Item]) -> Columns:
    columns: Columns = defaultdict(list)
    for item in items:
        for name, value in item.items():
            columns[name].append(value)
    return columns


def _numbers_in(values: list[Value]) -> list[str]:
    """List the numbers in the values, at any depth."""
    numbers: list[str] = []
    while values:
        inner: list[Value] = []
        for value in values:
            if "N" in value:
                numbers.append(value["N"])
            elif "M" in value:
                inner += value["M"].values()
            elif "L" in value:
                inner += value["L"]
            elif "NS" in value:
                numbers += value["NS"]
        values = inner
    return numbers


def _listed(nodes: dict[str, _Node], parent: tuple[str, ...]) -> Iterator[Attribute]:
    for name, node in sorted(nodes.items(), key=lambda one: (-one[1].types.total(), one[0])):
        if node.types:
            yield Attribute(
                path=(*parent, name),
                items=node.types.total(),
                types=dict(node.types.most_common()),
                members_omitted=node.members is None,
            )
            yield from _listed(node.members or {}, (*parent, name))
