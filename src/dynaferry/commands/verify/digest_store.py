"""The digests of a comparison's source and target, stored on disk in frames, by share."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dynaferry.base.scratch import scratch_database
from dynaferry.commands.verify.matcher import Side
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.model.writes import Outcome, WriteBatch
from dynaferry.state.databases import open_database

_BUFFER_BYTES = 4 << 20
_SCHEMA = """
CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY AUTOINCREMENT, side, share, frames BLOB);
CREATE INDEX IF NOT EXISTS blocks_by_share ON blocks (share, side);
"""
_NEXT = "SELECT id, frames FROM blocks WHERE share = ? AND side = ? AND id > ? ORDER BY id LIMIT 1"


class DigestStore:
    """Stores frames without reading them, so its work does not grow with the keys in a frame."""

    def __init__(self, shares: int, path: Path | None = None) -> None:
        """Open a store for this many shares. With a path, it outlasts the process."""
        self.shares = shares
        self._database = open_database(path, _SCHEMA) if path else scratch_database(_SCHEMA)

    def sink(self, side: Side, checkpoint: int | None) -> ImmediateSink:
        self._database.execute(
            "DELETE FROM blocks WHERE side = ? AND id > ?", (side, checkpoint or 0)
        )
        return _SideSink(self._database, side, checkpoint or 0)

    def blocks(self, share: int, side: Side) -> Iterator[bytes]:
        """Yield a share's frames in the order in which they came."""
        after = 0
        while row := self._database.execute(_NEXT, (share, side, after)).fetchone():
            after = row[0]
            yield row[1]

    def close(self) -> None:
        self._database.close()


class _SideSink(ImmediateSink):
    def __init__(self, database: sqlite3.Connection, side: Side, last: int) -> None:
        self._database, self._side, self._last = database, side, last
        self._frames: dict[int, list[bytes]] = defaultdict(list)
        self._bytes = 0

    async def store(self, writes: WriteBatch) -> Outcome:
        assert writes.digests is not None
        for share, frame in writes.digests.items():
            self._frames[share].append(frame)
            self._bytes += len(frame)
        if self._bytes > _BUFFER_BYTES:
            self._flush()
        return Outcome()

    def checkpoint(self) -> int:
        self._flush()
        self._database.commit()
        return self._last

    def _flush(self) -> None:
        for share in list(self._frames):
            row = self._side, share, b"".join(self._frames[share])
            cursor = self._database.execute("INSERT INTO blocks VALUES (NULL, ?, ?, ?)", row)
            self._last = cursor.lastrowid or 0
            del self._frames[share]
        self._bytes = 0
