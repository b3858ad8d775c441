"""The order of a migration between two tables: follow, cut over, and perhaps follow back."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import alongside, until
from dynaferry.commands.sync.cutover import verdicts
from dynaferry.commands.sync.cutover.attempt import CutoverAttempt
from dynaferry.commands.sync.cutover.handler import CutoverHandler
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.follow import ContinuousCopy, Prepare, StreamChanges, replay_of
from dynaferry.commands.sync.lineage import (
    LINEAGE_CHECK_SECONDS,
    back_stream_lost,
    check_lineage_now,
)
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.rollback.write_back import WriteBack, changed_keys
from dynaferry.commands.sync.stream_report import StreamReport
from dynaferry.commands.sync.verification.tracking import Tracker
from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.connectors.dynamodb.late_writes import Corrector, keep_correcting
from dynaferry.connectors.dynamodb.sink import landing_seconds
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.sink import Sink
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.results import Comparison, Cutover
from dynaferry.state.migration_records import MigrationRecord

FOLLOWING_BACK = "Following back"


@dataclass(kw_only=True)
class Forward:
    """The parts that take the old table's items and changes to the new table."""

    stream: StreamSource
    tracker: Tracker
    corrector: Corrector
    prepare_backfill: Prepare
    # This returns what to tell the user about the cut-over when the backfill is done.
    forecast: Callable[[], str]


@dataclass(kw_only=True)
class Backward:
    """The parts that take the new table's changes to the old table after a cut-over."""

    open_stream: Callable[[], Awaitable[StreamSource]]
    marks: Sink
    write_back: WriteBack


@dataclass(kw_only=True)
class Migration:
    """Runs a `ContinuousCopy` into a table until the `CutoverHandler` ends it.

    A reversible migration then replays the new table's stream, until a rollback.
    """

    old: Table
    new: Table
    # This is the backfill's transfer, from which the replays' transfers are derived.
    transfer: Transfer
    # This is `None` if an earlier run was cut over.
    forward: Forward | None
    backward: Backward | None
    verifier: Verifier | None
    ownership: Ownership
    # This compares the tables in full. It is used if there is no verifier.
    compare: Callable[[], Awaitable[Comparison]]
    cutover: CutoverHandler
    _back_stream: StreamSource | None = None
    _backfilled: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        is_quiet = self.cutover.requests.own is not None
        self._report = StreamReport(self.transfer, self.verifier, is_quiet)

    @property
    def _record(self) -> MigrationRecord:
        return self.transfer.job.record.migration

    async def run(self) -> Cutover:
        return await alongside(self._migrate(), self._follow_new_table(), self._watch_lineage())

    async def _migrate(self) -> Cutover:
        if self.forward:
            result = await self._go_forward(self.forward)
            if not (result.safe and self.backward):
                return result
            if self.cutover.requests.own:
                return replace(result, reason=f"{result.reason} {verdicts.NOT_FOLLOWING_BACK}")
        assert self.backward is not None
        return await self._go_back(self.backward)

    async def _go_forward(self, forward: Forward) -> Cutover:
        stream, was_backfilled = forward.stream, self._record.backfilled

        async def prepare_backfill(backfill: Transfer) -> Transfer:
            backfill = await forward.prepare_backfill(backfill)
            return replace(backfill, before_writing=self.ownership.claim_for_backfill)

        async def prepare_replay(replay: Transfer) -> Transfer:
            if not was_backfilled:
                replay.reporter.note(f"The backfill is done. {forward.forecast()}".strip())
            await self.ownership.end_backfill(replay)
            self._backfilled.set()
            feed = forward.tracker.feed(feed_from(stream, Encoder(replay.plan)))
            return replace(replay, feed=feed, after_writing=forward.tracker.after_writing)

        async def cut_over(replay: Transfer) -> Cutover:
            serving = self.cutover.serve(replay, partial(self._attempt, replay, stream, forward))
            return await alongside(serving, *self._verifying(stream))

        copy = ContinuousCopy(
            changes=StreamChanges(stream),
            backfill=replace(
                self.transfer, on_checkpoint=partial(self._report.after_checkpoint, stream)
            ),
            prepare_backfill=prepare_backfill,
            prepare_replay=prepare_replay,
        )
        return await alongside(copy.run(stop=cut_over), keep_correcting(forward.corrector))

    async def _go_back(self, backward: Backward) -> Cutover:
        self._backfilled.set()
        self.transfer.reporter.note(
            f"Carrying the changes of {self.new} back to {self.old}, until --rollback."
        )
        self.transfer.job.publish(phase=FOLLOWING_BACK)
        await until(lambda: self._back_stream)
        assert self._back_stream is not None
        assert self.verifier is not None
        stream, self.verifier.write_back = self._back_stream, backward.write_back
        marking = replace(
            self.transfer,
            sink=backward.marks,
            feed=changed_keys(stream),
            on_checkpoint=partial(self._report.after_checkpoint, stream),
        )
        replay = replay_of(StreamChanges(stream), marking, FOLLOWING_BACK)
        serving = self.cutover.serve(replay, partial(self._attempt, replay, stream, None))
        return await alongside(serving, replay.run(), *self._verifying(stream))

    async def _attempt(
        self, replay: Transfer, stream: StreamSource, forward: Forward | None, request: Request
    ) -> Cutover | None:
        """Attempt a cut-over, or without `forward` a rollback."""
        attempt = CutoverAttempt(
            request=request,
            job=replay.job,
            stream=stream,
            target=self.new if forward else self.old,
            verifier=self.verifier,
            compare=self.compare,
            is_settled=lambda: forward is None or self._is_settled(forward),
            check_lineage=partial(check_lineage_now, self._record, self.old, self.new),
            show_phase=partial(setattr, replay, "phase"),
            rejects_file=replay.checkpointer.rejects_file,
            reporter=self.cutover.requests,
        )
        result = await attempt.run()
        if forward and result and result.safe:
            self._keep_new_changes()
        return result

    def _verifying(self, stream: StreamSource) -> list[Coroutine[Any, Any, None]]:
        return [self.verifier.run(stream)] if self.verifier else []

    def _is_settled(self, forward: Forward) -> bool:
        # Without a position in the new table's stream, a gap in it would go unnoticed.
        back = self._back_stream
        has_position = not self.backward or (back is not None and back.follower.listed)
        # A write that landed after the switch would replace the application's.
        has_landed = time.time() > forward.tracker.last_unacknowledged + landing_seconds(self.new)
        return has_position and has_landed and forward.corrector.is_settled()

    def _keep_new_changes(self) -> None:
        """Stop dropping the new table's records, before the application first writes to it."""
        if self._back_stream:
            self._back_stream.follower.dropping = False

    async def _follow_new_table(self) -> None:
        if not self.backward:
            return
        # The new table's stream may be off until now, and need not hold the whole backfill.
        await self._backfilled.wait()
        stream = await self.backward.open_stream()
        stream.follower.dropping = not self._record.cut_over
        self._back_stream = stream
        try:
            await stream.fill_spool()
        except GapError:
            if self._record.cut_over:
                raise
            raise back_stream_lost(self.new) from None

    async def _watch_lineage(self) -> None:
        while True:
            await asyncio.sleep(LINEAGE_CHECK_SECONDS)
            await check_lineage_now(self._record, self.old, self.new)
