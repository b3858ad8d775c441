"""Reading Parquet: our own files exactly, and others by their column types."""

from collections.abc import Iterator
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.layout import Layout, stored_layout
from dynaferry.formats.arrow.lost_legends import outlived_metadata
from dynaferry.formats.arrow.to_items import rows_of
from dynaferry.formats.batcher import batch_per_part
from dynaferry.formats.parquet.sizes import batch_size
from dynaferry.formats.parquet.tags import holds_tagged_items, tagged_batches
from dynaferry.formats.reading import Input
from dynaferry.formats.tabular.headers import column_names
from dynaferry.model.batches import Batch, Omissions

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq


def read_parquet(source: Input) -> Iterator[Batch]:
    try:
        file = _open(source, int96_unit="ms")
        layout = stored_layout(file.schema_arrow, source.name)
        _refuse_rewritten_partitions(file, layout, source.name)
        if layout and layout.partial:
            source.partial = True
            source.notes.append("The Parquet was written from only part of a table.")
        schema = file.schema_arrow
        if holds_tagged_items(schema, source.name):
            tagged = (part for part, _ in _parts(file, source))
            yield from tagged_batches(schema, tagged, source.name)
            return
        rows = rows_of(
            file.schema_arrow,
            source.name,
            count=file.metadata.num_rows,
            null=source.format.null,
            expected=source.expected,
            leaves=list(map(_hidden_type, file.schema)),
        )
        if rows.columns is not None:
            column_names(file.schema_arrow.names, 1, source)
        source.notes += rows.notes
        if rows.left_out:
            source.omit(Omissions(columns=rows.left_out))
        parts = (rows.records(part, wrapped) for part, wrapped in _parts(file, source))
        yield from batch_per_part(parts, rows.batch, source.name)
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise DynaferryError(
            f"{source.name} cannot be read as Parquet: {error}. Fetch or write it again."
        ) from None


def _open(source: Input, int96_unit: str) -> Any:
    return pq.ParquetFile(
        source.stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _refuse_rewritten_partitions(file: Any, layout: Layout | None, name: str) -> None:
    """Refuse a version 2 file with partition values that another tool has rewritten.

    That version keeps the values only in its metadata, which Arrow passes on to any copy.
    """
    if layout and layout.constants and not layout.has_legends and file.num_row_groups:
        chunk = file.metadata.row_group(0).column(0)
        # That version always wrote with zstd and without dictionaries, which is no tool's default.
        if chunk.compression != "ZSTD" or chunk.has_dictionary_page:
            raise outlived_metadata(name)


def _hidden_type(leaf: Any) -> str | None:
    if leaf.converted_type == "INTERVAL":
        return "INTERVAL"
    return "INT96" if leaf.physical_type == "INT96" else None


def _parts(file: Any, source: Input) -> Iterator[tuple[Any, Any]]:
    """Yield each batch of rows as a pair, with INT96 timestamps in milliseconds and nanoseconds.

    Neither unit alone holds both the range and the precision of such a timestamp.
    """
    size = batch_size(file, source)
    parts = file.iter_batches(size, use_threads=False)
    if all(leaf.physical_type != "INT96" for leaf in file.schema):
        return ((part, part) for part in parts)
    in_nanos = _open(source, int96_unit="ns").iter_batches(size, use_threads=False)
    return zip(parts, in_nanos, strict=True)
