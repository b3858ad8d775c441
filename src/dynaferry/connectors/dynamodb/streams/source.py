"""A table's stream as a source that never ends."""

import time
from collections.abc import AsyncGenerator

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.tables import Table
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.streams.follower import Follower
from dynaferry.connectors.dynamodb.streams.replay import replay
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.connectors.source import Parts, SourceInfo
from dynaferry.model.batches import Batch, Position


class StreamSource:
    """The changes of a table, in order for each key. A position is the id of a page in the spool.

    `fill_spool` must run for changes to arrive. It is separate from `read` so that the stream can
    be saved during a backfill, which may take longer than DynamoDB keeps its records.
    """

    def __init__(
        self,
        *,
        table: Table,
        client: DynamoDB,
        arn: str,
        spool: StreamSpool,
        since: float = 0,
        part: str = "stream",
        rereads: PacedReads | None = None,
        needs_old_images: bool = True,
    ) -> None:
        """Prepare to read the changes that were made from the time `since` onwards.

        `part` is the name under which the job saves its position. Give `rereads` if the stream
        carries no new images, which are then read from the table. Old images are needed only if
        they decide which key is deleted, or whether one is.
        """
        self.table, self.arn, self.spool, self.part = table, arn, spool, part
        self.follower = Follower(client, arn, spool, since=since)
        self.info = SourceInfo(name=f"the stream of {table}", parts=Parts(stages=[[part]]))
        self.limiter = rereads.limiter if rereads else None
        self._rereads, self._needs_old_images = rereads, needs_old_images

    async def fill_spool(self) -> None:
        """Copy the stream to the spool until cancelled. Raises `GapError` if changes are lost."""
        await self.follower.run()

    def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        return replay(
            self.spool,
            after or 0,
            origin=self.info.name,
            rereads=self._rereads,
            needs_old_images=self._needs_old_images,
        )

    async def confirm(self) -> None:
        """Do nothing, because the spool is the job's own and `fill_spool` reports any gap."""

    def lag(self) -> float:
        """Return the age in seconds of the oldest change that may not have been applied yet."""
        now = time.time()
        return max(0.0, now - min(self.spool.oldest() or now, self.follower.behind_since() or now))
