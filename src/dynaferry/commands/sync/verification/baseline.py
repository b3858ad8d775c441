"""The full comparison of a migration's tables, made while the application runs."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import msgspec

from dynaferry.base.concurrency import alongside, until
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.sync.verification.dirty_keys import DirtyKeys
from dynaferry.commands.verify.digest_store import DigestStore
from dynaferry.commands.verify.matcher import Matched, Side
from dynaferry.commands.verify.scans import Scans
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.engine.encoding.digests import TRACED, frames_in
from dynaferry.model.keys import Key
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState
from dynaferry.state.local_store import remove_folder
from dynaferry.state.migration_records import BaselineRecord, MigrationRecord
from dynaferry.state.writers import Written, busy_writer, last_writers

_FOLDER = "baseline"
# Every key that is replayed during a baseline is read again, so a baseline does not begin while the
# backlog is larger than this.
_BACKLOG_RECORDS = 10_000
_MOST_LAG_SECONDS = 60


@dataclass(kw_only=True)
class Baseline(Reporter):
    """Makes the baseline, and another whenever that is void. Its mismatches become dirty keys.

    It goes on from its checkpoints after a kill.
    """

    job: JobState
    tables: tuple[Written, Written]
    scans: Scans
    limits: JobLimits
    dirty: DirtyKeys
    # This says whether an item that only the target has could be the job's, and not the target's
    # own.
    matters: Callable[[Key], bool]
    reporter: Reporter
    # Another job's last write can land this long after that job has ended.
    landing_seconds: float = 0
    # This returns once a read of the target shows every write that has been acknowledged.
    before_reading: Callable[[], Awaitable[None]] | None = None
    # This says in words how far the comparison has come.
    state: str = "waiting to compare"

    @property
    def ready(self) -> bool:
        baseline = self._record.baseline
        return baseline is not None and baseline.done and not self._was_written(baseline)

    @property
    def _record(self) -> MigrationRecord:
        return self.job.record.migration

    async def run(self, stream: StreamSource) -> None:
        while True:
            baseline = self._record.baseline or await self._begin(stream)
            await alongside(self._until_void(), self._make(baseline, stream))

    def void(self, why: str) -> None:
        self._record.baseline, self.state = None, "waiting to compare"
        self.job.save()
        self.reporter.note(f"{why}, so the tables are to be compared in full again.")

    def note(self, message: str) -> None:
        self.reporter.note(message)

    def progress(self, progress: Progress) -> None:
        far = f"{progress.records:,}" if progress.fraction is None else f"{progress.fraction:.0%}"
        self.state = f"comparing in full ({far})"

    @property
    def _copy(self) -> Written:
        """The table that the application does not use. The other's writes are in its stream."""
        old, new = self.tables
        return old if self._record.cut_over else new

    def _was_written(self, baseline: BaselineRecord) -> bool:
        # This is asked often. A cut-over reads the writers afresh, before and after it compares.
        writers = last_writers(self._copy, but=self.job.id, fresh=False)
        return not set(writers) <= set(baseline.repairs)

    async def _begin(self, stream: StreamSource) -> BaselineRecord:
        """Wait until the backlog is small and no other job is writing, and record a baseline."""
        repairs: list[str] = []

        def may_begin() -> bool:
            # The live table's writers are listed too, because a cut-over keeps the baseline.
            repairs[:] = [run for one in self.tables for run in last_writers(one, but=self.job.id)]
            busy = busy_writer(self._copy, but=self.job.id)
            self.state = f"waiting for the job {busy} to end" if busy else "waiting to compare"
            return not busy and stream.spool.records <= _BACKLOG_RECORDS

        await until(may_begin, every=0.25)
        if last_writers(self._copy, but=self.job.id):
            await asyncio.sleep(self.landing_seconds)
        remove_folder(self.job.folder / _FOLDER)
        # After the cut-over, a dirty key is a change that has yet to be carried back.
        if not self._record.cut_over:
            self.dirty.start_again()
            self.dirty.commit()
        self._record.baseline = BaselineRecord(repairs=repairs, shares=self.scans.shares)
        self.job.save()
        return self._record.baseline

    async def _until_void(self) -> None:
        def is_void() -> bool:
            baseline = self._record.baseline
            if baseline and not self._record.is_over and self._was_written(baseline):
                self.void("Another job has written to one of them")
            return self._record.baseline is None

        await until(is_void, every=0.25)

    async def _make(self, baseline: BaselineRecord, stream: StreamSource) -> None:
        folder = self.job.folder / _FOLDER
        if not baseline.done:
            folder.mkdir(mode=0o700, exist_ok=True)
            baseline.ignored = 0
            if self.before_reading:
                await self.before_reading()
            with ExitStack() as stack:
                store = DigestStore(baseline.shares, folder / "digests.db")
                stack.callback(store.close)
                scanned = await replace(self.scans, reporter=self).run(
                    store,
                    {side: self._state_of(side, stack) for side in Side},
                    self.limits,
                    found=lambda matched: self._mark(matched, baseline),
                    before_matching=lambda: self._prepare_matching(store, stream),
                )
            self.dirty.commit()
            baseline.done, baseline.items = True, scanned.source.read
            self.job.save()
        remove_folder(folder)

    def _state_of(self, side: Side, stack: ExitStack) -> tuple[JobState, Checkpointer]:
        job = stack.enter_context(closing(self.job.child(f"{_FOLDER}/{side.name.lower()}")))
        job.record.started = True
        return job, stack.enter_context(closing(Checkpointer(job)))

    async def _prepare_matching(self, store: DigestStore, stream: StreamSource) -> None:
        # Until its delete is replayed, an item that the source lost counts as the target's own.
        scanned_at = time.monotonic()
        await until(
            lambda: time.monotonic() - scanned_at >= min(stream.lag(), _MOST_LAG_SECONDS), every=0.1
        )
        for frames in store.blocks(TRACED, Side.SOURCE):
            rows = [row for _, rows in frames_in(io.BytesIO(frames)) for row in rows]
            self.dirty.add_encoded_owners([(key, owner) for key, _, owner in rows if key])
            self.dirty.suspect(Side.SOURCE, [owner for key, _, owner in rows if not key])
            await asyncio.sleep(0)

    def _mark(self, matched: Matched, baseline: BaselineRecord) -> None:
        keys = [
            one.key
            for one in matched.mismatches
            if one.kept is not None or self.matters(tuple(msgspec.json.decode(one.key)))
        ]
        baseline.ignored += len(matched.mismatches) - len(keys)
        self.dirty.suspect(Side.TARGET, keys + matched.repeats)
