"""Keeping any target equal to a table: fix a stream position, backfill, and replay the stream."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import alongside
from dynaferry.base.options import Connection, Pace
from dynaferry.base.reporting import Progress
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.migration_records import MigrationRecord

T = TypeVar("T")
Prepare = Callable[[Transfer], Awaitable[Transfer]]

POSITIONING, FOLLOWING = "Finding the stream's position", "Following"


async def _unchanged(transfer: Transfer) -> Transfer:
    return transfer


@dataclass(kw_only=True)
class ContinuousCopy:
    """Copies a table into any sink that takes deletes, and then applies the table's changes to it.

    Changes wait in the spool until every backfill write is acknowledged, because a backfill that
    races the stream can bring a deleted item back. A stopped job continues from its saved state.
    """

    stream: StreamSource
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
        # An export shows an earlier moment than the job's start, so it needs the older records.
        self.stream.follower.dropping = not (self._record.via_export or self._record.scan_begun)
        return await alongside(self._copy(stop), self.stream.fill_spool())

    async def _copy(self, stop: Callable[[Transfer], Coroutine[Any, Any, T]]) -> T:
        if not self._record.scan_begun:
            await self._fix_position()
        if not self._record.backfilled:
            backfill = await self.prepare_backfill(_tending_spool(self.backfill, self.stream))
            await backfill.run()
            self._record.backfilled, self._record.backfilled_at = True, time.time()
            self.backfill.job.save()
        in_order = replace(self.backfill, plan=replace(self.backfill.plan, ordered=True))
        replay = await self.prepare_replay(replay_of(self.stream, in_order, FOLLOWING))
        return await alongside(stop(replay), replay.run())

    async def _fix_position(self) -> None:
        await alongside(self.stream.follower.skip_old_records(), self._keep_showing_positioning())
        # This is saved before the table's first read, as no later record may ever be dropped.
        self.stream.follower.dropping = False
        self._record.scan_begun = True
        self.backfill.job.save()

    async def _keep_showing_positioning(self) -> None:
        while True:
            phase, trouble = POSITIONING, self.backfill.runtime.trouble()
            self.backfill.job.publish(phase=phase, trouble=trouble)
            self.backfill.reporter.progress(Progress(phase, 0, None, trouble or ""))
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


def replay_of(stream: StreamSource, transfer: Transfer, phase: str) -> Transfer:
    """Return an endless transfer of the stream's changes, with the sink and job of `transfer`."""
    plan = replace(transfer.plan, count_repeats=False)
    replay = replace(transfer, source=stream, plan=plan, phase=phase, pace=Pace())
    return _tending_spool(replay, stream)


def _tending_spool(transfer: Transfer, stream: StreamSource) -> Transfer:
    """Return a transfer that also trims the spool and reports the lag after each checkpoint."""

    def on_checkpoint() -> str:
        spool = stream.spool
        # The position has just been saved, so no resume needs the pages before it.
        spool.trim(transfer.checkpointer.part(stream.part).position or 0)
        lag, records, size = stream.lag(), spool.records, spool.bytes
        transfer.job.publish(lag=round(lag, 1), spool_records=records, spool_bytes=size)
        words = f"lag {lag:.0f} s, spool {records:,} changes ({size / 2**20:,.1f} MB)"
        return ", ".join(filter(None, [words, transfer.on_checkpoint()]))

    return replace(transfer, on_checkpoint=on_checkpoint)
