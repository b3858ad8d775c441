"""Gathering a stream's records, and committing them to a log with the position after them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

from msgspec.structs import replace

from dynaferry.aws.storage.base import ExistsError, NoConditionsError
from dynaferry.base.errors import FencedError
from dynaferry.connectors.continuous.log import Log
from dynaferry.connectors.dynamodb.streams.replay import events_in
from dynaferry.connectors.dynamodb.streams.spool import Shard
from dynaferry.formats.backup_log.records import Header
from dynaferry.formats.backup_log.segments import block_of, encode_segment, lines_of
from dynaferry.model.batches import BATCH_BYTES, ChangeEvent

# A segment is due once it has the first of these sizes, and the stream waits at the second.
_DUE_BYTES, _MOST_BYTES = 4 << 20, 7 << 20


class LogWriter:
    """The `PageStore` of a continuous backup. What it has not committed is only in memory."""

    def __init__(
        self,
        log: Log,
        header: Header,
        shape: Callable[[list[ChangeEvent]], list[ChangeEvent]],
        now: Callable[[], float] = time.time,
    ) -> None:
        """Continue from the log's last header, or from one to which a new span has been added."""
        self._log, self._shape, self._now = log, shape, now
        self._begun = now()
        self.committed = header
        # This is the span as the next segment will describe it.
        self.span = replace(header.span)
        self.has_written = False
        self.is_due = asyncio.Event()
        self._earlier_spans = header.spans[:-1]
        self._shards = {shard[0]: shard for shard in header.position.shards}
        # These are the oldest and the newest time of the changes in memory, if there are any.
        self._times: list[int] = []
        self._lines = bytearray()
        self._blocks: list[bytes] = []
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._is_committing = False

    @property
    def has_changes(self) -> bool:
        return bool(self._times)

    def shards(self) -> dict[str, Shard]:
        return {id: Shard(*fields) for id, fields in self._shards.items()}

    def save(
        self, shards: list[Shard], records: bytes | None = None, count: int = 0, made: float = 0
    ) -> None:
        if records and (events := self._shape(events_in(records))):
            self._add(events)
        self._shards |= {shard.id: astuple(shard) for shard in shards}

    def drop_shards(self, ids: list[str]) -> None:
        for id in ids:
            del self._shards[id]

    async def room(self) -> None:
        await self._has_room.wait()

    def forget_spans_before(self, number: int) -> None:
        self._earlier_spans = [span for span in self._earlier_spans if span.last >= number]

    async def commit(self, horizon: int = 0) -> None:
        """Write the next segment. Every change up to the `horizon` must have been saved."""
        span, times = self.span, self._times
        span.last, span.horizon = span.last + 1, max(span.horizon, horizon)
        self._end_block()
        header = replace(
            self.committed,
            oldest=min(times, default=None),
            newest=max(times, default=None),
            begun=self._begun,
            position=replace(self.committed.position, shards=list(self._shards.values())),
            spans=[*self._earlier_spans, replace(span)],
        )
        content, self._times, self._blocks = encode_segment(header, self._blocks), [], []
        self.is_due.clear()
        self._has_room.set()
        self._is_committing = True
        await asyncio.to_thread(self._store, header.number, content)
        self.committed, self._is_committing, self._begun = header, False, self._now()

    async def commit_what_is_left(self) -> None:
        """Write the changes that are still in memory, unless the last commit has not ended well."""
        if self.has_changes and not self._is_committing:
            await self.commit()

    def _add(self, events: list[ChangeEvent]) -> None:
        span, times = self.span, [int(event.time or 0) for event in events]
        if late := [one for one in times if one <= span.horizon]:
            span.late_since = min(*late, span.late_since or span.horizon)
            span.late, span.late_until = span.late + len(late), span.last + 1
        span.changes, span.newest = span.changes + len(events), max(span.newest, *times)
        self._times = [min(times + self._times), max(times + self._times)]
        self._lines += lines_of(events)
        if len(self._lines) >= BATCH_BYTES:
            self._end_block()
            size = sum(map(len, self._blocks))
            if size >= _DUE_BYTES:
                self.is_due.set()
            if size >= _MOST_BYTES:
                self._has_room.clear()

    def _end_block(self) -> None:
        if self._lines:
            self._blocks.append(block_of(bytes(self._lines)))
            self._lines.clear()

    def _store(self, number: int, content: bytes) -> None:
        log, is_first = self._log, not self.has_written
        if not self._create(number, content):
            raise FencedError(
                f"Another process has written {log.segment_path(number)}, and keeps this backup "
                "now."
            )
        self.has_written = True
        is_replaced = is_first and self._create(number, content)
        if self._was_used_before(number, is_first):
            raise FencedError(
                f"{log.segment_path(number)} does not continue the log. Another process keeps this "
                "backup now, or its files have been removed."
            )
        if is_replaced:
            raise NoConditionsError(f"{log.folder}/", "replaced an object that it was told to keep")

    def _was_used_before(self, number: int, is_first: bool) -> bool:
        """Return whether the number was free only because packing or retention had freed it."""
        log = Log(self._log.store, self._log.folder)
        if is_first:
            log.list_files()
            return log.last > number
        # Numbers are freed lowest first, so this writer's last segment would be gone too.
        return not log.store.find(log.segment_path(number - 1))

    def _create(self, number: int, content: bytes) -> bool:
        with suppress(ExistsError):
            with self._log.store.create(
                self._log.segment_path(number), "log", replace=False, fences=True
            ) as file:
                file.write(content)
            return True
        return False
