"""The contract of a target that commits the job's position together with its data."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol

from dynaferry.base.options import Shape
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.targets.contract import Target
from dynaferry.model.keys import KeySchema
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.state.held_positions import Commit, HeldPosition, Holdings
from dynaferry.state.jobs import JobState
from dynaferry.state.quotas import Quota

# This is given what the target holds, and the digest of this run's input. It returns the position
# from which the run goes on, or `None` to start at the start. It raises to refuse the run.
Choose = Callable[[Holdings, str], HeldPosition | None]


class HoldingSink(Sink, Protocol):
    """A sink that acknowledges writes before it commits them with the position after them."""

    # This describes all that has been acknowledged. It is called at the start of each commit.
    position: Callable[[], Commit] | None
    # This is called with what `position` gave, once that is committed.
    on_commit: Callable[[Commit], None]
    # This is the quota of `--max-deletes`, if the job has one.
    deletes: Quota | None

    @property
    def is_committed(self) -> bool:
        """Whether every acknowledged write is committed."""

    async def flush(self) -> None:
        """Commit all that has been acknowledged. The commit goes on if the caller is cancelled."""


class HoldingTarget(Target):
    """A target whose copy of the job's position wins over the job's own state."""

    # `take` sets these two. Each run that takes the target has a higher epoch than the one before.
    held: HeldPosition | None = None
    epoch = 0

    @property
    def id(self) -> str:
        """A digest of the target's location, which stands where a DynamoDB table has its id."""
        return digest_of(self.identity.location)

    @property
    def location(self) -> list[str]:
        return [self.id]

    def id_of_sync(self, table_arn: str, shape: Shape) -> str:
        """Return the id of the job that syncs this table into the target with this shape."""
        return digest_of("sync", table_arn, self.identity.id, shape_identity(shape)[0])

    @property
    def keys(self) -> KeySchema:
        """The target's key, which is known from `lay_out` on."""
        assert self.declared_keys is not None
        return self.declared_keys

    @abstractmethod
    def lay_out(self, info: SourceInfo, shape: Shape) -> None:
        """Work out `declared_keys`, and how items are stored. This is the first half of `plan`."""

    @abstractmethod
    async def check_source(self, survey: Survey, plan: Plan) -> None:
        """Check the layout against the source's records. This is the second half of `plan`."""

    @abstractmethod
    async def holdings(self) -> Holdings:
        """Read what the target holds now, and change nothing."""

    @abstractmethod
    async def take(self, state: JobState, plan: Plan, choose: Choose) -> HoldingSink:
        """Fence every earlier run, and put the job's state at the position that `choose` gives.

        No other run can commit between the choice and the fence.
        """

    @abstractmethod
    def trouble(self) -> str | None:
        """Return why the target cannot be reached, while the job is waiting for it."""
