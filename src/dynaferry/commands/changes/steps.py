"""The steps of `changes`, which hands the records of a table's stream to the caller."""

import math
import time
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
        spec, period, now = self.spec, self.spec.period, time.time()
        table = self._table = await self.runtime.table(spec.source_address.table())
        stream = await TableStream.find(table, self.runtime)
        if stream is None:
            raise DynaferryError(
                f"The stream of {table} is off, so its changes are not recorded. To record later "
                f"ones, switch it on with the view type {BOTH_IMAGES}."
            )
        self._stream, earliest = stream, stream.earliest(now)
        self._since = now if period.follow else min(now, earliest)
        self._until = math.inf if period.follow else now
        if period.until:
            self._until = time_or_age(period.until, "--until", now, last=True)
        if period.since:
            self._since = time_or_age(period.since, "--since", now)
            self._refuse_time_before(earliest, now)
        if self._since > self._until:
            raise DynaferryError(
                f"--since {shown_time(self._since)} is later than the end, "
                f"{shown_time(self._until)}. A time with no zone is in UTC."
            )
        self._chooser = ChangeChooser(spec.shape, self._until, table.keys, str(view_type(table)))

    async def identify(self) -> JobIdentity:
        return JobIdentity(id=temporary_id(), title=f"changes {self._table}")

    async def move(self, limits: JobLimits) -> None:
        takes_what_is_left = self.spec.period.since is None
        try:
            await self._stream.read(
                self._since, self._until, self._give, takes_what_is_left=takes_what_is_left
            )
        except GapError as error:
            raise DynaferryError(f"{error}, so some changes are missing.") from error

    async def result(self, limits: JobLimits) -> int:
        for note in self._chooser.notes():
            self.reporter.note(note)
        period = f"from {shown_time(self._since)} to {shown_time(self._until)}"
        self.reporter.note(f"Found {counted(self._given, 'change')} {period}.")
        return self._given

    @property
    def touched(self) -> bool:
        return self._given > 0

    def how_far(self) -> str:
        return f"The read stopped after {counted(self._given, 'change')}."

    def how_to_go_on(self) -> str:
        return f"To get them all, run it with --since {shown_time(self._since)}."

    def _refuse_time_before(self, earliest: float, now: float) -> None:
        created = self._table.description["CreationDateTime"]
        why = "it began then" if earliest > now - KEPT_SECONDS else "it keeps them for 24 hours"
        if self._since < earliest and earliest > created + _CREATION_SECONDS:
            raise DynaferryError(
                f"The stream of {self._table} has no changes from before "
                f"{shown_time(math.ceil(earliest))}, as {why}. Give a later --since, or none."
            )

    async def _give(self, records: list[bytes]) -> None:
        assert self.spec.receiver is not None
        if chosen := list(filter(self._chooser.takes, records)):
            await on_callers_thread(partial(self.spec.receiver.receive, chosen))
            self._given += len(chosen)
        self.reporter.progress(Progress("Reading changes", self._given))
