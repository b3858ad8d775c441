"""Writing Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from dynaferry.base.errors import quoted
from dynaferry.base.extras import needs_extra
from dynaferry.base.threads import write_behind
from dynaferry.formats.arrow.choice import Choice, listed
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.from_items import record_batches
from dynaferry.formats.arrow.layout import VERSION, Layout
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.overflow import cell_start
from dynaferry.formats.arrow.parsing import Block, observe
from dynaferry.formats.parquet.athena import athena_ddl
from dynaferry.formats.parquet.neighbours import latest_similar_file
from dynaferry.formats.writing import Blocks, Output

with needs_extra("parquet", "Writing Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 32 << 20


def write_parquet(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    observed = output.observed or observe(blocks())
    layout = choose_layout(observed, output)
    note_overflow(write_blocks(blocks(), observed, layout, stream), output)
    if output.format.athena_ddl:
        folder, _, file = output.name.rpartition("/")
        output.athena_ddl = athena_ddl(file.partition(".")[0], layout.schema(), folder)
        where = folder if folder.startswith("s3://") else "s3://BUCKET/FOLDER"
        output.note(f"Athena reads every file under {where}/, so keep other files out of it.")


def choose_layout(observed: ObservedItems, output: Output, inside: Sequence[str] = ()) -> Layout:
    """Choose the file's columns. `inside` are the names in the Hive folders that the job makes."""
    format, reserved = output.format, [*output.partitions, *inside]
    choice = Choice(sql_names=format.athena_ddl, reserved=reserved, elsewhere=format.partition_by)
    path, earlier = latest_similar_file(output, observed) or (None, None)
    columns = choice.columns(observed, output.leading, earlier.columns if earlier else None)
    for column in columns:
        if column.attribute.lower() in map(str.lower, reserved):
            output.note(
                f"{quoted(column.attribute)} is the column {quoted(column.name)}, as a query "
                "takes its own name for a Hive folder's."
            )
    if earlier and not choice.differing:
        output.note(f"The columns have the types of {path}.")
    for note in choice.notes():
        output.note(note)
    if choice.differing:
        output.differing_columns = choice.differing
        output.note(
            f"These columns are new, gone or of another type, beside those of {path}: "
            f"{listed(choice.differing)}. Query the files together by name, as with DuckDB's "
            "union_by_name, and cast those that differ."
        )
    return Layout(
        version=VERSION,
        columns=columns,
        folders=dict(zip(inside, format.partition_by, strict=False)),
        rows=observed.count,
        partial=output.partial,
        table=output.table,
        shape=output.shape,
        began=output.began,
    )


def write_blocks(
    blocks: Iterable[Block], observed: ObservedItems, layout: Layout, stream: BinaryIO
) -> int:
    """Write the blocks, and return how many rows have exact values in the overflow column."""
    start = cell_start(layout.legend())
    overflowed = 0

    def groups() -> Iterator[Any]:
        nonlocal overflowed
        size, group = 0, []
        for batch in record_batches(blocks, observed, layout):
            group.append(batch)
            overflowed += pc.starts_with(batch[OVERFLOW], f"{start},").true_count
            if (size := size + batch.get_total_buffer_size()) > _ROW_GROUP_BYTES:
                yield pa.Table.from_batches(group)
                size, group = 0, []
        if group:
            yield pa.Table.from_batches(group)

    # Under zstd, dictionaries take more time and save no space.
    with pq.ParquetWriter(
        pa.PythonFile(stream, "w"), layout.schema(), compression="zstd", use_dictionary=False
    ) as writer:
        write_behind(writer.write_table, groups())
    return overflowed


def note_overflow(rows: int, output: Output) -> None:
    if rows:
        output.note(
            f"{OVERFLOW} has the exact form of values that no column holds exactly, for {rows:,} "
            "of the items."
        )
