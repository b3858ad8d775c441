"""A SQL query as a source, streamed through a server-side cursor."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, ChangedError, DynaferryError, quoted
from dynaferry.base.options import Read
from dynaferry.base.redaction import without_password
from dynaferry.connectors.source import BlockingSource, SourceIdentity, SourceInfo
from dynaferry.connectors.sql.database import Database, Saved, Select, TypeMapping, to_value
from dynaferry.connectors.sql.new_rows import MaybeApplied, NewRows, Piece, watermark_in
from dynaferry.connectors.sql.order_key import OrderKey, fetched_from
from dynaferry.connectors.sql.session import session
from dynaferry.connectors.sql_tables.columns import OVERFLOW
from dynaferry.model.batches import Batch, Items, Position, Unreadable
from dynaferry.model.numbers import number
from dynaferry.model.shaper import Cells, SqlRow
from dynaferry.model.values import Value, in_attribute
from dynaferry.model.watermarks import Start, Watermark
from dynaferry.spec.identity import digest_of

_POSITION_VERSION = 3
_MAYBE_APPLIED = (
    "it is tied with a row that has changed or gone since the last run, so its update may have "
    "been applied; remove this line if it was"
)

# A converter gives a cell's value, or `None` for NULL.
Convert = Callable[[Any], Value | None]


class HoldsItemsError(DynaferryError):
    """The rows are those of a table that dynaferry made, and so stand for items."""


@asynccontextmanager
async def open_sql(
    url: str,
    read: Read,
    increment: Start | None = None,
    converter_for: Callable[[str], Convert] = lambda column: to_value,
    mapping: TypeMapping = TypeMapping(),
) -> AsyncIterator["SqlSource"]:
    if bool(read.query) == bool(read.table):
        raise DynaferryError(
            f"Say what to read from {without_password(url)} with either --query or --table."
        )
    with closing(SqlSource(url, read, increment, converter_for, mapping)) as source:
        first = await source.first_batch()
        source.info = replace(source.info, evidence=replace(source.info.evidence, samples=[first]))
        yield source


class SqlSource(BlockingSource):
    """Reads a query's rows. A position is the count of rows, the last key and a version.

    The last position of an incremental read also has the watermark.
    """

    # If this is set, the rows that come after it are left out.
    until: Watermark | None = None

    def __init__(
        self,
        url: str,
        read: Read,
        increment: Start | None,
        converter_for: Callable[[str], Convert],
        mapping: TypeMapping,
    ) -> None:
        self._url, self._read, self._increment = url, read, increment
        self._converter_for, self._mapping = converter_for, mapping
        name = without_password(url)
        self.info = SourceInfo(
            name=name,
            identity=SourceIdentity(
                # The query is stored as a digest, because it can hold a secret of its own.
                records=[name, digest_of(read.query, read.table, list(read.order_key))],
                unresumable=None
                if read.order_key or read.incremental
                else "without --order-key, SQL gives its rows in no fixed order",
            ),
            options=frozenset({"query", "table", "order_key", "incremental", "empty"}),
        )

    async def confirm(self) -> None:
        """Do nothing: one statement gave all the rows, so they are those of one moment."""

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        if watermark_in(after):
            return
        position = after or [0, None, _POSITION_VERSION]
        with session(self._url, self._mapping) as database:
            self._pin_to(database)
            columns, pieces = self._pieces(database, position)
            if repeated := {name for name in columns if columns.count(name) > 1}:
                raise DynaferryError(
                    f"The query gives the column {quoted(min(repeated))} twice. Rename one with AS."
                )
            if OVERFLOW in columns:
                raise HoldsItemsError(
                    f"These rows have the column {OVERFLOW}, so their other columns may not hold "
                    "the items exactly. To read the items, give --table, and --where to choose "
                    "some. To read only the columns, leave that one out of the query."
                )
            converters = {name: self._converter_for(name) for name in columns}
            for rows, last_key, end in pieces:
                count = position[0]
                if rows or last_key:
                    key = [list(value) for value in last_key] if last_key else None
                    position = [count + len(rows), key, _POSITION_VERSION]
                yield Items.of(
                    [_record(converters, row) for row in rows],
                    position=[*position, msgspec.to_builtins(end)] if end else position,
                    origin=self.info.name,
                    lines=range(count + 1, count + len(rows) + 1),
                    columns=columns,
                    checked=all(columns),
                )

    def _pieces(
        self, database: Database, position: list[Any]
    ) -> tuple[tuple[str, ...], Iterator[Piece]]:
        read, query = self._read, self._query(database)
        after = [Saved(*value) for value in position[1] or ()]
        if read.incremental:
            source = [database.pin, digest_of(query), list(read.incremental)]
            start = self._increment.start(source) if self._increment else None
            place = start and start.without_ties()
            self.info = replace(
                self.info,
                identity=replace(
                    self.info.identity, fingerprint=digest_of(msgspec.to_builtins(place))
                ),
            )
            return NewRows(database, query, read.incremental, start).read(after or None, self.until)
        if read.order_key:
            key = OrderKey(database, query, read.order_key)
            columns, fetch = database.stream(key.select(after))
            groups = key.whole_groups(fetched_from(fetch))
            pieces = (Piece(rows, key.of(rows[-1]) if rows else None) for rows in groups)
            return columns[: key.width], pieces
        columns, fetch = database.stream(Select(query))
        # The last batch is empty, so that a query with no rows still shows its columns.
        return columns, (Piece(rows, None) for rows in chain(fetched_from(fetch), [[]]))

    def _pin_to(self, database: Database) -> None:
        """Remember which database the URL named, or refuse if it names another by now.

        That depends on the working folder and on the environment.
        """
        if self.info.identity.pin is None:
            self.info = replace(
                self.info,
                identity=replace(self.info.identity, location=database.location, pin=database.pin),
            )
        elif self.info.identity.pin != database.pin:
            raise ChangedError(f"{self.info.name} is now another database than the job began with.")

    def _query(self, database: Database) -> str:
        if self._read.table:
            names = map(database.identifier, self._read.table.split("."))
            return f"SELECT * FROM {'.'.join(names)}"
        return (self._read.query or "").strip().rstrip("; \t\r\n")


def _record(
    converters: dict[str, Convert], row: Sequence[Any] | MaybeApplied
) -> Cells | Unreadable:
    """Convert a row's cells, without the columns that `OrderKey` has added after them."""
    cells = SqlRow()
    reason = None
    if isinstance(row, MaybeApplied):
        row, reason = row.row, _MAYBE_APPLIED
    for (name, convert), cell in zip(converters.items(), row, strict=False):
        try:
            cells[name] = None if cell is None else convert(cell)
        except BadRecordError as error:
            reason = reason or str(in_attribute(name, error))
            cells[name] = _bad_number(str(cell))
    return Unreadable(reason, "sql-row", cells) if reason else cells


def _bad_number(text: str) -> Value:
    """Return an invalid number for a reject's cell, so that it is refused until it is fixed."""
    try:
        number(text)
    except BadRecordError:
        return {"N": text}
    return {"N": f"{text}?"}
