"""One table's continuous backup: the times that it can restore, and the changes that it holds."""

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from dynaferry.aws.storage.base import Store, for_each, read_whole
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.continuous.log import Log
from dynaferry.connectors.exports.folders import Export, ExportFolders
from dynaferry.formats import manifests
from dynaferry.formats.backup_log.records import Base, Header, Span, decode_record
from dynaferry.formats.backup_log.segments import DamagedLogError, Segment
from dynaferry.model.batches import ChangeEvent
from dynaferry.spec.times import shown_time

_BASE_RECORD = re.compile(r".*/bases/[0-9]{14}-[0-9a-f]{8}\.json")
# A reader looks this far back for a segment that says what the log holds.
_MOST_DAMAGED_AT_END = 100


class Period(NamedTuple):
    """The seconds from `first` to `last`, which one span can restore or has the changes of."""

    first: int
    last: int
    span: Span


@dataclass
class StoredBase:
    """A base's record, and its backup unless that is damaged."""

    record: Base
    export: Export | None
    damage: str | None


class ContinuousBackup:
    """A backup as it was when `refresh` was last called. Every method blocks."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store, self.folder = store, folder
        self.log = Log(store, folder)
        # This is the last header that can be read, and the error of any segment after it.
        self.header: Header | None = None
        self.damaged_end: DamagedLogError | None = None
        # These are in the order of their first segments.
        self.bases: list[StoredBase] = []
        self.base_folders = ExportFolders(store, [])

    def __str__(self) -> str:
        return f"{self.folder}/"

    @property
    def spans(self) -> list[Span]:
        return self.header.spans if self.header else []

    @property
    def table_arn(self) -> str:
        return self.spans[-1].table_arn if self.spans else ""

    @property
    def table(self) -> str:
        return self.table_arn.rpartition("/")[2]

    def base_path(self, backup: str) -> str:
        return f"{self.folder}/bases/{backup}.json"

    def refresh(self) -> None:
        self.refresh_log()
        self._read_bases()

    def refresh_log(self) -> None:
        """Read what the log holds now. That is enough for following it."""
        self.log.list_files()
        self.header = self.damaged_end = None
        numbers = (number for run in reversed(self.log.runs()) for number in reversed(run))
        for number, _ in zip(numbers, range(_MOST_DAMAGED_AT_END), strict=False):
            try:
                self.header = self.log.header(number)
                return
            except DamagedLogError as error:
                self.damaged_end = self.damaged_end or error

    def lost_end(self) -> DamagedLogError | None:
        """Return the error for a log that is known to have had more segments than it has now."""
        log = self.log
        # The writer never packs its last segment, and a base names at most the one after that.
        if log.loose and all(base.record.first <= log.last + 1 for base in self.bases):
            return None
        # The writer may have moved on while the files were being listed.
        again = Log(self.store, self.folder)
        again.list_files()
        return log.missing(log.last + 1) if again.last == log.last else None

    def usable_bases(self, span: Span) -> list[StoredBase]:
        """List the span's bases that are whole, and whose first segment it has reached."""
        return [
            base
            for base in self.bases
            if base.export and base.record.span == span.id and base.record.first <= span.last + 1
        ]

    def first_missing(self, first: int, last: int) -> int | None:
        """Return the first number from one to the other that no listed file has."""
        run = next((run for run in self.log.runs() if first in run), range(first))
        return run.stop if run.stop <= last else None

    def restorable(self) -> list[Period]:
        """List the periods in which every second can be restored, as far as the listing shows."""
        periods: list[Period] = []
        for span in self.spans:
            for base in self.usable_bases(span):
                first, last = base.record.ended, self._reach(span, base.record.first)
                if periods and periods[-1].span is span and first <= periods[-1].last + 1:
                    earlier = periods.pop()
                    first, last = min(first, earlier.first), max(last, earlier.last)
                if first <= last:
                    periods.append(Period(first, last, span))
        return periods

    def logged(self) -> list[Period]:
        """List the periods of which the log has every change. They need no base."""
        # The header still names a span for a while after retention has begun to remove it.
        kept_from = self.bases[0].record.first if self.bases else 0
        return [
            Period(self._start(span)[1] + 1, span.horizon, span)
            for span in self.spans
            if span is self.spans[-1]
            or span.last >= kept_from
            or not self.first_missing(span.first, span.last)
        ]

    def span_with(self, first: int, last: int) -> Span:
        """Return the span that has the changes from one second to another, or raise.

        The newest span is returned even if `last` is past its horizon, as the log may still grow.
        """
        if self.damaged_end and not (self.spans and last <= self.spans[-1].horizon):
            raise self.damaged_end
        periods = self.logged()
        for period in periods:
            if period.first <= first and (last <= period.last or period is periods[-1]):
                return period.span
        whole = [p for p in periods if p.first <= p.last or p is periods[-1]]
        near = sorted(whole, key=lambda p: max(p.first - last, first - p.last))[:2]
        has = " and ".join(
            f"from {shown_time(p.first)} to {shown_time(max(p.first, p.last))}"
            for p in sorted(near, key=lambda p: p.first)
        )
        raise DynaferryError(
            f"The log of {self} does not have every change from {shown_time(first)} on"
            f"{', as it has a gap' if len(near) > 1 else ''}. It has those {has}. Choose times "
            "within that."
        )

    def changes(
        self, span: Span, first: int, last: int, partitions: Collection[str] | None = None
    ) -> Iterator[list[ChangeEvent]]:
        """Yield the span's changes that are dated from one second to another, in the log's order.

        Given the `partitions` that are wanted, as the first parts of `Key`s, it reads less. It may
        still yield changes of others.
        """
        start = self._start(span)[0]
        found = self.log.segments(start, span.last, after=first - 1, partitions=partitions)
        for segment in segments_up_to(found, span, last):
            if (segment.header.newest or 0) >= first:
                for events in segment.blocks():
                    yield [event for event in events if first <= (event.time or 0) <= last]

    def _start(self, span: Span) -> tuple[int, int]:
        """Return the first segment that retention has left, and the second that it continues from.

        Retention removes a base before the log that only it needs.
        """
        bases = [base.record for base in self.bases if base.record.span == span.id]
        if not bases or not self.first_missing(span.first, bases[0].first - 1):
            return span.first, span.since
        return bases[0].first, max(span.since, bases[0].since)

    def _reach(self, span: Span, first: int) -> int:
        """Return the last second that can be restored with the span's log from this segment on."""
        missing = self.first_missing(first, span.last)
        if missing is None:
            return span.horizon
        with suppress(DamagedLogError):
            horizon = self.log.header(missing - 1).span.horizon if missing > first else 0
            return min(horizon, span.late_since - 1) if span.late_until >= missing else horizon
        return 0

    def _read_bases(self) -> None:
        files = list(self.store.under(f"{self.folder}/bases"))
        folders = self.base_folders = ExportFolders(self.store, files)
        exports, damaged = folders.read([])
        by_name = {posixpath.basename(export.folder): export for export in exports}
        errors = {posixpath.basename(folder): str(error) for folder, error in damaged.items()}

        def read(path: str) -> StoredBase | None:
            try:
                record = decode_record(read_whole(self.store, folders.files[path]), Base, path)
            except (msgspec.DecodeError, FileNotFoundError):
                return None
            if export := by_name.get(record.backup):
                damage = folders.damage(export)
            else:
                lost = f"{self.folder}/bases/{manifests.ROOT}/{record.backup} has no manifest."
                damage = errors.get(record.backup, lost)
            return StoredBase(record, None if damage else export, damage)

        found = for_each(self.store, read, list(filter(_BASE_RECORD.fullmatch, folders.files)))
        self.bases = sorted(filter(None, found), key=lambda b: (b.record.first, b.record.backup))


def segments_up_to(segments: Iterator[Segment], span: Span, last: int | None) -> Iterator[Segment]:
    """Yield those of the span's segments that may hold a change dated `last` or earlier.

    A slow shard's changes follow later ones, so only the horizon shows that no more will come, and
    even then the span may have had a late one.
    """
    late_until = span.late_until if last is not None and span.late_since <= last else 0
    for segment in segments:
        header = segment.header
        if header.span.id != span.id:
            raise segment.damaged("it belongs to another backup")
        if last is None or (header.oldest or 0) <= last:
            yield segment
        if last is not None and header.span.horizon >= last and segment.number >= late_until:
            return
