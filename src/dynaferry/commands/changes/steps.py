"""The steps of `changes`, which hands the records of a table's stream to the caller."""

import math
from functools import partial

from dynaferry.base.concurrency import on_callers_thread
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Progress
from dynaferry.base.wording import counted
from dynaferry.commands.changes.choosing import ChangeChooser
from dynaferry.commands.changes.stream import KEPT_SECONDS, TableStream
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, view_type
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.identity import JobIdentity
from dynaferry.spec.times import shown_time, time_or_age
from dynaferry.state.jobs import temporary_id

# A stream that began this soon after its table was made with it.
_CREATION_SECONDS = 2


class ReadChanges(Steps[int]):
    """Gives each record as the stream has it, and returns their count. It is never resumed."""

    _given = 0

    async def plan(self) -> None:
        spec = self.spec
        table = self._table = await self.runtime.table(spec.source_address.table())
        stream = await TableStream.find(table, self.runtime)
        if stream is None:
            raise DynaferryError(
                f"The stream of {table} is off, so its changes are not recorded. To record later "
                f"ones, switch it on with the view type {BOTH_IMAGES}."
            )
        now = table.client.now()
        self._stream, earliest = stream, stream.earliest(now)
        self.read_times(now, oldest=min(now, earliest), newest=now)
        if spec.period.since:
            self._refuse_time_before(earliest, now)
        self.chooser = ChangeChooser(spec.shape, self.until, table.keys, str(view_type(table)))

    def read_times(self, now: float, oldest: float, newest: float) -> None:
        """Set `since` and `until`. Without `--follow`, they default to `oldest` and `newest`."""
        period = self.spec.period
        self.since, self.until = (now, math.inf) if period.follow else (oldest, newest)
        if period.until:
            self.until = time_or_age(period.until, "--until", now, last=True)
        if period.since:
            self.since = time_or_age(period.since, "--since", now)
        self.refuse_empty_period()

    def refuse_empty_period(self) -> None:
        if self.since > self.until:
            start = "--since" if self.spec.period.since else "The start at"
            raise DynaferryError(
                f"{start} {shown_time(self.since)} is later than the end, "
                f"{shown_time(self.until)}. A time with no zone is in UTC."
            )

    async def identify(self) -> JobIdentity:
        return JobIdentity(id=temporary_id(), title=f"changes {self.spec.source_address}")

    async def move(self, limits: JobLimits) -> None:
        takes_what_is_left = self.spec.period.since is None
        try:
            await self._stream.read(
                self.since, self.until, self.give, takes_what_is_left=takes_what_is_left
            )
        except GapError as error:
            raise DynaferryError(f"{error}, so some changes are missing.") from error

    async def result(self, limits: JobLimits) -> int:
        for note in self.chooser.notes():
            self.reporter.note(note)
        period = f"from {shown_time(self.since)} to {shown_time(self.until)}"
        self.reporter.note(f"Found {counted(self._given, 'change')} {period}.")
        return self._given

    @property
    def touched(self) -> bool:
        return self._given > 0

    def how_far(self) -> str:
        return f"The read stopped after {counted(self._given, 'change')}."

    def how_to_go_on(self) -> str:
        return f"To get them all, run it with --since {shown_time(self.since)}."

    def _refuse_time_before(self, earliest: float, now: float) -> None:
        created = self._table.description["CreationDateTime"]
        why = "it began then" if earliest > now - KEPT_SECONDS else "it keeps them for 24 hours"
        if self.since < earliest and earliest > created + _CREATION_SECONDS:
            raise DynaferryError(
                f"The stream of {self._table} has no changes from before "
                f"{shown_time(math.ceil(earliest))}, as {why}. Give a later --since, or none."
            )

    async def give(self, records: list[bytes]) -> None:
        assert self.spec.receiver is not None
        if chosen := [record for record in records if self.chooser.takes(record)]:
            await on_callers_thread(partial(self.spec.receiver.receive, chosen))
            self._given += len(chosen)
        self.reporter.progress(Progress("Reading changes", self._given))
