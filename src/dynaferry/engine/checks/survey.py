"""Reading the source before anything is written, as far as the job's checks need."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from dynaferry.base.options import Pace, Shape, Write
from dynaferry.base.reporting import BufferedNotes, Progress, Reporter
from dynaferry.connectors.rewinding import reading_ahead
from dynaferry.connectors.source import Source, SourceInfo
from dynaferry.connectors.whole_reads import read_in_order
from dynaferry.engine.checks.witnesses import NeedsMoreRecordsError, WitnessFinder
from dynaferry.engine.encoding.plan import Plan, make_plan
from dynaferry.engine.runner.sources import read_limits
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.batches import Batch
from dynaferry.model.keys import KeySchema
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.state.jobs import recorded_jobs

T = TypeVar("T")


@dataclass
class Survey:
    """Runs checks on a source's records, and reads more of them while a check needs evidence."""

    source: Source
    pace: Pace
    reporter: Reporter
    # This is set if the job has passed its checks before. It may have changed the records since.
    resumes: bool = False

    @classmethod
    def of(cls, steps: Steps[Any], resumes: bool = False) -> Self:
        parent = steps.spec.parent
        return cls(
            steps.source,
            steps.spec.pace,
            steps.reporter,
            resumes or bool(parent and parent.surveyed),
        )

    async def plan(self, shape: Shape, write: Write, keys: KeySchema | None, target: str) -> Plan:
        return await self.check(
            shape, lambda info, notes: make_plan(info, shape, write, keys, target, notes)
        )

    async def check(self, shape: Shape, check: Callable[[SourceInfo, Reporter], T]) -> T:
        """Run the check and return its result. The witnesses are kept in the source's `info`."""
        info, finder, read = self.source.info, WitnessFinder(shape), 0
        may_read_on = bool(info.evidence.samples) and not (self.resumes or info.of_rejects)
        info = replace(info, evidence=replace(info.evidence, may_read_on=may_read_on))
        async with aclosing(self._batches()) as batches:
            while True:
                notes = BufferedNotes(self.reporter)
                try:
                    result = check(info, notes)
                    break
                except NeedsMoreRecordsError as unproven:
                    wanted = str(unproven)
                async for batch in batches:
                    read += batch.count
                    self.reporter.progress(Progress(f"Looking for {wanted}", read))
                    found, relevant = await asyncio.to_thread(finder.witnesses, batch, wanted)
                    info = replace(
                        info,
                        evidence=replace(
                            info.evidence, witnesses=[*info.evidence.witnesses, *found]
                        ),
                    )
                    if relevant:
                        break
                else:
                    info = replace(info, evidence=replace(info.evidence, surveyed=True))
        notes.release()
        if read or info.evidence.surveyed:
            found = info.evidence.witnesses
            self.source.info = replace(
                self.source.info,
                evidence=replace(
                    self.source.info.evidence, witnesses=found, surveyed=info.evidence.surveyed
                ),
            )
        return result

    async def _batches(self) -> AsyncGenerator[Batch, None]:
        source = self.source
        JobLimits().add_all(read_limits(source, self.pace))
        with reading_ahead(source):
            async with aclosing(read_in_order(source.info.parts, source.read)) as batches:
                async for batch in batches:
                    yield batch


def has_resumable_job(ends: str) -> bool:
    """Return whether a job can be continued whose source and target are `JobIdentity.ends`."""
    return any(
        record.ends == ends
        and (record.migration.lineage or not (record.committed or job.is_alive()))
        for job, record in recorded_jobs()
    )
