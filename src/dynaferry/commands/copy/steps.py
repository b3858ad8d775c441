"""The steps of a copy from any source into any target."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Check, Job
from dynaferry.base.redaction import without_password
from dynaferry.commands.copy.deleted_keys import DeletedKeysCheck
from dynaferry.commands.copy.identity import identity_of_copy
from dynaferry.commands.copy.via_export import exported_source
from dynaferry.commands.edit.in_place import is_in_place, refuse_read_of_target
from dynaferry.connectors.registry import open_source
from dynaferry.engine.checks.first_rejects import check_first_records
from dynaferry.engine.checks.survey import Survey, has_resumable_job
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.claims import continues, is_stopped_with_same_input
from dynaferry.engine.runner.copy_names import target_name
from dynaferry.engine.runner.planned_limits import planned_limits
from dynaferry.engine.runner.rejects import rejects_target
from dynaferry.engine.runner.repeats import refuse_second_run, refuse_unless_state_lasts
from dynaferry.engine.runner.sources import inferred_shape, open_checked_source, source_request
from dynaferry.engine.runner.steps import completed_identity
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.engine.targets.registry import find_target
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobFiles, JobState
from dynaferry.state.local_store import current_store
from dynaferry.state.upgrades.resuming import (
    prepare_to_resume,
    refuse_unless_resumable,
    stop_if_keys_changed,
)

if TYPE_CHECKING:
    from dynaferry.commands.copy.increments import IncrementalLoad
    from dynaferry.commands.verify.comparer import Comparer


class Copy(TransferSteps[Summary]):
    """Copies any source into any target. If they are one table, that is edited in place."""

    _increment: "IncrementalLoad | None" = None
    _comparer: "Comparer | DeletedKeysCheck | None" = None

    async def plan(self) -> None:
        spec = self.spec
        self._name, self._pattern = target_name(spec)
        self._target = await find_target(replace(spec.target_address, given=self._name), self)
        self.target_table = self._target.table
        await self._open_source()
        target, info = self._target, self.source.info
        await target.meet(info)
        if self.target_table and is_in_place(info, self.target_table):
            from dynaferry.commands.edit.target import EditedTable

            target = self._target = EditedTable.of(target)

        shape = await inferred_shape(self.source, spec.shape, target.declared_keys, self.reporter)
        self.encoding = await target.plan(Survey.of(self, self._resumes()), shape)
        editor = Encoder(self.encoding).editor
        self._repeatable = editor.repeatable if editor else self.encoding.mode.repeatable
        self.phase = "Updating" if editor else "Copying"
        if spec.write.mode == "delete":
            self.phase = "Deleting"
        if self._increment and target.table:
            self._increment.check(info, target.table, self._repeatable)
        if target.missing:
            # A refusal should come before the target is created.
            self._refuse_unused_option()
            if not (self._repeatable or spec.job.dry_run):
                refuse_unless_state_lasts(spec)
            rejects_target(self, target.short_name)
            self._check_first_records()

    async def check(self) -> None:
        spec, target = self.spec, self._target
        for limit in planned_limits(self, target.table, target.missing):
            limit.allowance()
        if target.missing or (self.encoding.edit and not spec.edits):
            return
        identity = completed_identity(await self._identity(), spec)
        if not continues(identity, spec.job):
            self._refuse_unused_option()
            refuse_second_run(spec, identity)
            if not (self._repeatable or spec.job.dry_run):
                refuse_unless_state_lasts(spec)
            await target.check()
            self._check_first_records()

    async def dry_run(self) -> Summary:
        from dynaferry.engine.runner.dry_run import dry_run

        target = self._target
        if not self._resumes():
            await target.check()
        if not target.missing:
            rejects_target(self, target.short_name)
            self._check_first_records()
            if not self._repeatable:
                refuse_second_run(self.spec, await self._identity())
        summary = await dry_run(self, target.table, new=target.missing)
        await target.preview(summary)
        return summary

    async def identify(self) -> JobIdentity:
        self._checked_first_records = self._target.missing
        await self._target.create()
        self.target_table = self._target.table
        identity = await self._identity()
        if not (self.spec.job.restart or identity.unresumable):
            refuse_unless_resumable(
                JobFiles(identity.id),
                self.source.info.name,
                self.encoding.mode,
                repeatable=self._repeatable,
                edits=identity.edits,
            )
        return identity

    def review(self, earlier: JobState) -> Job:
        options, record = self.spec.job, earlier.record
        if not record.started:
            self._refuse_unused_option()
        # Output to a pipe cannot be continued, so an unfinished run does not block a new one.
        if self._target.identity.location is None and not options.resume:
            options = replace(options, restart=True)
        if self._output_stays_here:
            earlier.claim.keep_only_record()
            if record.started and not options.restart:
                self.reporter.note(f"An earlier run did not finish {self._target}. Starting again.")
                options = replace(options, resume=False, restart=True)
        if (options.restart or not record.started) and not self._checked_first_records:
            self._check_first_records()
        self._target.review(record)
        return options

    async def claim(self) -> None:
        self.keep_mask_key()
        self.state.record.pattern = self._pattern
        self.state.record.target = without_password(self._name)
        self.state.save()
        prepare_to_resume(self.state, self.source.info.name, self.encoding.mode, self.reporter)
        target = self._target
        if self._increment and target.table:
            self._increment.claim(target.table)
        self.use_sink(await target.open(self.state, self.encoding), target.short_name)
        target.use_totals(self.checkpointer)
        await self._keep_first_view()
        if self.spec.read.via_export:
            self.source = await exported_source(self, self.state, self.source, self._request)
        if self.spec.verify and target.table and self.spec.write.mode == "delete":
            self._comparer = DeletedKeysCheck(
                source=self.source,
                plan=self.encoding,
                target=target.table,
                pace=self.spec.pace,
                reporter=self.reporter,
            )
        elif self.spec.verify:
            from dynaferry.commands.verify.comparer import Comparer

            self._comparer = Comparer(
                source=self.source,
                plan=self.encoding,
                target=target.side(),
                check=Check(one_way=True),
                pace=self.spec.pace,
                runtime=self.runtime,
                reporter=self.reporter,
            )

    def limits(self) -> list[TableLimit]:
        created = self.state.record.created_target
        checks = self._comparer.limits(ours=created) if self._comparer else []
        return [*self._target.limits(self.source.info), *self.read_limits(), *checks]

    async def run_transfer(self, transfer: Transfer) -> None:
        await self._target.prepare(transfer)
        if self._increment:
            transfer.after_writing = self._increment.note_written
        await transfer.run()

    async def commit(self) -> None:
        await self.source.confirm()
        await self._target.commit(self.sink, self.checkpointer)
        if self._target.table:
            stop_if_keys_changed(self.state, str(self._target))
        counts = self.checkpointer.counts
        if not (self.state.rerun or self.sink.touched or counts.written or counts.deleted):
            # The job has applied nothing, so it may run again.
            self.state.record.signatures = []

    async def result(self, limits: JobLimits) -> Summary:
        summary, increment = self.summary(), self._increment
        await self._target.report(summary)
        if self._comparer and (increment is None or increment.narrow(self.source)):
            self.state.publish(phase="Verifying", progress=None)
            summary.comparison = await self._comparer.run_apart(self.state, limits)
        if increment and self._target.table:
            limit = self.encoding.shape.limit
            cut = limit is not None and self.checkpointer.shaped >= limit
            increment.finish(summary, self._target.table, cut)
        return summary

    def how_far(self) -> str:
        if self.state.record.committed or not self.has_sink:
            return super().how_far()
        return f"{super().how_far()} {self._target.state_after_failure()}".rstrip()

    async def _open_source(self) -> None:
        spec, target = self.spec, self._target
        if target.table:
            await refuse_read_of_target(spec.source, target.table, self.runtime)
        increment = None
        if spec.target_address.is_table and (spec.read.incremental or spec.diff_file):
            from dynaferry.commands.copy.increments import IncrementalLoad

            increment = IncrementalLoad(self, target.table)
        self._request = replace(
            source_request(spec, target.key_names, target.declared_keys),
            increment=increment,
            final_state=not target.abilities.deletes,
        )
        options = target.options | target.abilities.options
        self._request = target.adapt(self._request)
        self.source = await open_checked_source(self, self._request, options, str(target))
        self._increment = increment if increment and increment.used else None

    async def _keep_first_view(self) -> None:
        """Read a source that keeps growing as the job's first run did."""
        view = self.source.info.identity.view
        if view and (first := self.state.of_first_run("view", view, Any)) != view:
            opening = open_source(replace(self._request, view=first), self.runtime, self.reporter)
            self.source = await self.resources.enter_async_context(opening)

    async def _identity(self) -> JobIdentity:
        spec = self.spec
        identity = await self._identity_with(spec)
        if spec.read.at and spec.job.resume and not is_stopped_with_same_input(identity):
            # A restore that began without --at needs it once the folder has a newer backup.
            begun = await self._identity_with(replace(spec, read=replace(spec.read, at=None)))
            if is_stopped_with_same_input(begun):
                return begun
        return identity

    async def _identity_with(self, spec: JobSpec) -> JobIdentity:
        return await identity_of_copy(
            spec,
            self.source,
            self._target,
            repeatable=self._repeatable,
            edits=self.encoding.edit is not None,
            incremental=self._increment is not None,
        )

    @property
    def _output_stays_here(self) -> bool:
        """Whether the job may go on elsewhere, where what it has written here would be missing."""
        return current_store().portable and self._target.address.kind in ("local", "pipe")

    def _resumes(self) -> bool:
        if self._target.missing or not self.spec.job.resume:
            return False
        location = self._target.identity.location
        return has_resumable_job(digest_of("copy", self.source.info.identity.location, location))

    def _refuse_unused_option(self) -> None:
        if self.refusal_unless_resumed:
            raise DynaferryError(self.refusal_unless_resumed, code="usage")

    def _check_first_records(self) -> None:
        check_first_records(self.source.info, self.encoding, self.spec.job, self.reporter)
