"""Turning Arrow's rows into records, which are encoded if they fit the fast path."""

from collections.abc import Sequence
from typing import Any

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow import texts
from dynaferry.formats.arrow.cells import BadValue, Record, are_names, encoded_batch, judged
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.foreign_json import ForeignJson
from dynaferry.formats.arrow.foreign_values import Converter
from dynaferry.formats.arrow.indexes import range_indexes, row_numbers
from dynaferry.formats.arrow.layout import Layout, is_intact, stored_layout
from dynaferry.formats.arrow.legend import Legend, TableLegend
from dynaferry.formats.arrow.lost_legends import fallback_legend
from dynaferry.formats.arrow.overflow import cell_start, overflow_of, stands_for
from dynaferry.formats.arrow.own_json import OwnJson, value_of
from dynaferry.formats.arrow.texts import LEFT_OVER
from dynaferry.model.batches import Items
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.limits import check_values
from dynaferry.model.shaper import without_empty
from dynaferry.model.values import MAX_DEPTH, Item, Value

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc

# Converting a row alone costs about as much as converting this many together.
_ROWS_FOR_ONE = 16


def rows_of(
    schema: Any,
    name: str,
    *,
    count: int | None,
    null: str | None = None,
    expected: frozenset[str] = frozenset(),
    leaves: Sequence[str | None] | None = None,
) -> "Rows":
    """Choose the converter for a schema.

    `count` is the number of all rows, if it is known. Only a Parquet file has `leaves`, which
    `Converter` describes.
    """
    layout = stored_layout(schema, name)
    if layout is None:
        return ForeignRows(schema, count, null, expected, leaves)
    legend = layout.legend()
    if layout.has_legends:
        legend = fallback_legend(TableLegend(legend, layout.rows), schema.names, count, name)
        if OVERFLOW not in schema.names:
            layout.constants = legend.constants
    if not is_intact(layout, schema):
        return ForeignRows(schema, count, null, expected, leaves, legend)
    rows = OwnRows(schema, layout, ForeignRows(schema, count, None, expected, leaves, legend))
    if null is not None:
        what = "Arrow table" if leaves is None else "Parquet"
        rows.notes.append(f"--null does not apply to dynaferry's own {what}, which is exact.")
    return rows


class Rows:
    """Converts the record batches of one schema, which it must be given in order."""

    # The columns of its batches, or `None` if the rows are whole items.
    columns: tuple[str, ...] | None = None
    left_out: frozenset[str] = frozenset()

    def __init__(self, schema: Any, valid_names: bool) -> None:
        self.notes: list[str] = []
        self._schema = schema
        self._has_fast_path = valid_names and all(
            _depth(field.type) <= MAX_DEPTH for field in schema
        )
        self._start = 0

    def records(self, part: Any, wrapped: Any) -> Sequence[Record]:
        """Convert the next part. `wrapped` is that part with INT96 timestamps in nanoseconds."""
        start, count = self._start, len(part)
        self._start += count
        if not self._has_fast_path:
            return self.general_path(part, wrapped, start)
        records, left_over = self._fast_path(part, wrapped, start)
        if len(left_over) * _ROWS_FOR_ONE > count:
            converted = self.general_path(part, wrapped, start)
            for at in left_over:
                records[at] = converted[at]
            return records
        for at in left_over:
            (records[at],) = self.general_path(part.slice(at, 1), wrapped.slice(at, 1), start + at)
        return records

    def batch(self, records: Sequence[Record]) -> Items:
        return encoded_batch(records, self.columns)

    def general_path(self, part: Any, wrapped: Any, start: int) -> Sequence[Record]:
        """Convert one value at a time. `start` counts the rows before the part."""
        raise NotImplementedError

    def _fast_path(self, part: Any, wrapped: Any, start: int) -> tuple[list[Any], list[int]]:
        """Encode each row, and list the positions of those that need the general path after all."""
        raise NotImplementedError


class OwnRows(Rows):
    """Converts dynaferry's own tables back to their items."""

    def __init__(self, schema: Any, layout: Layout, foreign: "ForeignRows") -> None:
        """`foreign` converts the parts that have rows of another layout."""
        names = [*layout.constants, *(column.attribute for column in layout.columns)]
        super().__init__(schema, are_names(names) and _has_valid_constants(layout))
        self._layout, self._foreign = layout, foreign
        self._cell_start = cell_start(layout.legend()) if layout.has_legends else None

    def records(self, part: Any, wrapped: Any) -> Sequence[Record]:
        if self._describes(part):
            return super().records(part, wrapped)
        rows = self._foreign.general_path(part, wrapped, 0)
        return [without_empty(row) if isinstance(row, dict) else row for row in rows]

    def _describes(self, part: Any) -> bool:
        """Say whether every row has the legend of this layout, if rows have legends at all."""
        if self._cell_start is None or OVERFLOW not in part.schema.names:
            return True
        cells = part[OVERFLOW]
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return False
        return bool(pc.starts_with(cells, self._cell_start).true_count == len(part))

    def general_path(self, part: Any, wrapped: Any, start: int) -> Sequence[Record]:
        columns = list(zip(self._layout.columns, part.columns, strict=False))
        records = []
        overflows = self._exact_values(part)
        for at in range(len(part)):
            exact = overflows.get(at, {})
            values = {
                column.attribute: value_of(column, array[at])
                for column, array in columns
                if column.attribute not in exact
            }
            item = self._layout.constants | without_empty(values) | exact
            records.append(judged(item, "dynamodb-json"))
        return records

    def _fast_path(self, part: Any, wrapped: Any, start: int) -> tuple[list[Any], list[int]]:
        json, layout = OwnJson(), self._layout
        members = [(name, [texts.encode(value)]) for name, value in layout.constants.items()]
        members += [
            (column.attribute, json.column(column, array))
            for column, array in zip(layout.columns, part.columns, strict=False)
        ]
        items = _encoded(members, len(part))
        left_over = set()
        for at, exact in self._exact_values(part).items():
            if isinstance(exact.get(OVERFLOW), BadValue):
                left_over.add(at)
            else:
                items[at] = texts.encode(raw_attributes(items[at]) | exact)
        left_over.update(
            at for at, item in enumerate(items if json.left_over else ()) if LEFT_OVER in item
        )
        return items, sorted(left_over)

    def _exact_values(self, part: Any) -> dict[int, Item]:
        """Return each row's exact values from the overflow, except where a cell has been edited."""
        layout, by_row = self._layout, dict[int, Item]()
        columns = {
            c.attribute: (c, array) for c, array in zip(layout.columns, part.columns, strict=False)
        }
        for at, overflow in _overflows(part, self._cell_start).items():
            try:
                own, exact = overflow_of(overflow)
            except BadRecordError as error:
                by_row[at] = {OVERFLOW: BadValue(str(overflow), str(error))}
                continue
            for name in exact.keys() & columns.keys():
                cell = value_of(columns[name][0], columns[name][1][at])
                if not self.is_as_written(name, cell, exact[name], own or Legend()):
                    del exact[name]
            by_row[at] = exact
        return by_row

    def is_as_written(self, name: str, cell: Value | None, exact: Value, own: Legend) -> bool:
        """Return whether the cell is the one that was written for an attribute's exact value."""
        # Version 1 left the cell empty.
        return stands_for(cell, exact) or not (cell or self._layout.version > 1)


class ForeignRows(Rows):
    """Converts the rows of other tools' tables, by their column types."""

    columns: tuple[str, ...]

    def __init__(
        self,
        schema: Any,
        count: int | None,
        null: str | None,
        expected: frozenset[str],
        leaves: Sequence[str | None] | None,
        legend: Legend | None = None,
    ) -> None:
        """`legend` is for the rows of an edited dynaferry table that have none of their own."""
        ranges = {} if count == 0 else range_indexes(schema)
        # Rows in memory may have been sorted since, which leaves the range as it was.
        fitting = {name: values for name, values in ranges.items() if len(values) == count}
        self._ranges = {} if leaves is None else fitting
        numbers = row_numbers(schema, expected)
        self._legend = legend if legend and (legend.columns or legend.constants) else None
        self.columns = (*(name for name in schema.names if name not in numbers), *self._ranges)
        super().__init__(schema, are_names(self.columns) and self._legend is None)
        self._settings = (leaves or (), null, leaves is None)
        lost = [name for name in ranges if name not in self._ranges]
        self.left_out = numbers.union(lost)
        self.notes += [_lost_index(name, in_frame=leaves is None) for name in lost]

    def general_path(self, part: Any, wrapped: Any, start: int) -> Sequence[Record]:
        converter = Converter(*self._settings)
        columns = {
            field.name: converter.column(field, part.column(at), wrapped.column(at))
            for at, field in enumerate(self._schema)
        }
        for name, values in self._ranges.items():
            columns[name] = [{"N": str(value)} for value in values[start : start + len(part)]]
        return converter.rows(
            {name: columns[name] for name in self.columns}, len(part), self._legend
        )

    def _fast_path(self, part: Any, wrapped: Any, start: int) -> tuple[list[Any], list[int]]:
        json = ForeignJson(*self._settings)
        columns = {
            field.name: json.column(field, part.column(at), wrapped.column(at))
            for at, field in enumerate(self._schema)
        }
        for name, values in self._ranges.items():
            numbers = texts.integers(values[start : start + len(part)])
            columns[name] = texts.numbers(texts.spelled(numbers))
        members = [(name, columns[name]) for name in self.columns if name != OVERFLOW]
        items = _encoded(members, len(part))
        left_over = set(_overflows(part))
        if json.has_left_over:
            left_over.update(at for at, item in enumerate(items) if LEFT_OVER in item)
        return items, sorted(left_over)

    def batch(self, records: Sequence[Record]) -> Items:
        return encoded_batch(records, self.columns, bool(self._legend) or OVERFLOW in self.columns)


def _encoded(members: list[tuple[str, texts.Pieces]], count: int) -> list[bytes]:
    return list(texts.joined(texts.object_of(members, count), count).to_pylist())


def _overflows(part: Any, start: str | None = None) -> dict[int, Any]:
    """Return the overflow cells by row, except those that hold only the legend `start`."""
    if OVERFLOW not in part.schema.names or part[OVERFLOW].null_count == len(part):
        return {}
    cells = part[OVERFLOW]
    if start is None:
        return {at: cell for at, cell in enumerate(cells.to_pylist()) if cell}
    rows = pc.indices_nonzero(pc.invert(pc.starts_with(cells, start + "}")))
    return dict(zip(rows.to_pylist(), cells.take(rows).to_pylist(), strict=True))


def _has_valid_constants(layout: Layout) -> bool:
    try:
        check_values(layout.constants)
    except BadRecordError:
        return False
    return True


def _depth(kind: Any) -> int:
    """Return a depth of nesting that no value of the type exceeds."""
    if isinstance(kind, pa.BaseExtensionType):
        return _depth(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _depth(kind.value_type)
    return 1 + max((_depth(kind.field(at).type) for at in range(kind.num_fields)), default=0)


def _lost_index(name: str, in_frame: bool) -> str:
    if in_frame:
        return (
            f"The pandas index {quoted(name)} is not in the Arrow data, which has only a range "
            "that may not fit its rows. To keep it, convert the frame again after reset_index()."
        )
    return (
        f"The pandas index {quoted(name)} is not in the Parquet: it was saved as the range of "
        "a frame of another length. To keep it, write the frame again after reset_index()."
    )
