"""Reading the changes in a continuous backup's log, as the records that a stream would give."""

import asyncio
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import aclosing
from typing import Self

import msgspec

from dynaferry.base.concurrency import Threaded
from dynaferry.base.errors import DynaferryError
from dynaferry.commands.changes.records import encode_record
from dynaferry.commands.changes.stream import Receive
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.finding import find_backup
from dynaferry.connectors.dynamodb.key_conditions import KeyConditions
from dynaferry.engine.runner.context import JobContext
from dynaferry.formats.backup_log.records import Span
from dynaferry.model.batches import ChangeEvent
from dynaferry.model.conditions import Condition
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.spec.times import shown_time

_POLL_SECONDS = 1.0
# A backup that is being kept gains a segment at least once a minute, and is seldom further behind
# than the second of these times.
_STOPPED_SECONDS, _BEHIND_SECONDS = 90, 300


class BackupLog:
    """The log of one table. If `--where` fixes the partition key, it gives only those changes."""

    def __init__(
        self, backup: ContinuousBackup, where: Condition | None, now: Callable[[], float]
    ) -> None:
        self.backup, self._where, self._now = backup, where, now

    @classmethod
    async def find(cls, job: JobContext, table: str | None, now: Callable[[], float]) -> Self:
        """Open the backup that is the job's source. `now` is the best clock that the job has."""
        spec = job.spec
        store = job.runtime.store(spec.source, spec.source_connection)
        backup = await asyncio.to_thread(find_backup, store, spec.source, table)
        return cls(backup, Shaper(spec.shape, None).where, now)

    async def span_with(self, first: int, last: int, flag: str, waiting: Receive) -> Span:
        """Return the span with every change from one second to another, which `flag` has given.

        The log is always a little behind the table, so this waits for one that is being kept.
        """
        while (span := self.backup.span_with(first, last)).horizon < last:
            is_recent = self._now() - span.horizon < _BEHIND_SECONDS
            if not (is_recent and await self._grows(waiting, _STOPPED_SECONDS)):
                raise DynaferryError(self._ends_too_soon(span, first, last, flag))
        return span

    async def read(self, span: Span, first: int, last: int, receive: Receive) -> None:
        """Pass on the span's changes that are dated from one second to another."""
        blocks = self.backup.changes(span, first, last, self._partitions(span))
        await self._pass_on(blocks, span, receive)

    async def follow(self, span: Span, first: int, last: int, receive: Receive) -> None:
        """Do as `read` does, and go on with each new segment until the log has passed `last`."""
        await self.read(span, first, last, receive)
        while span.horizon < last:
            await self._grows(receive, float("inf"))
            if self.backup.damaged_end:
                raise self.backup.damaged_end
            now = next((one for one in self.backup.spans if one.id == span.id), span)
            segments = self.backup.log.segments(span.last + 1, now.last)
            blocks = (
                [event for event in events if first <= (event.time or 0) <= last]
                for segment in segments
                for events in segment.blocks()
            )
            await self._pass_on(blocks, span, receive)
            span = now
            if span.horizon < last and span is not self.backup.spans[-1]:
                raise DynaferryError(
                    f"The log of {self.backup} has a gap after {shown_time(span.horizon)}, so some "
                    "changes are missing."
                )

    async def _grows(self, waiting: Receive, seconds: float) -> bool:
        """Wait for another segment, and return whether one came within this time."""
        deadline, last = time.time() + seconds, self.backup.spans[-1].last
        while not await asyncio.to_thread(self.backup.log.has_grown, last):
            if time.time() > deadline:
                return False
            await waiting([])
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.to_thread(self.backup.refresh_log)
        if not self.backup.spans or self.backup.spans[-1].last <= last:
            raise self.backup.damaged_end or self.backup.log.missing(last)
        return True

    async def _pass_on(
        self, blocks: Iterable[list[ChangeEvent]], span: Span, receive: Receive
    ) -> None:
        partitions, keys = self._partitions(span), span.keys

        def is_wanted(event: ChangeEvent) -> bool:
            return (
                not partitions or keys.key(msgspec.json.decode(event.keys or b""))[0] in partitions
            )

        def encoded() -> Generator[list[bytes], None, None]:
            for events in blocks:
                yield [encode_record(one, span.stream_arn) for one in events if is_wanted(one)]

        async with aclosing(Threaded(encoded()).values()) as values:
            async for records in values:
                await receive(records)

    def _partitions(self, span: Span) -> set[str] | None:
        if self._where is None:
            return None
        key = KeySchema(span.keys.primary[:1])
        values = KeyConditions(self._where, key.primary, None).partitions()
        return {key.key(value)[0] for value in values} or None

    def _ends_too_soon(self, span: Span, first: int, last: int, flag: str) -> str:
        has = f"the changes only up to {shown_time(span.horizon)}"
        advice = f"The latest that works is {flag} {shown_time(span.horizon)}."
        if span.horizon <= span.since:
            has, advice = "no whole second yet", "Run the `dynaferry sync` that keeps it."
        elif span.horizon < first < last:
            advice = "Choose times before that."
        return (
            f"The log of {self.backup} has {has}, and is not catching up with {shown_time(last)}. "
            f"{advice} For the last 24 hours, the table's own stream serves without the backup."
        )
