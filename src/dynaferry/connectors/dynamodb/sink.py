"""A table as a sink, which keeps many requests in flight and the writes to each key in order."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, repeat

from dynaferry.aws.errors import ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.dynamodb.attempts import (
    LAST_LANDING_SECONDS,
    LATE_WRITE_SECONDS,
    Attempt,
    Delivery,
    Sender,
    Write,
    delivery_of,
    estimated_units,
    key_of,
)
from dynaferry.connectors.dynamodb.conditional_sender import ConditionalSender
from dynaferry.connectors.dynamodb.key_order import KeyOrder
from dynaferry.connectors.dynamodb.late_writes import Corrector, correct_late_writes
from dynaferry.connectors.dynamodb.newer_items import items_in_the_way
from dynaferry.connectors.dynamodb.partition_queue import PartitionQueue
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.senders import edit_sender, sender_for
from dynaferry.connectors.dynamodb.statement_batches import MOST_STATEMENTS
from dynaferry.connectors.dynamodb.throttling import ThrottledKeys
from dynaferry.connectors.sink import SharedTarget, WorkerSetup
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.runtime.ratelimit.limiter import RateLimiter, consumed_units
from dynaferry.spec.addresses import TableAddress
from dynaferry.state.quotas import Quota
from dynaferry.state.unacknowledged_writes import UnacknowledgedWrites

_FIRST_IN_FLIGHT = 8
# This is enough to hide a long round trip, and is under the 256 open files that macOS allows.
_MOST_IN_FLIGHT = 192
# With state on S3, a journalled write waits for the commit that is under way, then for its own, and
# only then takes a connection. The writes of one commit also move on together. So many times more
# must be waiting to keep the connections busy.
_WAITING_FOR_COMMITS = 8
_SLOW_REPLY_SECONDS = 2.0
# No network holds a request back on its way to an emulator.
_LOCAL_LANDING_SECONDS = 3.0
_REQUEST_BYTES = 2 << 20
_WINDOW = 16_000
# A round trip shorter than the reading of a batch needs no reading ahead.
_READ_SECONDS = 0.001
# This is the fastest that a job writes, in items a second, with a margin.
_TOP_RATE = 400_000
# Once some writes are held up, reading this far ahead finds others to send.
_WIDE_WINDOW = 200_000


def landing_seconds(table: Table) -> float:
    """Return how long to wait for a write that was in flight when its process died."""
    return _LOCAL_LANDING_SECONDS if table.client.loopback else LAST_LANDING_SECONDS


def take_deletes(quota: Quota, batch: WriteBatch) -> None:
    """Count the batch's deletes against `--max-deletes`, and raise if they are too many."""
    writes = zip(batch.keys, batch.operations, strict=True)
    if quota.take(key for key, operation in writes if operation is Operation.DELETE):
        raise DynaferryError(
            f"There are more items to delete than the {quota.most:,} that --max-deletes allows. "
            "If they should go, raise it for the next run."
        )


async def _open_in_worker(address: TableAddress, setup: WorkerSetup) -> "TableSink":
    table = await setup.runtime.table(address)
    if setup.editor:
        reads = PacedReads(table, setup.reads)
        sender = edit_sender(reads, setup.editor, setup.filter, setup.mode.batch_size)
    else:
        sender = sender_for(table, setup.mode)
    sink = TableSink(table, sender, setup.writes, setup.reporter)
    sink.on_unacknowledged = lambda keys: setup.on_unacknowledged()
    return sink


class TableSink:
    """Writes to a table through a `Sender`. With `unacknowledged`, it corrects late writes."""

    def __init__(
        self,
        table: Table,
        sender: Sender,
        limiter: RateLimiter,
        reporter: Reporter,
        unacknowledged: UnacknowledgedWrites | None = None,
        deletes: Quota | None = None,
        conditional: bool = False,
    ) -> None:
        self.window = _WINDOW
        self.touched = False
        self.spools = False
        # This gets the keys of each unacknowledged request, or an empty list if a worker sent it.
        self.on_unacknowledged: Callable[[list[Key]], None] = lambda keys: None
        # This tells whether an earlier run applied an exactly-once update to a key of an ordered
        # source.
        self.has_updated: Callable[[Key], bool] = lambda key: False
        self.shared: SharedTarget | None = None
        if sender.shareable and deletes is None:
            self.shared = SharedTarget(
                open_in_worker=partial(_open_in_worker, table.address),
                limiter=limiter,
                on_unacknowledged=lambda: self.on_unacknowledged([]),
                late_write_seconds=LATE_WRITE_SECONDS,
                last_landing_seconds=LAST_LANDING_SECONDS,
            )
        self._deletes, self._reporter = deletes, reporter
        self.table, self._sender, self.limiter = table, sender, limiter
        self.corrector: Corrector | None = None
        if unacknowledged:
            self.corrector = Corrector(
                table=table,
                unacknowledged=unacknowledged,
                overwrites=sender.overwrites,
                merges=isinstance(sender, ConditionalSender),
                conditional=conditional,
                send=self._send_corrections,
                is_busy=self._is_busy,
            )
        self._order = KeyOrder(sender.overwrites)
        self._queue = PartitionQueue()
        # These are the unfinished deliveries, with their keys.
        self._deliveries: dict[Delivery, list[Key]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        # This many tasks are sending. The idle ones wait on these futures.
        self._running = 0
        self._idle: list[asyncio.Future[None]] = []
        times = _WAITING_FOR_COMMITS if write_guard.get() and not sender.shareable else 1
        self._most_running, self._ceiling = _FIRST_IN_FLIGHT * times, _MOST_IN_FLIGHT * times
        self._shortest_round_trip = _SLOW_REPLY_SECONDS
        self._room = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._throttled = ThrottledKeys(table, reporter)
        # A key with a write that may still land is held until this time.
        self._held_until: dict[Key, float] = {}
        self._failure: BaseException | None = None
        self._closed = self._has_large_items = False

    async def write(self, batch: WriteBatch, /) -> asyncio.Future[Outcome]:
        refused = {}
        if batch.maybe_replaced:
            refused = await items_in_the_way(self.table, batch, self.has_updated)
        if self._failure:
            raise self._failure
        if self._deletes and Operation.DELETE in batch.operations:
            take_deletes(self._deletes, batch)
        delivery = self._admit(batch, refused)
        # The wait has a limit, so that one stuck request does not stop the reading.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                while not self._wants_more():
                    self._room.clear()
                    await self._room.wait()
        return delivery.done

    def checkpoint(self) -> None:
        return None

    async def recover(self, stopped_at: float) -> None:
        # What was in flight at a kill was not recorded, so it cannot be corrected afterwards.
        wait = landing_seconds(self.table)
        await asyncio.sleep(min(wait, stopped_at + wait - time.time()))
        await self._sender.recover()

    async def commit(self) -> None:
        if self.corrector:
            await correct_late_writes(self.corrector)
        await self.table.confirm()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        while self._idle:
            self._idle.pop().cancel()
        if self._tasks:
            # What is acknowledged in this moment need not be sent again by a resume.
            _, unanswered = await asyncio.wait(self._tasks, timeout=1)
            self.touched |= bool(unanswered)
            for task in unanswered:
                task.cancel()
            await asyncio.gather(*unanswered, return_exceptions=True)
        await self._sender.close()

    def _admit(self, batch: WriteBatch, refused: dict[int, str]) -> Delivery:
        left = len(batch.items) - len(refused)
        delivery = Delivery(left, asyncio.Future(), batch.partition, Outcome(refused))
        self._deliveries[delivery] = batch.keys
        self._has_large_items |= (
            max(map(len, batch.items), default=0) * MOST_STATEMENTS > _REQUEST_BYTES
        )
        columns = batch.operations, batch.keys, batch.items, batch.changes or repeat(None)
        writes = list(map(Write, *columns, repeat(delivery), count()))
        keys = batch.keys
        if refused:
            writes = [write for write in writes if write.index not in refused]
            keys = list(map(key_of, writes))
        self._queue.add(self._order.admit(keys, writes))
        self._acknowledge(delivery, 0)
        self._wake()
        return delivery

    def _send_corrections(self, batch: WriteBatch) -> Delivery:
        if self._failure:
            raise self._failure
        return self._admit(batch, {})

    def _is_busy(self, key: Key) -> bool:
        return any(key in keys for keys in self._deliveries.values())

    def _widen_window(self) -> None:
        self.window = _WIDE_WINDOW
        self._room.set()

    def _wants_more(self) -> bool:
        """Return whether the sink needs more writes to keep its requests full.

        Reading no further ahead than the round trip needs keeps rows in the CPU's cache, which
        saves a quarter of the cost.
        """
        ahead = self._queue.count + self._running * self._sender.size
        return (
            self._closed
            or self.window == _WIDE_WINDOW
            or ahead <= max(0, self._shortest_round_trip - _READ_SECONDS) * _TOP_RATE
        )

    def _wake(self) -> None:
        """Start or wake as many sending tasks as there is work and room for."""
        if self._wants_more():
            self._room.set()
        if self._closed:
            return
        if ready := self._queue.ready():
            for _ in range(
                min(
                    self._most_running - self._running,
                    math.ceil(ready / self._sender.size),
                )
            ):
                self._running += 1
                if self._idle:
                    self._idle.pop().set_result(None)
                else:
                    self._tasks.append(asyncio.create_task(self._keep_sending()))
        if (seconds := self._queue.next_timer()) is not None:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(seconds + 0.002, self._wake)

    async def _keep_sending(self) -> None:
        try:
            while not self._closed:
                await self.limiter.acquire()
                if (
                    not self._closed
                    and self._running <= self._most_running
                    and (writes := self._next_writes())
                ):
                    await self._send(writes)
                    if self._queue.count > self._running * self._sender.size:
                        self._wake()
                elif not self._closed:
                    self._running -= 1
                    self._idle.append(woken := asyncio.Future[None]())
                    if self._queue.count or self._wants_more():
                        self._wake()
                    await woken
        except Exception as error:
            self._failure, self._closed = self._failure or error, True
            self._room.set()
            for delivery in self._deliveries:
                if not delivery.done.done():
                    delivery.done.set_exception(error)

    def _next_writes(self) -> list[Write]:
        writes = (
            self._queue.take(self.limiter.batch_size(self._sender.size))
            if self._queue.count
            else []
        )
        while (
            self._has_large_items
            and len(writes) > 1
            and sum(len(write.item) for write in writes) > _REQUEST_BYTES
        ):
            self._queue.add([writes.pop()], first=True)
        return writes

    async def _send(self, writes: list[Write]) -> None:
        attempt = Attempt(
            writes, self.limiter.needs_costs, on_unacknowledged=self._note_unacknowledged
        )
        reservation, started = self.limiter.reserve(len(writes)), time.monotonic()
        try:
            await self._sender.send(attempt)
        except ThrottledError as error:
            attempt.unprocessed, attempt.throttled_by = writes, error.reasons
        finally:
            self.touched |= attempt.partly_applied or attempt.unacknowledged_at is not None
        if attempt.note:
            self._reporter.note(attempt.note)
        finished = writes
        if attempt.unprocessed:
            reasons = [*attempt.throttled_by] or [
                "the table, an index or a partition is at its limit"
            ]
            self._retry_later(list(attempt.unprocessed), reasons)
            again = {write.key for write in attempt.unprocessed}
            finished = [write for write in writes if write.key not in again]
        consumed = None
        if attempt.report_costs:
            consumed = consumed_units(attempt.consumed, estimated_units(finished))
        self.limiter.record(reservation, len(finished), len(attempt.unprocessed), consumed)
        self.touched |= len(finished) > len(attempt.refused)
        seconds = time.monotonic() - started
        slow = seconds > _SLOW_REPLY_SECONDS
        self._shortest_round_trip = min(self._shortest_round_trip, seconds)
        self._most_running = (
            max(1, self._most_running - 1) if slow else min(self._ceiling, self._most_running + 1)
        )
        self._conclude(attempt, finished)

    def _note_unacknowledged(self, writes: list[Write]) -> None:
        self.on_unacknowledged(list(map(key_of, writes)))
        if self.corrector:
            self.corrector.note_unacknowledged(writes)

    def _retry_later(self, writes: list[Write], reasons: list[str]) -> None:
        self._widen_window()
        refusals = self._throttled.add(map(key_of, writes), reasons)
        self._queue.put_back(writes, refusals, self._shortest_round_trip)

    def _conclude(self, attempt: Attempt, finished: list[Write]) -> None:
        refused = set()
        for write, reason in attempt.refused:
            refused.add(write.key)
            write.delivery.outcome.refused[write.index] = reason
        for write in attempt.condition_failed:
            write.delivery.outcome.condition_failed.add(write.index)
        if self.corrector and self.corrector.unacknowledged.keys:
            self.corrector.note_finished(finished, refused)
        if self._throttled.keys and finished:
            self._throttled.remove(map(key_of, finished))
        if attempt.unacknowledged_at is not None:
            self._widen_window()
            self._held_until |= dict.fromkeys(
                [w.key for w in attempt.writes], attempt.unacknowledged_at + LATE_WRITE_SECONDS
            )
        wait = (
            max((self._held_until.pop(write.key, 0) for write in finished), default=0)
            - time.monotonic()
            if self._held_until
            else 0
        )
        if wait > 0:
            asyncio.get_running_loop().call_later(wait, self._release, finished, refused)
        else:
            self._release(finished, refused)

    def _release(self, writes: list[Write], refused: set[Key]) -> None:
        overtaken, free = self._order.release(writes, refused)
        deliveries = list(map(delivery_of, writes + overtaken if overtaken else writes))
        if deliveries and deliveries.count(deliveries[0]) == len(deliveries):
            self._acknowledge(deliveries[0], len(deliveries))
        else:
            for delivery, number in Counter(deliveries).items():
                self._acknowledge(delivery, number)
        if free:
            self._queue.add(free)
            self._wake()

    def _acknowledge(self, delivery: Delivery, number: int) -> None:
        delivery.left -= number
        if not delivery.left:
            self._deliveries.pop(delivery, None)
            if not delivery.done.done():
                delivery.done.set_result(delivery.outcome)
