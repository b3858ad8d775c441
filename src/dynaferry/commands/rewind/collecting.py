"""Working out, from the changes of a table, which items a rewind puts back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from itertools import groupby, islice

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Progress
from dynaferry.base.scratch import scratch_database
from dynaferry.commands.changes.log import BackupLog
from dynaferry.commands.changes.records import decode_record
from dynaferry.commands.changes.stream import KEPT_SECONDS, Receive, TableStream
from dynaferry.commands.rewind.choosing import ItemChooser
from dynaferry.commands.rewind.pairs import SCHEMA, Pairs
from dynaferry.commands.rewind.ranges import Range
from dynaferry.commands.undo.undone_rewinds import undone_periods
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, view_type
from dynaferry.engine.runner.context import JobContext
from dynaferry.formats.backup_log.records import Span
from dynaferry.formats.backup_log.segments import DamagedLogError
from dynaferry.model.changes import same_item
from dynaferry.spec.times import shown_time

_PAIRS_AT_ONCE = 100
# The oldest records expire as time passes, so advice names a time that works for this long.
_ADVICE_SECONDS = 600


class Findings(msgspec.Struct, kw_only=True):
    """What was found in the range, besides the pairs that are to be put back."""

    # Each write after the range and before this time has been looked for.
    read_until: float
    # These changed items do not match `--where`, or ended the range as they began it.
    not_chosen: int = 0
    changed_back: int = 0
    # The table's TTL deleted this many items that match.
    expired: int = 0
    entries_found: bytes = b""


class Collector:
    """Reads the changes from the start of a range to the present."""

    def __init__(self, job: JobContext, table: Table, range: Range) -> None:
        self._job, self._table, self._range = job, table, range
        self._chooser = ItemChooser(job.spec.shape)
        self._undone = undone_periods(table)
        self._read = self._expired = 0
        self._began = table.client.now()

    async def collect(self, chosen: Pairs, stored: Callable[[], Awaitable[None]]) -> Findings:
        """Fill `chosen`, and await `stored` after each addition to it."""
        with closing(Pairs(self._table.keys, scratch_database(SCHEMA))) as changed:
            if self._job.spec.source_address.is_table:
                await self._read_stream(partial(self._receive, changed, True))
            else:
                await self._read_backup(changed)
            findings = Findings(read_until=self._began, expired=self._expired)
            pairs = iter(changed)
            while block := list(islice(pairs, _PAIRS_AT_ONCE)):
                taken = [one for one in block if self._chooser.takes(one.before, one.after)]
                differing = [one for one in taken if not same_item(one.before, one.after)]
                findings.not_chosen += len(block) - len(taken)
                findings.changed_back += len(taken) - len(differing)
                chosen.add_pairs(differing)
                await stored()
                await asyncio.sleep(0)
        self._chooser.refuse_mistakes(str(self._table), self._table.keys)
        findings.entries_found = bytes(self._chooser.entries_found)
        return findings

    async def find_later_writes(self, pairs: Pairs, since: float) -> None:
        """Mark the items that the table's stream shows to have been written since that time.

        What the stream lacks is no failure, as each item is also compared before it is written.
        """
        stream = await TableStream.find(self._table, self._job.runtime)
        if stream is None:
            return
        since = max(since, stream.earliest(self._began))
        try:
            await self._read_to_now(stream, since, partial(self._receive, pairs, False), True)
        except GapError as error:
            self._job.reporter.note(f"{error}, so later writes are found only by comparing items.")

    async def _read_backup(self, pairs: Pairs) -> None:
        first, last = self._range.start, self._range.until
        log = await BackupLog.find(self._job, self._table.name, self._table.client.now)
        receive, receive_later = (partial(self._receive, pairs, takes) for takes in (True, False))
        self._refuse_unfit(log, log.backup.span_with(first, last))
        await log.read(await log.span_with(first, last, "--until", receive), first, last, receive)
        logged_until = last
        for span in log.backup.spans:
            if span.table_id == self._table.id and span.scope.whole and span.newest > last:
                try:
                    await log.read(span, last + 1, span.newest, receive_later)
                except DamagedLogError as error:
                    self._job.reporter.note(
                        f"The segment {error.number} of {log.backup} cannot be read, so some later "
                        "writes are found only by comparing items."
                    )
                    break
            if span.since <= logged_until:
                logged_until = max(logged_until, span.horizon)
        await self.find_later_writes(pairs, logged_until + 1)

    def _refuse_unfit(self, log: BackupLog, span: Span) -> None:
        table = self._table
        if span.table_id != table.id:
            raise DynaferryError(
                f"At that time {log.backup} followed another table called {table.name}: this one "
                "has been re-created since, or is in another account or region. To get that "
                "table's items, restore the backup with `dynaferry copy --at`."
            )
        if not span.scope.whole:
            raise DynaferryError(
                f"{log.backup} was made with {span.scope}, so it does not hold the items as the "
                "table had them. Name a backup that is whole, or for the last 24 hours name none."
            )

    async def _read_stream(self, receive: Receive) -> None:
        table = self._table
        stream = await TableStream.find(table, self._job.runtime)
        if stream is None or view_type(table) != BOTH_IMAGES:
            state = "off" if stream is None else view_type(table)
            raise DynaferryError(
                f"The stream of {table} is {state}, and a rewind needs one with {BOTH_IMAGES} that "
                "was on at the time, or the name of a continuous backup. With point-in-time "
                "recovery, `dynaferry export --at` gives the table as it was."
            )
        self._refuse_start_before(stream)
        try:
            await self._read_to_now(stream, self._range.start, receive, False)
        except GapError as error:
            self._refuse_start_before(stream)
            raise DynaferryError(f"{error}, so some changes of the range are missing.") from error
        # A shard that is opened late starts silently at the oldest record that it still has.
        self._refuse_start_before(stream)

    async def _read_to_now(
        self, stream: TableStream, since: float, receive: Receive, takes_what_is_left: bool
    ) -> None:
        spec, end = self._job.spec, max(self._began, self._range.end)
        # A run that writes must also see what was written just before it began. An earlier run of
        # the same command, and the application after it, may have done so.
        settled = self._range.end if spec.job.dry_run else end
        await stream.read(
            since,
            end,
            receive,
            settled=settled,
            settle=spec.rewind.settle,
            takes_what_is_left=takes_what_is_left,
        )

    def _refuse_start_before(self, stream: TableStream) -> None:
        now = self._table.client.now()
        earliest = stream.earliest(now)
        if self._range.start > earliest:
            return
        why = f"it began at {shown_time(earliest)}"
        if earliest > stream.began:
            why = "it keeps them for 24 hours"
        nearest = max(earliest, now - KEPT_SECONDS + _ADVICE_SECONDS)
        raise DynaferryError(
            f"The stream of {self._table} lacks the changes after {shown_time(self._range.at)}, as "
            f"{why}. The earliest that works is --at {shown_time(nearest)}. To go further back, "
            "give the folder of a continuous backup too."
        )

    async def _receive(self, pairs: Pairs, takes_range: bool, records: list[bytes]) -> None:
        start, end = self._range.start, self._range.end
        changes = [one for one in map(decode_record, records) if one.time >= start]
        for is_later, some in groupby(changes, lambda change: change.time >= end):
            if is_later:
                pairs.add_later_changes(one for one in some if not self._is_undone(one.time))
            elif takes_range:
                within = list(some)
                pairs.add_changes(one for one in within if not one.expired)
                self._expired += sum(self._chooser.takes(one.old) for one in within if one.expired)
        self._read += len(changes)
        detail = "" if records else "waiting for late records"
        self._job.reporter.progress(Progress("Reading changes", self._read, detail=detail))

    def _is_undone(self, moment: float) -> bool:
        return any(began <= moment <= ended for began, ended in self._undone)
