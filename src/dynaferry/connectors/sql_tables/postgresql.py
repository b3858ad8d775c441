"""Writing to PostgreSQL: rows are copied to a temporary table, and moved on from there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
from psycopg.types.string import TextLoader

from dynaferry.connectors.sql.postgresql import open_connection
from dynaferry.connectors.sql_tables.columns import Described
from dynaferry.connectors.sql_tables.connection import (
    IDLE_SECONDS,
    LOCK_SECONDS,
    PARAMETER,
    Missing,
    Row,
    SqlConnection,
    TableName,
    in_format_style,
)
from dynaferry.spec.identity import exact_digest_of

_COLUMNS = f"""
SELECT attname,
    format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)),
    coalesce(array_position(conkey, attnum), 0), pg_get_expr(adbin, adrelid),
    attidentity <> '' OR attgenerated <> ''
FROM pg_attribute
JOIN pg_type ON pg_type.oid = atttypid
JOIN pg_class ON pg_class.oid = attrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace
LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE nspname = {PARAMETER} AND relname = {PARAMETER} AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
"""
# These are bad data, a broken constraint or check option, two rows with one key, a value that is
# too large for an index, a value for a generated column, and an exception from a trigger.
_FAULTS_OF_A_ROW = ("22", "23", "44", "21", "54", "428C9", "P0001")
# These are a broken connection, a server that is stopping or has become a standby, too many
# connections, a deadlock, an idle transaction and a wait for a lock.
_PASSING = ("08", "57P", "25006", "53300", "40", "25P03", "55P03")
_DEFINING_LOCK = int.from_bytes(b"dynaferr")
_LOADED_AS_THEY_ARE = ("bool", "bytea", "numeric", "timestamp", "timestamptz", "oid")


class PostgresqlTables(SqlConnection):
    """The `SqlConnection` for PostgreSQL."""

    types: ClassVar = {
        **{"text": "text", "number": "numeric", "boolean": "boolean"},
        **{"binary": "bytea", "json": "jsonb"},
    }
    key_types: ClassVar = {
        "text": ('text COLLATE "C"',) * 2,
        "number": ("numeric",) * 2,
        "binary": ("bytea",) * 2,
    }
    holds_nul = False
    plain_numbers = r"-?+(?:[1-9][0-9]*+|0)(?:\.[0-9]++)?+"

    def __init__(self, location: str, missing: Missing) -> None:
        self._connection = connection = open_connection(location)
        connection.autocommit, connection.prepare_threshold = True, None
        connection.execute(
            f"SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'; SET TimeZone = UTC; "
            f"SET DateStyle = ISO; SET extra_float_digits = 3; SET lock_timeout = '{LOCK_SECONDS}s'"
        )
        for kind in connection.adapters.types:
            for oid in (kind.oid, kind.array_oid):
                if oid != kind.oid or not kind.name.startswith(("int", *_LOADED_AS_THEY_ARE)):
                    connection.adapters.register_loader(oid, TextLoader)
        connection.adapters.register_loader("interval", TextLoader)
        self._is_filling: dict[TableName, bool] = {}
        self.location = [connection.info.host, connection.info.port, connection.info.dbname]
        self.schema = self.execute("SELECT current_schema()").fetchone()[0] or "public"

    def execute(self, statement: str, parameters: Row = ()) -> Any:
        return self._connection.execute(in_format_style(statement).encode(), parameters)

    def begin(self) -> None:
        # A deferred constraint would fail the commit, and so not show which row is at fault.
        self._connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE"
        )

    def begin_reading(self) -> None:
        self._connection.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
            "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = 0"
        )

    @contextmanager
    def defining_tables(self) -> Iterator[None]:
        with self.transaction():
            self.execute(f"SELECT pg_advisory_xact_lock({_DEFINING_LOCK})")
            yield

    def describe(self, table: TableName) -> list[Described]:
        return [
            Described(name=name, type=type, key=key, default=default, is_generated=is_generated)
            for name, type, key, default, is_generated in self.execute(_COLUMNS, table)
        ]

    def upsert(
        self, table: TableName, columns: list[str], key: list[str], sets: list[str], rows: list[Row]
    ) -> None:
        if self._copied_straight_in(table, columns, rows):
            return
        self.execute(
            f"{self._staged(table, columns, rows)} INSERT INTO {self.named(table)} "
            f"({self.listed(columns)}) OVERRIDING SYSTEM VALUE "
            f"SELECT * FROM staged {self.on_conflict(key, sets)}"
        )

    def delete(self, table: TableName, key: list[str], keys: list[Row]) -> None:
        same = " AND ".join(f"kept.{self.quoted(name)} = staged.c{n}" for n, name in enumerate(key))
        staged = self._staged(table, key, keys)
        self.execute(f"{staged} DELETE FROM {self.named(table)} kept USING staged WHERE {same}")

    def _copied_straight_in(self, table: TableName, columns: list[str], rows: list[Row]) -> bool:
        """Fill a table that was empty at half the server's cost, until that first fails."""
        if table not in self._is_filling:
            self._is_filling[table] = not self.has_rows(table)
        if self._is_filling[table]:
            try:
                with self._connection.transaction():
                    self._copy(f"{self.named(table)} ({self.listed(columns)})", rows)
            except psycopg.Error as error:
                if self.may_pass(error):
                    raise
                self._is_filling[table] = False
        return self._is_filling[table]

    def _copy(self, place: str, rows: list[Row]) -> None:
        with self._connection.cursor().copy(f"COPY {place} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def _staged(self, table: TableName, columns: list[str], rows: list[Row]) -> str:
        """Copy the rows to a temporary table, and return a WITH clause that takes them from it."""
        stage = f"pg_temp.dynaferry_{exact_digest_of(table, columns)}"
        numbered = ", ".join(f"{self.quoted(name)} AS c{n}" for n, name in enumerate(columns))
        self.execute(
            f"CREATE TEMP TABLE IF NOT EXISTS {stage} ON COMMIT DELETE ROWS AS "
            f"SELECT {numbered} FROM {self.named(table)} WITH NO DATA"
        )
        self._copy(stage, rows)
        return f"WITH staged AS (DELETE FROM {stage} RETURNING *)"

    def nearest_number(self, text: str) -> Any:
        return text

    def refusal_in(self, error: Exception) -> str | None:
        if not isinstance(error, psycopg.Error):
            return None
        if (error.sqlstate or "").startswith(_FAULTS_OF_A_ROW) or isinstance(
            error, psycopg.DataError
        ):
            return error.diag.message_primary or str(error)
        return None

    def may_pass(self, error: Exception) -> bool:
        if not isinstance(error, psycopg.Error):
            return False
        return self._connection.closed or (error.sqlstate or "").startswith(_PASSING)

    def close(self) -> None:
        self._connection.close()
