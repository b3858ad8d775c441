"""Locks that a process waits for, or that keep a second run out."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dynaferry.base.errors import DynaferryError
from dynaferry.spec.identity import digest_of
from dynaferry.state.folder import state_folder

_SHARED_FILE_SECONDS = 60


class Lock:
    """A lock on a file that is removed on release. The system frees it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._locked_files: list[os.stat_result] = []
        # The callback must not refer to this object, or a lock that is dropped would stay held.
        note = self._locked_files.append
        self._lock = FileLock(
            path, thread_local=False, mode=0o600, on_acquired=lambda file: note(os.fstat(file))
        )

    def acquire(self, wait: float) -> bool:
        """Take the lock. Return false if another holder keeps it for `wait` seconds."""
        with suppress(Timeout):
            self._lock.acquire(timeout=wait)
            # The last holder may have removed the file after this process opened it.
            while not self._is_held():
                self._lock.release()
                self._lock.acquire(timeout=wait)
        return self._lock.is_locked

    def release(self) -> None:
        # The file is removed while it is still locked, as afterwards it may be the next holder's.
        # Windows cannot remove an open file, so there filelock removes it safely afterwards.
        if sys.platform != "win32" and self._is_held():
            with suppress(OSError):
                self._path.unlink()
        self._lock.release()

    def _is_held(self) -> bool:
        """Return whether the file at the path is locked by this process, and not by its parent."""
        try:
            return self._lock.is_locked and os.path.samestat(
                self._locked_files[-1], self._path.stat()
            )
        except FileNotFoundError:
            return False


def try_lock(name: str, wait: float = 0, *, folder: str = "locks") -> Lock | None:
    """Return the lock, or `None` if another process holds it."""
    lock = Lock(state_folder(folder) / name)
    return lock if lock.acquire(wait) else None


def is_locked(name: str) -> bool:
    if lock := try_lock(name):
        lock.release()
    return lock is None


@contextmanager
def exclusively(
    name: str, refusal: str, wait: float = 0, *, folder: str = "locks"
) -> Iterator[None]:
    """Hold the lock for the block. Raise the `refusal` if another process holds it."""
    lock = try_lock(name, wait, folder=folder)
    if lock is None:
        raise DynaferryError(refusal)
    try:
        yield
    finally:
        lock.release()


def holding_lock(name: str, *, folder: str = "locks") -> AbstractContextManager[None]:
    """Wait for a lock that each process holds for a moment, while it changes a shared file."""
    refusal = (
        f"Another dynaferry process has held the state folder's lock {name!r} for a minute. "
        "Continue or stop that process."
    )
    return exclusively(name, refusal, _SHARED_FILE_SECONDS, folder=folder)


def only_writer_of(path: str) -> AbstractContextManager[None]:
    """Refuse while another job is writing the file at this absolute path or URL."""
    refusal = f"Another running job writes {path}. Wait, or choose another name."
    return exclusively(f"file-{digest_of(path)}", refusal)
