"""The folders that AWS DMS writes: a full load, and then files of changes."""

import re
from dataclasses import replace
from posixpath import dirname

from dynaferry.aws.storage.base import File
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Format
from dynaferry.connectors.source import SourceRequest
from dynaferry.model.batches import Batch
from dynaferry.model.conditions import names_in
from dynaferry.model.where import parse_where

_FULL_LOAD = re.compile(r"(?:.*/)?LOAD[0-9A-F_]+\.(?:csv|parquet)(?:\.\w+)?")
_CHANGES = re.compile(r"(?:.*/)?([0-9]{8}-[0-9]{9,10})\.(?:csv|parquet)(?:\.\w+)?")
_DATE_FOLDERS = re.compile(r"(?:/[0-9][0-9_-]*)+$")
_OP = "Op"
_OPERATIONS = ({"S": "I"}, {"S": "U"}, {"S": "D"})


class DmsFiles:
    """Recognises the files of DMS by their names, and leaves all others as they are."""

    def __init__(self, files: list[File], request: SourceRequest) -> None:
        self._request = request
        loads = {file for file in files if _FULL_LOAD.fullmatch(file.path)}
        self._times = {file: found[1] for file in files if (found := _CHANGES.fullmatch(file.path))}
        condition = request.uses.delete_where
        self._deletes = parse_where(condition, request.uses.lists) if condition else None
        names_op = self._deletes is not None and _OP in names_in(self._deletes)
        # A full load with no changes is a plain table, unless the job expects some.
        self._loads = loads if self._times or names_op else set()
        if self._deletes and (self._loads or len(self._times) == len(files)):
            _refuse_mixture(files, self._loads | self._times.keys())
        self.in_order = files
        if self._loads or len(self._times) == len(files):
            # Date folders may start with the day or the month, so only the file's name counts.
            self.in_order = sorted(files, key=lambda file: self._times.get(file, ""))

    def added_cells(self, file: File) -> dict[str, str]:
        """Return the `Op` that DMS leaves out of a full load unless it is asked for it."""
        return {_OP: "I"} if file in self._loads else {}

    def format_of(self, file: File) -> Format:
        """Return the format of a file.

        `--columns` names the full load's columns, which may lack `Op`.
        """
        format = self._request.format
        if self._loads and file in self._times and format.columns and _OP not in format.columns:
            return replace(format, columns=(_OP, *format.columns))
        return format

    def is_partial(self, file: File, first: Batch) -> bool:
        """Say from a file's first batch whether it holds changes that come with no full load.

        A job that would misread the rows, or keep the deleted ones, is refused.
        """
        if not first.count or not (file in self._loads or file in self._times):
            return False
        column = _OP if self._loads else next(iter(first.columns or ()), "")
        marked = sum(cells.get(column) in _OPERATIONS for cells in first.slice(0, 20).cells())
        if marked * 2 >= min(first.count, 20):
            self._refuse_keeping_deleted_rows(file, column)
            return not self._loads
        if self._loads:
            raise DynaferryError(
                f"{file.path} is named as AWS DMS names its files, but its rows do not fit their "
                "columns, or have no Op of I, U or D. If the files have no header, give --columns "
                "with the columns of the LOAD files, which start with Op only if their rows start "
                "with I. If the changes have no Op, load the LOAD files and then the others, with "
                "a pattern for each."
            )
        return False

    def _refuse_keeping_deleted_rows(self, file: File, column: str) -> None:
        if column in ("I", "U", "D"):
            raise DynaferryError(
                f"{file.path} is from AWS DMS, and has no header. Give --columns with the names "
                f"of its columns, starting with {_OP}."
            )
        where = self._request.uses.where
        if self._deletes:
            # To skip a change would keep the item as it was before that change.
            is_right = where is None and self._deletes.matches({column: {"S": "D"}})
        else:
            skips = where is not None and column in names_in(parse_where(where))
            is_right = column in self._request.uses.typed and not skips
        if not is_right:
            raise DynaferryError(
                f"{file.path} is from AWS DMS, where a row whose {column} is D was deleted. To "
                f"apply the changes to a table, give --delete-where \"{column} = 'D'\" --drop "
                f"{column}. Give no --where: add the rows that you do not want to --delete-where, "
                "with OR. To take every row as it is, the deleted ones too, give --type "
                f"{column}:S."
            )


def _refuse_mixture(files: list[File], known: set[File]) -> None:
    """Refuse files whose order is unknown, and tables that would delete each other's rows."""
    if unknown := next((file for file in files if file not in known), None):
        raise DynaferryError(
            f"{unknown.path} lies among the files of AWS DMS, but its name does not say where it "
            "belongs in their order. Leave it out with a pattern, or copy the LOAD files first "
            "and the changes in a second job."
        )
    tables = sorted({_DATE_FOLDERS.sub("", "/" + dirname(file.path))[1:] for file in files})
    if len(tables) > 1:
        raise DynaferryError(
            f"AWS DMS writes a folder for each table, and these files are from {len(tables)}, such "
            f"as {tables[0] or '.'} and {tables[1]}. Copy one folder in each job. If they are of "
            "one table, copy the folder of the full load first."
        )
