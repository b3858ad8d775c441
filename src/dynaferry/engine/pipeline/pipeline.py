"""Moving parts into a sink, and acknowledging each batch once all before it is stored."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.batch_size import batch_size
from dynaferry.engine.encoding.digests import only_rows_of
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.reject_order import RejectOrder
from dynaferry.engine.pipeline.stages import operation_of, source_part
from dynaferry.model.batches import Position
from dynaferry.model.keys import Key
from dynaferry.model.writes import Ack, Operation, Outcome, WriteBatch
from dynaferry.state.repeats import key_digests

# A feed gives a part's writes after a position.
Feed = Callable[[str, Position], AsyncGenerator[WriteBatch, None]]
# This is called with keys before they are written, and can raise to prevent that.
Announce = Callable[[list[Key]], Awaitable[None]]

_WINDOW_BYTES = 40 << 20
_DECODED_PER_ENCODED = 40
# Reading may run this many batches ahead of a write that is stuck.
_MOST_ACKS_WAITING = 1000


def feed_from(source: Source, encoder: Encoder, room: int | None = None) -> Feed:
    """`room` is how many more records may come through, for parts that are read one at a time."""

    async def feed(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        nonlocal room
        if room is not None and room <= 0:
            return
        async with aclosing(source.read(part, position)) as batches:
            async for batch in batches:
                done = 0
                for writes in encoder.pieces(batch):
                    if room is not None:
                        through = list(dict.fromkeys(writes.owners))
                        if len(through) >= room:
                            start = batch.slice(done, done + through[room - 1] + 1)
                            room = 0
                            for last in encoder.pieces(start):
                                yield last
                            return
                        room -= len(through)
                    done += writes.batch.count
                    yield writes

    return feed


def announcing(feed: Feed, announce: Announce) -> Feed:
    """Give the same writes, each batch only after its keys have been announced."""

    async def announced(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        async with aclosing(feed(part, position)) as pieces:
            async for writes in pieces:
                await announce(writes.keys)
                yield writes

    return announced


@dataclass(slots=True)
class _Slot:
    ack: Ack | None = None
    # No position lies between this piece of a batch and the next.
    unfinished: bool = False


class _Run:
    """The state of one part while it is being moved."""

    def __init__(self, part: str, stage: int) -> None:
        self.part, self.stage = part, stage
        self.slots: deque[_Slot] = deque()
        # The acks of a batch's first pieces wait here, to be recorded with that of its last.
        self.pieces: list[Ack] = []
        self.records = self.size = 0
        self.moved = asyncio.Event()
        self.failure: BaseException | None = None
        self.task = asyncio.current_task()


class Pipeline:
    """Moves parts from a feed into a sink, and calls `record` with each batch's acks, in order."""

    def __init__(
        self,
        feed: Feed,
        plan: Plan,
        sink: Sink,
        record: Callable[[list[Ack]], None],
        after_writing: Callable[[WriteBatch], None] | None = None,
        jobs: Callable[[], int] = lambda: 1,
    ) -> None:
        """Set up the pipeline. `jobs` says how many jobs share the process's memory."""
        self._jobs = jobs
        self._after_writing = after_writing
        self._feed, self._plan, self._sink, self._record = feed, plan, sink, record
        self._order = RejectOrder(plan)
        self._running = 0
        # The sink holds more of these parts than has been recorded.
        self.mid_batch: set[str] = set()

    async def move(self, part: str, position: Position, stage: int = 0) -> None:
        run = _Run(part, stage)
        self._running += 1
        try:
            async with aclosing(self._feed(source_part(part), position)) as feed:
                async for writes in feed:
                    await self._hand_over(run, writes)
                    # This frees the batch's memory before the next one is read.
                    del writes
                    await self._wait(run, lambda: self._has_room(run))
            await self._wait(run, lambda: not run.slots)
        except asyncio.CancelledError:
            if run.failure is None or run.task is None or run.task.uncancel():
                raise
            raise run.failure from run.failure.__cause__
        finally:
            self._running -= 1
            run.task = None
        self._record([Ack(part=part, finished=True)])

    async def _hand_over(self, run: _Run, writes: WriteBatch) -> None:
        if writes.batch.histories:
            writes = self._order.without_replaced(writes)
        writes.partition = None if self._plan.ordered else run.part
        if writes.unfinished:
            self.mid_batch.add(run.part)
        stored = await self._sink.write(_only_those_sent(run.part, writes))
        slot, size = _Slot(unfinished=writes.unfinished), sum(map(len, writes.items))
        if writes.changes:
            size *= _DECODED_PER_ENCODED
        if not stored.done():
            # The records are kept too, for any rejects, and may be far larger than their writes.
            size = max(size, batch_size(writes.batch))
        run.slots.append(slot)
        run.records += writes.batch.count
        run.size += size
        acknowledged = partial(self._acknowledged, run, slot, writes, size)
        # A finished write is acknowledged at once, so that no checkpoint sees the sink ahead of the
        # acks.
        if stored.done():
            acknowledged(stored)
        else:
            stored.add_done_callback(acknowledged)

    def _has_room(self, run: _Run) -> bool:
        # Each part has its own share, so that a slow one holds up no other.
        shares = self._running * self._jobs()
        return (
            run.records < self._sink.window / shares
            and run.size < _WINDOW_BYTES / shares
            and len(run.slots) < _MOST_ACKS_WAITING
        )

    async def _wait(self, run: _Run, ready: Callable[[], bool]) -> None:
        while run.failure or not ready():
            run.moved.clear()
            await run.moved.wait()

    def _acknowledged(
        self, run: _Run, slot: _Slot, writes: WriteBatch, size: int, stored: asyncio.Future[Outcome]
    ) -> None:
        try:
            slot.ack = self._ack(run, writes, _outcome_of_all(stored.result(), run.part, writes))
            if self._after_writing:
                self._after_writing(writes)
            run.records -= writes.batch.count
            run.size -= size
            while run.slots and (ack := run.slots[0].ack) and not run.failure:
                run.pieces.append(ack)
                if not run.slots.popleft().unfinished:
                    self._record_pieces(run)
            run.moved.set()
        except Exception as error:
            # The part may be waiting for an idle source, so only cancelling it wakes it.
            if run.failure is None and run.task:
                run.task.cancel()
            run.failure = run.failure or error

    def _record_pieces(self, run: _Run) -> None:
        pieces, run.pieces = run.pieces, []
        self._record(pieces)
        self.mid_batch.discard(run.part)

    def _ack(self, run: _Run, writes: WriteBatch, outcome: Outcome) -> Ack:
        if operation_of(run.part) is Operation.DELETE:
            for reason in outcome.refused.values():
                raise DynaferryError(f"A delete from {writes.batch.origin} was refused: {reason}.")
            # The records of this part are counted with their puts.
            return Ack(
                part=run.part, position=writes.batch.position, journal_rows=outcome.journal_rows
            )
        rejects = writes.rejects(outcome)
        ack = Ack(
            part=run.part,
            position=writes.batch.position,
            counts=writes.counts(outcome),
            shaped=writes.shaped,
            dropped=writes.dropped,
            entries_found=writes.entries_found,
            partial=writes.batch.partial,
            omissions=writes.batch.omissions,
            progress=writes.batch.progress,
            rejects=self._order.rejects(writes, outcome, rejects),
            journal_rows=outcome.journal_rows,
        )
        counted = None
        if self._plan.count_repeats:
            counted = self._counted_keys(writes, rejects)
            # The digests are salted, because a later export in a chain is meant to repeat keys.
            ack.key_digests = key_digests(counted, run.stage)
        # In the first stage of a source with no order, no record is later than another.
        if self._plan.ordered or run.stage:
            for replaced, keys in self._order.replacing(writes, outcome).items():
                digested = keys is counted and not run.stage
                ack.replacing[replaced] = ack.key_digests if digested else key_digests(keys)
        return ack

    def _counted_keys(self, writes: WriteBatch, rejects: dict[int, str]) -> list[Key]:
        # In an export, the delete of an item's old key is no second item.
        only_puts = not self._plan.ordered and self._plan.mode.name != "delete"
        if not rejects and not (only_puts and Operation.DELETE in writes.operations):
            return writes.keys
        return [
            key
            for key, owner, operation in zip(
                writes.keys, writes.owners, writes.operations, strict=True
            )
            if owner not in rejects and (operation is Operation.PUT or not only_puts)
        ]


def _sent_in(part: str, writes: WriteBatch) -> list[int] | None:
    """Return the indexes of the writes that this part sends, or `None` if it sends all."""
    wanted = operation_of(part)
    if wanted is None:
        return None
    return [index for index, operation in enumerate(writes.operations) if operation is wanted]


def _only_those_sent(part: str, writes: WriteBatch) -> WriteBatch:
    sent = _sent_in(part, writes)
    if sent is None:
        return writes
    digests = writes.digests and only_rows_of(operation_of(part), writes.digests)
    return replace(writes.only(sent), digests=digests)


def _outcome_of_all(outcome: Outcome, part: str, writes: WriteBatch) -> Outcome:
    """Convert the outcome of the writes that were sent to their indexes among all writes."""
    sent = _sent_in(part, writes)
    if sent is None:
        return outcome
    return Outcome(
        {sent[index]: reason for index, reason in outcome.refused.items()},
        {sent[index] for index in outcome.condition_failed},
        outcome.journal_rows,
    )
