"""Prints the answer to a query: as a table on a terminal, and otherwise as CSV or JSON."""

import csv
import io
import math
import shutil
import sys
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from dynaferry.aws.storage.streams import StandardOutput
from dynaferry.base.errors import StoppedError
from dynaferry.base.wording import counted
from dynaferry.cli import layout
from dynaferry.cli.console import Console
from dynaferry.formats.csv.formula_guards import needs_guard
from dynaferry.model.numbers import canonical
from dynaferry.model.values import to_base64

_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def show_answer(reader: Any, console: Console) -> None:
    """Print the rows of a reader of record batches."""
    console.end_progress()
    (_show_table if sys.stdout.isatty() else _write_csv)(reader, console)


def answer_json(reader: Any) -> dict[str, Any]:
    rows = [row for rows in _blocks_of_rows(reader) for row in rows]
    return {"columns": reader.schema.names, "rows": msgspec.Raw(_encode(rows))}


def _show_table(reader: Any, console: Console) -> None:
    width, count = shutil.get_terminal_size().columns, 0
    names, is_cut = reader.schema.names, False
    for rows in _blocks_of_rows(reader):
        numeric = [all(_is_number(v) or v is None for v in one) for one in zip(*rows, strict=True)]
        cells = [names, *(["NULL" if v is None else _text(v) for v in row] for row in rows)]
        alignments = "".join(">" if one else "<" for one in numeric)
        lines = list(layout.table(cells, alignments, width))
        is_cut |= any("..." in line for line in lines)
        for line in lines:
            console.result(line)
        count += len(rows)
    cut = " Some are cut short: send the output to a file for all of it." if is_cut else ""
    console.note(f"{counted(count, 'row')}.{cut}")


def _write_csv(reader: Any, console: Console) -> None:
    pipe, guarded = StandardOutput(), 0

    def cell(value: Any) -> str:
        nonlocal guarded
        text = _text(value)
        is_formula = not _is_number(value) and needs_guard(text)
        guarded += is_formula
        return "'" * is_formula + text

    for rows in chain([[reader.schema.names]], _blocks_of_rows(reader)):
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
        pipe.write(text.getvalue().encode())
    if guarded:
        console.note(
            f"{counted(guarded, 'cell')} got a leading ', which stops a spreadsheet from running "
            "a formula. --json has the values as they are."
        )


def _blocks_of_rows(reader: Any) -> Iterator[list[tuple[Any, ...]]]:
    for batch in reader:
        try:
            columns = [column.to_pylist() for column in batch.columns]
        except OverflowError:
            raise StoppedError(
                "The answer is not whole, because it has a time outside the years 1 to 9999. If "
                "that comes from milliseconds, use epoch_ms(). Otherwise cast it to VARCHAR."
            ) from None
        if batch.num_rows:
            yield list(zip(*columns, strict=True))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case bytes():
            return to_base64(value)
        case Decimal():
            return canonical(str(value))
        case date() | time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return str(value)
    return _encode(value).decode()
