"""SQLite, from the standard library."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.sql.database import Fetch, JsonText, KeyColumn, Saved, Select, TypeMapping
from dynaferry.model.values import from_base64


class _StoredTime(datetime):
    """A time that prints as it is stored, so that a reject shows the database's own text."""

    stored = ""

    def __str__(self) -> str:
        return self.stored


def _time(value: Any) -> Any:
    with suppress(ValueError, TypeError):
        if len(value) > 10:
            moment = _StoredTime.fromisoformat(value)
            moment.stored = value
            return moment
    return value


# SQLite has no such types, but a column can be declared with their names.
_BY_DECLARED_TYPE: dict[str, Callable[[Any], Any]] = {
    "BOOL": lambda value: bool(value) if value in (0, 1) else value,
    "JSON": lambda value: JsonText(value) if isinstance(value, str) else value,
    "DATETIME": _time,
    "TIMESTAMP": _time,
}


def _restored(value: Saved) -> bytes | str | int | float:
    if value.kind == "bytes":
        return from_base64(value.text)
    if value.kind == "text":
        return value.text
    return int(value.text) if value.text.lstrip("-").isdigit() else float(value.text)


def path_in(location: str) -> Path:
    """Return the file's path. `sqlite:///a.db` is relative and `sqlite:////a.db` absolute."""
    return Path(unquote(location.removeprefix("/")))


def existing_file(location: str) -> Path:
    if not (path := path_in(location)).is_file():
        raise DynaferryError(
            f"There is no file at {path}. Write sqlite:///RELATIVE or sqlite:////ABSOLUTE."
        )
    return path


class Sqlite:
    """The `Database` for a SQLite file."""

    connected = True

    def __init__(self, location: str, mapping: TypeMapping) -> None:
        path = existing_file(location)
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        self.location = self.pin = str(path.resolve())
        self._bound: list[Any] = []
        self._cursors: list[sqlite3.Cursor] = []
        self._connection.create_function(
            "dynaferry_value", 1, self._bound.__getitem__, deterministic=True
        )

    def identifier(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def column_types(self, statement: str) -> list[tuple[str, Any]]:
        self._connection.execute(f"CREATE TEMP VIEW dynaferry_query AS {statement}")
        columns = self._connection.execute("PRAGMA table_info(dynaferry_query)").fetchall()
        self._connection.execute("DROP VIEW temp.dynaferry_query")
        return [(column[1], column[2].upper()) for column in columns]

    def has_rows(self, select: Select) -> bool:
        return self._connection.execute(f"{select.statement} LIMIT 1").fetchone() is not None

    def key_column(self, name: str, order: str, column_type: Any) -> KeyColumn | None:
        # A unary plus keeps the column's collation, and stops SQLite from converting either side of
        # a comparison.
        stored = f"+{name}"
        return KeyColumn(
            saved=stored,
            compared=stored,
            literal=self._literal,
            # NOCASE and RTRIM are the only collations that tie unequal texts.
            tie=f"CASE typeof({name}) WHEN 'text' THEN lower(rtrim({name})) ELSE {name} END",
        )

    def _literal(self, value: Saved) -> str:
        """Return a call that gives the value.

        A literal can hold no NUL and may round a float, and a view can hold no parameter.
        """
        self._bound.append(_restored(value))
        return f"dynaferry_value({len(self._bound) - 1})"

    def stream(self, select: Select) -> tuple[tuple[str, ...], Fetch]:
        statement = select.statement
        declared = [kind for _, kind in self.column_types(statement)]
        converters = [
            next(
                (convert for name, convert in _BY_DECLARED_TYPE.items() if kind.startswith(name)),
                None,
            )
            for kind in declared
        ]
        self._cursors.append(cursor := self._connection.execute(statement))

        def fetch(count: int) -> Sequence[Any]:
            return [
                [
                    convert(cell) if convert else cell
                    for convert, cell in zip(converters, row, strict=True)
                ]
                for row in cursor.fetchmany(count)
            ]

        return tuple(column[0] for column in cursor.description), fetch

    def close(self) -> None:
        # A cursor with rows left would keep the file locked, even after its connection is closed.
        while self._cursors:
            self._cursors.pop().close()
        self._connection.close()
