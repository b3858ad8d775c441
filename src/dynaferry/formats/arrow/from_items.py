"""Turning items that have been observed into record batches."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from dynaferry.base.extras import needs_extra
from dynaferry.base.scratch import Spool
from dynaferry.base.threads import map_on_threads
from dynaferry.formats.arrow.choice import Choice
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.layout import VERSION, Layout
from dynaferry.formats.arrow.legend import need_legend
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.overflow import cell_start, overflow_cell
from dynaferry.formats.arrow.parsing import Block, Parsed, Parser, observe, read_parsed
from dynaferry.formats.arrow.raw import values_of
from dynaferry.formats.arrow.raw_columns import array_of, convert
from dynaferry.model.values import Item, Value

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc


def record_batches(
    blocks: Iterable[Block], observed: ObservedItems, layout: Layout, overflow: bool = True
) -> Iterator[Any]:
    """Yield a record batch for each block, whose items must be among those that were `observed`."""
    schema, parser = layout.schema(overflow), Parser(observed)
    held = {column.attribute for column in layout.columns}
    start = cell_start(layout.legend())

    def batch_of(block: Block) -> Any:
        rows = ParsedRows(parser.parse(block))
        arrays = list(map(rows.array, layout.columns, schema.types))
        rows.overflow_all_but(held)
        assert overflow or not rows.inexact
        if overflow:
            arrays.append(rows.overflow(start))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    return map_on_threads(batch_of, blocks)


class ParsedRows:
    """Some items on their way into columns. Python sees only what needs the general path."""

    def __init__(self, parsed: Parsed) -> None:
        batch, self._count = parsed.batch, parsed.rows
        self._raw = (
            {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
        )
        self._unparsed: dict[str, dict[int, Value]] = defaultdict(dict)
        for row, item in enumerate(map(msgspec.json.decode, parsed.rest)):
            for name, value in item.items():
                self._unparsed[name][row] = value
        self.inexact: dict[int, Item] = defaultdict(dict)

    def array(self, column: Column, kind: Any) -> Any:
        name = column.attribute
        array, left_over = convert(self._raw.get(name), column, kind, self._count)
        values = self._unparsed.get(name) if left_over is None else self._values(name, left_over)
        if not values:
            return array
        cells, order = [], list(range(self._count))
        for at, (row, value) in enumerate(values.items(), self._count):
            cell, exact = column.cell(value)
            cells.append(cell)
            order[row] = at
            if not exact:
                self.inexact[row][name] = value
        others = array_of(cells, column, kind)
        return (
            others if len(cells) == self._count else pa.concat_arrays([array, others]).take(order)
        )

    def overflow_all_but(self, names: set[str]) -> None:
        others = {
            n: self._values(n, raw.is_valid()) for n, raw in self._raw.items() if n not in names
        }
        for name, values in (others | self._unparsed).items():
            for row, value in () if name in names else values.items():
                self.inexact[row][name] = value

    def overflow(self, start: str) -> Any:
        if not self.inexact:
            return _repeated(overflow_cell(start, None).encode(), self._count)
        cells = [overflow_cell(start, None)] * self._count
        for row, exact in self.inexact.items():
            cells[row] = overflow_cell(start, exact)
        return pa.array(cells, pa.string())

    def _values(self, name: str, mask: Any) -> dict[int, Any]:
        rows = pc.indices_nonzero(mask)
        return dict(zip(rows.to_pylist(), values_of(self._raw[name].take(rows)), strict=True))


def _repeated(text: bytes, count: int) -> Any:
    """Do what `pa.repeat` does. To convert any Python value, Arrow would first import pandas."""
    ends = pa.arange(0, len(text) * (count + 1), len(text)).cast(pa.int32())
    return pa.StringArray.from_buffers(count, ends.buffers()[1], pa.py_buffer(text * count))


class ItemColumns:
    """Items as record batches that can be read many times, and by several threads at once."""

    def __init__(
        self, blocks: Iterable[list[bytes]], leading: Sequence[str], compact: bool
    ) -> None:
        choice = Choice(compact=compact)
        with ExitStack() as on_failure:
            self._spool = on_failure.enter_context(closing(Spool()))
            self._observed = observe(blocks, self._spool.add)
            on_failure.pop_all()
        self.count = self._observed.count
        columns = choice.columns(self._observed, leading)
        self._overflow = not (columns and choice.exact) or need_legend(columns)
        rows = self._observed.count if self._overflow else 0
        self.layout = Layout(version=VERSION, columns=columns, rows=rows, from_read=True)
        self.schema = self.layout.schema(self._overflow)
        note = f"{OVERFLOW} has the exact form of values that no column holds."
        self.notes = [] if choice.exact else [note]

    def batches(self) -> Iterator[Any]:
        return record_batches(self._blocks(), self._observed, self.layout, self._overflow)

    def close(self) -> None:
        self._spool.close()

    def _blocks(self) -> Iterator[Parsed]:
        for block in self._spool:
            parsed = read_parsed(io.BytesIO(block))
            assert parsed is not None
            yield parsed
