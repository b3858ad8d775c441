"""The steps of `changes`, which hands the records of a table's stream to the caller."""

import asyncio
import math
import time
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import msgspec

from dynaferry.aws.client import on_one_line
from dynaferry.base.concurrency import all_of, alongside, on_callers_thread, until
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Progress
from dynaferry.base.wording import counted
from dynaferry.commands.changes.choosing import ChangeChooser
from dynaferry.connectors.dynamodb.streams.follower import Follower, GapError
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, stream_arn, view_type
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.identity import JobIdentity
from dynaferry.spec.times import shown_time, time_or_age
from dynaferry.state.jobs import temporary_id

_KEPT_SECONDS = 24 * 3600
# A stream that began this soon after its table was made with it.
_CREATION_SECONDS = 2

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class ReadChanges(Steps[int]):
    """Gives each record as the stream has it, and returns their count. It is never resumed."""

    _given = 0

    async def plan(self) -> None:
        spec, period, now = self.spec, self.spec.period, time.time()
        table = self._table = await self.runtime.table(spec.source_address.table())
        arn = stream_arn(table)
        if arn is None:
            raise DynaferryError(
                f"The stream of {table} is off, so its changes are not recorded. To record later "
                f"ones, switch it on with the view type {BOTH_IMAGES}."
            )
        self._arn, self._client = arn, await self.runtime.client(table.address, "dynamodbstreams")
        request = {"StreamArn": arn, "Limit": 1}
        stream = (await self._client.call("DescribeStream", arn, request))["StreamDescription"]
        earliest = max(stream.get("CreationRequestDateTime", 0), now - _KEPT_SECONDS)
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
        # Emulators have no seek, and not all of them say so.
        seeks = str(urlsplit(self._client.url).hostname).endswith((".amazonaws.com", ".api.aws"))
        with closing(StreamSpool(self.state.folder / "spool.db")) as spool:
            # A record's time is rounded down to the second.
            follower = Follower(self._client, self._arn, spool, since=int(self._since), seeks=seeks)
            follower.takes_what_is_left = self.spec.period.since is None
            try:
                await alongside(self._give_all(spool, follower), follower.run())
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
        why = "it began then" if earliest > now - _KEPT_SECONDS else "it keeps them for 24 hours"
        if self._since < earliest and earliest > created + _CREATION_SECONDS:
            raise DynaferryError(
                f"The stream of {self._table} has no changes from before "
                f"{shown_time(math.ceil(earliest))}, as {why}. Give a later --since, or none."
            )

    async def _give_all(self, spool: StreamSpool, follower: Follower) -> None:
        await all_of(self._reach_end(follower), self._empty_spool(spool, follower))

    async def _reach_end(self, follower: Follower) -> None:
        await until(lambda: time.time() >= self._until, every=0.25)
        await follower.read_past(self._until)
        follower.dropping = True

    async def _empty_spool(self, spool: StreamSpool, follower: Follower) -> None:
        assert self.spec.receiver is not None
        while spool.records or not follower.dropping:
            self.reporter.progress(Progress("Reading the stream", self._given))
            if page := spool.page_after(0):
                records = map(bytes, _split(on_one_line(page[1])))
                if chosen := list(filter(self._chooser.takes, records)):
                    await on_callers_thread(partial(self.spec.receiver.receive, chosen))
                    self._given += len(chosen)
                spool.trim(page[0])
            await asyncio.sleep(0 if page else 0.05)
