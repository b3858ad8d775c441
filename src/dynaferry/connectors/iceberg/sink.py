"""An Iceberg table as a sink. Writes wait on disk, and each commit publishes all of them."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.dynamodb.sink import take_deletes
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.pending import Pending
from dynaferry.connectors.iceberg.writer import Publication, Published, Writer
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.state.held_positions import Commit, SinkClosedError
from dynaferry.state.quotas import Quota


class IcebergSink(ImmediateSink):
    """Holds back a job's first writes, such as a scan, until it is told to `publish` them.

    Those are kept with the job's checkpoints, so that a resume need not read them again. Later ones
    need not be, since a resume starts from the position in the table.
    """

    def __init__(
        self,
        link: CatalogLink,
        writer: Writer,
        folder: Path,
        lengths: Any,
        publication: Callable[[Pending], Publication],
        on_published: Callable[[Publication, Published], None],
    ) -> None:
        """`lengths` is what `checkpoint` gave in an earlier run, if its writes are still wanted."""
        self._link, self._writer, self._folder = link, writer, folder
        self._publication, self._on_published = publication, on_published
        self._pending = Pending(folder, lengths or (0, 0))
        self.position: Callable[[], Commit] | None = None
        self.on_commit: Callable[[Commit], None] = lambda commit: None
        self.deletes: Quota | None = None
        self.is_committed = not lengths
        self._turn = asyncio.Lock()
        self._failure: BaseException | None = None
        self._closed = False

    async def store(self, writes: WriteBatch) -> Outcome:
        if self.deletes and Operation.DELETE in writes.operations:
            take_deletes(self.deletes, writes)
        async with self._turn:
            if self._failure:
                raise self._failure
            self.touched, self.is_committed = True, False
            self._pending.add(writes)
        return Outcome()

    def checkpoint(self) -> Any:
        is_kept = not (self._writer.record.published or self.is_committed)
        return list(self._pending.sync()) if is_kept else None

    async def flush(self) -> None:
        await self._commit(publishes=False)

    async def publish(self) -> None:
        await self._commit(publishes=True)

    async def commit(self) -> None:
        await self._commit(publishes=True, finished=True)

    async def close(self) -> None:
        self._closed = True
        self._link.close()
        self._pending.close()

    async def _commit(self, publishes: bool, finished: bool = False) -> None:
        async def commit() -> None:
            async with self._turn:
                if self._closed:
                    raise SinkClosedError(f"The job has stopped writing to {self._link}.")
                if self._failure:
                    raise self._failure
                try:
                    await self._commit_now(publishes or self._writer.record.published, finished)
                except BaseException as error:
                    self._failure = error
                    if not (self._closed and isinstance(error, DynaferryError)):
                        raise

        # A caller that is cancelled, such as a withdrawn cut-over, must not fail the sink.
        await asyncio.shield(commit())
        if self._failure:
            raise SinkClosedError(f"The job has stopped writing to {self._link}.")

    async def _commit_now(self, publishes: bool, finished: bool) -> None:
        if not (publishes or self.is_committed):
            return
        assert self.position is not None
        commit = self.position()
        commit = commit._replace(finished=finished or commit.finished)
        # The spool's last items are written out here, since the job's checkpoints use it too.
        self._pending.items.observed()
        self.touched |= publishes
        publication = self._publication(self._pending) if publishes else None
        published = await self._writer.commit(commit, publication)
        if self._closed:
            return
        self._pending.close()
        self._pending, self.is_committed = Pending(self._folder), True
        self.on_commit(commit)
        if publication:
            self._on_published(publication, published)
