"""Writing to MySQL and MariaDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Context, Decimal
from typing import Any, ClassVar

import pymysql
from pymysql.constants import ER

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.connectors.sql.mysql import open_connection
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

# Without these modes, the server would cut a value down to fit, or make a table of another engine.
_SESSION = (
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', "
    f"time_zone = '+00:00', wait_timeout = {IDLE_SECONDS}, sql_select_limit = DEFAULT, "
    f"lock_wait_timeout = {LOCK_SECONDS}"
)
_TABLE = f"table_schema = {PARAMETER} AND table_name = {PARAMETER}"
# A server that has vanished would otherwise be waited for until the system's keep-alive, in hours.
_SILENT_SECONDS = 600
_DEFINING_LOCK = "concat('dynaferry ', left(database(), 50))"
_STEP, _DIGITS = Decimal("1e-30"), Context(prec=70)
# These are a row that is too large, a value that is cut off or of the wrong type, a missing value,
# a trigger's signal, a value for a generated column, bad JSON, and a failed check.
_FAULTS_OF_A_ROW = {1118, 1265, 1292, 1364, 1366, 1644, 1906, 3105, 3140, 3819, 4025}
# These are too many connections, a server that is stopping or read-only, a wait for a lock, a
# deadlock and a connection that was killed.
_PASSING = {1040, 1053, 1205, 1213, 1290, 1836, 1927, 4031}


class MysqlTables(SqlConnection):
    """The `SqlConnection` for MySQL and MariaDB."""

    types: ClassVar = {
        **{"text": "mediumtext", "number": "decimal(65,30)", "boolean": "tinyint(1)"},
        **{"binary": "mediumblob", "json": "json"},
    }
    # Every collation of text takes some different keys for one.
    key_types: ClassVar = dict.fromkeys(
        ("text", "number", "binary"), ("varbinary(2048)", "varbinary(1024)")
    )
    name_type = "varchar(64)"
    table_options = " ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    # A row must fit in half a page, with both keys and up to 40 bytes of each other value.
    most_columns = 120
    json_depth, json_digits = 30, 15

    def __init__(self, location: str, missing: Missing) -> None:
        self._connection, self.location = open_connection(location, _SILENT_SECONDS)
        self._connection.autocommit(True)
        self.execute(_SESSION)
        # A packet holds a few bytes besides the statement.
        self._longest_statement = self.execute("SELECT @@max_allowed_packet").fetchone()[0] - 16
        self.schema = self.location[1]
        if not self.schema:
            raise DynaferryError("The URL names no database. Write mysql://USER@HOST/DATABASE.")

    def execute(self, statement: str, parameters: Row = ()) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(in_format_style(statement), tuple(parameters))
        return cursor

    def _encoded(self, statement: str, parameters: Row) -> bytes:
        text = self._connection.cursor().mogrify(in_format_style(statement), tuple(parameters))
        return text.encode(errors="surrogateescape")

    def begin_reading(self) -> None:
        self.execute("SET SESSION wait_timeout = 2147483, lock_wait_timeout = DEFAULT")
        self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.execute("START TRANSACTION READ ONLY")

    @contextmanager
    def defining_tables(self) -> Iterator[None]:
        if not self.execute(f"SELECT get_lock({_DEFINING_LOCK}, {LOCK_SECONDS})").fetchone()[0]:
            raise pymysql.OperationalError(ER.LOCK_WAIT_TIMEOUT, "Another job is changing tables")
        try:
            with self.transaction():
                yield
        finally:
            if self._connection.open:
                self.execute(f"DO release_lock({_DEFINING_LOCK})")

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def describe(self, table: TableName) -> list[Described]:
        query = f"SELECT engine FROM information_schema.tables WHERE {_TABLE}"
        found = self.execute(query, table).fetchone()
        if found is None:
            return []
        if found[0] in ("MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE", "BLACKHOLE"):
            raise DynaferryError(
                f"The table {table.name} has the engine {found[0]}, which has no transactions. "
                "Change it to InnoDB."
            )
        keys = self.execute(f"SHOW KEYS FROM {self.named(table)} WHERE Key_name = 'PRIMARY'")
        places = {row[4]: row[3] for row in keys}
        columns = self.execute(
            "SELECT column_name, column_type, column_default, extra "
            f"FROM information_schema.columns WHERE {_TABLE} ORDER BY ordinal_position",
            table,
        )
        return [
            Described(
                name=name,
                type=type.lower(),
                key=places.get(name, 0),
                default=self._as_expression(default, extra),
                is_generated="auto_increment" in extra or " GENERATED" in extra,
            )
            for name, type, default, extra in columns
        ]

    def _as_expression(self, default: str | None, extra: str) -> str | None:
        """Return a column's default with text in quotes, which only MariaDB gives it."""
        if "MariaDB" in self._connection.get_server_info():
            return None if default == "NULL" else default
        is_expression = "DEFAULT_GENERATED" in extra or default == "CURRENT_TIMESTAMP"
        return default if default is None or is_expression else f"'{default}'"

    def has_type(self, column: Described, declared: str) -> bool:
        # MariaDB's JSON is another name for this type.
        return column.type in (declared, "longtext" if declared == "json" else declared)

    def upsert(
        self, table: TableName, columns: list[str], key: list[str], sets: list[str], rows: list[Row]
    ) -> None:
        values = ", ".join([f"({', '.join(PARAMETER * len(columns))})"] * len(rows))
        # A clash in any unique index would update the row that it is with. Making that row's key
        # NULL fails the statement instead.
        same = " AND ".join(f"{name} = VALUES({name})" for name in map(self.quoted, key))
        changes = [f"{self.quoted(key[0])} = IF({same}, {self.quoted(key[0])}, NULL)"]
        changes += [f"{name} = VALUES({name})" for name in map(self.quoted, sets)]
        statement = self._encoded(
            f"INSERT INTO {self.named(table)} ({self.listed(columns)}) VALUES {values} "
            f"ON DUPLICATE KEY UPDATE {', '.join(changes)}",
            [cell for row in rows for cell in row],
        )
        if len(statement) <= self._longest_statement:
            self._insert(statement, key[0])
        elif len(rows) > 1:
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                self.upsert(table, columns, key, sets, half)
        else:
            raise DynaferryError(
                f"A row of {table.name} takes {len(statement):,} bytes to send, which is more than "
                "the server's max_allowed_packet. Raise that setting to 16M."
            )

    def _insert(self, statement: bytes, first_key: str) -> None:
        try:
            self._connection.query(statement)
        except pymysql.IntegrityError as error:
            if _code_of(error) == ER.BAD_NULL_ERROR and f"'{first_key}'" in error.args[1]:
                raise BadRecordError("another row has its value in a unique index") from None
            raise

    def comes_after(self, key: list[str], cells: Row) -> tuple[str, Row]:
        # A comparison of rows would not use the index.
        first = f"{self.quoted(key[0])} > {PARAMETER}"
        if len(key) == 1:
            return first, cells
        rest, more = self.comes_after(key[1:], cells[1:])
        return f"({first} OR ({self.quoted(key[0])} = {PARAMETER} AND {rest}))", [
            cells[0],
            cells[0],
            *more,
        ]

    def key_cell(self, kind: str, text: str) -> Any:
        return text.encode()

    def nearest_number(self, text: str) -> Any:
        value = Decimal(text)
        rounded = value.quantize(_STEP, context=_DIGITS) if value.adjusted() < 35 else None
        return rounded if rounded is not None and rounded.adjusted() < 35 else None

    def refusal_in(self, error: Exception) -> str | None:
        is_fault = isinstance(error, pymysql.DataError | pymysql.IntegrityError)
        return str(error.args[-1]) if is_fault or _code_of(error) in _FAULTS_OF_A_ROW else None

    def may_pass(self, error: Exception) -> bool:
        is_ours = isinstance(error, pymysql.MySQLError)
        return is_ours and (not self._connection.open or _code_of(error) in _PASSING)

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()


def _code_of(error: Exception) -> object:
    return error.args[0] if isinstance(error, pymysql.MySQLError) and error.args else None
