"""One attempt at a cut-over or a rollback."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import astuple, dataclass, field, replace

from dynaferry.aws.errors import AwsError
from dynaferry.base.concurrency import until
from dynaferry.base.reporting import Reporter, duration
from dynaferry.commands.sync.cutover import verdicts
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.connectors.dynamodb.streams.follower import SETTLE_SECONDS, settle_seconds
from dynaferry.connectors.dynamodb.streams.settings import switch_stream_off
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.model.results import Comparison, Cutover
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord, SwitchRecord
from dynaferry.state.writers import Written, busy_writer, last_writers

# A change may take this long to show in the stream. On an emulator it shows at once.
_LOCAL_SETTLE_SECONDS = 0
# A record's time is rounded down to the second.
CLOCK_SLACK_SECONDS = 1
_MOST_LISTED = 1000


class _StillArrivingError(Exception):
    """The table was changed after the request, so its writers have not stopped."""


@dataclass(kw_only=True)
class CutoverAttempt:
    """Drains the stream and compares the tables. With a `verifier` it compares only dirty keys."""

    request: Request
    job: JobState
    stream: StreamSource
    target: Written
    verifier: Verifier | None
    compare: Callable[[], Awaitable[Comparison]]
    # This says whether everything else that a switch needs is done, once the spool is empty.
    is_settled: Callable[[], bool]
    check_lineage: Callable[[], Awaitable[None]]
    show_phase: Callable[[str], None]
    rejects_file: str | None
    reporter: Reporter
    # This stores the job's record in a target that holds it.
    publish_record: Callable[[], Awaitable[None]] | None = None
    _asked_at: float = field(default_factory=lambda: time.time())
    _comparison: Comparison | None = None

    @property
    def _record(self) -> MigrationRecord:
        return self.job.record.migration

    async def run(self) -> Cutover | None:
        """Make the attempt, and record the switch if it is safe.

        Returns `None` if the request was withdrawn.
        """
        try:
            reason = await self._obstacle()
        except _StillArrivingError:
            reason = verdicts.still_arriving(self.stream.table, self.request)
        if reason and self._record.stream_closed:
            reason += f" {verdicts.stream_is_off(self.stream.table, self.request.rollback)}"
        if reason is None and self.request.withdrawn:
            return None
        result = Cutover(
            safe=reason is None,
            reason=reason or self._proof(),
            comparison=self._comparison,
            short=self.verifier is not None,
            kind="rollback" if self.request.rollback else "cutover",
        )
        if self.request.rollback and self.verifier:
            count, keys = self.verifier.dirty.left_behind(_MOST_LISTED)
            key_items = list(map(self.stream.table.keys.key_item, keys))
            result = replace(result, left_behind=count, first_left_behind=key_items)
        if result.safe:
            self._switch()
        return result

    async def _obstacle(self) -> str | None:
        """Return the reason why a switch is not safe, or `None` if it is."""
        spool = self.stream.spool
        if self.verifier and not (self.request.close_stream or self._record.stream_closed):
            await self._settle()
        while True:
            await self._drain()
            await self._await_baseline()
            arrived, writers = spool.arrived, await self._await_other_writers()
            self.show_phase("Verifying")
            comparison = await (self.verifier.check_all() if self.verifier else self.compare())
            self._comparison = comparison
            if not self.verifier:
                await self._drain()
            await self.check_lineage()
            if spool.arrived != arrived:
                if self.stream.follower.newest + CLOCK_SLACK_SECONDS > self._asked_at:
                    raise _StillArrivingError
                await self._wait_for_late_changes("A change from before the request came late.")
                continue
            if self.verifier and not self.verifier.baseline.ready:
                continue
            if writers != last_writers(self.target, but=self.job.id):
                self.reporter.note(
                    f"Another job has written {self.target}, so it is compared again."
                )
                continue
            if not comparison.ok:
                # A late change explains a clash of keys too: an item that moved has two records.
                if not await self._more_arrives():
                    return verdicts.difference(
                        comparison, self.request, self._record, self.rejects_file
                    )
            elif self.request.close_stream and not self._record.stream_closed:
                if refused := await self._close_stream():
                    return refused
                if spool.arrived == arrived and not self.verifier:
                    return None
            else:
                return None

    async def _await_other_writers(self) -> list[str]:
        """Wait until no other job writes to the target, and return the runs that last wrote to it.

        A comparison proves nothing while another job writes behind it.
        """
        target, own = self.target, self.job.id
        if busy := busy_writer(target, but=own):
            self.reporter.note(f"The job {busy} is writing {target}, so this waits for its end.")
            await self._until(lambda: not busy_writer(target, but=own))
        return last_writers(target, but=own)

    def _settle_seconds(self, usual: float) -> float:
        for given in (self.request.settle, self._record.settle):
            if given is not None:
                return given
        return settle_seconds(self._slowest(), usual)

    def _slowest(self) -> float:
        return max(self._record.slowest, self.stream.follower.slowest)

    async def _settle(self) -> None:
        self.show_phase("Settling")
        seconds, slowest = self._settle_seconds(SETTLE_SECONDS), self._slowest()
        if seconds:
            self.reporter.note(f"Waiting {duration(seconds)}, in case the stream is late.")
        if slowest > max(1, seconds / 3):
            self.reporter.note(
                f"By this machine's clock, it has been {duration(slowest)} late before."
            )
        await self._until(
            lambda: time.time() >= self._asked_at + self._settle_seconds(SETTLE_SECONDS)
        )

    async def _await_baseline(self) -> None:
        if self.verifier and not self.verifier.baseline.ready:
            baseline = self.verifier.baseline
            self.reporter.note("The full comparison is not done yet, so this waits for it.")
            self.show_phase("Verifying")
            await self._until(lambda: baseline.ready)
            await self._drain()

    async def _more_arrives(self) -> bool:
        """Wait out the settle time, and return whether any change arrived meanwhile.

        Empty pages do not prove that the stream is drained, because a record or a shard's listing
        can be late.
        """
        arrived = self.stream.spool.arrived
        await self._wait_for_late_changes("The tables differ.")
        return self.stream.spool.arrived != arrived

    async def _wait_for_late_changes(self, why: str) -> None:
        usual = _LOCAL_SETTLE_SECONDS if self.stream.table.client.loopback else SETTLE_SECONDS
        deadline = self._asked_at + self._settle_seconds(usual)
        if deadline > time.time() and not self._record.stream_closed:
            self.reporter.note(
                f"{why} Waiting {duration(deadline - time.time())}, in case the stream is late."
            )
            self.show_phase("Settling")
            await self._until(lambda: time.time() >= deadline)
            await self._drain()

    async def _close_stream(self) -> str | None:
        """Switch the stream off and read it to its end. Returns the reason if that fails."""
        self.show_phase("Closing the stream")
        self._record.stream_closed = self.stream.follower.may_end = True
        self.job.save()
        if self.publish_record:
            await self.publish_record()
        try:
            await switch_stream_off(self.stream.table)
        except AwsError as error:
            self._record.stream_closed = self.stream.follower.may_end = False
            self.job.save()
            return f"{error} The stream stays on."
        self.reporter.note(f"Switched the stream of {self.stream.table} off.")
        await self._drain()
        return None

    async def _drain(self) -> None:
        """Wait until every change is read and written."""
        follower, spool = self.stream.follower, self.stream.spool
        self.show_phase("Draining")

        def is_drained() -> bool:
            if self._record.stream_closed and not follower.ended:
                follower.list_now()
                return False
            return quiet.done() and not spool.records and self.is_settled()

        quiet = asyncio.create_task(follower.quiet())
        try:
            await self._until(is_drained)
        finally:
            quiet.cancel()

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Wait for the condition, and raise if a change is made after the request meanwhile."""

        def holds() -> bool:
            if self.stream.follower.newest > self._asked_at + CLOCK_SLACK_SECONDS:
                raise _StillArrivingError
            return condition()

        await until(holds, every=0.02)

    def _proof(self) -> str:
        record = self._record
        return verdicts.proof(
            self.target,
            baseline_items=record.baseline.items if self.verifier and record.baseline else None,
            settled=None if record.stream_closed else self._settle_seconds(SETTLE_SECONDS),
            rollback=self.request.rollback,
        )

    def _switch(self) -> None:
        record, stream = self._record, self.stream
        # Later records must not be applied. An audit can report them.
        stream.follower.dropping = True
        switch = SwitchRecord(
            time=time.time(),
            stream=stream.arn,
            shards=list(map(astuple, stream.spool.shards().values())),
            stream_closed=record.stream_closed,
        )
        record_switch(self.job, switch, rollback=self.request.rollback)


def record_switch(job: JobState, switch: SwitchRecord, *, rollback: bool) -> None:
    record = job.record.migration
    record.switch, record.stream_closed = switch, False
    record.cut_over, record.rolled_back = True, rollback
    job.save()
    # The user acts on the result, so it must not be lost with this machine.
    job.claim.flush()
