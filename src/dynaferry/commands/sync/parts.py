"""Building the objects that a `Migration` is made of, and owning their files."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.options import Check, Pace, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.checks import REPLAY_MARGIN_SECONDS
from dynaferry.commands.sync.cutover.handler import CutoverHandler
from dynaferry.commands.sync.cutover.requests import Request, Requests
from dynaferry.commands.sync.first_items import check_first_items
from dynaferry.commands.sync.follow import Prepare, followed_stream, streams_of
from dynaferry.commands.sync.migration import Backward, Forward, Migration
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.rollback.inverse import Inverse
from dynaferry.commands.sync.rollback.write_back import MarkingSink, WriteBack
from dynaferry.commands.sync.rollback.write_log import WRITE_LOG, WriteLog
from dynaferry.commands.sync.verification.baseline import Baseline
from dynaferry.commands.sync.verification.dirty_keys import DirtyKeys
from dynaferry.commands.sync.verification.key_check import KeyCheck
from dynaferry.commands.sync.verification.tracking import Tracker
from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.commands.verify.scans import Scans
from dynaferry.connectors.dynamodb.batch_sender import BatchSender
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.sink import TableSink, landing_seconds
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.dynamodb.streams.settings import ensure_stream, view_type
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping, hides_source_keys
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import read_limits
from dynaferry.engine.targets.sides import TableSide
from dynaferry.model.keys import Key
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.quotas import Quota
from dynaferry.state.unacknowledged_writes import UnacknowledgedWrites

SPOOL, _BACK_SPOOL, DIRTY = "spool.db", "spool-back.db", "dirty.db"


def remove_databases(job: JobState, *names: str) -> None:
    for name in names:
        for path in sorted(job.folder.glob(f"{name}*"), reverse=True):
            path.unlink()


@dataclass(kw_only=True)
class MigrationParts:
    """Builds a migration. `open` makes the sink and the limits, and `migration` makes the rest."""

    state: JobState
    source: TableSource
    new: Table
    plan: Plan
    inverse: Inverse | None
    written: WrittenKeys
    deletes: Quota | None
    batch_size: int
    pace: Pace
    runtime: Runtime
    reporter: Reporter
    resources: AsyncExitStack
    _files: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        assert self.source.info.table is not None
        self._old = self.source.info.table
        self._encoder = Encoder(self.plan)
        self._mapping = KeyMapping.of(self.plan.shape, self._old.keys, self.new.keys)
        self._new_scan = TableSource(self.new, Read(), self.reporter, self.pace.workers_asked)
        self.resources.enter_context(self._files)
        self._dirty = self._files.enter_context(closing(DirtyKeys(self.state.folder / DIRTY)))
        self._ownership = Ownership(
            job=self.state,
            written=self.written,
            reads=PacedReads(self.new, self._new_scan.limiter),
            target_is_empty=self._new_scan.is_empty,
        )

    @property
    def _record(self) -> MigrationRecord:
        return self.state.record.migration

    async def check_first_items(self) -> None:
        await check_first_items(
            source=self.source,
            target=self._new_scan,
            key_check=self._key_check(),
            ownership=self._ownership,
        )

    async def open(self) -> None:
        for table in (self._old, self.new):
            await streams_of(table, self.runtime)
        created, pace = self.state.record.created_target, self.pace
        self.sink = self._sink_to(self.new, UnacknowledgedWrites(self.state))
        self._comparer = Comparer(
            source=self.source,
            plan=self.plan,
            target=TableSide(TableSource(self.new, Read(), Reporter(), pace.workers_asked)),
            check=Check(one_way=True),
            pace=pace,
            runtime=self.runtime,
            reporter=Reporter(),
            not_its_own=self._ownership.may_be_ours,
            target_may_expire=True,
        )
        writes = partial(TableLimit, kind="Write", limit=pace.max_wcu)
        self.limits = [
            writes(table=self.new, limiter=self.sink.limiter, ours=created),
            *read_limits(self.source, pace, endless=True),
        ]
        if self._record.verifies:
            # After a reversible cut-over, the application is on the new table too.
            (reads,) = read_limits(self._new_scan, pace, endless=True)
            reads = replace(reads, ours=created and not self.inverse)
        else:
            (reads,) = self._comparer.limits(ours=created)
        self.limits.append(reads)
        self._ownership.reads.limiter = reads.limiter
        if self.inverse:
            self._back_sink = self._sink_to(self._old, None)
            self.limits.append(writes(table=self._old, limiter=self._back_sink.limiter))

    async def migration(
        self,
        transfer: Transfer,
        request: Request | None,
        prepare_backfill: Prepare,
        forecast: Callable[[], str],
    ) -> Migration:
        forward = None
        if not self._record.cut_over:
            stream = await self._old_stream()
            assert self.sink.corrector is not None
            forward = Forward(
                stream=stream,
                tracker=self._tracker(stream.spool),
                corrector=self.sink.corrector,
                prepare_backfill=prepare_backfill,
                forecast=forecast,
            )
        forget = forward.tracker.forget if forward else self.written.discard
        verifier = self._verifier(transfer, forget) if self._record.verifies else None
        return Migration(
            old=self._old,
            new=self.new,
            transfer=transfer,
            forward=forward,
            backward=self._backward(self.inverse) if self.inverse else None,
            verifier=verifier,
            ownership=self._ownership,
            compare=partial(self._comparer.run_apart, self.state, transfer.limits),
            cutover=CutoverHandler(
                job=self.state,
                old=self._old,
                new=self.new,
                requests=Requests(self.state, request, self.reporter),
                reporter=self.reporter,
            ),
        )

    def remove_files(self) -> None:
        """Delete the spools and databases, which a migration that is over no longer needs."""
        self._files.close()
        remove_databases(self.state, SPOOL, _BACK_SPOOL, DIRTY, WRITE_LOG)

    def _sink_to(self, table: Table, unacknowledged: UnacknowledgedWrites | None) -> TableSink:
        sender = BatchSender(table, self.batch_size)
        return TableSink(table, sender, RateLimiter(), self.reporter, unacknowledged, self.deletes)

    async def _old_stream(self) -> StreamSource:
        client = await self.runtime.client(self._old.address, "dynamodbstreams")
        return followed_stream(self.source, client, self._spool(SPOOL), self._record, self._encoder)

    async def _new_stream(self) -> StreamSource:
        record = self._record
        if not record.cut_over:
            await self.new.wait_until()
            arn = await ensure_stream(self.new, self.reporter)
            if arn != record.back_stream:
                remove_databases(self.state, _BACK_SPOOL)
                record.back_stream = arn
                self.state.save()
        switched = record.switch.time if record.switch else time.time()
        stream = StreamSource(
            table=self.new,
            client=await self.runtime.client(self.new.address, "dynamodbstreams"),
            arn=str(record.back_stream),
            spool=self._spool(_BACK_SPOOL),
            since=switched - REPLAY_MARGIN_SECONDS,
            part="stream back",
        )
        stream.follower.may_end = record.stream_closed and record.cut_over
        return stream

    def _spool(self, name: str) -> StreamSpool:
        return self._files.enter_context(closing(StreamSpool(self.state.folder / name)))

    def _tracker(self, spool: StreamSpool) -> Tracker:
        tracker = Tracker(
            job=self.state,
            ownership=self._ownership,
            dirty=self._dirty,
            encoder=self._encoder,
            mapping=self._mapping,
            resent_through=spool.last_page() if self._record.backfilled else 0,
        )
        self.sink.on_unacknowledged = tracker.on_unacknowledged
        return tracker

    def _backward(self, inverse: Inverse) -> Backward:
        log = WriteLog(self.state.folder, "NEW" in (view_type(self._old) or ""))
        write_back = WriteBack(
            log=self._files.enter_context(closing(log)),
            sink=self._back_sink,
            inverse=inverse,
            mapping=self._mapping,
            dirty=self._dirty,
            written=self.written,
        )
        self.resources.push_async_callback(write_back.close)
        return Backward(
            open_stream=self._new_stream,
            marks=MarkingSink(self._dirty, inverse),
            write_back=write_back,
        )

    def _key_check(self) -> KeyCheck:
        return KeyCheck(
            old=PacedReads(self._old, self.source.limiter),
            new=TableSide(self._new_scan),
            encoder=self._encoder,
            mapping=self._mapping,
            dirty=self._dirty,
            was_written=self._ownership.may_be_ours,
            inverse=self.inverse,
        )

    def _verifier(self, transfer: Transfer, forget: Callable[[list[Key]], None]) -> Verifier:
        def matters(key: Key) -> bool:
            return self._ownership.may_be_ours(key) or bool(
                self.inverse and self.inverse.may_own(key)
            )

        baseline = Baseline(
            job=self.state,
            tables=(self._old, self.new),
            scans=Scans(
                source=self.source,
                plan=self.plan,
                target=self._new_scan,
                trace=self._mapping,
                pace=self.pace,
                runtime=self.runtime,
                reporter=self.reporter,
            ),
            limits=transfer.limits,
            dirty=self._dirty,
            matters=matters,
            landing_seconds=max(map(landing_seconds, (self._old, self.new))),
            reporter=self.reporter,
        )
        return Verifier(
            record=self._record,
            dirty=self._dirty,
            check=self._key_check(),
            baseline=baseline,
            waits_for_owners=hides_source_keys(self._encoder.shaper, self._old.keys, self.new.keys),
            forget=forget,
        )
