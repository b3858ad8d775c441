"""The contract of every kind of target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dynaferry.aws.tables import Table
from dynaferry.base.options import Shape
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import SourceInfo, SourceRequest
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.sides import FileTarget, TargetSide
from dynaferry.model.keys import KeySchema
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.spec.addresses import Address
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState
from dynaferry.state.records import JobRecord


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """The things that a kind of target can do besides storing items."""

    # If the target cannot delete, a source of changes gives only the items that remain at the
    # end.
    deletes: bool = False
    # The target can make a write depend on the item that it holds.
    conditions: bool = False
    reads_by_key: bool = False

    @property
    def options(self) -> set[str]:
        """The names of the options that need these abilities. Other targets refuse them."""
        options = {"verify"} if self.reads_by_key else set()
        if self.deletes:
            options |= {"delete_where", "max_deletes"}
        if self.conditions:
            options |= {"mode", "newer_by", "update_expression", "at_least_once", "undo_log"}
        return options


@dataclass(frozen=True, kw_only=True)
class TargetIdentity:
    """The values by which a stored job recognises its target. `id` and `location` are JSON."""

    # This changes if the target is replaced by another of the same name.
    id: Any
    # This is `None` if no other job can write to the same place.
    location: Any
    # This is set if the target is written in a file format.
    format: str | None = None
    # This says why a job that writes to it cannot be resumed, if it cannot.
    unresumable: str | None = None


class Target(ABC):
    """The target of one job. `tests/contracts` checks every registered kind against this class.

    A job calls the methods in the order below. Nothing is changed before `create`. A dry run calls
    `check` in place of `create`, and stops there. A subclass must implement only `identity` and
    `open`.
    """

    abilities: ClassVar[Abilities] = Abilities()
    # These are the options that the target accepts, besides those that its abilities bring.
    options: frozenset[str] = frozenset()
    # These are the names of the target's keys, and the keys whose types are known before any
    # record is seen.
    key_names: tuple[str, ...] = ()
    declared_keys: KeySchema | None = None
    # This is set if the target is a DynamoDB table. A `missing` table has it from `plan` onwards.
    table: Table | None = None

    def __init__(self, address: Address, job: JobContext) -> None:
        self.address, self.job = address, job

    @classmethod
    async def find(cls, address: Address, job: JobContext) -> Self:
        """Look the target up, before the source is opened."""
        return cls(address, job)

    def adapt(self, request: SourceRequest) -> SourceRequest:
        """Add to the request for a copy's source what the target knows of it."""
        return request

    async def meet(self, source: SourceInfo) -> None:
        """Finish looking up a target whose name depends on its source."""
        return None

    def __str__(self) -> str:
        return str(self.address)

    @property
    def short_name(self) -> str:
        """The name on which the name of the job's rejects file is based."""
        return str(self).rstrip("/").rpartition("/")[2].partition(".")[0]

    @property
    def missing(self) -> bool:
        """Whether `create` would make something that users can see."""
        return False

    @property
    @abstractmethod
    def identity(self) -> TargetIdentity:
        """The target's identity. Its `id` is known only once the target is not `missing`."""

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        """Check the target against the source, and return how records become writes."""
        return await survey.plan(shape, self.job.spec.write, self.declared_keys, str(self))

    async def check(self) -> None:
        """Run the checks of `review` and `open` for a job's first run, without writing anything."""
        return None

    async def preview(self, summary: Summary) -> None:
        """Add to the result of a dry run."""
        return None

    async def create(self) -> None:
        """Make the target if it is `missing`. Doing so again after a kill is harmless."""
        return None

    def review(self, earlier: JobRecord) -> None:
        """Refuse to continue if what earlier runs left is unsafe.

        Their state is still unchanged.
        """
        return None

    @abstractmethod
    async def open(self, state: JobState, plan: Plan) -> Sink:
        """Keep other writers out, and return the sink as the job's last checkpoint left it."""

    def use_totals(self, totals: Checkpointer) -> None:
        """Take the job's totals, which a target that holds the job's position commits with it."""
        return None

    def side(self) -> TargetSide | FileTarget:
        """Return the target as a comparison reads it. It exists, and takes the option `verify`."""
        raise NotImplementedError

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
        """Describe in a sentence what an uncommitted job has left, if the counts do not show it."""
        return ""
