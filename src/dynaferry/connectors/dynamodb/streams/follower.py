"""Reading every shard of a stream into the spool, each parent to its end before its children."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import msgspec

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.errors import AwsError
from dynaferry.base.concurrency import until
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.dynamodb.streams.spool import PageStore, Shard

# The service allows ten listings a second, and a few reads of each shard.
_LIST_PAGE_SECONDS = 0.2
_LIST_SECONDS, _LIST_SOON_SECONDS = 10.0, 0.5
_DRAIN_POLL_SECONDS, _POLL_SECONDS, _IDLE_POLL_SECONDS = 0.01, 0.25, 1.0
# More shards than this are each read less often, so that polling leaves CPU for the replay.
_SHARDS_AT_FULL_RATE = 500
# Several empty pages can come before data, so one proves nothing.
_EMPTY_PAGES_WHEN_QUIET, _EMPTY_PAGES_WHEN_DRAINED = 5, 25
# After a longer pause between two reads, a reader may have a new run of empty pages to get through.
_PAUSE_SECONDS = 5
_LISTINGS_BEFORE_LOST = 60
# A page whose last record is older than this has more behind it, however few it holds.
_BEHIND_SECONDS = 5
# The times of records are approximate, so a seek goes this many seconds further back.
_SEEK_MARGIN = 60
# Old records that remain after this long are kept instead of dropped. That is slower, but the
# result is the same.
_POSITIONING_SECONDS = 60
SETTLE_SECONDS = 30
_GONE = ("TrimmedDataAccessException", "ResourceNotFoundException")
# Records last 24 hours.
_RETENTION_SECONDS = 23.5 * 3600


class GapError(DynaferryError):
    """Changes have been lost."""


def settle_seconds(slowest: float, usual: float = SETTLE_SECONDS) -> float:
    """Return how long to wait for late records, given the longest delay that has been seen."""
    return max(usual, math.ceil(2 * slowest))


class _Change(msgspec.Struct):
    SequenceNumber: str
    ApproximateCreationDateTime: float = 0


class _Record(msgspec.Struct):
    dynamodb: _Change


class _Page(msgspec.Struct):
    Records: msgspec.Raw = msgspec.Raw(b"[]")
    NextShardIterator: str | None = None


_decode_page = msgspec.json.Decoder(_Page).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_records = msgspec.json.Decoder(list[_Record]).decode


class Follower:
    """Lists a stream's shards, and reads each into the spool."""

    def __init__(
        self,
        client: DynamoDB,
        arn: str,
        spool: PageStore,
        clock: Callable[[], float] = time.time,
        *,
        since: float = 0,
        seeks: bool = False,
    ) -> None:
        """Prepare to read the stream. Records made before `since` only advance the position.

        With `seeks`, the service is asked to skip most of those.
        """
        self._since, self._seeks = since, seeks
        # While this is set, records are not spooled, and only advance the position.
        self.dropping = False
        # This is the time of the newest record that has been read.
        self.newest = 0.0
        # This is the longest delay seen between a change and its record becoming readable.
        self.slowest = 0.0
        # If this is set, a stream that is switched off has ended as expected, and is no gap.
        self.may_end = False
        # If this is set, records may expire from a shard until its first has been read.
        self.takes_what_is_left = False
        self._disabled = False
        self._began = clock()
        self._client, self._arn, self._spool, self._clock = client, arn, spool, clock
        self._shards = spool.shards()
        self._closed: set[str] = set()
        self._listed_at: float | None = max(
            (s.seen for s in self._shards.values() if s.seen), default=None
        )
        self._listings = 0
        self._parent_missed: Counter[str] = Counter()
        # For each shard being read, these hold its empty pages in a row, the time up to which it is
        # read, and the time of its newest record.
        self._empty_pages: dict[str, int] = {}
        self._current_at: dict[str, float] = {}
        self._newest_in: dict[str, float] = {}
        # Each of these shards has given every record that it had at this time.
        self._read_to: dict[str, float] = {}
        self._draining = 0
        self._drain_begun = asyncio.Event()
        self._list_now = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as readers:
                while True:
                    self._list_now.clear()
                    await self._list()
                    for shard in self._shards.values():
                        if (
                            not shard.finished
                            and shard.id not in self._empty_pages
                            and self._may_start(shard)
                        ):
                            self._empty_pages[shard.id] = 0
                            readers.create_task(self._read(shard))
                    await asyncio.sleep(_LIST_PAGE_SECONDS)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(
                            _LIST_SOON_SECONDS if self._incomplete() else _LIST_SECONDS
                        ):
                            await self._list_now.wait()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def quiet(self) -> None:
        """Wait until every shard has been found at its end, by reads that begin after this call."""
        self._empty_pages.update(dict.fromkeys(self._empty_pages, 0))
        # A listing that is under way may have begun before now.
        listings = self._listings + 2
        self._draining += 1
        self._drain_begun.set()
        self._drain_begun.clear()

        def is_drained() -> bool:
            if self._listings < listings:
                self._list_now.set()
                return False
            return not self._incomplete() and all(
                count >= _EMPTY_PAGES_WHEN_DRAINED for count in self._empty_pages.values()
            )

        try:
            await until(is_drained, every=0.02)
        finally:
            self._draining -= 1

    async def skip_old_records(self) -> None:
        """Wait until the records from before now have been read, if they are being dropped."""
        began = self._clock()
        await until(lambda: self.listed)
        with suppress(TimeoutError):
            async with asyncio.timeout(_POSITIONING_SECONDS):
                await until(lambda: not self.dropping or self.has_read_up_to(began))

    async def read_past(self, moment: float) -> None:
        """Wait until every shard is read to its end, or past this time if the table is busy."""
        quiet = asyncio.create_task(self.quiet())
        try:
            # That task first makes the empty pages so far not count.
            await asyncio.sleep(0)
            await until(lambda: quiet.done() or (self.listed and self._is_past(moment)))
        finally:
            quiet.cancel()

    @property
    def ended(self) -> bool:
        """Whether the stream is off, and every shard is read to its end."""
        return self._disabled and not self.unfinished()

    @property
    def usual_lag(self) -> float:
        """The lag that a shard can seem to have only because of how often it is read."""
        return 2 * _EMPTY_PAGES_WHEN_QUIET * _POLL_SECONDS * self._crowding

    @property
    def _crowding(self) -> float:
        return max(1, len(self._empty_pages) / _SHARDS_AT_FULL_RATE)

    def unfinished(self) -> set[str]:
        return {shard.id for shard in self._shards.values() if not shard.finished}

    def list_now(self) -> None:
        self._list_now.set()

    @property
    def listed(self) -> bool:
        return self._listings > 0

    def has_read_up_to(self, moment: float) -> bool:
        """Return whether every shard seems to be read as far as this time, or to its end."""
        return not self._incomplete() and all(
            self._empty_pages[id] or self._newest_in.get(id, 0) >= moment - 1
            for id in self._empty_pages
        )

    def _is_past(self, moment: float) -> bool:
        """Return whether every shard has given a record after this time, or has long been empty."""
        return not self._incomplete() and all(
            empty >= _EMPTY_PAGES_WHEN_DRAINED or self._newest_in.get(id, 0) > moment
            for id, empty in self._empty_pages.items()
        )

    def behind_since(self) -> float | None:
        """Return the time up to which the slowest shard has been read."""
        return min(self._current_at.values(), default=None)

    def read_up_to(self) -> float:
        """Return the time before which every shard, even one yet to be listed, has been read.

        Records that the stream had not shown by then are the exception.
        """
        parents = {shard.parent for shard in self._shards.values()}
        waited_for = (s for s in self._shards.values() if not (s.finished and s.id in parents))
        times = [self._listed_at or 0 if self.listed else 0, *map(self._time_of, waited_for)]
        return min(times)

    def _time_of(self, shard: Shard) -> float:
        # A shard's records are all later than its parent's.
        while shard.id not in self._read_to and shard.parent in self._shards:
            shard = self._shards[shard.parent]
        return self._read_to.get(shard.id, 0)

    def _incomplete(self) -> bool:
        """Return whether a shard has yet to be read, or a child shard has yet to be listed."""
        if self._disabled:
            return not self.ended
        parents = {shard.parent for shard in self._shards.values()}
        return any(
            shard.id not in parents
            if shard.finished
            else shard.id not in self._empty_pages or shard.id in self._closed
            for shard in self._shards.values()
        )

    def _may_start(self, shard: Shard) -> bool:
        if shard.parent in self._shards:
            return bool(self._shards[shard.parent].finished)
        if shard.parent is None:
            return True
        self._parent_missed[shard.id] += 1
        if self._parent_missed[shard.id] > _LISTINGS_BEFORE_LOST:
            raise GapError(f"The shard {shard.parent} came and went unread")
        return False

    async def _list(self) -> None:
        began, first = self._clock(), not self._shards
        found: dict[str, Any] = {}
        page: dict[str, str] = {}
        statuses = set()
        while True:
            try:
                reply = await self._client.call(
                    "DescribeStream", self._arn, {"StreamArn": self._arn, **page}
                )
            except AwsError as error:
                raise (
                    GapError("The stream no longer exists")
                    if error.code == "ResourceNotFoundException"
                    else error
                ) from None
            description = reply["StreamDescription"]
            statuses.add(description.get("StreamStatus"))
            if statuses & {"DISABLING", "DISABLED"} and not self.may_end:
                raise GapError("The stream was switched off")
            found |= {shard["ShardId"]: shard for shard in description.get("Shards", ())}
            if not description.get("LastEvaluatedShardId"):
                break
            page = {"ExclusiveStartShardId": description["LastEvaluatedShardId"]}
            await asyncio.sleep(_LIST_PAGE_SECONDS)
        new = [
            Shard(id, shard.get("ParentShardId"), self._listed_at)
            for id, shard in found.items()
            if id not in self._shards
        ]
        if first:
            # In a younger stream nothing has expired, so a missing parent is yet to be listed.
            if began - description.get("CreationRequestDateTime", 0) > _RETENTION_SECONDS:
                # A parent that closed before the job began holds nothing that the scan will not
                # see. It counts as read, so that it cannot follow its children if it turns up.
                missing = {shard.parent for shard in new} - found.keys()
                new += [
                    Shard(id, None, None, finished=True) for id in sorted(filter(None, missing))
                ]
            for shard in new:
                shard.seen = began
        for shard in self._shards.values():
            parent = found.get(shard.id, {}).get("ParentShardId")
            # A shard that was assumed to be read is now listed. Its parent is recorded, so that the
            # parent does not wait for a child forever.
            if shard.finished and parent and shard.parent is None:
                shard.parent = parent
                new.append(shard)
        self._spool.save(new)
        self._shards |= {shard.id: shard for shard in new}
        self._closed = {
            id
            for id, shard in found.items()
            if shard.get("SequenceNumberRange", {}).get("EndingSequenceNumber")
        }
        self._listed_at = began
        self._disabled = statuses == {"DISABLED"}
        self._listings += bool(found)
        self._forget_old(found)

    def _forget_old(self, listed: dict[str, Any]) -> None:
        needed = {shard.parent for shard in self._shards.values() if not shard.finished}
        expired = self._clock() - 2 * _RETENTION_SECONDS
        old = [
            s.id
            for s in self._shards.values()
            if s.finished and s.id not in listed and s.id not in needed and (s.seen or 0) < expired
        ]
        for id in old:
            del self._shards[id]
            self._read_to.pop(id, None)
        self._spool.drop_shards(old)

    async def _read(self, shard: Shard) -> None:
        iterator, saved_at = None, self._clock()
        self._current_at[shard.id] = shard.seen or saved_at
        # These are the times at which the last empty pages of this iterator were asked for.
        empty_at = deque[float](maxlen=_EMPTY_PAGES_WHEN_DRAINED)
        while not shard.finished:
            await self._spool.room()
            asked = self._clock()
            try:
                iterator = iterator or await self._iterator(shard)
                body = msgspec.json.encode({"ShardIterator": iterator, "Limit": 1000})
                reply = await self._client.send("GetRecords", self._arn, body)
            except AwsError as error:
                if error.code in _GONE and (self.dropping or self._needs_none_expired(shard)):
                    shard.finished = error.code == "ResourceNotFoundException"
                    shard.sequence = None
                elif error.code in _GONE:
                    raise GapError(
                        f"Records of the shard {shard.id} expired before they were read"
                    ) from None
                elif error.code != "ExpiredIteratorException":
                    raise
                iterator = None
                empty_at.clear()
                await asyncio.sleep(_POLL_SECONDS)
                continue
            page = _decode_page(reply)
            records = _decode_records(page.Records)
            made = [record.dynamodb.ApproximateCreationDateTime for record in records]
            iterator, shard.finished = page.NextShardIterator, not page.NextShardIterator
            if records:
                shard.sequence = records[-1].dynamodb.SequenceNumber
                self._newest_in[shard.id] = made[-1]
                self.newest = max(self.newest, *made)
                if shard.seen and made[0] >= self._began:
                    # A record's time is rounded down to the second.
                    self.slowest = max(self.slowest, shard.seen - made[0] - 1)
            self._empty_pages[shard.id] = empty = 0 if records else self._empty_pages[shard.id] + 1
            if records:
                self._current_at[shard.id] = shard.seen = made[-1]
            elif empty >= _EMPTY_PAGES_WHEN_QUIET and shard.id not in self._closed:
                self._current_at[shard.id] = shard.seen = asked
            if records or shard.finished or asked - saved_at > 60:
                self._save(shard, page, made)
                saved_at = asked
            if records:
                self._read_to[shard.id] = made[-1]
                empty_at.clear()
            else:
                empty_at.append(asked)
            if len(empty_at) == empty_at.maxlen and shard.id not in self._closed:
                self._read_to[shard.id] = self._time_before_any_pause(empty_at)
            full = len(records) >= 1000 or len(reply) > 900_000
            full |= bool(made) and asked - made[-1] > _BEHIND_SECONDS
            if not full and not shard.finished:
                await self._pause(shard, empty)
            else:
                await asyncio.sleep(0)
        self._spool.save([shard])
        del self._empty_pages[shard.id], self._current_at[shard.id]
        self._newest_in.pop(shard.id, None)
        self._list_now.set()

    def _time_before_any_pause(self, times: deque[float]) -> float:
        longest = _PAUSE_SECONDS * self._crowding
        return next((one for one, later in pairwise(times) if later - one > longest), times[-1])

    async def _pause(self, shard: Shard, empty_pages: int) -> None:
        if self._draining and empty_pages < _EMPTY_PAGES_WHEN_DRAINED:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            return
        idle = empty_pages > _EMPTY_PAGES_WHEN_DRAINED and shard.id not in self._closed
        with suppress(TimeoutError):
            async with asyncio.timeout(
                (_IDLE_POLL_SECONDS if idle else _POLL_SECONDS) * self._crowding
            ):
                await self._drain_begun.wait()

    def _save(self, shard: Shard, page: _Page, made: list[float]) -> None:
        first = next((at for at, time in enumerate(made) if time >= self._since), None)
        if first is None or self.dropping:
            self._spool.save([shard])
            return
        kept = msgspec.json.encode(_split(page.Records)[first:]) if first else bytes(page.Records)
        self._spool.save([shard], kept, len(made) - first, made[first])

    def _needs_none_expired(self, shard: Shard) -> bool:
        """Return whether the shard is still before `since`, and nothing later can have expired."""
        if self.takes_what_is_left and shard.sequence is None:
            return True
        among_old = shard.sequence is None or (shard.seen or 0) < self._since
        return among_old and self._clock() - self._since < _RETENTION_SECONDS

    async def _iterator(self, shard: Shard) -> str:
        request = {"StreamArn": self._arn, "ShardId": shard.id, "ShardIteratorType": "TRIM_HORIZON"}
        if shard.sequence:
            request |= {
                "ShardIteratorType": "AFTER_SEQUENCE_NUMBER",
                "SequenceNumber": shard.sequence,
            }
        elif self._seeks:
            near = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": self._since - _SEEK_MARGIN}
            try:
                reply = await self._client.call("GetShardIterator", self._arn, request | near)
                return str(reply["ShardIterator"])
            except AwsError as error:
                if error.code != "ValidationException":
                    raise
        reply = await self._client.call("GetShardIterator", self._arn, request)
        # Without a sequence number, the service silently starts at the oldest record that is left.
        if (
            not shard.sequence
            and not self.dropping
            and shard.seen
            and self._clock() - max(shard.seen, self._since) > _RETENTION_SECONDS
        ):
            raise GapError(
                f"The shard {shard.id} went unread for longer than the stream keeps records"
            )
        return str(reply["ShardIterator"])
