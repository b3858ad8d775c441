"""A folder of backups, on this machine or on S3, as a target."""

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Shape
from dynaferry.connectors.exports.sink import BackupSink
from dynaferry.connectors.sink import Sink
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.targets.backup_details import options_digest, shaped_definition, source_digest
from dynaferry.engine.targets.paths import PathTarget
from dynaferry.engine.targets.retention import TRANSIENT_KEEP, keep_newest
from dynaferry.formats.manifests import STARTED, Details
from dynaferry.model.results import Summary
from dynaferry.state.checkpointer import Checkpointer


class BackupTarget(PathTarget):
    """A folder to which each job adds one backup, in the layout of DynamoDB's own export."""

    options = frozenset({"keep"})

    def check_format(self) -> None:
        if self.format not in ("jsonl", "ion") or self.job.spec.format.plain:
            raise DynaferryError(
                "A folder holds a backup in DynamoDB JSON or Ion, or Parquet. For another format, "
                f"name a file in {self}."
            )

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        if self.job.spec.format.keep and survey.source.info.identity.transient:
            raise DynaferryError(TRANSIENT_KEEP)
        return await super().plan(survey, shape)

    async def check(self) -> None:
        await self.check_writable(self.path + STARTED)

    async def open_sink(self) -> Sink:
        await self.check()
        source, spec = self.source, self.job.spec
        details = Details(
            source=source_digest(source),
            definition=await shaped_definition(source, self.shape),
            table_arn=source.origin.table_arn,
            options=options_digest(source, spec.read, spec.shape),
        )
        self._sink = BackupSink(self.store, self.format, self.output, self.state, details)
        return self._sink

    async def commit(self, sink: Sink, totals: Checkpointer) -> None:
        self._sink.as_of, self._sink.details.scope = self.source.origin.as_of, self.scope(totals)
        await super().commit(sink, totals)

    async def report(self, summary: Summary) -> None:
        await super().report(summary)
        spec, reporter = self.job.spec, self.job.reporter
        summary.backup = f"{self._sink.folder}/"
        # A job of many tables removes the older backups once, for all of its tables.
        keep = None if spec.parent else spec.format.keep
        if keep and summary.ok:
            await keep_newest(self.store, self.path, [summary.backup], keep, summary, reporter)
        elif keep:
            reporter.note("The backup is not whole, so --keep removes nothing.")

    def state_after_failure(self) -> str:
        return "The backup has no manifest yet."
