"""Finding the header row of a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.formats.reading import MAX_COLUMNS, Input, empty_input, wrong_encoding
from dynaferry.formats.tabular.cell_kinds import Row, has_value, heads_values, looks_like_data
from dynaferry.model.batches import Omissions

# This is how many rows `find_header` needs to see.
HEAD_ROWS = 60
# This is how many rows may stand above a header that has none of the job's columns.
_TITLE_ROWS = 20
_INDEX = "index"
_COMMON_NAME = re.compile(r"(?:.*[ _])?(?:id|name)", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_AMOUNT = re.compile(r"\W{0,3}[0-9][0-9.,' ]*\W{0,3}")


@dataclass(frozen=True)
class Header:
    """The columns of a file. A column with no name has the name `""`."""

    names: tuple[str, ...]
    # This is the index, among the file's first rows, of the row after the header.
    start: int
    # The first column has no name, and only counts the rows.
    counts_rows: bool = False

    def first_cell(self, row: Row) -> int:
        """Return the index at which the row's data starts, which is after any row number."""
        return int(self.counts_rows and bool(row) and row[0].isdigit())


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def names_expected(row: Row, expected: frozenset[str]) -> bool:
    return any(cell.strip().casefold() in expected and not has_value([cell]) for cell in row)


def ignore_rows(rows: Iterable[Row], source: Input) -> None:
    if count := sum(1 for row in rows if filled(row)):
        source.omit(Omissions(rows=count))


def find_header(
    rows: Sequence[Row], lines: Sequence[int], source: Input, marked: bool = False
) -> Header:
    """Find the header among a file's first rows, whose line numbers are `lines`.

    `marked` says that the file itself marks its first row as column names.
    """
    at = header_index(rows, lines, source, marked)
    if at is None:
        return Header(_given_names(next(filter(filled, rows)), source), 0)
    if any(map(filled, rows[:at])):
        ignore_rows(rows[:at], source)
        source.notes.append(
            f"{source.name}: the header is row {lines[at]}; the rows above it were taken for a "
            "title (--skip-rows decides otherwise)."
        )
    header = Header(column_names(rows[at], lines[at], source), at + 1)
    return _with_index(header, [row for row in rows[at + 1 :] if filled(row)], source)


def header_index(
    rows: Sequence[Row], lines: Sequence[int], source: Input, marked: bool = False
) -> int | None:
    """Return the index of the header row, or `None` if `--columns` gives the names."""
    used = [index for index, row in enumerate(rows) if filled(row)]
    if not used:
        raise empty_input(source)
    if source.format.columns:
        return None
    if source.format.skip_rows is not None:
        return used[0]
    head = _FirstRows([rows[i] for i in used], [lines[i] for i in used], used, source)
    return used[head.header(marked)]


class _FirstRows:
    """The first rows that are not blank. `places` are their indexes with the blank rows counted."""

    def __init__(self, rows: list[Row], lines: list[int], places: list[int], source: Input) -> None:
        self._rows, self._lines, self._places, self._source = rows, lines, places, source
        self._sizes = list(map(filled, rows))
        # pandas and R leave the first name out.
        if not rows[0][0].strip() and filled(rows[0][1:2]) and any(row[0] for row in rows[1:]):
            self._sizes[0] += 1

    def header(self, marked: bool) -> int:
        rows = self._rows
        at = self._under_a_title()
        if at is None and not marked:
            at = self._under_rows_as_wide()
            if at is None and not self._named(0) and looks_like_data(rows[0], rows[1:]):
                raise DynaferryError(
                    f"{self._source.name}: {self._shown(0)} looks like data, not a header. Name "
                    "the columns with --columns A,B,…, or if it is the header, give --skip-rows "
                    f"{self._lines[0] - 1}."
                )
        return at or 0

    def _under_a_title(self) -> int | None:
        """Return the header's index, if it is wider than every row above it."""
        rows, sizes = self._rows, self._sizes
        wider = [at for at in range(1, len(rows)) if sizes[at] > max(sizes[:at])]
        named = [at for at in wider if self._named(at)]
        if named and (not self._named(0) or self._starts_table(named[0])):
            return named[0]
        if self._named(0):
            return None
        for at in reversed(wider):
            row, below = rows[at], rows[at + 1 :]
            if at > _TITLE_ROWS or not self._starts_table(at) or looks_like_data(row, below):
                continue
            has_common_name = any(_COMMON_NAME.fullmatch(cell.strip()) for cell in row)
            likely = has_common_name or self._after_gap(at) or heads_values(row, below, rows[1:at])
            if likely and not self._ends_table(at):
                return at
            if likely or at <= len(below):
                raise self._ambiguous_header(at)
        return None

    def _ends_table(self, at: int) -> bool:
        """Return whether this could be a row with a stray delimiter, in a table above it."""
        first, widths = self._rows[0], set(self._sizes[:at])
        if self._after_gap(at) or has_value(first) or len(widths) > 1 or widths == {1}:
            return False
        return at > 1 or any(cell.strip().casefold() in ("id", "name") for cell in first)

    def _starts_table(self, at: int) -> bool:
        """Return whether most rows from this one on are wider than those above it."""
        rows, sizes = self._rows, self._sizes
        # The rows below count their empty cells too, unless the rows above are padded with them.
        if max(map(len, rows[:at])) < len(rows[at]):
            sizes = list(map(len, rows))
        widest = max(sizes[:at])
        return sum(size > widest for size in sizes[at:]) * 2 > len(sizes[at:])

    def _under_rows_as_wide(self) -> int | None:
        """Return the header's index, if comments or pairs such as `Account,123` come before it."""
        rows = self._rows
        starts_with_value = has_value(rows[0])
        others = [at for at in range(1, min(len(rows), _TITLE_ROWS + 1)) if self._may_start(at)]
        if named := [at for at in others if self._named(at)]:
            if starts_with_value or not self._named(0):
                return named[0]
            raise self._ambiguous_header(named[0])
        if self._named(0):
            return None
        for at in reversed(others):
            row, below = rows[at], rows[at + 1 :]
            if heads_values(row, below, rows[1:at]) and not looks_like_data(row, below):
                if starts_with_value and self._after_gap(at):
                    return at
                raise self._ambiguous_header(at)
        apart = [at for at in others if self._after_gap(at)]
        if starts_with_value and apart:
            raise self._ambiguous_header(apart[0])
        return None

    def _may_start(self, at: int) -> bool:
        """Return whether a row of words could be the header, although it is not the first row.

        It could if it follows a blank row, comments or a first row with a value, or if it is the
        first row to have `id`.
        """
        first, row = self._rows[0], self._rows[at]
        if row == first or row[0].startswith("#") or has_value(row):
            return False
        commented = all(above[0].startswith("#") for above in self._rows[:at])
        if _has_id(row) and not any(map(_has_id, self._rows[:at])):
            return True
        return self._after_gap(at) or commented or (at == 1 and has_value(first))

    def _named(self, at: int) -> bool:
        return names_expected(self._rows[at], self._source.expected)

    def _after_gap(self, at: int) -> bool:
        return self._places[at] > self._places[at - 1] + 1

    def _shown(self, at: int) -> str:
        cells = [cell.strip() for cell in self._rows[at] if cell.strip()]
        return f"row {self._lines[at]} ({quoted(', '.join(cells))})"

    def _ambiguous_header(self, at: int) -> DynaferryError:
        first = f"--skip-rows {self._lines[0] - 1}"
        if len(self._rows[0]) == 1 and self._source.format_name == "csv":
            first += " (with --delimiter tab, if each line is one cell)"
        return DynaferryError(
            f"{self._source.name}: the header could be {self._shown(0)} or {self._shown(at)}. Give "
            f"{first} for the first, or --skip-rows {self._lines[at] - 1} for the second."
        )


def _has_id(row: Row) -> bool:
    return "id" in map(str.strip, row)


def _given_names(first_row: Row, source: Input) -> tuple[str, ...]:
    names = tuple(name.strip() for name in source.format.columns)
    if not all(names) or len(set(names)) < len(names):
        raise DynaferryError(
            f"--columns {quoted(','.join(names))} must give each column a name of its own. Leave "
            "a column out with --drop."
        )
    cells = [cell.strip().casefold() for cell in first_row if cell.strip()]
    if source.format.skip_rows is None and cells == [name.casefold() for name in names]:
        raise DynaferryError(
            f"{source.name} starts with the names in --columns. Give --skip-rows 1 to skip "
            "that row, or --skip-rows 0 if it is data."
        )
    return names


def _with_index(header: Header, rows: Sequence[Row], source: Input) -> Header:
    """Name or leave out the unnamed column of row numbers or labels that pandas and R write."""
    labels = [row[0].strip() for row in rows]
    if not header.names or header.names[0] or filled(labels) * 2 <= len(labels):
        return header
    name = _INDEX
    while name in header.names:
        name += "_"
    counts = any(labels == [str(n + first) for n in range(len(labels))] for first in (0, 1))
    if counts and name not in source.expected and not source.uses.left_out((name,)):
        source.omit(Omissions(columns=frozenset({name})))
        source.notes.append(
            f"{source.name}: the first column has no name, and at its start it counts the rows, so "
            f"it is left out. --type {name}:N keeps it."
        )
        return Header(header.names, header.start, counts_rows=True)
    source.notes.append(
        f"{source.name}: the first column has no name, and is read as {quoted(name)}. "
        f"--rename {name}=NAME names it, and --drop {name} leaves it out."
    )
    return Header((name, *header.names[1:]), header.start)


def column_names(header: Row, line: int, source: Input) -> tuple[str, ...]:
    """Return the header's names, without empty columns at the end. An unnamed column is `""`."""
    if len(header) > MAX_COLUMNS:
        raise DynaferryError(f"{source.name} has over {MAX_COLUMNS:,} columns, which is the limit.")
    names = [cell.strip().removeprefix("\ufeff") for cell in header]
    if any("\0" in name for name in names):
        raise wrong_encoding(source)
    while names and not names[-1]:
        names.pop()
    for name, count in Counter(names).items():
        if name and count > 1:
            raise DynaferryError(
                f"{source.name}, line {line}: the header names {quoted(name)} {count} times. "
                "Rename those columns, or give --skip-rows if the header is further down."
            )
    return tuple(names)


def is_totals_row(cells: Row) -> bool:
    """Return whether the row has the label of a total, and otherwise only amounts."""
    label, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(rest and _TOTAL.fullmatch(label)) and all(map(_AMOUNT.fullmatch, rest))


def row_mismatch(cells: Row, names: Sequence[str]) -> str | None:
    """Return the reason why a row does not fit under the header, or `None` if it fits."""
    if len(cells) < len(names) or filled(cells[len(names) :]):
        return f"the row has {len(cells)} cells and the header has {len(names)}"
    for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        if not name and cell.strip():
            return f"column {number} has a value but no name in the header"
    return None
