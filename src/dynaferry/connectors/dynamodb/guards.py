"""The request that makes a change only if the item is still as it was read."""

import re
from dataclasses import dataclass
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.dynamodb.actions import Action
from dynaferry.model.changes import Change, same_value
from dynaferry.model.keys import KeySchema
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.values import Item

# An expression holds 300 operators, and each attribute takes a comparison and an AND.
MAX_GUARDED = 150
_MAX_OPERATORS, _MAX_BYTES = 300, 4096
# This matches a comparison, a keyword or a function's name, but no placeholder spelt like one.
_OPERATOR = re.compile(r"[<>=]+|(?<![#:\w])(?:(?:AND|OR|NOT|IN|BETWEEN)\b|\w+\s*\()", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Guard:
    """Makes the conditions under which changes to one table's items are written."""

    keys: KeySchema
    # Every attribute must be unchanged, and not only those that a change depends on.
    whole: bool = False
    filter: ServerFilter | None = None
    # An item with too many attributes is not rejected, and as many as fit are checked.
    lenient: bool = False

    def action(self, change: Change) -> Action:
        """Return the conditional request for a change.

        It raises `BadRecordError` if the item has more attributes than a condition can name.
        """
        before, after, key_names = change.before, change.after, self.keys.names
        names, values = {"#_k": key_names[0]}, {}
        if before is None:
            if self.whole and not self.lenient and len(after or ()) - len(key_names) >= MAX_GUARDED:
                raise BadRecordError(_too_wide(len(after or ())))
            condition = {"ConditionExpression": "attribute_not_exists(#_k)"}
            return "Put", {"Item": after, **condition, "ExpressionAttributeNames": names}

        changed = change.changed_names()
        guarded = self._guarded(change, changed)
        # An update expression could not name so many attributes either, so the item is put whole.
        puts = self.lenient and len(changed) >= MAX_GUARDED
        if puts:
            guarded, changed = guarded[len(changed) :] + changed, []
        if len(guarded) >= MAX_GUARDED and not self.lenient:
            raise BadRecordError(_too_wide(len(guarded)))
        conditions, absent, sets, removes = ["attribute_exists(#_k)"], [], [], []
        for number, name in enumerate(guarded[: MAX_GUARDED - 1]):
            # The placeholders are short, because each expression must fit in 4 KB.
            short = f"_{number:x}"
            names[f"#{short}"] = name
            if name in before:
                values[f":{short}"] = before[name]
                conditions.append(f"#{short}=:{short}")
            else:
                absent.append(f"attribute_exists(#{short})")
            if number >= len(changed):
                continue
            if after and name in after:
                values[f":{short}_"] = after[name]
                sets.append(f"#{short}=:{short}_")
            else:
                removes.append(f"#{short}")
        if absent:
            # With an attribute_not_exists for each, only 131 would fit in 4 KB.
            conditions.append(f"NOT ({' OR '.join(absent)})")
        if self.filter:
            conditions.append(self.filter.expression)
            if not _fits(" AND ".join(conditions)):
                raise BadRecordError(
                    f"a safe write must check {len(guarded)} of its attributes and repeat "
                    "--filter-expression, which is more than a condition holds; choose the items "
                    "with --where instead"
                )
            names |= self.filter.names
            values |= self.filter.values

        request: dict[str, Any] = {
            "Key": {name: before[name] for name in key_names},
            "ConditionExpression": " AND ".join(conditions),
            "ExpressionAttributeNames": names,
        }
        if values:
            request["ExpressionAttributeValues"] = values
        if after is None:
            return "Delete", request
        if puts:
            del request["Key"]
            return "Put", request | {"Item": after}
        # A put would erase an attribute that was added since the read, so this is an update.
        clauses = {"SET": sets, "REMOVE": removes}
        request["UpdateExpression"] = " ".join(
            f"{clause} {','.join(parts)}" for clause, parts in clauses.items() if parts
        )
        return "Update", request

    def holds(self, change: Change, item: Item | None) -> bool:
        """Return whether the item passes the change's condition, leaving the filter aside."""
        if item is None or change.before is None:
            return item is change.before
        guarded = self._guarded(change, change.changed_names())
        return all(same_value(item.get(name), change.before.get(name)) for name in guarded)

    def _guarded(self, change: Change, changed: list[str]) -> list[str]:
        """List the attributes that the condition must check, with the changed ones first."""
        others = set(change.depends_on)
        if self.whole:
            others.update(change.before or ())
        return changed + sorted(others.difference(changed, self.keys.names))


def _fits(condition: str) -> bool:
    operators = len(_OPERATOR.findall(condition))
    return operators <= _MAX_OPERATORS and len(condition.encode()) <= _MAX_BYTES


def _too_wide(count: int) -> str:
    return (
        f"a safe write must check {count} of its attributes, and a condition holds "
        f"{MAX_GUARDED - 1}"
    )
