"""Writing CSV and TSV, with one column for each attribute of any item."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import BinaryIO

from dynaferry.formats.csv.dialect import DELIMITERS, parse_delimiter
from dynaferry.formats.csv.formula_guards import may_need_guard, needs_guard
from dynaferry.formats.reading import MAX_COLUMNS
from dynaferry.formats.tabular.cell_kinds import looks_like_data
from dynaferry.formats.tabular.headers import HEAD_ROWS
from dynaferry.formats.tabular.spreadsheets import all_columns, cell_texts
from dynaferry.formats.writing import Blocks, Output

_BUFFER_CHARACTERS = 1 << 16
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
    guarded = 0

    def safe(text: str) -> str:
        nonlocal guarded
        if output.format.no_formula_guard or not needs_guard(text):
            return text
        guarded += 1
        return "'" + text

    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=delimiter)
    quoting = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)

    def send() -> None:
        stream.write(text.getvalue().encode())
        text.seek(0)
        text.truncate()

    def rows_of(items: list[bytes]) -> Iterable[Sequence[str]]:
        cells = cell_texts(items, columns)
        checked = (list(map(safe, some)) if may_need_guard(some) else some for some in cells)
        return zip(*checked, strict=True)

    rows_at_once = _CELLS_AT_ONCE // max(1, len(columns)) + 1
    pieces = (
        block[at : at + rows_at_once]
        for block in blocks()
        for at in range(0, len(block), rows_at_once)
    )
    rows = chain.from_iterable(map(rows_of, pieces))
    first = list(islice(rows, HEAD_ROWS - 1))
    ambiguous_names = not all(map(_PLAIN_NAME.fullmatch, columns)) or looks_like_data(
        columns, first
    )
    (quoting if ambiguous_names or breaks_lines else writer).writerow(map(safe, columns))
    for row in chain(first, rows):
        ambiguous = not any(map(str.strip, row)) or (len(row) == 1 and _DELIMITER.search(row[0]))
        (quoting if ambiguous else writer).writerow(row)
        if text.tell() >= _BUFFER_CHARACTERS:
            send()
    send()
    output.formulas_guarded = guarded


def write_tsv(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    write_csv(blocks, stream, output, default="\t")
