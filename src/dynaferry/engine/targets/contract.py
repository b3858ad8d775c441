"""The contract of every kind of target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dynaferry.aws.tables import Table
from dynaferry.base.options import Shape
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.model.keys import KeySchema
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.spec.addresses import Address
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState
from dynaferry.state.records import JobRecord


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What a kind of target can do besides taking items."""

    # Without this, a source of changes gives only the items that remain after all of them.
    deletes: bool = False
    # It can make a write depend on the item that it holds.
    conditions: bool = False
    reads_by_key: bool = False

    @property
    def options(self) -> set[str]:
        """The names of the options that need these abilities. A target without them refuses."""
        options = {"verify"} if self.reads_by_key else set()
        if self.deletes:
            options |= {"delete_where", "max_deletes"}
        if self.conditions:
            options |= {"mode", "newer_by", "update_expression", "at_least_once", "undo_log"}
        return options


@dataclass(frozen=True, kw_only=True)
class TargetIdentity:
    """What a stored job knows its target by. `id` and `location` are JSON values."""

    # This changes if the target is replaced by another of the same name.
    id: Any
    # This is `None` if no other job can write to the same place.
    location: Any
    # This is set if the target is written in a file format.
    format: str | None = None
    # This says why a job that writes to it cannot be resumed, if it cannot.
    unresumable: str | None = None


class Target(ABC):
    """One job's target. `tests/contracts` holds every kind in the registry to this.

    A job calls the methods in the order below. Nothing is changed before `create`, and a dry run
    calls `check` in its place and stops there. Only `identity` and `open` must be written.
    """

    abilities: ClassVar[Abilities] = Abilities()
    # The names of the options that it honours, besides those of its abilities.
    options: frozenset[str] = frozenset()
    # The names of its keys, and those of its keys whose types are known before any record is seen.
    key_names: tuple[str, ...] = ()
    declared_keys: KeySchema | None = None
    # This is set if the target is a DynamoDB table, from `plan` on even if it is `missing`.
    table: Table | None = None

    def __init__(self, address: Address, job: JobContext) -> None:
        self.address, self.job = address, job

    @classmethod
    async def find(cls, address: Address, job: JobContext) -> Self:
        """Look the target up, before the source is opened."""
        return cls(address, job)

    def __str__(self) -> str:
        return str(self.address)

    @property
    def short_name(self) -> str:
        """The name that the job's rejects file is called after."""
        return str(self).rstrip("/").rpartition("/")[2].partition(".")[0]

    @property
    def missing(self) -> bool:
        """Whether `create` would make something that users can see."""
        return False

    @property
    @abstractmethod
    def identity(self) -> TargetIdentity:
        """Its `id` is known only once the target is not `missing`."""

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        """Check all that can be checked against the source, and say how records become writes."""
        return await survey.plan(shape, self.job.spec.write, self.declared_keys, str(self))

    async def check(self) -> None:
        """Refuse now what `review` and `open` would refuse in a job's first run."""
        return None

    async def create(self) -> None:
        """Make the target if it is `missing`. Doing so again after a kill is harmless."""
        return None

    def review(self, earlier: JobRecord) -> None:
        """Refuse to go on from what earlier runs left, before any of their state is changed."""
        return None

    @abstractmethod
    async def open(self, state: JobState, plan: Plan) -> Sink:
        """Keep other writers out, and return the sink as the job's last checkpoint left it."""

    def limits(self, source: SourceInfo) -> list[TableLimit]:
        """Return the reads and writes of the target that are to be paced."""
        return []

    async def prepare(self, transfer: Transfer) -> None:
        """Make the last checks before the first write. They may read within the job's limits."""
        return None

    async def commit(self, sink: Sink, totals: Checkpointer) -> None:
        """Make the result appear. Doing so again after a kill is harmless."""
        await sink.commit()

    async def report(self, summary: Summary) -> None:
        """Add to the result of a committed job. An earlier run may have committed it."""
        return None

    def state_after_failure(self) -> str:
        """Say in a sentence what a job that is not committed has left, if counts do not tell."""
        return ""
