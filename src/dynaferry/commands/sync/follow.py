"""Keeping any target equal to a table: fix a position, backfill, and replay the changes."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import alongside
from dynaferry.base.options import Connection, Pace
from dynaferry.base.reporting import Progress
from dynaferry.commands.sync.lineage import followed_arn
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.dynamodb.streams.settings import view_type
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import needs_old_images
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.migration_records import MigrationRecord

T = TypeVar("T")
Prepare = Callable[[Transfer], Awaitable[Transfer]]

POSITIONING, FOLLOWING = "Finding the stream's position", "Following"


async def _unchanged(transfer: Transfer) -> Transfer:
    return transfer


class Changes(ABC):
    """A table's changes, which are kept from before a backfill until they have been applied."""

    # This has one part, which never ends.
    source: Source

    async def keep(self, record: MigrationRecord) -> None:  # noqa: B027
        """Save the changes as they arrive, if nothing else does. This runs beside the whole job."""

    async def fix_position(self, backfill: Transfer) -> None:  # noqa: B027
        """Return once no change is missed that the backfill may not show."""

    @abstractmethod
    def after_checkpoint(self, transfer: Transfer) -> str:
        """Publish the lag, and return it in words. What the checkpoint covers may be dropped."""


@dataclass
class StreamChanges(Changes):
    """The changes in a table's stream, which wait in a spool."""

    source: StreamSource

    async def keep(self, record: MigrationRecord) -> None:
        # An export shows an earlier moment than the job's start, so it needs the older records.
        self.source.follower.dropping = not (record.via_export or record.scan_begun)
        await self.source.fill_spool()

    async def fix_position(self, backfill: Transfer) -> None:
        follower = self.source.follower
        await alongside(follower.skip_old_records(), _keep_showing_positioning(backfill))
        follower.dropping = False

    def trim(self, transfer: Transfer) -> None:
        """Drop the pages that the checkpoint covers."""
        self.source.spool.trim(transfer.checkpointer.part(self.source.part).position or 0)

    def after_checkpoint(self, transfer: Transfer) -> str:
        stream, spool = self.source, self.source.spool
        self.trim(transfer)
        lag, records, size = stream.lag(), spool.records, spool.bytes
        transfer.job.publish(lag=round(lag, 1), spool_records=records, spool_bytes=size)
        return f"lag {lag:.0f} s, spool {records:,} changes ({size / 2**20:,.1f} MB)"


@dataclass(kw_only=True)
class ContinuousCopy:
    """Copies a table into any sink that takes deletes, and then applies the table's changes to it.

    Changes wait until every backfill write is acknowledged, because a backfill that races them can
    bring a deleted item back. A stopped job continues from its saved state.
    """

    changes: Changes
    # The replay uses the same sink, plan and job as this transfer.
    backfill: Transfer
    # Each of these is called just before its transfer begins, and returns the transfer to run.
    prepare_backfill: Prepare = _unchanged
    prepare_replay: Prepare = _unchanged

    @property
    def _record(self) -> MigrationRecord:
        return self.backfill.job.record.migration

    async def run(self, stop: Callable[[Transfer], Coroutine[Any, Any, T]]) -> T:
        """Run until `stop` returns, and return its result.

        `stop` is called with the replay's transfer when the replay begins.
        """
        return await alongside(self._copy(stop), self.changes.keep(self._record))

    async def _copy(self, stop: Callable[[Transfer], Coroutine[Any, Any, T]]) -> T:
        if not self._record.scan_begun:
            await self.changes.fix_position(self.backfill)
            # This is saved before the table's first read, as no later record may ever be dropped.
            self._record.scan_begun = True
            self.backfill.job.save()
        if not self._record.backfilled:
            backfill = await self.prepare_backfill(_showing_lag(self.backfill, self.changes))
            await backfill.run()
            self._record.backfilled, self._record.backfilled_at = True, time.time()
            self.backfill.job.save()
        in_order = replace(self.backfill, plan=replace(self.backfill.plan, ordered=True))
        replay = await self.prepare_replay(replay_of(self.changes, in_order, FOLLOWING))
        return await alongside(stop(replay), replay.run())


async def _keep_showing_positioning(backfill: Transfer) -> None:
    while True:
        phase, trouble = POSITIONING, backfill.runtime.trouble()
        backfill.job.publish(phase=phase, trouble=trouble)
        backfill.reporter.progress(Progress(phase, 0, None, trouble or ""))
        await asyncio.sleep(0.1)


async def streams_of(table: Table, runtime: Runtime) -> DynamoDB:
    """Return the client of a table's stream, for a job that runs for days.

    It and the table's client then wait out any outage, unless `--retry-for` says otherwise.
    """
    streams = await runtime.client(table.address, "dynamodbstreams")
    for client in (table.client, streams):
        if client.retry_timeout == Connection().retry_for:
            client.retry_timeout = math.inf
    return streams


def followed_stream(
    source: TableSource,
    client: DynamoDB,
    spool: StreamSpool,
    record: MigrationRecord,
    encoder: Encoder,
) -> StreamSource:
    """Return the stream of the source's table, from where the job's record says."""
    old = source.info.table
    assert old is not None
    assert encoder.plan.keys is not None
    has_new_images = "NEW" in (view_type(old) or "")
    stream = StreamSource(
        table=old,
        client=client,
        arn=followed_arn(record),
        spool=spool,
        since=record.replays_from,
        rereads=None if has_new_images else PacedReads(old, source.limiter),
        needs_old_images=needs_old_images(encoder.shaper, old.keys, encoder.plan.keys),
    )
    stream.follower.may_end = record.stream_closed
    return stream


def replay_of(changes: Changes, transfer: Transfer, phase: str) -> Transfer:
    """Return an endless transfer of the changes, with the sink and the job of `transfer`."""
    plan = replace(transfer.plan, count_repeats=False)
    replay = replace(transfer, source=changes.source, plan=plan, phase=phase, pace=Pace(workers=1))
    return _showing_lag(replay, changes)


def _showing_lag(transfer: Transfer, changes: Changes) -> Transfer:
    def on_checkpoint() -> str:
        words = [changes.after_checkpoint(transfer), transfer.on_checkpoint()]
        return ", ".join(filter(None, words))

    return replace(transfer, on_checkpoint=on_checkpoint)
