"""Writing to a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, ClassVar

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql.sqlite import existing_file, path_in
from dynaferry.connectors.sql_tables.columns import Described
from dynaferry.connectors.sql_tables.connection import (
    LOCK_SECONDS,
    PARAMETER,
    Missing,
    Row,
    SqlConnection,
    TableName,
)


class SqliteTables(SqlConnection):
    """The `SqlConnection` for a SQLite file."""

    # With JSON alone as its type, a column would turn the text of a number into a float.
    types: ClassVar = {
        **{"text": "TEXT", "number": "NUMERIC", "boolean": "BOOLEAN"},
        **{"binary": "BLOB", "json": "JSON TEXT"},
    }
    key_types: ClassVar = {"text": ("TEXT",) * 2, "number": ("TEXT",) * 2, "binary": ("BLOB",) * 2}
    for_update = ""
    schema = "main"

    def __init__(self, location: str, missing: Missing) -> None:
        path = existing_file(location) if missing == "refuse" else path_in(location)
        if str(path) in (":memory:", "."):
            raise DynaferryError(
                "The URL names no file. Write sqlite:///RELATIVE or sqlite:////ABSOLUTE."
            )
        self.location = str(path.resolve())
        self._connection = sqlite3.connect(
            path if missing == "create" or path.exists() else ":memory:",
            LOCK_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self.execute("PRAGMA foreign_keys = ON")

    @contextmanager
    def defining_tables(self) -> Iterator[None]:
        if not self.execute("PRAGMA page_count").fetchone()[0]:
            # In a new file, this lets queries run while a job writes.
            self.execute("PRAGMA journal_mode = WAL")
        with self.transaction():
            yield

    def execute(self, statement: str, parameters: Row = ()) -> Any:
        return self._connection.execute(statement.replace(PARAMETER, "?"), self._bound(parameters))

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        try:
            super().commit()
        except sqlite3.IntegrityError:
            raise DynaferryError(
                "A deferred foreign key refuses one of the latest rows, and SQLite does not say "
                "which. Add the rows that they refer to first."
            ) from None

    def readers_block_writers(self) -> bool:
        return bool(self.execute("PRAGMA journal_mode").fetchone()[0] != "wal")

    def spelled(self, table: TableName) -> TableName:
        query = f"SELECT name FROM sqlite_master WHERE name = {PARAMETER} COLLATE NOCASE"
        found = self.execute(query, [table.name]).fetchone()
        return table._replace(name=found[0]) if found else table

    def describe(self, table: TableName) -> list[Described]:
        query = f"SELECT * FROM pragma_table_xinfo({PARAMETER}, {PARAMETER})"
        return [
            Described(
                name=name, type=type.lower(), key=key, default=default, is_generated=hidden > 0
            )
            for _, name, type, _, default, key, hidden in self.execute(query, table[::-1])
        ]

    def upsert(
        self, table: TableName, columns: list[str], key: list[str], sets: list[str], rows: list[Row]
    ) -> None:
        # A constraint's own ON CONFLICT REPLACE would delete another row. OR ABORT overrides that,
        # but also the INSERT OR IGNORE of a trigger, so it is given only where it is needed.
        query = f"SELECT 1 FROM sqlite_master WHERE name = {PARAMETER} AND sql LIKE '%CONFLICT%'"
        insert = "INSERT OR ABORT" if self.execute(query, [table.name]).fetchall() else "INSERT"
        self._connection.executemany(
            f"{insert} INTO {self.named(table)} ({self.listed(columns)}) "
            f"VALUES ({', '.join('?' * len(columns))}) {self.on_conflict(key, sets)}",
            map(self._bound, rows),
        )

    def _bound(self, row: Row) -> Row:
        if Decimal not in map(type, row):
            return row
        return [self.nearest_number(f"{cell:f}") if type(cell) is Decimal else cell for cell in row]

    def nearest_number(self, text: str) -> Any:
        return int(text) if "." not in text and abs(int(text)) < 2**63 else float(text)

    def plain_number(self, text: str) -> Any:
        return float(text) if "." in text else int(text)

    def refusal_in(self, error: Exception) -> str | None:
        is_fault = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
        if is_fault and not self._connection.in_transaction:
            raise DynaferryError(
                f"A trigger has rolled the transaction back, and said {quoted(str(error))}. Change "
                "its RAISE(ROLLBACK) to RAISE(ABORT), so that only its row is rejected."
            )
        return str(error) if is_fault else None

    def may_pass(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")

    def close(self) -> None:
        self._connection.close()
