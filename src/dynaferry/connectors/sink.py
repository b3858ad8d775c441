"""The contract of every target."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from dynaferry.model.writes import Outcome, WriteBatch
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.spec.addresses import TableAddress


@dataclass(frozen=True)
class SharedTarget:
    """A table that workers write to for themselves, and the limiter whose rate they share."""

    address: TableAddress
    limiter: RateLimiter
    # Told when a worker's request has gone unanswered.
    on_doubt: Callable[[], None]


class Sink(Protocol):
    """Where writes go. `tests/contracts` holds every sink to this.

    A run calls `recover` if an earlier one may have written, then `write` and `checkpoint` in any
    order, then `commit` if all went well, and always `close`. After a kill at any point, a new sink
    that is given the last checkpoint and the writes after it ends with the same result.
    """

    # How many records may be unacknowledged at once.
    window: int
    # Whether anything that users can see may have changed.
    touched: bool
    # Whether `checkpoint` stands for all that it has taken, acknowledged or not.
    spools: bool
    # Set if workers may write to the target without going through this sink.
    shared: SharedTarget | None

    async def recover(self, stopped_at: float) -> None:
        """Return once nothing that an earlier run sent before that time can still take effect."""

    async def write(self, writes: WriteBatch, /) -> asyncio.Future[Outcome]:
        """Take the writes, in order for each key. The future is done once each is stored or
        refused.

        A sink whose `checkpoint` returns state must have stored them by the time it returns.
        """

    def checkpoint(self) -> Any:
        """Make what was acknowledged durable, even after `close`. Returns what a resume needs."""

    async def commit(self) -> None:
        """Make the result appear. Doing so again after a kill is harmless.

        Raises `ChangedError` unless the target is still the one that the job began with, and whole.
        """

    async def close(self) -> None:
        """Stop, whether or not the job is done. Doing so twice is harmless."""


class ImmediateSink:
    """The base of a sink that stores each batch before `write` returns."""

    window = 1
    touched = False
    spools = True
    shared: SharedTarget | None = None

    async def recover(self, stopped_at: float) -> None:
        return None

    async def write(self, writes: WriteBatch, /) -> asyncio.Future[Outcome]:
        done: asyncio.Future[Outcome] = asyncio.Future()
        done.set_result(await self.store(writes))
        return done

    async def store(self, writes: WriteBatch) -> Outcome:
        """Must not wait once it has begun to store, or a checkpoint could fall in between."""
        raise NotImplementedError

    def checkpoint(self) -> Any:
        return None

    async def commit(self) -> None:
        return None

    async def close(self) -> None:
        return None
