"""Judging from the rows beneath it whether a row holds column names or values."""

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

Row = Sequence[str]

_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "\\n", "-"})
_VALUE = re.compile(
    r"(?P<year>(?:19|20)[0-9]{2})"
    r"|(?P<number>[-+$€£]{0,2}[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?)"
    r"|(?P<date>[0-9]{1,4}[-/][0-9]{1,2}[-/][0-9]{1,4}(?:[T ].*)?)"
    r"|(?P<address>[^@\s]+@[^@\s]+\.\w+|https?://\S+)"
    r"|(?P<uuid>[0-9a-fA-F-]{32,})"
)
_CASES = str.maketrans(ascii_lowercase + ascii_uppercase, "a" * 26 + "A" * 26)


def _kind(cell: str) -> str:
    """Classify a cell as a year, number, date, address or UUID. Plain words give an empty string.

    Other text with digits gives its pattern, such as `user-0`.
    """
    text = cell.strip()[:100]
    if value := _VALUE.fullmatch(text):
        return str(value.lastgroup)
    pattern, digits = re.subn(r"[0-9]+", "0", text)
    return pattern if digits else ""


def _is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def _column(rows: Sequence[Row], at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and not _is_missing(row[at])]


def _majority_kind(cells: Sequence[str]) -> str:
    kinds = Counter(map(_kind, cells)).most_common(1)
    return kinds[0][0] if kinds and kinds[0][1] * 2 > len(cells) else ""


def has_value(row: Row) -> bool:
    """Return whether any cell is a value. A year does not count, as it often names a column."""
    values = (_VALUE.fullmatch(cell.strip()[:100]) for cell in row)
    return any(value and value.lastgroup != "year" for value in values)


def heads_values(row: Row, below: Sequence[Row], above: Sequence[Row] = ()) -> bool:
    """Return whether a cell stands over values that are unlike it and the cells above it."""
    for at, cell in enumerate(row):
        kind = "" if _is_missing(cell) else _majority_kind(_column(below, at))
        if kind and kind not in map(_kind, [cell, *_column(above, at)]):
            return True
    return False


def looks_like_data(row: Row, below: Sequence[Row]) -> bool:
    """Return whether the row has a value like those beneath it, and no word above values."""
    names = [cell for cell in row if cell]
    # pandas numbers the columns that have no names.
    if len(row) > 1 and names == [str(number) for number in range(len(names))]:
        return False
    if not below:
        return has_value(row)
    kinds = [
        (_kind(cell), _majority_kind(_column(below, at)))
        for at, cell in enumerate(row)
        if not _is_missing(cell)
    ]
    if any(majority and not own for own, majority in kinds):
        return False
    return any(own and own == majority for own, majority in kinds) or _is_codes(row, below)


def _is_codes(row: Row, below: Sequence[Row]) -> bool:
    """Return whether every row has one pattern of upper and lower case, as `a,US` and `b,DE` do."""
    outline, *others = ([cell.translate(_CASES) for cell in one] for one in (row, *below))
    return len(row) > 1 and "AA" in "".join(outline) and all(one == outline for one in others)
