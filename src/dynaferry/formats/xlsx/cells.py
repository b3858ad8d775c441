"""The values of a sheet's cells."""

import re
import shlex
from datetime import datetime, timedelta

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.formats.reading import Input
from dynaferry.formats.xlsx.sheets import Cell, Row
from dynaferry.model.batches import Unreadable
from dynaferry.model.dates import iso_duration
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value, from_plain

with needs_extra("excel", "Reading .xlsx"):
    from openpyxl.styles.numbers import is_datetime

# This matches a piece of a number format: a zero, which stands for a digit, or literal text that is
# quoted, escaped or bare.
_PIECE = re.compile(r'"([^"]*)"|\\(.)|([-() ])|0')
_PADDING = re.compile(f"(?:{_PIECE.pattern})+")


class RowReader:
    """Turns the rows under one header into records."""

    def __init__(self, names: tuple[str, ...], source: Input) -> None:
        self._source = source
        self._as_text = {name for name in names if name.casefold() in source.uses.as_text}
        self._unused = {
            name for name in source.uses.left_out(names) if name.casefold() not in source.expected
        }
        self._noted: set[str] = set()

    def record(self, row: Row, names: tuple[str, ...]) -> Cells | Unreadable:
        cells: dict[str, Value | None] = dict.fromkeys(filter(None, names))
        faults = []
        for name, cell in zip(names, row, strict=False):
            if not name or name in self._unused or self._is_empty(name, cell):
                continue
            try:
                cells[name] = self._value(name, cell)
            except BadRecordError as error:
                faults.append(str(error))
                # No type has this tag, so the reject cannot be loaded until it is fixed.
                cells[name] = {"ERROR": str(cell.value)}
        return Unreadable(faults[0], "typed-row", cells) if faults else cells

    def _is_empty(self, name: str, cell: Cell) -> bool:
        if cell.value is None or str(cell.value) in ("", self._source.format.null):
            return True
        # A heading that is merged downwards is not a value.
        return cell.merged and str(cell.value).strip() == name

    def _value(self, name: str, cell: Cell) -> Value:
        if cell.fault:
            raise BadRecordError(cell.fault)
        value = cell.value
        if isinstance(value, timedelta):
            return {"S": iso_duration(value)}
        if isinstance(value, datetime) and value.time() == datetime.min.time():
            value = value.date() if is_datetime(cell.number_format.lower()) == "date" else value
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
            value = int(value)
        if type(value) is int and (shown := _padded(value, cell.number_format)):
            if name in self._as_text:
                return {"S": shown}
            if shown != str(value):
                self._note(name, shown, value)
        return from_plain(value)

    def _note(self, name: str, shown: str, value: int) -> None:
        if name not in self._noted:
            self._noted.add(name)
            self._source.notes.append(
                f"{self._source.name}: {quoted(name)} shows {shown}, and is read as the number "
                f"{value}. To keep it as shown, give --type {shlex.quote(f'{name}:S')}."
            )


def _padded(number: int, number_format: str) -> str | None:
    """Return the number as a format such as 000-00-0000 shows it, or `None` for other formats."""
    if number < 0 or not _PADDING.fullmatch(number_format):
        return None
    pieces = ["".join(groups) or None for groups in _PIECE.findall(number_format)]
    places = pieces.count(None)
    if places < 2:
        return None
    digits = str(number).zfill(places)
    # The first place takes the digits that the format has no room for.
    first = len(digits) - places + 1
    filling = iter([digits[:first], *digits[first:]])
    return "".join(piece or next(filling) for piece in pieces)
