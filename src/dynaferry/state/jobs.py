"""One job's saved state, and the files through which other processes watch and steer it."""

import os
import socket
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
from dynaferry.base.errors import DynaferryError, StoppedError, is_disk_failure
from dynaferry.state.databases import open_database
from dynaferry.state.json_files import read_json, write_json
from dynaferry.state.local_store import current_store, remove_folder
from dynaferry.state.records import Checkpoint, Controls, JobRecord, PartState, Status
from dynaferry.state.store import TEMPORARY, Claim, DamagedStateError, StateStore, controls_name
from dynaferry.state.upgrades.database import upgrades

T = TypeVar("T")

KEPT = "kept-"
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
CREATE TABLE IF NOT EXISTS entries_found (number INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS transactions (token TEXT PRIMARY KEY, sent REAL, body BLOB);
"""


class JobBusyError(DynaferryError):
    """Another process is running the job."""

    _code = "already_running"


class JobFiles:
    """A job as any process sees it, with its record, its status and a way to send it controls."""

    def __init__(self, id: str, store: StateStore | None = None) -> None:
        self.id, self.store = id, store or current_store()
        self._controls_file = controls_name(id)

    @property
    def running(self) -> bool:
        """Whether it may be running. On S3, this stays true for a while after a kill."""
        return self.store.is_running(self.id)

    def is_alive(self) -> bool:
        """Find out whether it is running, which on S3 can take as long as a takeover."""
        return self.store.is_alive(self.id)

    def files(self) -> Path:
        """Return a folder from which to read the job's files as they are now."""
        return self.store.files_of(self.id)

    @property
    def temporary(self) -> bool:
        """Whether the job's state is of no use once its process has ended."""
        return self.id.startswith(TEMPORARY)

    def forget(self) -> bool:
        """Remove the job's state and that of its tables. Return false if the job is running."""
        if was_stopped := self.store.forget(self.id):
            self.forget_parts()
        return was_stopped

    def parent(self) -> "JobFiles | None":
        """Return the unfinished job of many tables that this job is a part of."""
        id = self._record_unless_damaged().parent
        return JobFiles(id) if id and JobFiles(id).saved_record() else None

    def forget_parts(self) -> None:
        for job in all_jobs():
            if job._record_unless_damaged().parent == self.id:
                self.store.forget(job.id)

    def name(self) -> str | None:
        """Return the job's `--job-id`, if it is unfinished."""
        return self._record_unless_damaged().unfinished_name

    def _record_unless_damaged(self) -> JobRecord:
        # It must be possible to find and forget a job while some job's state is damaged.
        with suppress(DamagedStateError):
            return self.saved_record() or JobRecord()
        return JobRecord()

    def status(self) -> Status:
        return cast(Status, self.store.status_of(self.id))

    def saved_record(self) -> JobRecord | None:
        """Read the record as the job last saved it. Return `None` if there is none."""
        record = self.store.record_of(self.id)
        if isinstance(record, bytes | str):
            return msgspec.json.decode(record, type=JobRecord | None)
        return msgspec.convert(record, JobRecord | None)

    def controls(self) -> Controls:
        return cast(Controls, read_json(self.store.fetch(self._controls_file, fresh=False)))

    def send_controls(self, controls: Controls) -> None:
        self.store.change(
            self._controls_file, lambda path: write_json(path, {**read_json(path), **controls})
        )


class JobState(JobFiles):
    """The state of a job that this process runs. Change `record`, and then call `save`."""

    # An earlier run of the job was unfinished, so its writes may still be on their way.
    rerun = False
    # This run continues that one, and does not start over.
    resumed = False

    def __init__(
        self, job: JobFiles, title: str, claim: Claim, parent: "JobState | None" = None
    ) -> None:
        super().__init__(job.id, job.store)
        self.title, self.claim, self._is_child = title, claim, parent is not None
        self.folder: Path = claim.folder.joinpath(*job.id.split("/")[1:])
        self._status = Status() if parent else self.status()
        # An earlier run sent no write after this time. Another machine's clock cannot tell that.
        self.last_seen = time.time() - claim.quiet_seconds
        if not self.store.portable:
            self.last_seen = self._status.get("updated", self.last_seen)
        # If this run resumes the job, its first run began this many seconds before it.
        self.age: float | None = None
        # Nothing is left of an earlier run.
        self.is_new = not self.folder.exists()
        self._open()
        if parent:
            self._controls_file = parent._controls_file
        else:
            self.store.change(self._controls_file, _remove)

    def child(self, name: str) -> "JobState":
        """Return the state of a transfer that runs beside the job's, under the same controls."""
        return JobState(JobFiles(f"{self.id}/{name}", self.store), self.title, self.claim, self)

    def save(self) -> None:
        """Store the record, so that no later write of the job can outlast it."""
        self.save_document("record", self.record)
        self._note_record()
        self.claim.flush_before_writes()

    def document(self, name: str, kind: type[T]) -> T | None:
        return self._load("documents", name, kind)

    def save_document(self, name: str, value: Any) -> None:
        with self.database:
            self._store("documents", name, value)

    def remove_document(self, name: str) -> None:
        with self.database:
            self.database.execute("DELETE FROM documents WHERE name = ?", (name,))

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

    def of_first_run(self, name: str, value: T, kind: Any) -> T:
        """Return the value that the job's first run had. If this is that run, save this one."""
        first: T | None = self.document(name, kind)
        if first is None:
            self.save_document(name, value)
        return first or value

    def publish(self, **status: Unpack[Status]) -> None:
        self._status.update(status)
        self._status.update({"title": self.title, "pid": os.getpid(), "updated": time.time()})
        if self.store.portable:
            self._status["host"] = socket.gethostname()
        write_json(self.folder / "status.json", dict(self._status))
        if not self._is_child:
            self.claim.note_status(dict(self._status))

    def clear(self) -> None:
        """Remove the job's state, except for the files whose names start with `KEPT`."""
        self.database.close()
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name != "state.db"):
            if path.is_dir():
                remove_folder(path)
            elif not path.name.startswith(KEPT):
                _remove(path)
        self._status = Status()
        self._open()

    @property
    def is_kept(self) -> bool:
        """Whether the job has started, and may yet be resumed."""
        return self.record.started and not self.temporary

    def close(self) -> None:
        self.database.close()
        if self._is_child and not self.is_kept:
            remove_folder(self.folder)

    def _open(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        path = self.folder / "state.db"
        try:
            self.database = open_database(path, _SCHEMA, upgrades(self._status))
            self.record = self._load("documents", "record", JobRecord) or JobRecord()
        except sqlite3.DatabaseError as error:
            if is_disk_failure(error):
                raise
            raise DamagedStateError(self.id, path, error) from error
        self._note_record()

    def _note_record(self) -> None:
        if not self._is_child:
            self.claim.note_record(msgspec.json.encode(self.record))

    def _load(self, table: str, name: str, kind: type[T]) -> T | None:
        row = self.database.execute(f"SELECT json FROM {table} WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def _store(self, table: str, name: str, value: Any) -> None:
        row = name, msgspec.json.encode(value)
        self.database.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", row)


def _remove(path: Path) -> None:
    retry_while_busy(partial(path.unlink, missing_ok=True))


def temporary_id() -> str:
    """Return an id for a job that is never resumed."""
    return TEMPORARY + uuid.uuid4().hex[:11]


@contextmanager
def locked_job(
    id: str, title: str, store: StateStore | None = None, then_read: Iterable[str] = ()
) -> Iterator[JobState]:
    """Open the job's state, and keep other runs from the job."""
    job = JobFiles(id, store)
    # This waits a moment, because `dynaferry jobs` takes a local lock to see whether it is free.
    claim = job.store.claim(id, wait=0.3, then_read=[controls_name(id), *then_read])
    if claim is None:
        status = job.status()
        host = f" on {status['host']}" if "host" in status else ""
        raise JobBusyError(
            f"This job ({id}) is already running, as process {status.get('pid', 'unknown')}{host}. "
            "Wait for it, or stop it."
        )
    state = None
    try:
        with closing(JobState(job, title, claim)) as state:
            yield state
    except BaseException:
        # The first failure says more, and the next run takes over from the last commit.
        with suppress(DynaferryError):
            claim.release(keep=state is None or state.is_kept)
        raise
    try:
        claim.release(keep=state.is_kept)
    except DynaferryError as error:
        raise StoppedError(
            f"The job has done its work, but its state could not be closed. {error} Run the same "
            "command with --resume to finish."
        ) from error


def all_jobs() -> list[JobFiles]:
    """List the jobs that have state, and remove what killed temporary jobs have left."""
    store, jobs = current_store(), []
    for job in (JobFiles(id, store) for id in store.job_ids()):
        if not job.temporary or job.running:
            jobs.append(job)
        else:
            store.remove_temporary(job.id)
    return jobs


def recorded_jobs() -> list[tuple[JobFiles, JobRecord]]:
    """Return each job that may have written and still has state, with its record."""
    records = ((job, job.saved_record()) for job in all_jobs())
    return [(job, record) for job, record in records if record and record.started]
