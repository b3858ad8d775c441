"""Moving a source into a sink: its stages in order, with checkpoints and progress."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from dynaferry.base.concurrency import all_of, alongside, uninterrupted, until
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress, Reporter, counts_of
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source, SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import Announce, Feed, Pipeline, announcing, feed_from
from dynaferry.engine.pipeline.shared_encoding import SharedEncoding, may_share
from dynaferry.engine.pipeline.stages import last_passes, stages_of
from dynaferry.model.results import Summary
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import Runtime
from dynaferry.runtime.workers.group import WorkerGroup
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState

TICK_SECONDS = 0.25
_PARTS_PER_WORKER = 4
# An edit holds its items decoded, so it reads only this many parts until the table throttles.
_EDITED_AT_ONCE = 8


@dataclass(kw_only=True)
class Transfer:
    """Moves one source into one sink, from where the checkpointer says that it stopped."""

    source: Source
    plan: Plan
    sink: Sink
    job: JobState
    checkpointer: Checkpointer
    limits: JobLimits
    runtime: Runtime
    reporter: Reporter
    phase: str = "Copying"
    # This says how many workers there are, and where they run.
    pace: Pace = Pace(workers=1)
    # These are the workers, if they are shared with other transfers and so have been started.
    workers: WorkerGroup | None = None
    # If this is given, it replaces the source's batches and their encoding.
    feed: Feed | None = None
    # This is called after each checkpoint, and returns words to show with the progress.
    on_checkpoint: Callable[[], str] = str
    # This is called with each batch's keys, before any of it is sent.
    before_writing: Announce | None = None
    # This is called with each batch once it is stored, and before its position can be saved.
    after_writing: Callable[[WriteBatch], None] | None = None
    # This is called with the number of each of the source's stages, once all of it is acknowledged.
    after_stage: Callable[[int], Awaitable[None]] | None = None
    _pipeline: Pipeline | None = None

    async def run(self) -> None:
        """Move everything, and return once it is acknowledged.

        A failure saves what was acknowledged.
        """
        self.checkpointer.check_rejects()
        try:
            await alongside(self._move_all(), self._keep_ticking())
        except BaseException:
            await uninterrupted(self.sink.close())
            # On a full disk this fails too, and the first failure is the more useful one.
            with suppress(OSError, sqlite3.Error, DynaferryError):
                self._tick()
            raise
        self._tick()

    async def _move_all(self) -> None:
        stages = stages_of(self.source.info, self.plan)
        if not self.source.info.parts.ordered:
            # A table that has grown would be cut into other segments.
            stages = self.job.of_first_run("stages", stages, list[list[str]])
        limit = self.plan.shape.limit
        asked = self.runtime.has_workers(self.pace)
        if asked and limit is None and not (self.plan.edit and self.feed):
            await self._move_with_workers(stages)
            return
        with ExitStack() as stack:
            feed = self.feed
            if not feed and self.pace.workers is None and may_share(self.plan, self.sink):
                shared = SharedEncoding(
                    self.source, self.plan, self.sink, self.checkpointer, self.runtime.crew
                )
                feed = stack.enter_context(closing(shared)).feed
            room = None if limit is None else limit - self.checkpointer.shaped
            feed = feed or feed_from(self.source, Encoder(self.plan), room)
            for stage, parts in enumerate(stages):
                await self._move(parts, stage, feed)
                await self._end_stage(stage)

    async def _move_with_workers(self, stages: list[list[str]]) -> None:
        from dynaferry.engine.pipeline.worker_pool import WorkerPool, sendable

        plan = self.plan if self.pace.ray else sendable(self.plan)
        with ExitStack() as stack:
            workers = self.workers or stack.enter_context(
                self.runtime.start_workers(self.pace, self.reporter)
            )
            pool = WorkerPool(
                workers=workers,
                source=self.source,
                sink=self.sink,
                limits=self.limits,
                reporter=self.reporter,
                before_writing=self.before_writing,
            )
            await pool.open(plan)
            for stage, parts in enumerate(stages):
                if pool.writes:
                    await pool.move(self._unfinished(parts), stage, self.checkpointer)
                else:
                    await self._move(parts, stage, pool.feed, workers.size)
                await self._end_stage(stage)

    async def _end_stage(self, stage: int) -> None:
        if self.after_stage and stage in (ends := last_passes(self.source.info, self.plan)):
            await self.after_stage(ends.index(stage))

    def _unfinished(self, parts: list[str]) -> list[str]:
        return [part for part in parts if not self.checkpointer.part(part).finished]

    async def _move(self, parts: list[str], stage: int, feed: Feed, workers: int = 1) -> None:
        if self.before_writing:
            feed = announcing(feed, self.before_writing)
        pipeline = self._pipeline = Pipeline(
            feed,
            self.plan,
            self.sink,
            self.checkpointer.record_all,
            self.after_writing,
            lambda: self.runtime.jobs,
        )
        parts = self._unfinished(parts)
        waiting, window = deque(parts), self.sink.window

        async def keep_moving() -> None:
            while waiting:
                part = waiting.popleft()
                await pipeline.move(part, self.checkpointer.part(part).position, stage)

        async def join_once_held_up(spare: int) -> None:
            await until(lambda: self.sink.window > window or not waiting, every=0.02)
            await all_of(*(keep_moving() for _ in range(spare)))

        # With a limit, a resume must meet the same records first.
        at_once = self.source.info.parts.at_once if self.plan.shape.limit is None else 1
        if at_once > 1:
            at_once = max(at_once, _PARTS_PER_WORKER * workers)
        spare = self.source.info.parts.spare if at_once > 1 else 0
        if self.plan.edit and at_once > _EDITED_AT_ONCE:
            at_once, spare = _EDITED_AT_ONCE, spare + at_once - _EDITED_AT_ONCE
        movers = [keep_moving() for _ in range(min(at_once, len(parts)))]
        if spare:
            movers.append(join_once_held_up(spare))
        await all_of(*movers)

    async def _keep_ticking(self) -> None:
        while True:
            for message in self.limits.apply_controls(self.job.controls()):
                self.reporter.note(message)
            self._tick()
            await asyncio.sleep(TICK_SECONDS)

    def _tick(self) -> None:
        # A spool that holds part of a batch could not be cut back to any position.
        if not (self.sink.spools and self._pipeline and self._pipeline.mid_batch):
            self.checkpointer.save(self.sink.checkpoint())
        size, counts = self.source.info.size, self.checkpointer.counts
        fraction = min(1.0, self.checkpointer.progress / size) if size else None
        details = [self.on_checkpoint(), f"{counts.rejected:,} rejected" if counts.rejected else ""]
        trouble = self.runtime.trouble()
        details.append(f"held up: {trouble}" if trouble else "")
        self.job.publish(
            trouble=trouble,
            phase=self.phase,
            progress=fraction,
            paused=self.limits.paused,
            read=counts.read,
            written=counts.written,
            deleted=counts.deleted,
            skipped=counts.skipped,
            rejected=counts.rejected,
        )
        detail = "paused" if self.limits.paused else ", ".join(filter(None, details))
        self.reporter.progress(
            Progress(self.phase, counts.read, fraction, detail, counts=counts_of(counts))
        )


def summary_of(checkpointer: Checkpointer, info: SourceInfo, plan: Plan) -> Summary:
    """Return the result of a transfer that has run to its end."""
    summary = checkpointer.summary()
    summary.collided = plan.collides(summary.repeated_keys)
    summary.in_place = plan.edit is not None
    summary.files_passed_over = info.coverage.files_ignored
    if summary.read > summary.rejected:
        summary.unmatched = plan.unmatched(checkpointer.dropped)
    lists, limit = plan.shape.lists, plan.shape.limit
    if lists and (limit is None or checkpointer.shaped < limit):
        lists.report(checkpointer.entries_found(lists.count), summary)
    return summary
