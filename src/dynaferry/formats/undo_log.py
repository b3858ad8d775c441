"""The undo log, a JSON Lines file that is only appended to, so that a kill loses no line.

The first line names the table. Each change is logged and synced before it is sent, and a later line
gives its outcome. A change without that line is an unacknowledged write, which may land late.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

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


_encode = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(Entry).decode


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        line = file.readline(1 << 16)
    try:
        if msgspec.json.decode(line)["dynaferry_undo"] > VERSION:
            raise DynaferryError(f"{path} was written by a newer dynaferry. Upgrade to read it.")
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, KeyError, TypeError):
        raise DynaferryError(
            f"{path} is not an undo log. Name the file that was given to --undo-log."
        ) from None


def read_entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        start = len(file.readline())
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 2):
            # A kill can cut the last line short. Its change was then not sent, or is
            # unacknowledged.
            if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                return
            try:
                entry = _decode_entry(line)
                whole = entry.fate is not None or entry.id == start
            except msgspec.DecodeError:
                whole = False
            if not whole:
                raise DynaferryError(
                    f"{path} has been edited or damaged, at or before line {number:,}, so it "
                    "cannot be trusted. Use an unchanged copy."
                )
            yield entry
            start += len(line)


class UndoLog:
    """Appends changes and their outcomes to an undo log."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._file = AppendFile(path, _length_of_whole_lines(file))
        self._end = self._file.length
        self._unwritten: list[bytes] = []
        self._syncs = Coalescer(self._sync, at_once=1, most=1000)

    async def begin(self, change: Change) -> int:
        """Log a change, and return its id once it is on disk."""
        id = self._end
        self._add(Entry(id, change.before, change.after))
        await self._syncs.ask(None)
        return id

    def end(self, id: int, fate: Literal["made", "refused"]) -> None:
        self._add(Entry(id, fate=fate))

    async def correct(self, id: int, before: Item) -> None:
        self._add(Entry(id, before, fate="corrected"))
        await self._syncs.ask(None)

    def flush(self) -> None:
        """Pass the added lines to the operating system, where a kill cannot lose them."""
        lines, self._unwritten = self._unwritten, []
        self._file.append(b"".join(lines))

    def finish(self) -> None:
        """Mark the job as finished. Raise an error unless the file still holds every line."""
        self._add(Entry(self._end, fate="finished"))
        self.flush()
        self._file.sync()
        if self._file.path.stat().st_size != self._end:
            raise DynaferryError(f"{self._file.path} was changed while the job wrote to it.")

    async def close(self) -> None:
        await self._syncs.close()
        # Without these lines the changes count as unacknowledged, which an undo can handle.
        with suppress(DynaferryError):
            self.flush()
        self._file.close()

    def _add(self, entry: Entry) -> None:
        line = _encode(entry) + b"\n"
        self._unwritten.append(line)
        self._end += len(line)

    async def _sync(self, requests: list[None]) -> list[None]:
        self.flush()
        await asyncio.to_thread(self._file.sync)
        return requests


def create_log(path: Path, header: Header) -> None:
    """Create the log with its header, so that a kill never leaves it without one."""
    make_folder(path.parent)
    with whole_file(path, path.with_name(f".dynaferry-{header.id}.partial")) as file:
        file.write(_encode(header) + b"\n")


def _length_of_whole_lines(file: BinaryIO) -> int:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_LINE))
    return start + file.read().rfind(b"\n") + 1
