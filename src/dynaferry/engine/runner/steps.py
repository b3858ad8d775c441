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
        """Open both ends, and check all that can be checked. Changes nothing."""

    async def check(self) -> None:
        """In place of all later steps: refuse now what they would. Changes nothing."""

    async def dry_run(self) -> Result:
        """In place of all later steps: what the job would do. Changes nothing."""
        raise NotImplementedError

    @abstractmethod
    async def identify(self) -> JobIdentity:
        """Which job this is. A missing target table is created here, as its id is part of that."""

    async def join(self, running: JobFiles) -> Result | None:
        """Another process runs this job. Get the result from that one, or `None` to refuse."""
        return None

    def review(self, earlier: JobState) -> Job:
        """Look at what earlier runs left. Returns whether to resume or to restart."""
        return self.spec.job

    async def claim(self) -> None:
        """Make ready what the job writes to."""

    def capacity(self) -> list[tuple[Table, Kind]]:
        """The capacity that `--raise-rcu` and `--raise-wcu` stand for."""
        source = self.source.info.table if hasattr(self, "source") else None
        read, written = source or self.target_table, self.target_table
        uses: list[tuple[Table | None, Kind]] = [(read, "Read"), (written, "Write")]
        return [(table, kind) for table, kind in uses if table]

    def limits(self) -> list[TableLimit]:
        """The reads and writes of tables that are to be paced."""
        return []

    @abstractmethod
    async def move(self, limits: JobLimits) -> None:
        """Move the data."""

    async def commit(self) -> None:
        """Confirm that both ends are those that the job began with, and make the result appear."""

    @abstractmethod
    async def result(self, limits: JobLimits) -> Result:
        """The result, with any check of it that was asked for."""

    def finish(self) -> bool:
        """Capacity is back as it was. Returns whether the job's state can go."""
        return True

    @property
    @abstractmethod
    def touched(self) -> bool:
        """Whether the job may have changed anything. It can be asked from `claim` on."""

    @abstractmethod
    def how_far(self) -> str:
        """What state things are in after a failure, in a sentence."""

    def how_to_go_on(self) -> str:
        """What to do after a failure, if the job can be resumed."""
        return "Run the same command with --resume to continue."


def completed_identity(identity: JobIdentity, spec: JobSpec) -> JobIdentity:
    """Add to what `identify` gave all that is the same for every kind of job."""
    parent = spec.parent
    identity = replace(identity, mask_key=mask_key_digest(spec.shape))
    if JobFiles(identity.id).temporary:
        return identity
    if parent is None:
        return with_id_of_earlier_run(identity, spec.run_name)
    # Only that run of the whole job may continue it, as only that one knows what else is done.
    identity = replace(identity, id=digest_of(identity.id, parent.run), parent=parent.job)
    return with_id_of_earlier_run(identity, None) if parent.resumed else identity
