"""Each changed item as it was before the range and after it, and the write that puts it back."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.commands.changes.records import ChangeRecord
from dynaferry.model.changes import Change, same_item
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item

# A row's number is the place of its key in the job's source.
SCHEMA = """
CREATE TABLE IF NOT EXISTS pairs (
    number INTEGER PRIMARY KEY, key BLOB UNIQUE, before BLOB, after BLOB, written_since INTEGER
);
"""

_encode = msgspec.json.encode
_decode = msgspec.json.decode


class Pair(NamedTuple):
    """An item before its first change in the range, and after its last. `None` means no item."""

    before: Item | None
    after: Item | None
    # The item is known to have been written after the range.
    written_since: bool


class Pairs:
    """One pair for each key, in a database that has the `SCHEMA`."""

    def __init__(self, keys: KeySchema, database: sqlite3.Connection) -> None:
        self._keys, self._database = keys, database

    @property
    def count(self) -> int:
        return int(self._database.execute("SELECT max(number) FROM pairs").fetchone()[0] or 0)

    def __iter__(self) -> Iterator[Pair]:
        query = "SELECT before, after, written_since FROM pairs ORDER BY number"
        return (_pair_of(*row) for row in self._database.execute(query))

    def add_changes(self, changes: Iterable[ChangeRecord]) -> None:
        """Take in changes of the range, which must come in the stream's order."""
        self._write(
            "INSERT INTO pairs VALUES (NULL, ?, ?, ?, 0) "
            "ON CONFLICT (key) DO UPDATE SET after = excluded.after",
            ((self._id_of(one.key), _encode(one.old), _encode(one.new)) for one in changes),
        )

    def add_later_changes(self, changes: Iterable[ChangeRecord]) -> None:
        self._write(
            "UPDATE pairs SET written_since = 1 WHERE key = ? AND NOT written_since",
            ((self._id_of(one.key),) for one in changes),
        )

    def add_pairs(self, pairs: Iterable[Pair]) -> None:
        rows = (
            (self._id_of(before or after or {}), _encode(before), _encode(after), written_since)
            for before, after, written_since in pairs
        )
        self._write("INSERT INTO pairs VALUES (NULL, ?, ?, ?, ?)", rows)

    def clear(self) -> None:
        self._write("DELETE FROM pairs", [()])

    def kinds(self) -> Counter[str]:
        """Count the items that were `created`, `changed`, `deleted`, or else `written since`."""
        query = """
            SELECT CASE WHEN written_since THEN 'written since' WHEN before = ?1 THEN 'created'
                WHEN after = ?1 THEN 'deleted' ELSE 'changed' END, count(*)
            FROM pairs GROUP BY 1
        """
        return Counter(dict(self._database.execute(query, (_encode(None),))))

    def keys(self, start: int, end: int) -> list[Key]:
        query = "SELECT key FROM pairs WHERE number > ? AND number <= ? ORDER BY number"
        return [tuple(_decode(key)) for (key,) in self._database.execute(query, (start, end))]

    def reversal(self, key: Key, stored: Item | None) -> Change | None:
        query = "SELECT before, after, written_since FROM pairs WHERE key = ?"
        pair = _pair_of(*self._database.execute(query, (_encode(key),)).fetchone())
        # A resumed or repeated rewind meets its own work in this way.
        if (change := Change(stored, pair.before)).changes_nothing():
            return None
        # An item that was written since can equal `after` again, and is then the application's.
        if pair.written_since or not same_item(stored, pair.after):
            happened = "written" if stored else "deleted, or has expired,"
            raise BadRecordError(f"conflict: it has been {happened} since, so it is left")
        return change

    def close(self) -> None:
        self._database.close()

    def _id_of(self, item: Item) -> bytes:
        return _encode(self._keys.key(item))

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        self._database.executemany(statement, rows)
        self._database.commit()


def _pair_of(before: bytes, after: bytes, written_since: int) -> Pair:
    return Pair(_decode(before), _decode(after), bool(written_since))
