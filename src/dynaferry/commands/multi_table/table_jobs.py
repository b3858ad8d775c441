"""One table's job within a multi-table job, and the record that the parent keeps of it."""

import asyncio
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import MissingTableError, describe_without_ttl
from dynaferry.base.errors import AbandonedError, RefusedError, explain
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.commands.multi_table.checks import steps_of
from dynaferry.commands.multi_table.pairs import Member, target_of
from dynaferry.engine.runner.named_runs import used_tables
from dynaferry.engine.runner.run import run_steps
from dynaferry.engine.runner.steps import Steps
from dynaferry.formats import manifests
from dynaferry.model.results import Summary, TableResult
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    table_address,
)
from dynaferry.spec.job import JobSpec, ParentJob
from dynaferry.state.jobs import JobFiles, JobState


class _Record(msgspec.Struct, kw_only=True):
    # These identify the source and the target as they were when the job was claimed, so that a
    # replacement is noticed.
    ends: tuple[str | None, str | None] | None = None
    summary: Summary | None = None


class TableJob:
    """Runs one table's job, and keeps what a resume needs in the `state` of the whole job."""

    def __init__(self, member: Member, target: str, state: JobState | None) -> None:
        self.member, self.state = member, state
        self._record = (state and state.document(self._document, _Record)) or _Record()
        done = self._record.summary
        self.outcome: TableResult[Any] = TableResult(
            name=member.name,
            source=member.source or "",
            target=target_of(member, target),
            result=done,
            as_of=member.as_of,
            problem=None if done and member.source is None else member.problem,
        )
        self.touched = self._record.ends is not None
        # This is set while the table's job runs.
        self.files: JobFiles | None = None

    @property
    def is_due(self) -> bool:
        return self.member.source is not None and not (self.outcome.result or self.outcome.error)

    def spec(self, whole: JobSpec, parent: ParentJob, of_backups: bool) -> JobSpec:
        """Derive this table's spec from that of the whole job."""
        member, read, job = self.member, whole.read, whole.job
        if whole.command == "verify" and "*" not in whole.target:
            # The target is a folder of backups, so the table must be named.
            read = replace(read, table=member.name)
        elif of_backups:
            read = replace(read, table=None, at=None)
        target = self.outcome.target
        return replace(
            whole,
            source=member.source,
            # The date has been filled in already, so any % that remains is literal.
            target=target.replace("%", "%%") if whole.command == "copy" else target,
            read=read,
            job=replace(job, rejects=self._own(job.rejects), undo_log=self._own(job.undo_log)),
            check=replace(whole.check, diff=self._own(whole.check.diff)),
            parent=replace(parent, chain=member.chain),
        )

    async def replaced_side(self, spec: JobSpec, runtime: Runtime) -> str | None:
        """Return "source" or "target" if that has been replaced since an earlier run."""
        if self._record.ends is None:
            return None
        (source, target), member = self._record.ends, self.member
        now = member.version
        if member.source and spec.source_address.is_table:
            now = await _table_id(member.source, spec.source_connection, runtime)
        elif self.state and self.state.record.run and self.state.record.run.content:
            # A named run has already been checked for the same content, so file times do not
            # matter.
            now = source
        if member.source and now != source:
            return "source"
        if spec.target_address.is_table:
            now = await _table_id(self.outcome.target, spec.target_connection, runtime)
            return None if now == target else "target"
        return None if await self._file_remains(spec.target_connection, runtime) else "target"

    def start_over(self) -> None:
        self._record, self.outcome.result = _Record(), None
        self._save()

    async def run(self, spec: JobSpec, runtime: Runtime, reporter: Reporter, creates: bool) -> None:
        touched_before = self.touched = self.touched or creates
        try:
            self.outcome.result = await run_steps(steps_of(spec), spec, runtime, reporter, self)
        except AbandonedError:
            raise
        except Exception as error:
            self.outcome.error = explain(error)
            if isinstance(error, RefusedError):
                self.touched = touched_before
        finally:
            self.files = None

    def claimed(self, steps: Steps[Any]) -> None:
        self.files = steps.state
        self.touched |= steps.spec.writes
        source, target = steps.source.info.table, steps.target_table
        pinned = source.id if source else self.member.version, target.id if target else None
        if self._record.ends != pinned:
            self._record.ends = pinned
            self._save()
        if self.state and (run := self.state.record.run):
            run.tables += [used for used in used_tables(steps) if used not in run.tables]
            self.state.save()

    def finished(self, steps: Steps[Any], result: Any) -> None:
        if isinstance(result, Summary):
            self._record.summary = result
            self._save()

    @property
    def _document(self) -> str:
        return f"table {self.member.name}"

    def _save(self) -> None:
        if self.state and not self.state.temporary:
            self.state.save_document(self._document, self._record)

    def _own(self, path: str | None) -> str | None:
        return path and target_of(self.member, path)

    async def _file_remains(self, connection: Connection, runtime: Runtime) -> bool:
        summary, path = self._record.summary, self.outcome.target
        if summary is None:
            return True
        if summary.backup:
            # The path is rebuilt, because this run may have another working folder.
            summary.backup = f"{path}{manifests.ROOT}/{PurePosixPath(summary.backup).name}/"
            path = summary.backup + manifests.SUMMARY
        try:
            return await asyncio.to_thread(runtime.store(path, connection).find, path) is not None
        except AwsError as error:
            # A backup needs only permission to write, so a denied read is not an error.
            if error.denied and summary.backup:
                return True
            raise


async def _table_id(url: str, connection: Connection, runtime: Runtime) -> str | None:
    address = table_address(url, connection)
    try:
        return (await describe_without_ttl(await runtime.client(address), address.reference)).id
    except MissingTableError:
        return None
