"""The target's side of a comparison: what it takes to scan a target and to read it by key."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.senders import repair_sender
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.plan import Plan
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.limits import MAX_ITEM_BYTES
from dynaferry.model.values import Item
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.state.writers import note_writer


class CountedSource(Source, Protocol):
    """A target as a source, whose items can be counted."""

    async def count(self, enough: float = math.inf) -> int:
        """Count the items as they are now. The count may stop once there are `enough`."""

    async def is_empty(self) -> bool:
        """Return whether it has no item."""


class TargetSide(ABC):
    """A target that may change while it is compared.

    The scan only finds candidates. An item that it gives equals the source's only if the target
    holds that item rightly, but it may differ even then. `get` and `as_item` decide.
    """

    keys: KeySchema
    # This can be read any number of times. A key that it gives twice is a candidate.
    scan: CountedSource
    # This turns an item into what the scan gives for it, if the two differ. It can be pickled.
    as_scanned: Callable[[Item], Item] | None = None

    @abstractmethod
    def __str__(self) -> str:
        """Name the target, without any password."""

    @abstractmethod
    async def get(self, keys: list[Key]) -> dict[Key, Item]:
        """Return what the target now holds under each key that it has, for `as_item`."""

    def as_item(self, held: Item, expected: Item | None) -> Item:
        """Return the item that `held` stands for, which equals `expected` if it holds that."""
        return held

    @property
    def largest(self) -> int:
        """The size of the largest item in the latest `get`."""
        return MAX_ITEM_BYTES

    async def time_to_live(self) -> str | None:
        """Return the attribute by which the target deletes expired items, if there is one."""
        return None

    def limits(self, pace: Pace, *, ours: bool, repairs: bool) -> list[TableLimit]:
        """Return the reads and the repairs that are to be paced. `ours` says the job created it."""
        return []

    @abstractmethod
    def open_repairs(self, job: str, undo_log: UndoLog | None, reporter: Reporter) -> Sink:
        """Return a sink that makes each write only while `get` gives its change's `before`."""

    async def confirm(self) -> None:
        """Raise `ChangedError` if the target has been replaced."""
        return None


@dataclass(frozen=True)
class FileTarget:
    """A target that cannot be read by key, so its items are kept as they are read."""

    source: Source
    plan: Plan
    # It keeps the last write of each key, so the source may repeat one as it may for a table.
    overwrites: bool = False


class TableSide(TargetSide):
    """A DynamoDB table. Its scan and its reads by key share one rate."""

    scan: TableSource

    def __init__(self, scan: TableSource) -> None:
        assert scan.info.table is not None
        self.scan, self.table, self.keys = scan, scan.info.table, scan.info.table.keys
        self._reads = PacedReads(self.table, scan.limiter)
        self._repair_limiter = RateLimiter()

    def __str__(self) -> str:
        return str(self.table)

    async def get(self, keys: list[Key]) -> dict[Key, Item]:
        return await self._reads.get(keys)

    @property
    def largest(self) -> int:
        return self._reads.largest

    async def time_to_live(self) -> str | None:
        return await time_to_live_of(self.table)

    def limits(self, pace: Pace, *, ours: bool, repairs: bool) -> list[TableLimit]:
        reads = TableLimit(
            kind="Read",
            table=self.table,
            limiter=self._reads.limiter,
            limit=pace.max_rcu,
            ours=ours,
            estimated_units=self.table.description.get("TableSizeBytes", 0) / 4096,
        )
        writes = TableLimit(
            kind="Write", table=self.table, limiter=self._repair_limiter, limit=pace.max_wcu
        )
        return [reads, writes] if repairs else [reads]

    def open_repairs(self, job: str, undo_log: UndoLog | None, reporter: Reporter) -> Sink:
        note_writer(self.table, job)
        sender = repair_sender(self._reads, undo_log)
        return TableSink(self.table, sender, self._repair_limiter, reporter)

    async def confirm(self) -> None:
        await self.table.confirm()


async def time_to_live_of(table: Table) -> str | None:
    # Reading TTL takes a permission of its own. Without it, expired items count as differences.
    with suppress(AwsError):
        return await table.time_to_live()
    return None
