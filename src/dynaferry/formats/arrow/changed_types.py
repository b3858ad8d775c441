"""Finding cells whose type another tool may have changed without being asked.

pandas makes floats of whole numbers that have a gap among them, DuckDB gives it decimals as floats,
and a concatenation makes text of a column whose types differ. This module needs no pyarrow.
"""

import math
import re
from collections.abc import Callable, Mapping

from dynaferry.formats.arrow.columns import FLOAT_DIGITS
from dynaferry.formats.arrow.legend import Meaning, Row
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Value

# Makes what stands in for a cell, from its text and the reason.
Bad = Callable[[str, str], Value]

# For each type that was written: what messages call it, and the form that it has as text.
_AS_TEXT = {
    "N": ("a number", re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")),
    "BOOL": ("a boolean", re.compile(r"true|false|1|0", re.IGNORECASE)),
    "M": ("a map", re.compile(r"\{.*\}", re.DOTALL)),
    "L": ("a list or a set", re.compile(r"\[.*\]", re.DOTALL)),
}
_ROUNDED = (
    "is a float, which may have rounded the number that was written; copy from the Parquet's path, "
    "or make the frame with dynaferry.read(SOURCE).to_pandas()"
)


class Casts:
    """Checks the cells of one batch. Its caller tells it which numbers were floats."""

    def __init__(self) -> None:
        # A value must stay a plain dict, so these are known by identity.
        self._floats: dict[int, Value] = {}

    def from_float(self, value: Value) -> Value:
        self._floats[id(value)] = value
        return value

    def checked(
        self, cells: Mapping[str, Value | None], described: Mapping[str, Meaning], bad: Bad
    ) -> Row:
        """Replace each cell that a change of type may have made into another value."""
        return {
            name: self._checked(cell, described[name], bad) if cell and name in described else cell
            for name, cell in cells.items()
        }

    def _checked(self, cell: Value, meaning: Meaning, bad: Bad) -> Value:
        if "M" in cell:
            return {"M": self.checked(cell["M"], meaning.fields, bad)}
        if "L" in cell:
            element = meaning.element
            return (
                {"L": [self._checked(one, element, bad) for one in cell["L"]]} if element else cell
            )
        if id(cell) in self._floats and meaning.held == "N" and not meaning.double:
            return _number(cell, meaning, bad)
        text = cell.get("S", cell.get("N") if meaning.held == "BOOL" else None)
        if meaning.held and text:
            what, form = _AS_TEXT[meaning.held]
            if form.fullmatch(text):
                return bad(
                    text,
                    f"was {what} when it was written, and concatenation can change its type; "
                    "copy each source by itself, and change a type with Shape(types=...)",
                )
        return cell


def _number(cell: Value, meaning: Meaning, bad: Bad) -> Value:
    number = float(cell["N"])
    exact_below = 10 ** (FLOAT_DIGITS - meaning.places) if meaning.places else 2**53
    if abs(number) >= exact_below:
        return bad(cell["N"], _ROUNDED) if meaning.long else cell
    # A tool's conversion of a decimal can miss the nearest float by a step or two.
    nearest = round(number, meaning.places)
    is_near = abs(nearest - number) <= 2 * math.ulp(number)
    return {"N": canonical(repr(nearest))} if is_near else cell
