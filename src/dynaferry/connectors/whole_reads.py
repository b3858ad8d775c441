"""Reading a whole source from its start, one part after another."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from itertools import chain
from typing import TypeVar

from dynaferry.connectors.source import Parts
from dynaferry.model.batches import Position

T = TypeVar("T")


async def read_in_order(
    parts: Parts, read: Callable[[str, Position], AsyncGenerator[T, None]]
) -> AsyncGenerator[T, None]:
    """Yield the batches of every part, stage by stage. `read` is called as `Source.read` is."""
    for part in chain.from_iterable(parts.stages):
        async with aclosing(read(part, None)) as batches:
            async for batch in batches:
                yield batch
