"""MySQL and MariaDB, through PyMySQL."""

import os
import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, ER, FIELD_TYPE, FLAG

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql.database import (
    Fetch,
    JsonText,
    KeyColumn,
    Saved,
    Select,
    TypeMapping,
    Unfit,
    UtcTime,
)
from dynaferry.connectors.sql.mysql_floats import (
    ALL_ROWS,
    VECTOR,
    is_rounded,
    keeping_its_offset,
    keeping_its_order,
    shortest,
    vector_numbers,
)
from dynaferry.model.values import from_base64

_SETTINGS = ("unix_socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "password")
_SSL_MODES = ("REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_DATES = (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP)
_WHOLE_OR_DECIMAL = (
    FIELD_TYPE.TINY,
    FIELD_TYPE.SHORT,
    FIELD_TYPE.INT24,
    FIELD_TYPE.LONG,
    FIELD_TYPE.LONGLONG,
    FIELD_TYPE.NEWDECIMAL,
)
# ORDER BY looks at only `max_sort_length` bytes, of which a character may take several.
_LONGEST_KEY = 1000
_SORT_BYTES = 8192
# A server on Windows accepts no more seconds than this.
_LONGEST_WAIT = 2_147_483
# The statement runs on while a table is created, and while a job is paused or throttled. MySQL and
# MariaDB each lack some of these.
_SESSION = {
    "net_write_timeout": _LONGEST_WAIT,
    "wait_timeout": _LONGEST_WAIT,
    "idle_transaction_timeout": 0,
    "idle_readonly_transaction_timeout": 0,
    "max_execution_time": 0,
    "max_statement_time": 0,
    "sql_select_limit": ALL_ROWS,
    "max_sort_length": _SORT_BYTES,
}


def open_connection(
    location: str, patience: int | None = None
) -> tuple[pymysql.Connection, list[Any]]:
    """Connect, and return the connection with the server and the database that it is to.

    The connection is given up if the server is silent for `patience` seconds.
    """
    parts = urlsplit(f"mysql://{location}")
    given: dict[str, Any] = dict(parse_qsl(parts.query))
    if given.keys() - {*_SETTINGS, "charset"}:
        raise DynaferryError(
            f"A MySQL URL takes only these settings after its '?': {', '.join(_SETTINGS)}."
        )
    password = unquote(parts.password or "") or os.environ.get("MYSQL_PWD", "")
    tls = _tls_settings(given)
    others = {name: value for name, value in given.items() if not name.startswith("ssl_")}
    settings: dict[str, Any] = {"password": password, **tls, **others, "charset": "utf8mb4"}
    connection = pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        database=unquote(parts.path.lstrip("/")) or None,
        connect_timeout=8,
        read_timeout=patience,
        write_timeout=patience,
        **settings,
    )
    # PyMySQL 1.1 continues without encryption if the server has no TLS.
    if tls and not connection.server_capabilities & CLIENT.SSL:  # type: ignore[attr-defined]
        connection.close()
        raise pymysql.OperationalError("SSL is required but the server doesn't support it")
    socket = given.get("unix_socket")
    server = str(Path(socket).resolve()) if socket else [parts.hostname, parts.port or 3306]
    return connection, [server, unquote(parts.path.lstrip("/"))]


class Mysql:
    """The `Database` for MySQL and MariaDB."""

    def __init__(self, location: str, mapping: TypeMapping) -> None:
        self._connect_again = partial(Mysql, location, mapping)
        self._connection, self.location = open_connection(location)
        self.pin = self.location
        with self._connection.cursor() as cursor:
            for name, value in _SESSION.items():
                _set_if_known(cursor, name, value)
            cursor.execute("SET SESSION time_zone = '+00:00'")
            cursor.execute("START TRANSACTION READ ONLY")
            self._json_columns = _json_columns(cursor)

    @property
    def connected(self) -> bool:
        return self._connection.open

    def identifier(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def column_types(self, statement: str) -> list[tuple[str, Any]]:
        cursor: Any = self._connection.cursor()
        with cursor:
            cursor.execute(statement)
            return [(field.name, field) for field in cursor._result.fields]

    def has_rows(self, select: Select) -> bool:
        select = replace(select, query=keeping_its_offset(select.query))
        with self._execute(f"{select.statement} LIMIT 1") as cursor:
            return cursor.fetchone() is not None

    def _execute(self, statement: str) -> Any:
        """Return a cursor that reads the rows as they are fetched."""
        cursor: Any = self._connection.cursor(pymysql.cursors.SSCursor)
        cursor.execute(statement)
        for index, field in enumerate(cursor._result.fields):
            if field.type_code == VECTOR:
                # PyMySQL would decode the bytes as ASCII, as it does for any type that it lacks.
                cursor._result.converters[index] = (None, vector_numbers)
        return cursor

    def key_column(self, name: str, order: str, column_type: Any) -> KeyColumn | None:
        kind = column_type.type_code
        if kind in (FIELD_TYPE.JSON, FIELD_TYPE.GEOMETRY, VECTOR):
            return None
        if kind in _WHOLE_OR_DECIMAL:
            return KeyColumn(saved=f"{name} + 0", compared=name, literal=_exact)
        if kind in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
            # A FLOAT is sent rounded to six digits.
            double = f"{name} + 0e0"
            return KeyColumn(saved=double, compared=double, literal=self._double)
        if number := _as_number(name, column_type):
            column = KeyColumn(saved=number, compared=number, literal=_exact)
            if kind == FIELD_TYPE.TIMESTAMP:
                return replace(column, not_before=partial(_from_moment, name), from_text=_seconds)
            return column
        column = KeyColumn(saved=f"CONCAT({name})", compared=name, literal=self._string)
        if kind in _DATES:
            return replace(column, from_text=lambda text: text.removesuffix("Z"))
        # Most collations take a text as tied with itself and any blanks after it.
        blank = f"WEIGHT_STRING(CONCAT(LEFT({name}, 0), ' '))"
        weight = f"TRIM(TRAILING {blank} FROM WEIGHT_STRING(RTRIM({name})))"
        return replace(column, tie=weight, longest=_LONGEST_KEY)

    def _double(self, value: Saved) -> str:
        return str(self._connection.escape(float(value.text)))

    def _string(self, value: Saved) -> str:
        if value.kind == "bytes":
            return f"x'{from_base64(value.text).hex()}'"
        return str(self._connection.escape(value.text))

    def stream(self, select: Select) -> tuple[tuple[str, ...], Fetch]:
        select = replace(select, query=keeping_its_offset(select.query))
        floats = self._rounded_columns(select.query)
        is_subquery = bool(floats or select.added or select.clauses)
        json = self._json_indexes(select.query) if is_subquery and self._json_columns else None
        if not floats:
            columns, fetch = self._stream(select.statement, json)
            self._refuse_rounded_columns()
            return columns, fetch
        doubles = tuple(f"ferried.{self.identifier(name)} + 0e0" for name in floats.values())
        query = select.query if select.clauses else keeping_its_order(select.query)
        columns, fetch = self._stream(
            Select(query, select.added + doubles, select.clauses).statement, json
        )

        def fetch_exactly(count: int) -> Sequence[Any]:
            rows = fetch(count)
            for row in rows:
                for index in reversed(floats):
                    double = row.pop()
                    row[index] = None if double is None else shortest(double)
            return rows

        return columns[: -len(floats)], fetch_exactly

    def _rounded_columns(self, query: str) -> dict[int, str]:
        try:
            types = self.column_types(Select(query, clauses="LIMIT 0").statement)
        except pymysql.MySQLError:
            if not self.connected:
                raise
            # Not every statement can be a subquery. A faulty one fails again when it is run, with
            # the server's own error.
            return {}
        return {index: name for index, (name, field) in enumerate(types) if is_rounded(field)}

    def _refuse_rounded_columns(self) -> None:
        if rounded := [field.name for field in self._cursor._result.fields if is_rounded(field)]:
            raise DynaferryError(
                f"The FLOAT column {quoted(rounded[0])} would be rounded to six digits, because "
                "the query cannot be a subquery. Write a plain SELECT in which no two columns have "
                "the same name, or select the column + 0e0."
            )

    def _json_indexes(self, query: str) -> set[int]:
        """Find the JSON columns by starting the query itself on a spare connection.

        A subquery would hide each column's table.
        """
        with closing(self._connect_again()) as spare:
            with spare._connection.cursor() as cursor:
                cursor.execute("SET SESSION sql_select_limit = 0")
            spare._stream(query)
            fields = spare._cursor._result.fields
            return {index for index, field in enumerate(fields) if self._is_json(field, query)}

    def _stream(
        self, statement: str, json: set[int] | None = None
    ) -> tuple[tuple[str, ...], Fetch]:
        cursor = self._cursor = self._execute(statement)
        # `cursor.description` lacks each column's table and real name, which tell MariaDB's JSON.
        fields = cursor._result.fields
        if json is None:
            json = {index for index, f in enumerate(fields) if self._is_json(f, statement)}
        converters = [
            (index, convert)
            for index, f in enumerate(fields)
            if (convert := JsonText if index in json else self._converter(f))
        ]

        def fetch(count: int) -> Sequence[Any]:
            rows = [list(row) for row in cursor.fetchmany(count)]
            for index, convert in converters:
                for row in rows:
                    row[index] = None if row[index] is None else convert(row[index])
            return rows

        return tuple(field.name for field in fields), fetch

    def _is_json(self, field: Any, statement: str) -> bool:
        # An expression, a union or a subquery hides a column's table.
        known = field.org_table not in ("", "ferried")
        tables = [field.org_table] if known else re.findall(r"\w+", statement)
        return field.type_code == FIELD_TYPE.JSON or any(
            (table, field.org_name) in self._json_columns for table in tables
        )

    def _converter(self, field: Any) -> Callable[[Any], Any] | None:
        if field.type_code == FIELD_TYPE.TINY and field.length == 1:
            return lambda number: bool(number) if number in (0, 1) else number
        if field.type_code == FIELD_TYPE.BIT:
            return lambda bits: bool(bits[0]) if field.length == 1 else int.from_bytes(bits)
        if field.type_code == FIELD_TYPE.TIME:
            return lambda span: (
                (datetime.min + span).time() if timedelta(0) <= span < timedelta(1) else span
            )
        if field.type_code == FIELD_TYPE.TIMESTAMP:
            return _utc_time
        if field.type_code in _DATES:
            return lambda moment: Unfit(moment) if isinstance(moment, str) else moment
        return None

    def close(self) -> None:
        # Without this, PyMySQL would first read the rest of the result, however long that is.
        if result := getattr(getattr(self, "_cursor", None), "_result", None):
            result.unbuffered_active = False
        self._connection.close()


def _tls_settings(given: dict[str, Any]) -> dict[str, Any]:
    files = {name: given[name] for name in ("ssl_ca", "ssl_cert", "ssl_key") if name in given}
    if "ssl_mode" not in given:
        verify = {"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in given else {}
        return files | verify
    mode = given["ssl_mode"].upper()
    if mode not in _SSL_MODES:
        raise DynaferryError(f"In a MySQL URL, ssl_mode is one of {', '.join(_SSL_MODES)}.")
    context = ssl.create_default_context(cafile=files.get("ssl_ca"))
    # The certificates that MySQL makes for itself do not pass.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED" and "ssl_ca" not in files:
        context.verify_mode = ssl.CERT_NONE
    if "ssl_cert" in files:
        context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"))
    return {"ssl": context}


def _set_if_known(cursor: Any, name: str, value: int) -> None:
    try:
        cursor.execute(f"SET SESSION {name} = {value}")
    except pymysql.MySQLError as error:
        if error.args[0] != ER.UNKNOWN_SYSTEM_VARIABLE:
            raise


def _utc_time(moment: datetime | str) -> UtcTime | Unfit:
    if isinstance(moment, str):
        return Unfit(moment)
    return UtcTime.combine(moment.date(), moment.time())


def _exact(value: Saved) -> str:
    """Write a number without an exponent, with which MySQL would take it for a float."""
    return format(Decimal(value.text), "f")


def _from_moment(name: str, seconds: Saved) -> str:
    return f"{name} >= FROM_UNIXTIME({_exact(seconds)})" if Decimal(seconds.text) > 0 else "TRUE"


def _seconds(text: str) -> str:
    moment = datetime.fromisoformat(text)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return str(Decimal(since // timedelta(microseconds=1)).scaleb(-6))


def _as_number(name: str, field: Any) -> str | None:
    """Return SQL for a column's number, if its type sorts by that and not by its text."""
    if field.flags & (FLAG.ENUM | FLAG.SET) or field.type_code == FIELD_TYPE.BIT:
        return f"CAST({name} AS UNSIGNED)"
    if field.type_code in (FIELD_TYPE.TIME, FIELD_TYPE.YEAR):
        return f"{name} + 0"
    if field.type_code == FIELD_TYPE.TIMESTAMP:
        # This number is the same in any zone, even in the hour that comes twice when the clocks go
        # back.
        return f"COALESCE(UNIX_TIMESTAMP({name}), 0)"
    return None


def _json_columns(cursor: Any) -> set[tuple[str, str]]:
    """Find the table and name of MariaDB's JSON columns, which are text with a check.

    MySQL has a real JSON type, and its view of checks has no `table_name`.
    """
    with suppress(pymysql.MySQLError):
        cursor.execute(
            "SELECT table_name, check_clause FROM information_schema.check_constraints WHERE "
            "constraint_schema = DATABASE()"
        )
        return {
            (table, m[1])
            for table, clause in cursor.fetchall()
            if (m := re.fullmatch(r"json_valid\(`(.*)`\)", clause))
        }
    return set()
