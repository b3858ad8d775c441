"""A spool that can say where in the stream each of its pages lies."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from dynaferry.connectors.dynamodb.streams.spool import Shard, StreamSpool

# A move is one change to the state of a shard, which is NULL if the shard was forgotten. The moves
# are in the follower's order, and one that came with records names their page.
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS moves (
        number INTEGER PRIMARY KEY AUTOINCREMENT, page INTEGER, shard TEXT, state BLOB
    )""",
    "CREATE TABLE IF NOT EXISTS committed (shard TEXT PRIMARY KEY, state BLOB)",
)


class Mark(NamedTuple):
    """A place in the spool, and the state of each shard there."""

    move: int
    page: int
    shards: dict[str, Shard]


class MarkedSpool(StreamSpool):
    """Keeps each page until the target has committed the shards' positions after it.

    A position is always the result of the moves up to some point. So a child shard never gets
    ahead of its parent's end, and a position never passes a page that has not been applied.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._database:
            for statement in _SCHEMA:
                self._database.execute(statement)
        rows = self._database.execute("SELECT shard, state FROM committed")
        self._committed = {id: _decode(state) for id, state in rows}

    def mark_after(self, applied_page: int) -> Mark:
        """Return the furthest place that lies before every page after this one."""
        last_move, shards = 0, dict(self._committed)
        for move, page, id, state in self._database.execute("SELECT * FROM moves ORDER BY number"):
            if page is not None and page > applied_page:
                break
            last_move = move
            _apply(shards, id, state)
        return Mark(last_move, applied_page, shards)

    def trim_to(self, mark: Mark) -> None:
        """Drop what lies before a place that the target has committed."""
        with self._database:
            self._set_committed(mark.shards)
            self._database.execute("DELETE FROM moves WHERE number <= ?", (mark.move,))
            self.trim(mark.page)

    def go_on_from(self, shards: list[Shard]) -> None:
        """Make the spool begin at the position that the target holds.

        If that position is not in the spool, the spool is emptied, and the stream is read again.
        """
        held = {shard.id: shard for shard in shards}
        if mark := self._mark_at(held):
            self.trim_to(mark)
            return
        with self._database:
            self._set_committed(held)
            self._database.execute("DELETE FROM moves")
            self._database.execute("DELETE FROM shards")
            super()._store(shards, None)
            self.trim(self.last_page())

    def _mark_at(self, held: dict[str, Shard]) -> Mark | None:
        shards, last_move, last_page = dict(self._committed), 0, 0
        differing = {id for id in shards.keys() | held.keys() if shards.get(id) != held.get(id)}
        for move, page, id, state in self._database.execute("SELECT * FROM moves ORDER BY number"):
            if not differing:
                break
            last_move, last_page = move, page or last_page
            _apply(shards, id, state)
            (differing.discard if shards.get(id) == held.get(id) else differing.add)(id)
        # A position without shards is that of a job which has yet to read its stream.
        return Mark(last_move, last_page, shards) if held and not differing else None

    def _set_committed(self, shards: dict[str, Shard]) -> None:
        before, self._committed = self._committed, shards
        gone = before.keys() - shards.keys()
        self._database.executemany("DELETE FROM committed WHERE shard = ?", zip(gone))
        changed = [(id, _encode(one)) for id, one in shards.items() if before.get(id) != one]
        self._database.executemany("INSERT OR REPLACE INTO committed VALUES (?, ?)", changed)

    def _store(self, shards: list[Shard], page: int | None) -> None:
        super()._store(shards, page)
        moves = [(page, shard.id, _encode(shard)) for shard in shards]
        self._database.executemany("INSERT INTO moves VALUES (NULL, ?, ?, ?)", moves)

    def drop_shards(self, ids: list[str]) -> None:
        with self._database:
            self._database.executemany("INSERT INTO moves VALUES (NULL, NULL, ?, NULL)", zip(ids))
            super().drop_shards(ids)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Shard, strict=False).decode


def _apply(shards: dict[str, Shard], id: str, state: bytes | None) -> None:
    if state is None:
        shards.pop(id, None)
    else:
        shards[id] = _decode(state)
