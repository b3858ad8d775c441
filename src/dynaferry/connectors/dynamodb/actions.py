"""The conditional write or update that a mode makes of one item."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.connectors.dynamodb.attempts import Write
from dynaferry.connectors.dynamodb.newer_by import is_newer, moment_of, written_alike
from dynaferry.model.changes import Change
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.keys import KeySchema
from dynaferry.model.update_results import updated_item
from dynaferry.model.updates import REMOVED, UpdateExpression, without_removed
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation

# "Put", "Update" or "Delete", and the request without its table.
Action = tuple[str, dict[str, Any]]
ActionMaker = Callable[[Write], Action]

_REMOVED = REMOVED, msgspec.Raw(msgspec.json.encode(REMOVED))


@dataclass(frozen=True, kw_only=True)
class Mode:
    """How items are written to a table: the write options, checked."""

    # One of `--mode`, or "edit" for changes that are worked out from the target's own items.
    name: str = "replace"
    newer_by: str | None = None
    # No `--type` asks for the order of text, so text is compared only as dates.
    newer_by_dates_only: bool = False
    update: UpdateExpression | None = None
    exactly_once: bool = False
    batch_size: int = 25

    @property
    def unconditional(self) -> bool:
        return self.name in ("replace", "delete") and not self.newer_by and not self.update

    @property
    def repeatable(self) -> bool:
        """Whether writing the same records again gives the same items."""
        return not self.exactly_once and (self.update is None or self.update.idempotent)

    def check(self, item: Item) -> None:
        """Raise `BadRecordError` if the item lacks what the mode needs."""
        self.check_newer_by(item)
        if self.update:
            self.update.values(item)

    def check_newer_by(self, item: Item) -> None:
        if self.newer_by and not item.get(self.newer_by, {}).keys() & {"S", "N", "B"}:
            raise BadRecordError(
                f"{quoted(self.newer_by)} must be text, a number or binary for --newer-by"
            )
        if self.newer_by and self.newer_by_dates_only:
            text = item[self.newer_by].get("S")
            if text is not None and not moment_of(text):
                raise BadRecordError(
                    f"{quoted(self.newer_by)}: {quoted(text)} is not an ISO 8601 date; for "
                    "--newer-by to compare anything else, give --type COLUMN:N, or :S for the "
                    "order of text"
                )

    def change(self, write: Write, stored: Item | None, keys: KeySchema) -> Change | None:
        """What `action` would do to the stored item. `None` if its condition would fail."""
        item: Item = msgspec.json.decode(write.item)
        by = self.newer_by or ""
        compared = by in item and stored and by in stored
        if stored and compared and not is_newer(by, item[by], stored[by], self.newer_by_dates_only):
            return None
        if write.operation is Operation.DELETE:
            return Change(stored, None)
        if self.name == "insert" and stored:
            return None
        if self.update:
            after = updated_item(self.update, stored or keys.key_item(write.key), item)
            read = {*self.update.names.values(), *filter(None, [by])}
            return Change(stored, after, frozenset(read))
        after = without_removed((stored or {}) | item) if self.name == "merge" else item
        return Change(stored, after, frozenset(filter(None, [by])))

    def action(self, write: Write, keys: KeySchema) -> Action:
        if self.name == "insert" and write.operation is Operation.PUT and not self.update:
            return "Put", {
                "Item": msgspec.Raw(write.item),
                "ConditionExpression": "attribute_not_exists(#key)",
                "ExpressionAttributeNames": {"#key": keys.names[0]},
            }
        # Only an expression and `--newer-by` look into a value.
        item: dict[str, Any] = (msgspec.json.decode if self.update else raw_attributes)(write.item)
        if self.newer_by in item and not self.update:
            item[self.newer_by] = msgspec.json.decode(item[self.newer_by])
        key = {name: item[name] for name in keys.names}
        names: dict[str, str] = {}
        values: Item = {}
        request: dict[str, Any] = {"Key": key}
        if write.operation is Operation.DELETE:
            kind = "Delete"
        elif self.update:
            kind, request["UpdateExpression"] = "Update", self.update.text
            names, values = dict(self.update.names), self.update.values(item)
        elif self.name == "merge":
            kind = "Update"
            # Short placeholders, because the whole expression must fit in 4 KB.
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
        if self.newer_by in item:
            names["#by"], values[":by"] = self.newer_by, item[self.newer_by]
            lower = "#by < :by"
            if self.newer_by_dates_only and "S" in values[":by"]:
                alike, marks = written_alike(values[":by"]["S"])
                lower, values = f"({lower} AND {alike})", values | marks
            request["ConditionExpression"] = f"attribute_not_exists(#by) OR {lower}"
        placeholders = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": values}
        return kind, request | {
            field: content for field, content in placeholders.items() if content
        }
