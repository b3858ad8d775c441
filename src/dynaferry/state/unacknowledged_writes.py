"""Unacknowledged writes, which may land late, and the writes that followed them."""

import time
from collections.abc import Iterable
from itertools import dropwhile
from typing import NamedTuple

import msgspec

from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation
from dynaferry.state.jobs import JobState

_UNANSWERED_AGAIN = """
UPDATE doubts SET doubted = ?4
WHERE row = (SELECT max(row) FROM doubts WHERE key = ?1) AND operation = ?2 AND item = ?3
"""
_WITHDRAW = """
DELETE FROM doubts WHERE key = ?1 AND operation = ?2 AND item = ?3 AND row > (
    SELECT coalesce(max(row), 0) FROM doubts
    WHERE key = ?1 AND operation = ?2 AND item = ?3 AND doubted IS NULL
)
"""
_SETTLE = """
DELETE FROM doubts WHERE key = ?1 AND row < (
    SELECT coalesce(min(row), 1 << 62) FROM doubts WHERE key = ?1 AND doubted > ?2
)
"""


class Sent(NamedTuple):
    """A write to a key, with the time when an attempt at it last went unanswered, if one did."""

    operation: Operation
    item: bytes
    unacknowledged_at: float | None
    row: int


class UnacknowledgedWrites:
    """Stores each unacknowledged write, and all that were sent to its key afterwards."""

    def __init__(self, job: JobState) -> None:
        self._database = job.database
        rows = self._database.execute("SELECT DISTINCT key FROM doubts")
        self.keys: set[Key] = {tuple(msgspec.json.decode(key)) for (key,) in rows}

    def add(self, writes: Iterable[tuple[Key, Operation, bytes]], unacknowledged: bool) -> None:
        when = time.time() if unacknowledged else None
        with self._database:
            for key, operation, item in writes:
                self.keys.add(key)
                row = msgspec.json.encode(key), operation.value, item, when
                # A long outage brings many attempts at one write, so only the last one is kept.
                if not (unacknowledged and self._database.execute(_UNANSWERED_AGAIN, row).rowcount):
                    self._database.execute("INSERT INTO doubts VALUES (?, ?, ?, ?, NULL)", row)

    def withdraw(self, key: Key, operation: Operation, item: bytes) -> None:
        """Forget the unacknowledged attempts at a write that the table has refused."""
        with self._database:
            self._database.execute(_WITHDRAW, (msgspec.json.encode(key), operation.value, item))
        self._forget_if_clear(key)

    def renew(self, row: int) -> None:
        with self._database:
            self._database.execute(
                "UPDATE doubts SET doubted = ? WHERE row = ?", (time.time(), row)
            )

    def keys_unacknowledged_by(self, moment: float) -> list[Key]:
        query = "SELECT DISTINCT key FROM doubts WHERE doubted <= ? ORDER BY key"
        rows = self._database.execute(query, (moment,))
        return [tuple(msgspec.json.decode(key)) for (key,) in rows]

    def history(self, key: Key) -> list[Sent]:
        """List the writes to a key, starting with its first unacknowledged one."""
        query = "SELECT operation, item, doubted, row FROM doubts WHERE key = ? ORDER BY row"
        rows = self._database.execute(query, (msgspec.json.encode(key),)).fetchall()
        sent = (Sent(Operation(operation), *rest) for operation, *rest in rows)
        return list(dropwhile(lambda write: write.unacknowledged_at is None, sent))

    def settle(self, keys: Iterable[Key], moment: float) -> None:
        """Forget the writes to these keys that went unanswered by this moment."""
        with self._database:
            for key in keys:
                self._database.execute(_SETTLE, (msgspec.json.encode(key), moment))
                self._forget_if_clear(key)

    def _forget_if_clear(self, key: Key) -> None:
        query = "SELECT 1 FROM doubts WHERE key = ? LIMIT 1"
        if not self._database.execute(query, (msgspec.json.encode(key),)).fetchone():
            self.keys.discard(key)
