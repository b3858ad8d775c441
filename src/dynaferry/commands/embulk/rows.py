"""Turning one batch of records into another."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.model.batches import Batch, BatchOf, Unreadable
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value, in_attribute

_PLACING = {one.name for one in fields(BatchOf)} - {"records", "unreadable", "columns"}


def rows_of(batch: Batch) -> list[Cells | Unreadable]:
    cells = batch.cells()
    return [batch.unreadable.get(index) or next(cells) for index in range(batch.count)]


def placing_of(batch: Batch) -> dict[str, Any]:
    """The fields that say where its records are in the source."""
    return {name: getattr(batch, name) for name in _PLACING}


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
            # Under a tag that is none of DynamoDB's, so that it is refused again unless someone
            # mends it.
            typed[name] = {"unreadable": value}
    return Unreadable(str(failure), "typed-row", typed) if failure else typed
