"""The write that makes a change only if the item is still as it was read."""

import re
from dataclasses import dataclass

from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.dynamodb.item_writes import ItemWrite, action_of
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

    def write(self, change: Change) -> ItemWrite:
        """Describe the conditional write of a change.

        It raises `BadRecordError` if the item has more attributes than a condition can name.
        """
        before, after = change.before, change.after
        if before is None:
            assert after is not None
            key = {name: after[name] for name in self.keys.names}
            if self.whole and not self.lenient and len(after) - len(key) >= MAX_GUARDED:
                raise BadRecordError(_too_wide(len(after)))
            return ItemWrite("Put", key, after, exists=False)

        changed = change.changed_names()
        guarded = self._guarded(change, changed)
        # An update expression could not name so many attributes either, so the item is put whole.
        puts = self.lenient and len(changed) >= MAX_GUARDED
        if len(guarded) >= MAX_GUARDED:
            if not self.lenient:
                raise BadRecordError(_too_wide(len(guarded)))
            guarded = (guarded[len(changed) :] + changed if puts else guarded)[: MAX_GUARDED - 1]
        key, equal, absent, sets, removes = {}, {}, [], {}, []
        for name in self.keys.names:
            key[name] = before[name]
        for name in guarded:
            if name in before:
                equal[name] = before[name]
            else:
                absent.append(name)
        for name in () if after is None or puts else changed:
            if after and name in after:
                sets[name] = after[name]
            else:
                removes.append(name)
        # A put would erase an attribute that was added since the read, so an update is usual.
        write = ItemWrite(
            "Update", key, sets, removes, None, True, equal, absent, None, self.filter
        )
        if after is None or puts:
            write.kind, write.sets = ("Delete", {}) if after is None else ("Put", after)
        if self.filter and not _fits(action_of(write)[1]["ConditionExpression"]):
            raise BadRecordError(
                f"a safe write must check {len(guarded)} of its attributes and repeat "
                "--filter-expression, which is more than a condition holds; choose the items "
                "with --where instead"
            )
        return write

    def holds(self, change: Change, item: Item | None) -> bool:
        """Return whether the item passes the change's condition, leaving the filter aside."""
        if item is None or change.before is None:
            return item is change.before
        guarded = self._guarded(change, change.changed_names())
        return all(same_value(item.get(name), change.before.get(name)) for name in guarded)

    def _guarded(self, change: Change, changed: list[str]) -> list[str]:
        """List the attributes that the condition must check, with the changed ones first."""
        others = change.depends_on.union(change.before or ()) if self.whole else change.depends_on
        return changed + sorted(others.difference(changed, self.keys.names))


def _fits(condition: str) -> bool:
    operators = len(_OPERATOR.findall(condition))
    return operators <= _MAX_OPERATORS and len(condition.encode()) <= _MAX_BYTES


def _too_wide(count: int) -> str:
    return (
        f"a safe write must check {count} of its attributes, and a condition holds "
        f"{MAX_GUARDED - 1}"
    )
