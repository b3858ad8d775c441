"""The console's older download, whose header gives each column's type, as in `qty (N)`."""

import re
from collections.abc import Sequence

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.batches import Unreadable
from dynaferry.model.casts import cast_to
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value, in_attribute

# The form of such a row in a rejects file.
CONSOLE_ROW = "console-row"
_TYPED = re.compile(r"(.+) \(([SNB]S?|BOOL|NULL|M|L)\)", re.DOTALL)
_CASTS = {tag: cast_to(tag) for tag in ("S", "N", "B", "BOOL", "SS", "NS", "BS")}
_CASTS |= dict.fromkeys("ML", cast_to("dynamodb-json"))


def is_console_header(names: Sequence[str], is_quoted: bool) -> bool:
    """Return whether every name ends in a type, as the console writes them.

    The console quotes its names. Without quotes, `Force (N)` alone may well be in newtons.
    """
    return all(map(_TYPED.fullmatch, names)) and (
        is_quoted or any(name.endswith("(S)") for name in names)
    )


class ConsoleColumns:
    """Turns rows into typed cells. An attribute has a column for each type that it comes in."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        matches = ((name, _TYPED.fullmatch(name)) for name in names)
        self._columns = [(m[1], m[2]) if m else (name, "S") for name, m in matches]
        self.attributes = tuple(dict.fromkeys(name for name, _ in self._columns))

    def record(self, row: list[str] | Unreadable) -> Cells | Unreadable:
        if isinstance(row, Unreadable):
            return Unreadable(row.reason, row.form, {**row.content, "console": True})
        cells: dict[str, Value | None] = dict.fromkeys(self.attributes)
        for (name, tag), text in zip(self._columns, row, strict=True):
            try:
                if text and cells[name]:
                    raise BadRecordError("it has a value in two columns")
                cells[name] = _value(text, tag) if text else cells[name]
            except BadRecordError as error:
                content = dict(zip(self._names, row, strict=True))
                return Unreadable(str(in_attribute(name, error)), CONSOLE_ROW, content)
        return cells


def _value(text: str, tag: str) -> Value:
    if tag == "NULL" and text.strip().lower() in ("true", "null"):
        return {"NULL": True}
    if tag in ("SS", "NS", "BS") and (braced := re.fullmatch(r"\s*\{(.*)\}\s*", text, re.DOTALL)):
        members = braced[1].strip()
        text = f"[{members}]" if members[:1] in ('"', "") else members
    value = _CASTS.get(tag, _CASTS["S"])({"S": text})
    if tag not in value:
        raise BadRecordError(f"{quoted(text)} is not of its column's type, {tag}")
    return value
