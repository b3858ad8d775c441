"""The keys that a comparison has yet to look at again, on disk."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import msgspec

from dynaferry.base.scratch import scratch_database
from dynaferry.commands.verify.matcher import Matched
from dynaferry.commands.verify.pairs import BLOCK_KEYS
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.model.keys import Key

_SCHEMA = """
CREATE TABLE candidates (key BLOB UNIQUE, deleted, size, queue, kind, kept BLOB, actual BLOB);
"""
_BLOCK = """
SELECT key, kept, deleted, kind, actual, size FROM candidates
WHERE key > ? AND queue = ? ORDER BY key LIMIT ?
"""


class Queue(IntEnum):
    """The next step that a candidate is waiting for."""

    FIRST_LOOK = 0
    SECOND_LOOK = 1
    REPAIR = 2


class Candidate(NamedTuple):
    """A `Mismatch` that is being looked at."""

    key: Key
    kept: bytes | None
    deleted: bool
    # This is the kind of difference that the last look found, or "" before the first.
    kind: str
    actual: bytes


class CandidateStore:
    """Takes mismatches, and gives them back in the order of their keys."""

    def __init__(self) -> None:
        self._database = scratch_database(_SCHEMA)

    def add(self, matched: Matched) -> None:
        """Store the mismatches. Adding one again is harmless."""
        rows = [
            (one.key, one.deleted, one.size, Queue.FIRST_LOOK, one.kept, one.actual)
            for one in matched.mismatches
        ]
        self._database.executemany(
            "INSERT OR IGNORE INTO candidates VALUES (?, ?, ?, ?, '', ?, ?)", rows
        )

    def defer(self, candidates: Iterable[Candidate], queue: Queue) -> None:
        rows = [(queue, one.kind, msgspec.json.encode(one.key)) for one in candidates]
        self._database.executemany("UPDATE candidates SET queue = ?, kind = ? WHERE key = ?", rows)

    def waiting_for(self, queue: Queue) -> Iterator[list[Candidate]]:
        """Yield a queue's candidates, in blocks whose items on both sides take little memory."""
        after = b""
        while block := self._block(queue, after):
            after = msgspec.json.encode(block[-1].key)
            yield block

    def close(self) -> None:
        self._database.close()

    def _block(self, queue: Queue, after: bytes) -> list[Candidate]:
        block, room = [], BATCH_BYTES
        rows = self._database.execute(_BLOCK, (after, queue, BLOCK_KEYS))
        for encoded, kept, deleted, kind, actual, size in rows:
            key = tuple(msgspec.json.decode(encoded))
            block.append(Candidate(key, kept, bool(deleted), kind, actual))
            room -= size
            if room <= 0:
                break
        rows.close()
        return block
