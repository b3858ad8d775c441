"""The tables of a database as the target's side of a comparison."""

import math
from collections.abc import AsyncGenerator, Callable
from functools import partial

import msgspec

from dynaferry.base.reporting import Reporter
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Parts, SourceInfo
from dynaferry.connectors.sql_tables.connection import SqlConnection
from dynaferry.connectors.sql_tables.link import Link
from dynaferry.connectors.sql_tables.repairs import CheckJobs, RepairSink, held_in
from dynaferry.connectors.sql_tables.row_views import RowViews
from dynaferry.connectors.sql_tables.table import Pager
from dynaferry.connectors.sql_tables.table_set import Layout, TableSet
from dynaferry.engine.targets.sides import TargetSide
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.batches import Batch, Position, RawItems
from dynaferry.model.keys import Key
from dynaferry.model.limits import MAX_ITEM_BYTES
from dynaferry.model.values import Item
from dynaferry.state.writers import Written, note_writer

_encode = msgspec.json.Encoder().encode


class DatabaseSide(TargetSide):
    """What it holds under a key is a map for each table that has a row, by the table's name."""

    def __init__(
        self, target: Written, layout: Layout, views: RowViews, new_link: Callable[[], Link]
    ) -> None:
        self._target, self._layout, self._views, self._new_link = target, layout, views, new_link
        self.keys = layout.keys
        self.scan = _Scan(str(target), layout, views, new_link())
        self.as_scanned = None if views.is_exact else views.of_item
        # Each transaction of a repair begins with this.
        self.check_jobs: CheckJobs = lambda rows: None
        self._link = new_link()
        self._largest = MAX_ITEM_BYTES

    def __str__(self) -> str:
        return str(self._target)

    async def get(self, keys: list[Key]) -> dict[Key, Item]:
        def read(database: SqlConnection) -> dict[Key, Item]:
            # An item that moves between two tables must be seen in exactly one.
            database.begin_reading()
            try:
                # The tables are opened again, because a running job may have added columns.
                return held_in(TableSet(database, self._layout), keys)
            finally:
                database.execute("ROLLBACK")

        found = await self._link.call(read) if keys else {}
        sizes = map(len, map(_encode, found.values()))
        self._largest = max(sizes, default=self._largest // 2 + 1)
        return found

    def as_item(self, held: Item, expected: Item | None) -> Item:
        return self._views.as_item({table: row["M"] for table, row in held.items()}, expected)

    @property
    def largest(self) -> int:
        return self._largest

    def open_repairs(self, job: str, undo_log: UndoLog | None, reporter: Reporter) -> Sink:
        note_writer(self._target, job)
        return RepairSink(self._new_link(), self._layout, self.check_jobs, self._views.ignores)


class _Scan:
    """Reads each table in the order of its key. A position is a table's number and a key.

    No transaction spans two pages, because that would hold up a running job that adds a column.
    """

    limiter = None

    def __init__(self, name: str, layout: Layout, views: RowViews, link: Link) -> None:
        self._layout, self._views, self._link = layout, views, link
        self.info = SourceInfo(name=name, parts=Parts(ordered=False), keys=layout.keys)

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        first, key = after or (0, None)
        tables = (await self._link.call(partial(TableSet, layout=self._layout))).tables
        for number, table in list(enumerate(tables))[first:]:
            pager = Pager(table, key and tuple(key))
            while rows := await self._link.call(pager.next_rows):
                records = self._views.of_rows(table, rows)
                for row, record in zip(reversed(rows), reversed(records), strict=True):
                    if isinstance(record, bytes):
                        key = list(table.key_in(row))
                        break
                yield RawItems.of(
                    records,
                    position=[number, key],
                    origin=f"{self._link}, table {table}",
                    lines=[0] * len(rows),
                )
            key = None

    async def confirm(self) -> None:
        return None

    async def count(self, enough: float = math.inf) -> int:
        def count(database: SqlConnection) -> int:
            limit = "" if enough == math.inf else f" LIMIT {int(enough)}"
            rows = (f"SELECT 1 FROM {database.named(name)}{limit}" for name in self._layout.names)
            queries = (f"SELECT count(*) FROM ({some}) AS counted" for some in rows)
            return sum(database.execute(query).fetchone()[0] for query in queries)

        return await self._link.call(count)

    async def is_empty(self) -> bool:
        return not await self.count(enough=1)
