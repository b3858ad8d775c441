"""The contract of a target that commits the job's position together with its data."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Protocol

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection, Shape
from dynaferry.base.reporting import duration
from dynaferry.base.wording import counted
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.targets.contract import Target
from dynaferry.model.keys import KeySchema
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.state.held_positions import (
    Commit,
    HeldPosition,
    Holdings,
    Positions,
    decode_position,
)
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
        """Commit all that has been acknowledged. The commit goes on if the caller is cancelled.

        A sink may hold back a job's first writes until `publish`, and then this does nothing.
        """

    async def publish(self) -> None:
        """Flush, now that the job's first writes are all there."""


class HoldingTarget(Target):
    """A target whose copy of the job's position wins over the job's own state."""

    # `take` sets these two. Each run that takes the target has a higher epoch than the one before.
    held: HeldPosition | None = None
    epoch = 0
    _positions: Positions
    # A sync commits its writes this often, unless the sink does so sooner. With none to commit, it
    # stores its position after `idle_seconds`. That keeps the position from growing older than the
    # stream, and shows the job a lost connection or another run.
    commit_seconds: float = 5
    idle_seconds: float = 0
    # A sync's backfill replaces all rows, so none is left over for the job to look for.
    backfill_replaces = False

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

    @property
    def retry_for(self) -> float:
        """A sync runs for days, so it waits out any outage unless --retry-for says otherwise."""
        given = self.job.spec.target_connection.retry_for
        is_endless = self.job.spec.command == "sync" and given == Connection().retry_for
        return math.inf if is_endless else given

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        self.lay_out(survey.source.info, shape)
        plan = await super().plan(survey, shape)
        await self.check_source(survey, plan)
        return plan

    async def open(self, state: JobState, plan: Plan) -> Sink:
        return await self.take(state, plan, partial(self._position_of_copy, state, plan))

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

    def _begin_taking(self, state: JobState, plan: Plan) -> str:
        """Return the digest of this run's input."""
        key, record = plan.shape.mask_key, state.record
        input = digest_of(record.content or record.fingerprint, record.pin, key and key.secret)
        self._positions = Positions(state, input)
        return input

    def _adopt(self, state: JobState, later_rejects: list[str]) -> None:
        """Put the job's state at the position that is held."""
        self._positions.adopt(self.held, later_rejects)
        if self.held and not state.resumed:
            read = counted(self.held.checkpoint.counts.read, "record")
            state.age = round(max(0, time.time() - (self.held.began or time.time())), 1)
            self.job.reporter.note(
                f"The target holds the position of an earlier run, which began "
                f"{duration(state.age)} ago and stopped after {read}. Resuming."
            )

    def _position_of_copy(
        self, state: JobState, plan: Plan, holdings: Holdings, input: str
    ) -> HeldPosition | None:
        """Return the position from which a copy goes on, or `None` if it starts at the start."""
        options = self.job.spec.job
        holdings.refuse_live_tables(str(self))
        if options.restart:
            return None
        holdings.refuse_other_job(state.id)
        ours = [one for one in holdings.of(state.id) if one.position]
        if len(ours) < holdings.tables or not state.record.resumable:
            return None
        # A job that has read nothing may have stopped before it took the target from the last copy.
        if ours[0].finished and not (state.resumed and state.checkpoint().counts.read):
            return None
        held = decode_position(str(ours[0].position), str(self))
        counts = held.checkpoint.counts
        # Without the keys that were written, a collision with one of them would go unseen.
        lacks_keys = plan.collides(1) and not self._positions.has_keys_of(held)
        if (
            held.input != input
            or lacks_keys
            or (holdings.is_empty and counts.written and not counts.deleted)
        ):
            return None
        if not (state.resumed or options.resume):
            raise DynaferryError(
                f"An earlier run of this job stopped after {counted(counts.read, 'record')}, and "
                f"{self} holds its position. Give --resume to continue it, or --restart to start "
                "over.",
                code="needs_resume",
            )
        return held
