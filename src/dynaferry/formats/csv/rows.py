"""The rows of a CSV file under its header, with their line numbers."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from typing import Any, TextIO

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.batcher import Run
from dynaferry.formats.csv.blocks import block_columns
from dynaferry.formats.csv.dialect import Dialect, plain_cells
from dynaferry.formats.reading import Input, Meter
from dynaferry.formats.tabular.headers import Header, filled, row_mismatch
from dynaferry.model.batches import BATCH_BYTES, TextRows, Unreadable

BLOCK_CHARACTERS = 1 << 16
_EXCEL_ROWS = 1_048_576


class Lines:
    """A file's text, given in blocks of whole lines or line by line.

    `head` has the lines that were read already, which come after `skipped` others.
    """

    def __init__(self, head: list[str], text: TextIO, skipped: int) -> None:
        self.waiting = deque(head)
        # The number and the text of the last line that was taken.
        self.number, self.latest = skipped, ""
        self._text = text

    def take_block(self) -> str:
        block = "".join(self.waiting) or self._text.read(BLOCK_CHARACTERS) + self._text.readline()
        self.waiting.clear()
        return block

    def put_back(self, block: str) -> None:
        self.waiting.extend(io.StringIO(block, newline=""))

    def __iter__(self) -> Iterator[str]:
        while True:
            if not self.waiting:
                self.put_back(self.take_block())
            if not self.waiting:
                return
            self.number += 1
            self.latest = self.waiting.popleft()
            yield self.latest


class Rows:
    """Gives the rows below the header, a block at a time where they fit the fast path."""

    def __init__(
        self,
        source: Input,
        lines: Lines,
        dialect: Dialect,
        header: Header,
        meter: Meter,
        uses_quotes: bool,
    ) -> None:
        self._source, self._lines, self._dialect, self._meter = source, lines, dialect, meter
        self._reader = dialect.reader(lines)
        self._header = header
        self.columns = tuple(filter(None, header.names))
        # With an unnamed column, every row needs the general path.
        named = header.names[header.counts_rows :] == self.columns
        self._width = len(header.names) if named else -1
        # Many programs write TSV with no quoting, so a quote there may be just text.
        self._quotes_may_be_text = (
            dialect.delimiter == "\t" and source.format.quote is None and not uses_quotes
        )

    def __iter__(self) -> Iterator[Run[Any]]:
        lines = self._lines
        while block := lines.take_block():
            if not block.strip("\r\n"):
                lines.number += len(block) - block.count("\r\n")
            elif rows := self._whole_block(block):
                first, lines.number = lines.number + 1, lines.number + len(rows)
                yield rows, range(first, first + len(rows)), self._meter.take()
            else:
                lines.put_back(block)
                records, numbers = self._one_by_one(lines.number + len(lines.waiting))
                if records:
                    yield records, numbers, self._meter.take()

    def _one_by_one(self, last_line: int) -> tuple[list[list[str] | Unreadable], list[int]]:
        """Parse the records that start on the lines up to `last_line`, through the general path."""
        records, numbers = [], []
        while (number := self._lines.number + 1) <= last_line:
            if (record := self._next_record(number)) is not None:
                records.append(record)
                numbers.append(number)
        return records, numbers

    def _whole_block(self, block: str) -> TextRows | None:
        """Return the block's rows, if each is one line that `_next_record` would pass as it is."""
        columns = block_columns(block, self._width, self._dialect) if self._width > 0 else None
        if columns and self._header.counts_rows:
            columns = columns[1:] if all(map(str.isdigit, columns[0])) else None
        if not columns or not all(map(str.strip, columns[0])):
            return None
        name = self.columns[0]
        if name in columns[0] or ("'" in block and "'" + name in columns[0]):
            return None
        if "'" in block or self._source.format.null:
            columns = [plain_cells(cells, self._source) for cells in columns]
        return TextRows(columns)

    def _next_record(self, number: int) -> list[str] | Unreadable | None:
        try:
            row = next(self._reader)
        except csv.Error as error:
            if self._lines.number > number or "end of data" in str(error):
                raise open_quote(self._source, number) from None
            return self._misquoted(self._lines.latest.rstrip("\r\n"))
        if self._lines.number > number and self._quotes_may_be_text:
            self._refuse_merged_rows(row, number)
        if not filled(row) and not self._is_quoted_space(row):
            if row and number <= _EXCEL_ROWS:
                # Excel can save a whole sheet of rows that hold nothing but delimiters.
                self._meter.pending = min(self._meter.pending, BATCH_BYTES + 1)
            return None
        first = self._header.first_cell(row)
        row, names = plain_cells(row[first:], self._source), self._header.names[first:]
        if len(names) > 1 and row[:1] == [names[0]] and _repeats(row, names):
            return Unreadable(
                "the row repeats the header", "cells", {"columns": names, "cells": row}
            )
        return row if len(row) == len(names) and all(names) else fitted(row, names)

    def _is_quoted_space(self, row: list[str]) -> bool:
        quote = self._dialect.quote
        return any(row) and quote is not None and quote in self._lines.latest

    def _misquoted(self, text: str) -> Unreadable:
        dialect = self._dialect
        content: dict[str, Any] = {
            "columns": self._header.names,
            "delimiter": dialect.delimiter,
            "text": text,
        }
        flags = {"spaced": dialect.spaced, "counts_rows": self._header.counts_rows}
        content |= {name: True for name, is_set in flags.items() if is_set}
        if not dialect.escape and f"\\{dialect.quote}" in text:
            advice = "if a backslash makes a quote plain, give --escape '\\'"
        else:
            advice = 'give --quote none if quotes are just text, or write "" for one inside quotes'
        advice += "; the option changes other rows too, so load the whole file with it"
        return Unreadable(f"text follows a closing quote; {advice}", "csv", content)

    def _refuse_merged_rows(self, row: list[str], number: int) -> None:
        """Refuse a quoted cell that has swallowed a row, which shows as a row's worth of tabs."""
        if "".join(row).count("\t") >= len(self._header.names) - 1 and '"' in self._lines.latest:
            raise DynaferryError(
                f"{self._source.name}, line {number}: a quote opens here and closes on line "
                f"{self._lines.number}, which would make one row of those lines. Give --quote none "
                "if quotes are just text, or --quote '\"' if the lines are one row."
            )


def _repeats(row: list[str], names: tuple[str, ...]) -> bool:
    cells = tuple(cell.strip() for cell in row)
    return cells[: len(names)] == names and not any(cells[len(names) :])


def open_quote(source: Input, line: int) -> DynaferryError:
    return DynaferryError(
        f"{source.name}, line {line}: a quote opens here and never closes properly, so the rows "
        "after it cannot be told apart. Give --quote none if quotes are just text, or --escape "
        "'\\' if a backslash makes one plain. Otherwise close it, and write a quote inside a "
        'quoted cell as "".'
    )


def fitted(row: list[str], names: tuple[str, ...]) -> list[str] | Unreadable:
    """Return the row's cells under the named columns, or a reject if it does not fit the header."""
    if reason := row_mismatch(row, names):
        return Unreadable(reason, "cells", {"columns": names, "cells": row})
    return [cell for name, cell in zip(names, row, strict=False) if name]
