"""Reading dirty keys in both tables, and saying whether they match."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import BadRecordError
from dynaferry.commands.sync.dirty_keys import DirtyKey, DirtyKeys
from dynaferry.commands.sync.inverse import Inverse
from dynaferry.commands.verify.judge import Judge, Verdict, time_to_live_of
from dynaferry.commands.verify.matcher import Side
from dynaferry.commands.verify.recheck import LOOKS_AT_ONCE
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.model.keys import Key
from dynaferry.model.results import Difference
from dynaferry.model.values import Item

# As many as one BatchGetItem takes.
_BLOCK_KEYS = 100
_TTL_SECONDS = 60


@dataclass(kw_only=True)
class Finding:
    """What both tables hold for one dirty key."""

    row: DirtyKey
    new_item: Item | None = None
    # The owners that were stored for it, and every old key that was read, with its item.
    owners: list[Key] = field(default_factory=list)
    old_items: dict[Key, Item | None] = field(default_factory=dict)
    # The old items that shape to this key.
    holders: dict[Key, Item] = field(default_factory=dict)
    # "own" is an item of the target's own, and "collision" a key that several items get.
    verdict: Verdict | Literal["own", "collision"] = "gone"
    # Why it is "rejected".
    reason: str = ""

    @property
    def matches(self) -> bool:
        return self.verdict in ("same", "gone", "expired", "own")


@dataclass(kw_only=True)
class KeyCheck:
    """Reads each key of the new table with every old item that could shape to it."""

    old: PacedReads
    new: PacedReads
    encoder: Encoder
    mapping: KeyMapping
    dirty: DirtyKeys
    was_written: Callable[[Key], bool]
    inverse: Inverse | None
    _old_ttl: str | None = None
    _new_ttl: str | None = None
    _ttl_read_at: float = 0

    @property
    def most(self) -> int:
        """How many keys to look at in one go, so that their items take little memory."""
        return LOOKS_AT_ONCE * self._block_keys()

    async def read_time_to_live(self) -> None:
        """Read both tables' TTL settings, which the user may change while the job runs."""
        self._old_ttl = await time_to_live_of(self.old.table)
        self._new_ttl = await time_to_live_of(self.new.table)
        self._ttl_read_at = time.time()

    async def look(self, rows: list[DirtyKey], turned: bool) -> list[Finding]:
        """Once the job has `turned` round, the new table's items are the application's."""
        if time.time() > self._ttl_read_at + _TTL_SECONDS:
            await self.read_time_to_live()
        findings, size = [Finding(row=row) for row in rows], self._block_keys()
        blocks = (findings[start : start + size] for start in range(0, len(rows), size))
        await all_of(*(self._look(block, turned) for block in blocks))
        return findings

    def _block_keys(self) -> int:
        largest = max(self.old.largest, self.new.largest)
        return max(1, min(_BLOCK_KEYS, BATCH_BYTES // largest))

    async def _look(self, findings: list[Finding], turned: bool) -> None:
        of_target = [finding for finding in findings if finding.row.side is Side.TARGET]
        new_items = await self.new.get([finding.row.key for finding in of_target])
        for finding in findings:
            key, keys = finding.row.key, [finding.row.key]
            if finding.row.side is Side.TARGET:
                finding.new_item, finding.owners = new_items.get(key), self.dirty.owners(key)
                keys = self.mapping.source_keys(key) + finding.owners
                if turned and self.inverse and finding.new_item:
                    keys += self.inverse.old_keys(key, finding.new_item)
            finding.old_items = dict.fromkeys(keys)
        wanted = dict.fromkeys(key for finding in findings for key in finding.old_items)
        old_items = await self.old.get(list(wanted))
        for finding in findings:
            finding.old_items = {key: old_items.get(key) for key in finding.old_items}
            self._judge(finding, turned)

    def _judge(self, finding: Finding, turned: bool) -> None:
        key, actual, shaped = finding.row.key, finding.new_item, []
        for old_key, item in finding.old_items.items():
            try:
                writes = self.encoder.writes_of_item(item) if item else []
            except BadRecordError as error:
                if finding.row.side is Side.SOURCE:
                    finding.verdict, finding.reason = "rejected", str(error)
                continue
            for write in writes:
                if item and write.key == key and finding.row.side is Side.TARGET:
                    finding.holders[old_key] = item
                    shaped.append(msgspec.json.decode(write.item))
        if finding.row.side is Side.SOURCE:
            return
        if len(shaped) > 1:
            finding.verdict = "collision"
            return
        source, expected = next(iter(finding.holders.values()), None), next(iter(shaped), None)
        if turned and self.inverse and expected and actual:
            expected = self.inverse.as_far_as(expected, actual)
        judge = Judge(
            keys=self.new.table.keys,
            source_ttl=self._old_ttl,
            target_ttl=self._new_ttl,
            # After the cut-over, what the new table's TTL deletes is carried back.
            target_may_expire=not turned,
        )
        finding.verdict = judge.verdict(key, source, expected, actual)
        if isinstance(finding.verdict, Difference) and actual and not expected:
            was_written = not turned and self.was_written(key)
            if not (was_written or (self.inverse and self.inverse.owns(key, actual))):
                finding.verdict = "own"
