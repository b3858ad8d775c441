"""Following a table's stream into one span of its log, until a gap ends that span."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.tables import MissingTableError, describe_without_ttl
from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.base.wording import counted
from dynaferry.commands.continuous_backup.planning import BackupPlan
from dynaferry.commands.continuous_backup.shaping import ChangeShaper
from dynaferry.commands.sync.checks import REPLAY_MARGIN_SECONDS
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.writer import LogWriter
from dynaferry.connectors.dynamodb.streams.follower import Follower, GapError, settle_seconds
from dynaferry.connectors.dynamodb.streams.settings import stream_arn
from dynaferry.formats.backup_log.records import Header, Span, StreamPosition
from dynaferry.model.descriptions import DeletingTableError
from dynaferry.spec.times import shown_time

_SEGMENT_SECONDS, _IDLE_SEGMENT_SECONDS = 10.0, 60.0
_LAST_COMMIT_SECONDS = 5
_DRAIN_SECONDS = 600


def with_new_span(backup: ContinuousBackup, plan: BackupPlan, gap: str | None) -> Header:
    """Return the header from which a new span begins. `gap` says why the one before it ended."""
    # If the log has lost its end, a base shows how far it went.
    first = max([backup.log.last + 1, *(base.record.first for base in backup.bases)])
    span = Span(
        id=secrets.token_hex(8),
        first=first,
        last=first - 1,
        gap=gap,
        table_arn=plan.table.arn,
        table_id=plan.table.id,
        stream_arn=str(stream_arn(plan.table)),
        key=plan.key,
        scope=plan.scope,
        options=plan.options,
        since=0,
    )
    return Header(
        backup=backup.header.backup if backup.header else span.id,
        position=StreamPosition(skips_before=plan.table.client.now() - REPLAY_MARGIN_SECONDS),
        spans=[*backup.spans, span],
    )


class Recorder:
    """Reads the stream, and commits a segment every few seconds."""

    def __init__(
        self,
        *,
        backup: ContinuousBackup,
        header: Header,
        plan: BackupPlan,
        streams: DynamoDB,
        settle: float | None,
        reporter: Reporter,
    ) -> None:
        self._table, self._settle, self._reporter = plan.table, settle, reporter
        self._shaper = ChangeShaper(plan)
        self.writer = LogWriter(backup.log, header, self._shaper, plan.table.client.now)
        self._follower = Follower(
            streams,
            header.span.stream_arn,
            self.writer,
            streams.now,
            since=header.position.skips_before,
        )
        # The last changes before a table is deleted may be the ones that matter most.
        self._follower.may_end = True
        self._follower.dropping = header.span.last < header.span.first
        # Segments are written often until the horizon has passed this time.
        self.awaited = 0

    @property
    def settle(self) -> float:
        return settle_seconds(self._follower.slowest) if self._settle is None else self._settle

    def latest_time(self) -> float:
        """Return a time that is not earlier than now, by any clock."""
        return max(time.time(), self._table.client.now(), self._follower.newest)

    async def run(self, beside: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run until cancelled, or raise `GapError`. `beside` runs once the log is this run's."""
        try:
            await alongside(self._record(beside), self._follower.run())
        except (asyncio.CancelledError, DynaferryError):
            # The stream still has these changes, so a failure here loses nothing.
            with suppress(TimeoutError, DynaferryError):
                async with asyncio.timeout(_LAST_COMMIT_SECONDS):
                    await self.writer.commit_what_is_left()
            raise

    async def _record(self, beside: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self._follower.dropping:
            await self._follower.skip_old_records()
            self._follower.dropping = False
            self.writer.span.since = int(self.latest_time())
        await self.writer.commit()
        await alongside(self._keep_committing(), beside())

    async def _keep_committing(self) -> None:
        writer, committed_at = self.writer, time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(committed_at + _SEGMENT_SECONDS - time.monotonic()):
                    await writer.is_due.wait()
            while not self._is_due(time.monotonic() - committed_at):
                await asyncio.sleep(_SEGMENT_SECONDS / 10)
            committed_at = time.monotonic()
            # The last second is left out, because more of its records may follow.
            horizon = math.floor(self._follower.read_up_to() - self.settle) - 1
            # A stream that is off looks like one with no changes, so this is asked afterwards.
            if loss := await self._loss_of_stream():
                await self._read_to_end()
                raise GapError(loss)
            await self._commit(horizon)

    def _is_due(self, waited: float) -> bool:
        span = self.writer.span
        is_awaited = span.horizon < max(span.newest, span.since, self.awaited)
        return self.writer.has_changes or is_awaited or waited >= _IDLE_SEGMENT_SECONDS

    async def _commit(self, horizon: int) -> None:
        span, late = self.writer.span, self.writer.span.late - self.writer.committed.span.late
        if self._shaper.has_skipped:
            span.scope = msgspec.structs.replace(span.scope, partial=("skipped records",))
        await self.writer.commit(horizon)
        if late:
            self._reporter.note(
                f"{counted(late, 'change')} of {self._table} reached its stream after the settle "
                f"time. They are in the backup now, but an earlier restore of a time from "
                f"{shown_time(span.late_since)} on may lack them. Give a longer --settle."
            )

    async def _loss_of_stream(self) -> str | None:
        span = self.writer.span
        try:
            table = await describe_without_ttl(self._table.client, self._table.reference)
        except (MissingTableError, DeletingTableError):
            return "The table was deleted"
        if table.id != span.table_id:
            return "The table was re-created"
        return None if stream_arn(table) == span.stream_arn else "The stream was switched off"

    async def _read_to_end(self) -> None:
        """Log what the lost stream still has. Later changes of its last second are not in it."""
        drained = asyncio.create_task(self._follower.quiet())
        try:
            for _ in range(_DRAIN_SECONDS):
                if (await asyncio.wait([drained], timeout=1))[0]:
                    break
                await self.writer.commit_what_is_left()
        finally:
            drained.cancel()
        await self._commit(self.writer.span.newest - 1 if self._follower.ended else 0)
