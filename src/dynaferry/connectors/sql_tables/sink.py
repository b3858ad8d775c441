"""A database as a sink. Each transaction holds some batches and the job's position after them."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.dynamodb.sink import take_deletes
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.sql_tables.link import Link
from dynaferry.connectors.sql_tables.writer import Writer
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.state.held_positions import Commit, SinkClosedError, counted_by_name
from dynaferry.state.quotas import Quota

_COMMIT_SECONDS = 0.25
# The batches of an open transaction stay in memory, in case it must be made again.
_MOST_BYTES = 8 << 20
_LAST_COMMIT_SECONDS = 5


class Totals(msgspec.Struct):
    """How many values of each attribute went to the overflow, and how many rows to each table."""

    overflowed: dict[str, int] = {}
    rows: dict[str, int] = {}


class DatabaseSink(ImmediateSink):
    """Acknowledges a batch once it is in the open transaction.

    That is safe because a resume starts from the position in the database, and not from the job's
    own checkpoint. Anything else that must not run ahead of the rows waits for `on_commit`.
    """

    def __init__(self, link: Link, writer: Writer, totals: Any) -> None:
        self._link, self._writer = link, writer
        self.totals = msgspec.convert(totals or {}, Totals)
        # The job sets this before its first write. It describes all that has been acknowledged.
        self.position: Callable[[], Commit] | None = None
        # This is called with what `position` gave, once that is committed.
        self.on_commit: Callable[[Commit], None] = lambda commit: None
        # This is the quota of `--max-deletes`, if the job has one.
        self.deletes: Quota | None = None
        self._turn = asyncio.Lock()
        self._uncommitted_bytes = 0
        self._timer: asyncio.Task[None] | None = None
        # After a call that failed or was cancelled, the transaction may hold more than is counted.
        self._failure: BaseException | None = None
        self._closed = False

    async def store(self, writes: WriteBatch) -> Outcome:
        if self.deletes and Operation.DELETE in writes.operations:
            take_deletes(self.deletes, writes)
        async with self._turn:
            if self._uncommitted_bytes > _MOST_BYTES:
                await self._commit()
            self.touched = True
            while (applied := await self._call(partial(self._writer.apply, writes))) is None:
                await self._commit()
        outcome: Outcome = applied[0]
        stored = applied[1]
        self._uncommitted_bytes += 1 + sum(map(len, writes.items))
        overflowed = counted_by_name(self.totals.overflowed, stored.overflowed)
        self.totals = Totals(overflowed, dict(Counter(self.totals.rows) + stored.rows))
        self._timer = self._timer or asyncio.create_task(self._commit_soon())
        return outcome

    def checkpoint(self) -> Any:
        if isinstance(self._failure, DynaferryError) and not self._closed:
            raise self._failure
        return msgspec.to_builtins(self.totals)

    @property
    def is_committed(self) -> bool:
        return not self._uncommitted_bytes

    async def flush(self, finished: bool = False) -> None:
        """Commit all that has been acknowledged, with the position as it is now."""

        async def commit() -> None:
            async with self._turn:
                if self._closed:
                    raise SinkClosedError(f"The connection to {self._link} has been closed.")
                await self._commit(finished)

        # A caller that is cancelled, such as a withdrawn cut-over, must not fail the sink.
        await asyncio.shield(commit())

    async def publish(self) -> None:
        await self.flush()

    async def commit(self) -> None:
        await self.flush(finished=True)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with suppress(TimeoutError, DynaferryError):
            async with asyncio.timeout(_LAST_COMMIT_SECONDS), self._turn:
                if self._uncommitted_bytes and not self._failure:
                    await self._commit()
        if self._timer:
            self._timer.cancel()
        await self._link.close()

    async def _commit_soon(self) -> None:
        await asyncio.sleep(_COMMIT_SECONDS)
        # A failure is raised by the next write or checkpoint.
        with suppress(Exception):
            async with self._turn:
                self._timer = None
                if self._uncommitted_bytes:
                    await self._commit()

    async def _commit(self, finished: bool = False) -> None:
        assert self.position is not None
        try:
            commit = self.position()
        except Exception as error:
            self._failure = self._failure or error
            raise
        commit = commit._replace(finished=finished or commit.finished)
        await self._call(partial(self._writer.commit, commit))
        self._uncommitted_bytes = 0
        self.on_commit(commit)

    async def _call(self, work: Callable[..., Any]) -> Any:
        if self._failure:
            raise self._failure
        try:
            return await self._link.call(work)
        except BaseException as error:
            self._failure = error
            raise
