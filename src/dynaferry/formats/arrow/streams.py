"""Reading anything that has `__arrow_c_stream__`, a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, TypeVar

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.layout import stored_layout
from dynaferry.formats.arrow.lost_legends import outlived_metadata, refuse_rows_without_legends
from dynaferry.model.batches import BATCH_BYTES, BATCH_RECORDS

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa

T = TypeVar("T")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise DynaferryError(f"Arrow cannot read the rows of {name}: {error}") from error


def open_stream(frame: Any, name: str) -> AbstractContextManager[Any]:
    """Open a reader of the frame. It is closed afterwards, unless it is the caller's own."""
    if isinstance(frame, pa.RecordBatchReader):
        return nullcontext(frame)
    with _reading(name):
        return closing(pa.RecordBatchReader.from_stream(frame))


def refuse_opaque_columns(schema: Any) -> None:
    """Refuse columns whose bytes only their maker can read, such as DuckDB's BIGNUM and BIT."""
    for field in schema:
        if kind := _opaque_type_in(field.type):
            raise DynaferryError(
                f"The frame's column {quoted(field.name)} has {kind.vendor_name}'s own type "
                f"{kind.type_name}, which Arrow cannot read. Cast it to text, or leave it out."
            )


def _opaque_type_in(kind: Any) -> Any:
    inner = (_opaque_type_in(kind.field(at).type) for at in range(kind.num_fields))
    return kind if isinstance(kind, pa.OpaqueType) else next(filter(None, inner), None)


def with_legends(reader: Any, name: str, in_memory: bool) -> Iterator[Any]:
    """Give the reader's batches, and refuse rows of ours that do not say what they mean."""
    layout = stored_layout(reader.schema, name)
    if layout and not layout.has_legends:
        raise outlived_metadata(name)
    if OVERFLOW not in reader.schema.names or (layout and layout.from_read):
        yield from reader
        return
    # A frame in memory is judged as a whole, before any of it is written.
    for batches in [list(reader)] if in_memory else ([batch] for batch in reader):
        refuse_rows_without_legends(cell.as_py() for one in batches for cell in one[OVERFLOW])
        yield from batches


def parts_of(batches: Iterable[Any], convert: Callable[[Any], T], name: str) -> Iterator[T]:
    """Cut the record batches into parts of bounded size, and convert each."""
    with _reading(name):
        for batch in batches:
            size = 8 * BATCH_BYTES * len(batch) // max(1, batch.get_total_buffer_size())
            if size < BATCH_RECORDS:
                # It may be a small slice of large buffers.
                size = 8 * BATCH_BYTES * len(batch) // max(1, _bytes_in(batch))
            size = max(1, min(BATCH_RECORDS, size))
            for start in range(0, len(batch), size):
                # The slice is copied, because work on it can cost as much as on the whole batch.
                yield convert(pa.concat_batches([batch.slice(start, size)]))


def _bytes_in(batch: Any) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowException:
        # Arrow cannot measure arrays of views.
        return int(batch.get_total_buffer_size())
