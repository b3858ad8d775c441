"""The legend, by which a row that dynaferry wrote says what its cells mean.

A schema's metadata is lost in pandas, Polars and DuckDB, and Arrow keeps it for rows that it never
described. So each row carries its own legend, in its overflow cell. This module needs no pyarrow.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

from dynaferry.base.errors import BadRecordError
from dynaferry.formats.arrow.columns import Column
from dynaferry.model.casts import text_of
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value

Row = dict[str, Value | None]
# The key of a `TableLegend` in the `attrs` of a frame that pandas has read from our Parquet.
PANDAS_KEY = "dynaferry"

_NULL: Value = {"NULL": True}
_JSON = Column("", "", "JSON")


class Meaning(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the name and the type of a column, a field or an element leave unsaid."""

    attribute: str | None = None
    # `N` and `JSON` are held as text, and sets as lists. In an `M`, a null field is absent.
    kind: Literal["N", "JSON", "SS", "NS", "BS", "M"] | None = None
    # The type that its cells were written with, unless that is text or binary.
    held: Literal["N", "BOOL", "L", "M"] | None = None
    # Its numbers were written as floats.
    double: bool = False
    # These four are as in a `Column`.
    null_is_value: bool = False
    inexact: bool = False
    places: int = 0
    long: bool = False
    fields: dict[str, "Meaning"] = {}
    element: "Meaning | None" = None

    def value(self, cell: Value | None) -> Value | None:
        """Convert a cell that was read by its type. An edited cell of another type stays."""
        if cell is None or cell == _NULL:
            return _NULL if self.null_is_value else None
        if self.kind == "M" and "M" in cell:
            fields = _attributes(cell["M"], self.fields)
            return {"M": {name: value for name, value in fields.items() if value}}
        if self.element and self.kind is None and "L" in cell:
            return {"L": [self.element.value(member) or _NULL for member in cell["L"]]}
        if self.kind in ("SS", "NS", "BS") and "L" in cell:
            tag = self.kind[0]
            if all(tag in member for member in cell["L"]):
                return {self.kind: [member[tag] for member in cell["L"]]}
        if self.kind in ("N", "JSON") and "S" in cell:
            with suppress(BadRecordError, ValueError, RecursionError):
                return {"N": canonical(cell["S"])} if self.kind == "N" else _JSON.value(cell["S"])
        return cell

    def of_any_type(self) -> "Meaning":
        """Leave out what it says of the type that its cells were written with."""
        fields = {name: one.of_any_type() for name, one in self.fields.items()}
        element = self.element and self.element.of_any_type()
        return replace(
            self, held=None, double=False, places=0, long=False, fields=fields, element=element
        )


_PLAIN = Meaning()


class Legend(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to make an item of one row's cells."""

    # The row was made by `read`, and does not come from a file.
    from_read: bool = False
    # By name, the columns that mean more than their names and types say.
    columns: dict[str, Meaning] = {}
    # The attribute that each Hive folder's name stands for, and the exact values of those.
    folders: dict[str, str] = {}
    constants: Item = {}
    # The folders whose names cannot hold their values, so that a query sees null for them.
    nameless: tuple[str, ...] = ()
    # In an Iceberg table, this is the highest id that a field had when the row was written.
    last_field: int = 0

    def attributes(self, cells: Row) -> Row:
        row = _attributes(cells, self.columns)
        for folder, attribute in self.folders.items():
            cell, exact = row.pop(folder, None), self.constants.get(attribute)
            if cell:
                is_edited = not (exact and _is_read_from(cell, text_of(exact)))
            else:
                # A file that is read without its folders has no such column at all.
                is_edited = folder in cells and folder not in self.nameless
            row[attribute] = row.get(attribute) or (cell if is_edited else exact)
        others = (name for name in self.constants if name not in self.folders.values())
        return row | {name: self.constants[name] for name in others if not row.get(name)}

    def has_column(self, attribute: str) -> bool:
        """Say whether an attribute of the overflow was written with a column of its own."""
        return any(attribute == (one.attribute or name) for name, one in self.columns.items())

    def for_added_rows(self) -> "Legend":
        """Keep what holds for any row under these columns: their names, sets and maps."""
        columns = {
            name: replace(
                one.of_any_type(),
                null_is_value=False,
                kind=None if one.kind in ("N", "JSON") else one.kind,
            )
            for name, one in self.columns.items()
        }
        return Legend(columns={name: one for name, one in columns.items() if one != _PLAIN})


class TableLegend(msgspec.Struct):
    """The legend that a table's metadata has, for when its overflow column has been left out."""

    legend: Legend
    # How many rows it was made for, or 0 if those never had an overflow column.
    rows: int


def need_legend(columns: Iterable[Column]) -> bool:
    """Say whether the columns' names and types leave anything unsaid that their rows need.

    A list needs a legend, or it could be taken for another table's set.
    """
    return any(
        one.held == "L" or one.long or one.of_any_type() != _PLAIN for one in map(_meaning, columns)
    )


def meanings(columns: Iterable[Column]) -> dict[str, Meaning]:
    """Describe, by name, each column that is more than plain text or binary."""
    described = {column.name: _meaning(column) for column in columns}
    return {name: meaning for name, meaning in described.items() if meaning != _PLAIN}


def _meaning(column: Column) -> Meaning:
    is_hidden = column.kind in ("JSON", "SS", "NS", "BS", "M") or (
        column.kind == "N" and column.stored_as == "text"
    )
    # A null element is NULL in any list.
    element = replace(_meaning(column.element), null_is_value=False) if column.element else _PLAIN
    is_set = column.kind in ("SS", "NS", "BS")
    if column.kind == "NS":
        element = _meaning(
            Column("", "", "N", stored_as=column.stored_as, places=column.places, long=column.long)
        )
    has_own_type = column.kind in ("N", "BOOL", "L", "M") and column.stored_as != "text"
    held = "L" if is_set else column.kind if has_own_type else None
    return Meaning(
        attribute=None if column.attribute == column.name else column.attribute,
        kind=column.kind if is_hidden else None,  # type: ignore[arg-type]
        null_is_value=column.null_is_value,
        inexact=column.inexact,
        held=held,  # type: ignore[arg-type]
        double=column.stored_as == "double",
        places=0 if is_set else column.places,
        long=column.long and not is_set,
        fields=meanings(column.fields),
        element=None if element == _PLAIN else element,
    )


def _attributes(cells: Row, described: dict[str, Meaning]) -> Row:
    row: Row = {}
    for name, cell in cells.items():
        meaning = described.get(name, _PLAIN)
        attribute, value = meaning.attribute or name, meaning.value(cell)
        # If two columns give one attribute, the user has added the one that has its very name.
        if not row.get(attribute) or (value and attribute == name):
            row[attribute] = value
    return row


def _is_read_from(cell: Value, folder: str) -> bool:
    """Say whether a tool that guesses the types of Hive folders could have made this cell."""
    text = text_of(cell)
    if text == (folder.lower() if "BOOL" in cell else folder):
        return True
    parse: Callable[[str], object] = Decimal if "N" in cell else datetime.fromisoformat
    with suppress(ValueError, ArithmeticError):
        return parse(text) == parse(folder)
    return False
