"""Turning one batch of records into another."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.model.batches import Batch, BatchOf, Unreadable
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value, in_attribute

_POSITION_FIELDS = {one.name for one in fields(BatchOf)} - {"records", "unreadable", "columns"}


def rows_of(batch: Batch) -> list[Cells | Unreadable]:
    cells = batch.cells()
    return [batch.unreadable.get(index) or next(cells) for index in range(batch.count)]


def position_fields(batch: Batch) -> dict[str, Any]:
    """Return the fields of the batch that say where its records are in the source."""
    return {name: getattr(batch, name) for name in _POSITION_FIELDS}


def typed_row(
    cells: Cells, converters: Mapping[str, Callable[[Value], Value]]
) -> Cells | Unreadable:
    typed: dict[str, Value | None] = {}
    failure = None
    for name, convert in converters.items():
        value = cells.get(name)
        try:
            typed[name] = None if value is None or "NULL" in value else convert(value)
        except BadRecordError as error:
            failure = failure or in_attribute(name, error)
            # No DynamoDB type has this tag, so the reject cannot be loaded until it is fixed.
            typed[name] = {"unreadable": value}
    return Unreadable(str(failure), "typed-row", typed) if failure else typed
