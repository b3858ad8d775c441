"""A job's rejects in its database, each with what later records have replaced of it."""

import sqlite3
from array import array
from collections.abc import Iterator
from typing import Any

import msgspec

from dynaferry.model.rejects import Replaced, combined
from dynaferry.model.writes import Ack
from dynaferry.state.jobs import JobState
from dynaferry.state.repeats import key_digests

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Replaced).decode


class RejectLog:
    """Holds the rejects up to the last checkpoint. Rows are numbered from 1 in input order."""

    def __init__(self, job: JobState) -> None:
        self._job = job
        self._database: sqlite3.Connection = job.database
        rows = self._database.execute(
            "SELECT key FROM rejects WHERE key IS NOT NULL AND replaced != ?", (_encode(True),)
        )
        # These are the digests of the rejects' keys that a later write could still replace. There
        # are at most --max-rejects of them.
        self._watched = {array("Q", key)[0] for (key,) in rows}
        # Each entry has a new reject's text (`None` for a write), the key's digest, and what is
        # replaced. The entries are in input order.
        self._unsaved: list[tuple[bytes | None, bytes | None, Replaced]] = []

    def record(self, ack: Ack) -> None:
        for replaced, digests in ack.replacing.items() if self._watched else ():
            for digest in self._watched.intersection(array("Q", digests)):
                self._unsaved.append((None, array("Q", [digest]).tobytes(), replaced))
                if replaced is True:
                    self._watched.remove(digest)
        for reject in ack.rejects:
            key = key_digests([reject.key]) if reject.key else None
            self._unsaved.append((reject.text, key, reject.replaced))
            if key:
                self._watched.update(array("Q", key))

    def store(self) -> bool:
        """Store the unsaved entries, and return whether there were any.

        Call it inside the checkpoint's transaction, and call `saved` after that.
        """
        for text, key, replaced in self._unsaved:
            if text is not None:
                self.add(text, key, replaced)
                continue
            found = self._database.execute(
                "SELECT row, replaced FROM rejects WHERE key = ?", (key,)
            )
            marks = [(_encode(combined(_decode(was), replaced)), row) for row, was in found]
            self._database.executemany("UPDATE rejects SET replaced = ? WHERE row = ?", marks)
        return bool(self._unsaved)

    def saved(self) -> None:
        self._unsaved = []

    def add(self, text: bytes, key: bytes | None, replaced: Replaced) -> None:
        self._database.execute(
            "INSERT INTO rejects (key, replaced, text) VALUES (?, ?, ?)",
            (key, _encode(replaced), text),
        )

    def last_row(self) -> int:
        return int(self._database.execute("SELECT max(row) FROM rejects").fetchone()[0] or 0)

    def first(self, count: int) -> list[dict[str, Any]]:
        rows = self._database.execute("SELECT text FROM rejects ORDER BY row LIMIT ?", (count,))
        return [outline(text) for (text,) in rows]

    def lines(self, after: int, ended: bool) -> Iterator[bytes]:
        """Yield the file's lines for the rejects after this row.

        Until the job has `ended`, a record that is still to come may replace any of them.
        """
        rows = self._database.execute(
            "SELECT text, replaced FROM rejects WHERE row > ? ORDER BY row", (after,)
        )
        for text, replaced in rows:
            mark = replaced if ended or replaced == b"true" else b"null"
            # The id tells this job's file from another job's that has the same rejects.
            yield b'%b,"job":%b,"replaced":%b}\n' % (text[:-1], _encode(self._job.id), mark)


class _Outline(msgspec.Struct):
    file: str
    line: int | None
    reason: str


def outline(text: bytes) -> dict[str, Any]:
    """Return a reject's file, line and reason, without its record."""
    return msgspec.structs.asdict(msgspec.json.decode(text, type=_Outline))
