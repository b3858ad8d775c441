"""The `postgresql` and `mysql` inputs of a job."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.reporting import Reporter
from dynaferry.commands.embulk.column_options import ColumnOptions
from dynaferry.commands.embulk.jdbc_options import Driver, driver_for
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.connectors.sql.database import Select, TypeMapping
from dynaferry.connectors.sql.session import session
from dynaferry.connectors.sql.source import open_sql
from dynaferry.model.watermarks import Start, Watermark

_POSTGRESQL_KEY = """
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
    WHERE indisprimary AND indrelid = CAST(E'{}' AS regclass)
    ORDER BY array_position(CAST(indkey AS int2[]), attnum)
"""


class SqlOptions(msgspec.Struct, kw_only=True):
    """The options of embulk-input-postgresql and embulk-input-mysql."""

    type: str
    host: str
    port: int | None = None
    user: str
    password: str = ""
    database: str
    schema: str | None = None
    query: str | None = None
    table: str | None = None
    select: str = "*"
    where: str | None = None
    order_by: str | None = None
    ssl: str | None = None
    options: dict[str, str | None] = {}
    default_timezone: str = "UTC"
    column_options: dict[str, Any] = {}
    default_column_options: dict[str, Any] = {}
    incremental: bool = False
    incremental_columns: list[str] = []
    last_record: list[str] = []
    # These tune the Java driver, and change nothing here.
    fetch_rows: int = 0
    connect_timeout: int = 0
    socket_timeout: int = 0
    statement_timeout_millis: int = 0
    driver_path: str | None = None
    application_name: str | None = None


@dataclass
class _LastRecord:
    """Gives the job file's `last_record` as the start, unless an earlier run saved a later one."""

    values: list[str]
    later: Start | None

    def start(self, source: Any) -> Watermark | None:
        own = Watermark(values=list(self.values)) if self.values else None
        return (self.later and self.later.start(source)) or own


@asynccontextmanager
async def open_sql_input(
    options: SqlOptions, request: SourceRequest, reporter: Reporter
) -> AsyncIterator[Source]:
    if bool(options.query) == bool(options.table):
        raise DynaferryError("`in` needs either `query` or `table`.")
    driver = driver_for(options.type, options.ssl, options.options)
    columns = ColumnOptions(
        options.column_options, options.default_column_options, options.default_timezone, driver
    )
    url = _url(options, driver)
    read = replace(request.read, query=_query(options))
    if options.incremental:
        if read.order_key:
            raise DynaferryError("An incremental job has an order already. Leave out --order-key.")
        names = options.incremental_columns or await asyncio.to_thread(_primary_key, url, options)
        read = replace(read, incremental=names)
        if request.increment is None:
            reporter.note("Without -c DIFF.yml, the next run starts where this one does.")
    increment = _LastRecord(options.last_record, request.increment)
    mapping = TypeMapping(arrays_as_text=True)
    async with open_sql(url, read, increment, columns.converter_for, mapping) as source:
        yield source


def _url(options: SqlOptions, driver: Driver) -> str:
    postgresql = options.type == "postgresql"
    settings = dict(driver.settings)
    if postgresql and options.schema:
        path = f'-csearch_path="{options.schema}",public'.replace(" ", "\\ ")
        settings = {"options": f"{settings.pop('options', '')} {path}".lstrip(), **settings}
    login = f"{quote(options.user, safe='')}:{quote(options.password, safe='')}".removesuffix(":")
    port = options.port or (5432 if postgresql else 3306)
    url = f"{options.type}://{login}@{options.host}:{port}/{quote(options.database, safe='')}"
    return f"{url}?{urlencode(settings, quote_via=quote)}" if settings else url


def _table(options: SqlOptions) -> str:
    mark = '"' if options.type == "postgresql" else "`"
    return f"{mark}{(options.table or '').replace(mark, mark * 2)}{mark}"


def _query(options: SqlOptions) -> str:
    return options.query or (
        f"SELECT {options.select} FROM {_table(options)}"
        + (f" WHERE {options.where}" if options.where else "")
        + (f" ORDER BY {options.order_by}" if options.order_by and not options.incremental else "")
    )


def _primary_key(url: str, options: SqlOptions) -> list[str]:
    if not options.table:
        raise DynaferryError("With `query`, `incremental` needs `incremental_columns`. Add them.")
    postgresql = options.type == "postgresql"
    if postgresql:
        query = _POSTGRESQL_KEY.format(_table(options).replace("\\", "\\\\").replace("'", "''"))
    else:
        query = f"SHOW KEYS FROM {_table(options)} WHERE Key_name = 'PRIMARY'"
    with session(url, TypeMapping()) as database:
        columns, fetch = database.stream(Select(query))
        names = [
            row[columns.index("attname" if postgresql else "Column_name")] for row in fetch(99)
        ]
    # MySQL's Java driver may not list the columns of a key in order, and `last_record` depends on
    # that order.
    if not names or (len(names) > 1 and not postgresql):
        raise DynaferryError(
            f"{quoted(options.table)} has no primary key{' of one column' if names else ''}, so "
            "`incremental` needs `incremental_columns`. Add them."
        )
    return names
