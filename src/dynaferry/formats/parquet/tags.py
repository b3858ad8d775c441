"""Parquet whose structs hold DynamoDB's type tags, as when Athena or DuckDB rewrites an export."""

from collections.abc import Iterator
from typing import Any

import msgspec

from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.layout import stored_layout
from dynaferry.formats.batcher import JsonRecord, batch_per_part, items_or_events
from dynaferry.formats.json import emr
from dynaferry.formats.json.records import TYPED, parse_record
from dynaferry.model.batches import Batch
from dynaferry.model.values import TAGS

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow as pa


def holds_tagged_items(schema: Any, origin: str) -> bool:
    """Say whether every column, or every member of a sole `Item` column, is a struct of tags."""
    kinds = schema.types
    if _is_wrapped(schema):
        item = kinds[0]
        kinds = [item.item_type] if pa.types.is_map(item) else [field.type for field in item]
    if not all(map(_is_tagged, kinds)) or stored_layout(schema, origin):
        return False
    # Clothing sizes such as S, M and L share their names with tags, but real tags do not all hold
    # numbers.
    members = [field.type for kind in kinds for field in kind]
    return not all(pa.types.is_integer(one) or pa.types.is_floating(one) for one in members)


def tagged_batches(schema: Any, parts: Iterator[Any], origin: str) -> Iterator[Batch]:
    def records(part: Any) -> list[JsonRecord]:
        rows = part.to_pylist(maps_as_pydicts="strict")
        if _is_wrapped(schema):
            rows = [row[schema.names[0]] or None for row in rows]
        # Athena and Glue write the tags in lower case.
        texts = (msgspec.json.encode({"Item": emr.retagged(row)}) for row in rows)
        return [parse_record(text, TYPED) for text in texts]

    return batch_per_part(
        map(records, parts), lambda some: items_or_events(some, checked=True), origin
    )


def _is_wrapped(schema: Any) -> bool:
    if [name.lower() for name in schema.names] != ["item"]:
        return False
    return bool(pa.types.is_struct(schema.types[0]) or pa.types.is_map(schema.types[0]))


def _is_tagged(kind: Any) -> bool:
    return pa.types.is_struct(kind) and all(field.name.upper() in TAGS for field in kind)
