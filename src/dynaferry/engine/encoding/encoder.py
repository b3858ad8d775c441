"""From a batch of records to the writes that a sink stores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.isolation import isolated
from dynaferry.engine.encoding.edit_encoder import edits_of
from dynaferry.engine.encoding.encoded_shaper import EncodedShaper
from dynaferry.engine.encoding.expiry_units import ExpiryUnits
from dynaferry.engine.encoding.key_reader import key_reader
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.row_template import RowTemplate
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
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.edits import Editor
from dynaferry.model.keys import Key
from dynaferry.model.limits import MAX_ITEM_BYTES, check_size
from dynaferry.model.shaper import Cells, Shaper, checked, without_empty
from dynaferry.model.updates import REMOVED
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation, WriteBatch

R = TypeVar("R")
T = TypeVar("T")

_PIECE_BYTES = 2 << 20
# About what a write takes in memory besides its item.
_WRITE_BYTES = 200

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Encoded(NamedTuple):
    """One write of one record."""

    operation: Operation
    key: Key
    item: bytes


class Encoder:
    """Shapes, checks and encodes records. What no option touches takes a shorter way."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.shaper = Shaper(plan.shape, plan.keys, plan.guards)
        self.editor = Editor(plan.shape, plan.keys, plan.edit) if plan.edit and plan.keys else None
        mode = plan.mode
        # Each item is simply put, whatever it holds.
        self._plain = not (
            mode.name == "delete" or mode.newer_by or mode.update or self.shaper.delete_where
        )
        self._merges = mode.name == "merge" and not mode.update
        self._untouched = self._plain and self.shaper.changes_nothing
        # Set if each item is simply deleted, so that nothing but its key counts.
        deletes = mode.name == "delete" and not (mode.newer_by or self.shaper.delete_where)
        self._deletes_by = plan.keys if deletes and self.shaper.changes_nothing else None
        self._keys_of = key_reader(plan.keys)
        self._expiry_units = None
        if (name := self.shaper.time_to_live) and plan.rejects_text_ttl and not plan.keeps_own_ttl:
            self._expiry_units = ExpiryUnits(name, self.shaper.type_name(name))
        self._template_columns: tuple[str, ...] | None = None
        self._template: RowTemplate | None = None

    def pieces(self, batch: Batch) -> Iterator[WriteBatch]:
        """The writes of the whole batch: in one piece, unless a transform makes much of it."""
        while True:
            writes = self.encode(batch)
            yield writes
            if not writes.unfinished:
                return
            batch = batch.slice(writes.batch.count)

    def encode(self, batch: Batch) -> WriteBatch:
        """The writes of the batch, or of its start if they are `unfinished`."""
        # Going over to the transform's thread for each record would cost more than most transforms.
        return isolated(self._encode, batch) if self.shaper.transform else self._encode(batch)

    def _encode(self, batch: Batch) -> WriteBatch:
        self.shaper.dropped.clear()
        match batch:
            case TextColumns():
                writes = self._text_columns(batch)
            case RawItems() if self.editor and self.plan.keys:
                writes = edits_of(batch, self.editor, self.plan.keys, self.plan.journalled)
                writes.dropped = frozenset(self.editor.shaper.dropped)
                return writes
            case RawItems():
                writes = self._raw_items(batch)
            case Items(records=EncodedCells() as records):
                writes = self._encoded_cells(batch, records)
            case Items():
                writes = self._items(batch)
            case ChangeEvents():
                writes = self._change_events(batch)
        if self._expiry_units:
            writes = self._expiry_units.without_others(writes)
        unreadable = writes.batch.unreadable
        writes.rejected.update((index, one.reason) for index, one in unreadable.items())
        if self.plan.shape.drop or self.plan.shape.select or self.plan.shape.mask:
            writes.dropped = self.shaper.dropped_among(batch.columns or ()) | self.shaper.dropped
        if self.plan.digests:
            self.plan.digests.add_to(writes, self.plan.keys)
        return writes

    def writes_of_item(
        self, cells: Cells, tabular: bool = False, valid: bool = False
    ) -> list[Encoded]:
        """Raises `BadRecordError` if it cannot be stored. `valid` values are not checked again."""
        if self.plan.keys and self.shaper.is_soft_deleted(cells, tabular):
            needed = filter(None, (*self.plan.keys.names, self.plan.mode.newer_by))
            return list(map(self._delete, self.shaper.items_to_delete(cells, tabular, needed)))
        items = self.shaper.items(cells, tabular)
        self._check_items(items, cells)
        removed = self.shaper.null_attributes(cells) if self._merges else ()
        return [self._write(item, valid, removed) for item in items]

    def writes_of_event(self, event: ChangeEvent) -> list[Encoded]:
        images = event.keys, event.new, event.old
        keys, new, old = (_decode(image) if image else None for image in images)
        puts, deleted = self.shaper.follow_change(keys or {}, new, old)
        self._check_items(puts, new or {})
        writes = [self._write(item) for item in puts]
        for key in deleted:
            assert self.plan.keys is not None
            writes.append(Encoded(Operation.DELETE, key, _encode(self.plan.keys.key_item(key))))
        return writes

    def _text_columns(self, batch: TextColumns) -> WriteBatch:
        def writes_of(row: list[str]) -> list[Encoded]:
            return self.writes_of_item(row_cells(batch.columns, row), tabular=True)

        if self._plain and self._template_columns != batch.columns:
            self._template_columns = batch.columns
            self._template = RowTemplate.compile(self.shaper, batch.columns)
        if self._template is None or not batch.records:
            return self._one_by_one(batch, batch.records, writes_of)
        try:
            items, keys, irregular = self._template.fill(batch.records.columns)
        except UnicodeError:
            return self._one_by_one(batch, batch.records, writes_of)
        indexes, rejected = batch.indexes, {}
        for at in irregular:
            try:
                ((_, keys[at], items[at]),) = writes_of(batch.records[at])
            except BadRecordError as error:
                rejected[indexes[at]] = str(error)
        if not rejected:
            return _puts(batch, keys, items, indexes)
        kept = [at for at, index in enumerate(indexes) if index not in rejected]
        writes = _puts(
            batch,
            [keys[at] for at in kept],
            [items[at] for at in kept],
            [indexes[at] for at in kept],
        )
        writes.rejected = rejected
        return writes

    def _raw_items(self, batch: RawItems) -> WriteBatch:
        items = list(batch.records)
        if self._untouched and (keys := self._keys_of(items)):
            return _puts(batch, keys, items, batch.indexes)
        if (schema := self._deletes_by) and (keys := self._keys_of(items)):
            writes = _puts(
                batch, keys, list(map(_encode, map(schema.key_item, keys))), batch.indexes
            )
            writes.operations = [Operation.DELETE] * len(keys)
            return writes
        if self._shapes_encoded(tabular=False):
            return self._shaped(batch, items)
        return self._one_by_one(batch, items, lambda item: self.writes_of_item(_decode(item)))

    def _items(self, batch: Items) -> WriteBatch:
        # Values that are valid stay so if nothing moves or converts them.
        valid, tabular = batch.checked and self.shaper.changes_nothing, batch.columns is not None
        as_they_are = valid and self._plain and self.plan.shape.empty == "omit"
        as_they_are &= not (self._merges and tabular)
        heeds_ttl = tabular or self.plan.rejects_text_ttl
        if as_they_are and not (heeds_ttl and self._has_ttl_as_text(batch.records)):
            items = _encoded_as_they_are(batch.records)
            if items and (keys := self._keys_of(items)):
                return _puts(batch, keys, items, batch.indexes)

        def writes_of(cells: Cells) -> list[Encoded]:
            return self.writes_of_item(cells, tabular, valid)

        return self._one_by_one(batch, batch.records, writes_of)

    def _encoded_cells(self, batch: Items, cells: EncodedCells) -> WriteBatch:
        tabular, records = batch.columns is not None, cells.records
        if self._shapes_encoded(tabular):
            return self._shaped(batch, records)
        as_they_are = self._as_they_are(records, tabular)
        items = [one for one in as_they_are if one]
        keys = self._keys_of(items) or []
        if len(keys) == len(records):
            return _puts(batch, keys, items, batch.indexes)
        next_key = iter(keys).__next__

        def writes_of(at: int) -> list[Encoded]:
            if keys and (item := as_they_are[at]):
                return [Encoded(Operation.PUT, next_key(), item)]
            # An empty cell that is filled may have a name that no one has checked.
            valid = self.shaper.changes_nothing and self.plan.shape.empty == "omit"
            return self.writes_of_item(cells[at], tabular, valid and type(records[at]) is bytes)

        return self._one_by_one(batch, range(len(records)), writes_of)

    def _shapes_encoded(self, tabular: bool) -> bool:
        fills = tabular and self.plan.shape.empty != "omit"
        converts = self.shaper.converted_time_to_live(tabular)
        checks_results = self.plan.one_to_one or (self.shaper.masker and self.shaper.transform)
        return self._plain and not (self._untouched or fills or converts or checks_results)

    def _shaped(self, batch: RawItems | Items, records: Sequence[bytes | Cells]) -> WriteBatch:
        tabular = batch.columns is not None
        shaper = EncodedShaper(self.shaper, tabular)

        def items_of(record: bytes | Cells) -> list[bytes]:
            if isinstance(record, bytes):
                return shaper.items(record)
            return [write.item for write in self.writes_of_item(record, tabular)]

        made = None
        if set(map(type, records)) != {bytes}:
            made = self._each(batch, records, items_of, len)
        elif not self.shaper.transform:
            made = _at_most_one_each(batch, records, shaper.before_transform)
        writes, items = made or self._each(batch, records, shaper.items, len)  # type: ignore[arg-type]
        doubtful = shaper.may_be_invalid(items) or b"{}" in items or self._may_have_text_ttl(items)
        keys = None if doubtful else self._keys_of(items)
        if keys is None:
            return self._looked_at_again(writes, items)
        writes.operations, writes.keys, writes.items = [Operation.PUT] * len(items), keys, items
        if not writes.batch.unreadable and writes.owners == list(writes.batch.indexes):
            writes.owners = writes.batch.indexes
        return writes

    def _looked_at_again(self, made: WriteBatch, items: list[bytes]) -> WriteBatch:
        """Checks each of the items that were made, as a transform must not run twice."""
        by_owner = defaultdict(list)
        for owner, item in zip(made.owners, items, strict=True):
            by_owner[owner].append(_decode(item))

        def writes_of(record: tuple[int, Cells]) -> list[Encoded]:
            index, cells = record
            if index in made.rejected:
                raise BadRecordError(made.rejected[index])
            self._check_items(by_owner[index], cells)
            return list(map(self._write, by_owner[index]))

        records = zip(made.batch.indexes, made.batch.cells(), strict=True)
        writes = self._one_by_one(made.batch, records, writes_of)
        writes.unfinished |= made.unfinished
        return writes

    def _may_have_text_ttl(self, items: list[bytes]) -> bool:
        if not (self.shaper.time_to_live and self.plan.rejects_text_ttl):
            return False
        name = self.shaper.time_to_live
        return any(b'"S"' in bytes(item.get(name, b"")) for item in map(raw_attributes, items))

    def _as_they_are(self, records: Sequence[bytes | Cells], tabular: bool) -> list[bytes | None]:
        """`None` for each record that needs a closer look."""
        if not self._untouched or self.plan.shape.empty != "omit":
            return [None] * len(records)
        items = [
            one if isinstance(one, bytes) and len(b"{}") < len(one) <= MAX_ITEM_BYTES else None
            for one in records
        ]
        if self.shaper.time_to_live and (tabular or self.plan.rejects_text_ttl):
            as_text = _encode(self.shaper.time_to_live) + b':{"S"'
            return [one if one and as_text not in one else None for one in items]
        return items

    def _check_items(self, items: list[Item], record: Cells) -> None:
        if self.plan.rejects_text_ttl:
            self._check_ttl(items, record)
        if self.plan.one_to_one and len(items) > 1:
            raise BadRecordError("it gives several items, which --reversible cannot carry back")

    def _check_ttl(self, items: list[Item], record: Cells) -> None:
        name = self.shaper.time_to_live
        if name and self.plan.keeps_own_ttl:
            items = [item for item in items if item.get(name) != record.get(name)]
        if self._has_ttl_as_text(items):
            raise BadRecordError(
                f"{quoted(name)} is the table's TTL, and as text it never expires; convert it "
                "with --type COLUMN:N, or in the transform that makes it"
            )

    def _has_ttl_as_text(self, records: Sequence[Cells]) -> bool:
        name = self.shaper.time_to_live
        return name is not None and any((cells.get(name) or {}).get("S") for cells in records)

    def _change_events(self, batch: ChangeEvents) -> WriteBatch:
        # With no old image to give another key, a stream's new image is simply an item to put.
        images = [event.new for event in batch.records if event.new and not event.old]
        keys = self._keys_of(images) if self._untouched and batch.from_stream else None
        if not keys:
            return self._one_by_one(batch, batch.records, self.writes_of_event)
        if len(keys) == len(batch.records):
            return _puts(batch, keys, images, batch.indexes)
        next_key = iter(keys).__next__

        def writes_of(event: ChangeEvent) -> list[Encoded]:
            if event.new and not event.old:
                return [Encoded(Operation.PUT, next_key(), event.new)]
            return self.writes_of_event(event)

        return self._one_by_one(batch, batch.records, writes_of)

    def _one_by_one(
        self, batch: Batch, records: Iterable[R], writes_of: Callable[[R], list[Encoded]]
    ) -> WriteBatch:
        writes, made = self._each(batch, records, writes_of, lambda write: len(write.item))
        if made:
            writes.operations, writes.keys, writes.items = map(list, zip(*made, strict=True))
        return writes

    def _each(
        self,
        batch: Batch,
        records: Iterable[R],
        make: Callable[[R], list[T]],
        size: Callable[[T], int],
    ) -> tuple[WriteBatch, list[T]]:
        """What the records give, and a batch for it that lacks only the writes themselves.

        A record gives all of its writes, or none of them and a reject.
        """
        owners: list[int] = []
        writes, made = _puts(batch, [], [], owners), []
        room = _PIECE_BYTES if self.shaper.transform else None
        for index, record in zip(batch.indexes, records, strict=True):
            if room is not None and room < 0:
                writes.batch, writes.unfinished = replace(batch.slice(0, index), progress=0), True
                break
            try:
                for one in make(record):
                    made.append(one)
                    owners.append(index)
                    if room is not None:
                        room -= size(one) + _WRITE_BYTES
            except BadRecordError as error:
                writes.rejected[index] = str(error)
            except UnicodeError:
                writes.rejected[index] = NOT_TEXT
        return writes, made

    def _delete(self, item: Item) -> Encoded:
        keys, mode = self.plan.keys, self.plan.mode
        assert keys is not None
        mode.check_newer_by(item)
        needed = (*keys.names, mode.newer_by)
        item = {name: value for name, value in item.items() if name in needed}
        return Encoded(Operation.DELETE, checked(item, keys), _encode(item))

    def _write(self, item: Item, valid: bool = False, removed: Sequence[str] = ()) -> Encoded:
        keys, mode = self.plan.keys, self.plan.mode
        if keys and mode.name == "delete":
            return self._delete(item)
        if not self._plain:
            mode.check(item)
        key, encoded = checked(item, keys, values_too=not valid), _encode(item)
        # An item never weighs more than its JSON, so few need weighing.
        if len(encoded) > MAX_ITEM_BYTES:
            check_size(item)
        if not item:
            raise BadRecordError("it has no attributes")
        if removed:
            encoded = _encode(dict.fromkeys(removed, REMOVED) | item)
        return Encoded(Operation.PUT, key, encoded)


def _puts(batch: Batch, keys: list[Key], items: list[bytes], owners: Sequence[int]) -> WriteBatch:
    operations = [Operation.PUT] * len(items)
    return WriteBatch(batch=batch, operations=operations, keys=keys, items=items, owners=owners)


def _at_most_one_each(
    batch: Batch, records: Sequence[Any], make: Callable[[bytes], bytes | None]
) -> tuple[WriteBatch, list[bytes]] | None:
    """As `Encoder._each`, for a `make` that may run again. `None` if any record is bad."""
    try:
        made = list(map(make, records))
    except (BadRecordError, UnicodeError):
        return None
    return _puts(batch, [], [], list(compress(batch.indexes, made))), list(filter(None, made))


def _encoded_as_they_are(records: Sequence[Cells]) -> list[bytes] | None:
    """`None` if any needs a closer look."""
    try:
        items = [
            _encode(cells if all(cells.values()) else without_empty(cells)) for cells in records
        ]
    except UnicodeError:
        return None
    if b"{}" in items or max(map(len, items), default=0) > MAX_ITEM_BYTES:
        return None
    return items
