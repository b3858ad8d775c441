"""A pandas frame's rows. They do not go through Arrow, which would change what objects hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from dynaferry.base.errors import BadRecordError
from dynaferry.formats.arrow import object_json
from dynaferry.formats.arrow.cells import (
    NULL,
    BadValue,
    CellConverter,
    Record,
    Values,
    are_names,
    encoded_batch,
    without_null,
)
from dynaferry.formats.arrow.changed_types import Casts
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.legend import PANDAS_KEY, Legend, TableLegend
from dynaferry.formats.arrow.lost_legends import fallback_legend, refuse_rows_without_legends
from dynaferry.model import times
from dynaferry.model.batches import BATCH_RECORDS, Items
from dynaferry.model.numbers import canonical
from dynaferry.model.values import MAX_DEPTH, Value, from_array, from_plain, stands_for_missing


class PandasRows:
    """Converts a frame whose column names are text, and are all different."""

    def __init__(self, frame: Any, null: str | None, expected: frozenset[str]) -> None:
        self._null = null
        self._count = len(frame)
        self._arrays = {str(name): column.array for name, column in frame.items()}
        self.left_out: frozenset[str] = frozenset()
        for level in range(frame.index.nlevels):
            self._add_index(frame.index.get_level_values(level), level, expected)
        self.columns = tuple(self._arrays)
        refuse_rows_without_legends(self._arrays.get(OVERFLOW, ()))
        self._legend = _legend_in(frame.attrs, self.columns, self._count)
        self._has_legends = OVERFLOW in self.columns or self._legend is not None
        self._has_fast_path = (
            are_names(self.columns)
            and not self._has_legends
            and not any(map(_is_nested_arrow, self._arrays.values()))
        )

    def parts(self) -> Iterator[Sequence[Record]]:
        for start in range(0, self._count, BATCH_RECORDS):
            stop = min(start + BATCH_RECORDS, self._count)
            yield self.fast_path(start, stop) or self.general_path(start, stop)

    def batch(self, records: Sequence[Record]) -> Items:
        return encoded_batch(records, self.columns, self._has_legends)

    def fast_path(self, start: int, stop: int) -> Sequence[Record] | None:
        """Encode these rows, or return `None` if any of them needs the general path."""
        if not self._has_fast_path or not self._arrays:
            return None
        converter = _Converter(self._null, in_frame=True)
        try:
            members = [(name, converter.texts(a[start:stop])) for name, a in self._arrays.items()]
            return None if converter.found_bad else object_json.objects(members)
        except (BadRecordError, ValueError):
            return None

    def general_path(self, start: int, stop: int) -> Sequence[Record]:
        converter = _Converter(self._null, in_frame=True)
        columns = {name: converter.column(a[start:stop]) for name, a in self._arrays.items()}
        return converter.rows(columns, stop - start, self._legend)

    def _add_index(self, index: Any, level: int, expected: frozenset[str]) -> None:
        unnamed = f"__index_level_{level}__"
        name = unnamed if index.name in (None, "") else str(index.name)
        if name == unnamed and name not in expected and index.dtype.kind in "iu":
            # pandas' default numbers hold nothing to lose.
            if not isinstance(index, pd.RangeIndex):
                self.left_out |= {name}
        elif name not in self._arrays:
            self._arrays[name] = index.array
        elif not self._arrays[name].equals(index.array):
            while unnamed in self._arrays:
                level += 1
                unnamed = f"__index_level_{level}__"
            self._arrays[unnamed] = index.array


def _legend_in(attrs: dict[Any, Any], names: Sequence[str], count: int) -> Legend | None:
    """Give the legend that came with a frame from our Parquet, for rows that have none."""
    try:
        table = msgspec.json.decode(attrs[PANDAS_KEY], type=TableLegend)
    except (KeyError, TypeError, msgspec.DecodeError):
        return None
    return fallback_legend(table, names, count, "the frame")


class _Converter(CellConverter):
    def texts(self, array: Any) -> object_json.Texts:
        if self.null is None and array.dtype.name == "float64":
            lines = object_json.plain_numbers(array.to_numpy().tolist())
            if lines and b"-0.0\n" not in lines:
                return object_json.numbers(lines.replace(b".0\n", b"\n"))
        elif self.null is None and isinstance(array.dtype, pd.StringDtype):
            # pandas 2.2 gives its own array, even when it is asked for a copy.
            cells, missing = np.asarray(array, object).copy(), array.isna()
            cells[missing] = ""
            return object_json.of_objects(cells.tolist(), _value).without(missing.tolist())
        elif self.null is None and _holds_plain_cells(array):
            return object_json.of_objects(np.asarray(array.astype(object)).tolist(), _value)
        return object_json.of_values(self.column(array))

    def column(self, array: Any) -> Values:
        if _is_arrow(array):
            return self._from_arrow(array.__arrow_array__().combine_chunks())
        if isinstance(array.dtype, pd.SparseDtype):
            array = pd.Series(array).sparse.to_dense().array
        if pd.api.types.is_object_dtype(array.dtype):
            return self._objects(array.to_numpy().tolist())
        missing = array.isna()
        if not missing.any():
            return self._present(array)
        values = iter(self._present(array[~missing]))
        return [None if is_missing else next(values) for is_missing in missing.tolist()]

    def _present(self, array: Any) -> Values:
        dtype = array.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return self.column(array.categories.array.take(array.codes))
        if isinstance(dtype, pd.IntervalDtype):
            return self._objects([{"left": one.left, "right": one.right} for one in array])
        if isinstance(dtype, pd.PeriodDtype) or dtype.kind in "Mm":
            spell = _time_speller(array)
            return self.converted(array.asi8.tolist(), lambda n: {"S": spell(n)}, self.null)
        if dtype.kind == "f":
            floats = array.to_numpy(dtype.numpy_dtype)
            # Python would widen a 32-bit 0.1 to 0.10000000149.
            cells = floats.tolist() if floats.dtype == float else floats
            return self.from_floats(self.converted(cells, _float, self.null))
        return self._objects(array.to_numpy(object).tolist())

    def _objects(self, cells: list[Any]) -> Values:
        values = [{"S": cell} if type(cell) is str else self._object(cell) for cell in cells]
        values = values if self.null is None else without_null(values, self.null)
        for value, cell in zip(values, cells, strict=True):
            _note_floats(value or NULL, cell, self.casts)
        return values

    def _object(self, cell: Any) -> Value | None:
        try:
            return _value(cell, 1)
        except BadRecordError as error:
            self.found_bad = True
            return BadValue(ascii(cell), str(error))

    def _from_arrow(self, array: Any) -> Values:
        # These are imported here, since a frame with no such column needs no pyarrow.
        import pyarrow as pa

        from dynaferry.formats.arrow.foreign_values import Converter

        converter = Converter((), self.null, in_frame=True)
        converter.casts = self.casts
        values = converter.column(pa.field("", array.type), array, array)
        self.found_bad |= converter.found_bad
        return values


def _value(cell: Any, depth: int) -> Value | None:
    """Convert a cell. What is missing inside a list or a dict becomes NULL, as from Arrow."""
    if stands_for_missing(cell):
        return None if depth == 1 else NULL
    with suppress(BadRecordError):
        return from_plain(cell, depth)
    cell = from_array(cell) if isinstance(cell, np.ndarray) else cell
    if depth < MAX_DEPTH and isinstance(cell, list | tuple):
        return {"L": [_value(inner, depth + 1) for inner in cell]}
    if depth < MAX_DEPTH and isinstance(cell, dict) and set(map(type, cell)) == {str}:
        return {"M": {name: _value(inner, depth + 1) for name, inner in cell.items()}}
    return from_plain(cell, depth)


def _note_floats(value: Value, cell: Any, casts: Casts) -> None:
    """Tell `casts` of each number in a cell's value that was a float."""
    if "N" in value and isinstance(cell, float):
        casts.from_float(value)
    elif "L" in value and isinstance(cell, list | np.ndarray):
        for member, inner in zip(value["L"], cell, strict=False):
            _note_floats(member, inner, casts)
    elif "M" in value and isinstance(cell, dict):
        for name, member in value["M"].items():
            _note_floats(member, cell.get(name), casts)


def _holds_plain_cells(array: Any) -> bool:
    """Return whether the column's cells keep their meaning as Python objects."""
    dtype = array.dtype
    if pd.api.types.is_object_dtype(dtype):
        return True
    return dtype.kind in "biu" and not _is_arrow(array)


def _is_nested_arrow(array: Any) -> bool:
    """Return whether it is a nested Arrow column, whose depth the fast path would not check."""
    return _is_arrow(array) and array.dtype.pyarrow_dtype.num_fields > 0


def _is_arrow(array: Any) -> bool:
    return isinstance(array.dtype, pd.ArrowDtype)


def _float(cell: Any) -> Value:
    """Convert a float without `.0`, since pandas makes floats of whole numbers that have gaps."""
    return {"N": canonical(str(cell))}


def _time_speller(array: Any) -> Callable[[int], str]:
    if isinstance(array.dtype, pd.PeriodDtype):
        return times.period_speller(array.freqstr)
    nanos = times.NANOS_IN[array.unit]
    if array.dtype.kind == "m":
        return lambda count: times.duration(count * nanos)
    zone = array.tz
    return lambda count: times.timestamp(count * nanos, zone)
