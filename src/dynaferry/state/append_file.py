"""A file that grows with a job, and is cut back to the last checkpoint on a resume."""

import os
from pathlib import Path

from dynaferry.base.durable_files import open_private, sync_folder
from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.state.store import watcher_of


class AppendFile:
    """An owner-only file that is only appended to. Opening it cuts it back to `length`."""

    def __init__(self, path: Path, length: int) -> None:
        self.path = path
        self.length = self._synced = length
        if length and (not path.exists() or path.stat().st_size < length):
            raise ChangedError(f"{path} has been removed or shortened since the job stopped.")
        self._watcher = watcher_of(path)
        if self._watcher:
            self._watcher.will_append(path, length)
        self._file = open_private(path, "ab")
        self._file.truncate(length)

    def append(self, data: bytes) -> None:
        """Append the data. `length` grows only once all of it is written."""
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
        except OSError as error:
            raise DynaferryError(
                f"{self.path} could not be written: {error.strerror}. Free some space."
            ) from error
        self.length += len(data)

    def sync(self) -> int:
        """Make all that has been appended durable. Another thread may append meanwhile."""
        length = self.length
        if self._synced < length:
            # The file is opened again by its name, so that a checkpoint can follow `close`.
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())
            if not self._synced:
                sync_folder(self.path.parent)
            if self._watcher:
                self._watcher.synced(self.path)
            self._synced = length
        return length

    def close(self) -> None:
        self._file.close()
