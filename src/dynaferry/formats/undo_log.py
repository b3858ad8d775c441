"""The undo log, a JSON Lines file that is only appended to, so that a kill loses no line.

The first line names the table. Each change is logged and synced before it is sent, and a later line
gives its outcome. A change without that line is an unacknowledged write, which may land late.
"""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from dynaferry.aws.storage.base import File
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.concurrency import Coalescer
from dynaferry.base.durable_files import make_folder, whole_file
from dynaferry.base.errors import DynaferryError
from dynaferry.model.changes import Change
from dynaferry.model.values import Item
from dynaferry.state.append_file import AppendFile

VERSION = 1
# A line holds up to two items of 400 KB, and this leaves room for any escaping.
_LONGEST_LINE = 16 << 20


class Header(msgspec.Struct, kw_only=True):
    """The log's first line, which names the table. The job that writes the log keeps its `id`."""

    dynaferry_undo: int = VERSION
    table: str
    table_id: str
    region: str
    id: str


class Entry(msgspec.Struct, omit_defaults=True):
    """A logged change, or if it has a `fate`, the outcome of the change with the same `id`."""

    # The id is the offset in the file at which the change's line starts.
    id: int
    before: Item | None = None
    after: Item | None = None
    # "corrected" means that the change was made, and gives the item that a delete really removed.
    # "finished" marks the end of the job.
    fate: Literal["made", "refused", "corrected", "finished"] | None = None


class NotAnUndoLogError(DynaferryError):
    """A file does not start with the header of an undo log."""


_decode_entry = msgspec.json.Decoder(Entry).decode


def line_of(value: msgspec.Struct) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def read_header(file: BinaryIO, name: str) -> Header:
    line = file.readline(1 << 16)
    try:
        if msgspec.json.decode(line)["dynaferry_undo"] > VERSION:
            raise DynaferryError(f"{name} was written by a newer dynaferry. Upgrade to read it.")
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, KeyError, TypeError):
        raise NotAnUndoLogError(
            f"{name} is not an undo log. Name the file that was given to --undo-log."
        ) from None


def read_entries(file: BinaryIO, name: str) -> Iterator[Entry]:
    start = len(file.readline())
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 2):
        # A kill can cut the last line short. Its change was then not sent, or is unacknowledged.
        if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            return
        try:
            entry = _decode_entry(line)
            whole = entry.fate is not None or entry.id == start
        except msgspec.DecodeError:
            whole = False
        if not whole:
            raise DynaferryError(
                f"{name} has been edited or damaged, at or before line {number:,}, so it "
                "cannot be trusted. Use an unchanged copy."
            )
        yield entry
        start += len(line)


def changed_meanwhile(name: str) -> DynaferryError:
    return DynaferryError(f"{name} was changed while the job wrote to it.")


class LogFile(ABC):
    """The bytes of an undo log, on this machine or on S3. Call `find` first. Methods block."""

    name: str

    @abstractmethod
    def find(self) -> File | None:
        """Return the log if there is one. The result changes whenever the log does."""

    def fingerprint(self, found: File) -> list[object]:
        """Return what a resumed undo compares, to know that the log has not grown."""
        return [found.size]

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the whole log for reading."""

    def header(self) -> Header:
        with self.open() as file:
            return read_header(file, self.name)

    @abstractmethod
    def written_at(self) -> float:
        """Return when the last line was added."""

    @abstractmethod
    def create(self, header: Header) -> None:
        """Begin a log, where there is none or one without changes. A kill leaves no half header."""

    @abstractmethod
    def open_to_append(self) -> int:
        """Prepare for the methods below, and return the length of the log's whole lines."""

    @abstractmethod
    def append(self, lines: bytes) -> None:
        """Add the lines, without waiting for a disk or the network."""

    @abstractmethod
    def sync(self) -> None:
        """Return once all that was added is durable."""

    @abstractmethod
    def finish(self, length: int) -> None:
        """Leave one durable file of this length. Raise if something else has changed the log."""

    @abstractmethod
    def close(self) -> None: ...


class LocalLogFile(LogFile):
    """The `LogFile` for a path on this machine."""

    def __init__(self, path: str) -> None:
        self.name, self._path = path, Path(path)

    def find(self) -> File | None:
        return LocalStore().find(self.name)

    def open(self) -> BinaryIO:
        return self._path.open("rb")

    def written_at(self) -> float:
        return self._path.stat().st_mtime

    def create(self, header: Header) -> None:
        make_folder(self._path.parent)
        partial = self._path.with_name(f".dynaferry-{header.id}.partial")
        with whole_file(self._path, partial) as file:
            file.write(line_of(header))

    def open_to_append(self) -> int:
        with self.open() as file:
            self._file = AppendFile(self._path, _length_of_whole_lines(file))
        return self._file.length

    def append(self, lines: bytes) -> None:
        self._file.append(lines)

    def sync(self) -> None:
        self._file.sync()

    def finish(self, length: int) -> None:
        self.sync()
        if self._path.stat().st_size != length:
            raise changed_meanwhile(self.name)

    def close(self) -> None:
        self._file.close()


class UndoLog:
    """Appends changes and their outcomes to an undo log."""

    def __init__(self, file: LogFile, length: int, on_first_sync: Callable[[int], None]) -> None:
        """`length` is what the file's `open_to_append` returned.

        `on_first_sync` is told the log's length before this run's first write is sent.
        """
        self._file, self._end = file, length
        self._on_first_sync: Callable[[int], None] | None = on_first_sync
        self._unwritten: list[bytes] = []
        self._syncs = Coalescer(self._sync, at_once=1, most=1000)

    async def begin(self, changes: list[Change]) -> list[int]:
        """Log the changes, and return their ids once they are durable."""
        ids = []
        for change in changes:
            ids.append(self._end)
            self._add(Entry(self._end, change.before, change.after))
        await self._syncs.ask(None)
        return ids

    def end(self, id: int, fate: Literal["made", "refused"]) -> None:
        self._add(Entry(id, fate=fate))

    async def correct(self, id: int, before: Item) -> None:
        self._add(Entry(id, before, fate="corrected"))
        await self._syncs.ask(None)

    def _flush(self) -> None:
        lines, self._unwritten = self._unwritten, []
        self._file.append(b"".join(lines))

    async def finish(self) -> None:
        """Mark the job as finished. Raise an error unless the file still holds every line."""
        self._add(Entry(self._end, fate="finished"))
        self._flush()
        await asyncio.to_thread(self._file.finish, self._end)

    async def close(self) -> None:
        await self._syncs.close()
        # Without these lines the changes count as unacknowledged, which an undo can handle.
        with suppress(DynaferryError):
            self._flush()
        with suppress(DynaferryError):
            await asyncio.to_thread(self._file.close)

    def _add(self, entry: Entry) -> None:
        line = line_of(entry)
        self._unwritten.append(line)
        self._end += len(line)

    async def _sync(self, requests: list[None]) -> list[None]:
        self._flush()
        length = self._end
        await asyncio.to_thread(self._file.sync)
        if self._on_first_sync:
            self._on_first_sync(length)
            self._on_first_sync = None
        return requests


def _length_of_whole_lines(file: BinaryIO) -> int:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_LINE))
    return start + file.read().rfind(b"\n") + 1
