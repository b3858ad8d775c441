"""The one loop that gathers a reader's records into batches."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from dynaferry.formats.reading import Meter
from dynaferry.model.batches import (
    BATCH_BYTES,
    BATCH_RECORDS,
    Batch,
    ChangeEvent,
    ChangeEvents,
    EncodedCells,
    Items,
    TextRows,
    Unreadable,
)
from dynaferry.model.values import Item

T = TypeVar("T")

# A run is some records that were read together, their line numbers, and their rough size in
# bytes.
Run = tuple[Sequence[T], Sequence[int], int]
JsonRecord = Item | ChangeEvent | Unreadable

NOT_TEXT = "it holds half of a Unicode surrogate pair, which is not text"
_TOTAL = "the last row looks like a total; if it is a record, load the rejects file as it is"


def runs_of_records(
    numbered: Iterable[tuple[int, T]], meter: Meter | None = None
) -> Iterator[Run[T]]:
    """Group records into runs, for a reader that yields one numbered record at a time."""
    if meter is None:
        for line, record in numbered:
            yield (record,), (line,), 0
        return
    records: list[T] = []
    lines: list[int] = []
    for line, record in numbered:
        records.append(record)
        lines.append(line)
        # The meter moves a block at a time.
        if meter.pending or len(lines) == BATCH_RECORDS:
            yield records, lines, meter.take()
            records, lines = [], []
    yield records, lines, 0


def batched(
    runs: Iterable[Run[T]],
    make: Callable[[Sequence[T]], Batch],
    origin: str,
    is_total: Callable[[T], bool] | None = None,
) -> Generator[Batch, None, None]:
    """Gather the runs into batches of bounded count and size. There is always at least one batch.

    If `is_total` accepts the last record, that record is rejected and not dropped, because it could
    be a real one.
    """
    records: Sequence[T] = []
    lines: list[int] = []
    size = 0

    def finished() -> Batch:
        batch = make(records)
        batch.origin, batch.lines = origin, lines
        return batch

    for more, more_lines, more_size in runs:
        while more:
            # A batch is yielded only once more records follow, so that the last one can be
            # marked.
            if len(lines) == BATCH_RECORDS or (lines and size > BATCH_BYTES):
                yield finished()
                records, lines, size = [], [], 0
            room = BATCH_RECORDS - len(lines)
            if len(more) <= room:
                records = _extended(records, more)
                lines += more_lines
                size += more_size
                break
            records = _extended(records, more[:room])
            lines += more_lines[:room]
            more, more_lines = more[room:], more_lines[room:]

    batch = finished()
    batch.last = True
    if is_total and records and batch.count - 1 not in batch.unreadable and is_total(records[-1]):
        _reject_last(batch)
    yield batch


def batch_per_part(
    parts: Iterable[Sequence[T]], make: Callable[[Sequence[T]], Batch], origin: str
) -> Generator[Batch, None, None]:
    """Make a batch of each part, for a columnar reader that has chosen its own batch sizes."""

    def runs() -> Iterator[Run[T]]:
        line = 1
        for records in parts:
            yield records, range(line, line + len(records)), BATCH_BYTES + 1
            line += len(records)

    return batched(runs(), make, origin)


def items_or_events(records: Sequence[JsonRecord | bytes], **fields: Any) -> Batch:
    """Make a batch of items, or of change events if any record is a change.

    In a batch of events, each item becomes a put. An item that is already encoded must be valid.
    """
    kinds = set(map(type, records))
    if ChangeEvent in kinds:
        events = [_put_of(one) if isinstance(one, dict | bytes) else one for one in records]
        return ChangeEvents.of(events)
    batch = Items.of(records, **fields)  # type: ignore[arg-type]
    if bytes in kinds:
        batch.records = EncodedCells(batch.records, ())
    return batch


def _put_of(item: Item | bytes) -> ChangeEvent | Unreadable:
    try:
        return ChangeEvent(None, item if isinstance(item, bytes) else msgspec.json.encode(item))
    except UnicodeError:
        return Unreadable(NOT_TEXT, "dynamodb-json", item)


def _extended(records: Sequence[Any], more: Sequence[Any]) -> Sequence[Any]:
    if not records and isinstance(more, TextRows):
        return more
    if isinstance(records, TextRows) and isinstance(more, TextRows):
        for column, cells in zip(records.columns, more.columns, strict=True):
            column += cells
        return records
    joined = records if isinstance(records, list) else list(records)
    joined += more
    return joined


def _reject_last(batch: Any) -> None:
    index = batch.count - 1
    batch.unreadable[index] = Unreadable(_TOTAL, *batch.original(batch.records[-1], index))
    batch.records = batch.records[:-1]
