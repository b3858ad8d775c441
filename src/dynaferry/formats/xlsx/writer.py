"""Writing Excel workbooks, with one column for each attribute of any item."""

import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, BinaryIO

import msgspec

from dynaferry.aws.storage.streams import writing_to
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.base.scratch import no_scratch_space, scratch_folder
from dynaferry.formats.tabular.spreadsheets import all_columns, cell_text
from dynaferry.formats.writing import Blocks, Output, decoded
from dynaferry.model.numbers import canonical

with needs_extra("excel", "Writing .xlsx"):
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

_XLSX_ROWS = 1_048_575
_XLSX_COLUMNS = 16_384
_XLSX_CELL = 32_767


def check_item(item: bytes, count: int) -> str | None:
    if count >= _XLSX_ROWS:
        raise DynaferryError(
            f"A sheet holds {_XLSX_ROWS:,} items, and there are more. Use .csv or .parquet."
        )
    if len(item) > _XLSX_CELL:
        for name, value in msgspec.json.decode(item).items():
            if max(len(name), len(cell_text(value))) > _XLSX_CELL:
                return (
                    f"{quoted(name)} is longer than the {_XLSX_CELL:,} characters of an Excel cell"
                )
    return None


def write_xlsx(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    columns = {name: index for index, name in enumerate(all_columns(blocks, output, _XLSX_COLUMNS))}
    target_errors: list[OSError] = []

    def send(data: bytes) -> None:
        try:
            stream.write(data)
        except OSError as error:
            target_errors.append(error)
            raise

    try:
        with (
            tempfile.TemporaryDirectory(prefix="dynaferry-", dir=scratch_folder()) as folder,
            writing_to(send) as file,
        ):
            _write_workbook(blocks, columns, file, folder, output)
    except (OSError, FileCreateError) as error:
        if target_errors:
            raise target_errors[0] from None
        cause = error.args[0] if isinstance(error, FileCreateError) else error
        if isinstance(cause, InterruptedError):
            raise
        raise no_scratch_space(cause.strerror) from None


def _write_workbook(
    blocks: Blocks, columns: dict[str, int], file: BinaryIO, folder: str, output: Output
) -> None:
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": folder}
    workbook = xlsxwriter.Workbook(file, options)
    workbook.set_properties({"created": datetime.fromtimestamp(output.began, UTC)})
    sheet = workbook.add_worksheet()
    try:
        _fill(sheet, blocks, columns)
        workbook.close()
    finally:
        # XlsxWriter leaves its temporary files open when it fails.
        for left_open in (sheet.row_data_fh, sheet.fh):
            with suppress(OSError):
                left_open.close()


def _fill(sheet: Any, blocks: Blocks, columns: dict[str, int]) -> None:
    sheet.freeze_panes(1, 0)

    def write_text(row: int, column: int, text: str) -> None:
        # XlsxWriter passes text of this shape through as markup, unless it comes in pieces.
        if text.startswith("<r>") and text.endswith("</r>"):
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text)

    for name, column in columns.items():
        write_text(0, column, name)
    for row, item in enumerate(decoded(blocks), 1):
        for name, value in item.items():
            if "BOOL" in value:
                sheet.write_boolean(row, columns[name], value["BOOL"])
            elif "N" in value and _fits_excel(value["N"]):
                sheet.write_number(row, columns[name], float(value["N"]))
            elif "NULL" not in value:
                write_text(row, columns[name], cell_text(value))


def _fits_excel(number: str) -> bool:
    """Return whether a cell's float keeps the number exactly, as it does for up to 15 digits."""
    return len(canonical(number).lstrip("-0.").replace(".", "")) <= 15
