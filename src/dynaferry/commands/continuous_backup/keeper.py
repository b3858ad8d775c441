"""Keeping one table's continuous backup: one span after another, each with its bases and upkeep."""

import asyncio
import time
from dataclasses import replace

from dynaferry.aws.definitions import creation_request
from dynaferry.base.errors import ChangedError, DynaferryError, FencedError, explain
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.continuous_backup.bases import BaseMaker
from dynaferry.commands.continuous_backup.planning import BackupPlan, plan_backup
from dynaferry.commands.continuous_backup.recording import Recorder, with_new_span
from dynaferry.commands.sync.follow import FOLLOWING, POSITIONING, streams_of
from dynaferry.connectors.continuous import upkeep
from dynaferry.connectors.continuous.backup import ContinuousBackup, StoredBase
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import ensure_stream
from dynaferry.connectors.exports.folders import DamagedError
from dynaferry.engine.runner.context import JobContext
from dynaferry.formats.backup_log.records import Header, Span
from dynaferry.formats.backup_log.segments import DamagedLogError
from dynaferry.formats.manifests import Details
from dynaferry.spec.times import shown_time
from dynaferry.state.jobs import JobState

_UPKEEP_SECONDS = 3600
_RETRY_SECONDS = 1
_CLAIMS = 5
# A restore replays this many changes in seconds, so fewer are not worth a base.
_FEWEST_CHANGES_TO_FOLD = 1_000_000
# Retention can remove only what lies before a base, so its window has this many.
_BASES_IN_WINDOW = 4
_DAY = 86_400


class TableKeeper(Reporter):
    """Keeps one table's backup. It is also the reporter of that table's scans and folds."""

    def __init__(self, job: JobContext, table: str, backup: ContinuousBackup) -> None:
        self._reporter, self._job = job.reporter, replace(job, reporter=self)
        self._table, self.backup = table, backup
        self.plan: BackupPlan | None = None
        self.latest = Progress(POSITIONING, 0)
        # This says why the backup or its upkeep has stopped, while it has.
        self.trouble: str | None = None
        self.has_written = False
        self._recorder: Recorder | None = None
        # This is set until the scan that --restart asks for is done.
        self._restarts = job.spec.job.restart
        # These are the base that the newest time needs, and the newest time before there was one.
        self._base: StoredBase | None = None
        self._restorable_before: int | None = None
        # Reading has shown that these bases, and the log up to this segment, cannot be relied on.
        self._damaged_bases: set[str] = set()
        self._damaged_until = 0

    def note(self, message: str) -> None:
        self._reporter.note(message)

    def progress(self, progress: Progress) -> None:
        self.latest = progress

    @property
    def header(self) -> Header | None:
        return self._recorder.writer.committed if self._recorder else self.backup.header

    @property
    def restorable(self) -> int | None:
        """The newest second that the backup can restore."""
        if self._base and self.header and self._base.record.ended <= self.header.span.horizon:
            return self.header.span.horizon
        return self._restorable_before

    async def check(self) -> BackupPlan:
        """Read what the backup holds, and check the table against it. Change nothing."""
        await asyncio.to_thread(self._refresh)
        self.plan = await plan_backup(self._job, self._table, self.backup, self._restarts)
        return self.plan

    async def run(self, state: JobState) -> None:
        """Keep the backup until cancelled. A gap begins a new span."""
        gap, lost_claims = None, 0
        while True:
            plan, self.plan = self.plan or await self.check(), None
            try:
                await self._keep_span(state, plan, gap)
            except GapError as error:
                gap = str(error)
                self.note(f"{gap}, so the backup of {plan.table} has a gap from here on.")
            except FencedError:
                # An earlier process may have written once more since the log was read.
                lost_claims += 1
                if self.has_written or lost_claims == _CLAIMS:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def why_not_continued(self, plan: BackupPlan) -> str | None:
        """Return why the log's last span cannot go on, if it cannot."""
        backup = self.backup
        if backup.damaged_end or any(b.record.first > backup.log.last + 1 for b in backup.bases):
            return "The end of the log was damaged"
        if backup.spans and backup.spans[-1].key != plan.key:
            return "The table was re-created with another key"
        if backup.spans and backup.spans[-1].options != plan.options:
            return "The backup was restarted with other options"
        return None

    async def _keep_span(self, state: JobState, plan: BackupPlan, gap: str | None) -> None:
        backup, job = self.backup, self._job
        self._base, self.trouble, self.latest = None, None, Progress(POSITIONING, 0)
        if why := None if gap else self.why_not_continued(plan):
            self.note(f"{why}, so the backup of {plan.table} has a gap. Scanning the table again.")
        header = backup.header
        if header is None or gap or why:
            await plan.table.wait_until()
            await ensure_stream(plan.table, self)
            header = with_new_span(backup, plan, gap or why)
        may_skip_rejects = job.spec.job.restart and header is backup.header
        recorder = self._recorder = Recorder(
            backup=backup,
            header=header,
            plan=plan,
            streams=await streams_of(plan.table, job.runtime),
            settle=job.spec.follow.settle,
            reporter=self,
        )
        bases = BaseMaker(job=job, state=state, plan=plan, backup=backup, recorder=recorder)
        try:
            await recorder.run(lambda: self._keep_bases(bases))
        except DynaferryError as error:
            # The stream keeps a rejected change after its item is fixed. Only a gap gets past it.
            if may_skip_rejects and error.error_code == "too_many_rejects":
                raise GapError("The options rejected an item") from error
            raise
        finally:
            self.has_written |= recorder.writer.has_written

    async def _keep_bases(self, bases: BaseMaker) -> None:
        self.has_written = True
        while True:
            header = bases.recorder.writer.committed
            await asyncio.to_thread(self._refresh)
            lost = self._lost_until(header.number)
            self._base = base = self._reliable_base(header.span, lost)
            if base is None or self._restarts:
                await self._scan(bases, lost)
                continue
            bases.recorder.awaited, self.latest = base.record.ended, Progress(FOLLOWING, 0)
            if await self._try_upkeep(bases, base):
                self.latest = Progress(FOLLOWING, 0)
                await asyncio.sleep(min(_UPKEEP_SECONDS, self._window / _BASES_IN_WINDOW))

    def _refresh(self) -> None:
        self.backup.refresh()
        self._restorable_before = max((p.last for p in self.backup.restorable()), default=None)

    def _reliable_base(self, span: Span, lost: int) -> StoredBase | None:
        """Return the span's newest base that needs no segment up to the one that is `lost`."""
        for base in reversed(self.backup.usable_bases(span)):
            if base.record.first > lost and base.record.backup not in self._damaged_bases:
                return base
        return None

    def _lost_until(self, last: int) -> int:
        """Return the highest segment up to `last` that is known to be missing or damaged."""
        whole_from = next((run.start for run in self.backup.log.runs() if last in run), last + 1)
        return max(self._damaged_until, whole_from - 1)

    async def _scan(self, bases: BaseMaker, lost: int) -> None:
        header, table = bases.recorder.writer.committed, bases.plan.table
        if self._base:
            self.note(f"Scanning {table} again for --restart, while its log goes on.")
        elif any(base.record.span == header.span.id for base in self.backup.bases):
            self.note(f"{self.backup} has lost a part of its base or its log. Scanning {table}.")
        try:
            ended = await bases.scan(after=lost)
        except ChangedError as error:
            self.note(f"{error} Its scan starts again.")
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            self._restarts = False
            self.note(
                f"The scan of {table} is done. {self.backup} will restore any second from "
                f"{shown_time(ended)} on."
            )

    async def _try_upkeep(self, bases: BaseMaker, base: StoredBase) -> bool:
        """Remove, pack and fold as is due. Return False if the next round should follow at once."""
        try:
            await asyncio.to_thread(self._pack_and_remove, bases)
            await self._fold_if_due(bases, base)
            self.trouble = None
        except DamagedLogError as error:
            self.note(str(error))
            was_known, self._damaged_until = error.number <= self._damaged_until, error.number
            return was_known
        except DamagedError as error:
            self.note(str(error))
            self._damaged_bases.add(base.record.backup)
            return False
        except (DynaferryError, OSError) as error:
            # The log matters more than its upkeep, which is tried again.
            self.trouble = f"its upkeep has failed: {explain(error)}"
            self.note(f"{self.backup} is still being written, but {self.trouble}")
        return True

    async def _fold_if_due(self, bases: BaseMaker, base: StoredBase) -> None:
        assert base.export is not None
        header, record = bases.recorder.writer.committed, base.record
        # The last segment stays loose, as the writer checks that it is still there.
        if header.number <= record.first or header.span.horizon < record.ended:
            return
        details, changes = await bases.details_now(), header.span.changes - record.changes
        age = time.time() - int(record.backup[:14]) / 1000
        is_due = (
            changes >= max(base.export.summary.item_count, _FEWEST_CHANGES_TO_FOLD)
            or age >= self._window / _BASES_IN_WINDOW
            or _layout_of(details) != _layout_of(base.export.details)
        )
        if is_due:
            await bases.fold(base, header.number - 1, details)

    def _pack_and_remove(self, bases: BaseMaker) -> None:
        writer = bases.recorder.writer
        header = writer.committed
        if self._job.spec.follow.keep_days:
            oldest = header.span.horizon - self._window
            writer.forget_spans_before(upkeep.remove_expired(self.backup, oldest))
        upkeep.remove_abandoned_bases(self.backup)
        upkeep.pack_segments(self.backup.log, self._damaged_until + 1, header.number - 1)

    @property
    def _window(self) -> float:
        return (self._job.spec.follow.keep_days or float("inf")) * _DAY


def _layout_of(details: Details) -> object:
    """Return the keys, indexes and TTL of the table that a restore would create."""
    if details.definition is None:
        return None
    request = creation_request("table", details.definition.table, 1, 1)
    indexes = sorted(request.get("GlobalSecondaryIndexes", ()), key=lambda one: one["IndexName"])
    return indexes, details.definition.time_to_live
