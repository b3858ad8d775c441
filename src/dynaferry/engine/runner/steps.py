"""The contract between `run_job` and each kind of job."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Generic, TypeVar

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Job
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import Content, Source
from dynaferry.engine.pipeline.pipeline import Announce
from dynaferry.engine.runner.claims import how_to_restart, with_id_of_earlier_run
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import JobIdentity, digest_of, mask_key_digest
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobFiles, JobState

Result = TypeVar("Result")


class Steps(ABC, Generic[Result]):
    """What one kind of job does at each step. `run_job` alone knows the order, which is as below.

    What a step opens, it puts on `resources`, which are closed when the job ends.
    """

    # Why an option would be ignored. That is refused, unless this run resumes a job that had it.
    unused_option: str | None = None
    # Set by `plan`, in a job that has one.
    source: Source
    # The target, if it is a table that exists.
    target_table: Table | None = None
    # Set after `plan` if the job writes for a migration, which must be told each key beforehand.
    before_writing: Announce | None = None
    # These are set from `claim` on.
    state: JobState
    # An earlier run of the job was unfinished, so its writes may still be on their way.
    rerun = False
    # And this run continues it, and does not start over.
    resumed = False

    def __init__(
        self, spec: JobSpec, runtime: Runtime, reporter: Reporter, resources: AsyncExitStack
    ) -> None:
        self.spec = spec
        self.runtime = runtime
        self.reporter = reporter
        self.resources = resources

    @classmethod
    async def content_now(cls, spec: JobSpec, runtime: Runtime, keys: list[str]) -> str | None:
        """Return a digest of the job's files for `--job-id`, or `None` if it has none by now.

        `keys` are the target's, which can show where a file's header is.
        """
        return None

    @abstractmethod
    async def plan(self) -> None:
        """Open both ends, and check all that can be checked. Changes nothing."""

    def refuse_unused_option(self) -> None:
        if self.unused_option:
            raise DynaferryError(self.unused_option)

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
        return []

    def limits(self) -> list[TableLimit]:
        """The reads and writes of tables that are to be paced."""
        return []

    @abstractmethod
    async def move(self, limits: JobLimits) -> None:
        """Move the data."""

    async def commit(self) -> None:
        """Confirm that both ends are those that the job began with, and make the result appear."""

    async def recall(self) -> None:
        """In place of `move` and `commit`, if an earlier run has committed."""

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

    def how_to_start_over(self, identity: JobIdentity) -> str:
        """What to do after a failure, if it cannot."""
        return how_to_restart(identity.repeats_updates)


async def identity_of(steps: Steps[Any]) -> JobIdentity:
    """With what is the same for every kind of job."""
    identity, among = await steps.identify(), steps.spec.among
    identity = replace(identity, mask_key=mask_key_digest(steps.spec.shape))
    if JobFiles(identity.id).temporary:
        return identity
    if among is None:
        return with_id_of_earlier_run(identity, steps.spec.run_name)
    # Only that run of the whole job may continue it, as only that one knows what else is done.
    identity = replace(identity, id=digest_of(identity.id, among.run), parent=among.job)
    return with_id_of_earlier_run(identity, None) if among.resumed else identity


async def content_of(source: Source, download: bool = False) -> Content | None:
    """Return digests of the source's content, if it is files."""
    content = source.info.content
    return await asyncio.to_thread(content, download) if content else None
