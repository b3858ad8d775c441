"""The log of a continuous backup as a source that never ends."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from typing import NamedTuple, Self

from dynaferry.base.concurrency import Threaded
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.source import Parts, SourceInfo, skipping
from dynaferry.formats.backup_log.records import Header, Span
from dynaferry.formats.backup_log.segments import DamagedLogError, Segment
from dynaferry.model.batches import BATCH_RECORDS, Batch, ChangeEvents, Position

_POLL_SECONDS = 1.0
# Only a listing shows that the next segment is missing while later ones exist.
_LIST_SECONDS = 30.0


class BrokenLogError(DynaferryError):
    """The log does not have the changes that come next. The message gives no advice."""

    def __init__(self, what: str, *, by_damage: bool = False) -> None:
        super().__init__(what)
        # The log could go on if a file were put back.
        self.by_damage = by_damage


class Place(NamedTuple):
    """A position in the log. It is stored as a list."""

    # This is the segment to read next, and the number of its changes that have been read.
    segment: int
    skip: int
    # The segments before it hold this many changes of the span, and all up to this second.
    changes: int
    horizon: int

    @classmethod
    def after(cls, span: Span) -> Self:
        return cls(span.last + 1, 0, span.changes, span.horizon)


class LogSource:
    """The changes of one span of a log, in the log's order.

    Each segment ends with a batch, even an empty one. So the saved position moves on while the
    table is idle, and retention does not overtake it.
    """

    part = "log"
    limiter = None

    def __init__(
        self, backup: ContinuousBackup, span: str, start: Place, *, needs_old_images: bool = True
    ) -> None:
        """Prepare to read the span with this id. The source takes `backup` over for its own use.

        Old images are needed only if they decide which key is deleted, or whether one is.
        """
        self.backup, self.span, self.start = backup, span, start
        self.info = SourceInfo(name=f"the log of {backup}", parts=Parts(stages=[[self.part]]))
        # This is the position of the last batch that was given.
        self.place = start
        # This is the time of the newest change in the segments that have been read.
        self.newest = 0
        self._needs_old_images = needs_old_images
        self._idle_since: float | None = None
        self._stopped = False

    @property
    def idle_seconds(self) -> float:
        """The time for which the source has been waiting for the next segment."""
        return 0 if self._idle_since is None else time.monotonic() - self._idle_since

    def place_of(self, position: Position) -> Place:
        return Place(*position) if position else self.start

    def stop(self) -> None:
        """Give no further batch."""
        self._stopped = True

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        """Yield the changes, and wait for more. Raises `BrokenLogError` if some are missing."""
        self.place = self.place_of(after)
        while True:
            async with aclosing(Threaded(self._batches(self.place)).values()) as batches:
                async for batch in batches:
                    if self._stopped:
                        await asyncio.Future()
                    self.place, self._idle_since = self.place_of(batch.position), None
                    yield batch
            await self._await_growth()

    async def confirm(self) -> None:
        """Do nothing, because `read` checks that each segment continues the one before it."""

    async def last_header(self) -> Header:
        """Return the header at the end of the log as it is now."""
        backup = ContinuousBackup(self.backup.store, self.backup.folder)
        await asyncio.to_thread(backup.refresh_log)
        if backup.damaged_end:
            raise BrokenLogError(backup.damaged_end.what, by_damage=True)
        if backup.header is None:
            raise self._cut_off()
        return backup.header

    async def time_of_call(self) -> float:
        """Return the time of this call by DynamoDB's clock, or a moment later, but never earlier.

        This waits for two more segments, because the second says when the first was stored. Only
        a duration is taken from this machine's clock.
        """
        called = missed = time.monotonic()
        last = (await self.last_header()).number
        while True:
            looked = time.monotonic()
            if await asyncio.to_thread(self.backup.log.has_grown, last):
                break
            missed = looked
            await asyncio.sleep(_POLL_SECONDS)
        while (header := await self.last_header()).number < last + 2:
            await asyncio.sleep(_POLL_SECONDS)
        return header.begun - (missed - called)

    async def _await_growth(self) -> None:
        began = time.monotonic()
        if self._idle_since is None:
            self._idle_since = began
        while time.monotonic() < began + _LIST_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            if await asyncio.to_thread(self.backup.log.has_grown, self.place.segment - 1):
                return

    def _batches(self, place: Place) -> Generator[Batch, None, None]:
        """Yield the changes from a place to the present end of the log."""
        log = self.backup.log
        log.list_files()
        if log.last < place.segment - 1:
            raise self._cut_off()
        try:
            for segment in log.segments(place.segment, log.last):
                yield from self._batches_of(segment, place)
                place = Place.after(segment.header.span)
        except DamagedLogError as error:
            if error.number < min((run.start for run in log.runs()), default=0):
                raise BrokenLogError(
                    f"The job has fallen behind the retention of {self.backup}, whose segment "
                    f"{error.number} has been removed"
                ) from None
            raise BrokenLogError(error.what, by_damage=True) from None

    def _batches_of(self, segment: Segment, place: Place) -> Generator[Batch, None, None]:
        span = segment.header.span
        if span.id != self.span:
            why = f"has a gap ({span.gap})" if span.gap else "has been replaced by another"
            raise BrokenLogError(f"The continuous backup {self.backup} {why}")
        self.newest = span.newest
        seen = place.skip
        for batch, seen in skipping(self._changes_in(segment), place.skip):
            batch.position = list(place._replace(skip=seen))
            yield batch
        # If a log loses its last segments, its writer fills their numbers with other changes.
        if place.changes + seen != span.changes:
            raise BrokenLogError(f"{segment.path} does not continue the log that the job has read")
        yield ChangeEvents(records=[], position=list(Place.after(span)), origin=self.info.name)

    def _changes_in(self, segment: Segment) -> Generator[Batch, None, None]:
        for events in segment.blocks():
            for event in () if self._needs_old_images else events:
                event.old = None
            for start in range(0, len(events), BATCH_RECORDS):
                records = events[start : start + BATCH_RECORDS]
                yield ChangeEvents(records=records, origin=self.info.name, from_stream=True)

    def _cut_off(self) -> BrokenLogError:
        return BrokenLogError(f"The end of the log of {self.backup} is missing", by_damage=True)
