"""The fast path for CSV, which parses a block of lines at once if each is one whole row."""

import csv
import io

from dynaferry.formats.csv.dialect import Dialect


def block_columns(block: str, width: int, dialect: Dialect) -> list[list[str]] | None:
    """Return the block's cells by column, or `None` unless each line is a row of this width."""
    marks = filter(None, (dialect.quote, dialect.escape))
    if not dialect.spaced and not any(mark in block for mark in marks):
        return _split(block, width, dialect.delimiter)
    lines = io.StringIO(block, newline="").readlines()
    try:
        rows = list(dialect.reader(lines))
    except csv.Error:
        return None
    if len(rows) != len(lines) or set(map(len, rows)) != {width}:
        return None
    return list(map(list, zip(*rows, strict=True)))


def _split(block: str, width: int, delimiter: str) -> list[list[str]] | None:
    """Parse a block that has no quotes with one split, in under half the time of `csv.reader`."""
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    # Each line's end becomes a cell, and the rows are even if those cells make up one column.
    cells, count = (
        block.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter),
        block.count("\n"),
    )
    if (
        cells.pop()
        or len(cells) != count * (width + 1)
        or cells[width :: width + 1] != ["\n"] * count
    ):
        return None
    return [cells[index :: width + 1] for index in range(width)]
