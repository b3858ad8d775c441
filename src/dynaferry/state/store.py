"""The contract of the place where all state is kept, and the one that the current job uses."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from dynaferry.base.errors import DynaferryError

T = TypeVar("T")

# The id of a temporary job starts with this, as no digest does.
TEMPORARY = "t"


def controls_name(job: str) -> str:
    """Return the name of the shared file through which other processes steer the job."""
    return f"jobs/{job}/orders.json"


class DamagedStateError(DynaferryError):
    """A job's state cannot be read."""

    def __init__(self, job: str, where: object, cause: object) -> None:
        super().__init__(job, str(where), str(cause))

    def __str__(self) -> str:
        job, where, cause = self.args
        return (
            f"The state of the job {job} in {where} cannot be read ({cause}), so what that job has "
            "written is not known. Put back a copy of it, or check the job's target and run "
            f"`dynaferry jobs forget {job}`."
        )


class Lock(Protocol):
    """A lock that this run holds. It is freed if the run dies."""

    def release(self) -> None: ...


class Claim:
    """This run's hold on one job. It is told of each change to the job's folder.

    This base class is for a folder that is itself the state, and so has nothing to do about those.
    """

    # An earlier run is known to have sent nothing for this long.
    quiet_seconds = 0.0

    def __init__(self, folder: Path, lock: Lock) -> None:
        self.folder, self._lock = folder, lock

    def note_record(self, record: bytes) -> None:
        """Note the record that the job's database now holds."""

    def note_status(self, status: dict[str, Any]) -> None:
        """Note the job's status. Raise if this run has lost the job."""

    def keep_only_record(self) -> None:
        """Note that no later run will continue from the job's other files."""

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """Mark changes that writes need not wait for, as losing them only repeats some work."""
        yield

    def flush_before_writes(self) -> None:
        """Have the job's next write wait until every change so far has been flushed."""

    def flush(self) -> None:
        """Return once every change so far would survive the loss of this machine."""

    async def flushed(self) -> None:
        """Do what `flush` does without blocking, but for changes that were `checkpointing`."""

    def release(self, *, keep: bool) -> None:
        """Let go of the job, and unless it is to be kept, remove its state."""
        self._lock.release()


class FolderWatcher(Protocol):
    """Is told how the files in a folder are written, so that it can find their changes."""

    def will_append(self, path: Path, length: int) -> None: ...

    def opened_database(self, path: Path, database: sqlite3.Connection, is_new: bool) -> None: ...

    def synced(self, path: Path) -> None:
        """Note that the job relies on the file's being durable as it is now."""

    def close_database(self, path: Path, close: Callable[[], None]) -> None: ...


class StateStore(ABC):
    """Keeps jobs, locks, and the small files that jobs share. Every method blocks.

    A shared file is named by its path within the store, such as `positions/ID.json`. A read that
    need not be `fresh` may be a few seconds old.
    """

    # This is the folder's path, or the URL.
    location: str
    # This says whether a job can go on from it on another machine.
    portable = False

    @abstractmethod
    def fetch(self, name: str, *, fresh: bool = True) -> Path:
        """Return a path from which to read the shared file. Nothing is there if it is missing."""

    @abstractmethod
    def change(self, name: str, edit: Callable[[Path], T], *, lock: str | None = None) -> T:
        """Have `edit` write or remove the file at the path, and return what that returns.

        Edits that name the same `lock` do not overlap. `edit` may be called more than once.
        """

    @abstractmethod
    def append(self, name: str, data: bytes) -> None:
        """Add to a file that only this run writes. It may be kept as several with longer names."""

    @abstractmethod
    def names(self, start: str) -> list[str]:
        """List the shared files of one folder whose names start with this."""

    @abstractmethod
    def try_lock(self, name: str, wait: float = 0) -> Lock | None:
        """Return the lock, or `None` if a live run holds it."""

    @abstractmethod
    def is_locked(self, name: str, *, fresh: bool = True) -> bool: ...

    @abstractmethod
    def job_ids(self) -> list[str]: ...

    @abstractmethod
    def is_running(self, job: str) -> bool:
        """Answer at once. On S3, a job that was killed counts as running until its lease ends."""

    def is_alive(self, job: str) -> bool:
        """Say whether the job is running, and wait for a sign of life if that is in question."""
        return self.is_running(job)

    @abstractmethod
    def status_of(self, job: str) -> dict[str, Any]: ...

    @abstractmethod
    def record_of(self, job: str) -> Any:
        """Return the job's record as JSON text or as plain values, or `None` if it has none."""

    @abstractmethod
    def files_of(self, job: str) -> Path:
        """Return a folder from which to read another job's files as they are now."""

    @abstractmethod
    def claim(self, job: str, wait: float = 0, then_read: Sequence[str] = ()) -> Claim | None:
        """Take the job, or return `None` if a live run has it.

        `then_read` names shared files that the run is about to read, so that S3 can be asked for
        them all at once.
        """

    @abstractmethod
    def forget(self, job: str) -> bool:
        """Remove the job's state, even if that is damaged. Return false if the job is running."""

    @abstractmethod
    def remove_temporary(self, job: str) -> None:
        """Remove what a temporary job has left. No run will claim it again."""

    def watcher_of(self, path: Path) -> FolderWatcher | None:
        return None


# This is set for the length of a job or of a library call, if it has chosen a store.
chosen_store: ContextVar[StateStore | None] = ContextVar("chosen_store", default=None)


def watcher_of(path: Path) -> FolderWatcher | None:
    store = chosen_store.get()
    return store.watcher_of(path) if store else None
