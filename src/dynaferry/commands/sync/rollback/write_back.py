"""After a reversible cut-over: making the old table's items shape to the new table's."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.commands.sync.rollback.inverse import Inverse
from dynaferry.commands.sync.rollback.write_log import WriteLog
from dynaferry.commands.sync.verification.dirty_keys import HOLD_SECONDS, DirtyKeys
from dynaferry.commands.sync.verification.key_check import Finding
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.commands.verify.matcher import Side
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.model.batches import NO_ITEM, Batch, ChangeEvents, Items, Position
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation, Outcome, WriteBatch


def changed_keys(stream: StreamSource) -> Feed:
    """Return a feed of only the keys that change in the new table.

    The changes themselves are not copied, because one may be an echo of the job's own write.
    """

    async def feed(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        async with aclosing(stream.read(part, position)) as batches:
            async for batch in batches:
                yield _keys_of(batch, stream.table.keys)

    return feed


def _keys_of(batch: Batch, keys: KeySchema) -> WriteBatch:
    assert isinstance(batch, ChangeEvents)
    return WriteBatch(
        batch=batch,
        operations=[
            Operation.PUT if event.modifies or event.old == NO_ITEM else Operation.DELETE
            for event in batch.records
        ],
        keys=[keys.key(msgspec.json.decode(event.keys or b"{}")) for event in batch.records],
        items=[b""] * batch.count,
        owners=range(batch.count),
    )


class MarkingSink(ImmediateSink):
    """Takes the new table's changes, and only marks their keys."""

    def __init__(self, dirty: DirtyKeys, inverse: Inverse) -> None:
        self._dirty, self._inverse = dirty, inverse

    async def store(self, writes: WriteBatch) -> Outcome:
        marked = []
        for key, operation in zip(writes.keys, writes.operations, strict=True):
            if self._inverse.may_own(key):
                marked.append(key)
            else:
                self._dirty.set_left_behind(key, operation is Operation.PUT)
        self._dirty.mark(Side.TARGET, marked)
        return Outcome()

    def checkpoint(self) -> None:
        self._dirty.commit()


class WriteBack:
    """Writes to the old table for the keys that differ. The next check shows if they match."""

    def __init__(
        self,
        *,
        log: WriteLog,
        sink: TableSink,
        inverse: Inverse,
        mapping: KeyMapping,
        dirty: DirtyKeys,
        written: WrittenKeys,
    ) -> None:
        self._sink, self._inverse, self._mapping = sink, inverse, mapping
        self._log, self._dirty, self._written = log, dirty, written
        # These writes are in flight to the old table. `None` stands for a delete.
        self._sending: dict[Key, Item | None] = {}
        self._unacknowledged: set[Key] = set()
        self._last_landing = 0.0
        self._stored: asyncio.Future[Outcome] | None = None
        self._keys = sink.table.keys
        sink.on_unacknowledged = self._on_unacknowledged

    async def fix(self, findings: list[Finding]) -> int:
        """Write the old items for the findings that differ, and return how many were written.

        A finding that cannot be fixed gets the verdict "rejected".
        """
        changes: dict[Key, tuple[Item | None, Finding]] = {}
        for finding in findings:
            if finding.matches or finding.row.side is Side.SOURCE:
                continue
            try:
                wanted = self._changes_for(finding)
            except BadRecordError as error:
                finding.verdict, finding.reason = "rejected", str(error)
                continue
            # If two keys need the same old item, the second waits for its next check, which sees
            # what the first has written.
            if changes.keys().isdisjoint(wanted):
                changes |= {key: (item, finding) for key, item in wanted.items()}
        if not changes:
            return 0
        outcome = await self._write(changes)
        for index, (key, (item, finding)) in enumerate(changes.items()):
            if index in outcome.refused:
                self._log.remove(key, item)
                finding.verdict, finding.reason = "rejected", outcome.refused[index]
        return len(changes) - len(outcome.refused)

    async def wait_for_answers(self) -> None:
        """Wait for the writes that a cancelled check may have left in flight."""
        if self._stored:
            await asyncio.shield(self._stored)

    async def wait_out_late_writes(self) -> None:
        await self.wait_for_answers()
        await asyncio.sleep(self._last_landing - time.time())

    def _changes_for(self, finding: Finding) -> dict[Key, Item | None]:
        changes: dict[Key, Item | None] = dict.fromkeys(finding.holders)
        if finding.target_item:
            item = self._inverse.back(finding.row.key, finding.target_item, finding.holders)
            key = self._keys.key(item)
            if key not in finding.source_items:
                raise BadRecordError("the reverse transform gives it another key each time")
            if finding.source_items[key] and key not in finding.holders:
                raise BadRecordError(
                    f"it belongs at {self._keys.show(key)}, where the old table has another item"
                )
            changes[key] = item
        return changes

    async def _write(self, changes: dict[Key, tuple[Item | None, Finding]]) -> Outcome:
        pairs = [(finding.row.key, key) for key, (item, finding) in changes.items() if item]
        self._written.add(
            [finding.row.key for _, finding in changes.values() if not finding.holders]
        )
        self._dirty.add_owners(pair for pair in pairs if not self._mapping.leads_back(*pair))
        # The keys are held before the write in case the job is killed, and released if every write
        # is acknowledged.
        free = [key for key in changes if not self._dirty.held_until(Side.SOURCE, [key])]
        self._dirty.hold(Side.SOURCE, free, time.time() + HOLD_SECONDS)
        self._dirty.commit()
        self._unacknowledged.clear()
        items = self._sending = {key: item for key, (item, _) in changes.items()}
        self._log.add(items.items())
        writes = WriteBatch(
            batch=Items(records=[]),
            operations=[Operation.PUT if item else Operation.DELETE for item in items.values()],
            keys=list(items),
            items=[
                msgspec.json.encode(item or self._keys.key_item(k)) for k, item in items.items()
            ],
            owners=range(len(items)),
        )
        self._stored = asyncio.create_task(self._store(writes))
        outcome = await asyncio.shield(self._stored)
        self._dirty.release(Side.SOURCE, set(free) - self._unacknowledged)
        return outcome

    async def _store(self, writes: WriteBatch) -> Outcome:
        return await (await self._sink.write(writes))

    def _on_unacknowledged(self, keys: list[Key]) -> None:
        self._unacknowledged.update(keys)
        self._log.add_unanswered((key, self._sending[key]) for key in keys)
        self._last_landing = time.time() + LAST_LANDING_SECONDS
        self._dirty.hold(Side.SOURCE, keys, time.time() + HOLD_SECONDS)
        self._dirty.commit()

    async def close(self) -> None:
        await self._sink.close()
        if self._stored:
            self._stored.cancel()
            await asyncio.gather(self._stored, return_exceptions=True)
