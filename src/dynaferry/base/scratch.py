"""Temporary files, databases and spools. None has a name, so even a kill leaves nothing behind.

They all live in one folder, and each raises an error that names the folder when it is full.
"""

import io
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from dynaferry.base.errors import DynaferryError, is_disk_failure


def scratch_folder() -> str:
    """Return the folder that SQLite uses for temporary files, because we cannot give it another.

    SQLite prefers /var/tmp to /tmp, which is often held in memory.
    """
    folders = filter(None, [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp"])
    usable = (folder for folder in folders if os.access(folder, os.W_OK | os.X_OK))
    return next(usable, None) or tempfile.gettempdir()


def no_scratch_space(cause: object) -> DynaferryError:
    variable = "SQLITE_TMPDIR" if os.environ.get("SQLITE_TMPDIR") else "TMPDIR"
    return DynaferryError(
        f"A temporary file could not be written in {scratch_folder()}: {cause}. Free some space "
        f"there, or set {variable} to a folder with more."
    )


class _File(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise no_scratch_space(error.strerror) from error


def scratch_file() -> BinaryIO:
    """Open a temporary file, which is removed when it is closed."""
    try:
        with tempfile.TemporaryFile(dir=scratch_folder()) as file:
            return cast(BinaryIO, io.BufferedRandom(_File(os.dup(file.fileno()), "r+b")))
    except OSError as error:
        raise no_scratch_space(error.strerror) from error


def _explaining(method: Callable[..., Any]) -> Any:
    def call(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except sqlite3.OperationalError as error:
            if is_disk_failure(error) or error.sqlite_errorname == "SQLITE_CANTOPEN":
                raise no_scratch_space(error) from error
            raise

    return call


class _Database(sqlite3.Connection):
    execute = _explaining(sqlite3.Connection.execute)
    executemany = _explaining(sqlite3.Connection.executemany)
    executescript = _explaining(sqlite3.Connection.executescript)
    commit = _explaining(sqlite3.Connection.commit)


def scratch_database(schema: str) -> sqlite3.Connection:
    """Open a temporary database, which is removed when it is closed. It cannot roll back."""
    database = sqlite3.connect("", check_same_thread=False, factory=_Database)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


class Spool:
    """Keeps blocks of bytes in a temporary file. Several threads may read them at once."""

    def __init__(self) -> None:
        self._file = scratch_file()
        self._length = 0
        self._seeking = threading.Lock()

    def __bool__(self) -> bool:
        return self._length > 0

    def add(self, block: bytes) -> None:
        with self._seeking:
            self._file.seek(self._length)
            self._file.write(len(block).to_bytes(8))
            self._file.write(block)
            self._file.flush()
            self._length = self._file.tell()

    def __iter__(self) -> Iterator[bytes]:
        """Give the blocks in the order in which they were added."""
        offset = 0
        while offset < self._length:
            with self._seeking:
                self._file.seek(offset)
                block = self._file.read(int.from_bytes(self._file.read(8)))
                offset = self._file.tell()
            yield block

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        # Closing the raw file drops what a failed `add` left in the buffer.
        cast(io.BufferedRandom, self._file).raw.close()
