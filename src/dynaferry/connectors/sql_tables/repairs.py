"""Reading a key's rows in all of a job's tables, and replacing them if they are still as read."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection
from dynaferry.connectors.sql_tables.job_rows import JobRow, JobRows
from dynaferry.connectors.sql_tables.link import Link
from dynaferry.connectors.sql_tables.row_views import UNREADABLE, item_or_reason
from dynaferry.connectors.sql_tables.table import NeedsColumnsError, SqlTable
from dynaferry.connectors.sql_tables.table_set import Layout, Stored, TableSet
from dynaferry.connectors.sql_tables.writer import apply_what_is_taken
from dynaferry.model.changes import same_item
from dynaferry.model.keys import Key
from dynaferry.model.values import Item
from dynaferry.model.writes import Outcome, WriteBatch

# This raises if the jobs that have claimed the tables forbid a repair.
CheckJobs = Callable[[list[JobRow]], None]


class RepairSink(ImmediateSink):
    """Writes between the transactions of the job that holds the tables, without fencing it.

    Each change's `before` is what `held_in` gave for its key.
    """

    def __init__(self, link: Link, layout: Layout, check_jobs: CheckJobs, ignores: bool) -> None:
        """`ignores` says that the items carry attributes which were taken from their rows."""
        self._link, self._layout = link, layout
        self._check_jobs, self._ignores = check_jobs, ignores

    async def store(self, writes: WriteBatch) -> Outcome:
        return await self._link.call(partial(self._write, writes))

    async def close(self) -> None:
        await self._link.close()

    def _write(self, writes: WriteBatch, database: SqlConnection) -> Outcome:
        jobs = JobRows(database, self._layout.names)
        while True:
            try:
                with database.transaction():
                    # A job's every transaction begins by locking these rows. That keeps it from
                    # inserting a row meanwhile, which no lock on a row could do.
                    claims = jobs.read(lock=True)
                    self._check_jobs(claims)
                    tables = TableSet(database, self._layout)
                    with jobs.repairing() if claims else nullcontext():
                        return self._write_if_unchanged(writes, tables)
            except NeedsColumnsError as needed:
                tables.add_columns(needed)

    def _write_if_unchanged(self, writes: WriteBatch, tables: TableSet) -> Outcome:
        held, outcome, due = held_in(tables, writes.keys, lock=True), Outcome(), []
        for index, (key, change) in enumerate(zip(writes.keys, writes.changes or (), strict=True)):
            assert change is not None
            rows = held.get(key, {}).values()
            if not same_item(held.get(key), change.before):
                outcome.condition_failed.add(index)
            elif self._ignores and change.after and any(UNREADABLE in row["M"] for row in rows):
                outcome.refused[index] = (
                    "its row cannot be read, so what --ignore names would be lost"
                )
            else:
                due.append(index)
        if due:
            self.touched = True
            apply_what_is_taken(tables, (writes, due), outcome, Stored())
        return outcome


def held_in(tables: TableSet, keys: list[Key], lock: bool = False) -> dict[Key, Item]:
    """Return for each key a map of its rows, by their tables' names. A transaction is open."""
    found: dict[Key, Item] = {}
    for table in tables.tables:
        for key, row in _rows_of(table, keys, lock).items():
            found.setdefault(key, {})[table.name.name] = {"M": item_or_reason(table, row)}
    return found


def _rows_of(table: SqlTable, keys: list[Key], lock: bool) -> dict[Key, Row]:
    """Read the rows. A key that the database refuses, such as a bad UUID, is found by halving."""
    database = table.database
    database.execute("SAVEPOINT reading")
    try:
        rows = table.rows_of(keys, lock)
    except Exception as error:
        if database.refusal_in(error) is None:
            raise
        database.execute("ROLLBACK TO SAVEPOINT reading")
        halves = (keys[: len(keys) // 2], keys[len(keys) // 2 :]) if keys[1:] else ()
        rows = {key: row for half in halves for key, row in _rows_of(table, half, lock).items()}
    database.execute("RELEASE SAVEPOINT reading")
    return rows
