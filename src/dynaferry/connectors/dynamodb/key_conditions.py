"""Turning a `--where` that fixes the partition key into queries that read all its matches."""

from typing import Any

from dynaferry.model.conditions import Condition, Constant, Logic, Path, Test
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.limits import value_size
from dynaferry.model.values import Value

_SORT_CONDITIONS = {
    **{name: f"#sort {name} :sort0" for name in ("=", "<", "<=", ">", ">=")},
    "between": "#sort BETWEEN :sort0 AND :sort1",
    "begins_with": "begins_with(#sort, :sort0)",
}


def queries_for(where: Condition, keys: KeySchema) -> list[dict[str, Any]]:
    """Return the parameters of each query, or an empty list if the table must be scanned.

    The queries only narrow what is read: the whole condition is still evaluated on every item.
    """
    partition, *sort = keys.primary
    expression, names, values = "#key = :key", {"#key": partition.name}, {}
    for test in _required(where) if sort else ():
        bounds = _constants(test, sort[0])
        if bounds and test.name in _SORT_CONDITIONS:
            expression += f" AND {_SORT_CONDITIONS[test.name]}"
            names["#sort"] = sort[0].name
            values = {f":sort{number}": bound for number, bound in enumerate(bounds)}
            break
    fixed = {value[partition.type]: value for value in _fixed(where, partition)}
    return [
        {
            "KeyConditionExpression": expression,
            "ExpressionAttributeNames": names,
            "ExpressionAttributeValues": {":key": value, **values},
        }
        for value in fixed.values()
    ]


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
    if not isinstance(subject, Path) or (subject.name, subject.steps) != (key.name, ()):
        return []
    values = [one.value for one in others if isinstance(one, Constant)]
    fit = all(value.get(key.type) and value_size(value) <= key.max_bytes for value in values)
    return values if fit and len(values) == len(others) else []
