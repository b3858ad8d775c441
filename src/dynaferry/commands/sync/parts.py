"""Putting a live migration together: its files, streams, sinks, limits and checks."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.base.options import Check, Connection, Pace, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.baseline import Baseline
from dynaferry.commands.sync.checks import REPLAY_MARGIN_SECONDS
from dynaferry.commands.sync.dirty_keys import DirtyKey, DirtyKeys
from dynaferry.commands.sync.inverse import ADVICE, Inverse
from dynaferry.commands.sync.key_check import KeyCheck
from dynaferry.commands.sync.lineage import followed_arn
from dynaferry.commands.sync.migration import Backward, Forward, Migration
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.requests import Request, Requests
from dynaferry.commands.sync.tracking import Tracker
from dynaferry.commands.sync.verifier import Verifier
from dynaferry.commands.sync.write_back import MarkingSink, WriteBack
from dynaferry.commands.sync.write_log import WRITE_LOG, WriteLog
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.commands.verify.matcher import Side
from dynaferry.commands.verify.scans import Scans
from dynaferry.connectors.dynamodb.batch_sender import BatchSender
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.dynamodb.streams.follower import Follower
from dynaferry.connectors.dynamodb.streams.replay import Replay
from dynaferry.connectors.dynamodb.streams.settings import FollowedStream, ensure_stream, view_type
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping, hides_source_keys, keeps_keys
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import read_limits
from dynaferry.model.keys import Key
from dynaferry.model.results import Difference
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.doubts import Doubts
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.quotas import Quota

_SPOOL, _BACK_SPOOL, _DIRTY = "spool.db", "spool-back.db", "dirty.db"
_FIRST_ITEMS = 100


@dataclass(kw_only=True)
class MigrationParts:
    """`open` makes the sink and the limits, and `migration` the rest."""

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
        self._new_scan = TableSource(self.new, Read(), self.reporter, self.pace.workers)
        self.resources.enter_context(self._files)
        self._dirty = self._files.enter_context(closing(DirtyKeys(self.state.folder / _DIRTY)))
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
        """Refuse what the first items of both tables show. The job finds the rest as it runs."""
        keys = list(map(self.new.keys.key, await self._new_scan.first_items(_FIRST_ITEMS)))
        if not keys:
            return
        await self.written.index()
        check = self._key_check()
        findings = await check.look([DirtyKey(Side.TARGET, key, 0, 0) for key in keys], False)
        to_write = [found.row.key for found in findings if found.holders]
        # A backfill from an export is not to scan the source.
        for item in (
            await self.source.first_items(_FIRST_ITEMS) if self.source.info.evidence.samples else ()
        ):
            with suppress(BadRecordError):
                to_write += [write.key for write in self._encoder.writes_of_item(item)]
        await self._ownership.check(to_write)
        for found in findings if self.inverse else ():
            extra = isinstance(found.verdict, Difference) and found.verdict.kind == "extra"
            if extra and not self._ownership.may_be_ours(found.row.key):
                key = self.new.keys.show(found.row.key)
                raise DynaferryError(
                    f"{self.new} has items of its own, such as {key}, "
                    f"which --reversible would take for the job's and carry back. {ADVICE}"
                )

    async def open(self) -> None:
        for table in (self._old, self.new):
            streams = await self.runtime.client(table.address, "dynamodbstreams")
            for client in (table.client, streams):
                if client.retry_timeout == Connection().retry_for:
                    client.retry_timeout = math.inf
        created, pace = self.state.record.created_target, self.pace
        self.sink = self._sink_to(self.new, Doubts(self.state))
        self._comparer = Comparer(
            source=self.source,
            plan=self.plan,
            target=self.new,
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
        prepare_backfill: Callable[[Transfer], Awaitable[Transfer]],
        forecast: Callable[[], str],
    ) -> Migration:
        forward = None
        if not self._record.cut_over:
            stream = await self._follow(self._old, followed_arn(self._record), _SPOOL)
            assert self.sink.corrector is not None
            forward = Forward(
                stream=stream,
                replay=self._replay(stream.spool),
                tracker=self._tracker(stream.spool),
                corrector=self.sink.corrector,
                prepare_backfill=prepare_backfill,
                forecast=forecast,
            )
        forget = forward.tracker.forget if forward else self.written.discard
        return Migration(
            old=self._old,
            new=self.new,
            transfer=transfer,
            forward=forward,
            backward=self._backward(self.inverse) if self.inverse else None,
            verifier=self._verifier(transfer, forget) if self._record.verifies else None,
            ownership=self._ownership,
            compare=partial(self._comparer.run_apart, self.state, transfer.limits),
            requests=Requests(self.state, request, self.reporter),
        )

    def remove_files(self) -> None:
        """Once the migration is over."""
        self._files.close()
        for name in (_SPOOL, _BACK_SPOOL, _DIRTY, WRITE_LOG):
            self._remove(name)

    def _remove(self, database: str) -> None:
        for path in sorted(self.state.folder.glob(f"{database}*"), reverse=True):
            path.unlink()

    def _sink_to(self, table: Table, doubts: Doubts | None) -> TableSink:
        sender = BatchSender(table, self.batch_size)
        return TableSink(table, sender, RateLimiter(), self.reporter, doubts, self.deletes)

    async def _follow(self, table: Table, arn: str, file: str) -> FollowedStream:
        record, since = self._record, self._record.replays_from
        if table is self.new:
            switched = record.switch.time if record.switch else time.time()
            since = switched - REPLAY_MARGIN_SECONDS
        client = await self.runtime.client(table.address, "dynamodbstreams")
        spool = self._files.enter_context(closing(StreamSpool(self.state.folder / file)))
        follower = Follower(client, arn, spool, since=since)
        follower.may_end = record.stream_closed and arn == followed_arn(record)
        return FollowedStream(table=table, arn=arn, follower=follower, spool=spool)

    async def _follow_new_table(self) -> FollowedStream:
        record = self._record
        if not record.cut_over:
            await self.new.wait_until()
            arn = await ensure_stream(self.new, self.reporter)
            if arn != record.back_stream:
                self._remove(_BACK_SPOOL)
                record.back_stream = arn
                self.state.save()
        return await self._follow(self.new, str(record.back_stream), _BACK_SPOOL)

    def _replay(self, spool: StreamSpool) -> Replay:
        shaper, rereads = self._encoder.shaper, None
        if "NEW" not in (view_type(self._old) or ""):
            rereads = PacedReads(self._old, self.source.limiter)
        needs_old = bool(shaper.where) or not keeps_keys(shaper, self._old.keys, self.new.keys)
        return Replay(spool, str(self._old), rereads, needs_old)

    def _tracker(self, spool: StreamSpool) -> Tracker:
        tracker = Tracker(
            job=self.state,
            ownership=self._ownership,
            dirty=self._dirty,
            encoder=self._encoder,
            mapping=self._mapping,
            resent_through=spool.last_page() if self._record.backfilled else 0,
        )
        self.sink.on_doubt = tracker.on_doubt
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
            open_stream=self._follow_new_table,
            marks=MarkingSink(self._dirty, inverse),
            write_back=write_back,
        )

    def _key_check(self) -> KeyCheck:
        return KeyCheck(
            old=PacedReads(self._old, self.source.limiter),
            new=PacedReads(self.new, self._new_scan.limiter),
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
