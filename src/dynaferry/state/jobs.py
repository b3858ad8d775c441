"""One job's saved state, and the files through which other processes watch and steer it."""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast

import msgspec

from dynaferry.base.durable_files import retry_while_busy
from dynaferry.base.errors import DynaferryError
from dynaferry.state.databases import open_database, read_database
from dynaferry.state.folder import read_json, state_folder, write_json
from dynaferry.state.locks import is_locked, try_lock
from dynaferry.state.records import Checkpoint, Controls, JobRecord, PartState, Status
from dynaferry.state.upgrades.database import VERSION, upgraded_record, upgrades

T = TypeVar("T")

KEPT = "kept-"
# The id of a temporary job starts with this, as no digest does.
_TEMPORARY = "t"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, json BLOB);
CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, json BLOB);
CREATE TABLE IF NOT EXISTS updates (
    token TEXT, item BLOB, outcome TEXT, reason TEXT, row INTEGER PRIMARY KEY AUTOINCREMENT
);
CREATE INDEX IF NOT EXISTS updates_by_token ON updates (token);
CREATE TABLE IF NOT EXISTS doubts (
    key BLOB, operation TEXT, item BLOB, doubted REAL, row INTEGER PRIMARY KEY AUTOINCREMENT
);
CREATE INDEX IF NOT EXISTS doubts_by_key ON doubts (key);
CREATE TABLE IF NOT EXISTS rejects (row INTEGER PRIMARY KEY, key BLOB, replaced BLOB, text BLOB);
CREATE INDEX IF NOT EXISTS rejects_by_key ON rejects (key);
CREATE TABLE IF NOT EXISTS quotas (name TEXT, key BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS transactions (token TEXT PRIMARY KEY, sent REAL, body BLOB);
"""


class JobBusyError(DynaferryError):
    """Another process is running the job."""


class DamagedStateError(DynaferryError):
    """A job's database cannot be read."""


class JobFiles:
    """A job as any process sees it, with its record, its status and a way to send it controls."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.folder = state_folder("jobs") / id
        self._controls_file = self.folder / "orders.json"

    @property
    def running(self) -> bool:
        return is_locked(self.id)

    @property
    def temporary(self) -> bool:
        """Whether the job's state is of no use once its process has ended."""
        return self.id.startswith(_TEMPORARY)

    def forget(self) -> bool:
        """Remove the job's state and that of its tables. Return false if the job is running."""
        lock = try_lock(self.id)
        if lock is None:
            return False
        try:
            remove_folder(self.folder)
            self.forget_parts()
        finally:
            lock.release()
        return True

    def parent(self) -> "JobFiles | None":
        """Return the unfinished job of many tables that this job is a part of."""
        id = self._record_unless_damaged().parent
        return JobFiles(id) if id and JobFiles(id).saved_record() else None

    def forget_parts(self) -> None:
        for job in all_jobs():
            if job._record_unless_damaged().parent == self.id:
                remove_folder(job.folder)

    def name(self) -> str | None:
        """Return the job's `--job-id`, if it is unfinished."""
        return self._record_unless_damaged().unfinished_name

    def _record_unless_damaged(self) -> JobRecord:
        # It must be possible to find and forget a job while some job's state is damaged.
        with suppress(DamagedStateError):
            return self.saved_record() or JobRecord()
        return JobRecord()

    def status(self) -> Status:
        return cast(Status, read_json(self.folder / "status.json"))

    def saved_record(self) -> JobRecord | None:
        """Read the record as the job last saved it. Return `None` if there is none."""
        path = self.folder / "state.db"
        try:
            with closing(read_database(path)) as stored:
                return self._record_in(stored)
        except sqlite3.DatabaseError as error:
            if not path.exists():
                return None
            raise DamagedStateError(
                f"The state of the job {self.id} in {path} cannot be read ({error}), so what that "
                "job has written is not known. Put back a copy of its folder, or check its target "
                f"and run `dynaferry jobs forget {self.id}`."
            ) from error

    def _record_in(self, database: sqlite3.Connection) -> JobRecord | None:
        database.execute("BEGIN")
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version < VERSION:
            record = upgraded_record(database, version, self.status()) if version else None
            return msgspec.convert(record, JobRecord | None)
        row = database.execute("SELECT json FROM documents WHERE name = 'record'").fetchone()
        return msgspec.json.decode(row[0], type=JobRecord) if row else None

    def controls(self) -> Controls:
        return cast(Controls, read_json(self._controls_file))

    def send_controls(self, controls: Controls) -> None:
        write_json(self._controls_file, {**self.controls(), **controls})


class JobState(JobFiles):
    """The state of a job that this process runs. Change `record`, and then call `save`."""

    # An earlier run of the job was unfinished, so its writes may still be on their way.
    rerun = False
    # This run continues that one, and does not start over.
    resumed = False

    def __init__(self, id: str, title: str, parent: "JobState | None" = None) -> None:
        super().__init__(id)
        self.title = title
        # An earlier run sent no write after this time. If its status is lost, that time is now.
        self.last_seen = self.status().get("updated", time.time())
        # If this run resumes the job, the first run began this many seconds ago.
        self.age: float | None = None
        # Nothing is left of an earlier run.
        self.is_new = not self.folder.exists()
        self._open()
        if parent:
            self._controls_file = parent._controls_file
        else:
            retry_while_busy(partial(self._controls_file.unlink, missing_ok=True))

    def child(self, name: str) -> "JobState":
        """Return the state of a transfer that runs beside the job's, under the same controls."""
        return JobState(f"{self.id}/{name}", self.title, self)

    def save(self) -> None:
        self.save_document("record", self.record)

    def document(self, name: str, kind: type[T]) -> T | None:
        return self._load("documents", name, kind)

    def save_document(self, name: str, value: Any) -> None:
        with self.database:
            self._store("documents", name, value)

    def checkpoint(self) -> Checkpoint:
        return self._load("documents", "checkpoint", Checkpoint) or Checkpoint()

    def part(self, name: str) -> PartState:
        return self._load("parts", name, PartState) or PartState()

    def save_checkpoint(
        self, checkpoint: Checkpoint, parts: Mapping[str, PartState], journal_rows: Iterable[int]
    ) -> None:
        """Store the totals and positions, and drop the journal rows that they cover, atomically."""
        with self.database:
            self._store("documents", "checkpoint", checkpoint)
            for name, part in parts.items():
                self._store("parts", name, part)
            self.database.executemany("DELETE FROM updates WHERE row = ?", zip(journal_rows))

    def first_stages(self, stages: list[list[str]]) -> list[list[str]]:
        """Return the stages of the job's first run. If this is that run, save the given ones."""
        first = self._load("documents", "stages", list[list[str]])
        if first is None:
            with self.database:
                self._store("documents", "stages", stages)
        return first or stages

    def publish(self, **status: Unpack[Status]) -> None:
        self._status.update(status)
        self._status.update({"title": self.title, "pid": os.getpid(), "updated": time.time()})
        write_json(self.folder / "status.json", dict(self._status))

    def clear(self) -> None:
        """Remove the job's state, except for the files whose names start with `KEPT`."""
        self.database.close()
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name != "state.db"):
            if path.is_dir():
                remove_folder(path)
            elif not path.name.startswith(KEPT):
                retry_while_busy(partial(path.unlink, missing_ok=True))
        self._open()

    def close(self) -> None:
        """Close the state, and remove it unless the job has started and may yet be resumed."""
        self.database.close()
        if self.temporary or not self.record.started:
            remove_folder(self.folder)

    def _open(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._status = self.status()
        # Reading the record first gives a useful error if the database is damaged.
        self.saved_record()
        self.database = open_database(self.folder / "state.db", _SCHEMA, upgrades(self._status))
        self.record = self._load("documents", "record", JobRecord) or JobRecord()

    def _load(self, table: str, name: str, kind: type[T]) -> T | None:
        row = self.database.execute(f"SELECT json FROM {table} WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def _store(self, table: str, name: str, value: Any) -> None:
        row = name, msgspec.json.encode(value)
        self.database.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", row)


def remove_folder(folder: Path) -> None:
    # The database goes first, so that a kill here leaves no positions without the files that they
    # describe.
    (folder / "state.db").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def temporary_id() -> str:
    """Return an id for a job that is never resumed."""
    return _TEMPORARY + uuid.uuid4().hex[:11]


@contextmanager
def locked_job(id: str, title: str) -> Iterator[JobState]:
    """Open the job's state, and keep other processes from running the job."""
    # This waits a moment, because `dynaferry jobs` takes the lock to see whether it is free.
    lock = try_lock(id, wait=0.3)
    if lock is None:
        pid = JobFiles(id).status().get("pid", "unknown")
        raise JobBusyError(
            f"This job ({id}) is already running, as process {pid}. Wait for it, or stop it."
        )
    try:
        with closing(JobState(id, title)) as job:
            yield job
    finally:
        lock.release()


def all_jobs() -> list[JobFiles]:
    """List the jobs that have state, and remove what killed temporary jobs have left."""
    jobs = []
    for folder in sorted(state_folder("jobs").iterdir()):
        job = JobFiles(folder.name)
        if job.temporary and not job.running:
            remove_folder(folder)
        elif folder.is_dir():
            jobs.append(job)
    return jobs


def recorded_jobs() -> list[tuple[JobFiles, JobRecord]]:
    """Return each job that may have written and still has state, with its record."""
    records = ((job, job.saved_record()) for job in all_jobs())
    return [(job, record) for job, record in records if record and record.started]
