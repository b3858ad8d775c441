"""Choosing the base and the part of the log that give a table as it was at one second."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dynaferry.aws.storage.base import Store
from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.base.wording import counted
from dynaferry.connectors.continuous.backup import ContinuousBackup, StoredBase, segments_up_to
from dynaferry.connectors.continuous.log import Log
from dynaferry.connectors.exports.folders import Export
from dynaferry.formats.backup_log.records import Base, Span
from dynaferry.model.batches import ChangeEvent
from dynaferry.spec.times import last_moment_of, shown_time

# This names a base, the last segment to apply and the time to report. It is a JSON value.
View = list[Any]


@dataclass(frozen=True, kw_only=True)
class Restore:
    """A base and the segments after it. It holds no connection, so a worker can be given it."""

    folder: str
    backup_id: str
    span: Span
    base: Base
    export: Export
    # This is the last segment to apply.
    last: int
    # Only changes up to this second are applied, or all of them for `None`.
    at: int | None
    # Every change up to this second is applied.
    complete_until: int

    @property
    def view(self) -> View:
        return [self.base.backup, self.last, self.complete_until]

    @property
    def as_of(self) -> datetime:
        return datetime.fromtimestamp(self.complete_until, UTC)

    def changes(self, store: Store) -> Iterator[list[ChangeEvent]]:
        """Yield the changes to apply to the base, in the log's order."""
        log, at = Log(store, self.folder), self.at
        for segment in segments_up_to(log.segments(self.base.first, self.last), self.span, at):
            for events in segment.blocks():
                yield events if at is None else [e for e in events if (e.time or 0) <= at]

    def notes(self) -> list[str]:
        later = "" if self.at else ", with the later changes that its log has"
        notes = [
            f"Reading the continuous backup {self.folder}/: the table as of "
            f"{shown_time(self.complete_until)}{later}."
        ]
        if self.span.late and self.span.late_since <= self.complete_until:
            notes.append(
                f"{counted(self.span.late, 'change')} reached its log after the settle time. They "
                "are applied, and a longer --settle would have waited for them."
            )
        if self.span.scope.partial or self.span.scope.projected:
            notes.append(f"It holds only part of its source ({self.span.scope}).")
        return notes


def choose_restore(backup: ContinuousBackup, at: str | None, view: View | None = None) -> Restore:
    """Choose what to read for `--at`, or without it for the newest state. Raise if none is exact.

    `view` is that of an earlier run of the job, which a resume must read again.
    """
    second = None if at is None else int(last_moment_of(at, "--at").timestamp())
    if view:
        return _as_before(backup, second, view)
    needs_the_end = backup.spans and (second is None or second > backup.spans[-1].horizon)
    if needs_the_end and (damage := backup.damaged_end or backup.lost_end()):
        raise damage
    for span in reversed(backup.spans):
        until = span.horizon if second is None else second
        bases = [base for base in backup.usable_bases(span) if base.record.ended <= until]
        if bases and until <= span.horizon:
            return restore_of(backup, span, bases[-1], last=span.last, until=until, at=second)
        damaged = [b for b in backup.bases if b.damage and b.record.span == span.id]
        if damaged and damaged[0].record.ended <= until <= span.horizon:
            raise DynaferryError(f"A base of {backup} is damaged. {damaged[0].damage}")
    raise _refusal(backup, second)


def restore_of(
    backup: ContinuousBackup, span: Span, base: StoredBase, *, last: int, until: int, at: int | None
) -> Restore:
    assert base.export is not None
    return Restore(
        folder=backup.folder,
        backup_id=backup.header.backup if backup.header else "",
        span=span,
        base=base.record,
        export=base.export,
        last=last,
        at=at,
        complete_until=until,
    )


def _as_before(backup: ContinuousBackup, at: int | None, view: View) -> Restore:
    name, last, until = view
    for span in backup.spans:
        for base in backup.usable_bases(span):
            if base.record.backup == name:
                return restore_of(backup, span, base, last=last, until=until, at=at)
    raise ChangedError(f"The base {name} of {backup} has been removed since the job began with it.")


def _refusal(backup: ContinuousBackup, second: int | None) -> DynaferryError:
    periods = backup.restorable()
    if not periods or second is None:
        return DynaferryError(
            f"The continuous backup {backup} cannot restore any time yet. It can once `sync` has "
            "scanned the table, and has followed its stream for twice the settle time after that. "
            "If this is a copy of a backup, fetch its bases/ too."
        )
    before = max((period.last for period in periods if period.last < second), default=None)
    after = next((period for period in periods if period.first > second), None)
    if before is None:
        why = "its oldest base is later"
    elif after is None:
        why = "its log has not reached that time"
    else:
        why = f"it has a gap there ({after.span.gap or 'a part of the log is missing'})"
    nearest = [f"--at {shown_time(time)}" for time in (before, after and after.first) if time]
    return DynaferryError(
        f"{backup} cannot restore {shown_time(second)} exactly, because {why}. The nearest that it "
        f"can {'are' if len(nearest) > 1 else 'is'} {' and '.join(nearest)}."
    )
