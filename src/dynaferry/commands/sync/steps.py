"""The steps of a `sync` between two tables: planning, claiming and running it, and its end."""

import time
from dataclasses import replace
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Job, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync import checks, earlier_runs
from dynaferry.commands.sync.backfills import exported_backfill, forecast
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.cutover.verdicts import stream_is_off
from dynaferry.commands.sync.follow import FOLLOWING
from dynaferry.commands.sync.lineage import lineage_of
from dynaferry.commands.sync.migration import FOLLOWING_BACK
from dynaferry.commands.sync.parts import MigrationParts
from dynaferry.commands.sync.rollback.inverse import Inverse
from dynaferry.commands.sync.shared_steps import SyncIntoTable
from dynaferry.connectors.dynamodb.source import TableSource, open_table_source
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import ensure_stream, view_type
from dynaferry.engine.checks.survey import Survey, has_resumable_job
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.delete_limits import set_delete_limit
from dynaferry.engine.runner.sources import source_request
from dynaferry.engine.targets.planned_table import PlannedTable
from dynaferry.model import transforms
from dynaferry.model.results import Cutover
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.spec.identity import digest_of
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord


class Sync(SyncIntoTable):
    """Scans a table into another, and then applies its stream until a cut-over."""

    source: TableSource
    _old: Table

    async def plan(self) -> None:
        spec = self.spec
        address = spec.target_address.table()
        self._target = await PlannedTable.find(self.runtime, address, spec.write)
        self._request = source_request(spec)
        self.source = await self.resources.enter_async_context(
            open_table_source(self._request, self.runtime, self.reporter)
        )
        assert self.source.info.table is not None
        self._old = self.source.info.table
        survey, existing = Survey(self.source, spec.pace, self.reporter), self._target.existing
        followed = existing if spec.follow.rollback else self._old
        if spec.follow.close_stream and followed:
            checks.check_stream_can_close(followed)
        both = existing and digest_of(*self._old.location, *existing.location)
        if spec.job.restart or not (both and has_resumable_job(both)):
            await self._check_names(survey)
        self._new = await self._target.plan(self.source.info, spec.shape)
        self.target_table = self._target.existing
        # For a table that exists these checks wait for `review`, which first says whether the
        # stream was lost.
        if not self._target.existing:
            plan = self._plan_migration(MigrationRecord(), Reporter())
            checks.check_separators(self.source.info, plan)
            if spec.follow.reversible:
                self._inverse_of(plan, MigrationRecord())

    async def dry_run(self) -> Cutover:
        backfill = await self._dry_backfill()
        stream = "" if view_type(self._old) else ", which it would first switch on"
        reason = f"After that backfill it would follow the stream of {self._old}{stream}."
        return Cutover(safe=False, reason=reason, kind="dry run", backfill=backfill)

    def review(self, earlier: JobState) -> Job:
        record = self._review_record(earlier)
        if record.lineage:
            earlier_runs.review_streams(record, self.spec.follow, self._old, self._new)
        if not self.spec.job.restart:
            earlier_runs.refuse_new_transform_after_cutover(earlier.record, self._transform_code)
        self.encoding = self._plan_migration(record, self.reporter)
        self._inverse = None
        if record.reversible or self.spec.follow.reversible:
            self._inverse = self._inverse_of(self.encoding, record)
            created = self._target.new or earlier.record.created_target
            if not (
                view_type(self._new) or created or record.cut_over or self.spec.follow.enable_stream
            ):
                raise DynaferryError(
                    f"The stream of {self._new} is off, and --reversible needs it. Give "
                    "--enable-stream to switch it on after the backfill; it then stays on."
                )
        self._review_written_keys(earlier, record)
        if not earlier.record.started:
            checks.check_separators(self.source.info, self.encoding)
        return replace(self.spec.job, resume=True)

    async def claim(self) -> None:
        spec, state, old, new = self.spec, self.state, self._old, self._new
        # A failed attempt at a cut-over completes nothing, so the job is not committed.
        state.record.committed = False
        await self._prepare()
        if self._record.lineage is None:
            await ensure_stream(old, self.reporter)
            self._record.lineage = lineage_of(old, new)
            self._record.via_export = spec.read.via_export
            self._record.replays_from = time.time() - checks.REPLAY_MARGIN_SECONDS
            state.record.created_target = self._target.new
        earlier_runs.record_start_of_run(state)
        self._record.keeps_keys = checks.has_same_keys(self.encoding.shape, old.keys, new.keys)
        self._record.takes_every_key = bool(self._inverse and self._inverse.takes_every_key)
        state.save()
        self._target.settle()
        state.publish(verified=False, verification=None, cutover_seconds=None)
        await self._parts.open()
        self.use_sink(self._parts.sink, new.name)

    def limits(self) -> list[TableLimit]:
        return self._parts.limits

    async def run_transfer(self, transfer: Transfer) -> None:
        if self.deletes:
            # The target starts empty, so a percentage refers to the source's items.
            scan = TableSource(self._old, Read(), self.reporter)
            scan.limiter = self.source.limiter or scan.limiter
            await set_delete_limit(self.deletes, self.spec.job.max_deletes, scan, transfer)
        if not self._record.verifies and (self._record.backfilled or self.source.info.size):
            self.reporter.note(self._forecast())
        prepare_backfill = partial(exported_backfill, self, self._request)
        migration = await self._parts.migration(
            transfer, Request.of(self.spec.follow), prepare_backfill, self._forecast
        )
        try:
            self._cutover = await migration.run()
        except GapError as error:
            raise StoppedError(
                f"{error}, {earlier_runs.advice_after_gap(self._record, self._old, self._new)}"
            ) from error

    def finish(self) -> bool:
        record, phase = self._record, FOLLOWING
        if record.is_over:
            phase = "Rolled back" if record.rolled_back else "Cut over"
            self._parts.remove_files()
        elif record.cut_over:
            phase = FOLLOWING_BACK
        self.state.publish(phase=phase, lag=None, verified=False, verification=None)
        return False

    def how_far(self) -> str:
        if self._record.cut_over and not self._record.is_over:
            return f"{self._new} stays the live table, and {self._old} falls behind it."
        return super().how_far()

    def how_to_go_on(self) -> str:
        record = self._record
        if record.stream_closed:
            return stream_is_off(self._new if record.cut_over else self._old, record.cut_over)
        return f"Run {self._same_command()} to continue, before the stream's 24 hours run out."

    async def _prepare(self) -> None:
        spec = self.spec
        self._parts = MigrationParts(
            state=self.state,
            source=self.source,
            new=self._new,
            plan=self.encoding,
            inverse=self._inverse,
            written=self._written,
            deletes=self.deletes,
            batch_size=spec.write.batch_size,
            pace=spec.pace,
            runtime=self.runtime,
            reporter=self.reporter,
            resources=self.resources,
        )
        self._remember_options(self._reverse_fingerprint if self._inverse else None)
        if self._record.lineage is None and not self._target.new:
            await self._parts.check_first_items()

    def _plan_for_new_table(self) -> Plan:
        return self._plan_migration(MigrationRecord(), self.reporter)

    def _plan_migration(self, record: MigrationRecord, reporter: Reporter) -> Plan:
        follow = self.spec.follow
        # After a cut-over or a closed stream, the old table's stream is no longer needed.
        enable = follow.enable_stream or record.cut_over or record.stream_closed
        plan = checks.plan_migration(self.source.info, self._new, self.spec.shape, enable, reporter)
        return replace(plan, one_to_one=follow.reversible or record.reversible)

    def _inverse_of(self, plan: Plan, record: MigrationRecord) -> Inverse:
        given = self.spec.follow.reverse_transform
        if given is None and record.reverse_transform == "":
            raise DynaferryError(
                "This job was given a function as its reverse transform. Give it again."
            )
        transform = transforms.resolve(given or record.reverse_transform)
        self._reverse_fingerprint = earlier_runs.fingerprint_of(transform)
        inverse = Inverse(Encoder(plan), self._old.keys, transform)
        if not record.cut_over:
            inverse.check_sample(self.source.info)
        return inverse

    def _forecast(self) -> str:
        return forecast(self, self._parts.limits)
