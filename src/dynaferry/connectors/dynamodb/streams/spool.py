"""A stream's records on disk, in an order that is safe to replay, with each shard's position."""

import asyncio
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Protocol

from dynaferry.aws.storage.compression import zstd
from dynaferry.state.databases import open_database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS pages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, count INTEGER, made REAL, records BLOB
);
CREATE TABLE IF NOT EXISTS shards (
    id TEXT PRIMARY KEY, parent TEXT, seen REAL, sequence TEXT, finished INTEGER
);
"""


@dataclass
class Shard:
    """A shard of the stream, and how far it is read. Its fields are the columns of `shards`."""

    id: str
    parent: str | None
    # Every record made before this time has been read.
    seen: float | None
    sequence: str | None = None
    finished: bool = False


class PageStore(Protocol):
    """Where a follower puts the records that it reads, with the state of each shard."""

    def shards(self) -> dict[str, Shard]:
        """Return the shards as they were last saved, by their ids."""

    def save(
        self, shards: list[Shard], records: bytes | None = None, count: int = 0, made: float = 0
    ) -> None:
        """Store a page and the position after it together, so that neither is ever ahead."""

    def drop_shards(self, ids: list[str]) -> None:
        """Forget shards that are finished and have expired."""

    async def room(self) -> None:
        """Return once the store can take another page."""


class StreamSpool:
    """Pages of stream records that are not yet replayed, and the state of each shard."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA)
        self.grown = asyncio.Event()
        totals = "SELECT coalesce(sum(count), 0), coalesce(sum(length(records)), 0) FROM pages"
        self.records, self.bytes = self._database.execute(totals).fetchone()
        # This counts the records that this process has spooled.
        self.arrived = 0

    def shards(self) -> dict[str, Shard]:
        return {row[0]: Shard(*row) for row in self._database.execute("SELECT * FROM shards")}

    def save(
        self, shards: list[Shard], records: bytes | None = None, count: int = 0, made: float = 0
    ) -> None:
        page = None
        with self._database:
            if records:
                records = zstd.compress(records, level=1)
                page = self._database.execute(
                    "INSERT INTO pages VALUES (NULL, ?, ?, ?)", (count, made, records)
                ).lastrowid
            self._store(shards, page)
        if records:
            self.records += count
            self.arrived += count
            self.bytes += len(records)
            self.grown.set()

    def _store(self, shards: list[Shard], page: int | None) -> None:
        """Store the shards' states in the open transaction. `page` was read to reach them."""
        self._database.executemany(
            "INSERT OR REPLACE INTO shards VALUES (?, ?, ?, ?, ?)", map(astuple, shards)
        )

    def drop_shards(self, ids: list[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM shards WHERE id = ?", zip(ids))

    async def room(self) -> None:
        return None

    def page_after(self, id: int) -> tuple[int, bytes] | None:
        row = self._database.execute(
            "SELECT id, records FROM pages WHERE id > ? ORDER BY id LIMIT 1", (id,)
        ).fetchone()
        return row and (row[0], zstd.decompress(row[1]))

    def last_page(self) -> int:
        return int(self._database.execute("SELECT coalesce(max(id), 0) FROM pages").fetchone()[0])

    def trim(self, through: int) -> None:
        with self._database:
            gone = "SELECT count(*), sum(count), sum(length(records)) FROM pages WHERE id <= ?"
            pages, count, size = self._database.execute(gone, (through,)).fetchone()
            if pages:
                self._database.execute("DELETE FROM pages WHERE id <= ?", (through,))
                self.records, self.bytes = self.records - count, self.bytes - size

    def oldest(self) -> float | None:
        """Return the time of the oldest change in the spool."""
        row = self._database.execute("SELECT made FROM pages ORDER BY id LIMIT 1").fetchone()
        return row[0] if row else None

    def close(self) -> None:
        self._database.close()
