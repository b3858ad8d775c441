"""`dynaferry_jobs` and `dynaferry_rejects`: who writes each table, and how far it has come."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dynaferry.base.errors import DynaferryError, FencedError
from dynaferry.connectors.sql_tables.catalog import ensure_table
from dynaferry.connectors.sql_tables.connection import PARAMETER, SqlConnection, TableName
from dynaferry.spec.times import shown_time
from dynaferry.state.held_positions import Holding


@dataclass(frozen=True, kw_only=True)
class JobRow(Holding):
    """What a table's row in `dynaferry_jobs` holds. Each table of a job has the same."""

    # A claim raises the epoch, and each commit raises the counter.
    epoch: int
    counter: int


@dataclass
class Claim:
    """The epoch of one run, and the counter of its last commit."""

    epoch: int
    counter: int


class JobRows:
    """The rows of one job's tables, which are in one schema."""

    def __init__(self, database: SqlConnection, tables: list[TableName]) -> None:
        self._database, self._names = database, sorted(table.name for table in tables)
        self._table = TableName(tables[0].schema, "dynaferry_jobs")
        self._rejects_table = TableName(tables[0].schema, "dynaferry_rejects")
        self._jobs, self._rejects = map(database.named, (self._table, self._rejects_table))
        self._ours = f"table_name IN ({', '.join(PARAMETER * len(tables))})"

    def read(self, lock: bool = False) -> list[JobRow]:
        if not self._database.describe(self._table):
            return []
        rows = self._database.execute(
            "SELECT table_name, job, title, epoch, counter, finished, position "
            f"FROM {self._jobs} WHERE {self._ours} ORDER BY table_name"
            + self._database.for_update
            * lock,
            self._names,
        )
        return [
            JobRow(
                table=table,
                job=job,
                title=title,
                epoch=epoch,
                counter=counter,
                finished=bool(finished),
                position=position,
            )
            for table, job, title, epoch, counter, finished, position in rows
        ]

    def left_out(self, rows: list[JobRow]) -> list[str]:
        """List the other tables that still exist, and were last written by one of these jobs."""
        jobs = [row.job for row in rows]
        places = ", ".join(PARAMETER * len(jobs))
        query = f"SELECT table_name FROM {self._jobs} WHERE job IN ({places})"
        names = {name for (name,) in self._database.execute(query, jobs)} if jobs else set()
        others = (self._table._replace(name=name) for name in sorted(names - {*self._names}))
        return [table.name for table in others if self._database.describe(table)]

    def forget(self, table: TableName) -> None:
        """Note that the table is new or emptied, so that no earlier position counts for it."""
        if self._database.describe(self._table):
            change = f"position = NULL, epoch = epoch + 1 WHERE table_name = {PARAMETER}"
            self._database.execute(f"UPDATE {self._jobs} SET {change}", [table.name])

    def claim(
        self, job: str, title: str, position_from: Callable[[list[JobRow]], str | None]
    ) -> Claim:
        """Fence every earlier run. `position_from` returns where to go on, or raises to refuse."""
        self._ensure_tables()
        database = self._database
        with database.transaction():
            unfinished = {row.table for row in self.read(lock=True) if not row.finished}
            for name in unfinished.intersection(self._emptied()):
                self.forget(TableName(self._table.schema, name))
            earlier = self.read(lock=True)
            position = position_from(earlier)
            epoch = max((row.epoch for row in earlier), default=0) + 1
            for name in set(self._names) - {row.table for row in earlier}:
                database.execute(
                    f"INSERT INTO {self._jobs} VALUES ({PARAMETER}, '', '', 0, 0, 0, 0, '', NULL)",
                    [name],
                )
            values = {
                "job": job,
                "title": _in_ascii(title),
                "epoch": epoch,
                "counter": 0,
                "finished": 0,
            }
            self._update(values | {"position": position and _in_ascii(position)})
            if position is None:
                self._update({"has_rows": 0})
                database.execute(f"DELETE FROM {self._rejects} WHERE {self._ours}", self._names)
        return Claim(epoch, 0)

    def fence(self, claim: Claim) -> None:
        """Begin a transaction's work, unless another run has claimed or written the tables."""
        raised = self._database.execute(
            f"UPDATE {self._jobs} SET counter = counter + 1 "
            f"WHERE {self._ours} AND epoch = {PARAMETER} AND counter = {PARAMETER}",
            [*self._names, claim.epoch, claim.counter],
        )
        if raised.rowcount != len(self._names):
            raise FencedError(
                f"Another run has taken over {', '.join(self._names)}, or the database has been "
                "put back to an earlier time."
            )
        for name in self._emptied():
            raise DynaferryError(
                f"The table {name} has been emptied while the job was writing to it, so the next "
                "run starts from the first record."
            )

    def has_landed(self, claim: Claim) -> bool:
        """Return whether the commit after the claim's last was made. This waits for its end."""
        with self._database.transaction():
            rows = self.read(lock=True)
        return {(row.epoch, row.counter) for row in rows} == {(claim.epoch, claim.counter + 1)}

    def store(self, position: str, rejects: list[tuple[int, str]], finished: bool) -> None:
        """Put the position and the new rejects, each with its number, in the open transaction."""
        self._update({"position": _in_ascii(position), "finished": int(finished)})
        for name in self._names:
            self._database.execute(
                f"UPDATE {self._jobs} SET has_rows = {PARAMETER} WHERE table_name = {PARAMETER}",
                [int(self._has_rows(name)), name],
            )
        if rejects:
            columns = ["table_name", "number", "reject"]
            rows = [(self._names[0], number, _in_ascii(text)) for number, text in rejects]
            self._database.upsert(self._rejects_table, columns, columns[:2], columns[2:], [*rows])

    def rejects(self, after: int) -> list[str]:
        rows = self._database.execute(
            f"SELECT reject FROM {self._rejects} WHERE table_name = {PARAMETER} "
            f"AND number > {PARAMETER} ORDER BY number",
            [self._names[0], after],
        )
        return [text for (text,) in rows]

    @contextmanager
    def repairing(self) -> Iterator[None]:
        """Let the block delete a table's last rows without voiding the job's position."""
        emptied = set(self._emptied())
        yield
        for name in set(self._emptied()) - emptied:
            change = f"has_rows = 0 WHERE table_name = {PARAMETER}"
            self._database.execute(f"UPDATE {self._jobs} SET {change}", [name])

    def _emptied(self) -> list[str]:
        """List the tables that had rows at the last commit, and have none now.

        Each table is read, so that none can be emptied or altered until the transaction ends.
        """
        query = f"SELECT table_name, has_rows FROM {self._jobs} WHERE {self._ours}"
        rows = self._database.execute(query, self._names).fetchall()
        return [name for name, had_rows in rows if not self._has_rows(name) and had_rows]

    def _has_rows(self, name: str) -> bool:
        return self._database.has_rows(TableName(self._table.schema, name))

    def _update(self, values: dict[str, object]) -> None:
        values = values | {"updated": shown_time(time.time())}
        changes = ", ".join(f"{name} = {PARAMETER}" for name in values)
        statement = f"UPDATE {self._jobs} SET {changes} WHERE {self._ours}"
        self._database.execute(statement, [*values.values(), *self._names])

    def _ensure_tables(self) -> None:
        name, text = f"{self._database.name_type} NOT NULL", self._database.types["text"]
        ensure_table(
            self._database,
            self._table,
            f"table_name {name} PRIMARY KEY, job {name}, title {text}, epoch bigint NOT NULL, "
            f"counter bigint NOT NULL, finished integer NOT NULL, "
            f"has_rows integer NOT NULL, updated {name}, position {text}",
        )
        ensure_table(
            self._database,
            self._rejects_table,
            f"table_name {name}, number bigint NOT NULL, reject {text}, "
            "PRIMARY KEY (table_name, number)",
        )


def _in_ascii(text: str) -> str:
    """Escape all other characters as JSON does, because the database's encoding may lack them."""
    return re.sub(r"[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text)
