"""Encoding several batches of a part at once in other processes, and giving them back in order."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

from dynaferry.connectors.source import DefersParsing, Source
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.model.batches import Batch, Items, Position, Unparsed
from dynaferry.model.writes import WriteBatch

# A piece has the writes for the start of a batch, and the records that are left, if any are.
Piece = tuple[WriteBatch, Batch | None]


def first_piece(encoder: Encoder, batch: Batch | Unparsed) -> Piece:
    parsed = batch.parsed() if isinstance(batch, Unparsed) else batch
    writes = encoder.encode(parsed)
    if writes.unfinished:
        return writes, parsed.slice(writes.batch.count)
    # The coordinator has these records, so they are not sent back.
    return replace(writes, batch=Items(records=[])) if parsed is batch else writes, None


async def encoded_ahead(
    source: Source,
    part: str,
    position: Position,
    encode: Callable[[Batch | Unparsed], Awaitable[Piece]],
    ahead: Callable[[], int],
) -> AsyncGenerator[WriteBatch, None]:
    """Yield the part's writes. `encode` gives a `first_piece`, for `ahead` batches at once."""
    waiting: asyncio.Queue[asyncio.Task[Piece] | None] = asyncio.Queue()
    taken = asyncio.Event()

    async def piece_of(batch: Batch | Unparsed) -> Piece:
        writes, rest = await encode(batch)
        if rest is None and not isinstance(batch, Unparsed):
            writes.batch = batch
        return writes, rest

    async def keep_reading() -> None:
        try:
            async for batch in batches:
                waiting.put_nowait(asyncio.create_task(piece_of(batch)))
                while waiting.qsize() >= max(1, ahead()):
                    taken.clear()
                    await taken.wait()
        finally:
            waiting.put_nowait(None)

    read = source.read_unparsed if isinstance(source, DefersParsing) else source.read
    batches: AsyncGenerator[Batch | Unparsed, None] = read(part, position)
    rest: Batch | Unparsed | None
    async with aclosing(batches):
        while not ahead():
            if (rest := await anext(batches, None)) is None:
                return
            while rest is not None:
                writes, rest = await piece_of(rest)
                yield writes
                del writes
        # Reading has a task of its own, so that a source that stalls holds back no finished batch.
        reading = asyncio.create_task(keep_reading())
        try:
            while oldest := await waiting.get():
                taken.set()
                writes, rest = await oldest
                yield writes
                while rest is not None:
                    writes, rest = await piece_of(rest)
                    yield writes
            await reading
        finally:
            left = [reading, *filter(None, (waiting.get_nowait() for _ in range(waiting.qsize())))]
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)
