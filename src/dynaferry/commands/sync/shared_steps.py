"""The steps that a sync into a table has, whether it follows a table or a continuous backup."""

from abc import abstractmethod
from contextlib import closing
from functools import partial
from typing import Any

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.commands.sync import earlier_runs, related_syncs
from dynaferry.commands.sync.cutover.requests import Request, refusal, request_cutover
from dynaferry.commands.sync.related_syncs import OldTable
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan, check_live_table
from dynaferry.engine.runner.repeats import refuse_unless_state_lasts
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.engine.targets.planned_table import PlannedTable
from dynaferry.model.results import Cutover, Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.identity import JobIdentity, digest_of, shape_identity
from dynaferry.spec.values import most_deletes
from dynaferry.state.jobs import JobFiles, JobState, locked_job, temporary_id
from dynaferry.state.local_store import machine_store
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.upgrades.questions import has_unrecorded_writes


class SyncSteps(TransferSteps[Cutover]):
    """The base of every sync that ends with a cut-over."""

    phase = "Backfilling"
    # `run_transfer` sets the result, and `identify` the digest of the transform and the lists.
    _cutover: Cutover
    _transform_code: Any

    async def join(self, running: JobFiles) -> Cutover | None:
        request = Request.of(self.spec.follow)
        if request is None or self.spec.job.restart:
            return None
        if saved := running.saved_record():
            self._refuse_unless_it_continues(saved.migration)
            earlier_runs.refuse_other_transforms(saved, self.spec.follow, self._transform_code)
        return await request_cutover(running, request, self.reporter)

    async def commit(self) -> None:
        """Do nothing, because a cut-over confirms the source and the target itself."""

    async def result(self, limits: JobLimits) -> Cutover:
        return self._cutover

    @property
    def _record(self) -> MigrationRecord:
        return self.state.record.migration

    def _refuse_unless_it_continues(self, record: MigrationRecord) -> None:
        """Raise if this command cannot continue the job that has this record."""

    def _limit_deletes(self) -> None:
        """Turn `--max-deletes` into a number. A share is one of the backfill's items."""
        record, given = self.state.record, self.spec.job.max_deletes
        if record.items_at_start is None:
            record.items_at_start = self.checkpointer.counts.read
            self.state.save()
        if self.deletes and given is not None:
            self.deletes.most = most_deletes(given, record.items_at_start)

    def _same_command(self) -> str:
        if self.spec.job.restart:
            return "the command again, without --restart,"
        return "the same command again"


class SyncIntoTable(SyncSteps):
    """Keeps a table equal to another until a cut-over. The job's state is kept afterwards.

    A job is known by its two tables and its shape. So one record says whether the application has
    moved, whichever way the changes came.
    """

    # `plan` sets these three.
    _old: OldTable
    _new: Table
    _target: PlannedTable

    @abstractmethod
    async def _prepare(self) -> None:
        """Set up what the job writes with, and check the first items if the job is new."""

    @abstractmethod
    def _plan_for_new_table(self) -> Plan:
        """Return the encoding for a dry run whose target does not exist."""

    async def identify(self) -> JobIdentity:
        self.target_table = self._new = await self._target.ensure(self.reporter)
        return self._identity()

    @property
    def touched(self) -> bool:
        # What an earlier run wrote must stay known, even if a restart stops before it writes.
        inherited = self.state.rerun or bool(self._replaced)
        return inherited or super().touched or self._record.backfilled

    def _identity(self) -> JobIdentity:
        shape, self._transform_code = shape_identity(self.spec.shape)
        # The tables' ids are left out, so that a re-created table stops this job instead of
        # starting another.
        locations = [*self._old.location, *self._new.location]
        return JobIdentity(
            id=digest_of("sync", *locations, shape),
            title=f"sync {self._old} {self._new}",
            ends=digest_of(*locations),
            destination=digest_of(self._new.location),
            fingerprint=self._transform_code,
        )

    async def _check_names(self, survey: Survey) -> None:
        shape = self.spec.shape
        await survey.check(shape, partial(check_live_table, shape=shape))
        await survey.check(shape, lambda info, _: self._target.look_for_keys(info, shape))

    async def _dry_backfill(self) -> Summary:
        """Make a new job's checks on a temporary state, and estimate its backfill."""
        from dynaferry.engine.runner.dry_run import dry_run

        earlier = JobFiles(self._identity().id) if self._target.existing else None
        if earlier and earlier.saved_record() and not self.spec.job.restart:
            raise earlier_runs.dry_run_of_begun_job(earlier.id)
        if self._target.existing:
            state = locked_job(temporary_id(), "dry run", machine_store())
            self.state = self.resources.enter_context(state)
            self.review(self.state)
            await self._prepare()
        else:
            self.encoding = self._plan_for_new_table()
        return await dry_run(self, self._new, new=self._target.existing is None)

    def _review_record(self, earlier: JobState) -> MigrationRecord:
        """Check this run against the jobs on record, and return the record that it continues."""
        record = earlier.record.migration
        if self.spec.job.restart:
            earlier_runs.refuse_restart_of_live_target(earlier, self._new)
            record = MigrationRecord()
        self._replaced: list[JobFiles] = []
        if not earlier.record.started:
            if self.spec.follow.overwrite:
                # If its state were lost after a cut-over, the same command would revert the
                # application's writes.
                refuse_unless_state_lasts(self.spec)
            self._replaced = related_syncs.jobs_to_replace(
                earlier.id, self.spec, self._old, self._new
            )
        self._refuse_unless_it_continues(record)
        return record

    def _review_written_keys(self, earlier: JobState, record: MigrationRecord) -> None:
        """Open the record of written keys, and add those that the job takes over from others."""
        self._written = self.resources.enter_context(closing(WrittenKeys(earlier)))
        if has_unrecorded_writes(earlier.record.migration):
            self._written.inherit_counted_keys()
        for other in self._replaced:
            self._written.inherit(other)
        self._keys_unknown = not related_syncs.inherit_stale_keys(
            self._written, record, self._old, self._new
        )
        if not earlier.record.started:
            related_syncs.refuse_a_target_that_goes_back_whole(earlier.id, self._new)

    def _remember_options(self, reverse_fingerprint: str | None) -> None:
        earlier_runs.remember_options(
            self._record,
            self.spec,
            self._written,
            overwrite=self.spec.follow.overwrite or self._keys_unknown,
            reverse_fingerprint=reverse_fingerprint,
        )

    def _refuse_unless_it_continues(self, record: MigrationRecord) -> None:
        if reason := refusal(record, Request.of(self.spec.follow), str(self._old), str(self._new)):
            raise DynaferryError(reason)
        if record.lineage and (record.log is None) != self.spec.source_address.is_table:
            follows = f"the backup {record.log.folder}/" if record.log else "the table itself"
            raise DynaferryError(
                f"The job that syncs this table into {self._new} follows {follows}. Name that as "
                "the source. To change the source, stop that job and give --restart."
            )
