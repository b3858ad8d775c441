"""The overflow column. Its exact values count only where nobody has edited their cells.

A cell is an item in DynamoDB JSON. The row's legend comes first in it, under the empty name, which
no attribute can have. Before version 3 of the layout there was no legend.
"""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.formats.arrow.columns import in_name_order
from dynaferry.formats.arrow.legend import Legend
from dynaferry.formats.arrow.observed import SCALE
from dynaferry.model.limits import check_values
from dynaferry.model.values import Item, Value, plain_json

_NULL: Value = {"NULL": True}
_ROUNDING = Decimal(1).scaleb(-SCALE) / 2
LEGEND_START = '{"":'
READ_LEGEND_START = '{"":{"from_read":true'
_members_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def cell_start(legend: Legend) -> str:
    """Give the text with which every overflow cell of this legend starts."""
    return LEGEND_START + msgspec.json.encode(legend).decode()


def overflow_cell(start: str, exact: Item | None) -> str:
    return f"{start},{msgspec.json.encode(exact).decode()[1:]}" if exact else start + "}"


def overflow_of(cell: object) -> tuple[Legend | None, Item]:
    """Give a cell's legend and exact values. Raise `BadRecordError` unless dynaferry wrote it."""
    if not cell:
        return None, {}
    try:
        members = _members_of(cell)  # type: ignore[arg-type]
        legend = _legend_of(bytes(members.pop(""))) if "" in members else None
        item = {name: msgspec.json.decode(raw, type=Value) for name, raw in members.items()}
    except (msgspec.DecodeError, TypeError):
        raise BadRecordError("it is not DynamoDB JSON") from None
    check_values(item)
    return legend, item


@lru_cache(maxsize=64)
def _legend_of(text: bytes) -> Legend:
    legend = msgspec.json.decode(text, type=Legend)
    check_values(legend.constants)
    return legend


def stands_for(cell: Value | None, exact: Value | None) -> bool:
    """Return whether the cell holds the nearest value to `exact` that its column could hold."""
    if (exact or _NULL) == _NULL or (cell or _NULL) == _NULL:
        return (exact or _NULL) == (cell or _NULL)
    assert cell is not None
    assert exact is not None
    ((tag, content),), ((cell_tag, held),) = exact.items(), cell.items()
    if isinstance(held, str):
        # The double that is nearest to the largest number is too large to be read as one.
        is_number = tag == "N" and cell_tag in ("N", "unreadable")
        if held == content or (is_number and _is_nearest(held, content)):
            return True
        return held == plain_json(in_name_order(exact))
    if isinstance(held, Mapping):
        return tag == "M" and _has_the_fields(held, content)
    if isinstance(held, list):
        if not isinstance(content, list):
            return False
        ours, theirs = _members(cell_tag, held), _members(tag, content)
        return len(ours) == len(theirs) and all(map(stands_for, ours, theirs))
    return bool(held == content)


def _has_the_fields(cells: Mapping[str, Value], exact: Item) -> bool:
    if exact.keys() <= cells.keys() or cells.keys() <= exact.keys():
        return all(stands_for(cells.get(name), exact.get(name)) for name in {*cells, *exact})
    # Some fields have had to take other names, so only their values can be matched.
    held = [cell for cell in cells.values() if cell != _NULL]
    return all(any(stands_for(cell, value) for value in exact.values()) for cell in held)


def _members(tag: str, content: list[Any]) -> list[Value]:
    return content if tag == "L" else [{tag[0]: member} for member in content]


def _is_nearest(cell: str, exact: str) -> bool:
    try:
        ours, theirs = Decimal(cell), Decimal(exact)
    except InvalidOperation:
        return False
    return abs(ours - theirs) <= _ROUNDING or float(ours) == float(theirs)
