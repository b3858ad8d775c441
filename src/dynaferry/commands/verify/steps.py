"""The steps of `verify`: comparing a source with a target, and repairing the target if asked."""

import asyncio
import shutil
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Check, Read, Write
from dynaferry.base.reporting import Reporter
from dynaferry.base.scratch import scratch_file
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.commands.verify.deletion import check_source_is_whole
from dynaferry.commands.verify.file_target import check_types, target_plan
from dynaferry.commands.verify.key_choice import check_given_key, choose_keys
from dynaferry.commands.verify.opening import open_source_and_target, places_of
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.files.sink import refuse_existing
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.first_rejects import check_first_records
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.runner.rejects import claimed_rejects, rejects_target, would_be_read
from dynaferry.engine.runner.sources import (
    inferred_shape,
    open_checked_source,
    read_limits,
    source_request,
)
from dynaferry.engine.runner.steps import Steps
from dynaferry.engine.runner.undo_logs import check_undo_log, open_undo_log
from dynaferry.engine.targets.sides import FileTarget, TableSide, TargetSide
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.keys import KeySchema
from dynaferry.model.results import Comparison
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.spec.addresses import (
    Address,
    could_name_table,
)
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.spec.values import given_keys
from dynaferry.state.jobs import JobState, locked_job, temporary_id
from dynaferry.state.locks import only_writer_of
from dynaferry.state.rejects_file import RejectsTarget


class Verify(Steps[Comparison]):
    """Compares a source with a target. It is never resumed, as running it again does the same."""

    # This is set if the target is files or a backup, and so is read as a source is.
    target_info: SourceInfo | None = None
    _database_name: str | None = None
    how_to_start_over = "Run it again."

    async def plan(self) -> None:
        spec = self.spec
        target: TargetSide | FileTarget
        if spec.target_address.is_table:
            plan, target = await self._plan_for_table()
        elif spec.target_address.kind == "database":
            plan, target = await self._plan_for_database()
        else:
            plan, target = await self._plan_for_files()
        _check_source_for_repair(self.source.info, plan, spec.check)
        check_first_records(self.source.info, plan, spec.job, self.reporter)
        check_undo_log(self)
        self._rejects = rejects_target(self, self._rejects_name)
        if spec.check.diff:
            self._diff_store = self.runtime.store(spec.check.diff, spec.target_connection)
            await asyncio.to_thread(self._reserve_diff, spec.check.diff)
        self._comparer = Comparer(
            source=self.source,
            plan=plan,
            target=target,
            check=spec.check,
            pace=spec.pace,
            runtime=self.runtime,
            reporter=self.reporter,
            max_deletes=spec.job.max_deletes,
            dry_run=spec.job.dry_run,
        )

    async def _plan_for_table(self) -> tuple[Plan, TargetSide]:
        spec = self.spec
        if Path(spec.target).exists():
            self.reporter.note(
                f"{spec.target} is taken as a table. For the file or folder of that name, write "
                f"./{spec.target}"
            )
        address = spec.target_address.table()
        self.target_table = table = await self.runtime.table(address)
        check_given_key(spec.check, table.keys, str(table))
        uses = {"key", "sort_key", "to_connection", "max_rcu", "raise_rcu", "delete_where"}
        if spec.check.repair:
            uses |= {"max_wcu", "raise_wcu", "undo_log", "max_deletes"}
        request = source_request(spec, table.keys.names, table.keys)
        self.source = source = await open_checked_source(self, request, uses)
        _refuse_same_table(source.info, table)
        shape = await inferred_shape(source, spec.shape, table.keys, self.reporter)
        plan = await Survey.of(self).plan(shape, Write(), table.keys, str(table))
        return plan, TableSide(TableSource(table, Read(), self.reporter, spec.pace.workers_asked))

    async def _plan_for_database(self) -> tuple[Plan, TargetSide]:
        from dynaferry.commands.verify.held_syncs import refuse_against_sync
        from dynaferry.engine.targets.database import DatabaseTarget

        spec = self.spec
        target = DatabaseTarget(spec.target_address, self)
        uses = {"key", "sort_key", "to_table", "entity", "column", "delete_where", "max_deletes"}
        if Address.parse(spec.check.diff).kind == "s3":
            uses.add("to_connection")
        request = source_request(spec, [name for name, _ in given_keys(spec.check)])
        self.source = source = await open_checked_source(self, request, uses)
        await target.meet(source.info)
        shape = await inferred_shape(source, spec.shape, None, self.reporter)
        plan = await target.plan(Survey.of(self), shape)
        check_given_key(spec.check, target.layout.keys, str(target))
        self._database_name = target.short_name
        side = target.side()
        if spec.check.repair:
            side.check_jobs = partial(refuse_against_sync, spec, source.info, target)
            side.check_jobs(target.found.jobs)
        return plan, side

    async def _plan_for_files(self) -> tuple[Plan, FileTarget]:
        spec = self.spec
        self.source, files = await open_source_and_target(self)
        ours, theirs = self.source.info, files.info
        self.target_info = theirs
        keys = choose_keys(ours, theirs, spec.shape, spec.check)
        shape = await inferred_shape(self.source, spec.shape, keys, self.reporter)
        target = FileTarget(files, target_plan(theirs, shape, keys))
        # The matching counts every key that is repeated.
        write = Write(allow_collisions=True)
        plan = await Survey.of(self).plan(shape, write, keys, theirs.name)
        check_types(ours, plan, target, spec.check)
        check_first_records(theirs, target.plan, spec.job, self.reporter)
        _check_rejects(spec.job.rejects, theirs)
        for info in (ours, theirs):
            _note_scope(info, self.reporter)
        self._keys = keys
        return plan, target

    @property
    def _rejects_name(self) -> str:
        if self.target_table:
            return self.target_table.name
        if self._database_name:
            return self._database_name
        stem = PurePosixPath(self.spec.target).name.partition(".")[0]
        return stem if could_name_table(stem) else "verify"

    async def dry_run(self) -> Comparison:
        limits, identity = JobLimits(), await self.identify()
        for sentence in limits.add_all(self.limits()):
            self.reporter.note(sentence)
        with locked_job(identity.id, identity.title) as job:
            await self._compare(job, limits, rejects=None)
        return self._comparer.result

    async def identify(self) -> JobIdentity:
        target = self.target_table or self.spec.target_address
        return JobIdentity(id=temporary_id(), title=f"verify {self.source.info.name} {target}")

    async def claim(self) -> None:
        self._undo_log = (
            await open_undo_log(self, self.state, self.target_table) if self.target_table else None
        )

    def capacity(self) -> list[tuple[Table, Kind]]:
        uses: list[tuple[Table | None, Kind]] = [
            (self.source.info.table, "Read"),
            (self.target_table, "Read"),
            (self.target_table, "Write"),
        ]
        return [(table, kind) for table, kind in uses if table]

    def limits(self) -> list[TableLimit]:
        return [*read_limits(self.source, self.spec.pace), *self._comparer.limits()]

    async def move(self, limits: JobLimits) -> None:
        with claimed_rejects(self, self._rejects_name, self.state) as rejects:
            await self._compare(self.state, limits, rejects, self._undo_log)

    async def commit(self) -> None:
        if self._undo_log:
            await self._undo_log.finish()

    async def result(self, limits: JobLimits) -> Comparison:
        return self._comparer.result

    @property
    def touched(self) -> bool:
        return self._comparer.repairs is not None and self._comparer.repairs.touched

    def how_far(self) -> str:
        result = self._comparer.result
        written = result.repaired - result.deleted
        return f"At least {written:,} items were written, and {result.deleted:,} deleted."

    def how_to_go_on(self) -> str:
        return "Run it again for the rest."

    def _reserve_diff(self, path: str) -> None:
        store = self._diff_store
        diff = store.absolute(path)
        for role, info in (("source", self.source.info), ("target", self.target_info)):
            for place in places_of(info) if info else ():
                among = fnmatchcase(diff, place) or diff.startswith(place.rstrip("/") + "/")
                if diff == place or (among and store.find(path)):
                    raise DynaferryError(
                        f"--diff {path} would replace the {role}. Choose another name."
                    )
        if not self._rejects.is_given and diff.endswith(".rejects.jsonl"):
            raise DynaferryError(f"--diff {path} would replace the rejects. Choose another name.")
        self.resources.enter_context(only_writer_of(diff))
        refuse_existing(store, path, self.spec.format.overwrite)
        store.check_writable(path)

    def _publish_diff(self, diff: BinaryIO, path: str) -> None:
        diff.seek(0)
        with self._diff_store.create(path, digest_of(path), self.spec.format.overwrite) as file:
            shutil.copyfileobj(diff, file)

    async def _compare(
        self,
        job: JobState,
        limits: JobLimits,
        rejects: RejectsTarget | None,
        undo_log: UndoLog | None = None,
    ) -> None:
        path = self.spec.check.diff
        self._comparer.before_repairing = self.before_writing
        # The diff goes to a scratch file first, because writes to its store would hold up the event
        # loop.
        with scratch_file() if path else nullcontext() as diff:
            await self._comparer.run(
                job,
                limits,
                rejects=rejects,
                max_rejects=self.spec.job.max_rejects,
                diff=diff,
                undo_log=undo_log,
            )
            if path and diff:
                await asyncio.to_thread(self._publish_diff, diff, path)
        if self.target_info:
            _note_outcome(self._comparer.result, self._keys, self.reporter)


def _check_rejects(path: str | None, target: SourceInfo) -> None:
    if path and any(would_be_read(path, place) for place in places_of(target)):
        raise DynaferryError(
            f"--rejects {path} would be part of {target.name}. Choose a file outside it."
        )


def _note_scope(info: SourceInfo, reporter: Reporter) -> None:
    """Tell the user what could explain differences in this side, or limit what a match proves."""
    if info.table:
        return
    if info.coverage.partial:
        reporter.note(f"{info.name} holds only some of a table's items.")
    if info.coverage.projected:
        reporter.note(f"{info.name} holds only some of each item's attributes.")
    if info.coverage.shaped:
        reporter.note(
            f"The items of {info.name} were changed by {', '.join(info.coverage.shaped)}."
        )


def _note_outcome(result: Comparison, keys: KeySchema, reporter: Reporter) -> None:
    if result.collisions or result.target_collisions:
        reporter.note(
            f"The key {keys} is not unique, and only one record for each key was compared. Name "
            "a fuller key with --key and --sort-key, or remove the repeats."
        )
    if result.ok and not (result.same or result.ignored or result.expired):
        reporter.note("Neither side has any items to compare.")


def _refuse_same_table(info: SourceInfo, table: Table) -> None:
    if info.table and (info.table.id, info.table.arn) == (table.id, table.arn):
        raise DynaferryError(
            f"The source and the target are one table, {table.arn}, and comparing it with itself "
            "proves nothing. Name the other, or say where it is with --to-profile, --to-region "
            "or --to-endpoint-url."
        )


def _check_source_for_repair(info: SourceInfo, plan: Plan, check: Check) -> None:
    if check.repair and info.coverage.projected:
        raise DynaferryError(
            f"This reads only some of each item's attributes from {info.name}, so --repair would "
            "erase the others. Leave it out, or verify against whole items."
        )
    if check.delete_extra:
        check_source_is_whole(info, plan)
