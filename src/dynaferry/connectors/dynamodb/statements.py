"""A conditional write as a PartiQL statement, where that means exactly what its request means.

A put that may replace an item has no statement. Nor has a delete, since `DELETE` succeeds on an
absent item whatever its condition. An `UPDATE` fails on an absent item, so its sender must then
make an upsert by itself.
"""

import re
from functools import lru_cache
from typing import Any

import msgspec

from dynaferry.connectors.dynamodb.item_writes import ItemWrite
from dynaferry.model.values import Value

_LONGEST = 8192
# AWS does not say how a quoted name with one of these is read, and a misread name in a condition
# could let a write through.
_UNCERTAIN = re.compile(r"""["'`\\.\[\]?]""")
# No item has this attribute.
_PROBE = "dynaferry probe 5c1e8f"
_NESTED = frozenset(("M", "L", "SS", "NS", "BS"))

_Names = tuple[str, ...]


class Statement(msgspec.Struct, rename="pascal", gc=False):
    """One entry of a `BatchExecuteStatement`."""

    statement: str
    parameters: list[Any]
    return_values_on_condition_check_failure: str = "ALL_OLD"


def statement_of(table: str, write: ItemWrite) -> Statement | None:
    if write.kind == "Put" and write.exists is False:
        text = _insert(table, tuple(write.sets))
        return Statement(text, [*write.sets.values()]) if text else None
    if write.kind != "Update" or write.expression or write.filter:
        return None
    equal, newer = {**write.key, **write.equal}, write.newer
    parts = tuple(write.sets), tuple(write.removes), tuple(equal), tuple(write.absent)
    text, values = _update(table, *parts), [*write.sets.values(), *equal.values()]
    if text and newer:
        if not _are_certain((newer.name,)):
            return None
        lower, operands = newer.is_lower(f'"{newer.name}"')
        # Some servers find no key in a condition that has an OR.
        condition = f'NOT ("{newer.name}" IS NOT MISSING AND NOT {lower})'
        text, values = _unless_too_long(f"{text} AND {condition}"), values + operands
    return Statement(text, values) if text else None


def feature_of(write: ItemWrite) -> str:
    """Name what the write's statement relies on, which a job proves before it uses it."""
    if write.kind == "Put":
        return "INSERT"
    for value in write.equal.values():
        if not _NESTED.isdisjoint(value):
            return "UPDATE with a nested value"
    return "UPDATE"


def probe_of(table: str, write: ItemWrite) -> tuple[Statement | None, str]:
    """Return a statement like the write's that changes nothing, and the error that it must get."""
    if write.kind == "Put":
        # Only an item that lacks its key is sure not to be stored.
        keyless = ItemWrite("Put", {}, {_PROBE: {"BOOL": True}}, exists=False)
        return statement_of(table, keyless), "ValidationError"
    nested = {n: _other_than(v) for n, v in write.equal.items() if not _NESTED.isdisjoint(v)}
    never = dict([*nested.items()][:1]) or {_PROBE: {"BOOL": True}}
    harmless = ItemWrite("Update", write.key, removes=[_PROBE], equal=never)
    return statement_of(table, harmless), "ConditionalCheckFailed"


def _other_than(value: Value) -> Value:
    ((tag, content),) = value.items()
    if tag == "M":
        return {tag: {**content, _PROBE: {"BOOL": True}}}
    members = {"L": {"S": _PROBE}, "SS": _PROBE, "NS": "5.18e-77", "BS": "XB6PXB6PXB6P"}
    return {tag: [*content, members[tag]]}


@lru_cache(maxsize=1024)
def _insert(table: str, names: _Names) -> str | None:
    members = ", ".join(f"'{name}': ?" for name in names)
    text = f'INSERT INTO "{table}" VALUE {{{members}}}'
    return _unless_too_long(text) if _are_certain(names) else None


@lru_cache(maxsize=1024)
def _update(table: str, sets: _Names, removes: _Names, equal: _Names, absent: _Names) -> str | None:
    actions = [*(f'SET "{name}" = ?' for name in sets), *(f'REMOVE "{name}"' for name in removes)]
    terms = [*(f'"{name}" = ?' for name in equal), *(f'"{name}" IS MISSING' for name in absent)]
    text = f'UPDATE "{table}" {" ".join(actions)} WHERE {" AND ".join(terms)}'
    is_exact = actions and _are_certain((*sets, *removes, *equal, *absent))
    return _unless_too_long(text) if is_exact else None


def _are_certain(names: _Names) -> bool:
    text = "".join(names)
    return text.isprintable() and not _UNCERTAIN.search(text)


def _unless_too_long(text: str) -> str | None:
    return text if len(text.encode()) <= _LONGEST else None
