"""The fast paths from records to writes, which decode as little of each record as they can.

Each names what it can do, and is taken only if the plan touches nothing else. It leaves any record
that might be rejected to the general path, which alone gives reasons.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.engine.encoding.encoded_shaper import EncodedShaper
from dynaferry.engine.encoding.general_path import EncodedWrite, GeneralPath, batch_of_puts
from dynaferry.engine.encoding.row_template import RowTemplate
from dynaferry.engine.encoding.touches import Touches
from dynaferry.model.batches import (
    Batch,
    ChangeEvents,
    EncodedCells,
    Items,
    RawItems,
    TextColumns,
    row_cells,
)
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.codec.key_reader import key_reader
from dynaferry.model.limits import MAX_ITEM_BYTES
from dynaferry.model.shaper import Cells, without_empty
from dynaferry.model.writes import Operation, WriteBatch

# What the row template and the encoded shaper can do.
_IN_TEMPLATE = Touches.LAYOUT | Touches.TYPES | Touches.EMPTY_CELLS
_WHILE_ENCODED = Touches.LAYOUT | Touches.TYPES | Touches.FILTER | Touches.MASKS | Touches.TRANSFORM

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class FastPaths:
    """Chooses and runs the fast path for each batch of one plan."""

    def __init__(self, general: GeneralPath) -> None:
        self._general, self._plan, self._shaper = general, general.plan, general.shaper
        self._keys_of = key_reader(self._plan.keys)
        self._template_columns: tuple[str, ...] | None = None
        self._template: RowTemplate | None = None

    def encode(self, batch: Batch) -> WriteBatch | None:
        """Return the batch's writes, or `None` if all of it needs the general path."""
        touches = self._touches(batch)
        match batch:
            case TextColumns() if touches.is_within(_IN_TEMPLATE):
                return self._through_template(batch)
            case RawItems(records=items) if not touches:
                return self._unchanged(batch, items)
            case RawItems() if touches == Touches.DELETES:
                return self._deletes(batch)
            case RawItems(records=items) if touches.is_within(_WHILE_ENCODED):
                return self._shaped(batch, items, touches)
            case Items(records=EncodedCells(records=records)) if not touches:
                return self._unchanged(batch, self._surely_storable(batch, records))
            case Items(records=EncodedCells(records=records)) if touches.is_within(_WHILE_ENCODED):
                return self._shaped(batch, records, touches)
            case Items(checked=True) if not touches:
                return self._unchanged(batch, self._surely_storable(batch, _encoded(batch.records)))
            case ChangeEvents(records=events, from_stream=True) if not touches:
                # Only an old image could show that the item had another key, which must be deleted.
                return self._unchanged(batch, [None if one.old else one.new for one in events])
        return None

    def _touches(self, batch: Batch) -> Touches:
        """Return what the plan touches, without what this kind of batch cannot hold."""
        touches = self._plan.touches
        if batch.columns is None:
            touches &= ~Touches.EMPTY_CELLS
        if not isinstance(batch, Items) or isinstance(batch.records, EncodedCells):
            touches &= ~Touches.SQL_NULLS
        return touches

    def _unchanged(self, batch: Batch, items: Sequence[bytes | None]) -> WriteBatch | None:
        """Put encoded items as they are, reading only their keys.

        `items` has `None` in the place of each record that needs the general path.
        """
        ready = list(filter(None, items))
        keys = self._keys_of(ready)
        if not keys:
            return None
        if len(keys) == len(items):
            return batch_of_puts(batch, keys, ready, batch.indexes)
        remaining_keys, general_writes_at = iter(keys), self._general.writes_at(batch)

        def writes_at(at: int) -> list[EncodedWrite]:
            if item := items[at]:
                return [EncodedWrite(Operation.PUT, next(remaining_keys), item)]
            return general_writes_at(at)

        return self._general.collect_writes(batch, writes_at)

    def _surely_storable(
        self, batch: Items, records: Sequence[bytes | Cells]
    ) -> list[bytes | None]:
        """Keep the encoded records that are not empty, not too large, and have no TTL as text."""
        items = [
            one if isinstance(one, bytes) and len(b"{}") < len(one) <= MAX_ITEM_BYTES else None
            for one in records
        ]
        name = self._shaper.time_to_live
        if name and (batch.columns is not None or self._plan.rejects_text_ttl):
            as_text = _encode(name) + b':{"S"'
            return [item if item and as_text not in item else None for item in items]
        return items

    def _deletes(self, batch: RawItems) -> WriteBatch | None:
        """Delete encoded items, reading only their keys."""
        schema, keys = self._plan.keys, self._keys_of(list(batch.records))
        if not (schema and keys):
            return None
        key_items = [_encode(schema.key_item(key)) for key in keys]
        writes = batch_of_puts(batch, keys, key_items, batch.indexes)
        writes.operations = [Operation.DELETE] * len(keys)
        return writes

    def _through_template(self, batch: TextColumns) -> WriteBatch | None:
        """Encode rows of text a column at a time."""
        if self._template_columns != batch.columns:
            self._template_columns = batch.columns
            self._template = RowTemplate.compile(self._shaper, batch.columns)
        if self._template is None or not batch.records:
            return None
        try:
            items, keys, left_over = self._template.fill(batch.records.columns)
        except UnicodeError:
            return None
        indexes = batch.indexes
        writes = batch_of_puts(batch, keys, items, indexes)
        for at in left_over:
            cells = row_cells(batch.columns, batch.records[at])
            try:
                (write,) = self._general.writes_of_item(cells, tabular=True)
                keys[at], items[at] = write.key, write.item
            except BadRecordError as error:
                writes.rejected[indexes[at]] = str(error)
        if not writes.rejected:
            return writes
        return writes.only([at for at, index in enumerate(indexes) if index not in writes.rejected])

    def _shaped(
        self, batch: RawItems | Items, records: Sequence[bytes | Cells], touches: Touches
    ) -> WriteBatch | None:
        """Shape encoded items, decoding only the attributes that the options look into."""
        tabular = batch.columns is not None
        if self._shaper.converted_time_to_live(tabular):
            return None
        shaper = EncodedShaper(self._shaper, tabular, only_transforms=touches == Touches.TRANSFORM)
        general_writes_at = self._general.writes_at(batch)

        def items_at(at: int) -> list[bytes]:
            record = records[at]
            if isinstance(record, bytes):
                return shaper.items(record)
            return [write.item for write in general_writes_at(at)]

        writes, items = self._general.collect(batch, items_at, len)
        may_be_bad = shaper.may_be_invalid(items) or b"{}" in items or self._has_text_ttl(items)
        keys = None if may_be_bad else self._keys_of(items)
        if keys is None:
            return self._checked_one_by_one(writes, items)
        writes.operations, writes.keys, writes.items = [Operation.PUT] * len(items), keys, items
        # A range is quicker to count, and to send from a worker.
        if not writes.batch.unreadable and writes.owners == list(writes.batch.indexes):
            writes.owners = writes.batch.indexes
        return writes

    def _checked_one_by_one(self, shaped: WriteBatch, items: list[bytes]) -> WriteBatch:
        """Give shaped items the general path's checks, without running the transform again."""
        by_owner = defaultdict(list)
        for owner, item in zip(shaped.owners, items, strict=True):
            by_owner[owner].append(_decode(item))
        indexes, records = shaped.batch.indexes, list(shaped.batch.cells())

        def writes_at(at: int) -> list[EncodedWrite]:
            if indexes[at] in shaped.rejected:
                raise BadRecordError(shaped.rejected[indexes[at]])
            return self._general.writes_of_shaped(by_owner[indexes[at]], records[at])

        writes = self._general.collect_writes(shaped.batch, writes_at)
        writes.unfinished |= shaped.unfinished
        return writes

    def _has_text_ttl(self, items: list[bytes]) -> bool:
        name = self._shaper.time_to_live
        if not (name and self._plan.rejects_text_ttl):
            return False
        return any(b'"S"' in bytes(item.get(name, b"")) for item in map(raw_attributes, items))


def _encoded(records: Sequence[Cells]) -> Sequence[bytes | Cells]:
    """Encode valid records without their empty cells, unless one holds half a surrogate pair."""
    try:
        return [_encode(one if all(one.values()) else without_empty(one)) for one in records]
    except UnicodeError:
        return records
