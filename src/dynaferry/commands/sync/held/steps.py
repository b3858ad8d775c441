"""The steps that a sync has if its target holds the position, whatever its source is."""

import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dynaferry.base.options import Check, Job
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync import checks, earlier_runs
from dynaferry.commands.sync.cutover.handler import CutoverHandler
from dynaferry.commands.sync.cutover.requests import Request, Requests
from dynaferry.commands.sync.follow import FOLLOWING
from dynaferry.commands.sync.held.committer import Committer
from dynaferry.commands.sync.held.position import (
    Followed,
    position_to_continue,
    refuse_other_input,
)
from dynaferry.commands.sync.held.spool import MarkedSpool
from dynaferry.commands.sync.leftovers import delete_leftovers
from dynaferry.commands.sync.shared_steps import SyncSteps
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan, check_live_table
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.targets.holding import HoldingTarget
from dynaferry.engine.targets.registry import find_target
from dynaferry.model.results import Cutover
from dynaferry.spec.identity import JobIdentity, digest_of, shape_identity
from dynaferry.state.held_positions import HeldPosition, Holdings
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import ServerRecord

# This document of the job's state has the epoch of the last run that used that state.
_EPOCH = "epoch"


class HeldSync(SyncSteps):
    """Keeps a target that holds the job's position equal to a table, until a cut-over.

    The job owns the target. Only the target's record says how far the job has come, and whether it
    was cut over. The job's own state adds the spool and what `--verify` has checked.
    """

    # `plan` sets these. The name is that of the source, and the ARN that of its table.
    _target: HoldingTarget
    _name: str
    _table_arn: str
    # This is what the target holds. `claim` reads it again, once no other run can change it.
    _followed: Followed

    @abstractmethod
    def _review_source(self, record: MigrationRecord) -> None:
        """Raise if the source no longer has the changes that follow this record's."""

    @abstractmethod
    async def _begin_run(self) -> MarkedSpool | None:
        """Complete the record of a new job, and return the spool if the source needs one."""

    async def identify(self) -> JobIdentity:
        await self._target.create()
        return self._identity()

    def review(self, earlier: JobState) -> Job:
        # If the target holds no position, what the state has is of no use.
        starts_over = self.spec.job.restart or (earlier.record.started and self._held is None)
        return replace(self.spec.job, resume=not starts_over, restart=starts_over)

    async def claim(self) -> None:
        state, target = self.state, self._target
        # A failed attempt at a cut-over completes nothing, so the job is not committed.
        state.record.committed = False
        read_by_state = state.checkpoint().counts.read
        self._sink = await target.take(state, self.encoding, self._choose)
        self._take_record(read_by_state)
        self.use_sink(self._sink, target.short_name)
        target.use_totals(self.checkpointer)
        self.runtime.other_troubles.append(target.trouble)
        self.resources.callback(self.runtime.other_troubles.remove, target.trouble)
        self._side = target.side()
        self._committer = Committer(
            job=state,
            sink=self._sink,
            spool=await self._begin_run(),
            may_have_leftovers=self._followed.may_have_leftovers,
            commit_seconds=target.commit_seconds,
            idle_seconds=target.idle_seconds,
        )
        state.publish(verified=False, verification=None, cutover_seconds=None)
        await self._committer.save()
        self._requests = Requests(state, Request.of(self.spec.follow), self.reporter)

    def finish(self) -> bool:
        phase = "Cut over" if self._record.is_over else FOLLOWING
        self.state.publish(phase=phase, lag=None, verified=False, verification=None)
        return False

    async def _find_target(self, source: SourceInfo) -> None:
        """Look the target up, and refuse this run if what it holds forbids that."""
        target = await find_target(self.spec.target_address, self)
        assert isinstance(target, HoldingTarget)
        self._target = target
        await target.meet(source)
        self._held = self._position_in(await target.holdings())

    async def _plan_encoding(self, make_plan: Callable[[], Plan]) -> None:
        """Check the shape and the target's layout against the source's items."""
        shape, is_new = self.spec.shape, self._held is None
        survey = Survey(self.source, self.spec.pace, self.reporter, resumes=not is_new)
        if is_new:
            await survey.check(shape, partial(check_live_table, shape=shape))
        self._target.lay_out(self.source.info, shape)
        self.encoding = make_plan()
        if is_new:
            checks.check_separators(self.source.info, self.encoding)
        await self._target.check_source(survey, self.encoding)

    async def _dry_run(self, then: str) -> Cutover:
        from dynaferry.engine.runner.dry_run import dry_run

        if self._held:
            raise earlier_runs.dry_run_of_begun_job(self._identity().id)
        backfill = await dry_run(self, None, new=self._target.missing)
        await self._target.preview(backfill)
        reason = f"After that backfill it would follow {then}."
        return Cutover(safe=False, reason=reason, kind="dry run", backfill=backfill)

    def _identity(self) -> JobIdentity:
        _, self._transform_code = shape_identity(self.spec.shape)
        place = self._target.identity
        return JobIdentity(
            id=self._target.id_of_sync(self._table_arn, self.spec.shape),
            title=f"sync {self._name} {self._target}",
            # The target itself says which other job is in the way, so no `ends` are compared.
            ends=None,
            destination=digest_of(place.location),
            fingerprint=self._transform_code,
        )

    def _position_in(self, holdings: Holdings) -> HeldPosition | None:
        held = position_to_continue(holdings, self._identity().id, self.spec, self._target)
        self._followed = Followed.at(held)
        if held:
            self._review_source(self._followed.migration)
        else:
            self._followed.may_have_leftovers = not (
                holdings.is_empty or self._target.backfill_replaces
            )
        return held

    def _choose(self, holdings: Holdings, input: str) -> HeldPosition | None:
        if held := self._position_in(holdings):
            refuse_other_input(held, input, str(self._target))
        return held

    def _take_record(self, read_by_state: int) -> None:
        """Replace the job's record with the target's. The state had seen this many records."""
        state, record, target = self.state, self._followed.migration, self._target
        # The state has no marks for the writes of a run from another state. Nor has a state on S3
        # any for those that a killed run committed after its last upload.
        has_every_mark = (
            state.document(_EPOCH, int) == target.epoch - 1
            and read_by_state >= state.checkpoint().counts.read
        )
        if record.backfilled and has_every_mark:
            record.baseline = state.record.migration.baseline
        if target.held is None:
            # An earlier export is older than the changes that this run will get.
            state.record.server = ServerRecord()
        record.overwrites |= self.spec.follow.overwrite
        earlier_runs.remember_follow_options(record, self.spec)
        record.last_run = time.time()
        state.record.migration, state.record.items_at_start = record, self._followed.items_at_start
        state.save()
        state.save_document(_EPOCH, target.epoch)

    def _comparer(self) -> Comparer:
        return Comparer(
            source=self.source,
            plan=self.encoding,
            target=self._side,
            check=Check(),
            pace=self.spec.pace,
            runtime=self.runtime,
            reporter=Reporter(),
        )

    def _handler(self) -> CutoverHandler:
        return CutoverHandler(
            job=self.state,
            old=self._name,
            new=self._target,
            requests=self._requests,
            reporter=self.reporter,
            publish_switch=self._committer.flush,
        )

    async def _end_backfill(self, backfill: Transfer) -> None:
        """Commit the backfill, and delete the rows that were there before and that it lacks."""
        self._limit_deletes()
        self._sink.deletes = self.deletes
        self.state.save()
        await self._sink.publish()
        if self._committer.may_have_leftovers:
            self.state.publish(phase="Looking for deleted items")
            await delete_leftovers(backfill, self._comparer(), None, self.deletes)
            self._committer.may_have_leftovers = False
            await self._committer.flush()
