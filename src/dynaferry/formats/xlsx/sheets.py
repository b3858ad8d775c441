"""A sheet's rows, with what openpyxl's streaming leaves out: merged cells and unsaved formulas."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from dynaferry.base.extras import needs_extra

with needs_extra("excel", "Reading .xlsx"):
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils.cell import get_column_letter, range_boundaries
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)["']""")
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


class Cell(NamedTuple):
    """The content of a cell. A cell with a `fault` has its error or its formula as its value."""

    value: Any = None
    number_format: str = "General"
    fault: str | None = None
    # This is set if the value belongs to a merged cell that starts in a row above.
    merged: bool = False
    # This is how many columns the cell is merged across.
    width: int = 1


Row = tuple[Cell, ...]
_EMPTY = Cell()


class Workbook(ExcelReader):  # type: ignore[misc]
    """An open workbook, whose sheets are streamed."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream, read_only=True, data_only=True)
        self.read()

    def read_strings(self) -> None:
        # openpyxl's own method removes the escape from _x005F_x0020_, which would then be read as a
        # space.
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    def sheets(self) -> dict[str, "Sheet"]:
        settings = self.archive.read(self.parser.workbook_part_name)
        uncalculated = bool(_UNCALCULATED.search(settings))
        return {sheet.title: Sheet(sheet, uncalculated) for sheet in self.wb.worksheets}


class Sheet:
    """One sheet. In an `uncalculated` workbook, the saved results of formulas are not trusted."""

    def __init__(self, sheet: Any, uncalculated: bool) -> None:
        self._sheet, self._uncalculated = sheet, uncalculated
        self.visible: bool = sheet.sheet_state == "visible"

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield every row with its number, including the empty rows."""
        merges = _merges(self._sheet)
        # This maps a column to the last row of the merged cell in it, and to that cell.
        reaching: dict[int, tuple[int, Cell]] = {}
        last = 0
        for number, cells in self._stored_rows():
            yield from ((skipped, ()) for skipped in range(last + 1, number))
            last = number
            reaching = {column: one for column, one in reaching.items() if one[0] >= number}
            # A row that holds only the continuation of merged cells is not a record.
            if reaching and any(cell.value is not None for cell in cells.values()):
                cells |= {column: cell for column, (_, cell) in reaching.items()}
            for column, (bottom, right) in merges.pop(number, {}).items():
                cells[column] = cells.get(column, _EMPTY)._replace(width=right - column + 1)
                reaching[column] = bottom, cells[column]._replace(merged=True)
            width = max(cells, default=0)
            yield number, tuple(cells.get(column, _EMPTY) for column in range(1, width + 1))

    def _stored_rows(self) -> Iterator[tuple[int, dict[int, Cell]]]:
        sheet, workbook = self._sheet, self._sheet.parent
        with sheet._get_source() as xml:
            parser = _Parser(
                xml,
                sheet._shared_strings,
                data_only=True,
                epoch=workbook.epoch,
                date_formats=workbook._date_formats,
                timedelta_formats=workbook._timedelta_formats,
            )
            for number, row in parser.parse():
                yield number, {parsed["column"]: self._cell(**parsed) for parsed in row}

    def _cell(self, formula: str | None, **parsed: Any) -> Cell:
        value, kind = parsed["value"], parsed["data_type"]
        # XlsxWriter saves 0 for every result, and asks for them all to be worked out on opening.
        placeholder = self._uncalculated and kind == "n" and value == 0
        if formula is not None and (placeholder or (value is None and kind != "str")):
            fault = (
                f"the cell {_coordinate(parsed)} holds a formula with no saved result; open the "
                "workbook in Excel and save it"
            )
            return Cell(f"={formula}", fault=fault)
        if kind == "e" and value:
            return Cell(value, fault=f"the cell {_coordinate(parsed)} holds the error {value}")
        if isinstance(value, str):
            return Cell(unescape(value))
        if value is None or not parsed["style_id"]:
            return Cell(value)
        return Cell(value, ReadOnlyCell(self._sheet, **parsed).number_format)


class _Parser(WorkSheetParser):  # type: ignore[misc]
    def parse_cell(self, element: Any) -> dict[str, Any]:
        return {**super().parse_cell(element), "formula": element.findtext(FORMULA_TAG)}


def _coordinate(parsed: dict[str, Any]) -> str:
    return f"{get_column_letter(parsed['column'])}{parsed['row']}"


def _merges(sheet: Any) -> dict[int, dict[int, tuple[int, int]]]:
    """Return the last row and column of each merged cell, by its first row and column.

    The XML lists merged cells after all the rows, and a text search gets there far sooner than a
    parser.
    """
    merges: dict[int, dict[int, tuple[int, int]]] = {}
    overlap = b""
    with sheet._get_source() as xml:
        while chunk := xml.read(1 << 20):
            text = overlap + chunk
            overlap = text[-200:]
            for reference in _MERGE.findall(text) if b"mergeCell" in text else ():
                column, top, right, bottom = range_boundaries(reference.decode())
                merges.setdefault(top, {})[column] = bottom, right
    return merges
