"""The steps of a job of many tables."""

import asyncio
import os
import time
from dataclasses import replace
from typing import Any

from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import non_defaults
from dynaferry.base.reporting import Progress
from dynaferry.base.wording import counted
from dynaferry.commands.edit.in_place import confirm_delete
from dynaferry.commands.multi_table.checks import refuse_writing_among_sources
from dynaferry.commands.multi_table.extra_tables import extra_tables
from dynaferry.commands.multi_table.pairs import Member, checked_target, find_sources
from dynaferry.commands.multi_table.plans import TablesPlan
from dynaferry.commands.multi_table.scheduling import PART_SLOTS, run_weighted, weight_of
from dynaferry.commands.multi_table.totals import (
    take_unmatched,
    take_values_not_found,
    total_comparison,
    total_summary,
)
from dynaferry.connectors.exports.runs import write_run
from dynaferry.connectors.files.content import file_digest
from dynaferry.connectors.files.listing import MissingFilesError, some_paths
from dynaferry.engine.pipeline.transfer import TICK_SECONDS
from dynaferry.engine.runner.claims import continues, how_to_restart, with_id_of_earlier_run
from dynaferry.engine.runner.copy_names import check_keep, dated, deciding_options
from dynaferry.engine.runner.steps import Steps
from dynaferry.engine.runner.tally import count_finished_table
from dynaferry.engine.targets.retention import keep_newest
from dynaferry.model.results import Comparison, Summary, TableResult
from dynaferry.model.writes import Counts
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    table_address,
)
from dynaferry.spec.identity import JobIdentity, digest_of, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobState, temporary_id
from dynaferry.state.records import Checkpoint

_TICKS_BETWEEN_NOTES = 4


class MultiTableJob(Steps[Summary | Comparison]):
    """Runs the command for each table. A failed table does not stop the others.

    If a table fails, the error's `result` holds the results of all the tables.
    """

    _plan: TablesPlan | None = None

    @classmethod
    async def content_now(cls, spec: JobSpec, runtime: Runtime, keys: list[str]) -> str | None:
        if spec.source_address.is_table:
            return None
        try:
            sources = await find_sources(spec, runtime)
        except MissingFilesError:
            return None
        store = runtime.store(spec.source, spec.source_connection)

        def content_of(member: Member) -> object:
            file = store.find(member.source) if member.source and member.version else None
            return [member.name, file_digest(store, file, False) if file else member.as_of]

        return digest_of(await asyncio.to_thread(lambda: list(map(content_of, sources.members))))

    async def plan(self) -> None:
        self._started = time.monotonic()
        spec = self._whole = replace(self.spec, target=checked_target(self.spec))
        check_keep(spec)
        sources = self._sources = await find_sources(spec, self.runtime)
        if sources.kind == "files":
            refuse_writing_among_sources(spec, sources.location, self.runtime)
        self._identity = with_id_of_earlier_run(await self._make_identity(), spec.run_name)
        # The tables are checked before the claim, at which --restart forgets what is done.
        if not continues(self._identity, spec.job):
            await self._make_plan(None)
        self._extra: list[str] = []
        if spec.command == "verify":
            self._extra = await extra_tables(spec, sources, self.runtime)

    async def dry_run(self) -> Summary | Comparison:
        await self._run_tables(None)
        return await self._conclude()

    async def identify(self) -> JobIdentity:
        if self.spec.command == "delete":
            members = self._sources.members
            tables = f"{counted(len(members), 'table')} ({', '.join(m.name for m in members)})"
            await confirm_delete(self.spec, tables, str(members[0].arn), self.reporter)
        return self._identity

    async def claim(self) -> None:
        if self.state.resumed or self._plan is None:
            await self._make_plan(self.state)
        else:
            self.state.forget_parts()
        plan = self._planned
        plan.save(self.state)
        for table in plan.tables.values():
            if isinstance(table.outcome.result, Summary):
                count_finished_table(table.outcome.result)
        arns = [table.member.arn for table in plan.tables.values() if table.member.arn]
        backs_up = self._whole.target_address.is_folder and self.spec.format.to_format != "parquet"
        if self.spec.command == "copy" and backs_up and arns:
            folder = plan.target[: plan.target.partition("*")[0].rfind("/") + 1]
            store = self.runtime.store(plan.target, self.spec.target_connection)
            source = digest_of(self._sources.location, self.spec.read.table)
            await asyncio.to_thread(write_run, store, folder, source, plan.began, arns)

    async def move(self, limits: JobLimits) -> None:
        await self._run_tables(self.state)

    async def result(self, limits: JobLimits) -> Summary | Comparison:
        return await self._conclude()

    def finish(self) -> bool:
        # This removes the state left by tables that were done again, or that were killed before
        # they could remove it.
        self.state.forget_parts()
        return True

    @property
    def touched(self) -> bool:
        tables = self._plan.tables.values() if self._plan else ()
        return self.state.resumed or any(table.touched for table in tables)

    def how_far(self) -> str:
        return f"{self._done}."

    def how_to_go_on(self) -> str:
        if self.spec.command == "verify":
            return "Run it again for the rest."
        restart = how_to_restart(self._identity.repeats_updates)
        return f"Run the same command with --resume for the rest. {restart}"

    @property
    def _planned(self) -> TablesPlan:
        assert self._plan is not None
        return self._plan

    @property
    def _done(self) -> str:
        tables = self._plan.tables.values() if self._plan else ()
        done = sum(table.outcome.result is not None for table in tables)
        return f"{done:,} of {len(tables):,} tables done"

    async def _make_plan(self, state: JobState | None) -> None:
        id, runtime = self._identity.id, self.runtime
        self._plan = TablesPlan(id, self._whole, self._sources, state, runtime, self.reporter)
        await self._plan.check()

    async def _make_identity(self) -> JobIdentity:
        spec, target = self._whole, self._whole.target
        title = f"{spec.command} {spec.source}{'' if spec.edits else f' {target}'}"
        if spec.command == "verify":
            return JobIdentity(id=temporary_id(), title=title)
        if spec.target_address.is_table:
            example = dated(spec.target_address, 0).replace("*", "table")
            client = await self.runtime.client(table_address(example, spec.target_connection))
            destination = [client.region, target]
        else:
            destination = [self.runtime.store(target, spec.target_connection).absolute(target)]
        both = digest_of("many", self._sources.location, destination)
        # Only these settings show which account the target is in, as it may have no table yet.
        reach = [
            [one.profile or os.environ.get("AWS_PROFILE"), one.role_arn, one.endpoint_url]
            for one in (spec.source_connection, spec.target_connection)
        ]
        options = [
            deciding_options(spec),
            non_defaults(replace(spec.read, segments=None)),
            non_defaults(replace(spec.format, overwrite=False, keep=None)),
            spec.verify,
        ]
        return JobIdentity(
            id=digest_of(both, reach, options),
            title=title,
            ends=both,
            fingerprint=shape_identity(spec.shape)[1],
            repeats_updates=spec.write.update_expression is not None or spec.command == "update",
        )

    async def _run_tables(self, state: JobState | None) -> None:
        plan = self._planned
        running = plan.reports.running

        async def run(name: str) -> None:
            table = plan.tables[name]
            running[name] = Progress("Starting", 0)
            self.runtime.jobs = len(running)
            reporter, creates = plan.reports.of(table.outcome), plan.checked[name].creates
            await table.run(plan.spec_of(table), self.runtime, reporter, creates)
            del running[name]
            self.runtime.jobs = max(1, len(running))

        async def keep_reporting() -> None:
            while True:
                for _ in range(_TICKS_BETWEEN_NOTES):
                    self._publish(state)
                    await asyncio.sleep(TICK_SECONDS)
                plan.reports.release()

        plan.show()
        # Worker processes use every core for one table, so tables then run one at a time.
        alone = self.spec.pace.has_workers
        weights = {
            name: PART_SLOTS if alone else weight_of(one) for name, one in plan.checked.items()
        }
        try:
            await alongside(run_weighted(weights, run), keep_reporting())
        finally:
            plan.reports.release()
            self._publish(state)
        if any(table.outcome.error for table in plan.tables.values()):
            await self._conclude()

    async def _conclude(self) -> Summary | Comparison:
        """Return the totals. If a table has failed, raise an error that holds them."""
        outcomes = [table.outcome for table in self._planned.tables.values()]
        total = self._total(outcomes)
        total.files_passed_over += self._sources.files_ignored
        total.tables_passed_over += self._sources.tables_ignored
        if self.spec.shape.lists:
            take_values_not_found(outcomes, self.spec.shape.lists, total)
        total.unmatched = take_unmatched(outcomes, self._planned.unseen_paths)
        try:
            if isinstance(total, Summary) and not total.unmatched:
                await self._remove_older_backups(total)
            if failed := [outcome.name for outcome in outcomes if outcome.error]:
                raise DynaferryError(f"Failed: {some_paths(failed)}.")
        except DynaferryError as error:
            error.result = total
            raise
        return total

    def _total(self, outcomes: list[TableResult[Any]]) -> Summary | Comparison:
        if self.spec.command != "verify":
            summary = total_summary(outcomes, time.monotonic() - self._started)
            summary.in_place = self.spec.edits
            summary.age = None if self.spec.job.dry_run else self.state.age
            return summary
        # A folder keeps the backups of tables that are long gone.
        in_folder = self._sources.kind == "tables" and not self._whole.target_address.is_table
        if self._extra and (self.spec.check.one_way or in_folder):
            self.reporter.note(f"Ignored what only the target has: {some_paths(self._extra)}.")
            return replace(total_comparison(outcomes), tables_passed_over=list(self._extra))
        problem = "Only the target has it."
        extra = [
            TableResult[Any](name=n, source="", target=n, problem=problem) for n in self._extra
        ]
        return total_comparison(outcomes + extra)

    async def _remove_older_backups(self, total: Summary) -> None:
        keep, new = self.spec.format.keep, dict[str, list[str]]()
        for table in total.tables if keep else ():
            if table.ok and table.result and table.result.backup:
                new.setdefault(table.target, []).append(table.result.backup)
        for target, backups in new.items():
            store = self.runtime.store(target, self.spec.target_connection)
            await keep_newest(store, target, backups, keep or 0, total, self.reporter)

    def _publish(self, state: JobState | None) -> None:
        tables, running = self._planned.tables.values(), dict(self._planned.reports.running)
        done = [table.outcome.result for table in tables if table.outcome.result]
        read = sum(
            one.read if isinstance(one, Summary) else one.same + one.different + one.missing
            for one in done
        )
        read += sum(progress.records for progress in running.values())
        fraction = (len(done) + sum(one.fraction or 0 for one in running.values())) / len(tables)
        self.reporter.progress(Progress(self._done, read, min(1.0, fraction), tables=running))
        if state is None:
            return
        controls = state.controls()
        for files in filter(None, (table.files for table in tables if controls)):
            if any(files.controls().get(name) != value for name, value in controls.items()):
                files.send_controls(controls)
        if read != state.checkpoint().counts.read:
            state.save_checkpoint(Checkpoint(counts=Counts(read=read)), {}, ())
        paused = bool(controls.get("paused"))
        state.publish(phase=self._done, progress=fraction, read=read, paused=paused)
