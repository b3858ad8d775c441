"""What runs in a worker: the same pipeline, on the parts that it is given."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.sink import OpenInWorker, WorkerSetup
from dynaferry.connectors.source import SourceRequest
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.encoding_ahead import Piece, first_piece
from dynaferry.engine.pipeline.pipeline import Pipeline, announcing, feed_from
from dynaferry.model.batches import Batch, Position, Unparsed
from dynaferry.model.keys import Key
from dynaferry.model.writes import Ack, WriteBatch
from dynaferry.runtime.ratelimit.limiter import Allowance, RateLimiter
from dynaferry.runtime.runtime import Runtime

# A worker that hears nothing for this long stops writing, because its parts may have gone to
# another.
LEASE_SECONDS = 2.0


@dataclass
class Report:
    """What a worker has done since it was last asked."""

    acks: list[Ack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: BaseException | None = None
    # Some write was not acknowledged, and so may land late.
    unacknowledged: bool = False
    # The worker will write these keys after the next exchange.
    announced: list[Key] = field(default_factory=list)


class _ReadAhead:
    """Reads a part's next writes in the background, as the coordinator's calls do not overlap."""

    def __init__(self, feed: AsyncIterator[WriteBatch], after: Position) -> None:
        self.feed, self.after = feed, after
        self.writes = asyncio.create_task(self._read())

    async def _read(self) -> WriteBatch | None:
        return await anext(self.feed, None)


class Worker(Reporter):
    """Reads, shapes or writes for a coordinator. It lives in a `Host`."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._runtime = Runtime()
        self._reads, self._writes = RateLimiter(), RateLimiter()
        self._report = Report()
        self._tasks: set[asyncio.Task[None]] = set()
        self._ahead: dict[str, _ReadAhead] = {}
        self._heard = time.monotonic()
        self._exchanged = asyncio.Event()

    def note(self, message: str) -> None:
        self._report.notes.append(message)

    async def open(
        self,
        plan: Plan,
        request: SourceRequest | None,
        open_sink: OpenInWorker | None,
        announces: bool,
    ) -> None:
        self._encoder = Encoder(plan)
        if request:
            source = await self._stack.enter_async_context(
                open_source(request, self._runtime, self)
            )
            self._reads = source.limiter or self._reads
            self._feed = feed_from(source, self._encoder)
        if open_sink:
            setup = WorkerSetup(
                mode=plan.mode,
                editor=self._encoder.editor,
                filter=plan.filter,
                reads=self._reads,
                writes=self._writes,
                runtime=self._runtime,
                reporter=self,
                on_unacknowledged=self._note_unacknowledged,
            )
            sink = await open_sink(setup)
            feed = announcing(self._feed, self._announce) if announces else self._feed
            self._pipeline = Pipeline(feed, plan, sink, lambda acks: self._report.acks.extend(acks))
            self._start(self._watch_lease())

    async def encode(self, batch: Batch | Unparsed) -> Piece:
        return first_piece(self._encoder, batch)

    async def next(
        self, part: str, position: Any, reads: Allowance, mid_batch: bool
    ) -> WriteBatch | Literal["not yet"] | None:
        """Return the part's writes after the position, for a sink that only the coordinator has.

        The call soon returns "not yet", so that a slow part does not hold up the calls for the
        others.
        """
        self._reads.allow(reads)
        ahead = self._ahead.pop(part, None)
        if ahead is None and mid_batch:
            raise DynaferryError("A worker was lost in the middle of a batch.")
        if ahead is None or ahead.after != position:
            ahead = _ReadAhead(self._feed(part, position), position)
        others_wait = any(other.writes.done() for other in self._ahead.values())
        await asyncio.wait([ahead.writes], timeout=0.002 if others_wait else 0.02)
        if not ahead.writes.done():
            self._ahead[part] = ahead
            return "not yet"
        writes = ahead.writes.result()
        if writes is not None:
            self._ahead[part] = _ReadAhead(ahead.feed, writes.batch.position)
        return writes

    async def exchange(
        self, parts: list[tuple[str, Any, int]], reads: Allowance, writes: Allowance
    ) -> Report:
        """Take on more parts and a new share of the limits, and report what has been stored."""
        self._heard = time.monotonic()
        self._exchanged.set()
        self._exchanged.clear()
        self._reads.allow(reads)
        self._writes.allow(writes)
        for part in parts:
            self._start(self._pipeline.move(*part))
        report, self._report = self._report, Report()
        return report

    def _note_unacknowledged(self) -> None:
        self._report.unacknowledged = True

    async def _announce(self, keys: list[Key]) -> None:
        self._report.announced += keys
        # One exchange takes them, and the next shows that the coordinator has accepted them.
        await self._exchanged.wait()
        await self._exchanged.wait()

    def _start(self, job: Any) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._report.failure = self._report.failure or task.exception()

    async def _watch_lease(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 8)
            if time.monotonic() - self._heard > LEASE_SECONDS:
                self._writes.allow(replace(self._writes.allowance, paused=True))
