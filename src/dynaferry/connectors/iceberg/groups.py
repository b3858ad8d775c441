"""Dividing record batches by the values of some columns, in flat memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from dynaferry.base.scratch import scratch_file

_BUFFER_BYTES = 16 << 20
_ROW = "dynaferry row"

Groups = dict[tuple[Any, ...], Iterator[Any]]


class TooManyGroupsError(Exception):
    """The rows have more different values than the caller allows."""


@contextmanager
def grouped(batches: Iterable[Any], by: Sequence[str], most: int | None = None) -> Iterator[Groups]:
    """Give each group's rows, in their order. With no columns, all rows are one group."""
    if not by:
        yield {(): iter(batches)}
        return
    with scratch_file() as file:
        places: dict[tuple[Any, ...], list[tuple[int, int]]] = defaultdict(list)
        for table in gathered(batches, _BUFFER_BYTES):
            for values, rows in _divided(table.combine_chunks(), by):
                stream = pa.BufferOutputStream()
                with pa.ipc.new_stream(stream, rows.schema) as writer:
                    writer.write_table(rows)
                places[values].append((file.tell(), file.write(stream.getvalue())))
                if most is not None and len(places) > most:
                    raise TooManyGroupsError
        yield {values: _read(file, some) for values, some in places.items()}


def gathered(batches: Iterable[Any], most_bytes: int) -> Iterator[Any]:
    """Join the batches into tables of about this size. No table is empty."""
    some, size = [], 0
    for batch in filter(len, batches):
        some.append(batch)
        if (size := size + batch.nbytes) > most_bytes:
            yield pa.Table.from_batches(some)
            some, size = [], 0
    if some:
        yield pa.Table.from_batches(some)


def _divided(table: Any, by: Sequence[str]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    numbered = table.select(by).append_column(_ROW, pa.arange(0, len(table)))
    groups = numbered.group_by(by, use_threads=False).aggregate([(_ROW, "list")])
    values = zip(*(groups[name].to_pylist() for name in by), strict=True)
    for value, rows in zip(values, groups[f"{_ROW}_list"], strict=True):
        yield value, table.take(rows.values)


def _read(file: BinaryIO, places: list[tuple[int, int]]) -> Iterator[Any]:
    for start, size in places:
        file.seek(start)
        yield from pa.ipc.open_stream(file.read(size))
