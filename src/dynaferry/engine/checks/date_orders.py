"""Choosing one order of day and month for each column of `--type COL:epoch`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.model.casts import EPOCH_IN_ORDER, text_of
from dynaferry.model.dates import Order, order_of
from dynaferry.model.shaper import Shaper, without_empty
from dynaferry.model.templates import parse_path


def with_date_orders(info: SourceInfo, shape: Shape) -> Shape:
    """Return the shape with a fixed date order for each `epoch` column.

    The first records decide, so that every worker and every resumed run uses the same order.
    """
    # A table's first items change from run to run.
    if shape.date_format or info.table:
        return shape
    settled = {
        name: _type_of(name, info, shape)
        for name, kind in shape.types.items()
        if kind.lower() == "epoch"
    }
    return replace(shape, types={**shape.types, **settled})


def _type_of(name: str, info: SourceInfo, shape: Shape) -> str:
    if info.of_rejects:
        histories = info.evidence.samples[0].histories
        recorded = (histories[0].types or {}).get(name, "") if histories else ""
        return recorded if recorded in EPOCH_IN_ORDER.values() else "epoch"
    orders = Counter(filter(None, map(order_of, _first_texts(name, info, shape))))
    return EPOCH_IN_ORDER[max(orders, key=orders.__getitem__, default=Order.YEAR_FIRST)]


def _first_texts(name: str, info: SourceInfo, shape: Shape) -> Iterator[str]:
    shaper = Shaper(shape, None)
    template = shaper.sets[parse_path(name)] if name in shaper.set_types else None
    for cells in (cells for sample in info.evidence.samples for cells in sample.cells()):
        if template:
            with suppress(BadRecordError):
                yield template.fill(without_empty(cells)).strip()
        elif value := cells.get(name):
            yield text_of(value).strip()
