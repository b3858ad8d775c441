"""Working out from `--where` which keys of a table or of an index can hold its matches.

That only narrows what is read: the whole condition is still evaluated on every item.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Self

from dynaferry.model.conditions import Condition, Constant, Logic, Operand, Path, Test
from dynaferry.model.keys import SURELY_SHORT, KeyAttribute, KeySchema
from dynaferry.model.limits import value_size
from dynaferry.model.values import Item, Value

# An index's partition key can have several attributes, whose lists of values multiply.
_MOST_QUERIES = 65_536
_SORT_CONDITIONS = {
    **{name: f"#sort {name} :sort0" for name in ("=", "<", "<=", ">", ">=")},
    "between": "#sort BETWEEN :sort0 AND :sort1",
    "begins_with": "begins_with(#sort, :sort0)",
}


@dataclass(frozen=True)
class KeysInFile:
    """An `IN @FILE` that fixes the partition key, and perhaps the sort key too."""

    test: Test
    # Each attribute comes from this place in the file's entries, or else has this one value.
    attributes: dict[KeyAttribute, int | Value]


@dataclass(frozen=True)
class KeyConditions:
    """What a condition says about the keys of a table, or of one index."""

    where: Condition
    partition: Sequence[KeyAttribute]
    sort: KeyAttribute | None

    @classmethod
    def of(cls, where: Condition, described: Mapping[str, Any], keys: KeySchema) -> Self:
        """`described` is the description of the table or of the index, and `keys` the table's."""
        roles: dict[str, list[KeyAttribute]] = {"HASH": [], "RANGE": []}
        for key in described["KeySchema"]:
            name, role = key["AttributeName"], key["KeyType"]
            roles[role].append(KeyAttribute.of(name, keys.types[name], role))
        return cls(where, roles["HASH"], next(iter(roles["RANGE"]), None))

    def partitions(self) -> list[Item]:
        """List the partition keys that are written in the condition, or none if any will do."""
        choices = [
            [{key.name: value} for value in self._distinct_values(key)] for key in self.partition
        ]
        if prod(map(len, choices)) > _MOST_QUERIES:
            return []
        return [{n: v for one in parts for n, v in one.items()} for parts in product(*choices)]

    def keys_in_file(self) -> KeysInFile | None:
        found = []
        for test in (test for test in _required(self.where) if test.file):
            attributes: dict[KeyAttribute, int | Value] = {}
            for key in filter(None, [*self.partition, self.sort]):
                places = [at for at, one in enumerate(test.operands) if _is_key(one, key)]
                if places or len(values := self._distinct_values(key)) == 1:
                    attributes[key] = places[0] if places else values[0]
            uses_file = any(isinstance(one, int) for one in attributes.values())
            if uses_file and attributes.keys() >= set(self.partition):
                found.append(KeysInFile(test, attributes))
        return max(found, key=lambda one: len(one.attributes), default=None)

    def query(self, key: Item) -> dict[str, Any]:
        """Return the parameters of the query for a partition key, or for a whole key."""
        parts = [f"#key{number} = :key{number}" for number in range(len(key))]
        names = {f"#key{number}": name for number, name in enumerate(key)}
        values = {f":key{number}": value for number, value in enumerate(key.values())}
        for test in _required(self.where):
            if self.sort is None or self.sort.name in key or test.name not in _SORT_CONDITIONS:
                continue
            if bounds := _constants(test, self.sort):
                parts.append(_SORT_CONDITIONS[test.name])
                names["#sort"] = self.sort.name
                values |= {f":sort{number}": bound for number, bound in enumerate(bounds)}
                break
        return {
            "KeyConditionExpression": " AND ".join(parts),
            "ExpressionAttributeNames": names,
            "ExpressionAttributeValues": values,
        }

    def _distinct_values(self, key: KeyAttribute) -> list[Value]:
        return list({value[key.type]: value for value in _fixed(self.where, key)}.values())


def can_be_key(value: Value, key: KeyAttribute) -> bool:
    content = value.get(key.type)
    return bool(content and (len(content) <= SURELY_SHORT or value_size(value) <= key.max_bytes))


def _fixed(condition: Condition, key: KeyAttribute) -> list[Value]:
    """List the values that the condition allows for the key. The list is empty if any will do."""
    if isinstance(condition, Test):
        return _constants(condition, key) if condition.name in ("=", "in") else []
    choices = [_fixed(part, key) for part in condition.parts]
    if condition.name == "and":
        return min(filter(None, choices), key=len, default=[])
    if condition.name == "or" and all(choices):
        return [value for values in choices for value in values]
    return []


def _required(condition: Condition) -> list[Test]:
    """Return the tests that every matching item passes."""
    if isinstance(condition, Logic):
        parts = condition.parts if condition.name == "and" else ()
        return [test for part in parts for test in _required(part)]
    return [condition]


def _constants(test: Test, key: KeyAttribute) -> list[Value]:
    """List the values that the test compares the key with, if they all suit a key condition."""
    subject, *others = test.operands
    values = [one.value for one in others if isinstance(one, Constant)]
    fit = len(values) == len(others) and all(can_be_key(value, key) for value in values)
    return values if fit and _is_key(subject, key) else []


def _is_key(operand: Operand, key: KeyAttribute) -> bool:
    return isinstance(operand, Path) and (operand.name, operand.steps) == (key.name, ())
