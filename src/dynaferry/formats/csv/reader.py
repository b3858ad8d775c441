"""Reading CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dynaferry.base.errors import quoted
from dynaferry.formats.batcher import batched
from dynaferry.formats.csv.console import ConsoleColumns, is_console_header
from dynaferry.formats.csv.dialect import (
    DELIMITERS,
    Dialect,
    choose_delimiter,
    parse_delimiter,
)
from dynaferry.formats.csv.formula_guards import unguarded
from dynaferry.formats.csv.rows import BLOCK_CHARACTERS, Lines, Rows, open_quote
from dynaferry.formats.reading import MAX_RECORD_BYTES, Input, metered_text
from dynaferry.formats.tabular.headers import (
    HEAD_ROWS,
    Header,
    column_names,
    find_header,
    header_index,
    ignore_rows,
    names_expected,
)
from dynaferry.formats.tabular.totals import Totals
from dynaferry.model.batches import Batch, Items, TextColumns, Unreadable


def read_csv(source: Input, default: str = ",") -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    with metered_text(source, newline="") as (text, meter):
        skipped = source.format.skip_rows or 0
        ignore_rows(([line.strip().strip(DELIMITERS)] for line in islice(text, skipped)), source)
        head = _read_head(text.readlines(BLOCK_CHARACTERS), skipped, default, source)
        header, dialect, below = head.header()
        # A file that quotes its names is known to use quotes.
        is_quoted = head.text_of(header.start - 1).startswith('"')
        lines = Lines(head.lines[below:], text, skipped + below)
        rows = Rows(source, lines, dialect, header, meter, is_quoted)
        if (
            is_console_header(rows.columns, is_quoted)
            and not head.marked
            and not names_expected(rows.columns, source.expected)
        ):
            yield from _console_batches(rows, source)
        else:
            yield from _text_batches(rows, source)


def read_tsv(source: Input) -> Iterator[Batch]:
    return read_csv(source, default="\t")


class _Head:
    """The first rows of a file, as one delimiter divides them."""

    def __init__(self, lines: list[str], skipped: int, delimiter: str, source: Input) -> None:
        self.lines, self._source = lines, source
        self._dialect = Dialect.of(source.format, delimiter)
        reader = replace(self._dialect, spaced=delimiter != " ").reader(lines, strict=False)
        self._rows: list[list[str]] = []
        # The index of the line on which each row starts, and then of the line after them.
        self._starts = [0]
        for row in islice(reader, HEAD_ROWS):
            self._rows.append(row)
            self._starts.append(reader.line_num)
        self._numbers = [skipped + start + 1 for start in self._starts]
        first, second = (set(self.text_of(at).split(delimiter)) for at in (0, 1))
        # Quotes round every cell of the first row, and not of the second, set it off as names.
        self.marked = first == {'"'} and bool(second - {'"', ""})

    def text_of(self, at: int) -> str:
        """Return a row as it is written, with each quoted cell cut down to one quote."""
        return self._dialect.masked("".join(self._lines_of(at))).rstrip("\r\n")

    def has_one_column(self) -> bool:
        at = header_index(self._rows, self._numbers, self._source, self.marked)
        return at is not None and len(self._rows[at]) == 1

    def header(self) -> tuple[Header, Dialect, int]:
        """Return the header, the dialect of the rows below it, and their first line's index."""
        source, dialect = self._source, self._dialect
        header = find_header(self._rows, self._numbers, source, self.marked)
        if not header.start:
            return header, dialect, 0
        at = header.start - 1
        later = [cell for cell in self.text_of(at).split(dialect.delimiter)[1:] if cell]
        dialect = replace(dialect, spaced=bool(later) and all(cell[0] == " " for cell in later))
        try:
            next(dialect.reader(self._lines_of(at)))
        except csv.Error:
            raise open_quote(source, self._numbers[at]) from None
        names = column_names(unguarded(list(header.names), source), self._numbers[at], source)
        return replace(header, names=names), dialect, self._starts[header.start]

    def _lines_of(self, at: int) -> list[str]:
        inside = 0 <= at < len(self._rows)
        return self.lines[self._starts[at] : self._starts[at + 1]] if inside else []


def _read_head(lines: list[str], skipped: int, default: str, source: Input) -> _Head:
    delimiter = parse_delimiter(source.format.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', lines[0], re.IGNORECASE)):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    chosen = delimiter or choose_delimiter(lines, default, source)
    head = _Head(lines, skipped, chosen, source)
    # A character that the header lacks is not the delimiter, as with `USER|1` under `pk`.
    if not delimiter and chosen != default and head.has_one_column():
        return _Head(lines, skipped, default, source)
    return head


def _text_batches(rows: Rows, source: Input) -> Iterator[Batch]:
    totals = Totals()

    def make(records: Sequence[list[str] | Unreadable]) -> Batch:
        batch = TextColumns.of(records, columns=rows.columns)
        totals.add(batch.records.columns, whole=not batch.unreadable)
        return batch

    return batched(rows, make, source.name, totals.is_total)


def _console_batches(rows: Rows, source: Input) -> Iterator[Batch]:
    console = ConsoleColumns(rows.columns)
    source.notes.append(
        f"{source.name}: names such as {quoted(rows.columns[0])} give each column's type, as in "
        "the console's download."
    )

    def make(records: Sequence[list[str] | Unreadable]) -> Batch:
        return Items.of(list(map(console.record, records)), columns=console.attributes)

    return batched(rows, make, source.name)
