"""Building a pandas frame that holds every value exactly. This module imports pandas."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from dynaferry.base.errors import StoppedError, quoted
from dynaferry.formats.writing import in_column_order
from dynaferry.model.codec.to_plain import plain_items

# pandas marks an empty cell with NaN. That is unambiguous, because no item holds a float.
_ABSENT = float("nan")
# A frame is refused once its empty cells exceed both this total and this number for each value.
_MOST_EMPTY_CELLS = 50_000_000
_MOST_EMPTY_PER_VALUE = 20
_TEXT = "str" if int(pd.__version__.partition(".")[0]) >= 3 else "string"


def frame_of(blocks: deque[list[bytes]], key_names: Sequence[str], leading: Sequence[str]) -> Any:
    """Build a frame from the blocks, and empty `blocks` so that the items are not held twice."""
    builder = FrameBuilder()
    while blocks:
        builder.add(plain_items(blocks.popleft()))
    return builder.frame(key_names, leading)


class FrameBuilder:
    """Gathers plain items by column."""

    def __init__(self) -> None:
        self._columns: dict[str, list[Any]] = {}
        self._rows = self._values = 0

    def add(self, items: list[dict[str, Any]]) -> None:
        names = dict.fromkeys(chain.from_iterable(items))
        new = [name for name in names if name not in self._columns]
        self._values += sum(map(len, items))
        self._check_size(self._rows + len(items), new)
        for name in new:
            self._columns[name] = [_ABSENT] * self._rows
        for name, column in self._columns.items():
            if name in names:
                column += [item.get(name, _ABSENT) for item in items]
            else:
                column += [_ABSENT] * len(items)
        self._rows += len(items)

    def frame(self, key_names: Sequence[str], leading: Sequence[str] = ()) -> Any:
        columns = self._columns if self._rows else {name: [] for name in key_names}
        names = in_column_order(columns, leading)
        return pd.DataFrame({name: _series(columns.pop(name)) for name in names}, copy=False)

    def _check_size(self, rows: int, new: list[str]) -> None:
        names = [*self._columns, *new]
        empty = rows * len(names) - self._values
        if empty > max(_MOST_EMPTY_CELLS, _MOST_EMPTY_PER_VALUE * self._values):
            raise StoppedError(
                f"The first {rows:,} items have {len(names):,} different attributes, such as "
                f"{quoted(names[-1])}, so their frame would have {empty:,} empty cells. No frame "
                "was made. Choose columns with select=, or loop over the items."
            )


def _series(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    whole = float not in kinds
    kinds.discard(float)
    if kinds == {str}:
        return pd.Series(values, dtype=_TEXT)
    if kinds == {bool}:
        return pd.Series(values, dtype="bool" if whole else "boolean")
    if kinds == {Decimal} and (integers := _integers(values)) is not None:
        # pandas makes floats of an int64 column as soon as it has a gap, as after pd.concat.
        if whole and integers.min() >= -(2**53) and integers.max() <= 2**53:
            return pd.Series(integers)
        absent = np.array([value is _ABSENT for value in values])
        return pd.Series(pd.arrays.IntegerArray(integers, absent))
    return pd.Series(np.fromiter(values, dtype=object, count=len(values)), dtype=object)


def _integers(values: list[Any]) -> Any:
    """Return the values as int64, with 0 for absent ones, or `None` if any does not fit."""
    if all(value is _ABSENT or value == value.to_integral_value() for value in values):
        with suppress(OverflowError):
            return np.array([0 if one is _ABSENT else int(one) for one in values], dtype=np.int64)
    return None
