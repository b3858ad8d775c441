"""The writes, deliveries and attempts of the table sink, and the contract of its senders."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from operator import attrgetter
from typing import Any, Protocol

import msgspec

from dynaferry.aws.errors import ThrottledError
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, Outcome

# A write that timed out can land this much later. Nothing different goes to its key meanwhile.
LATE_WRITE_SECONDS = 3.0
# If a different write followed an unacknowledged one, the key is checked no sooner than this.
LAST_LANDING_SECONDS = 15.0


@dataclass(slots=True, eq=False)
class Delivery:
    """One batch of writes on its way. `done` gets the outcome once none is `left`."""

    left: int
    done: asyncio.Future[Outcome]
    partition: str | None = None
    outcome: Outcome = field(default_factory=Outcome)


class Write(msgspec.Struct, gc=False):
    """One write, and its place in a delivery. It is a struct because millions are made."""

    operation: Operation
    key: Key
    item: bytes
    change: Change | None
    delivery: Delivery
    index: int


key_of = attrgetter("key")
item_of = attrgetter("item")
operation_of = attrgetter("operation")
delivery_of = attrgetter("delivery")


@dataclass(slots=True)
class Attempt:
    """One request, and the outcome that its sender fills in.

    Every write that is not `unprocessed` is finished.
    """

    writes: list[Write]
    report_costs: bool
    _: KW_ONLY
    unacknowledged_at: float | None = None
    unprocessed: Sequence[Write] = ()
    refused: list[tuple[Write, str]] = field(default_factory=list)
    condition_failed: list[Write] = field(default_factory=list)
    consumed: Any = None
    # These are the limits that the unprocessed writes have reached, if the table has named them.
    throttled_by: Sequence[str] = ()
    # The user is to be told this.
    note: str | None = None
    # This is set if a part of the request was applied, even if its sender then raised.
    partly_applied: bool = False
    # This is called with the writes each time that they go unacknowledged.
    on_unacknowledged: Callable[[list[Write]], None] | None = None

    def note_unacknowledged(self) -> None:
        self.unacknowledged_at = time.monotonic()
        if self.on_unacknowledged:
            self.on_unacknowledged(self.writes)


class Sender(Protocol):
    """One way of turning writes into a request."""

    # If this is set, a write makes earlier ones to its key irrelevant.
    overwrites: bool
    # A shareable sender needs nothing of the job's state, so each worker can have one.
    shareable: bool

    @property
    def size(self) -> int:
        """The most writes that the next attempt may have."""

    async def recover(self) -> None:
        """Find out what became of the requests that an earlier run left unanswered."""

    async def send(self, attempt: Attempt) -> None:
        """Send the attempt's writes, and fill in their outcome.

        It raises `ThrottledError` if nothing was applied. Any other error stops the job.
        """

    async def close(self) -> None:
        """Release what the sender holds. This is called once no request is in flight."""


def estimated_units(writes: list[Write]) -> int:
    return sum(len(write.item) // 1024 + 1 for write in writes)


def raise_throttled(error: ThrottledError) -> None:
    """Hand a throttled write back to the sink, which retries it and sends others meanwhile."""
    raise error
