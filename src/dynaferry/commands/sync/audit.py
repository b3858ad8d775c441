"""Reading on in the stream of the table that a switch left, to find changes that came late."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from dynaferry.base.concurrency import alongside, until
from dynaferry.base.reporting import Progress, Reporter, duration
from dynaferry.commands.sync.rollback.write_log import OwnWrites
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.model.results import Cutover, LateChange

_MOST_LISTED = 1000


@dataclass(kw_only=True)
class Audit:
    """Reports late changes, and never applies them. The stream is read from the switch onwards."""

    stream: StreamSource
    switched_at: float
    own_writes: OwnWrites
    # Between these times the job wrote to this table without logging its writes.
    unlogged: tuple[float, float] | None
    # This is true if the stream is still the table's current one.
    is_on: bool
    # The audit waits this long for the shards to close, which on an emulator they may never do.
    most_seconds: float
    reporter: Reporter
    _late: int = 0
    _changes: list[LateChange] = field(default_factory=list)

    async def run(self) -> Cutover:
        self.stream.follower.may_end = True
        still_open = await alongside(self._read(), self.stream.fill_spool(), self._keep_taking())
        self._take()
        return Cutover(
            safe=not self._late,
            reason=self._reason(still_open),
            kind="audit",
            late=self._late,
            late_changes=self._changes,
        )

    async def _read(self) -> int:
        """Read the stream, and return how many shards that could hold a late change are open."""
        follower, deadline = self.stream.follower, time.time() + self.most_seconds
        await self._drain()
        shards = follower.unfinished()

        def is_done() -> bool:
            return not shards & follower.unfinished() or self._late > 0 or time.time() >= deadline

        if not is_done():
            self.reporter.note(
                "No late change so far. Reading on until the shards close, which takes up to "
                "about four hours; --settle SECONDS ends it sooner."
            )
            await until(is_done, every=0.25)
            await self._drain()
        return len(shards & follower.unfinished())

    async def _drain(self) -> None:
        """Read every shard to its end, or up to the present if the table keeps changing."""
        await self.stream.follower.read_past(time.time())
        self._take()

    async def _keep_taking(self) -> None:
        while True:
            self._take()
            self.reporter.progress(Progress("Auditing", self.stream.spool.arrived))
            await asyncio.sleep(0.25)

    def _take(self) -> None:
        while page := self.stream.spool.page_after(0):
            # The table's own TTL goes on deleting, as the other table's does.
            records = [
                record
                for record in msgspec.json.decode(page[1])
                if not (record.get("userIdentity") and self._is_after_switch(record))
            ]
            for record in self.own_writes.others(records):
                self._see(record)
            self.stream.spool.trim(page[0])

    def _is_after_switch(self, record: dict[str, Any]) -> bool:
        return _time_of(record) > self.switched_at

    def _see(self, record: dict[str, Any]) -> None:
        made, after_switch = _time_of(record), self._is_after_switch(record)
        if after_switch and self.unlogged and int(self.unlogged[0]) <= made <= self.unlogged[1]:
            return
        self._late += 1
        if len(self._changes) < _MOST_LISTED:
            self._changes.append(
                LateChange(
                    key=record["dynamodb"]["Keys"],
                    event=record.get("eventName", ""),
                    time=datetime.fromtimestamp(made, UTC).isoformat(),
                    after_switch=after_switch,
                )
            )

    def _reason(self, still_open: int) -> str:
        table = self.stream.table
        if self._late:
            changes = "1 change" if self._late == 1 else f"{self._late:,} changes"
            writer = any(change.after_switch for change in self._changes)
            return (
                f"{changes} reached {table} too late for the switch, and none was applied. "
                f"{'Something has written to it since: stop that. ' if writer else ''}"
                "Put those items right in the live table; the stream holds their changes for a day."
            )
        found = f"No change to {table} from before the switch has been missed"
        if still_open:
            since = duration(time.time() - self.switched_at)
            found += f" in the {since} since. That is no proof yet, as some shards are still open."
        else:
            found += ": the shards that could hold one are closed, and read to their end."
        if not self.is_on:
            return f"{found} Its stream has been switched off, and shows no later writes."
        if self.unlogged:
            return (
                f"{found} For a time the job kept no log of its writes, so other writes "
                "could not be told from the job's."
            )
        return f"{found} No other writer has been seen since."


def _time_of(record: dict[str, Any]) -> int:
    return int(record["dynamodb"].get("ApproximateCreationDateTime", 0))
