"""How an attribute is held in a column, and the general path between a value and its cell."""

import json
from decimal import Context, Decimal
from typing import Any, Literal

import msgspec

from dynaferry.model.numbers import MAX_DIGITS, canonical
from dynaferry.model.values import Value, from_base64, from_plain, plain_json, to_base64

# The last column. It has a row's legend, and the attributes that no column holds exactly.
OVERFLOW = "dynaferry_overflow"
# Any number of this many digits comes back from a 64-bit float.
FLOAT_DIGITS = 15

_WIDE = Context(prec=2 * MAX_DIGITS)
_NULL: Value = {"NULL": True}


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column, a field of a struct, or the elements of a list.

    `kind` is a DynamoDB tag, or `JSON` for nesting that has no steady form.
    """

    name: str
    attribute: str
    kind: str
    # Digits after the point, for decimals. Without it or `stored_as`, numbers are 64-bit integers.
    scale: int | None = None
    # "text" is for values of several types, of which only those of `kind` are exact.
    stored_as: Literal["double", "text"] | None = None
    # A null cell stands for NULL, and not for an absent attribute. This is always so in a list.
    null_is_value: bool = False
    # No value has shown its type, so it is text by default.
    untyped: bool = False
    # A cell may hold only the nearest value, with the exact one in the overflow.
    inexact: bool = False
    # The most digits that a cell needs after the point, and whether a float could round a cell.
    places: int = 0
    long: bool = False
    fields: tuple["Column", ...] = ()
    element: "Column | None" = None

    def cell(self, value: Value | None) -> tuple[Any, bool]:
        """Return the nearest cell that this column can hold, and whether it is exact.

        It is exact if `value()` gives the same value back. Numbers are text, for Arrow to convert.
        """
        if value is None:
            return None, not self.null_is_value
        ((tag, content),) = value.items()
        if tag == "NULL":
            return None, self.null_is_value
        if self.kind == "JSON":
            return plain_json(in_name_order(value)), _survives_json(value)
        if self.stored_as == "text" or self.kind == "S":
            text = content if isinstance(content, str) else plain_json(in_name_order(value))
            return text, tag == self.kind
        if tag != self.kind:
            return None, False
        match tag:
            case "N":
                return self._number(content)
            case "B":
                return from_base64(content), True
            case "BS":
                return list(map(from_base64, content)), True
            case "NS":
                cells, exact = _together(list(map(self._number, content)))
                return None if None in cells else cells, exact
            case "L":
                assert self.element is not None
                return _together(list(map(self.element.cell, content)))
            case "M":
                cells, exact = _together([f.cell(content.get(f.attribute)) for f in self.fields])
                held = sum(field.attribute in content for field in self.fields)
                names = (field.name for field in self.fields)
                return dict(zip(names, cells, strict=True)), exact and held == len(content)
        return content, True

    def value(self, cell: Any) -> Value | None:
        """Convert a cell as Arrow's `to_pylist` gives it. Return `None` for an absent attribute."""
        if cell is None:
            return _NULL if self.null_is_value else None
        if self.kind == "JSON":
            return from_plain(json.loads(cell, parse_float=Decimal))
        if self.kind == "M":
            members = ((field.attribute, field.value(cell[field.name])) for field in self.fields)
            return {"M": {name: value for name, value in members if value is not None}}
        if self.element:
            return {"L": list(map(self.element.value, cell))}
        return {self.kind: list(map(_text, cell)) if isinstance(cell, list) else _text(cell)}

    def _number(self, text: str) -> tuple[str | None, bool]:
        text = canonical(text)
        if self.stored_as == "double":
            return text, Decimal(repr(float(text))) == Decimal(text)
        scale = self.scale or 0
        exact = len(text.partition(".")[2]) <= scale
        if not exact:
            text = f"{Decimal(text).quantize(Decimal(1).scaleb(-scale), context=_WIDE):f}"
        fits = len(text.lstrip("-").partition(".")[0]) <= MAX_DIGITS - scale
        return (text, exact) if fits else (None, False)


def in_name_order(value: Value) -> Value:
    """Sort the value's maps by name, so that equal values give equal JSON on either path."""
    if "M" in value:
        return {"M": {name: in_name_order(value["M"][name]) for name in sorted(value["M"])}}
    return {"L": list(map(in_name_order, value["L"]))} if "L" in value else value


def _together(cells: list[tuple[Any, bool]]) -> tuple[list[Any], bool]:
    return [cell for cell, _ in cells], all(exact for _, exact in cells)


def _text(cell: Any) -> Any:
    if isinstance(cell, str | bool):
        return cell
    return to_base64(cell) if isinstance(cell, bytes) else canonical(str(cell))


def _survives_json(value: Value) -> bool:
    if "M" in value:
        return all(map(_survives_json, value["M"].values()))
    if "L" in value:
        return all(map(_survives_json, value["L"]))
    return "S" in value or "N" in value or "BOOL" in value or "NULL" in value
