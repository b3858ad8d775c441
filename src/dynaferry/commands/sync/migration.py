"""A live migration in order: fix a stream position, scan, replay, cut over, and turn round."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import StoppedError
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress
from dynaferry.commands.sync import verdicts
from dynaferry.commands.sync.cutover import Attempt
from dynaferry.commands.sync.lineage import back_stream_lost, check_lineage_now
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.requests import Request, Requests, refusal
from dynaferry.commands.sync.tracking import Tracker
from dynaferry.commands.sync.verifier import Verifier
from dynaferry.commands.sync.write_back import WriteBack, keys_of_changes
from dynaferry.connectors.dynamodb.late_writes import Corrector, keep_correcting
from dynaferry.connectors.dynamodb.sink import landing_seconds
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.replay import BACK_PART, PART, Replay
from dynaferry.connectors.dynamodb.streams.settings import FollowedStream
from dynaferry.connectors.sink import Sink
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.batches import Position
from dynaferry.model.results import Comparison, Cutover
from dynaferry.model.writes import WriteBatch
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import Status

FOLLOWING, FOLLOWING_BACK = "Following", "Following back"
# Old records that are left after this are replayed instead of dropped, which is slower but as
# exact.
_POSITIONING_SECONDS = 60
_LINEAGE_CHECK_SECONDS = 30


@dataclass(kw_only=True)
class Forward:
    """What takes the old table's items and changes to the new one."""

    stream: FollowedStream
    replay: Replay
    tracker: Tracker
    corrector: Corrector
    # Gives the backfill's transfer once its source is ready.
    prepare_backfill: Callable[[Transfer], Awaitable[Transfer]]
    # What to say about the cut-over, once the backfill is done.
    forecast: Callable[[], str]


@dataclass(kw_only=True)
class Backward:
    """What takes the new table's changes to the old one."""

    open_stream: Callable[[], Awaitable[FollowedStream]]
    marks: Sink
    write_back: WriteBack


@dataclass(kw_only=True)
class Migration:
    """Runs a live migration. `transfer` is the backfill's, and the replay uses its sink and job."""

    old: Table
    new: Table
    transfer: Transfer
    # `None` once the job has been cut over.
    forward: Forward | None
    backward: Backward | None
    verifier: Verifier | None
    ownership: Ownership
    compare: Callable[[], Awaitable[Comparison]]
    # With a request of its own, the job ends after one attempt. Otherwise it goes on until another
    # process asks for one, and that succeeds.
    requests: Requests
    _back_stream: FollowedStream | None = None
    _backfilled: asyncio.Event = field(default_factory=asyncio.Event)
    _was_verified: bool = False

    @property
    def _record(self) -> MigrationRecord:
        return self.transfer.job.record.migration

    async def run(self) -> Cutover:
        return await alongside(self._migrate(), self._follow_new_table(), self._watch_lineage())

    async def _migrate(self) -> Cutover:
        if forward := self.forward:
            follower = forward.stream.follower
            follower.dropping = not (self._record.via_export or self._record.scan_begun)
            result = await alongside(
                self._go_forward(forward), follower.run(), keep_correcting(forward.corrector)
            )
            if not (result.safe and self.backward):
                return result
            if self.requests.own:
                return replace(result, reason=f"{result.reason} {verdicts.NOT_FOLLOWING_BACK}")
        assert self.backward is not None
        return await self._go_back(self.backward)

    async def _go_forward(self, forward: Forward) -> Cutover:
        stream, tracker = forward.stream, forward.tracker
        self.transfer.on_checkpoint = partial(self._on_checkpoint, stream, PART)
        if not self._record.scan_begun:
            await self._fix_position(stream)
        if not self._record.backfilled:
            backfill = await forward.prepare_backfill(self.transfer)
            await replace(backfill, before_writing=self.ownership.claim_for_backfill).run()
            self._record.backfilled, self._record.backfilled_at = True, time.time()
            self.transfer.job.save()
            self.transfer.reporter.note(f"The backfill is done. {forward.forecast()}".strip())
        await self.ownership.written.index(self._show_indexing)
        await self.ownership.refuse_shared_keys()
        self._backfilled.set()
        plan = replace(self.transfer.plan, ordered=True, count_repeats=False)
        following = replace(
            self.transfer,
            source=forward.replay,
            plan=plan,
            phase=FOLLOWING,
            pace=Pace(),
            feed=tracker.feed(feed_from(forward.replay, Encoder(plan))),
            after_writing=tracker.after_writing,
        )

        def is_settled() -> bool:
            # Without a position in the new table's stream, a gap in it would go unnoticed.
            back = self._back_stream
            has_position = not self.backward or (back is not None and back.follower.listed)
            # A write that landed after the switch would replace the application's.
            has_landed = time.time() > tracker.last_doubt + landing_seconds(self.new)
            return has_position and has_landed and forward.corrector.is_settled()

        return await self._follow(following, stream, self.new, is_settled)

    async def _go_back(self, backward: Backward) -> Cutover:
        assert self.verifier is not None
        self._backfilled.set()
        self.transfer.reporter.note(
            f"Carrying the changes of {self.new} back to {self.old}, until --rollback."
        )
        self.transfer.job.publish(phase=FOLLOWING_BACK)
        while not self._back_stream:
            await asyncio.sleep(0.05)
        stream, self.verifier.write_back = self._back_stream, backward.write_back
        replay = Replay(stream.spool, str(self.new), None, part=BACK_PART)

        async def feed(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
            async with aclosing(replay.read(part, position)) as batches:
                async for batch in batches:
                    yield keys_of_changes(batch, self.new.keys)

        following = replace(
            self.transfer,
            source=replay,
            plan=replace(self.transfer.plan, count_repeats=False),
            sink=backward.marks,
            phase=FOLLOWING_BACK,
            pace=Pace(),
            feed=feed,
            on_checkpoint=partial(self._on_checkpoint, stream, BACK_PART),
        )
        return await self._follow(following, stream, self.old, lambda: True)

    async def _follow(
        self,
        following: Transfer,
        stream: FollowedStream,
        target: Table,
        is_settled: Callable[[], bool],
    ) -> Cutover:
        background = [following.run()]
        if self.verifier:
            background.append(self.verifier.run(stream))
        return await alongside(self._serve(following, stream, target, is_settled), *background)

    async def _serve(
        self,
        following: Transfer,
        stream: FollowedStream,
        target: Table,
        is_settled: Callable[[], bool],
    ) -> Cutover:
        phase, reporter = following.phase, self.transfer.reporter
        while True:
            following.phase = phase
            request = await self.requests.next()
            if reason := self._refusal(request):
                self.requests.refuse(reason)
                continue
            if request.one_way:
                self._record.one_way = True
                self.transfer.job.save()
            attempt = Attempt(
                request=request,
                job=self.transfer.job,
                stream=stream,
                target=target,
                verifier=self.verifier,
                compare=self.compare,
                is_settled=is_settled,
                check_lineage=self._check_lineage,
                show_phase=partial(setattr, following, "phase"),
                rejects_file=self.transfer.checkpointer.rejects_file,
                reporter=self.requests,
            )
            result = await self.requests.unless_withdrawn(request, partial(self._try, attempt))
            if result is None and self._record.stream_closed:
                off = verdicts.stream_is_off(stream.table, request.rollback)
                raise StoppedError(f"The request was withdrawn. {off}")
            if result is None:
                reporter.note("The request was withdrawn.")
                continue
            self.requests.answer(result)
            if result.safe or self.requests.own or self._record.stream_closed:
                return result
            reporter.note(
                f"Not {'rolled back' if request.rollback else 'cut over'}: {result.reason}"
            )

    async def _try(self, attempt: Attempt) -> Cutover | None:
        result = await attempt.run()
        if result and result.safe and self._back_stream and not attempt.request.rollback:
            # Before anyone hears that it is safe, and so before the application's first write.
            self._back_stream.follower.dropping = False
        return result

    def _refusal(self, request: Request) -> str | None:
        if request.reversible and not self._record.reversible:
            return (
                "The running job is not --reversible, so there would be no way back. Stop it, and "
                "run it again with that option."
            )
        if request.overwrite and not self._record.overwrites:
            return (
                "The running job was not given --overwrite. Leave that option out, or stop the "
                "job and run this again."
            )
        return refusal(self._record, request, str(self.old), str(self.new))

    async def _follow_new_table(self) -> None:
        if not self.backward:
            return
        # Its stream may be off until then, and need not hold the whole backfill.
        await self._backfilled.wait()
        stream = await self.backward.open_stream()
        stream.follower.dropping = not self._record.cut_over
        self._back_stream = stream
        try:
            await stream.follower.run()
        except GapError:
            if self._record.cut_over:
                raise
            raise back_stream_lost(self.new) from None

    async def _fix_position(self, stream: FollowedStream) -> None:
        follower, began = stream.follower, time.time()
        self._show_positioning()
        while not follower.listed:
            await asyncio.sleep(0.1)
            self._show_positioning()
        with suppress(TimeoutError):
            async with asyncio.timeout(_POSITIONING_SECONDS):
                while follower.dropping and not follower.has_read_up_to(began):
                    await asyncio.sleep(0.1)
                    self._show_positioning()
        # Before the first read of the table, and for good: no record after this point may be
        # dropped.
        follower.dropping = False
        self._record.scan_begun = True
        self.transfer.job.save()

    def _show_positioning(self) -> None:
        phase, trouble = "Finding the stream's position", self.transfer.runtime.trouble()
        self.transfer.job.publish(phase=phase, trouble=trouble)
        self.transfer.reporter.progress(Progress(phase, 0, None, trouble or ""))

    def _show_indexing(self, keys: int) -> None:
        phase = "Indexing the written keys"
        self.transfer.job.publish(phase=phase)
        self.transfer.reporter.progress(Progress(phase, keys))

    def _on_checkpoint(self, stream: FollowedStream, part: str) -> str:
        spool, job = stream.spool, self.transfer.job
        # Only now is the position saved, so no resume needs the pages before it.
        spool.trim(self.transfer.checkpointer.part(part).position or 0)
        if stream.follower.slowest > self._record.slowest + 1:
            self._record.slowest = stream.follower.slowest
            job.save()
        lag = stream.lag()
        status = Status(lag=round(lag, 1), spool_records=spool.records, spool_bytes=spool.bytes)
        words = f"lag {lag:.0f} s, spool {spool.records:,} changes ({spool.bytes / 2**20:,.1f} MB)"
        if self.verifier and self._record.backfilled:
            status.update(self.verifier.status(lag - stream.follower.usual_lag))
            words += f", {status['verification']}"
            if status["verified"] and not (self._was_verified or self.requests.own):
                self._was_verified = True
                self.transfer.reporter.note(
                    "Verified: the tables match, and a switch would be short."
                )
        job.publish(**status)
        return words

    async def _watch_lineage(self) -> None:
        while True:
            await asyncio.sleep(_LINEAGE_CHECK_SECONDS)
            await self._check_lineage()

    async def _check_lineage(self) -> None:
        await check_lineage_now(self._record, self.old, self.new)
