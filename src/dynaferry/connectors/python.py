"""Any iterable of dicts as a source, plain or async."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from typing import Any

from dynaferry.base.async_calls import OnCallersLoop
from dynaferry.base.concurrency import async_call, on_callers_thread
from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.connectors.source import Evidence, SourceIdentity, SourceInfo
from dynaferry.formats.batcher import JsonRecord, batched, items_or_events, runs_of_records
from dynaferry.model.batches import BATCH_RECORDS, Batch, Position, Unreadable
from dynaferry.model.codec.from_plain import item_of_record
from dynaferry.model.values import item_from_plain
from dynaferry.runtime.ratelimit.limiter import RateLimiter

# This yields a source's batches from the start. There is at least one, and the last is marked.
Batches = Callable[[], AsyncGenerator[Batch, None]]

_NAME = "the iterable"
# A generator that never waits would otherwise keep the caller's loop to itself.
_RECORDS_AT_A_TIME = 100


def open_iterable(
    records: Iterable[Any] | AsyncIterable[Any], twice: bool
) -> AbstractAsyncContextManager["IterableSource"]:
    call = async_call.get()
    if call and isinstance(records, AsyncIterable):
        return open_batches(lambda: OnCallersLoop(_async_batches(records, twice), call).values())
    if not isinstance(records, Iterable):
        raise DynaferryError(
            "An async iterable needs your event loop, which this call would block. Await the call "
            "of the same name in dynaferry.aio."
        )
    return open_batches(partial(_plain_batches, records, twice))


@asynccontextmanager
async def open_batches(batches: Batches, name: str = _NAME) -> AsyncIterator["IterableSource"]:
    async with aclosing(batches()) as opened:
        yield IterableSource(batches, await anext(opened), opened, name)


class IterableSource:
    """Reads the caller's own records. The first read continues from the batch that was sampled."""

    limiter: RateLimiter | None = None

    def __init__(
        self, batches: Batches, first: Batch, rest: AsyncGenerator[Batch, None], name: str
    ) -> None:
        self._batches = batches
        self._opened: tuple[Batch, AsyncGenerator[Batch, None]] | None = first, rest
        identity = uuid.uuid4().hex
        self.info = SourceInfo(
            name=name,
            identity=SourceIdentity(
                location=identity,
                records=identity,
                unresumable="it is a Python iterable",
                transient=True,
            ),
            evidence=Evidence(samples=[first], fully_sampled=first.last),
        )

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        (first, rest), self._opened = self._opened or (None, self._batches()), None
        async with aclosing(rest):
            if first:
                yield first
            async for batch in rest:
                yield batch

    async def confirm(self) -> None:
        """Do nothing, because the iterable is the caller's own and there is nothing to compare."""


async def _plain_batches(records: Iterable[Any], twice: bool) -> AsyncGenerator[Batch, None]:
    """Yield an iterable's records in batches, advancing it on the thread that passed it in."""
    iterator = await on_callers_thread(partial(iter, records))
    _check_repeatable(records, iterator, twice)
    # Records are converted one by one, as a generator may yield the same dict with new content.
    batches = batched(runs_of_records(enumerate(map(_record, iterator), 1)), items_or_events, _NAME)
    while True:
        batch = await on_callers_thread(batches.__next__)
        yield batch
        if batch.last:
            return


async def _async_batches(records: AsyncIterable[Any], twice: bool) -> AsyncGenerator[Batch, None]:
    iterator, done = aiter(records), 0
    _check_repeatable(records, iterator, twice)
    gathered: list[JsonRecord | bytes] = []

    def batch(last: bool) -> Batch:
        lines = range(done + 1, done + len(gathered) + 1)
        return items_or_events(gathered, origin=_NAME, lines=list(lines), last=last)

    try:
        while True:
            try:
                record = _record(await anext(iterator))
            except StopAsyncIteration:
                break
            if len(gathered) == BATCH_RECORDS:
                yield batch(last=False)
                gathered, done = [], done + BATCH_RECORDS
            gathered.append(record)
            if len(gathered) % _RECORDS_AT_A_TIME == 0:
                await asyncio.sleep(0)
    finally:
        if hasattr(iterator, "aclose"):
            await iterator.aclose()
    yield batch(last=True)


def _check_repeatable(records: object, iterator: object, twice: bool) -> None:
    if twice and iterator is records:
        raise DynaferryError(
            "This job reads its source twice, and an iterator runs once. Pass a list."
        )


def _record(plain: Any) -> JsonRecord | bytes:
    try:
        return item_of_record(plain) or item_from_plain(plain)
    except BadRecordError as error:
        return Unreadable(str(error), "json", dict(plain) if isinstance(plain, dict) else plain)
