"""Reading Excel workbooks, with their cell types."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.formats.batcher import batched, runs_of_records
from dynaferry.formats.reading import Input, empty_input
from dynaferry.formats.tabular.headers import (
    HEAD_ROWS,
    filled,
    find_header,
    ignore_rows,
    row_mismatch,
)
from dynaferry.formats.tabular.totals import Totals
from dynaferry.formats.xlsx.cells import RowReader
from dynaferry.formats.xlsx.sheets import Row, Sheet, Workbook
from dynaferry.model.batches import Batch, Items, Unreadable
from dynaferry.model.shaper import Cells

# Sheets are streamed, but every other part, the shared text above all, is held in memory.
_MAX_HELD_BYTES = 256 << 20
_MAX_EXPANSION = 200
_MAX_ROWS = 1_048_576
_HEADING = (
    "the row is one merged cell, as a heading is; if it is a record, load the rejects file as it is"
)


def read_xlsx(source: Input) -> Iterator[Batch]:
    try:
        _check_size(source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            workbook = Workbook(source.stream)
        yield from _batches(_choose_sheet(workbook, source), source)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, EOFError, IndexError) as error:
        raise DynaferryError(
            f"{source.name} is not a whole .xlsx workbook ({error}). Save it again as .xlsx, with "
            "no password."
        ) from None


def _check_size(source: Input) -> None:
    parts = zipfile.ZipFile(source.stream).infolist()
    held = sum(
        part.file_size
        for part in parts
        if "/worksheets/" not in part.filename and "/media/" not in part.filename
    )
    unpacked, packed = (
        sum(part.file_size for part in parts),
        sum(part.compress_size for part in parts),
    )
    if held > _MAX_HELD_BYTES or unpacked > max(32 << 20, packed * _MAX_EXPANSION):
        raise DynaferryError(
            f"{source.name} unpacks to {unpacked >> 20:,} MB. The limits are "
            f"{_MAX_HELD_BYTES >> 20} MB of text and {_MAX_EXPANSION} times the file's size. Save "
            "the sheet as CSV."
        )


def _rows(sheet: Sheet, source: Input) -> Iterator[tuple[int, Row]]:
    for number, row in sheet.rows():
        if number > _MAX_ROWS:
            raise DynaferryError(
                f"{source.name} has rows past Excel's limit of {_MAX_ROWS:,}. Save it again."
            )
        yield number, row


def _choose_sheet(workbook: Workbook, source: Input) -> Sheet:
    sheets = workbook.sheets()
    if source.format.sheet in sheets:
        return sheets[source.format.sheet]
    used = [
        name
        for name, sheet in sheets.items()
        if any(filled(_texts(row)) for _, row in _rows(sheet, source))
    ]
    if not used:
        raise empty_input(source)
    visible = [name for name in used if sheets[name].visible] or used
    if len(visible) > 1 or source.format.sheet is not None:
        raise DynaferryError(
            f"{source.name} has the sheets {', '.join(map(quoted, used))}. Choose one with --sheet."
        )
    if hidden := [name for name in used if name not in visible]:
        source.notes.append(
            f"{source.name}: these hidden sheets were ignored: {', '.join(map(quoted, hidden))}."
        )
    return sheets[visible[0]]


def _texts(row: Row) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in row]


def _batches(sheet: Sheet, source: Input) -> Iterator[Batch]:
    rows = _rows(sheet, source)
    ignore_rows((_texts(row) for _, row in islice(rows, source.format.skip_rows or 0)), source)
    head = list(islice(rows, HEAD_ROWS))
    header = find_header([_texts(row) for _, row in head], [number for number, _ in head], source)
    columns = tuple(filter(None, header.names))
    used = ((n, row) for n, row in chain(head[header.start :], rows) if filled(_texts(row)))
    totals, reader = Totals(), RowReader(columns, source)

    def record(row: Row) -> Cells | Unreadable:
        first = header.first_cell(_texts(row[:1]))
        return _record(row[first:], header.names[first:], reader)

    def make(some: Sequence[Row]) -> Batch:
        # A sheet's sum counts a merged cell only once.
        totals.add_rows(["" if cell.merged else str(cell.value) for cell in row] for row in some)
        return Items.of(list(map(record, some)), columns=columns)

    return batched(
        runs_of_records(used), make, source.name, lambda row: totals.is_total(_texts(row))
    )


def _record(row: Row, names: tuple[str, ...], reader: RowReader) -> Cells | Unreadable:
    texts = _texts(row) + [""] * (len(names) - len(row))
    record = reader.record(row, names)
    if reason := row_mismatch(texts, names):
        cells = record.content if isinstance(record, Unreadable) else record
        strays = {
            f"column {number}": {"ERROR": text}
            for number, (name, text) in enumerate(zip_longest(names, texts), 1)
            if not name and text.strip()
        }
        return Unreadable(reason, "typed-row", {**cells, **strays})
    if not isinstance(record, Unreadable) and filled(texts) == 1 and _is_heading(row, names):
        return Unreadable(_HEADING, "typed-row", record)
    return record


def _is_heading(row: Row, names: tuple[str, ...]) -> bool:
    """Say whether a cell that holds something is merged across several named columns."""
    spans = (names[at : at + cell.width] for at, cell in enumerate(row) if cell.value is not None)
    return any(filled(span) > 1 for span in spans)
