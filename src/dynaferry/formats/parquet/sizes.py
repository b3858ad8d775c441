"""Estimating how large a Parquet file's rows are once they are unpacked.

A value that repeats is stored once, so a tiny file can unpack to a huge size.
"""

import math
from collections.abc import Iterator
from typing import Any, cast

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.reading import MAX_RECORD_BYTES, Input
from dynaferry.model.batches import BATCH_BYTES, BATCH_RECORDS

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

# A page is unpacked whole, and only its column chunk's size is known beforehand.
_MAX_CHUNK_BYTES = 2 << 30
_VALUE_BYTES = 8
# This is the most that may be unpacked at once. A column of lists that could exceed it is measured
# row by row.
_SAFE_BYTES = 256 << 20
_MEASURED_VALUES = 1 << 20


def batch_size(file: Any, source: Input) -> int:
    """Return how many rows can be read at a time and still be small once unpacked."""
    leaves = [file.schema.column(index) for index in range(len(file.schema))]
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    coded = pq.ParquetFile(
        source.stream, metadata=file.metadata, read_dictionary=texts, buffer_size=1 << 20
    )
    widest = 1
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        chunks = [group.column(index) for index in range(group.num_columns)]
        if any(
            max(c.total_uncompressed_size, c.num_values * _VALUE_BYTES) > _MAX_CHUNK_BYTES
            for c in chunks
        ):
            raise _too_large(source, "a column chunk of over 2 GB", "smaller row groups")
        if not group.num_rows:
            continue
        average = group.total_byte_size // group.num_rows
        widths = [_column_width(coded, number, index) for index in range(len(leaves))]
        # The columns' longest values need not be in the same row.
        if max([average, *widths]) > MAX_RECORD_BYTES or sum(widths) > _SAFE_BYTES:
            raise _too_large(source, f"rows of over {MAX_RECORD_BYTES >> 20} MB", "smaller values")
        widest = max(widest, average, sum(widths))
    return max(1, min(BATCH_RECORDS, 8 * BATCH_BYTES // widest))


def _column_width(coded: Any, number: int, index: int) -> int:
    """Return the bytes that one leaf column adds to a row of the row group with this number."""
    leaf, group = coded.schema.column(index), coded.metadata.row_group(number)
    chunk, longest = group.column(index), max(leaf.length, _VALUE_BYTES)

    def arrays(rows: int) -> Iterator[Any]:
        return (
            batch.column(0)
            for batch in coded.iter_batches(rows, [number], [leaf.path], use_threads=False)
        )

    if leaf.physical_type == "BYTE_ARRAY" and any(
        "DICTIONARY" in encoding for encoding in chunk.encodings
    ):
        # Arrow gives the dictionary along with the first value.
        lengths = map(_longest_in_dictionary, arrays(_rows_to_first_value(chunk)))
        longest = max(longest, next((length for length in lengths if length is not None), 0))
    if not leaf.max_repetition_level:
        return int(longest)
    average_count = math.ceil(chunk.num_values / group.num_rows)
    # Arrow cannot read delta-encoded text into a dictionary.
    if chunk.num_values * longest <= _SAFE_BYTES or any(
        "DELTA" in encoding for encoding in chunk.encodings
    ):
        return int(min(average_count * longest, BATCH_BYTES))
    return int(
        max(
            pc.max(_row_sizes(array)).as_py()
            for array in arrays(max(1, _MEASURED_VALUES // average_count))
        )
    )


def _rows_to_first_value(chunk: Any) -> int:
    """Return how many rows to read at a time while skipping the nulls that start a column."""
    unpacked = chunk.total_uncompressed_size + chunk.num_values * _VALUE_BYTES
    # Text that outgrew its dictionary may continue delta-encoded, which Arrow cannot read into a
    # dictionary.
    if any("DELTA" in encoding for encoding in chunk.encodings):
        return 1
    return 8192 if unpacked <= _SAFE_BYTES // 8 else 64


def _longest_in_dictionary(array: Any) -> int | None:
    """Return the length of the dictionary's longest value, or `None` if no value is read yet."""
    if pa.types.is_dictionary(array.type):
        return cast(int | None, pc.max(pc.binary_length(array.dictionary)).as_py())
    if pa.types.is_struct(array.type):
        return _longest_in_dictionary(array.field(0))
    return _longest_in_dictionary(array.values) if pa.types.is_nested(array.type) else 0


def _row_sizes(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        return pc.binary_length(array.dictionary).take(array.indices).fill_null(0).cast(pa.int64())
    if pa.types.is_struct(array.type):
        return _row_sizes(array.field(0))
    if not pa.types.is_nested(array.type):
        return pa.repeat(_VALUE_BYTES, len(array))
    zero = pa.array([0])
    totals = pa.concat_arrays([zero, pc.cumulative_sum(_row_sizes(array.flatten()))])
    ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0).cast(pa.int64()))
    return pc.pairwise_diff(totals.take(pa.concat_arrays([zero, ends])))[1:]


def _too_large(source: Input, what: str, remedy: str) -> DynaferryError:
    return DynaferryError(
        f"{source.name} has {what}, which is the limit. Write it again with {remedy}."
    )
