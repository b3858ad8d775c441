"""The rows of a CSV file under its header, with their line numbers."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, TextIO

from dynaferry.errors import DynaferryError
from dynaferry.formats.headers import column_names, filled, misfit
from dynaferry.formats.reading import Input, Meter
from dynaferry.records import BATCH_BYTES, Unreadable

BLOCK_CHARACTERS = 1 << 16
_EXCEL_ROWS = 1_048_576

Numbered = tuple[Sequence[list[str] | Unreadable], Sequence[int]]


class Lines:
    """A file's lines, read a block at a time. `head` is the first block, which has `skipped` lines before it."""

    def __init__(self, head: list[str], text: TextIO, skipped: int) -> None:
        self.block = deque(head)
        # The last line that was taken.
        self.number, self.latest = skipped, ""
        self._text = text

    def remain(self) -> bool:
        if not self.block:
            self.block.extend(self._text.readlines(BLOCK_CHARACTERS))
        return bool(self.block)

    def __iter__(self) -> Iterator[str]:
        while self.block or self.remain():
            self.number += 1
            self.latest = self.block.popleft()
            yield self.latest

    def take_block(self) -> range:
        """Returns the numbers of its lines."""
        first, self.number = self.number + 1, self.number + len(self.block)
        self.block.clear()
        return range(first, self.number + 1)


class Rows:
    def __init__(self, source: Input, lines: Lines, dialect: dict[str, Any], header_at: int, meter: Meter) -> None:
        self._source, self._lines, self._dialect, self._meter = source, lines, dialect, meter
        self._reader = csv.reader(lines, **dialect)
        header_line = lines.number + header_at + 1
        try:
            self._header = next(islice(self._reader, header_at, None))
        except csv.Error:
            raise self._open_quote(header_line) from None
        self._names = column_names(self._header, lines.number, source)
        self.columns = tuple(filter(None, self._names))
        # With an unnamed column, every row needs the closer look.
        self._width = len(self._names) if self._names == self.columns else -1

    def __iter__(self) -> Iterator[Numbered]:
        while self._lines.remain():
            if rows := self._regular_block():
                yield rows, self._lines.take_block()
            while self._lines.block:
                number = self._lines.number + 1
                if (record := self._next_record(number)) is not None:
                    yield [record], [number]

    def _regular_block(self) -> list[list[str]] | None:
        """The block's rows, if each is one line that `_next_record` would pass as it is."""
        try:
            rows = list(csv.reader(self._lines.block, **self._dialect))
        except csv.Error:
            return None
        if len(rows) != len(self._lines.block) or set(map(len, rows)) != {self._width}:
            return None
        first_cells = list(map(itemgetter(0), rows))
        return rows if all(map(str.strip, first_cells)) and self._header[0] not in first_cells else None

    def _next_record(self, number: int) -> list[str] | Unreadable | None:
        try:
            row = next(self._reader)
        except csv.Error as error:
            if self._lines.number > number or "end of data" in str(error):
                raise self._open_quote(number) from None
            reason = 'text follows a closing quote; a quote inside a quoted cell is written ""'
            text = self._lines.latest.rstrip("\r\n")
            content = {"columns": self._names, "delimiter": self._dialect["delimiter"], "text": text}
            return Unreadable(reason, "csv", content)
        if len(row) == self._width and row[0].strip() and row != self._header:
            return row
        if not filled(row):
            if row and number <= _EXCEL_ROWS:
                # Excel can save a whole sheet of rows that hold nothing but delimiters.
                self._meter.pending = min(self._meter.pending, BATCH_BYTES + 1)
            return None
        if row == self._header and len(self._names) > 1:
            return Unreadable("the row repeats the header", "cells", {"columns": self._names, "cells": row})
        return fitted(row, self._names)

    def _open_quote(self, line: int) -> DynaferryError:
        return DynaferryError(
            f"{self._source.name}, line {line}: a quote opens here and never closes properly, so the rows after it "
            'cannot be told apart. Close it, and write a quote inside a quoted cell as "".'
        )


def fitted(row: list[str], names: tuple[str, ...]) -> list[str] | Unreadable:
    if reason := misfit(row, names):
        return Unreadable(reason, "cells", {"columns": names, "cells": row})
    return [cell for name, cell in zip(names, row, strict=False) if name]
