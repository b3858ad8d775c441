"""Tables that hold items, as a source."""

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from typing import Self

from dynaferry.base.redaction import without_password
from dynaferry.connectors.source import BlockingSource, Coverage, Parts, SourceIdentity, SourceInfo
from dynaferry.connectors.sql.session import connecting_advice, explained
from dynaferry.connectors.sql_tables.catalog import Catalog
from dynaferry.connectors.sql_tables.connection import SqlConnection, connect
from dynaferry.connectors.sql_tables.job_rows import JobRows
from dynaferry.connectors.sql_tables.table import SqlTable
from dynaferry.connectors.sql_tables.table_set import table_name
from dynaferry.model.batches import Batch, Items, Omissions, Position


@asynccontextmanager
async def open_own_table(url: str, text: str) -> AsyncIterator["StoredItems"]:
    """Open the table of this NAME or SCHEMA.NAME, which dynaferry made."""

    def tables_on(database: SqlConnection) -> list[SqlTable]:
        name = table_name(text, database)
        return [Catalog(database, name.schema).open(name)]

    async with StoredItems(url, tables_on).opened() as source:
        yield source


class StoredItems(BlockingSource):
    """Reads the items of some tables as they are at one moment, each table in the order of its key.

    A position is the number of a table and the last key that was read from it.
    """

    def __init__(self, url: str, tables_on: Callable[[SqlConnection], list[SqlTable]]) -> None:
        self._url, self._tables_on = url, tables_on
        self.info = SourceInfo(name=without_password(url), options=frozenset({"table"}))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        with closing(self):
            first = await self.first_batch()
            self.info = replace(self.info, evidence=replace(self.info.evidence, samples=[first]))
            yield self

    async def confirm(self) -> None:
        """Do nothing, because one transaction gave all the rows."""

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        with explained(self._url, partial(connecting_advice, self._url)):
            database = connect(self._url)
        with closing(database), explained(self._url, lambda _: "Check the server and its log."):
            database.begin_reading()
            tables = self._tables_on(database)
            self._describe(database, tables)
            first, key = after or (0, None)
            for number, table in list(enumerate(tables))[first:]:
                added = {one.name for one in database.describe(table.name)} - {*table.read_columns}
                for items, last in table.pages(key and tuple(key)):
                    yield Items.of(
                        items,
                        position=[number, list(last)],
                        origin=f"{self.info.name}, table {table}",
                        lines=[0] * len(items),
                        omissions=Omissions(columns=frozenset(added)) if added else None,
                    )
                key = None
            if after is None:
                yield Items(records=[], position=[len(tables), None], origin=self.info.name)

    def _describe(self, database: SqlConnection, tables: list[SqlTable]) -> None:
        names = [list(table.name) for table in tables]
        jobs = JobRows(database, [table.name for table in tables])
        self.info = replace(
            self.info,
            # The job that wrote these tables may have put its other items in other entities'.
            coverage=Coverage(partial=bool(jobs.left_out(jobs.read()))),
            identity=SourceIdentity(location=database.location, records=[database.location, names]),
            parts=Parts(ordered=False),
            keys=tables[0].keys,
        )
