"""The coordinator's side of `--workers` and `--ray`. It keeps the job's state and limits.

Workers do as much as the promises allow. With an unordered source and a table target they read,
shape and write. With another target they read and shape. With an ordered source they only shape.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import replace
from itertools import cycle
from typing import Any

from dynaferry.aws.write_guard import write_guard
from dynaferry.base.concurrency import all_of, until
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.encoding_ahead import encoded_ahead
from dynaferry.engine.pipeline.pipeline import Announce
from dynaferry.engine.pipeline.worker import LEASE_SECONDS, Report, Worker
from dynaferry.model.batches import Position
from dynaferry.model.transforms import Script
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.ratelimit.limiter import Allowance, RateLimiter
from dynaferry.runtime.workers.group import WorkerGroup
from dynaferry.runtime.workers.handle import WorkerLostError
from dynaferry.runtime.workers.parcels import Parcel, UnsendableError, is_safe_to_import
from dynaferry.state.checkpointer import Checkpointer

_EXCHANGE_SECONDS = 0.05


class WorkerPool:
    """One transfer's use of a group of workers. Call `open` first."""

    def __init__(
        self,
        *,
        workers: WorkerGroup,
        source: Source,
        sink: Sink,
        limits: JobLimits,
        reporter: Reporter,
        before_writing: Announce | None = None,
    ) -> None:
        self._workers = workers
        self._before_writing = before_writing
        self._source = source
        self._sink = sink
        self._limits = limits
        self._worker_notes = UniqueNotes(reporter)
        self._target = sink.shared if source.info.parts.reopen else None
        self._last_landing = 0.0
        self._assigned: list[set[str]] = [set() for _ in range(workers.size)]

    async def open(self, plan: Plan | Parcel[Plan]) -> None:
        open_sink = self._target.open_in_worker if self._target else None
        announces = self._before_writing is not None
        self._object = await self._workers.add(
            Worker, plan, self._source.info.parts.reopen, open_sink, announces
        )

    @property
    def writes(self) -> bool:
        """Whether the workers write too, through `move`. Otherwise they give a `feed`."""
        return self._target is not None

    def feed(self, part: str, after: Position) -> AsyncGenerator[WriteBatch, None]:
        if self._source.info.parts.reopen:
            return self._relayed(part, after)
        return self._shaped(part, after)

    async def move(self, parts: list[str], stage: int, checkpointer: Checkpointer) -> None:
        # A later stage may write the same keys, on a worker that does not know that an
        # unacknowledged write may still land.
        await asyncio.sleep(self._last_landing - time.monotonic())
        waiting = deque(parts)
        at_once = min(self._source.info.parts.at_once, math.ceil(len(parts) / self._workers.size))

        async def keep_busy(number: int) -> None:
            assigned = self._assigned[number]
            while waiting or assigned:
                new = [waiting.popleft() for _ in range(min(len(waiting), at_once - len(assigned)))]
                assigned.update(new)
                starts = [(part, checkpointer.part(part).position, stage) for part in new]
                if not await self._exchange(number, starts, checkpointer):
                    waiting.extend(assigned)
                    assigned.clear()

        await all_of(*map(keep_busy, range(self._workers.size)))

    async def _exchange(
        self, number: int, starts: list[tuple[str, Position, int]], checkpointer: Checkpointer
    ) -> bool:
        """Give a worker more parts, and record what it has stored. Return false if it was lost."""
        assert self._target is not None
        # A worker writes only for a moment after each exchange, so the job's guard covers it too.
        if guard := write_guard.get():
            await guard.before_write()
            await guard.before_request()
        writes = self._share(self._target.limiter)
        self._sink.touched = True
        try:
            report: Report = await self._workers.call_once(
                number, self._object, "exchange", starts, self._reads(), writes
            )
        except WorkerLostError:
            self._target.on_unacknowledged()
            # The worker may have been cut off rather than killed, so its last writes may still
            # land.
            await asyncio.sleep(LEASE_SECONDS + self._target.late_write_seconds)
            return False
        if report.unacknowledged:
            self._target.on_unacknowledged()
            self._last_landing = time.monotonic() + self._target.last_landing_seconds
        checkpointer.record_all(report.acks)
        for ack in report.acks:
            if ack.finished:
                self._assigned[number].discard(ack.part)
        for note in report.notes:
            self._worker_notes.note(note)
        if report.failure:
            raise report.failure
        if self._before_writing and report.announced:
            await self._before_writing(report.announced)
        await asyncio.sleep(_EXCHANGE_SECONDS)
        return True

    async def _relayed(self, part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        number = min(range(self._workers.size), key=lambda number: len(self._assigned[number]))
        self._assigned[number].add(part)
        mid_batch = False
        try:
            while True:
                await until(lambda: not self._limits.paused)
                reads = replace(self._reads(), paused=False)
                writes = await self._call(number, "next", part, position, reads, mid_batch)
                if writes is None:
                    return
                if isinstance(writes, str):
                    continue
                position, mid_batch = writes.batch.position, writes.unfinished
                yield writes
        finally:
            self._assigned[number].discard(part)

    def _shaped(self, part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        numbers = cycle(range(self._workers.size))
        return encoded_ahead(
            self._source,
            part,
            position,
            lambda batch: self._call(next(numbers), "encode", batch),
            lambda: 2 * self._workers.size,
        )

    def _reads(self) -> Allowance:
        limiter = self._source.limiter
        return self._share(limiter) if limiter else Allowance()

    def _share(self, limiter: RateLimiter) -> Allowance:
        return limiter.allowance.share(max(1, sum(map(bool, self._assigned))))

    async def _call(self, number: int, method: str, *arguments: Any) -> Any:
        return await self._workers.call(number, self._object, method, *arguments)


def sendable(plan: Plan) -> Parcel[Plan]:
    """Pack the plan, so that no worker has to import the program that defines its transform."""
    transform = plan.shape.transform
    home = getattr(transform, "__module__", None) or ""
    # A copy of a function lacks what its module sets up elsewhere, so an import is preferred.
    own_module = [] if isinstance(transform, Script) or is_safe_to_import(home) else [home]
    try:
        try:
            return Parcel(plan, own_module)
        except UnsendableError:
            # The workers can still import a module whose contents cannot be sent, such as a client.
            return Parcel(plan)
    except UnsendableError as error:
        raise DynaferryError(
            f"Workers cannot be sent this transform ({error}). Put it in a file of its own and "
            "give it as FILE.py:FUNCTION, or leave out --workers."
        ) from None
