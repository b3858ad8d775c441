"""Loading items into DuckDB as typed columns, and running a query on them."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from dynaferry.base.cores import usable_cores
from dynaferry.base.errors import DynaferryError, StoppedError, quoted
from dynaferry.base.reporting import Reporter
from dynaferry.commands.query.statement import ITEMS, Statement
from dynaferry.formats.arrow.choice import listed
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.from_items import ItemColumns
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.model.codec.attributes import raw_attributes

_SETTINGS: dict[str, Any] = {
    # Beyond this, DuckDB works on disk.
    "memory_limit": "1GB",
    "autoinstall_known_extensions": False,
    # Otherwise a table's name could stand for one of the caller's variables.
    "python_enable_replacements": False,
}
_ROWS_AT_ONCE = 8192


@contextmanager
def open_database(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an empty database in the folder, and explain its errors."""
    # DuckDB takes the items through Arrow's pool, which does not know of a container's quota.
    pa.set_cpu_count(min(pa.cpu_count(), usable_cores()))
    settings = _SETTINGS | {"threads": usable_cores()}
    try:
        with duckdb.connect(folder / "dynaferry-query.duckdb", config=settings) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            database.execute("PRAGMA disable_checkpoint_on_shutdown")
            yield database
    except (duckdb.Error, pa.ArrowException) as error:
        raise DynaferryError(f"DuckDB cannot run the SQL. {_reason_for(error)}") from error


def _reason_for(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nLINE ")[0].split()).rstrip(".") + "."


def load(
    database: duckdb.DuckDBPyConnection,
    blocks: Iterable[list[bytes]],
    statement: Statement,
    attributes: list[str],
    key_names: Sequence[str],
    reporter: Reporter,
) -> None:
    """Make the table `items`, with a column for each attribute that the SQL may use."""
    if statement.names is not None:
        blocks = _with_only(statement.names, blocks)
    with closing(ItemColumns(blocks, key_names, compact=True)) as items:
        columns = items.layout.columns
        _refuse_ambiguous_names(statement.names or (), columns)
        reader = pa.RecordBatchReader.from_batches(items.schema, items.batches())
        shown = [quoted_name(column.name) for column in columns]
        if not items.count:
            # No item shows what there is, so every name stands for a column that has no rows.
            unknown = {name.lower(): name for name in chain(key_names, statement.names or ())}
            shown = [f"NULL AS {quoted_name(name)}" for name in unknown.values()]
        database.register("arriving", reader)
        selected = ", ".join(shown) or OVERFLOW
        database.execute(f"CREATE TABLE {ITEMS} AS SELECT {selected} FROM arriving")
        database.unregister("arriving")
    for path, column in _all_of(columns):
        if column.name != column.attribute:
            reporter.note(
                f"SQL ignores case, so the attribute {quoted(column.attribute)} is the column "
                f"{quoted(path)}."
            )
    for stored_as, caution in (
        ("text", "have values of several types, so they are compared and sorted as text"),
        ("double", "have numbers that no decimal type holds, so they are rounded to doubles"),
    ):
        if paths := [path for path, one in _all_of(columns) if one.stored_as == stored_as]:
            reporter.note(f"These columns {caution}: {listed(paths)}.")


def run(
    database: duckdb.DuckDBPyConnection, sql: str, source_name: str, attributes: list[str]
) -> Any:
    """Return a reader of the result's record batches. `attributes` are the first items'."""
    if source_name and source_name.lower() != ITEMS:
        database.execute(f"CREATE VIEW {quoted_name(source_name)} AS FROM {ITEMS}")
    try:
        reader = database.sql(sql).to_arrow_reader(_ROWS_AT_ONCE)
    except duckdb.BinderException as error:
        # DuckDB would suggest only the columns that the SQL names, as it has no others.
        if unknown := re.search(r'Referenced column "(.*)" not found', str(error)):
            near = difflib.get_close_matches(unknown[1], attributes, n=10, cutoff=0)
            raise DynaferryError(
                f"The SQL names {quoted(unknown[1])}, which no item has. The first items have "
                f"{listed(near)}."
            ) from error
        raise

    def batches() -> Iterator[Any]:
        try:
            yield from reader
        except (OSError, pa.ArrowException) as error:
            raise StoppedError(f"The answer is not whole. {_reason_for(error)}") from error

    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _with_only(names: frozenset[str], blocks: Iterable[list[bytes]]) -> Iterator[list[bytes]]:
    """Cut each item down to the attributes with these names, and give those in larger blocks.

    SQL ignores case, so a name stands for every spelling of it.
    """
    lower_names, encode = {name.lower() for name in names}, msgspec.json.Encoder().encode
    items, size = list[bytes](), 0
    for block in blocks:
        whole = list(map(raw_attributes, block))
        wanted = {name for name in set().union(*whole) if name.lower() in lower_names}
        cut = [encode({name: item[name] for name in item if name in wanted}) for item in whole]
        items += cut
        size += sum(map(len, cut))
        if size >= BATCH_BYTES:
            yield items
            items, size = [], 0
    if items:
        yield items


def _refuse_ambiguous_names(names: Iterable[str], columns: Iterable[Column]) -> None:
    """Refuse a name that fits two attributes, as DuckDB would take whichever was read first."""
    lower_names, spellings = {name.lower() for name in names}, dict[str, str]()
    for spelling in (column.attribute for column in columns):
        other = spellings.setdefault(spelling.lower(), spelling)
        if other != spelling and spelling.lower() in lower_names:
            raise DynaferryError(
                f"The items have both {quoted(other)} and {quoted(spelling)}. SQL ignores case, "
                "so it cannot tell which is meant. Give one of them another name with --rename "
                "OLD=NEW."
            )


def _all_of(columns: Iterable[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    for column in columns:
        yield prefix + column.name, column
        inner = column.element.fields if column.element else column.fields
        yield from _all_of(inner, f"{prefix}{column.name}.")
