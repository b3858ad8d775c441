"""The metadata in an Arrow schema that says how its rows become items again."""

from typing import Any

import msgspec
from msgspec.structs import replace

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.legend import PANDAS_KEY, Legend, TableLegend, meanings
from dynaferry.model.numbers import MAX_DIGITS
from dynaferry.model.values import Item

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa

VERSION = 3
METADATA_KEY = b"dynaferry"


class Layout(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The columns and constants of a table that dynaferry wrote.

    A row's item is made of the `constants`, then its columns' values, then its overflow, and the
    later wins. Arrow keeps this metadata when tables are put together, so it holds only for rows
    that have its legend.
    """

    version: int
    columns: list[Column]
    # The attributes that the names of its Hive folders stand for.
    constants: Item = {}
    # The attribute that each of those names stands for.
    folders: dict[str, str] = {}
    # The folders whose names cannot hold their values.
    nameless: tuple[str, ...] = ()
    # The job that wrote it read only part of a table.
    partial: bool = False
    # How many rows the whole run or table has. It is 0 if they have no overflow column.
    rows: int = 0
    from_read: bool = False
    # Digests of the table that the items came from and of their shaping, and when the job began.
    table: str | None = None
    shape: str | None = None
    began: float = 0

    @property
    def has_legends(self) -> bool:
        return self.version >= 3

    def legend(self) -> Legend:
        columns = meanings(self.columns)
        return Legend(self.from_read, columns, self.folders, self.constants, self.nameless)

    def schema(self, overflow: bool = True) -> Any:
        fields = [(column.name, arrow_type(column)) for column in self.columns]
        fields += [(OVERFLOW, pa.string())] * overflow
        metadata = {METADATA_KEY: msgspec.json.encode(self)}
        if not self.from_read:
            # pandas keeps only this key of a file's metadata. It copies text faster than dicts.
            text = msgspec.json.encode(TableLegend(self.legend(), self.rows)).decode()
            metadata[b"PANDAS_ATTRS"] = msgspec.json.encode({PANDAS_KEY: text})
        return pa.schema(fields, metadata=metadata)


class _Versioned(msgspec.Struct):
    version: int


def stored_layout(schema: Any, name: str) -> Layout | None:
    """Read the schema's layout, if dynaferry made it. `name` is for messages."""
    text = (schema.metadata or {}).get(METADATA_KEY)
    if text is None:
        return None
    if msgspec.json.decode(text, type=_Versioned).version > VERSION:
        raise DynaferryError(f"{name} was written by a newer dynaferry. Upgrade to read it.")
    layout = msgspec.json.decode(text, type=Layout)
    layout.columns = list(map(_upgraded, layout.columns))
    return layout


def is_intact(layout: Layout, schema: Any) -> bool:
    """Return whether the schema still has the layout's columns and types.

    Arrow keeps the metadata when someone adds a column or gives it another type.
    """
    names = [column.name for column in layout.columns]
    # Only a legend can say whether a float may have rounded a number.
    floats = "float" if layout.has_legends else "number"
    return schema.names in (names, [*names, OVERFLOW]) and all(
        _form(field.type, floats) == _form(arrow_type(column), floats)
        for field, column in zip(schema, layout.columns, strict=False)
    )


def _form(kind: Any, floats: str) -> object:
    """Describe a type so that all of Arrow's ways to hold one kind of value compare equal."""
    if pa.types.is_dictionary(kind):
        return _form(kind.value_type, floats)
    if pa.types.is_struct(kind):
        return [(field.name, _form(field.type, floats)) for field in kind]
    if kind.num_fields:
        return ("list", _form(kind.field(0).type, floats))
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_float64(kind):
        return floats
    return str(kind).removeprefix("large_").removesuffix("_view")


def _upgraded(column: Column) -> Column:
    """Convert the kinds that version 1 of the layout had for lists of text and of numbers."""
    if column.kind not in ("LS", "LN"):
        return column
    element = replace(column, name="", attribute="", kind=column.kind[1], null_is_value=True)
    return Column(column.name, column.attribute, "L", element=element)


def arrow_type(column: Column, numbers: Any = None) -> Any:
    """Return the column's Arrow type. `numbers`, if given, replaces every numeric type in it."""
    if column.stored_as == "text" or column.kind in ("S", "JSON"):
        return pa.string()
    if column.kind == "M":
        return pa.struct([(field.name, arrow_type(field, numbers)) for field in column.fields])
    if column.element:
        return pa.list_(arrow_type(column.element, numbers))
    if column.kind in ("SS", "NS", "BS"):
        return pa.list_(arrow_type(replace(column, kind=column.kind[0]), numbers))
    if column.kind != "N":
        return pa.binary() if column.kind == "B" else pa.bool_()
    if numbers or column.stored_as:
        return numbers or pa.float64()
    return pa.int64() if column.scale is None else pa.decimal128(MAX_DIGITS, column.scale)
