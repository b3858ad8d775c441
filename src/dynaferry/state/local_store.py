"""State in a folder on this machine. Only its owner can enter it."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_state_dir

from dynaferry.base.durable_files import make_folder
from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import Address
from dynaferry.state.append_file import AppendFile
from dynaferry.state.databases import read_database
from dynaferry.state.file_locks import FileLock
from dynaferry.state.json_files import read_json
from dynaferry.state.store import Claim, DamagedStateError, Lock, StateStore, chosen_store
from dynaferry.state.upgrades.database import VERSION, upgraded_record

T = TypeVar("T")

VARIABLE = "DYNAFERRY_STATE_DIR"
_SHARED_FILE_SECONDS = 60


def state_address(given: str | os.PathLike[str] | None = None) -> Address:
    """Return the place that `--state` names, or else the variable, or else the user's own."""
    address = Address.parse(os.fspath(given or os.environ.get(VARIABLE) or _users_folder()))
    if address.kind not in ("local", "s3"):
        raise DynaferryError(
            f"{'--state' if given else VARIABLE} is {address}, which cannot hold state. Give a "
            "folder, or s3://BUCKET/PREFIX."
        )
    return address


def _users_folder() -> str:
    return user_state_dir("dynaferry")


def machine_store() -> "LocalStateStore":
    """Return the store for what concerns only this machine, such as the locks of its files."""
    store = chosen_store.get()
    if isinstance(store, LocalStateStore):
        return store
    address = state_address()
    return LocalStateStore(Path(address.given if address.kind == "local" else _users_folder()))


def current_store() -> StateStore:
    return chosen_store.get() or machine_store()


def remove_folder(folder: Path) -> None:
    # The database goes first, so that a kill cannot leave positions without their files.
    (folder / "state.db").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


class _FolderClaim(Claim):
    def __init__(self, folder: Path, lock: Lock, records: dict[str, bytes]) -> None:
        super().__init__(folder, lock)
        self._records = records

    def note_record(self, record: bytes) -> None:
        self._records[self.folder.name] = record

    def release(self, *, keep: bool) -> None:
        self._records.pop(self.folder.name, None)
        try:
            if not keep:
                remove_folder(self.folder)
        finally:
            super().release(keep=keep)


class LocalStateStore(StateStore):
    """Keeps each job in a folder of its own, and each lock in a file."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.location = str(root)
        # Each table of a job looks at the records of all the others, which this run has written.
        self._own_records: dict[str, bytes] = {}

    def folder(self, name: str) -> Path:
        """Return one of the store's top folders, which is made if it is missing."""
        make_folder(self._root, mode=0o700)
        make_folder(self._root / name, mode=0o700)
        return self._root / name

    def fetch(self, name: str, *, fresh: bool = True) -> Path:
        top, _, rest = name.partition("/")
        return self.folder(top) / rest if rest else self.folder("jobs").parent / name

    def change(self, name: str, edit: Callable[[Path], T], *, lock: str | None = None) -> T:
        held = lock and self.try_lock(lock, _SHARED_FILE_SECONDS)
        if lock and not held:
            raise DynaferryError(
                f"Another dynaferry process has held the state folder's lock {lock!r} for a "
                "minute. Continue or stop that process."
            )
        try:
            return edit(self.fetch(name))
        finally:
            if held:
                held.release()

    def append(self, name: str, data: bytes) -> None:
        path = self.fetch(name)
        # Its job may have been forgotten meanwhile.
        if path.parent.exists():
            with closing(AppendFile(path, path.stat().st_size if path.exists() else 0)) as file:
                file.append(data)
                file.sync()

    def names(self, start: str) -> list[str]:
        folder, _, first = start.rpartition("/")
        found = self.fetch(f"{folder}/_").parent.glob(f"{first}*")
        return sorted(f"{folder}/{path.name}" for path in found)

    def try_lock(self, name: str, wait: float = 0) -> Lock | None:
        lock = FileLock(self.folder("locks") / name)
        return lock if lock.acquire(wait) else None

    def is_locked(self, name: str, *, fresh: bool = True) -> bool:
        if lock := self.try_lock(name):
            lock.release()
        return lock is None

    def job_ids(self) -> list[str]:
        return sorted(path.name for path in self.folder("jobs").iterdir() if path.is_dir())

    def is_running(self, job: str) -> bool:
        return self.is_locked(job)

    def status_of(self, job: str) -> dict[str, Any]:
        return read_json(self.files_of(job) / "status.json")

    def record_of(self, job: str) -> Any:
        if own := self._own_records.get(job):
            return own
        path = self.files_of(job) / "state.db"
        try:
            with closing(read_database(path)) as database:
                database.execute("BEGIN")
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version < VERSION:
                    status = self.status_of(job)
                    return upgraded_record(database, version, status) if version else None
                query = "SELECT json FROM documents WHERE name = 'record'"
                return next((text for (text,) in database.execute(query).fetchall()), None)
        except sqlite3.DatabaseError as error:
            if not path.exists():
                return None
            raise DamagedStateError(job, path, error) from error

    def files_of(self, job: str) -> Path:
        return self.folder("jobs") / job

    def claim(self, job: str, wait: float = 0, then_read: Sequence[str] = ()) -> Claim | None:
        lock = self.try_lock(job, wait)
        return _FolderClaim(self.files_of(job), lock, self._own_records) if lock else None

    def forget(self, job: str) -> bool:
        if claim := self.claim(job):
            claim.release(keep=False)
        return claim is not None

    def remove_temporary(self, job: str) -> None:
        remove_folder(self.files_of(job))
