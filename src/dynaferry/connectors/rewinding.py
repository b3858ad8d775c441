"""Reading ahead in a source that can be read only once, such as a pipe or a generator."""

import pickle
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

from dynaferry.base.scratch import Spool
from dynaferry.connectors.source import Source
from dynaferry.model.batches import Batch, Position


class RewindingSource:
    """Stores what it reads on disk while `keeping`, and starts the next read with that."""

    limiter = None

    def __init__(self, inner: Source) -> None:
        self.info = inner.info
        self.keeping = False
        self._inner = inner
        self._kept: Spool | None = None
        # This read of the inner source continues after the batches that are kept.
        self._rest: AsyncGenerator[Batch, None] | None = None

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        rest = self._rest = self._rest or self._inner.read(part, after)
        for block in self._kept or ():
            yield pickle.loads(block)
        if self.keeping:
            kept = self._kept = Spool() if self._kept is None else self._kept
            async for batch in rest:
                kept.add(pickle.dumps(batch))
                yield batch
            return
        async with aclosing(self):
            async for batch in rest:
                yield batch

    async def confirm(self) -> None:
        await self._inner.confirm()

    async def aclose(self) -> None:
        rest, kept = self._rest, self._kept
        self._rest = self._kept = None
        if kept is not None:
            kept.close()
        if rest:
            await rest.aclose()


@contextmanager
def reading_ahead(source: Source) -> Iterator[None]:
    """Let the block read from the source without using up any records that the job needs."""
    if not isinstance(source, RewindingSource):
        yield
        return
    source.keeping = True
    try:
        yield
    finally:
        source.keeping = False
