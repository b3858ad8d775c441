"""Tables that hold items, as a source."""

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.base.redaction import without_password
from dynaferry.connectors.source import BlockingSource, Coverage, Parts, SourceIdentity, SourceInfo
from dynaferry.connectors.sql.session import connecting_advice, explained
from dynaferry.connectors.sql_tables.catalog import Catalog
from dynaferry.connectors.sql_tables.connection import Row, connect
from dynaferry.connectors.sql_tables.job_rows import JobRows
from dynaferry.connectors.sql_tables.own_table import OwnTable
from dynaferry.connectors.sql_tables.plain_items import plain_items
from dynaferry.connectors.sql_tables.table import Pager, SqlTable
from dynaferry.connectors.sql_tables.table_set import table_name
from dynaferry.model.batches import Batch, EncodedCells, Items, Omissions, Position


@asynccontextmanager
async def open_own_table(url: str, text: str) -> AsyncIterator["StoredItems"]:
    """Open the table of this NAME or SCHEMA.NAME, which dynaferry made."""
    with closing(StoredItems(url, text)) as source:
        first = await source.first_batch()
        source.info = replace(source.info, evidence=replace(source.info.evidence, samples=[first]))
        yield source


class StoredItems(BlockingSource):
    """Reads a table's items as they are at one moment, in the order of its key.

    A position is 0 and the last key that was read, or 1 and `None` at the end.
    """

    def __init__(self, url: str, table: str) -> None:
        self._url, self._table = url, table
        self.info = SourceInfo(name=without_password(url), options=frozenset({"table"}))

    async def confirm(self) -> None:
        """Do nothing, because one transaction gave all the rows."""

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        with explained(self._url, partial(connecting_advice, self._url)):
            database = connect(self._url)
        with closing(database), explained(self._url, lambda _: "Check the server and its log."):
            database.begin_reading()
            name = table_name(self._table, database)
            table = Catalog(database, name.schema).open(name)
            self._describe(table)
            added = {one.name for one in database.describe(name)} - {*table.read_columns}
            ended, key = after or (0, None)
            pager = Pager(table, key and tuple(key))
            while not ended and (rows := pager.next_rows(database)):
                batch = Items.of(
                    _items_in(table, rows),
                    position=[0, list(table.key_in(rows[-1]))],
                    origin=f"{self.info.name}, table {table}",
                    lines=[0] * len(rows),
                    omissions=Omissions(columns=frozenset(added)) if added else None,
                )
                yield replace(batch, records=EncodedCells(batch.records, ()))
            if after is None:
                yield Items(records=[], position=[1, None], origin=self.info.name)

    def _describe(self, table: SqlTable) -> None:
        location, jobs = table.database.location, JobRows(table.database, [table.name])
        self.info = replace(
            self.info,
            # The job that wrote this table may have put its other items in other entities'.
            coverage=Coverage(partial=bool(jobs.left_out(jobs.read()))),
            identity=SourceIdentity(location=location, records=[location, [list(table.name)]]),
            parts=Parts(ordered=False),
            keys=table.keys,
        )


def _items_in(table: OwnTable, rows: list[Row]) -> list[Any]:
    """Return each row's item, which is encoded if the fast path takes it, or else `Unreadable`."""
    items: list[Any] = plain_items(table.columns, rows)
    for at, row in enumerate(rows):
        try:
            items[at] = items[at] or table.item_in(row)
        except BadRecordError as error:
            items[at] = table.unreadable(row, error)
    return items
