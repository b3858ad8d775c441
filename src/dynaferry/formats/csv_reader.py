"""Reading CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

from dynaferry.errors import DynaferryError, quoted
from dynaferry.formats.headers import (
    HEAD_ROWS,
    TOTALS,
    column_names,
    filled,
    find_header,
    is_totals_row,
    misfit,
    names_expected,
)
from dynaferry.formats.reading import MAX_RECORD_BYTES, Input, Meter, metered_text
from dynaferry.records import BATCH_BYTES, BATCH_RECORDS, Batch, Unreadable

_DELIMITERS = ",;\t|"
_EXCEL_ROWS = 1_048_576


def parse_delimiter(given: str | None) -> str | None:
    delimiter = "\t" if given in ("tab", "\\t") else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise DynaferryError(f"--delimiter {quoted(given)} must be one character, or 'tab'.")
    return delimiter


def read_csv(source: Input, usual: str = ",") -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    with metered_text(source, newline="") as (text, meter):
        skipped = sum(1 for _ in islice(text, source.format.skip_rows or 0))
        head = text.readlines(1 << 16)
        delimiter = parse_delimiter(source.format.delimiter)
        if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', head[0], re.IGNORECASE)):
            delimiter, head[0] = delimiter or declared[1], "\n"
        delimiter = delimiter or _choose_delimiter(head, usual, source.expected)
        header = find_header(_first_rows(head, delimiter), source)
        dialect = {"delimiter": delimiter, "skipinitialspace": _is_spaced(head, delimiter, header)}
        yield from _batches(source, _Lines(head, text), dialect, header, skipped, meter)


def _first_rows(head: list[str], delimiter: str) -> list[list[str]]:
    return list(islice(csv.reader(head, delimiter=delimiter), HEAD_ROWS))


def _is_spaced(head: list[str], delimiter: str, header: int) -> bool:
    """Whether a space follows every delimiter, the header's too, and so belongs to no cell."""
    later_cells = [cell for row in _first_rows(head, delimiter)[header:] for cell in row[1:] if cell]
    return delimiter != " " and bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def _choose_delimiter(head: list[str], usual: str, expected: frozenset[str]) -> str:
    def score(delimiter: str) -> tuple[Any, ...]:
        rows = [row for row in _first_rows(head, delimiter) if filled(row)]
        header = next((row for row in rows if names_expected(row, expected)), None)
        widths = Counter(map(len, rows))
        width = len(header) if header else max(widths, key=lambda w: (widths[w], w), default=0)
        agreeing = widths[width] / len(rows) if width > 1 else 0
        return bool(header), agreeing if header or agreeing >= 0.5 else 0, delimiter == usual, width

    return max(_DELIMITERS, key=score)


class _Lines:
    """The file's lines, of which the latest are kept so that a bad one can be quoted."""

    def __init__(self, head: list[str], text: TextIO) -> None:
        self._block, self._before, self._text = head, 0, text

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        while self._block:
            yield self._block
            following = self._text.readlines(1 << 16)
            if not following:
                return
            self._before, self._block = self._before + len(self._block), following

    def recent(self, number: int) -> str:
        return self._block[number - self._before - 1].rstrip("\r\n")


def _batches(
    source: Input, lines: _Lines, dialect: dict[str, Any], header_at: int, skipped: int, meter: Meter
) -> Iterator[Batch]:
    reader = csv.reader(lines, **dialect, strict=True)
    try:
        header = next(islice(reader, header_at, None))
    except csv.Error:
        raise _open_quote(source, skipped + header_at + 1) from None
    names = column_names(header, skipped + reader.line_num, source)
    columns = tuple(filter(None, names))
    # With an unnamed column, every row needs the closer look.
    width = len(names) if names == columns else -1
    rows: list[Any] = []
    numbers: list[int] = []
    first, ended = skipped + 1, reader.line_num
    while True:
        try:
            for row in reader:
                if not row:
                    ended += 1
                    continue
                record: Any = row
                if len(row) != width or not row[0].strip() or row == header:
                    record = _odd_row(row, names, header)
                if record is not None:
                    # Only now, so that the last row is still at hand when the file ends.
                    if len(rows) >= BATCH_RECORDS or (rows and meter.pending > BATCH_BYTES):
                        yield Batch(rows, origin=source.name, lines=numbers, columns=columns)
                        rows, numbers, meter.pending = [], [], 0
                    rows.append(record)
                    numbers.append(first + ended)
                elif ended < _EXCEL_ROWS:
                    # Excel can save a whole sheet of rows that hold nothing but delimiters.
                    meter.pending = min(meter.pending, BATCH_BYTES + 1)
                ended = reader.line_num
            break
        except csv.Error as error:
            if reader.line_num > ended + 1 or "end of data" in str(error):
                raise _open_quote(source, first + ended) from None
            reason = 'text follows a closing quote; a quote inside a quoted cell is written ""'
            content = {"columns": names, "delimiter": dialect["delimiter"], "text": lines.recent(reader.line_num)}
            rows.append(Unreadable(reason, "csv", content))
            numbers.append(first + ended)
            ended = reader.line_num
    if rows and isinstance(rows[-1], list) and is_totals_row(rows[-1]):
        rows[-1] = Unreadable(TOTALS, "row", dict(zip(columns, rows[-1], strict=True)))
    yield Batch(rows, origin=source.name, lines=numbers, columns=columns)


def _odd_row(row: list[str], names: tuple[str, ...], header: list[str]) -> list[str] | Unreadable | None:
    if not filled(row):
        return None
    if row == header and len(names) > 1:
        return Unreadable("the row repeats the header", "cells", {"columns": names, "cells": row})
    return fitted(row, names)


def fitted(row: list[str], names: tuple[str, ...]) -> list[str] | Unreadable:
    if reason := misfit(row, names):
        return Unreadable(reason, "cells", {"columns": names, "cells": row})
    return [cell for name, cell in zip(names, row, strict=False) if name]


def _open_quote(source: Input, line: int) -> DynaferryError:
    return DynaferryError(
        f"{source.name}, line {line}: a quote opens here and never closes properly, so the rows after it "
        'cannot be told apart. Close it, and write a quote inside a quoted cell as "".'
    )
