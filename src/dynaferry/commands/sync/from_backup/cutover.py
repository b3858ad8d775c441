"""One attempt at the cut-over of a target that follows a continuous backup."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dynaferry.base.concurrency import alongside, until
from dynaferry.base.reporting import Reporter, duration
from dynaferry.commands.sync.cutover import verdicts
from dynaferry.commands.sync.cutover.attempt import CLOCK_SLACK_SECONDS, record_switch
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.from_backup.followed import STALLED_SECONDS, LogChanges
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.formats.backup_log.records import Header
from dynaferry.model.results import Comparison, Cutover
from dynaferry.spec.times import shown_time
from dynaferry.state.migration_records import SwitchRecord
from dynaferry.state.writers import Written, busy_writer, last_writers


class _UnsafeError(Exception):
    """The attempt has failed, for the reason in the message."""


@dataclass(kw_only=True)
class LogCutoverAttempt:
    """Waits for the backup to pass the request, applies its log, and compares the target."""

    request: Request
    # This is by the service's clock, as the backup's times are. A job that cannot read that clock
    # gives `None`, and the log then dates the request.
    asked_at: float | None
    replay: Transfer
    changes: LogChanges
    # This is the name of the table that the backup is of.
    table: str
    target: Written
    # This compares the target with the newest state of the backup.
    compare: Callable[[], Awaitable[Comparison]]
    # This says whether no write of the job can still land late.
    is_settled: Callable[[], bool]
    reporter: Reporter

    def __post_init__(self) -> None:
        self._comparison: Comparison | None = None
        self._last_second = math.inf

    async def run(self) -> Cutover | None:
        """Make the attempt, and record the switch if it is safe.

        Returns `None` if the request was withdrawn.
        """
        try:
            header = await self._prove()
        except _UnsafeError as error:
            return Cutover(safe=False, reason=str(error), comparison=self._comparison)
        if self.request.withdrawn:
            return None
        self.changes.source.stop()
        switch = SwitchRecord(
            time=time.time(),
            stream=header.span.stream_arn,
            shards=list(header.position.shards),
            stream_closed=False,
        )
        record_switch(self.replay.job, switch, rollback=False)
        reason = (
            f"The backup has every change up to {shown_time(header.span.horizon)} and none from "
            "after the request, and the target matches it. It is safe to switch."
        )
        return Cutover(safe=True, reason=reason, comparison=self._comparison)

    async def _prove(self) -> Header:
        """Return the header of the last segment that was applied, or raise `_UnsafeError`."""
        job, target = self.replay.job, self.target
        self.replay.phase = "Settling"
        asked_at = await self._date_request() if self.asked_at is None else self.asked_at
        self._last_second = int(asked_at) + CLOCK_SLACK_SECONDS
        self.reporter.note(
            f"Waiting until the backup has every change up to {shown_time(self._last_second)}. "
            "That can take its settle time and a minute more."
        )
        await self._until(self._has_passed_request)
        while True:
            if busy := busy_writer(target, but=job.id):
                self.reporter.note(f"The job {busy} is writing {target}, so this waits for it.")
                await self._until(lambda: not busy_writer(target, but=job.id))
            before, writers = await self._drain(), last_writers(target, but=job.id)
            self.replay.phase = "Verifying"
            comparison = self._comparison = await self.compare()
            after = await self._drain()
            is_current = before.span.changes == self.changes.source.place.changes
            if is_current and writers == last_writers(target, but=job.id):
                break
            self.reporter.note("The backup or the target has changed, so they are compared again.")
        if not comparison.ok:
            record, rejects = job.record.migration, self.replay.checkpointer.rejects_file
            raise _UnsafeError(verdicts.difference(comparison, self.request, record, rejects))
        return after

    async def _date_request(self) -> float:
        self.reporter.note(
            "Waiting for the backup's next two segments, which date this request by DynamoDB's "
            "clock. That can take two minutes."
        )
        # The second wait only fails the attempt if the backup has stalled.
        return await alongside(
            self.changes.source.time_of_call(), self._until(self._has_passed_request)
        )

    def _has_passed_request(self) -> bool:
        source, job = self.changes.source, self.replay.job
        if source.place.horizon >= self._last_second:
            return True
        if source.idle_seconds > STALLED_SECONDS:
            raise _UnsafeError(
                f"{source.backup} has not grown for {duration(source.idle_seconds)}, so it may "
                f"lack changes from after {shown_time(source.place.horizon)}. Start the sync that "
                "keeps it, and run --cutover again. If the table is lost, the target has all that "
                f"the backup has: stop this job, and run `dynaferry jobs forget {job.id}`."
            )
        return False

    async def _drain(self) -> Header:
        """Wait until all that the log holds now is applied, and return its last header."""
        source, self.replay.phase = self.changes.source, "Draining"
        header = await source.last_header()

        def is_drained() -> bool:
            place = self.changes.applied(self.replay)
            is_applied = place == source.place and place.segment > header.number and not place.skip
            return is_applied and self.is_settled()

        await self._until(is_drained)
        return header

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Wait for the condition, and raise if the log shows a change from after the request."""

        def holds() -> bool:
            if self.changes.source.newest > self._last_second:
                raise _UnsafeError(verdicts.still_arriving(self.table, self.request))
            return condition()

        await until(holds, every=0.02)
