"""PostgreSQL, through psycopg."""

from contextlib import suppress
from datetime import date, datetime
from typing import Any

import psycopg
from psycopg import sql
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.string import TextLoader

from dynaferry.connectors.sql.database import (
    ArrayText,
    Fetch,
    JsonText,
    KeyColumn,
    Saved,
    Select,
    TypeMapping,
    Unfit,
)
from dynaferry.model.values import from_base64

_AS_TEXT = ["interval", "time", "timetz", "inet", "cidr", "uuid", "record"] + [
    f"{base}{kind}range"
    for base in ("int4", "int8", "num", "date", "ts", "tstz")
    for kind in ("", "multi")
]
# In other types, equal values may print differently: 1.0 and 1.00, or '1 day' and '24 hours'.
_ONE_TEXT_EACH = ("smallint", "integer", "bigint", "uuid")
# The transaction stays open while a table is created, and while a job is paused or throttled.
# Older servers lack some of these settings. A statement timeout that the user asked for stays.
_LIFT_TIMEOUTS = """
    SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')
    OR name = 'statement_timeout' AND source <> 'client'
"""


class _JsonLoader(Loader):
    def load(self, data: Any) -> JsonText:
        return JsonText(bytes(data).decode())


class _TimeLoader(Loader):
    """Loads dates and times. psycopg's own loader fails the whole fetch on one `infinity`."""

    def load(self, data: Any) -> date | Unfit:
        text = bytes(data).decode()
        try:
            return date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text)
        except ValueError:
            return Unfit(text)


def _array_text_loader(as_list: Any) -> type[Loader]:
    class ArrayTextLoader(Loader):
        """Loads an array as its text, with the elements that `as_list` finds in it."""

        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._as_list = as_list(oid, context)

        def load(self, data: Any) -> ArrayText:
            text = ArrayText(bytes(data).decode())
            text.elements = self._as_list.load(data)
            return text

    return ArrayTextLoader


# With these, a server that vanishes while a statement waits for it is noticed within a minute.
_TIMEOUTS = {
    "connect_timeout": 8,
    "keepalives_idle": 30,
    "keepalives_interval": 5,
    "keepalives_count": 6,
}


def open_connection(location: str) -> psycopg.Connection[Any]:
    url = f"postgresql://{location}"
    defaults: dict[str, Any] = {name: n for name, n in _TIMEOUTS.items() if f"{name}=" not in url}
    return psycopg.connect(url, client_encoding="utf8", **defaults)


class Postgresql:
    """The `Database` for PostgreSQL."""

    def __init__(self, location: str, mapping: TypeMapping) -> None:
        self._mapping = mapping
        self._registered: set[int] = set()
        self._connection = open_connection(location)
        self._connection.read_only = True
        self._connection.execute(_LIFT_TIMEOUTS)
        self._connection.execute(
            "SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET extra_float_digits = 3"
        )
        loaders: dict[Any, list[str]] = {
            TextLoader: _AS_TEXT,
            _JsonLoader: ["json", "jsonb"],
            _TimeLoader: ["date", "timestamp", "timestamptz"],
        }
        for loader, names in loaders.items():
            for name in names:
                self._connection.adapters.register_loader(name, loader)
        info = self._connection.info
        self.location = [info.host, info.port, info.dbname]
        role_and_path = self._row("SELECT current_user, current_setting('search_path')")
        self.pin = [*self.location, self._cluster_id(), *role_and_path]

    @property
    def connected(self) -> bool:
        return not self._connection.closed

    def identifier(self, name: str) -> str:
        return sql.Identifier(name).as_string(self._connection)

    def column_types(self, statement: str) -> list[tuple[str, Any]]:
        cursor = self._connection.execute(statement.encode())
        return [(column.name, column.type_code) for column in cursor.description or ()]

    def has_rows(self, select: Select) -> bool:
        return bool(self._row(f"SELECT EXISTS ({select.statement})")[0])

    def key_column(self, name: str, order: str, column_type: Any) -> KeyColumn | None:
        type_name, category = self._row(
            f"SELECT format_type(oid, -1), typcategory FROM pg_type WHERE oid = {column_type:d}"
        )
        # An anonymous record cannot be read back from its text.
        if category == "P":
            return None

        def literal(value: Saved) -> str:
            plain = from_base64(value.text) if value.kind == "bytes" else value.text
            return f"CAST({sql.Literal(plain).as_string(self._connection)} AS {type_name})"

        rank = f"dense_rank() OVER (ORDER BY {order})"
        return KeyColumn(
            saved=f"CAST({name} AS text)",
            compared=f"CAST({name} AS {type_name})",
            literal=literal,
            tie=None if type_name in _ONE_TEXT_EACH else rank,
        )

    def _row(self, statement: str) -> Any:
        return self._connection.execute(statement.encode()).fetchone()

    def _cluster_id(self) -> int | None:
        """Return an id that tells apart the servers behind one address, if this user may ask."""
        with suppress(psycopg.Error), self._connection.transaction():
            return int(self._row("SELECT system_identifier FROM pg_control_system()")[0])
        return None

    def stream(self, select: Select) -> tuple[tuple[str, ...], Fetch]:
        statement = select.statement.encode()
        # A cursor keeps the loaders that it began with, so the types are found with another
        # cursor, which is only declared and runs nothing.
        with self._connection.cursor(name="dynaferry_types") as declared:
            types = {column.type_code for column in declared.execute(statement).description or ()}
        for oid in types:
            self._register_type(oid)
        cursor = self._cursor = self._connection.cursor(name="dynaferry")
        cursor.execute(statement)
        return tuple(column.name for column in cursor.description or ()), cursor.fetchmany

    def _register_type(self, oid: int) -> None:
        """Register a loader for a type. psycopg gives an array of a custom type as text."""
        if oid in self._registered:
            return
        self._registered.add(oid)
        adapters = self._connection.adapters
        base, is_array, element, delimiter = self._row(
            "SELECT typbasetype, typoutput = 'array_out'::regproc, typelem, typdelim "
            f"FROM pg_type WHERE oid = {oid:d}"
        )
        if base:
            self._register_type(base)
            adapters.register_loader(oid, adapters.get_loader(base, Format.TEXT) or TextLoader)
            return
        if is_array and not adapters.get_loader(oid, Format.TEXT):
            self._register_type(element)
            register_array(TypeInfo("element", element, oid, delimiter=delimiter), self._connection)
        as_list = adapters.get_loader(oid, Format.TEXT)
        if is_array and as_list and self._mapping.arrays_as_text:
            adapters.register_loader(oid, _array_text_loader(as_list))

    def close(self) -> None:
        self._connection.close()
        if hasattr(self, "_cursor"):
            self._cursor.close()
