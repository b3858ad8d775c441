"""Converting a column's cells to values, and columns of values to rows. It needs no pyarrow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.formats.arrow.changed_types import Casts
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.legend import Legend, Row
from dynaferry.formats.arrow.overflow import overflow_of, stands_for
from dynaferry.model.batches import EncodedCells, Items, Unreadable
from dynaferry.model.limits import check_values
from dynaferry.model.numbers import canonical
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value

NULL: Value = {"NULL": True}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
# How DuckDB stores an infinite date or timestamp.
_INFINITE = {
    sign * (2**bits - 1): text
    for bits in (31, 63)
    for sign, text in ((1, "infinity"), (-1, "-infinity"))
}

Values = list[Value | None]
# A record that is bytes is a valid encoded item, as in `EncodedCells`.
Record = bytes | Cells | Unreadable


class BadValue(dict[str, Any]):
    """Stands in for a value that DynamoDB cannot hold.

    It is not a valid value itself, so its reject does not load until someone has fixed it.
    """

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(unreadable=text)
        self.reason = reason


class CellConverter:
    """Converts the cells of one batch. `null` is the text of `--null`. A frame's NaN is empty."""

    def __init__(self, null: str | None, in_frame: bool) -> None:
        self.null = null
        self.in_frame = in_frame
        self.found_bad = False
        self.casts = Casts()

    def converted(
        self, cells: Iterable[Any], convert: Callable[[Any], Value], null: str | None
    ) -> Values:
        values: Values = []
        for cell in cells:
            try:
                values.append(None if cell is None else convert(cell))
            except (BadRecordError, OverflowError, ValueError):
                values.append(self._unstorable(cell, null))
        return values if null is None else without_null(values, null)

    def from_floats(self, values: Values) -> Values:
        return [self.casts.from_float(one) if one and "N" in one else one for one in values]

    def bad(self, text: str, reason: str) -> Value:
        self.found_bad = True
        return BadValue(text, f"{quoted(text)} {reason}")

    def rows(
        self, columns: Mapping[str, Values], count: int, legend: Legend | None = None
    ) -> list[Cells | Unreadable]:
        """Turn columns of values into rows. `legend` is for rows that have none of their own."""
        cells = zip(*columns.values(), strict=True) if columns else [()] * count
        rows = [dict(zip(columns, row, strict=False)) for row in cells]
        if legend or OVERFLOW in columns:
            rows = [self._restored(row, legend) for row in rows]
        return [judged(row, "typed-row") for row in rows] if self.found_bad else list(rows)

    def _restored(self, cells: Row, fallback: Legend | None) -> Row:
        """Give a row its attributes' names, types and exact values from its overflow cell."""
        cell = cells.pop(OVERFLOW, None)
        text = next(iter(cell.values())) if cell and cell != NULL else None
        advice = "to load the other cells as they are, drop that column"
        try:
            own, exact = overflow_of(text)
        except BadRecordError as error:
            return cells | {OVERFLOW: self.bad(str(text), f"is no overflow, as {error}; {advice}")}
        legend = own or fallback
        row = (
            legend.attributes(self.casts.checked(cells, legend.columns, self.bad))
            if legend
            else cells
        )
        for name, value in exact.items():
            if name in row and stands_for(row[name], value):
                row[name] = value
            elif row.get(name):
                continue
            elif own is None:
                reason = f"has {quoted(name)}, whose cell is gone or empty; {advice}"
                row[OVERFLOW] = self.bad(str(text), reason)
            elif not own.has_column(name):
                row[name] = value
            elif name not in row and (renamed := _holder_of(value, row)):
                row[renamed] = self.bad(
                    name, "was its name when it was written; rename it with Shape(rename=...)"
                )
        return row

    def _unstorable(self, cell: Any, null: str | None) -> Value | None:
        if isinstance(cell, bytes):
            return self.bad(cell.decode(errors="backslashreplace"), "is not UTF-8 text")
        if isinstance(cell, int):
            text, reason = _INFINITE.get(cell, str(cell)), "is outside the calendar or the clock"
        else:
            text, reason = _NOT_FINITE.get(str(cell), str(cell)), "is no number in DynamoDB"
        if null is not None and null.casefold() == text.casefold():
            return None
        if self.in_frame:
            advice = f"to leave it out, load the frame again with Format(null={text!r})"
            return None if text == "NaN" else self.bad(text, f"{reason}; {advice}")
        option = f"--null={text}" if text.startswith("-") else f"--null {text}"
        return self.bad(text, f"{reason}; to leave it out, load the Parquet again with {option}")


def _holder_of(exact: Value, row: Row) -> str | None:
    """Find the cell that has only the nearest value to an exact one whose column is gone."""
    holders = (
        name for name, cell in row.items() if cell not in (None, exact) and stands_for(cell, exact)
    )
    return next(holders, None)


def encoded_batch(
    records: Sequence[Any], columns: tuple[str, ...] | None, has_legends: bool = False
) -> Items:
    """Make a batch. Rows with legends name their own attributes, which may not be the `columns`."""
    plain = [name for name in columns or () if name != OVERFLOW]
    if has_legends and records:
        names = (record if isinstance(record, dict) else plain for record in records)
        columns = tuple(dict.fromkeys(chain.from_iterable(names)))
    batch = Items.of(records, columns=columns)
    batch.records = EncodedCells(batch.records, plain)
    return batch


def without_null(values: Values, null: str) -> Values:
    """Replace each value that `--null` names with `None`, or with NULL inside a list or a map."""
    empty = [{"S": null}]
    with suppress(BadRecordError):
        empty.append({"N": canonical(null)})

    def kept(value: Value) -> Value | None:
        if "L" in value:
            return {"L": [kept(inner) or NULL for inner in value["L"]]}
        if "M" in value:
            return {"M": {name: kept(inner) or NULL for name, inner in value["M"].items()}}
        spelled_once = {"N": canonical(value["N"])} if "N" in value else value
        return None if spelled_once in empty else value

    return [value and kept(value) for value in values]


def judged(row: Cells, form: str) -> Cells | Unreadable:
    """Return the row, or a reject if it holds a `BadValue`."""
    for name, value in row.items():
        if bad := first_bad(value):
            return Unreadable(f"{quoted(name)}: {bad.reason}", form, row)
    return row


def first_bad(value: Value | None) -> BadValue | None:
    if value is None or isinstance(value, BadValue):
        return value
    inner = value["M"].values() if "M" in value else value.get("L", ())
    return next(filter(None, map(first_bad, inner)), None)


def are_names(names: Sequence[str]) -> bool:
    """Return whether one item can have all of these attributes."""
    try:
        check_values(dict.fromkeys(names, NULL))
    except BadRecordError:
        return False
    return len(set(names)) == len(names)
