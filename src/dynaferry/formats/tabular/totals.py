"""Judging whether the last row of a table is the total of the rows above it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from dynaferry.formats.tabular.cell_kinds import Row
from dynaferry.formats.tabular.headers import is_totals_row
from dynaferry.model.casts import SWAP_MARKS

_MOST_CHARACTERS = 8 << 20
_AMOUNT = re.compile(r"(\W{0,3}?)([0-9]*\.?[0-9]+(?:e-?[0-9]+)?)\W{0,3}")
_GROUP_MARKS = str.maketrans("", "", ",' \xa0\u202f")


class Totals:
    """Keeps a table's text, in order to add it up if its last row has the label of a total.

    Adding up while reading would slow every load. If the sums cannot be known, as in a long file,
    the label alone decides. A total becomes a reject, so a wrong guess loses nothing.
    """

    def __init__(self) -> None:
        # For each batch, this holds the cells of each column joined into one string.
        self._batches: list[list[str]] = []
        self._size = 0
        self._whole = True

    def add(self, columns: Iterable[Sequence[str]], whole: bool = True) -> None:
        """Add the next rows, given by column. They are not `whole` if some could not be read."""
        if self._whole:
            self._batches.append(["\0".join(cells) for cells in columns])
            self._size += sum(map(len, self._batches[-1]))
        self._whole = self._whole and whole and self._size <= _MOST_CHARACTERS
        if not self._whole:
            self._batches.clear()

    def add_rows(self, rows: Iterable[Row]) -> None:
        self.add(zip_longest(*rows, fillvalue=""))

    def is_total(self, row: Row) -> bool:
        """Return whether the row, which must be the last that was added, totals the others."""
        if not is_totals_row(row):
            return False
        label, *amounts = (at for at, cell in enumerate(row) if cell.strip())
        if not self._whole or "\0subtotal" in self._column(label).casefold():
            return True
        columns = list(map(self._column, amounts))
        others = [column for column in columns if not _ends_in(sum, column)]
        return len(others) < len(columns) and all(
            column.rstrip().endswith("%") or _ends_in(_mean, column) for column in others
        )

    def _column(self, at: int) -> str:
        return "\0".join(batch[at] for batch in self._batches if at < len(batch))


def _mean(amounts: list[float]) -> float:
    return math.fsum(amounts) / len(amounts)


def _ends_in(result: Callable[[list[float]], float], column: str) -> bool:
    return any(_ends_with_point(result, text) for text in (column, column.translate(SWAP_MARKS)))


def _ends_with_point(result: Callable[[list[float]], float], column: str) -> bool:
    *cells, last = map(_AMOUNT.fullmatch, column.translate(_GROUP_MARKS).split("\0"))
    amounts = [_amount(cell) for cell in cells if cell]
    if not (last and amounts):
        return False
    # A sheet shows each amount rounded, and adds up the exact ones.
    places = len(last[2].partition(".")[2])
    is_count = not places and last[0].lstrip("-").isdigit()
    rounding = 0.5 * 10**-places * (1 if is_count else len(amounts) + 1)
    return math.isclose(result(amounts), _amount(last), rel_tol=1e-12, abs_tol=rounding)


def _amount(cell: re.Match[str]) -> float:
    return -float(cell[2]) if set(cell[1]) & set("-−(") else float(cell[2])  # noqa: RUF001
