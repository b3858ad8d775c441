"""What a write mode does to one item."""

from collections.abc import Callable
from typing import Any

import msgspec

from dynaferry.connectors.dynamodb.attempts import Write
from dynaferry.connectors.dynamodb.item_writes import ItemWrite
from dynaferry.connectors.dynamodb.newer_by import Newer, is_newer
from dynaferry.model.changes import Change
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.keys import KeySchema
from dynaferry.model.update_results import updated_item
from dynaferry.model.updates import REMOVED, without_removed
from dynaferry.model.values import Item
from dynaferry.model.write_mode import Mode
from dynaferry.model.writes import Operation

Describe = Callable[[Write], ItemWrite]

_REMOVED = msgspec.Raw(msgspec.json.encode(REMOVED))


def change_for(mode: Mode, write: Write, stored: Item | None, keys: KeySchema) -> Change | None:
    """Return what `described` would do to the stored item, or `None` if its condition fails."""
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


def described(mode: Mode, keys: KeySchema, write: Write) -> ItemWrite:
    """Describe one write in this mode."""
    # Only an expression and `--newer-by` look into a value, so the others stay encoded.
    item: dict[str, Any] = (msgspec.json.decode if mode.update else raw_attributes)(write.item)
    key = {name: item[name] for name in keys.names}
    newer = None
    if mode.newer_by in item:
        value = item[mode.newer_by] if mode.update else msgspec.json.decode(item[mode.newer_by])
        newer = Newer(mode.newer_by, value, mode.newer_by_dates_only and "S" in value)
    if write.operation is Operation.DELETE:
        return ItemWrite("Delete", key, newer=newer)
    if update := mode.update:
        expression = update.text, update.names, update.values(item)
        return ItemWrite("Update", key, expression=expression, newer=newer)
    if mode.name != "merge":
        return ItemWrite(
            "Put", key, item, exists=False if mode.name == "insert" else None, newer=newer
        )
    removes = (
        [name for name, value in item.items() if value == _REMOVED]
        if b"false" in write.item
        else []
    )
    for name in (*key, *removes):
        del item[name]
    return ItemWrite("Update", key, item, removes, newer=newer)
