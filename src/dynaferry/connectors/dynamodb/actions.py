"""The conditional request that a write mode makes of one item."""

from collections.abc import Callable
from typing import Any

import msgspec

from dynaferry.connectors.dynamodb.attempts import Write
from dynaferry.connectors.dynamodb.newer_by import is_newer, written_alike
from dynaferry.model.changes import Change
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.keys import KeySchema
from dynaferry.model.update_results import updated_item
from dynaferry.model.updates import REMOVED, without_removed
from dynaferry.model.values import Item
from dynaferry.model.write_mode import Mode
from dynaferry.model.writes import Operation

# An action is "Put", "Update" or "Delete", with the request apart from its table.
Action = tuple[str, dict[str, Any]]
ActionMaker = Callable[[Write], Action]

_REMOVED = REMOVED, msgspec.Raw(msgspec.json.encode(REMOVED))


def change_for(mode: Mode, write: Write, stored: Item | None, keys: KeySchema) -> Change | None:
    """Return what `action_for` would do to the stored item, or `None` if its condition fails."""
    item: Item = msgspec.json.decode(write.item)
    by = mode.newer_by or ""
    compared = by in item and stored and by in stored
    if stored and compared and not is_newer(by, item[by], stored[by], mode.newer_by_dates_only):
        return None
    if write.operation is Operation.DELETE:
        return Change(stored, None)
    if mode.name == "insert" and stored:
        return None
    if mode.update:
        after = updated_item(mode.update, stored or keys.key_item(write.key), item)
        read = {*mode.update.names.values(), *filter(None, [by])}
        return Change(stored, after, frozenset(read))
    after = without_removed((stored or {}) | item) if mode.name == "merge" else item
    return Change(stored, after, frozenset(filter(None, [by])))


def action_for(mode: Mode, write: Write, keys: KeySchema) -> Action:
    """Return the request that carries out one write in this mode."""
    if mode.name == "insert" and write.operation is Operation.PUT and not mode.update:
        return "Put", {
            "Item": msgspec.Raw(write.item),
            "ConditionExpression": "attribute_not_exists(#key)",
            "ExpressionAttributeNames": {"#key": keys.names[0]},
        }
    # Only an expression and `--newer-by` look into a value, so the others stay encoded.
    item: dict[str, Any] = (msgspec.json.decode if mode.update else raw_attributes)(write.item)
    if mode.newer_by in item and not mode.update:
        item[mode.newer_by] = msgspec.json.decode(item[mode.newer_by])
    key = {name: item[name] for name in keys.names}
    names: dict[str, str] = {}
    values: Item = {}
    request: dict[str, Any] = {"Key": key}
    if write.operation is Operation.DELETE:
        kind = "Delete"
    elif mode.update:
        kind, request["UpdateExpression"] = "Update", mode.update.text
        names, values = dict(mode.update.names), mode.update.values(item)
    elif mode.name == "merge":
        kind = "Update"
        # The placeholders are short, because the whole expression must fit in 4 KB.
        names = {
            f"#{number:x}": name for number, name in enumerate(n for n in item if n not in key)
        }
        removed = {p: name for p, name in names.items() if item[name] in _REMOVED}
        values = {f":{p[1:]}": item[name] for p, name in names.items() if p not in removed}
        clauses = {
            "SET": ",".join(f"#{p[1:]}={p}" for p in values),
            "REMOVE": ",".join(removed),
        }
        if names:
            request["UpdateExpression"] = " ".join(
                f"{clause} {actions}" for clause, actions in clauses.items() if actions
            )
    else:
        kind, request = "Put", {"Item": item}
    if mode.newer_by in item:
        names["#by"], values[":by"] = mode.newer_by, item[mode.newer_by]
        lower = "#by < :by"
        if mode.newer_by_dates_only and "S" in values[":by"]:
            alike, marks = written_alike(values[":by"]["S"])
            lower, values = f"({lower} AND {alike})", values | marks
        request["ConditionExpression"] = f"attribute_not_exists(#by) OR {lower}"
    placeholders = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": values}
    return kind, request | {field: content for field, content in placeholders.items() if content}
