"""The general path from records to writes, which decodes each record and applies every option."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.touches import Touches
from dynaferry.formats.batcher import NOT_TEXT
from dynaferry.model.batches import (
    Batch,
    ChangeEvent,
    ChangeEvents,
    EncodedCells,
    Items,
    RawItems,
    TextColumns,
    row_cells,
)
from dynaferry.model.keys import Key
from dynaferry.model.limits import MAX_ITEM_BYTES, check_size
from dynaferry.model.shaper import Cells, Shaper, checked
from dynaferry.model.updates import REMOVED
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation, WriteBatch

T = TypeVar("T")

# A transform can make any amount of one batch, so its writes are handed on in pieces of this size.
_PIECE_BYTES = 2 << 20
# About what a write takes in memory besides its item.
_WRITE_BYTES = 200
# These leave a record's names and values as they are, so a valid record need not be checked again.
_KEEPS_VALUES = Touches.DELETES | Touches.CONDITIONS | Touches.SQL_NULLS

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class EncodedWrite(NamedTuple):
    """One write of one record."""

    operation: Operation
    key: Key
    item: bytes


# Gives the writes of the record at a position in a batch's `records`, or raises `BadRecordError`.
WritesAt = Callable[[int], list[EncodedWrite]]


class GeneralPath:
    """Shapes, checks and encodes one record at a time. Every fast path must give what this does."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.shaper = Shaper(plan.shape, plan.keys, plan.guards)
        self._merges = plan.mode.name == "merge" and not plan.mode.update

    def encode(self, batch: Batch) -> WriteBatch:
        return self.collect_writes(batch, self.writes_at(batch))

    def writes_at(self, batch: Batch) -> WritesAt:
        """Return a function that gives the writes of any one of the batch's records."""
        writes_of, tabular = self.writes_of_item, batch.columns is not None
        touches = self.plan.touches
        match batch:
            case TextColumns(columns=columns):
                rows = list(batch.records)
                return lambda at: writes_of(row_cells(columns, rows[at]), tabular=True)
            case RawItems(records=items):
                return lambda at: writes_of(_decode(items[at]))
            case Items(records=EncodedCells(records=encoded) as cells):
                # An empty cell that is filled may have a name that nobody has checked.
                valid = touches.is_within(_KEEPS_VALUES)
                return lambda at: writes_of(
                    cells[at], tabular, valid and type(encoded[at]) is bytes
                )
            case Items(records=records):
                valid = batch.checked and touches.is_within(_KEEPS_VALUES | Touches.EMPTY_CELLS)
                return lambda at: writes_of(records[at], tabular, valid)
            case ChangeEvents(records=events):
                return lambda at: self.writes_of_event(events[at])

    def writes_of_item(
        self, cells: Cells, tabular: bool = False, valid: bool = False
    ) -> list[EncodedWrite]:
        """Return the writes of one item or row, or raise `BadRecordError` if it cannot be stored.

        With `valid`, its names and values are not checked again.
        """
        if self.plan.keys and self.shaper.is_soft_deleted(cells, tabular):
            needed = filter(None, (*self.plan.keys.names, self.plan.mode.newer_by))
            return list(map(self._delete, self.shaper.items_to_delete(cells, tabular, needed)))
        items = self.shaper.items(cells, tabular)
        self._check_items(items, cells)
        removed = self.shaper.null_attributes(cells) if self._merges else ()
        return [self._write(item, valid, removed) for item in items]

    def writes_of_stored(self, item: Item) -> list[EncodedWrite]:
        """Return the writes of an item that a table holds, and has therefore checked."""
        return self.writes_of_item(item, valid=self.plan.touches.is_within(_KEEPS_VALUES))

    def writes_of_event(self, event: ChangeEvent) -> list[EncodedWrite]:
        """Return the puts and deletes that make the target follow one change of the source."""
        images = event.keys, event.new, event.old
        keys, new, old = (_decode(image) if image else None for image in images)
        puts, deleted = self.shaper.follow_change(keys or {}, new, old)
        writes = self.writes_of_shaped(puts, new or {})
        for key in deleted:
            assert self.plan.keys is not None
            key_item = _encode(self.plan.keys.key_item(key))
            writes.append(EncodedWrite(Operation.DELETE, key, key_item))
        return writes

    def writes_of_shaped(self, items: list[Item], record: Cells) -> list[EncodedWrite]:
        """Check and encode the items that the shaper has made of one record."""
        self._check_items(items, record)
        return [self._write(item) for item in items]

    def collect_writes(self, batch: Batch, writes_at: WritesAt) -> WriteBatch:
        """Gather the writes of the batch's records, and the reasons for its rejects."""
        writes, made = self.collect(batch, writes_at, lambda write: len(write.item))
        if made:
            writes.operations, writes.keys, writes.items = map(list, zip(*made, strict=True))
        return writes

    def collect(
        self, batch: Batch, make: Callable[[int], list[T]], size: Callable[[T], int]
    ) -> tuple[WriteBatch, list[T]]:
        """Call `make` with each record's position, and gather what it returns.

        A record gives all of its results, or none of them and a reject. The returned batch has the
        owners and the rejects, and the caller fills in its writes.
        """
        owners: list[int] = []
        writes, made = batch_of_puts(batch, [], [], owners), []
        room = _PIECE_BYTES if self.shaper.transform else None
        for at, index in enumerate(batch.indexes):
            if room is not None and room < 0:
                writes.batch, writes.unfinished = replace(batch.slice(0, index), progress=0), True
                break
            try:
                for result in make(at):
                    made.append(result)
                    owners.append(index)
                    if room is not None:
                        room -= size(result) + _WRITE_BYTES
            except BadRecordError as error:
                writes.rejected[index] = str(error)
            except UnicodeError:
                writes.rejected[index] = NOT_TEXT
        return writes, made

    def _check_items(self, items: list[Item], record: Cells) -> None:
        if self.plan.rejects_text_ttl and (name := self.shaper.time_to_live):
            for value in (item[name] for item in items if name in item):
                if value.get("S") and not (self.plan.keeps_own_ttl and value == record.get(name)):
                    raise BadRecordError(
                        f"{quoted(name)} is the table's TTL, and as text it never expires; "
                        "convert it with --type COLUMN:N, or in the transform that makes it"
                    )
        if self.plan.one_to_one and len(items) > 1:
            raise BadRecordError("it gives several items, which --reversible cannot carry back")

    def _delete(self, item: Item) -> EncodedWrite:
        keys, mode = self.plan.keys, self.plan.mode
        assert keys is not None
        mode.check_newer_by(item)
        needed = (*keys.names, mode.newer_by)
        item = {name: value for name, value in item.items() if name in needed}
        return EncodedWrite(Operation.DELETE, checked(item, keys), _encode(item))

    def _write(self, item: Item, valid: bool = False, removed: Sequence[str] = ()) -> EncodedWrite:
        keys, mode = self.plan.keys, self.plan.mode
        if keys and mode.name == "delete":
            return self._delete(item)
        mode.check(item)
        key, encoded = checked(item, keys, values_too=not valid), _encode(item)
        # An item is never larger than its JSON, so few need to be measured.
        if len(encoded) > MAX_ITEM_BYTES:
            check_size(item)
        if not item:
            raise BadRecordError("it has no attributes")
        if removed:
            encoded = _encode(dict.fromkeys(removed, REMOVED) | item)
        return EncodedWrite(Operation.PUT, key, encoded)


def batch_of_puts(
    batch: Batch, keys: list[Key], items: list[bytes], owners: Sequence[int]
) -> WriteBatch:
    operations = [Operation.PUT] * len(items)
    return WriteBatch(batch=batch, operations=operations, keys=keys, items=items, owners=owners)
