"""The log of a job's writes to the old table, by which an audit tells them from other writers'."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from dynaferry.base.scratch import scratch_database
from dynaferry.model.codec.normalising import normalised_bytes
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item
from dynaferry.state.databases import open_database, read_database

WRITE_LOG = "written-back.db"
# Entries are kept this long, after which the stream no longer has the write's record.
_KEPT_SECONDS = 2 * 86400
_SCHEMA = """
CREATE TABLE IF NOT EXISTS writes (row INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB, time REAL);
CREATE INDEX IF NOT EXISTS writes_by_digest ON writes (digest);
CREATE INDEX IF NOT EXISTS writes_by_time ON writes (time);
"""


class WriteLog:
    """Holds a digest of each write, made of as much of it as the old table's stream shows."""

    def __init__(self, folder: Path, stream_has_new_images: bool) -> None:
        self._database = open_database(folder / WRITE_LOG, _SCHEMA)
        self._has_images = stream_has_new_images

    def add(self, writes: Iterable[tuple[Key, Item | None]]) -> None:
        """Log writes before they are sent. `None` stands for a delete."""
        now = time.time()
        rows = [(self._digest(key, item), now) for key, item in writes]
        with self._database:
            self._database.execute("DELETE FROM writes WHERE time < ?", (now - _KEPT_SECONDS,))
            self._database.executemany("INSERT INTO writes VALUES (NULL, ?, ?)", rows)

    def add_unanswered(self, writes: Iterable[tuple[Key, Item | None]]) -> None:
        """Log writes once more, because the first try may land after a later write."""
        # Without images, the spare entry would hide another writer's change.
        if self._has_images:
            self.add(writes)

    def remove(self, key: Key, item: Item | None) -> None:
        """Remove the entry of a write that the table refused."""
        last = "SELECT max(row) FROM writes WHERE digest = ?"
        with self._database:
            digest = self._digest(key, item)
            self._database.execute(f"DELETE FROM writes WHERE row = ({last})", (digest,))

    def close(self) -> None:
        self._database.close()

    def _digest(self, key: Key, item: Item | None) -> bytes:
        return _digest_of(key, item if self._has_images else None, deletes=item is None)


class OwnWrites:
    """Matches a stream's records with a job's log. Each logged write accounts for one record."""

    def __init__(self, log: Path | None, keys: KeySchema) -> None:
        self._log, self._keys = log, keys
        schema = "CREATE TABLE matched (digest BLOB PRIMARY KEY, row) WITHOUT ROWID"
        self._matched = scratch_database(schema)

    def others(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the records that none of the job's writes accounts for."""
        if self._log is None or not self._log.exists():
            return records
        with closing(read_database(self._log)) as log, self._matched:
            return [record for record in records if not self._match(record, log)]

    def close(self) -> None:
        self._matched.close()

    def _match(self, record: dict[str, Any], log: sqlite3.Connection) -> bool:
        change, deletes = record["dynamodb"], record.get("eventName") == "REMOVE"
        digest = _digest_of(self._keys.key(change["Keys"]), change.get("NewImage"), deletes)
        last = "SELECT coalesce(max(row), 0) FROM matched WHERE digest = ?"
        (after,) = self._matched.execute(last, (digest,)).fetchone()
        following = "SELECT min(row) FROM writes WHERE digest = ? AND row > ?"
        (row,) = log.execute(following, (digest, after)).fetchone()
        if row is not None:
            self._matched.execute("INSERT OR REPLACE INTO matched VALUES (?, ?)", (digest, row))
        return row is not None


def _digest_of(key: Key, image: Item | None, deletes: bool) -> bytes:
    content = normalised_bytes(msgspec.json.encode(image)) if image else b""
    return xxh3_128_digest(msgspec.json.encode([key, deletes]) + content)
