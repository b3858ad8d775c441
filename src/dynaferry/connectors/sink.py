"""The contract of every sink, which is the part of a target that takes the writes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from dynaferry.base.reporting import Reporter
from dynaferry.model.edits import Editor
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.write_mode import Mode
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """What a worker has for opening a sink of its own."""

    mode: Mode
    # These are set if the target is edited in place.
    editor: Editor | None
    filter: ServerFilter | None
    reads: RateLimiter
    writes: RateLimiter
    runtime: Runtime
    reporter: Reporter
    # The sink calls this when a write goes unacknowledged.
    on_unacknowledged: Callable[[], None]


OpenInWorker = Callable[[WorkerSetup], Awaitable["Sink"]]


@dataclass(frozen=True, kw_only=True)
class SharedTarget:
    """A target that workers write to for themselves."""

    # This is sent to each worker, so it can be pickled.
    open_in_worker: OpenInWorker
    # The workers share this rate.
    limiter: RateLimiter
    # This is called when a worker's write has gone unacknowledged.
    on_unacknowledged: Callable[[], None]
    # If such a write lands at all, it usually does so within `late_write_seconds`, and always
    # within `last_landing_seconds`.
    late_write_seconds: float
    last_landing_seconds: float


class Sink(Protocol):
    """Where writes go. `tests/contracts` checks every sink against this contract.

    A run calls `recover` if an earlier one may have written, then `write` and `checkpoint` in any
    order, then `commit` if all went well, and always `close`. After a kill at any point, a new sink
    that is given the last checkpoint and the writes after it ends with the same result.
    """

    # This many records may be unacknowledged at once.
    window: int
    # This is set once anything that users can see may have changed.
    touched: bool
    # If this is set, `checkpoint` covers every write that the sink has taken, acknowledged or not.
    spools: bool
    # This is set if workers may write to the target without going through this sink.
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
        """Store the writes, with no wait once storing has begun: a checkpoint could fall in it."""
        raise NotImplementedError

    def checkpoint(self) -> Any:
        return None

    async def commit(self) -> None:
        return None

    async def close(self) -> None:
        return None


class ItemSink(ImmediateSink):
    """The base of a sink that only collects items. It rejects a record that asks for a delete."""

    async def store(self, writes: WriteBatch) -> Outcome:
        items, outcome = writes.items, Outcome(self.refusals(writes.items))
        if Operation.DELETE in writes.operations:
            for index, operation in enumerate(writes.operations):
                if operation is Operation.DELETE:
                    outcome.refused[index] = "it is a delete, and this target takes only items"
        if outcome.refused:
            rejects = writes.rejects(outcome)
            pairs = zip(items, writes.owners, strict=True)
            items = [item for item, owner in pairs if owner not in rejects]
        await self.add(items)
        return outcome

    def refusals(self, items: list[bytes]) -> dict[int, str]:
        """Return the reason for each item that it cannot hold, by the item's index."""
        return {}

    async def add(self, items: list[bytes]) -> None:
        """Store the items and set `touched`. Like `store`, this must not wait once it has begun."""
        raise NotImplementedError
