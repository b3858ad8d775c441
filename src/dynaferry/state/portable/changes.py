"""Finding what has changed in a job's folder, at a cost that does not grow with the folder.

All of a job's files are written on its event loop. The patches that are found at one moment there
therefore give the folder as a kill at that moment would have left it, which a job can resume from.
"""

import os
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dynaferry.state.portable.patches import Patch

PIECE_BYTES = 4 << 20
_MOST_LOG_BYTES = 4 << 20
# These are the headers of SQLite's write-ahead log, and of each page in it.
_LOG_HEADER = struct.Struct(">8xI4x8s8x")
_FRAME_HEADER = struct.Struct(">II8s8x")


@dataclass
class _File:
    """What the patches so far have made of one file."""

    size: int
    # This changes when the file is rewritten. It is `None` for a file that is only appended to.
    stamp: tuple[int, int, int] | None
    database: sqlite3.Connection | None = None
    # The database's log has been read this far. Its salt changes when it starts again.
    log_offset: int = 0
    log_salt: bytes = b""


def _stamp_of(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class Changes:
    """Gives the new end of an appended file, the new pages of a database, and other files whole."""

    def __init__(self, folder: Path) -> None:
        """The files that are in the folder now count as stored."""
        self._folder = folder
        self.is_wanted: Callable[[str], bool] = lambda name: True
        self._files = {
            name: _File(path.stat().st_size, _stamp_of(path)) for name, path in self._paths()
        }
        self._waiting: list[Patch] = []
        # These files are being given again, each from this offset on.
        self._repeating: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files.values())

    def will_append(self, path: Path, length: int) -> None:
        """Note that the file is about to be cut back to this length, and then appended to."""
        name = self._name_of(path)
        known = self._files.get(name)
        is_current = known and path.exists() and known.stamp in (None, _stamp_of(path))
        size = min(length, known.size) if known and is_current else 0
        if self.is_wanted(name):
            self._files[name] = _File(size, None)
            self._waiting.append(Patch(name, size))

    def opened_database(self, path: Path, database: sqlite3.Connection, is_new: bool) -> None:
        name = self._name_of(path)
        if not self.is_wanted(name):
            return
        # A page must stay in the log until it has been read from there.
        database.execute("PRAGMA wal_autocheckpoint = 0")
        if is_new or name not in self._files:
            self._files[name] = _File(0, (0, 0, 0))
        file = self._files[name]
        file.database, file.log_offset = database, 0

    def closed_database(self, path: Path) -> None:
        """Note that SQLite has moved its log into the file. Call `find` just before that."""
        if (file := self._files.get(self._name_of(path))) and path.exists():
            file.database, file.stamp = None, _stamp_of(path)

    def has_long_log(self, path: Path) -> bool:
        return self._name_of(path) in self._files and _log_size(path) > _MOST_LOG_BYTES

    def find(self) -> Iterator[Patch]:
        """Give the patches since the last call."""
        waiting, self._waiting = self._waiting, []
        yield from waiting
        paths = dict(self._paths())
        for name in sorted(self._files.keys() - paths.keys()):
            del self._files[name]
            yield Patch(name, None)
        for name, path in paths.items():
            file = self._files.setdefault(name, _File(0, (0, 0, 0)))
            stamp = _stamp_of(path)
            if file.stamp not in (None, stamp):
                file.stamp, file.size, file.log_offset = stamp, 0, 0
                yield Patch(name, 0)
                yield from _pieces(name, path, file, stamp[1])
            elif file.stamp is None:
                yield from _pieces(name, path, file, stamp[1])
            if file.database:
                yield from _new_pages(name, path, file)
                if file.log_offset > _MOST_LOG_BYTES:
                    _empty_log(path, file)

    def begin_repeating(self) -> None:
        """Start to give every file again, so that the patches before now become needless."""
        self._repeating = dict.fromkeys(self._files, 0)

    @property
    def is_repeating(self) -> bool:
        return bool(self._repeating)

    def repeat(self, pieces: int) -> Iterator[Patch]:
        """Give some more of the files again, as they are now. Call `find` just before."""
        for name, offset in list(self._repeating.items()):
            file, path = self._files.get(name), self._folder / name
            if file and file.database and not _empty_log(path, file):
                continue
            while file and pieces:
                with path.open("rb") as stream:
                    stream.seek(offset)
                    data = stream.read(max(0, min(PIECE_BYTES, file.size - offset)))
                yield Patch(name, file.size, offset if data else 0, data)
                offset, pieces = offset + len(data), pieces - 1
                self._repeating[name] = offset
                if offset >= file.size:
                    file = None
            if file is None:
                del self._repeating[name]

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _paths(self) -> Iterator[tuple[str, Path]]:
        for parent, folders, names in os.walk(self._folder):
            folders[:] = sorted(
                f for f in folders if self.is_wanted(self._name_of(Path(parent, f)))
            )
            for path in (Path(parent, name) for name in sorted(names)):
                name = self._name_of(path)
                if not name.endswith(("-wal", "-shm", "status.json")) and self.is_wanted(name):
                    yield name, path


def _pieces(name: str, path: Path, file: _File, size: int) -> Iterator[Patch]:
    if file.size >= size:
        return
    with path.open("rb") as stream:
        stream.seek(file.size)
        while data := stream.read(min(PIECE_BYTES, size - file.size)):
            offset, file.size = file.size, file.size + len(data)
            yield Patch(name, file.size, offset, data)


def _log_of(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def _log_size(database: Path) -> int:
    try:
        return _log_of(database).stat().st_size
    except FileNotFoundError:
        return 0


def _new_pages(name: str, path: Path, file: _File) -> Iterator[Patch]:
    """Give the last version of each page that transactions have committed since the last call."""
    if _log_size(path) < _LOG_HEADER.size:
        return
    with _log_of(path).open("rb") as log:
        page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
        if salt != file.log_salt or not file.log_offset:
            file.log_salt, file.log_offset = salt, _LOG_HEADER.size
        places: dict[int, int] = {}
        uncommitted: dict[int, int] = {}
        offset, end = file.log_offset, os.fstat(log.fileno()).st_size
        while offset + _FRAME_HEADER.size + page_size <= end:
            log.seek(offset)
            page, pages_after_commit, its_salt = _FRAME_HEADER.unpack(log.read(_FRAME_HEADER.size))
            if its_salt != salt:
                break
            uncommitted[page] = offset + _FRAME_HEADER.size
            offset += _FRAME_HEADER.size + page_size
            if pages_after_commit:
                places |= uncommitted
                uncommitted, file.log_offset = {}, offset
                file.size = pages_after_commit * page_size
        for page, place in sorted(places.items()):
            log.seek(place)
            yield Patch(name, file.size, (page - 1) * page_size, log.read(page_size))


def _empty_log(path: Path, file: _File) -> bool:
    """Move the log, which has all been read, into the database. Return whether that was done."""
    assert file.database is not None
    if not file.database.in_transaction:
        # SQLite refuses while a query of the same connection is still being read.
        with suppress(sqlite3.OperationalError):
            file.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        file.stamp = _stamp_of(path)
    return not _log_size(path)
