"""The steps of `changes` for a continuous backup."""

import math
import time

from dynaferry.base.errors import DynaferryError
from dynaferry.commands.changes.choosing import ChangeChooser
from dynaferry.commands.changes.log import BackupLog
from dynaferry.commands.changes.steps import ReadChanges
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.times import shown_time

# No change is dated after this second.
_NEVER = 2**53


class ReadLoggedChanges(ReadChanges):
    """Gives each change in the backup's log as the table's stream gave it."""

    async def plan(self) -> None:
        spec, period = self.spec, self.spec.period
        self._log = await BackupLog.find(self, spec.read.table, time.time)
        backup = self._log.backup
        self.read_times(time.time(), oldest=-math.inf, newest=math.inf)
        now = max(time.time(), backup.spans[-1].horizon)
        if self.since > now and not (period.follow or period.until):
            raise DynaferryError(
                f"--since {shown_time(self.since)} is in the future: it is now {shown_time(now)}. "
                "A time with no zone is in UTC."
            )
        self._last = int(min(self.until, _NEVER))
        if self.since == -math.inf:
            # The oldest change is the first after the last gap.
            logged = backup.logged()
            start = next((one for one in reversed(logged) if one.first <= self._last), logged[0])
            self.since = start.first
            self.refuse_empty_period()
            if start is not logged[0]:
                self.reporter.note(
                    f"The log has a gap before {shown_time(start.first)}. For the changes before "
                    "that, give an earlier --until."
                )
        first = int(self.since)
        self._span = backup.span_with(first, self._last)
        if period.until and not period.follow:
            self._span = await self._log.span_with(first, self._last, "--until", self.give)
        elif period.since and not period.follow:
            self._span = await self._log.span_with(first, first, "--since", self.give)
        self.chooser = ChangeChooser(spec.shape, self.until, self._span.keys, BOTH_IMAGES)

    async def move(self, limits: JobLimits) -> None:
        span, follows = self._span, self.spec.period.follow
        read = self._log.follow if follows else self._log.read
        await read(span, int(self.since), self._last, self.give)
        if self.until == math.inf:
            self.until = max(self.since, span.horizon, span.newest)
            if span.newest > span.horizon:
                self.reporter.note(f"The log is complete only up to {shown_time(span.horizon)}.")
