"""Writing CSV and TSV, with one column for each attribute of any item."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import BinaryIO

from dynaferry.formats.csv.dialect import DELIMITERS, parse_delimiter
from dynaferry.formats.csv.formula_guards import may_need_guard, needs_guard
from dynaferry.formats.reading import MAX_COLUMNS
from dynaferry.formats.tabular.cell_kinds import looks_like_data
from dynaferry.formats.tabular.headers import HEAD_ROWS
from dynaferry.formats.tabular.spreadsheets import all_columns, cell_texts
from dynaferry.formats.writing import Blocks, Output

_CELLS_IN_A_BLOCK = 1 << 18
_CELLS_AT_ONCE = 5000
_PLAIN_NAME = re.compile(r"[^\W\d][\w .-]*")
_DELIMITER = re.compile(f"[{DELIMITERS}]")


def write_csv(blocks: Blocks, stream: BinaryIO, output: Output, default: str = ",") -> None:
    """Write the items, quoting more than CSV requires wherever a reader could go wrong."""
    delimiter = parse_delimiter(output.format.delimiter) or default
    breaks_lines = False

    def watched() -> Iterator[list[bytes]]:
        nonlocal breaks_lines
        for block in blocks():
            breaks_lines = breaks_lines or any(b"\\n" in item or b"\\r" in item for item in block)
            yield block

    columns = all_columns(watched if delimiter == "\t" else blocks, output, MAX_COLUMNS)
    guards = not output.format.no_formula_guard
    first = list(islice(chain.from_iterable(blocks()), HEAD_ROWS - 1))
    ambiguous_names = not all(map(_PLAIN_NAME.fullmatch, columns)) or looks_like_data(
        columns, list(_Writer(delimiter, guards).rows_of(first, columns))
    )
    header = _Writer(delimiter, guards)
    header.write(list(map(header.safe, columns)), quoted=ambiguous_names or breaks_lines)
    # Sparse items can have far more cells than bytes.
    most = _CELLS_IN_A_BLOCK // max(1, len(columns)) + 1
    rows = output.each(
        partial(_rendered, delimiter, guards, columns),
        lambda: (some[at : at + most] for some in blocks() for at in range(0, len(some), most)),
    )
    guarded = 0
    for text, count in chain([header.result()], rows):
        stream.write(text)
        guarded += count
    output.formulas_guarded = guarded


class _Writer:
    """Gathers some rows as text, and counts the formulas that it guards."""

    def __init__(self, delimiter: str, guards: bool) -> None:
        self._text, self._guards, self._guarded = io.StringIO(newline=""), guards, 0
        self._plain = csv.writer(self._text, delimiter=delimiter)
        self._quoting = csv.writer(self._text, delimiter=delimiter, quoting=csv.QUOTE_ALL)

    def safe(self, text: str) -> str:
        if not (self._guards and needs_guard(text)):
            return text
        self._guarded += 1
        return "'" + text

    def rows_of(self, items: list[bytes], columns: list[str]) -> Iterator[Sequence[str]]:
        at_once = _CELLS_AT_ONCE // max(1, len(columns)) + 1
        for at in range(0, len(items), at_once):
            cells = cell_texts(items[at : at + at_once], columns)
            safe = (list(map(self.safe, some)) if may_need_guard(some) else some for some in cells)
            yield from zip(*safe, strict=True)

    def write(self, row: Sequence[str], quoted: object) -> None:
        (self._quoting if quoted else self._plain).writerow(row)

    def result(self) -> tuple[bytes, int]:
        return self._text.getvalue().encode(), self._guarded


def _rendered(
    delimiter: str, guards: bool, columns: list[str], items: list[bytes]
) -> tuple[bytes, int]:
    writer = _Writer(delimiter, guards)
    for row in writer.rows_of(items, columns):
        ambiguous = not any(map(str.strip, row)) or (len(row) == 1 and _DELIMITER.search(row[0]))
        writer.write(row, ambiguous)
    return writer.result()


def write_tsv(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    write_csv(blocks, stream, output, default="\t")
