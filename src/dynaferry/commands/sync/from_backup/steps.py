"""The steps of a `sync` from a continuous backup into a table."""

import asyncio
import time
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from functools import partial

from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Check, Job, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync import checks, earlier_runs
from dynaferry.commands.sync.cutover.handler import CutoverHandler
from dynaferry.commands.sync.cutover.requests import Request, Requests
from dynaferry.commands.sync.follow import FOLLOWING, ContinuousCopy, streams_of
from dynaferry.commands.sync.from_backup.cutover import LogCutoverAttempt
from dynaferry.commands.sync.from_backup.followed import (
    FollowedBackup,
    OpenRestore,
    log_after,
    way_out,
)
from dynaferry.commands.sync.leftovers import delete_leftovers
from dynaferry.commands.sync.lineage import LINEAGE_CHECK_SECONDS
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.shared_steps import SyncIntoTable
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.connectors.continuous.following import BrokenLogError
from dynaferry.connectors.continuous.restoring import View
from dynaferry.connectors.dynamodb.batch_sender import BatchSender
from dynaferry.connectors.dynamodb.late_writes import keep_correcting
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.sink import TableSink, landing_seconds
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.source import Parts
from dynaferry.connectors.whole_reads import read_in_order
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import needs_old_images
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import announcing, feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import source_request
from dynaferry.engine.targets.planned_table import PlannedTable
from dynaferry.engine.targets.sides import TableSide
from dynaferry.model.keys import Key
from dynaferry.model.results import Cutover
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.state.jobs import JobFiles, JobState
from dynaferry.state.migration_records import NEW_TABLE, OLD_TABLE, FollowedLog
from dynaferry.state.unacknowledged_writes import UnacknowledgedWrites

_FIRST_KEYS = 1000


@dataclass
class _BackedUpTable:
    """The table that a backup is of, which the job never contacts."""

    name: str
    location: list[str]

    def __str__(self) -> str:
        return self.name


class SyncFromBackup(SyncIntoTable):
    """Restores a backup's newest state into a table, and then applies its log until a cut-over."""

    _last_unacknowledged: float = 0

    async def plan(self) -> None:
        spec = self.spec
        address = spec.target_address.table()
        self._target = await PlannedTable.find(self.runtime, address, spec.write)
        self._backup = await FollowedBackup.find(source_request(spec), self.runtime)
        # A job that is past its backfill opens no restore.
        stack = await self.resources.enter_async_context(AsyncExitStack())
        self._restoring = OpenRestore(self._backup, stack, self.reporter)
        span, existing = self._backup.span, self._target.existing
        if existing and existing.id == span.table_id:
            raise DynaferryError(
                f"{self._backup} is the backup of {existing} itself, so the job would write old "
                "changes over new ones. Name another table."
            )
        # The checks between jobs count a backup as its table, at the endpoint of the target.
        endpoint = (await self.runtime.client(address)).endpoint_name
        self._old = _BackedUpTable(str(self._backup), [endpoint, span.table_arn])
        self._keys, self.target_table = span.keys, existing
        if log := self._log_of_earlier_run():
            # That run has checked the items, and `claim` opens its restore again if that is needed.
            self.source = self._backup.changes(log, needs_old_images=True).source
            self.source.info = replace(
                self.source.info,
                keys=span.keys,
                parts=Parts(ordered=False),
                origin=replace(self.source.info.origin, table_arn=span.table_arn),
            )
        else:
            await self._open_restore(None)
            await self._check_names(Survey(self.source, spec.pace, self.reporter))
        self._new = await self._target.plan(self.source.info, spec.shape)
        if not log:
            checks.check_separators(self.source.info, self._plan_encoding(Reporter()))

    async def dry_run(self) -> Cutover:
        backfill = await self._dry_backfill()
        reason = f"After that backfill it would follow the log of {self._backup}."
        return Cutover(safe=False, reason=reason, kind="dry run", backfill=backfill)

    def review(self, earlier: JobState) -> Job:
        record = self._review_record(earlier)
        if record.lineage and record.lineage[NEW_TABLE] != self._new.id:
            raise StoppedError(
                f"{self._new} was re-created while the job was stopped, so it lacks what the job "
                "has written. Start over with --restart."
            )
        self._review_written_keys(earlier, record)
        return replace(self.spec.job, resume=True)

    async def claim(self) -> None:
        state, record, new = self.state, self._record, self._new
        # A failed attempt at a cut-over completes nothing, so the job is not committed.
        state.record.committed = False
        log = record.log
        if log is None or log.may_have_leftovers or not record.backfilled:
            await self._open_restore(log.view if log else None)
        await self._prepare()
        if log is None:
            restore = self._restoring.restore
            assert restore is not None
            log = record.log = log_after(restore)
            await self._written.index()
            log.may_have_leftovers = record.took_over or not self._written.is_empty
            record.lineage = {OLD_TABLE: restore.span.table_id, NEW_TABLE: new.id}
            record.replays_from = restore.complete_until
            state.record.created_target = self._target.new
        self._log = log
        earlier_runs.record_start_of_run(state)
        record.keeps_keys = checks.has_same_keys(self.encoding.shape, self._keys, new.keys)
        state.save()
        self._target.settle()
        await streams_of(new, self.runtime)
        self._sink = TableSink(
            new,
            BatchSender(new, self.spec.write.batch_size),
            RateLimiter(),
            self.reporter,
            UnacknowledgedWrites(state),
            self.deletes,
        )
        self._sink.on_unacknowledged = self._note_unacknowledged
        self.use_sink(self._sink, new.name)

    def limits(self) -> list[TableLimit]:
        ours, limit = self.state.record.created_target, self.spec.pace.max_wcu
        writes = TableLimit(
            kind="Write", table=self._new, limiter=self._sink.limiter, limit=limit, ours=ours
        )
        (reads,) = self._comparer.limits(ours=ours)
        self._ownership.reads.limiter = reads.limiter
        return [writes, reads]

    async def run_transfer(self, transfer: Transfer) -> None:
        corrector = self._sink.corrector
        assert corrector is not None
        needs_old = needs_old_images(Encoder(self.encoding).shaper, self._keys, self._new.keys)
        self._changes = self._backup.changes(self._log, needs_old_images=needs_old)
        requests = Requests(self.state, Request.of(self.spec.follow), self.reporter)
        handler = CutoverHandler(
            job=self.state, old=self._old, new=self._new, requests=requests, reporter=self.reporter
        )
        copy = ContinuousCopy(
            changes=self._changes,
            backfill=transfer,
            prepare_backfill=self._prepare_backfill,
            prepare_replay=partial(self._prepare_replay, transfer),
        )
        following = copy.run(
            stop=lambda replay: handler.serve(replay, partial(self._attempt, replay, requests))
        )
        try:
            self._cutover = await alongside(
                following, keep_correcting(corrector), self._watch_target()
            )
        except BrokenLogError as error:
            raise StoppedError(way_out(error)) from error

    def finish(self) -> bool:
        self.state.publish(phase="Cut over" if self._record.is_over else FOLLOWING, lag=None)
        return False

    def how_to_go_on(self) -> str:
        return f"Run {self._same_command()} to continue."

    def _log_of_earlier_run(self) -> FollowedLog | None:
        if self._target.existing is None or self.spec.job.restart:
            return None
        self._new = self._target.existing
        record = JobFiles(self._identity().id).saved_record()
        return record.migration.log if record else None

    async def _open_restore(self, view: View | None) -> None:
        """Make `source` the restore with this view, or the newest one."""
        self.source = await self._restoring.open(view)

    def _plan_encoding(self, reporter: Reporter) -> Plan:
        return checks.plan_for_changes(
            self.source.info, self._keys, self._new, self.spec.shape, reporter, has_old_images=True
        )

    def _plan_for_new_table(self) -> Plan:
        return self._plan_encoding(self.reporter)

    async def _prepare(self) -> None:
        spec, new, record = self.spec, self._new, self._record
        self.encoding = self._plan_encoding(self.reporter)
        scan = TableSource(new, Read(), self.reporter)
        self._ownership = Ownership(
            job=self.state,
            written=self._written,
            reads=PacedReads(new, scan.limiter),
            target_is_empty=scan.is_empty,
        )
        self._comparer = Comparer(
            source=self.source,
            plan=self.encoding,
            target=TableSide(TableSource(new, Read(), Reporter(), spec.pace.workers_asked)),
            check=Check(one_way=True),
            pace=spec.pace,
            runtime=self.runtime,
            reporter=Reporter(),
            not_its_own=self._ownership.may_be_ours,
            target_may_expire=True,
        )
        self._remember_options(reverse_fingerprint=None)
        if record.lineage is None and not (self._target.new or await scan.is_empty()):
            await self._ownership.check(await self._first_keys())

    async def _first_keys(self) -> list[Key]:
        """List some keys of the backfill, so that a live target is refused before any write."""
        keys, feed = list[Key](), feed_from(self.source, Encoder(self.encoding))
        async with aclosing(read_in_order(self.source.info.parts, feed)) as batches:
            async for writes in batches:
                keys += writes.keys
                if len(keys) >= _FIRST_KEYS:
                    break
        return keys

    async def _prepare_backfill(self, backfill: Transfer) -> Transfer:
        return replace(backfill, before_writing=self._ownership.claim_for_backfill)

    async def _prepare_replay(self, backfill: Transfer, replay: Transfer) -> Transfer:
        await self._ownership.end_backfill(replay)
        self._limit_deletes()
        if self._log.may_have_leftovers:
            self.state.publish(phase="Looking for deleted items")
            await delete_leftovers(backfill, self._comparer, self._written, self.deletes)
            self._log.may_have_leftovers = False
            self.state.save()
        await self._restoring.close()
        self.reporter.note(f"Following the log of {self._backup}.")
        feed = feed_from(self._changes.source, Encoder(replay.plan))
        feed = announcing(feed, self._ownership.claim)
        return replace(replay, feed=self._changes.finishing(feed, replay))

    async def _attempt(
        self, replay: Transfer, requests: Requests, request: Request
    ) -> Cutover | None:
        attempt = LogCutoverAttempt(
            request=request,
            asked_at=self._new.client.now(),
            replay=replay,
            changes=self._changes,
            table=f"ddb://{self._backup.backup.table}",
            target=self._new,
            compare=partial(self._backup.compare_newest, self._comparer, replay),
            is_settled=self._is_settled,
            reporter=requests,
        )
        return await attempt.run()

    def _note_unacknowledged(self, keys: list[Key]) -> None:
        self._last_unacknowledged = time.time()

    def _is_settled(self) -> bool:
        assert self._sink.corrector is not None
        # A write that landed after the switch would replace the application's.
        has_landed = time.time() > self._last_unacknowledged + landing_seconds(self._new)
        return has_landed and self._sink.corrector.is_settled()

    async def _watch_target(self) -> None:
        while True:
            await asyncio.sleep(LINEAGE_CHECK_SECONDS)
            await self._new.confirm()
