"""Turning items into the rows of a table that dynaferry made, and those rows into items again.

A row's overflow is null if its cells are exact. Otherwise it says which fields the table had when
the row was written, so that an empty cell of a later field is not taken for an edit.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema

from dynaferry.base.threads import map_on_threads
from dynaferry.connectors.iceberg.columns import columns_of
from dynaferry.connectors.iceberg.records import Meanings
from dynaferry.formats.arrow.columns import Column
from dynaferry.formats.arrow.from_items import ParsedRows
from dynaferry.formats.arrow.layout import Layout, arrow_type
from dynaferry.formats.arrow.legend import Legend
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.overflow import cell_start, overflow_cell, stands_for
from dynaferry.formats.arrow.parsing import Block, Parser
from dynaferry.formats.arrow.to_items import ForeignRows, OwnRows
from dynaferry.model.values import Value

# In this version of a `Layout`, rows have an overflow and no legend.
_WITHOUT_LEGENDS = 2


def rows_for(
    blocks: Iterable[Block],
    observed: ObservedItems,
    own: Schema,
    meanings: Meanings,
    overflowed: Counter[str],
) -> Iterator[Any]:
    """Yield a record batch for each block, and count the values that go to the overflow."""
    columns, parser = columns_of(own.as_struct(), meanings), Parser(observed)
    schema, start = schema_to_pyarrow(own), cell_start(Legend(last_field=own.highest_field_id))

    def batch_of(block: Block) -> tuple[Any, list[str]]:
        parsed = parser.parse(block)
        rows = ParsedRows(parsed)
        arrays = [rows.array(column, arrow_type(column)) for column in columns]
        rows.overflow_all_but({column.attribute for column in columns})
        cells: list[str | None] = [None] * parsed.rows
        for row, exact in rows.inexact.items():
            cells[row] = overflow_cell(start, exact)
        batch = pa.RecordBatch.from_arrays([*arrays, pa.array(cells, pa.string())], schema=schema)
        return batch, [name for exact in rows.inexact.values() for name in exact]

    for batch, names in map_on_threads(batch_of, blocks):
        overflowed.update(names)
        yield batch


class StoredRows(OwnRows):
    """Converts batches with the fields of `own` to items."""

    def __init__(self, own: Schema, meanings: Meanings) -> None:
        @cache
        def columns_up_to(last: int) -> dict[str, Column]:
            return {one.attribute: one for one in columns_of(own.as_struct(), meanings, last)}

        self._columns_up_to = columns_up_to
        schema = schema_to_pyarrow(own)
        layout = Layout(version=_WITHOUT_LEGENDS, columns=columns_of(own.as_struct(), meanings))
        super().__init__(schema, layout, ForeignRows(schema, None, None, frozenset(), None))

    def is_as_written(self, name: str, cell: Value | None, exact: Value, own: Legend) -> bool:
        column = self._columns_up_to(own.last_field).get(name)
        return stands_for(cell, column.value(column.cell(exact)[0]) if column else None)
