"""A SQLite file as a database server: it makes writers wait, and its connections can be lost."""

import asyncio
import json
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from unittest import mock

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.sql_tables import link, sqlite
from dynaferry.connectors.sql_tables.catalog import Catalog
from dynaferry.connectors.sql_tables.connection import PARAMETER, TableName, connect
from dynaferry.connectors.sql_tables.job_rows import JobRows
from dynaferry.connectors.sql_tables.table import Pager
from simulation.checks import require
from simulation.dynamodb.values import stored_item

URL = "sqlite:///target.db"


@contextmanager
def database_server(world):
    """Each position is also added to the table `positions`, in the transaction that commits it."""
    loops, commit, store = {}, sqlite.SqliteTables.commit, JobRows.store

    def once(self, work):
        # A real thread takes its calls in order, so none comes after the connection's end.
        if self._closed.is_set():
            raise DynaferryError("The connection is closed.")
        return self._once(work)

    async def call(self, work):
        """Wait on the event loop, because here the writer that holds the lock has no thread."""
        loop = loops[self] = asyncio.get_running_loop()
        while True:
            try:
                return await loop.run_in_executor(self._calls, once, self, work)
            except link._PassingError:
                # The server also drops the connections of a process that has died.
                for one in [self, *(one for one, its in loops.items() if its.is_closed())]:
                    one._disconnect()
                await asyncio.sleep(0.1)

    def commit_unless_lost(self):
        if world.faults.strikes("lost-request"):
            _lose_connection(world, "before")
        commit(self)
        if world.faults.strikes("lost-reply"):
            _lose_connection(world, "after")

    def store_and_keep(self, position, *more):
        store(self, position, *more)
        self._database.execute("CREATE TABLE IF NOT EXISTS positions (position)")
        self._database.execute(f"INSERT INTO positions VALUES ({PARAMETER})", [position])

    with (
        mock.patch.object(link.Link, "call", call),
        mock.patch.object(sqlite, "LOCK_SECONDS", 0),
        mock.patch.object(sqlite.SqliteTables, "commit", commit_unless_lost),
        mock.patch.object(JobRows, "store", store_and_keep),
    ):
        yield


def _lose_connection(world, when):
    world.log(f"the connection to the database is lost {when} a commit")
    error = sqlite3.OperationalError("the connection is lost")
    error.sqlite_errorname = "SQLITE_BUSY"
    raise error


def committed_positions():
    with closing(connect(URL)) as database:
        rows = database.execute("SELECT position FROM positions ORDER BY rowid")
        return [json.loads(text) for (text,) in rows]


def stored_items(tables, keys):
    """Return the items of all the tables, by their keys."""
    items = {}
    with closing(connect(URL)) as database:
        for name in (TableName(database.schema, table) for table in tables):
            table = Catalog(database, name.schema).open(name)
            pages = iter(partial(Pager(table, None).next_rows, database), [])
            for item in (stored_item(table.item_in(row)) for page in pages for row in page):
                require(keys.of(item) not in items, "Exact", f"two tables have {item}")
                items[keys.of(item)] = item
    return items
