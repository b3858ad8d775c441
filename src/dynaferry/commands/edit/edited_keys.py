"""Keeping an edit that finds its items through an index from changing one of them twice.

A change to an index's key, by the job or by the application, can move an item to a part of the
index that is still to be read.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from dynaferry.base.scratch import scratch_database
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.model.batches import Position
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key
from dynaferry.model.writes import WriteBatch
from dynaferry.state.jobs import JobState

_SCHEMA = "CREATE TABLE IF NOT EXISTS edited (key BLOB PRIMARY KEY) WITHOUT ROWID"


class EditedKeys:
    """Remembers the keys that this run has met, and those that any run has written."""

    def __init__(self, job: JobState, exactly_once: bool) -> None:
        self._met, self._written = scratch_database(_SCHEMA), job.database
        self._written.execute(_SCHEMA)
        self._exactly_once = exactly_once

    def each_once(self, feed: Feed) -> Feed:
        async def first_times(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
            async with aclosing(feed(part, position)) as pieces:
                async for writes in pieces:
                    pairs = enumerate(zip(writes.keys, writes.changes or (), strict=True))
                    yield writes.only([at for at, pair in pairs if self._is_due(*pair)])

        return first_times

    def note_written(self, writes: WriteBatch) -> None:
        """Save the keys, which the journal drops at the next checkpoint."""
        if self._exactly_once:
            with self._written:
                rows = zip(map(msgspec.json.encode, writes.keys))
                self._written.executemany("INSERT OR IGNORE INTO edited VALUES (?)", rows)

    def close(self) -> None:
        self._met.close()

    def _is_due(self, key: Key, change: Change | None) -> bool:
        row = [msgspec.json.encode(key)]
        if not self._met.execute("INSERT OR IGNORE INTO edited VALUES (?)", row).rowcount:
            return False
        # A write with no change only collects its outcome from the journal.
        query = "SELECT 1 FROM edited WHERE key = ?"
        return change is None or not self._written.execute(query, row).fetchone()
