"""Locks on files, for state that is on this machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import filelock


class FileLock:
    """A lock on a file that is removed on release. The system frees it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._locked_files: list[os.stat_result] = []
        # The callback must not refer to this object, or a lock that is dropped would stay held.
        note = self._locked_files.append
        self._lock = filelock.FileLock(
            path, thread_local=False, mode=0o600, on_acquired=lambda file: note(os.fstat(file))
        )

    def acquire(self, wait: float) -> bool:
        """Take the lock. Return false if another holder keeps it for `wait` seconds."""
        with suppress(filelock.Timeout):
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
