"""A folder of Parquet files, on this machine or on S3, as a target."""

import asyncio
from functools import partial

from dynaferry.base.options import Shape
from dynaferry.connectors.parquet_folders.publishing import Folder, folder_at
from dynaferry.connectors.sink import Sink
from dynaferry.engine.checks.names import check_partitions
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.targets.paths import PathTarget
from dynaferry.state.jobs import JobState
from dynaferry.state.locks import only_writer_of


class ParquetFolderTarget(PathTarget):
    """A folder whose files have the same columns, and appear together."""

    options = frozenset({"partition_by", "overwrite"})

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        plan = await super().plan(survey, shape)
        partition_by = self.job.spec.format.partition_by
        check_partitions(survey.source.info, shape, partition_by, self.job.reporter)
        return plan

    async def check(self) -> None:
        await asyncio.to_thread(self._folder(None).check)

    async def open_sink(self) -> Sink:
        # This import needs pyarrow. If that is missing, the job has already been refused.
        from dynaferry.connectors.parquet_folders.sink import ParquetFolderSink

        job, folder = self.job, self._folder(self.state)
        job.resources.enter_context(only_writer_of(self.identity.location))
        if not self.may_have_written:
            await asyncio.to_thread(folder.check)
        start_workers = partial(job.runtime.start_workers, job.spec.pace, job.reporter)
        return ParquetFolderSink(
            folder,
            self.output,
            self.state,
            start_workers if job.runtime.has_workers(job.spec.pace) else None,
        )

    def state_after_failure(self) -> str:
        if self.state.record.output.file_begun:
            return f"{self} may not be whole yet."
        return super().state_after_failure()

    def _folder(self, state: JobState | None) -> Folder:
        return folder_at(self.store, self.path, state, self.job.spec.format.overwrite)
