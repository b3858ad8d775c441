"""Putting a sync's progress into each commit of its target."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from dynaferry.base.concurrency import alongside
from dynaferry.commands.sync.held.position import Followed
from dynaferry.commands.sync.held.spool import Mark, MarkedSpool
from dynaferry.engine.targets.holding import HoldingSink
from dynaferry.state.held_positions import FOLLOW, Commit, SinkClosedError
from dynaferry.state.jobs import JobState

T = TypeVar("T")

STREAM_PART = "stream"
_PROMPT_SECONDS = 0.25


@dataclass(kw_only=True)
class Committer:
    """Adds the job's record and the stream's position to each commit, and trims the spool."""

    job: JobState
    sink: HoldingSink
    # This is `None` if the job follows a backup's log, whose place is that of one of its parts.
    spool: MarkedSpool | None
    may_have_leftovers: bool
    # These two are as in a `HoldingTarget`.
    commit_seconds: float
    idle_seconds: float
    _mark: Mark | None = None

    def __post_init__(self) -> None:
        assert self.sink.position is not None
        self._plain_position, self._committed_at = self.sink.position, time.monotonic()
        self.sink.position, self.sink.on_commit = self._position, self._on_commit

    async def save(self) -> None:
        """Store the job's record, both in its own state and in the target."""
        self.job.save()
        await self.flush()

    async def flush(self) -> None:
        try:
            await self.sink.flush()
        except SinkClosedError:
            # The job is ending for a reason that this error must not replace.
            await asyncio.Future()

    async def commit_writes(self) -> None:
        """Return once a read of the target shows every write that has been acknowledged."""
        if not self.sink.is_committed:
            await self.flush()

    async def keep_committing(self) -> None:
        while True:
            await asyncio.sleep(self.commit_seconds)
            is_due = time.monotonic() - self._committed_at >= self.idle_seconds
            await (self.flush() if is_due else self.commit_writes())

    async def promptly(self, work: Coroutine[Any, Any, T]) -> T:
        """Do work that waits for commits, such as a cut-over, and commit any write at once."""

        async def keep_committing_writes() -> None:
            while True:
                await self.commit_writes()
                await asyncio.sleep(_PROMPT_SECONDS)

        return await alongside(work, keep_committing_writes())

    def _position(self) -> Commit:
        commit, record = self._plain_position(), self.job.record
        held, parts = commit.held, dict(commit.held.parts)
        # The position of this part is a page of the spool, which means nothing to another run.
        replayed = parts.pop(STREAM_PART, None)
        if self.spool:
            self._mark = self.spool.mark_after(replayed.position if replayed else 0)
        followed = Followed(
            migration=msgspec.structs.replace(record.migration, baseline=None),
            shards=list(self._mark.shards.values()) if self._mark else [],
            items_at_start=record.items_at_start,
            may_have_leftovers=self.may_have_leftovers,
        )
        documents = held.documents | {FOLLOW: msgspec.to_builtins(followed)}
        held = msgspec.structs.replace(held, parts=parts, documents=documents)
        return Commit.of(held, commit.rejects)

    def _on_commit(self, commit: Commit) -> None:
        self._committed_at = time.monotonic()
        if self.spool and self._mark:
            self.spool.trim_to(self._mark)
