"""Keeping rejects in input order, although they are loaded after the records that follow them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import msgspec

from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.reject_keys import KeyFinder
from dynaferry.formats.rejects import reject_text
from dynaferry.model.batches import Batch, RawItems
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.rejects import Reject, Replaced, combined
from dynaferry.model.write_mode import Mode
from dynaferry.model.writes import Operation, Outcome, WriteBatch

# These match the one spelling that `UpdateExpression.text` has.
_PATH = r"#n\d+(?:\.#n\d+)*"
_ASSIGNMENTS = re.compile(rf"(?:(?:SET )?{_PATH} = :v\d+(?:, | |$)|(?:REMOVE )?{_PATH}(?:, |$))+")
_SUMS = re.compile(
    rf"(?:(?:SET )?({_PATH}) = (?:\1|if_not_exists\(\1, :v\d+\)) [+-] :v\d+(?:, | |$)"
    rf"|(?:ADD )?{_PATH} :v\d+(?:, |$))+"
)


def _replaced_by_a_record(mode: Mode) -> Replaced:
    """Return what a record replaces of an earlier one with its key.

    `False` means that their order does not matter.
    """
    if mode.name == "delete":
        return False
    if mode.update and _SUMS.fullmatch(mode.update.text):
        return None if mode.newer_by else False
    whole = (
        bool(_ASSIGNMENTS.fullmatch(mode.update.text)) if mode.update else mode.name == "replace"
    )
    # With --newer-by, the condition picks the winner in any order.
    return not mode.newer_by if whole else None


class RejectOrder:
    """Notes what later records replace of a reject, and omits that when the reject is loaded."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._finder = KeyFinder(plan.shape, plan.keys) if plan.keys else None
        mode = plan.mode
        self._by_a_record = _replaced_by_a_record(mode)
        self._merges = mode.name == "merge" and not mode.newer_by and not mode.update

    def without_replaced(self, writes: WriteBatch) -> WriteBatch:
        """Return the writes of a rejects file's batch, without what later records have replaced."""
        if self._plan.keys is None:
            return writes
        kept = []
        for index, owner in enumerate(writes.owners):
            replaced = writes.batch.histories[owner].replaced_under(writes.keys[index])
            if replaced is True:
                continue
            kept.append(index)
            if replaced is False or self._by_a_record is False:
                continue
            if replaced and self._merges and writes.operations[index] is Operation.PUT:
                gone = set(replaced) - set(self._plan.keys.names)
                item = raw_attributes(writes.items[index])
                rest = {name: value for name, value in item.items() if name not in gone}
                writes.items[index] = msgspec.json.encode(rest)
            else:
                writes.maybe_replaced[owner] = self._reason()
        return writes.only(kept)

    def rejects(
        self, writes: WriteBatch, outcome: Outcome, reasons: dict[int, str]
    ) -> list[Reject]:
        """Make a reject of each record whose index is in `reasons`."""
        if not reasons:
            return []
        if self._plan.edit and self._plan.keys:
            return _left_as_they_were(writes.batch, reasons, self._plan.keys)
        batch, keys = writes.batch, self._keys_of_rejects(writes, reasons)
        later = defaultdict(list)
        watched = set(keys.values())
        for index, replaced in self._effects(writes, outcome):
            if writes.keys[index] in watched:
                later[writes.keys[index]].append((writes.owners[index], replaced))
        rejects = []
        for index, record in enumerate(batch.in_order()):
            if index not in reasons:
                continue
            key, replaced = keys[index], None
            if key is not None:
                before = batch.histories[index].replaced_under(key) if batch.histories else False
                after = (effect for owner, effect in later[key] if owner > index)
                replaced = reduce(combined, after, before)
            shape = self._plan.shape
            text = reject_text(batch, record, index, reasons[index], key, shape.types, shape.mask)
            rejects.append(Reject(text, key, replaced))
        return rejects

    def replacing(self, writes: WriteBatch, outcome: Outcome) -> dict[Replaced, Sequence[Key]]:
        """Group the keys that were written by what their writes replace of an earlier reject."""
        if self._plan.keys is None:
            return {}
        if not (self._merges or outcome.refused or Operation.DELETE in writes.operations):
            return {} if self._by_a_record is False else {self._by_a_record: writes.keys}
        keys: dict[Replaced, list[Key]] = defaultdict(list)
        for index, replaced in self._effects(writes, outcome):
            keys[replaced].append(writes.keys[index])
        return dict(keys)

    def _effects(self, writes: WriteBatch, outcome: Outcome) -> Iterator[tuple[int, Replaced]]:
        # A write whose condition failed counts: after a resume, it may have met its own item.
        for index, operation in enumerate(writes.operations):
            if index in outcome.refused or self._plan.mode.name == "delete":
                continue
            if operation is Operation.DELETE:
                yield index, True
            elif self._merges:
                yield index, tuple(raw_attributes(writes.items[index]))
            elif self._by_a_record is not False:
                yield index, self._by_a_record

    def _keys_of_rejects(
        self, writes: WriteBatch, reasons: dict[int, str]
    ) -> dict[int, Key | None]:
        if self._finder is None:
            return dict.fromkeys(reasons)
        written = defaultdict(set)
        for key, owner in zip(writes.keys, writes.owners, strict=True):
            if owner in reasons:
                written[owner].add(key)
        records = writes.batch.in_order()
        keys: dict[int, Key | None] = {}
        for index in reasons:
            if index not in written:
                keys[index] = self._finder.key_of(records[index], writes.batch.columns)
            else:
                keys[index] = written[index].pop() if len(written[index]) == 1 else None
        return keys

    def _reason(self) -> str:
        how = "delete the item" if self._plan.mode.name == "insert" else 'set "replaced" to false'
        return (
            "the table has an item with this key, which a later record may have written; remove "
            f"this line to keep the item, or {how} to write this record"
        )


def _left_as_they_were(batch: Batch, reasons: dict[int, str], keys: KeySchema) -> list[Reject]:
    assert isinstance(batch, RawItems)
    rejects, records = [], batch.records
    for index, reason in sorted(reasons.items()):
        key = keys.key(msgspec.json.decode(records[index]))
        said = f"{keys.show(key)}: {reason}"
        text = reject_text(batch, records[index], index, said, key, {}, in_place=True)
        rejects.append(Reject(text, None, None))
    return rejects
