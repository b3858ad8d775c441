"""The keys that a migration has yet to check, on disk, with what it takes to check them."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from dynaferry.commands.verify.matcher import Side
from dynaferry.model.keys import Key
from dynaferry.state.databases import open_database

# An unacknowledged write is assumed to land within this time, if it ever does.
HOLD_SECONDS = 900
# A key is suspect after this many mismatches in a row, and differs after one more.
_SUSPECT_LOOKS = 2
# A key that keeps changing is read only after it has been unchanged for this long.
_REST_SECONDS = 1
_LONGEST_WAIT_SECONDS = 900
_MOST_COUNTED = 100_000

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS dirty (
    side, key BLOB, counter, looks, due REAL, PRIMARY KEY (side, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS dirty_by_due ON dirty (due);
CREATE INDEX IF NOT EXISTS suspects ON dirty (looks) WHERE looks >= {_SUSPECT_LOOKS};
CREATE TABLE IF NOT EXISTS holds (side, key BLOB, until, PRIMARY KEY (side, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS holds_by_time ON holds (until);
CREATE TABLE IF NOT EXISTS owners (key BLOB, owner BLOB, PRIMARY KEY (key, owner)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS left_behind (key BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_ROWS = "SELECT side, key, counter, looks FROM dirty"
_UNCHANGED = "WHERE side = ? AND key = ? AND counter = ?"

_encode = msgspec.json.Encoder().encode
_decode_key = msgspec.json.Decoder(Key).decode


class DirtyKey(NamedTuple):
    """A key to check. It is the target's, or the source's if its item could not be shaped."""

    side: Side
    key: Key
    # Each mark raises the counter, so that a check which began before the mark clears nothing.
    counter: int
    # This many checks in a row have found a difference since the last mark.
    looks: int


class DirtyKeys:
    """Stores the keys that have yet to be checked. Nothing is durable before `commit`.

    A key is held while a write to it may still land. The owners of a target key are the source keys
    that give it. Only the owners that cannot be read from the key itself are stored.
    """

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA)
        self.count = self._number("SELECT count(*) FROM dirty")
        self.holds = self._number("SELECT count(*) FROM holds")

    def mark(self, side: Side, keys: Iterable[Key]) -> None:
        self._mark(side, list(map(_encode, keys)), 0, time.time() + _REST_SECONDS)

    def suspect(self, side: Side, encoded_keys: Sequence[bytes]) -> None:
        """Mark keys that did not match."""
        self._mark(side, encoded_keys, _SUSPECT_LOOKS, time.time())

    def due(self, most: int) -> list[DirtyKey]:
        return self._rows(f"{_ROWS} WHERE due <= ? ORDER BY due LIMIT ?", time.time(), most)

    def after(self, last: DirtyKey | None, most: int) -> list[DirtyKey]:
        start = (last.side, _encode(last.key)) if last else (-1, b"")
        query = f"{_ROWS} WHERE (side, key) > (?, ?) ORDER BY side, key LIMIT ?"
        return self._rows(query, *start, most)

    def clear(self, row: DirtyKey) -> bool:
        """Remove the key and return true, unless it has been marked again since it was read."""
        cursor = self._database.execute(f"DELETE FROM dirty {_UNCHANGED}", _identity(row))
        self.count -= cursor.rowcount
        return cursor.rowcount > 0

    def look_again(self, row: DirtyKey, at: float) -> None:
        self._postpone(row, 0, at)

    def differs(self, row: DirtyKey) -> None:
        wait = min(2 ** min(row.looks, 20), _LONGEST_WAIT_SECONDS)
        self._postpone(row, row.looks + 1, time.time() + wait)

    def suspects(self) -> tuple[int, int]:
        """Return how many keys are suspect and how many of those differ, each up to a limit."""
        query = f"SELECT count(*) FROM (SELECT 1 FROM dirty WHERE looks >= {_SUSPECT_LOOKS} AND "
        query += f"looks >= ? LIMIT {_MOST_COUNTED})"
        return self._number(query, _SUSPECT_LOOKS), self._number(query, _SUSPECT_LOOKS + 1)

    def start_again(self) -> None:
        """Leave only the target's held keys dirty."""
        self._database.execute("DELETE FROM dirty")
        self.count = self._database.execute(
            "INSERT INTO dirty SELECT side, key, 0, 0, until FROM holds WHERE side = ?",
            (Side.TARGET,),
        ).rowcount

    def hold(self, side: Side, keys: Iterable[Key], until: float) -> None:
        rows = [(side, _encode(key), until) for key in keys]
        insert = "INSERT OR IGNORE INTO holds VALUES (?, ?, ?)"
        self.holds += self._database.executemany(insert, rows).rowcount
        update = "UPDATE holds SET until = ?3 WHERE side = ?1 AND key = ?2 AND until < ?3"
        self._database.executemany(update, rows)

    def release(self, side: Side, keys: Iterable[Key]) -> None:
        rows = [(side, _encode(key)) for key in keys]
        delete = "DELETE FROM holds WHERE side = ? AND key = ?"
        self.holds -= self._database.executemany(delete, rows).rowcount

    def release_expired(self) -> None:
        if self.holds:
            delete = "DELETE FROM holds WHERE until <= ?"
            self.holds -= self._database.execute(delete, (time.time(),)).rowcount

    def held_until(self, side: Side, keys: Iterable[Key]) -> float:
        """Return the time until which any of the keys is held, or 0 if none is."""
        query = "SELECT until FROM holds WHERE side = ? AND key = ?"
        rows = (self._database.execute(query, (side, _encode(key))).fetchone() for key in keys)
        return max((row[0] for row in rows if row), default=0) if self.holds else 0

    def add_owners(self, pairs: Iterable[tuple[Key, Key]]) -> None:
        self.add_encoded_owners([(_encode(key), _encode(owner)) for key, owner in pairs])

    def add_encoded_owners(self, pairs: Sequence[tuple[bytes, bytes]]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO owners VALUES (?, ?)", pairs)

    def owners(self, key: Key) -> list[Key]:
        rows = self._database.execute("SELECT owner FROM owners WHERE key = ?", (_encode(key),))
        return [_decode_key(owner) for (owner,) in rows]

    def drop_owners(self, key: Key, owners: Iterable[Key]) -> None:
        for owner in owners:
            row = _encode(key), _encode(owner)
            self._database.execute("DELETE FROM owners WHERE key = ? AND owner = ?", row)

    def set_left_behind(self, key: Key, is_left: bool) -> None:
        """Note whether a key that changed after the cut-over holds an item of the target's own."""
        add = "INSERT OR IGNORE INTO left_behind VALUES (?)"
        remove = "DELETE FROM left_behind WHERE key = ?"
        self._database.execute(add if is_left else remove, (_encode(key),))

    def left_behind(self, most: int) -> tuple[int, list[Key]]:
        """Return how many such items there are, and the keys of the first ones."""
        rows = self._database.execute("SELECT key FROM left_behind LIMIT ?", (most,))
        keys = [_decode_key(key) for (key,) in rows]
        return self._number("SELECT count(*) FROM left_behind"), keys

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def _mark(self, side: Side, keys: Sequence[bytes], looks: int, due: float) -> None:
        rows = [(side, key, looks, due) for key in keys]
        self._database.executemany(
            "UPDATE dirty SET counter = counter + 1, looks = ?3, due = ?4 "
            "WHERE side = ?1 AND key = ?2",
            rows,
        )
        insert = "INSERT OR IGNORE INTO dirty VALUES (?, ?, 0, ?, ?)"
        self.count += self._database.executemany(insert, rows).rowcount

    def _postpone(self, row: DirtyKey, looks: int, due: float) -> None:
        update = f"UPDATE dirty SET looks = ?, due = ? {_UNCHANGED}"
        self._database.execute(update, (looks, due, *_identity(row)))

    def _rows(self, query: str, *values: object) -> list[DirtyKey]:
        return [
            DirtyKey(Side(side), _decode_key(key), counter, looks)
            for side, key, counter, looks in self._database.execute(query, values)
        ]

    def _number(self, query: str, *values: object) -> int:
        return int(self._database.execute(query, values).fetchone()[0])


def _identity(row: DirtyKey) -> tuple[int, bytes, int]:
    return row.side, _encode(row.key), row.counter
