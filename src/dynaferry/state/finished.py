"""The records of finished jobs: those that have a name, and those that are not safe to repeat."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import msgspec

from dynaferry.base.errors import DynaferryError, is_disk_failure
from dynaferry.state.databases import open_database
from dynaferry.state.local_store import current_store
from dynaferry.state.records import NamedRun

T = TypeVar("T")

_FILE = "finished/finished.db"
# A job without a name is refused for this long. It is well over a month, so that a monthly command
# does not pass in some months and fail in others.
KEPT_DAYS = 90
_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (id TEXT PRIMARY KEY, name TEXT UNIQUE, ended REAL, json BLOB);
CREATE INDEX IF NOT EXISTS jobs_by_end ON jobs (ended) WHERE name IS NULL;
CREATE TABLE IF NOT EXISTS signatures (signature TEXT, job TEXT, PRIMARY KEY (signature, job));
CREATE INDEX IF NOT EXISTS signatures_by_job ON signatures (job);
CREATE TRIGGER IF NOT EXISTS forget_signatures AFTER DELETE ON jobs
    BEGIN DELETE FROM signatures WHERE job = old.id; END;
"""


class FinishedJob(msgspec.Struct, kw_only=True):
    """One run of a job that has ended. It holds no item."""

    id: str
    title: str
    ended: float
    run: NamedRun | None = None
    # These are the signatures of its `JobIdentity`.
    signatures: list[str] = []
    edits: bool = False
    read: int = 0
    rejected: int = 0
    rejects_file: str | None = None
    undo_log: str | None = None
    # This is what the library call returned, for a job with a name.
    result: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def name(self) -> str | None:
        return self.run.name if self.run else None


def remember(job: FinishedJob) -> None:
    """Store the record. One that is stored already is replaced only by one with a result."""
    verb = "INSERT OR IGNORE" if bytes(job.result) == b"null" else "INSERT OR REPLACE"

    def insert(database: sqlite3.Connection) -> None:
        row = job.id, job.name, job.ended, msgspec.json.encode(job)
        database.execute(f"{verb} INTO jobs VALUES (?, ?, ?, ?)", row)
        rows = [(signature, job.id) for signature in job.signatures]
        database.executemany("INSERT OR IGNORE INTO signatures VALUES (?, ?)", rows)

    _in_database(insert)


def finished_jobs() -> list[FinishedJob]:
    """Return every record, oldest first."""
    return _select("1")


def finished_by_name(name: str) -> FinishedJob | None:
    return next(iter(_select("name = ?", name)), None)


def last_with_signature(signatures: Sequence[str]) -> FinishedJob | None:
    """Return the last job of the past `KEPT_DAYS` that has one of these signatures."""
    last = (
        "SELECT id FROM signatures JOIN jobs ON id = job WHERE ended > ? "
        "AND signature IN (SELECT value FROM json_each(?)) ORDER BY ended DESC LIMIT 1"
    )
    wanted = msgspec.json.encode(signatures).decode()
    return next(iter(_select(f"id = ({last})", _oldest_kept(), wanted)), None)


def forget_finished(id: str) -> None:
    _in_database(lambda database: database.execute("DELETE FROM jobs WHERE id = ?", (id,)))


def _select(condition: str, *values: object) -> list[FinishedJob]:
    query = f"SELECT json FROM jobs WHERE {condition} ORDER BY ended"
    rows = _in_database(lambda database: database.execute(query, values).fetchall(), reads=True)
    return [msgspec.json.decode(text, type=FinishedJob) for (text,) in rows]


def _oldest_kept() -> float:
    return time.time() - KEPT_DAYS * 86400


def _in_database(work: Callable[[sqlite3.Connection], T], reads: bool = False) -> T:
    def run(path: Path) -> T:
        with closing(open_database(path, _SCHEMA)) as database, database:
            database.execute("DELETE FROM jobs WHERE name IS NULL AND ended < ?", (_oldest_kept(),))
            return work(database)

    store = current_store()
    try:
        # A copy of the file is this run's own, and need not be written back after a read.
        if reads and store.portable:
            return run(store.fetch(_FILE))
        return store.change(_FILE, run, lock="finished")
    except sqlite3.DatabaseError as error:
        if is_disk_failure(error):
            raise
        raise DynaferryError(
            f"The records of finished jobs in {store.location}/{_FILE} cannot be read ({error}), "
            "so it is not known which jobs have run. Put back a copy of that file. If you remove "
            "it, no finished job is kept from running again."
        ) from error
