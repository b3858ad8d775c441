"""What `ls` shows of a continuous backup: the periods that it can restore, and what it cannot."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from dynaferry.connectors.continuous.backup import ContinuousBackup, Period
from dynaferry.model.results import ListedBackup
from dynaferry.spec.times import shown_time


def rows_of(backup: ContinuousBackup) -> Iterator[ListedBackup]:
    row = ListedBackup(
        folder=str(backup),
        kind="continuous backup",
        table=backup.table or None,
        table_arn=backup.table_arn or None,
        state="damaged",
    )
    previous: Period | None = None
    for period in backup.restorable():
        first, last, span = period
        if previous and previous.last + 1 < first:
            why = span.gap if span is not previous.span else "A part of the log is missing"
            since, time = shown_time(previous.last + 1), shown_time(first - 1)
            yield replace(row, since=since, time=time, state="gap", reason=f"{why}.")
        since, time, scope = shown_time(first), shown_time(last), span.scope
        yield replace(row, since=since, time=time, state=scope.state, reason=str(scope) or None)
        previous = period
    damage = list(_damage(backup))
    yield from (replace(row, reason=reason) for reason in damage)
    if backup.spans and not (damage or (previous and previous.span is backup.spans[-1])):
        span = backup.spans[-1]
        reason = "Its scan has not ended, or has not settled yet."
        if previous:
            since = shown_time(previous.last + 1)
            yield replace(row, since=since, state="gap", reason=f"{span.gap}. {reason}")
        else:
            yield replace(row, state="unfinished", reason=reason)


def _damage(backup: ContinuousBackup) -> Iterator[str]:
    runs = backup.log.runs()
    oldest = min((base.record.first for base in backup.bases), default=runs[0].start if runs else 1)
    # Each number is the first of some that are missing.
    missing = [run.stop for run, _ in pairwise(runs) if run.stop > oldest]
    # A new base names the next segment, which may not have been written yet.
    if oldest != backup.log.last + 1 and not any(oldest in run for run in runs):
        missing.append(oldest)
    if backup.log.last and (lost := backup.lost_end()):
        missing.append(lost.number)
    yield from (str(backup.log.missing(number)) for number in sorted({*missing}))
    if backup.damaged_end:
        yield str(backup.damaged_end)
    yield from filter(None, (base.damage for base in backup.bases))
