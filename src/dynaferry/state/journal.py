"""The journal of updates that must not be applied twice.

A row stands for one record past the saved position, and is found again by its `identity`. Records
that share one do the same to the same item, so it does not matter which is which.
"""

import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from dynaferry.state.jobs import JobState
from dynaferry.state.upgrades.questions import older_journal_identity

IN_DOUBT = (
    "in doubt: it was sent, no answer came, and it is too late to ask again. Check the item "
    "before you send it again"
)
_DIGEST_BYTES = 16


def identity(subject: object, values: object = None) -> bytes:
    """Return the digest by which a later run finds an update of `subject`.

    Without `values`, all updates of that subject have the same one.
    """
    parts = [subject] if values is None else [subject, values]
    return b"".join(xxh3_128_digest(msgspec.json.encode(one, order="sorted")) for one in parts)


class Entry(NamedTuple):
    """What became of one update in an earlier run."""

    row: int
    # This is "applied", "condition failed" or "refused".
    outcome: str
    # This is why the update was refused, or its key if it was applied.
    reason: str

    @property
    def may_be_applied(self) -> bool:
        return self.outcome == "applied" or self.reason == IN_DOUBT


class Journal:
    """Records each transaction before it is sent, and its outcome once that is known."""

    def __init__(self, job: JobState) -> None:
        self._database = job.database
        self._earlier: dict[bytes, deque[Entry]] = defaultdict(deque)
        # This counts, for each subject, the updates that may have been applied and that no record
        # has claimed yet.
        self._unclaimed: Counter[bytes] = Counter()
        self._updated: frozenset[bytes] = frozenset()

    def unanswered(self) -> list[tuple[str, float, bytes]]:
        """List the token, time and request of each transaction whose outcome is unknown."""
        return self._database.execute("SELECT token, sent, body FROM transactions").fetchall()

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM updates LIMIT 1").fetchall()

    def load(self) -> None:
        """Load the entries of earlier runs.

        Call it once the unanswered transactions are settled.
        """
        for found_by, *columns in self._database.execute(
            "SELECT item, row, outcome, reason FROM updates ORDER BY row"
        ):
            self._earlier[found_by].append(entry := Entry(*columns))
            self._unclaimed[found_by[:_DIGEST_BYTES]] += entry.may_be_applied
        self._updated = frozenset(+self._unclaimed)

    def claim(self, found_by: bytes, item: bytes) -> Entry | None:
        """Return what became of this update in an earlier run, if one dealt with it."""
        entries = self._earlier.get(found_by) or self._earlier.get(older_journal_identity(item))
        if not entries:
            return None
        self._unclaimed[found_by[:_DIGEST_BYTES]] -= entries[0].may_be_applied
        return entries.popleft()

    def claim_changed(self, found_by: bytes) -> bool:
        """Claim an earlier update of the same subject whose values have not come again, if any.

        A subject's updates are sent in order, so those of an unchanged source come again first.
        """
        subject = found_by[:_DIGEST_BYTES]
        if self._unclaimed[subject] <= 0:
            return False
        self._unclaimed[subject] -= 1
        return True

    def may_have_updated(self, subject: object) -> bool:
        """Return whether an earlier run may have updated the subject after the saved position."""
        return identity(subject) in self._updated

    def unclaimed_keys(self) -> list[str]:
        """Return the keys of the applied updates that no record has claimed, once all have come."""
        return [
            entry.reason
            for found_by, entries in self._earlier.items()
            for entry in entries
            if entry.outcome == "applied" and entry.reason
            if self._unclaimed[found_by[:_DIGEST_BYTES]] > 0
        ]

    def identities(self) -> frozenset[bytes]:
        """Return the identities of the updates that earlier runs dealt with."""
        return frozenset(self._earlier)

    def together(self) -> AbstractContextManager[object]:
        """Return a block at whose end all that the methods below record is saved atomically."""
        return self._database

    def begin(self, token: str, body: bytes, updates: Sequence[tuple[bytes, str]]) -> list[int]:
        """Record a transaction before it is sent.

        Each update is its identity and its key as JSON.
        """
        row = token, time.time(), body
        self._database.execute("INSERT INTO transactions VALUES (?, ?, ?)", row)
        return [self._add(token, found_by, "applied", key) for found_by, key in updates]

    def applied(self, token: str) -> None:
        self._database.execute("DELETE FROM transactions WHERE token = ?", (token,))

    def in_doubt(self, token: str) -> None:
        self._database.execute(
            "UPDATE updates SET outcome = 'refused', reason = ? WHERE token = ?", (IN_DOUBT, token)
        )
        self.applied(token)

    def not_applied(self, token: str) -> None:
        self._database.execute("DELETE FROM updates WHERE token = ?", (token,))
        self.applied(token)

    def note(self, found_by: bytes, outcome: str, reason: str = "") -> int:
        return self._add(uuid.uuid4().hex, found_by, outcome, reason)

    def _add(self, token: str, found_by: bytes, outcome: str, reason: str) -> int:
        values = (token, found_by, outcome, reason)
        return (
            self._database.execute(
                "INSERT INTO updates VALUES (?, ?, ?, ?, NULL)", values
            ).lastrowid
            or 0
        )
