"""Adding to a file's records the values that its Hive folders, such as `country=US`, name."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.batches import Batch, EncodedCells, Items, TextColumns, TextRows
from dynaferry.model.limits import check_values
from dynaferry.model.shaper import Cells, without_empty


def with_partition(batch: Batch, partition: Mapping[str, str]) -> Batch:
    """Return the batch with the partition's values added to each record.

    Empty text is a missing value. A record's own value takes precedence over the folder's.
    """
    added = {name: text for name, text in partition.items() if name not in (batch.columns or ())}
    if not added:
        return batch
    if isinstance(batch, TextColumns):
        more = [[text] * len(batch.records) for text in added.values()]
        rows = TextRows([*batch.records.columns, *more])
        return replace(batch, records=rows, columns=(*batch.columns, *added), partition=added)
    if not isinstance(batch, Items):
        return batch
    columns = None if batch.columns is None else (*batch.columns, *added)
    cells = {name: {"S": text} if text else None for name, text in added.items() if text or columns}
    if isinstance(batch.records, EncodedCells) and columns and (text := _encoded(cells)):
        joined = [
            _joined(record, text) if isinstance(record, bytes) else _with(record, cells)
            for record in batch.records.records
        ]
        encoded = EncodedCells(joined, (*batch.records.columns, *added))
        return replace(batch, records=encoded, columns=columns, partition=added)
    records = [_with(record, cells) for record in batch.records]
    return replace(batch, records=records, columns=columns, partition=added)


def _with(record: Cells, cells: Cells) -> Cells:
    return {**record, **{name: cell for name, cell in cells.items() if name not in record}}


def _encoded(cells: Cells) -> bytes | None:
    """Encode the cells as an item, or return `None` if DynamoDB would refuse them."""
    try:
        check_values(without_empty(cells))
        return msgspec.json.encode(without_empty(cells))
    except (BadRecordError, UnicodeError):
        return None


def _joined(first: bytes, second: bytes) -> bytes:
    comma = b"" if b"{}" in (first, second) else b","
    return first[:-1] + comma + second[1:]
