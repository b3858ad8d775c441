"""The description of one conditional write, and the single request that makes it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from dynaferry.connectors.dynamodb.newer_by import Newer
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.values import Item, Value

# An action is "Put", "Update" or "Delete", with the request apart from its table.
Action = tuple[str, dict[str, Any]]


class ItemWrite(msgspec.Struct, gc=False):
    """A write to one item. Any of its values may still be encoded."""

    kind: Literal["Put", "Update", "Delete"]
    key: Mapping[str, Any]
    # A put stores these attributes as the whole item, and an update sets them.
    sets: Mapping[str, Any] = {}
    removes: Sequence[str] = ()
    # An update may be this expression instead, which comes with its names and its values.
    expression: tuple[str, Mapping[str, str], Item] | None = None

    # All of these conditions must hold.
    exists: bool | None = None
    equal: Mapping[str, Value] = {}
    absent: Sequence[str] = ()
    newer: Newer | None = None
    filter: ServerFilter | None = None


class ConditionFailed(msgspec.Struct, gc=False):
    """A failed condition. `item` is the stored item, if the server sent it."""

    item: Item | None


def action_of(write: ItemWrite) -> Action:
    # Each expression must fit in 4 KB, so placeholders are short. Those of a write that may have a
    # filter are marked, to keep them apart from the user's.
    mark = "" if write.exists is None else "_"
    sets = write.sets if write.kind == "Update" else {}
    named = dict.fromkeys([*sets, *write.removes, *write.equal, *write.absent])
    short = {name: f"{mark}{number:x}" for number, name in enumerate(named)}
    names = {f"#{placeholder}": name for name, placeholder in short.items()}
    values = {f":{short[name]}{mark}": value for name, value in sets.items()}
    request: dict[str, Any] = {"Item": write.sets} if write.kind == "Put" else {"Key": write.key}

    clauses = {
        "SET": [f"#{short[name]}=:{short[name]}{mark}" for name in sets],
        "REMOVE": [f"#{short[name]}" for name in write.removes],
    }
    update = " ".join(f"{clause} {','.join(parts)}" for clause, parts in clauses.items() if parts)
    if write.expression:
        update, names, values = write.expression[0], {**write.expression[1]}, write.expression[2]

    conditions = []
    if write.exists is not None:
        names["#_k"] = next(iter(write.key))
        conditions.append("attribute_exists(#_k)" if write.exists else "attribute_not_exists(#_k)")
    for name, value in write.equal.items():
        values[f":{short[name]}"] = value
        conditions.append(f"#{short[name]}=:{short[name]}")
    if write.absent:
        # With an attribute_not_exists for each, only 131 would fit in 4 KB.
        present = (f"attribute_exists(#{short[name]})" for name in write.absent)
        conditions.append(f"NOT ({' OR '.join(present)})")
    if write.newer:
        text, operands = write.newer.is_lower("#by")
        if write.newer.seen:
            text, operands = f"{text} OR #by = ?", [*operands, write.newer.seen]
        placeholders = [f":by{number}" for number in range(len(operands))]
        names["#by"], values = (
            write.newer.name,
            values | dict(zip(placeholders, operands, strict=True)),
        )
        lower = text.replace("?", "{}").format(*placeholders)
        conditions.append(f"attribute_not_exists(#by) OR {lower}")
    if write.filter:
        names, values = names | write.filter.names, values | write.filter.values
        conditions.append(write.filter.expression)

    parts = {
        "UpdateExpression": update,
        "ConditionExpression": " AND ".join(conditions),
        "ExpressionAttributeNames": names,
        "ExpressionAttributeValues": values,
    }
    return write.kind, request | {field: content for field, content in parts.items() if content}
