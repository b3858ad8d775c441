"""Making a base, by scanning the table or by folding the log into an earlier base."""

import asyncio
import posixpath
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace

import msgspec

from dynaferry.aws.definitions import definition_of
from dynaferry.aws.storage.base import ExistsError
from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.base.options import Format, Pace, Read
from dynaferry.commands.continuous_backup.planning import BackupPlan
from dynaferry.commands.continuous_backup.recording import Recorder
from dynaferry.commands.continuous_backup.shaping import unshapeable
from dynaferry.commands.copy.via_export import STREAM_AGE_FOR_EXPORT, exported_source
from dynaferry.connectors.continuous.backup import ContinuousBackup, StoredBase
from dynaferry.connectors.continuous.restoring import restore_of
from dynaferry.connectors.dynamodb.source import open_table_source
from dynaferry.connectors.exports.chains import Chain
from dynaferry.connectors.exports.sink import BackupSink
from dynaferry.connectors.exports.source import ExportChain
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.capacity import raised_capacity
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.sources import read_limits
from dynaferry.engine.targets.backup_details import options_digest, source_digest
from dynaferry.engine.targets.planned_table import with_renames
from dynaferry.formats.backup_log.records import Base
from dynaferry.formats.manifests import Details
from dynaferry.formats.writing import Output
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState, locked_job, temporary_id
from dynaferry.state.local_store import machine_store


class _Scan(msgspec.Struct):
    """What a resumed scan must know of its start. The base's name and end are yet to be set."""

    base: Base
    began: float


@dataclass(kw_only=True)
class BaseMaker:
    """Adds bases to one span of a backup."""

    job: JobContext
    # A scan keeps its progress under this. It can be lost, and the scan then starts again.
    state: JobState
    plan: BackupPlan
    backup: ContinuousBackup
    recorder: Recorder

    async def details_now(self) -> Details:
        """Describe the table again, so that a restore creates it with its present indexes."""
        plan, shape = self.plan, self.job.spec.shape
        table = await self.job.runtime.table(plan.table.address)
        if table.id != self.recorder.writer.span.table_id:
            raise ChangedError(f"{table} has been re-created.")
        return Details(
            source=source_digest(plan.info),
            scope=self.recorder.writer.span.scope,
            definition=with_renames(await definition_of(table), shape),
            table_arn=table.arn,
            options=options_digest(plan.info, Read(), shape),
        )

    async def scan(self, after: int) -> int:
        """Make a base from the table that needs no segment up to `after`, and return its end."""
        with closing(self.state.child(f"scan-{self.plan.table.name}")) as state:
            scan = self._begin_or_resume(state, after)
            try:
                async with AsyncExitStack() as resources:
                    name = await self._scan(replace(self.job, resources=resources), state, scan)
                ended = int(self.recorder.latest_time() + self.recorder.settle)
                await self._record(msgspec.structs.replace(scan.base, backup=name, ended=ended))
            except DynaferryError as error:
                if error.error_code in ("input_changed", "too_many_rejects"):
                    state.clear()
                raise
            state.clear()
        return ended

    async def fold(self, base: StoredBase, last: int, details: Details) -> None:
        """Make a base from an earlier one and the segments up to `last`. The table is not read."""
        job, backup = self.job, self.backup
        span = (await asyncio.to_thread(backup.log.header, last)).span
        ended = max(base.record.ended, span.newest)
        restore = restore_of(backup, span, base, last=last, until=ended, at=None)
        chain = ExportChain(Chain(backup.folder, [restore.export], [], restore=restore))
        request = SourceRequest(address=job.spec.target_address, inspect=False)
        # Either the scan or the log may have shown that the transform leaves items out.
        if not details.scope.partial:
            details.scope = restore.export.details.scope
        with locked_job(temporary_id(), f"fold {backup}", machine_store()) as state:
            async with chain.open_source(request, job.runtime, job.reporter) as source:
                name = await self._write(
                    state, source, details, "Folding a base", Plan(ordered=False)
                )
        await self._record(
            Base(
                backup=name,
                span=span.id,
                first=last + 1,
                ended=ended,
                changes=span.changes,
                since=span.newest,
            )
        )

    def _begin_or_resume(self, state: JobState, after: int) -> _Scan:
        span, scan = self.recorder.writer.committed.span, state.document("scan", _Scan)
        if scan and scan.base.span == span.id and scan.base.first > after:
            state.rerun = True
            return scan
        state.clear()
        base = Base(
            backup="",
            span=span.id,
            first=span.last + 1,
            ended=0,
            changes=span.changes,
            since=span.newest,
        )
        state.save_document("scan", scan := _Scan(base, time.time()))
        state.record.started = True
        state.save()
        return scan

    async def _scan(self, job: JobContext, state: JobState, scan: _Scan) -> str:
        details, pace, limits = await self.details_now(), job.spec.pace, JobLimits()
        request = replace(self.plan.request, inspect=False)
        opening = open_table_source(request, job.runtime, job.reporter)
        source: Source = await job.resources.enter_async_context(opening)
        table, reads = source.info.table, read_limits(source, pace)
        assert table is not None
        if request.read.via_export:
            await asyncio.sleep(scan.began + STREAM_AGE_FOR_EXPORT - time.time())
            source = await exported_source(job, state, source, request)
        else:
            raising = raised_capacity([(table, "Read")], reads, pace, job.reporter)
            await job.resources.enter_async_context(raising)
            for sentence in limits.add_all(reads):
                job.reporter.note(sentence)
        name = await self._write(
            state, source, details, "Scanning", self.plan.encoding, pace, limits
        )
        await table.confirm()
        return name

    async def _write(
        self,
        state: JobState,
        source: Source,
        details: Details,
        phase: str,
        plan: Plan,
        pace: Pace = Pace(),
        limits: JobLimits | None = None,
    ) -> str:
        """Write the source as an ordinary backup, and return the name of its folder."""
        output = Output(name=f"{self.backup.folder}/bases/", format=Format())
        async with AsyncExitStack() as stack:
            sink = BackupSink(self.backup.store, "jsonl", output, state, details)
            stack.push_async_callback(sink.close)
            totals = stack.enter_context(closing(Checkpointer(state, max_rejects=0)))
            if state.rerun:
                await sink.recover(state.last_seen)
            rejects: list[DynaferryError] = []
            transfer = Transfer(
                source=source,
                plan=plan,
                sink=sink,
                job=state,
                checkpointer=totals,
                limits=limits or JobLimits(),
                runtime=self.job.runtime,
                reporter=self.job.reporter,
                phase=phase,
                pace=pace,
                after_writing=lambda writes: rejects.extend(self._rejects_in(writes)),
            )
            try:
                await transfer.run()
            except DynaferryError as error:
                raise rejects[0] if rejects else error from None
            await source.confirm()
            if totals.counts.skipped and not details.scope.partial:
                details.scope = msgspec.structs.replace(details.scope, partial=("skipped records",))
            sink.as_of = source.info.origin.as_of
            state.claim.flush_before_writes()
            await sink.commit()
        return posixpath.basename(sink.folder)

    def _rejects_in(self, writes: WriteBatch) -> Iterator[DynaferryError]:
        for index, reason in writes.rejected.items():
            (item,) = writes.batch.slice(index, index + 1).cells()
            yield unshapeable(self.plan.table, item, reason)

    async def _record(self, base: Base) -> None:
        path = self.backup.base_path(base.backup)

        def write() -> None:
            with self.backup.store.create(path, "base", replace=False) as file:
                file.write(msgspec.json.format(msgspec.json.encode(base)))

        try:
            await asyncio.to_thread(write)
        except ExistsError:
            raise ChangedError(f"Another process has written {path} in the meantime.") from None
