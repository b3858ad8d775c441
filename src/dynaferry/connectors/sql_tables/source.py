"""Tables that hold items, as a source."""

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial

from dynaferry.base.redaction import without_password
from dynaferry.connectors.source import BlockingSource, Coverage, Parts, SourceIdentity, SourceInfo
from dynaferry.connectors.sql.session import connecting_advice, explained
from dynaferry.connectors.sql_tables.catalog import Catalog
from dynaferry.connectors.sql_tables.connection import connect
from dynaferry.connectors.sql_tables.job_rows import JobRows
from dynaferry.connectors.sql_tables.table import SqlTable
from dynaferry.connectors.sql_tables.table_set import table_name
from dynaferry.model.batches import Batch, Items, Omissions, Position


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
            for items, last in () if ended else table.pages(key and tuple(key)):
                yield Items.of(
                    items,
                    position=[0, list(last)],
                    origin=f"{self.info.name}, table {table}",
                    lines=[0] * len(items),
                    omissions=Omissions(columns=frozenset(added)) if added else None,
                )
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
