"""The behaviour shared by the targets that are written in a file format."""

import asyncio
from abc import abstractmethod
from functools import partial

from dynaferry.base.catalog import FORMATS
from dynaferry.base.options import Shape
from dynaferry.base.reporting import Progress
from dynaferry.connectors.files.hive import names_above
from dynaferry.connectors.files.neighbours import neighbours_of
from dynaferry.connectors.sink import Sink
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.backup_details import backup_scope
from dynaferry.engine.targets.contract import Target, TargetIdentity
from dynaferry.formats.manifests import Scope
from dynaferry.formats.registry import target_format, writer_for
from dynaferry.formats.writing import Output, leading_names
from dynaferry.model.results import Summary
from dynaferry.spec.addresses import Address
from dynaferry.spec.identity import digest_of, form_digest
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState


class PathTarget(Target):
    """The base of a file, a folder or a pipe as a target."""

    def __init__(self, address: Address, job: JobContext) -> None:
        super().__init__(address, job)
        self.path: str = address.given
        self.store = job.runtime.store(self.path, address.connection)
        self.format = target_format(self.path, job.spec.format.to_format)
        self.check_format()
        # Loading the writer shows a missing extra now, and not at the end of the job.
        writer_for(self.format)
        self.options |= {"to_format", *FORMATS[self.format].writer_options}
        if self.store.remote:
            self.options |= {"to_connection"}

    def check_format(self) -> None:
        """Refuse a format that this kind of target cannot hold."""

    @property
    def identity(self) -> TargetIdentity:
        location = self.store.absolute(self.path)
        return TargetIdentity(id=location, location=location, format=self.format)

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        self.source = survey.source.info
        return await super().plan(survey, shape)

    async def open(self, state: JobState, plan: Plan) -> Sink:
        source, spec, crew = self.source, self.job.spec, self.job.runtime.crew
        self.state, self.shape = state, plan.shape
        self.output = Output(
            name=self.path,
            format=spec.format,
            leading=leading_names(source.keys.names if source.keys else (), spec.shape.select),
            began=state.record.began or 0,
            table=source.origin.table_arn and digest_of(source.origin.table_arn),
            shape=form_digest(spec.shape),
            partitions=names_above(self.path),
            neighbours=partial(neighbours_of, self.store, self.path),
            spread=partial(crew.map, spec.pace.workers),
        )
        self.job.resources.enter_context(crew.kept())
        return await self.open_sink()

    @abstractmethod
    async def open_sink(self) -> Sink:
        """Do the rest of `open`, once `state` and `output` are set."""

    @property
    def may_have_written(self) -> bool:
        """Whether this job may have written what is at the path. The sink checks the content."""
        return self.state.record.output.file_begun or self.state.record.committed

    async def check_writable(self, path: str) -> None:
        if not self.job.spec.job.dry_run:
            await asyncio.to_thread(self.store.check_writable, path)

    async def prepare(self, transfer: Transfer) -> None:
        # With --via-export, the source that is read is not the one that was planned with.
        self.source = transfer.source.info

    def scope(self, totals: Checkpointer) -> Scope:
        return backup_scope(self.source, self.job.spec.read, self.shape, totals)

    async def commit(self, sink: Sink, totals: Checkpointer) -> None:
        self.job.reporter.progress(Progress(f"Writing {self}", totals.counts.read))
        self.output.partial = bool(self.scope(totals).partial)
        await sink.commit()
        record, output = self.state.record.output, self.output
        record.notes, record.athena_ddl = output.notes, output.athena_ddl
        record.formulas_guarded = output.formulas_guarded
        record.differing_columns = output.differing_columns

    async def report(self, summary: Summary) -> None:
        record = self.state.record.output
        for note in record.notes:
            self.job.reporter.note(note)
        summary.formulas_guarded, summary.athena_ddl = record.formulas_guarded, record.athena_ddl
        summary.differing_columns = record.differing_columns

    def state_after_failure(self) -> str:
        return f"{self} is as it was."
