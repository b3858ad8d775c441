"""The table's schema as `Column`s, and the fields that new attributes add to it.

A field is known by its id, so another engine may rename it, or add fields of its own.
"""

import math
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace
from pyiceberg.schema import Schema
from pyiceberg.types import (
    BinaryType,
    BooleanType,
    DecimalType,
    DoubleType,
    IcebergType,
    ListType,
    NestedField,
    StringType,
    StructType,
)

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.iceberg.records import Meanings, Record
from dynaferry.formats.arrow.choice import MAX_COLUMNS, MAX_NODES, Choice, sql_name, unique_name
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.observed import MAX_FIELDS, SCALE, ObservedItems
from dynaferry.model.numbers import MAX_DIGITS

# A table is created with only this field, so that every other type is chosen from all the items.
OVERFLOW_ID = 1
NEW_SCHEMA = Schema(NestedField(OVERFLOW_ID, OVERFLOW, StringType(), required=False))


def own_schema(schema: Schema, meanings: Meanings, table: str) -> Schema:
    """Return the fields that hold attributes, and then the overflow. Refuse a dropped field."""
    ids = schema.field_ids
    for id in (id for id in (*meanings, OVERFLOW_ID) if id not in ids):
        what = f"that held {quoted(meanings[id][0])}" if id in meanings else OVERFLOW
        raise DynaferryError(
            f"The column {what} has been dropped from {table}, so its rows are no longer whole "
            "items. Drop the table and copy it again. To leave an attribute out, give --drop."
        )

    def own(kind: IcebergType) -> IcebergType:
        if isinstance(kind, ListType):
            return _list_of(kind.element_id, own(kind.element_type))
        if isinstance(kind, StructType):
            return StructType(*own_fields(kind))
        return kind

    def own_fields(struct: StructType) -> list[NestedField]:
        kept = (field for field in struct.fields if field.field_id in meanings)
        return [_field(field.field_id, field.name, own(field.field_type)) for field in kept]

    return Schema(*own_fields(schema.as_struct()), _field(OVERFLOW_ID, OVERFLOW, StringType()))


def columns_of(struct: StructType, meanings: Meanings, last: float = math.inf) -> list[Column]:
    """Return the columns as they were when no field had a higher id than `last`."""

    def column(field: NestedField) -> Column:
        (attribute, kind), held = meanings[field.field_id], field.field_type
        if isinstance(held, StructType):
            fields = tuple(columns_of(held, meanings, last))
            return Column(field.name, attribute, kind, fields=fields)
        if isinstance(held, ListType) and kind == "L":
            element = replace(column(held.element_field), name="", null_is_value=True)
            return Column(field.name, attribute, kind, element=element)
        held = held.element_type if isinstance(held, ListType) else held
        if isinstance(held, DecimalType):
            return Column(field.name, attribute, kind, scale=held.scale)
        if kind in ("N", "NS"):
            as_double = isinstance(held, DoubleType)
            return Column(field.name, attribute, kind, stored_as="double" if as_double else "text")
        return Column(field.name, attribute, kind)

    return [column(f) for f in struct.fields if f.field_id in meanings and f.field_id <= last]


def grown(
    schema: Schema, last_id: int, record: Record, observed: ObservedItems
) -> tuple[list[NestedField], Meanings]:
    """Return the schema's fields with those that the observed items need, and all meanings."""
    leading = list(dict.fromkeys([*record.keys.names, *record.partition_by]))
    chosen = filter(None, map(_typed, Choice(sql_names=True).columns(observed, leading)))
    wanted = {column.attribute: column for column in chosen}
    for name in leading:
        kind = record.keys.types.get(name, "S")
        column = wanted.get(name) or Column(sql_name(name), name, kind, scale=SCALE)
        # Only a plain value can name a partition.
        is_nested = column.kind in ("M", "L", "SS", "NS", "BS")
        wanted[name] = Column(column.name, name, "JSON") if is_nested else column
    columns = [wanted[name] for name in dict.fromkeys([*leading, *wanted])]
    growth = _Growth(dict(record.meanings), last_id)
    fields = growth.fields(schema.fields, columns, MAX_COLUMNS)
    return sorted(fields, key=lambda field: field.field_id == OVERFLOW_ID), growth.meanings


def _typed(column: Column) -> Column | None:
    """Leave out what has been only NULL or an empty list, since a type can never be changed."""
    if column.element:
        element = _typed(column.element)
        return element and replace(column, element=element)
    if column.fields:
        fields = tuple(filter(None, map(_typed, column.fields)))
        return replace(column, fields=fields) if fields else None
    return None if column.untyped else column


class _Growth:
    def __init__(self, meanings: Meanings, last_id: int) -> None:
        self.meanings, self._ids = meanings, count(last_id + 1)

    def fields(
        self, present: Sequence[NestedField], wanted: Sequence[Column], most: int
    ) -> list[NestedField]:
        fields = {field.field_id: field for field in present}
        held = {self.meanings[id][0]: id for id in fields if id in self.meanings}
        taken = {field.name.lower() for field in present}
        for column in wanted:
            if id := held.get(column.attribute):
                kind = self._widened(fields[id].field_type, id, column)
                fields[id] = fields[id].model_copy(update={"field_type": kind})
            elif len(fields) <= most and len(self.meanings) < MAX_NODES:
                id = self._new_id(column)
                fields[id] = _field(id, unique_name(column.name, taken), self._type_of(column))
        return list(fields.values())

    def _widened(self, held: IcebergType, id: int, column: Column) -> IcebergType:
        if isinstance(held, StructType) and column.kind == "M":
            return StructType(*self.fields(held.fields, column.fields, MAX_FIELDS))
        if isinstance(held, ListType) and column.element and self.meanings[id][1] == "L":
            element = self._widened(held.element_type, held.element_id, column.element)
            return _list_of(held.element_id, element)
        return held

    def _new_id(self, column: Column) -> int:
        id = next(self._ids)
        self.meanings[id] = column.attribute, column.kind
        return id

    def _type_of(self, column: Column) -> IcebergType:
        if column.kind in ("S", "JSON") or column.stored_as == "text":
            return StringType()
        if column.kind == "M":
            fields = [(self._new_id(one), one.name, self._type_of(one)) for one in column.fields]
            return StructType(*(_field(*field) for field in fields))
        if column.kind in ("L", "SS", "NS", "BS"):
            element = column.element or replace(column, attribute="", kind=column.kind[0])
            return _list_of(self._new_id(element), self._type_of(element))
        if column.kind == "N":
            return DoubleType() if column.stored_as else DecimalType(MAX_DIGITS, column.scale or 0)
        return BinaryType() if column.kind == "B" else BooleanType()


def _field(id: int, name: str, kind: IcebergType) -> NestedField:
    return NestedField(id, name, kind, required=False)


def _list_of(id: int, element: IcebergType) -> ListType:
    return ListType(id, element, element_required=False)
