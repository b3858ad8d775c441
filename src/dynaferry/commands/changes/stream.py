"""Reading the records of a table's stream between two times."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

import msgspec

from dynaferry.aws.client import DynamoDB, on_one_line
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import all_of, alongside, until
from dynaferry.connectors.dynamodb.streams.follower import Follower, settle_seconds
from dynaferry.connectors.dynamodb.streams.settings import stream_arn
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.opening import working_folder

KEPT_SECONDS = 24 * 3600

# This is given encoded records, with each item's changes in order. While none arrive, it is given
# an empty list a few times a second.
Receive = Callable[[list[bytes]], Awaitable[None]]

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class TableStream:
    """A table's stream, which was switched on at the time `began`."""

    client: DynamoDB
    arn: str
    began: float

    @classmethod
    async def find(cls, table: Table, runtime: Runtime) -> Self | None:
        """Return the table's stream, or `None` if that is off."""
        arn = stream_arn(table)
        if arn is None:
            return None
        client = await runtime.client(table.address, "dynamodbstreams")
        reply = await client.call("DescribeStream", arn, {"StreamArn": arn, "Limit": 1})
        return cls(client, arn, reply["StreamDescription"].get("CreationRequestDateTime", 0))

    def earliest(self, now: float) -> float:
        """Return the time from which the stream has every change."""
        return max(self.began, now - KEPT_SECONDS)

    async def read(
        self,
        since: float,
        end: float,
        receive: Receive,
        *,
        settled: float = -math.inf,
        settle: float | None = None,
        takes_what_is_left: bool = False,
    ) -> None:
        """Pass on the records from `since` to `end`, and perhaps some that are dated outside those.

        The read waits for late records of the changes up to the time `settled`: for `settle`
        seconds, or by default for longer than the stream has been seen to take. It raises
        `GapError` if records are lost, but with `takes_what_is_left` the oldest may expire.
        """
        # Emulators have no seek, and not all of them say so.
        seeks = str(urlsplit(self.client.url).hostname).endswith((".amazonaws.com", ".api.aws"))

        def last_moment() -> float:
            usual = settle_seconds(follower.slowest)
            return max(end, settled + (usual if settle is None else settle))

        async def reach_end() -> None:
            await until(lambda: self.client.now() >= last_moment(), every=0.1)
            await follower.read_past(last_moment())
            follower.dropping = True

        async def empty_spool() -> None:
            while spool.records or not follower.dropping:
                page = spool.page_after(0)
                await receive(list(map(bytes, _split(on_one_line(page[1])))) if page else [])
                if page:
                    spool.trim(page[0])
                await asyncio.sleep(0 if page else 0.05)

        async def read_to_end() -> None:
            await all_of(reach_end(), empty_spool())

        with working_folder() as folder, closing(StreamSpool(folder / "spool.db")) as spool:
            # A record's time is rounded down to the second.
            follower = Follower(
                self.client, self.arn, spool, self.client.now, since=int(since), seeks=seeks
            )
            follower.takes_what_is_left = takes_what_is_left
            await alongside(read_to_end(), follower.run())
