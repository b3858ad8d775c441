"""The contract between `run_job` and each kind of job."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, TypeVar

from dynaferry.aws.tables import Table
from dynaferry.base.options import Job
from dynaferry.connectors.source import Source
from dynaferry.engine.pipeline.pipeline import Announce
from dynaferry.engine.runner.claims import with_id_of_earlier_run
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.sources import source_content
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import JobIdentity, digest_of, mask_key_digest
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobFiles, JobState

Result = TypeVar("Result")


class Steps(JobContext, ABC, Generic[Result]):
    """What one kind of job does at each step. `run_steps` alone knows the order, as below."""

    # `plan` sets this, in a job that has a source.
    source: Source
    # This is the target, if it is a table that exists.
    target_table: Table | None = None
    # This is set after `plan` if the job writes for a migration, which must be told each key first.
    before_writing: Announce | None = None
    # This is set from `claim` on.
    state: JobState
    # This is the advice after a failure that cannot be resumed, if it is not to give --restart.
    how_to_start_over: str | None = None

    @classmethod
    async def content_now(cls, spec: JobSpec, runtime: Runtime, keys: list[str]) -> str | None:
        """Return a digest of the job's files for `--job-id`, or `None` if it has none by now.

        `keys` are the target's, which can show where a file's header is.
        """
        return await source_content(spec, runtime, keys)

    @abstractmethod
    async def plan(self) -> None:
        """Open the source and the target, and check all that can be checked. Change nothing."""

    async def check(self) -> None:
        """Run the later steps' checks without writing anything."""

    async def dry_run(self) -> Result:
        """Report what the job would do, in place of the later steps. Change nothing."""
        raise NotImplementedError

    @abstractmethod
    async def identify(self) -> JobIdentity:
        """Return the job's identity. Create a missing target table, whose id is part of that."""

    async def join(self, running: JobFiles) -> Result | None:
        """Get the result from the process that runs this job, or return `None` to refuse."""
        return None

    def review(self, earlier: JobState) -> Job:
        """Check what earlier runs left, and return options that say to resume or to restart."""
        return self.spec.job

    async def claim(self) -> None:
        """Prepare what the job writes to."""

    def capacity(self) -> list[tuple[Table, Kind]]:
        """List the capacity that `--raise-rcu` and `--raise-wcu` apply to."""
        source = self.source.info.table if hasattr(self, "source") else None
        read, written = source or self.target_table, self.target_table
        uses: list[tuple[Table | None, Kind]] = [(read, "Read"), (written, "Write")]
        return [(table, kind) for table, kind in uses if table]

    def limits(self) -> list[TableLimit]:
        """List the reads and writes of tables that are to be paced."""
        return []

    @abstractmethod
    async def move(self, limits: JobLimits) -> None:
        """Move the data."""

    async def commit(self) -> None:
        """Confirm that the source and the target were not replaced, and publish the output."""

    @abstractmethod
    async def result(self, limits: JobLimits) -> Result:
        """Return the result, after any check of it that was asked for."""

    def finish(self) -> bool:
        """Return whether the job's state can be removed, now that capacity is back as it was."""
        return True

    @property
    @abstractmethod
    def touched(self) -> bool:
        """Whether the job may have changed anything. It can be asked from `claim` on."""

    @abstractmethod
    def how_far(self) -> str:
        """Say in a sentence what state things are in after a failure."""

    def how_to_go_on(self) -> str:
        """Say what to do after a failure, if the job can be resumed."""
        return "Run the same command with --resume to continue."


def completed_identity(identity: JobIdentity, spec: JobSpec) -> JobIdentity:
    """Add to what `identify` gave all that is the same for every kind of job."""
    parent = spec.parent
    identity = replace(identity, mask_key=mask_key_digest(spec.shape))
    if JobFiles(identity.id).temporary:
        return identity
    if parent is None:
        return with_id_of_earlier_run(identity, spec.run_name)
    # Only the same run of the parent job may continue this part, as only that run knows which other
    # parts are done.
    identity = replace(identity, id=digest_of(identity.id, parent.run), parent=parent.job)
    return with_id_of_earlier_run(identity, None) if parent.resumed else identity
