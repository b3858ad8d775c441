"""The fast path from rows to encoded items. It gives what `OwnTable.item_in` gives."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.connectors.sql_tables.columns import Column
from dynaferry.connectors.sql_tables.connection import Row
from dynaferry.model.codec.from_plain import item_of_record

_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_texts = msgspec.json.Decoder(list[str]).decode


def plain_items(columns: Sequence[Column], rows: list[Row]) -> list[bytes | None]:
    """Return the item of each row, or `None` for one that needs the general path.

    Each row has a cell for each column, and then its overflow.
    """
    keys = sum(bool(one.key) for one in columns)
    readers = [
        (one.attribute, (_KEYS if one.key else _CELLS).get(one.kind, _refuse)) for one in columns
    ]

    def item_in(row: Row) -> bytes | None:
        if row[-1] is not None or None in row[:keys]:
            return None
        try:
            record = {
                name: cell if read is None else read(cell)
                for (name, read), cell in zip(readers, row, strict=False)
                if cell is not None
            }
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            return None
        return item_of_record(record)

    return list(map(item_in, rows))


def _refuse(cell: Any) -> Any:
    raise TypeError


def _number(cell: Any) -> Any:
    if type(cell) is not Decimal:
        return cell if type(cell) in (int, float) else _refuse(cell)
    # MySQL pads each number to 30 places.
    text = f"{cell:f}"
    return Decimal(text.rstrip("0")) if "." in text else cell


def _key_number(cell: Any) -> Decimal:
    given = cell.decode() if type(cell) is bytes else cell
    number = Decimal(given)
    # `Decimal` also reads text that is not a number, such as `1_0`.
    if type(given) is str and str(number) != given:
        raise ValueError
    return number


def _text_set(cell: Any) -> Any:
    members = _decode_texts(str.encode(cell))
    unique = set(members)
    return unique if members and len(unique) == len(members) else members


# A cell is taken as it is where this is `None`.
_Read = Callable[[Any], Any] | None
_KEYS: dict[str, _Read] = {
    "text": lambda cell: cell if type(cell) is str else bytes.decode(cell),
    "number": _key_number,
    "binary": lambda cell: cell if type(cell) is bytes else _refuse(cell),
}
_CELLS: dict[str, _Read] = {
    "text": None,
    "number": _number,
    "boolean": lambda cell: bool(cell) if cell in (0, 1) else cell,
    "binary": None,
    "json": lambda cell: _decode_json(str.encode(cell)),
    "text set": _text_set,
}
