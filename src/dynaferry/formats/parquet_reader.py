"""Reading Parquet: our own files exactly, and others by their column types."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from dynaferry.errors import BadRecordError, DynaferryError
from dynaferry.extras import needs_extra
from dynaferry.formats.headers import column_names
from dynaferry.formats.parquet_columns import METADATA_KEY, OVERFLOW, VERSION, Column
from dynaferry.formats.reading import MAX_RECORD_BYTES, Input
from dynaferry.items.dates import iso_duration
from dynaferry.items.limits import check_values
from dynaferry.items.values import Item, from_plain, in_attribute
from dynaferry.records import BATCH_BYTES, BATCH_RECORDS, Batch, Record, Unreadable

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

# A page is unpacked whole, and only its column chunk's size is known beforehand.
_MAX_CHUNK_BYTES = 2 << 30
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read_parquet(source: Input) -> Iterator[Batch]:
    try:
        file = pq.ParquetFile(source.stream, buffer_size=1 << 20, pre_buffer=False)
        schema = file.schema_arrow
        column_names(schema.names, 1, source)
        ours = _our_columns(schema, source)
        convert: Callable[[dict[str, Any]], Record] = partial(_our_item, ours) if ours is not None else _row
        columns = None if ours is not None else tuple(schema.names)
        readable = pa.schema([field.with_type(_through_text(field.type)) for field in schema])
        line = 1
        for part in file.iter_batches(_batch_size(file, source), use_threads=False):
            rows = part.cast(readable).to_pylist(maps_as_pydicts="strict")
            if readable != schema.remove_metadata():
                rows = [_from_text(row, pa.struct(schema)) for row in rows]
            yield Batch(
                [convert(row) for row in rows], origin=source.name, lines=range(line, line + len(rows)), columns=columns
            )
            line += len(rows)
        if line == 1:
            yield Batch([], origin=source.name, columns=columns)
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise DynaferryError(f"{source.name} cannot be read as Parquet: {error}. Fetch or write it again.") from None


def _batch_size(file: Any, source: Input) -> int:
    """As many rows as are sure to be small once unpacked."""
    texts = [field.name for field in file.schema_arrow if field.type in _TEXT_TYPES]
    coded = pq.ParquetFile(source.stream, metadata=file.metadata, read_dictionary=texts, buffer_size=1 << 20)
    widest = 1
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        chunks = [group.column(index) for index in range(group.num_columns)]
        too_large = any(chunk.total_uncompressed_size > _MAX_CHUNK_BYTES for chunk in chunks)
        width = max(group.total_byte_size, sum(chunk.num_values for chunk in chunks)) // max(1, group.num_rows)
        if texts and not too_large:
            # A value in a dictionary is stored once, and may unpack for every row.
            for first in islice(coded.iter_batches(1, [number], texts), 1):
                dictionaries = [column.dictionary for column in first.columns if pa.types.is_dictionary(column.type)]
                width = max(width, sum(pc.max(pc.binary_length(values)).as_py() or 0 for values in dictionaries))
        if too_large or width > MAX_RECORD_BYTES:
            raise DynaferryError(
                f"{source.name} has rows of over 16 MB or a column chunk of over 2 GB, which are the limits. "
                "Write it with smaller values and row groups."
            )
        widest = max(widest, width)
    return max(1, min(BATCH_RECORDS, 8 * BATCH_BYTES // widest))


def _our_columns(schema: Any, source: Input) -> list[Column] | None:
    if METADATA_KEY not in (schema.metadata or {}):
        return None
    layout = msgspec.json.decode(schema.metadata[METADATA_KEY])
    if layout["version"] > VERSION:
        raise DynaferryError(f"{source.name} was written by a newer dynaferry. Upgrade to read it.")
    columns = [Column(**column) for column in layout["columns"]]
    # Arrow keeps the metadata when someone adds a column, and that column must not vanish.
    return columns if [column.name for column in columns] + [OVERFLOW] == schema.names else None


def _our_item(columns: list[Column], row: dict[str, Any]) -> Item:
    item = {c.attribute: c.value(row[c.name]) for c in columns if row[c.name] is not None}
    return item | _overflow(row[OVERFLOW])


def _overflow(cell: str | None) -> Item:
    item = msgspec.json.decode(cell, type=Item) if cell else {}
    check_values(item)
    return item


def _row(row: dict[str, Any]) -> Record:
    cells: dict[str, Any] = {}
    for name, cell in row.items():
        try:
            plain = iso_duration(cell) if isinstance(cell, timedelta) else cell
            cells[name] = None if cell is None else from_plain(plain)
        except BadRecordError as error:
            return Unreadable(str(in_attribute(name, error)), "json", row)
    if OVERFLOW in row:
        del cells[OVERFLOW]
        cells |= _overflow(row[OVERFLOW])
    return cells


def _is_lossy(kind: Any) -> bool:
    """Python would widen 0.1 as a 32-bit float to 0.10000000149, and has no nanoseconds."""
    return bool(pa.types.is_float32(kind) or getattr(kind, "unit", None) == "ns") and not pa.types.is_duration(kind)


def _through_text(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_through_text(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        inner = _through_text(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    return pa.string() if _is_lossy(kind) else kind


def _from_text(cell: Any, kind: Any) -> Any:
    if cell is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _from_text(cell[field.name], field.type) for field in kind}
    if isinstance(cell, list):
        return [_from_text(inner, kind.value_type) for inner in cell]
    if not _is_lossy(kind):
        return cell
    if pa.types.is_float32(kind):
        return Decimal(cell)
    text = re.sub(r"(?:\.0{9}|(?<=\.[0-9]{6})000)(?![0-9])", "", cell.replace(" ", "T"))
    return re.sub(r"([+-][0-9]{2})([0-9]{2})$", r"\1:\2", text.replace("Z", "+0000"))
