"""The record of the target keys that a migration has written, or was about to write."""

import asyncio
import heapq
import sqlite3
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from dynaferry.base.durable_files import sync_folder
from dynaferry.base.scratch import scratch_database, scratch_file
from dynaferry.model.keys import Key
from dynaferry.state.append_file import AppendFile
from dynaferry.state.checkpointer import KEYS_FILE
from dynaferry.state.databases import open_database, read_database
from dynaferry.state.jobs import KEPT, JobFiles, JobState
from dynaferry.state.keys_from_other_jobs import files_from_other_jobs
from dynaferry.state.repeats import key_digests

_DATABASE = f"{KEPT}written.db"
_APPENDED = f"{KEPT}backfill"
_INCOMPLETE = f"{KEPT}incomplete"
_SCHEMA = "CREATE TABLE IF NOT EXISTS written (digest INTEGER PRIMARY KEY)"
_BLOCK_DIGESTS = 1 << 17
_MERGE_BUFFER_BYTES = 4096


class WrittenKeys:
    """Holds a digest of each key. The record outlasts a cut-over and a restart.

    A backfill's keys come too fast to be inserted in an index, so they are appended to a file.
    Look-ups find them only after `index`.
    """

    def __init__(self, job: JobState) -> None:
        self._job = job
        folder = self._folder = job.folder
        self._database = open_database(folder / _DATABASE, _SCHEMA)
        path = folder / _APPENDED
        self._appended = AppendFile(path, path.stat().st_size // 8 * 8 if path.exists() else 0)
        self._file_lock = asyncio.Lock()
        # This holds the size that each file from another job had when this run last read it.
        self._taken_in: dict[Path, int] = {}

    @property
    def incomplete(self) -> bool:
        """Whether the target may hold items of an earlier migration that are not on record."""
        return (self._folder / _INCOMPLETE).exists()

    @property
    def is_empty(self) -> bool:
        """Whether the index has no key."""
        return not self._database.execute("SELECT 1 FROM written LIMIT 1").fetchall()

    def mark_incomplete(self) -> None:
        (self._folder / _INCOMPLETE).touch(mode=0o600)
        sync_folder(self._folder)

    async def append(self, keys: Sequence[Key]) -> None:
        async with self._file_lock:
            self._appended.append(key_digests(keys))
            await asyncio.to_thread(self._appended.sync)

    def inherit(self, other: JobFiles) -> None:
        """Append every key that another job has on record."""
        folder = other.files()
        for path in (folder / _APPENDED, folder / KEYS_FILE, *files_from_other_jobs(other)):
            for block in _blocks_in(path):
                self._appended.append(block.tobytes())
        with closing(_index_in(folder)) as index:
            for block in _indexed_blocks(index):
                self._appended.append(block.tobytes())
        if (folder / _INCOMPLETE).exists():
            self.mark_incomplete()
        self._appended.sync()

    def inherit_counted_keys(self) -> None:
        """Append the keys that this job's checkpoints counted."""
        for block in _blocks_in(self._folder / KEYS_FILE):
            self._appended.append(block.tobytes())
        self._appended.sync()

    async def index(self, show_progress: Callable[[int], None] = lambda count: None) -> None:
        """Move the appended keys into the index, with those that other jobs wrote for this one."""
        async with self._file_lock:
            for path in files_from_other_jobs(self._job):
                if (size := path.stat().st_size) != self._taken_in.get(path):
                    self._taken_in[path] = size
                    for block in _blocks_in(path):
                        self._appended.append(block.tobytes())
            if not self._appended.length:
                return
            with scratch_file() as file:
                # In any other order, each block would rewrite most pages of a large index.
                runs = []
                for block in _blocks_in(self._appended.path):
                    start = file.tell()
                    file.write(array("q", sorted(block)))
                    runs.append(_digests_between(file, start, file.tell()))
                    await asyncio.sleep(0)
                merged, count = heapq.merge(*runs), 0
                while digests := list(islice(merged, _BLOCK_DIGESTS)):
                    self._insert(digests)
                    show_progress(count := count + len(digests))
                    await asyncio.sleep(0)
            self._appended.close()
            self._appended = AppendFile(self._appended.path, 0)

    def add(self, keys: Sequence[Key]) -> None:
        self._insert(sorted(_digests_of(keys)))

    def discard(self, keys: Sequence[Key]) -> None:
        """Remove keys under which the target has no item of the job's."""
        with self._database:
            digests = zip(_digests_of(keys))
            self._database.executemany("DELETE FROM written WHERE digest = ?", digests)

    def unknown(self, keys: Sequence[Key]) -> list[Key]:
        """Return those of the keys that are not in the index, each once."""
        by_digest = dict(zip(_digests_of(keys), keys, strict=True))
        known = _among(self._database, by_digest)
        return [key for digest, key in by_digest.items() if digest not in known]

    def __contains__(self, key: Key) -> bool:
        query = "SELECT 1 FROM written WHERE digest = ?"
        return bool(self._database.execute(query, _digests_of([key])).fetchall())

    async def overlaps(self, folder: Path, keys: Sequence[Key] | None = None) -> bool:
        """Return whether another job's index has one of the keys, by default any in this index."""
        blocks = _indexed_blocks(self._database) if keys is None else [_digests_of(keys)]
        with closing(_index_in(folder)) as other:
            for block in blocks:
                if _among(other, block):
                    return True
                await asyncio.sleep(0)
        return False

    def close(self) -> None:
        self._appended.close()
        self._database.close()

    def _insert(self, digests: list[int]) -> None:
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO written VALUES (?)", zip(digests))


def _digests_of(keys: Sequence[Key]) -> "array[int]":
    return array("q", key_digests(keys))


def _index_in(folder: Path) -> sqlite3.Connection:
    """Open another job's index. It is empty if that job has just been forgotten."""
    with suppress(sqlite3.OperationalError):
        return read_database(folder / _DATABASE)
    return scratch_database(_SCHEMA)


def _among(database: sqlite3.Connection, digests: Iterable[int]) -> set[int]:
    query = "SELECT digest FROM written WHERE digest IN (SELECT value FROM json_each(?))"
    rows = database.execute(query, (msgspec.json.encode(list(digests)).decode(),))
    return {digest for (digest,) in rows}


def _indexed_blocks(database: sqlite3.Connection) -> Iterator["array[int]"]:
    rows = database.execute("SELECT digest FROM written")
    while block := rows.fetchmany(_BLOCK_DIGESTS):
        yield array("q", [digest for (digest,) in block])


def _blocks_in(path: Path) -> Iterator["array[int]"]:
    if path.exists():
        with path.open("rb") as file:
            for block in iter(partial(file.read, 8 * _BLOCK_DIGESTS), b""):
                yield array("q", block[: len(block) // 8 * 8])


def _digests_between(file: BinaryIO, start: int, end: int) -> Iterator[int]:
    for offset in range(start, end, _MERGE_BUFFER_BYTES):
        file.seek(offset)
        yield from array("q", file.read(min(_MERGE_BUFFER_BYTES, end - offset)))
