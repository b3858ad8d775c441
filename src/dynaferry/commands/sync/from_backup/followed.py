"""A continuous backup as the two sources of a sync: a restore to backfill from, and then its log.

Nothing here depends on what kind of target the sync has.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from typing import Self

from dynaferry.base.concurrency import until
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter, duration
from dynaferry.commands.sync.follow import Changes
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.finding import find_backup
from dynaferry.connectors.continuous.following import BrokenLogError, LogSource, Place
from dynaferry.connectors.continuous.restoring import Restore, View, choose_restore
from dynaferry.connectors.exports.chains import Chain
from dynaferry.connectors.exports.source import ExportChain
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.formats.backup_log.records import Span
from dynaferry.model.batches import Position
from dynaferry.model.results import Comparison
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.migration_records import FollowedLog

# A running backup writes a segment at least once a minute.
STALLED_SECONDS = 180


@dataclass
class FollowedBackup:
    """Opens the sources of one table's continuous backup."""

    backup: ContinuousBackup
    request: SourceRequest
    runtime: Runtime

    @classmethod
    async def find(cls, request: SourceRequest, runtime: Runtime) -> Self:
        """Find the backup. Its reads wait out any outage, unless `--retry-for` says otherwise."""
        path, connection = request.address.given, request.address.connection
        if connection.retry_for == Connection().retry_for:
            connection = replace(connection, retry_for=math.inf)
        request = replace(request, address=replace(request.address, connection=connection))
        store = runtime.store(path, connection)
        backup = await asyncio.to_thread(find_backup, store, path, request.read.table)
        return cls(backup, request, runtime)

    def __str__(self) -> str:
        return str(self.backup)

    @property
    def span(self) -> Span:
        return self.backup.spans[-1]

    async def refresh(self) -> None:
        await asyncio.to_thread(self.backup.refresh)

    def restore(self, view: View | None = None, *, may_be_old: bool = False) -> Restore:
        """Choose the restore that has this view, or else the newest, which the log continues."""
        restore = choose_restore(self.backup, None, view)
        if view is None and not may_be_old and restore.span.id != self.span.id:
            raise DynaferryError(
                f"The continuous backup {self} has a gap ({self.span.gap}), and cannot restore any "
                "later time yet. Run this again once `dynaferry ls` shows that it can."
            )
        return restore

    def open(self, restore: Restore, reporter: Reporter) -> AbstractAsyncContextManager[Source]:
        chain = Chain(str(self), [restore.export], restore.notes(), restore=restore)
        return ExportChain(chain).open_source(self.request, self.runtime, reporter)

    async def compare_newest(self, comparer: Comparer, replay: Transfer) -> Comparison:
        """Compare the comparer's target with the newest state of the backup."""
        await self.refresh()
        async with self.open(self.restore(), Reporter()) as newest:
            comparer.source = newest
            return await comparer.run_apart(replay.job, replay.limits)

    def changes(self, record: FollowedLog, *, needs_old_images: bool) -> "LogChanges":
        own = ContinuousBackup(self.backup.store, self.backup.folder)
        start = Place(*record.start)
        return LogChanges(LogSource(own, record.span, start, needs_old_images=needs_old_images))


@dataclass
class OpenRestore:
    """Keeps one restore of a backup open as a source."""

    backup: FollowedBackup
    stack: AsyncExitStack
    reporter: Reporter
    restore: Restore | None = None

    async def open(self, view: View | None, *, may_be_old: bool = False) -> Source:
        """Return the restore with this view. Without one, return the open one or else the newest.

        If it `may_be_old`, that can be from before a gap.
        """
        if self.restore is None or view not in (None, self.restore.view):
            await self.close()
            self.restore = self.backup.restore(view, may_be_old=may_be_old)
            opening = self.backup.open(self.restore, self.reporter)
            self._source = await self.stack.enter_async_context(opening)
        return self._source

    async def close(self) -> None:
        await self.stack.aclose()


def log_after(restore: Restore) -> FollowedLog:
    """Return the record of a job that backfills from the newest restore."""
    start = list(Place.after(restore.span))
    return FollowedLog(folder=restore.folder, span=restore.span.id, view=restore.view, start=start)


def way_out(error: BrokenLogError) -> str:
    start_over = "start over with --restart, which also removes the items deleted meanwhile"
    if not error.by_damage:
        return f"{error}, so changes are lost and the target is stale. To go on, {start_over}."
    return (
        f"{error}, so the target falls behind. If you can put that back, do so and run this again. "
        f"Otherwise run the sync that keeps the backup once with --restart, and then {start_over}."
    )


@dataclass
class LogChanges(Changes):
    """The changes in a backup's log. They need no spool, because the log keeps them."""

    source: LogSource

    def applied(self, transfer: Transfer) -> Place:
        """Return the place up to which the target has acknowledged every change."""
        return self.source.place_of(transfer.checkpointer.part(self.source.part).position)

    def after_checkpoint(self, transfer: Transfer) -> str:
        lag = max(0.0, time.time() - self.applied(transfer).horizon)
        transfer.job.publish(lag=round(lag, 1))
        idle = self.source.idle_seconds
        stalled = f", the backup has not grown for {duration(idle)}"
        return f"lag {lag:.0f} s{stalled if idle > STALLED_SECONDS else ''}"

    def finishing(self, feed: Feed, replay: Transfer) -> Feed:
        """Return a feed that reports a break in the log only once all before it is applied."""

        async def finished(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
            try:
                async with aclosing(feed(part, position)) as batches:
                    async for writes in batches:
                        yield writes
            except BrokenLogError:
                await until(lambda: self.applied(replay) == self.source.place)
                raise

        return finished
