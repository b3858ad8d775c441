"""Reading dirty keys in both tables, and saying whether they match."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from dynaferry.base.concurrency import all_of
from dynaferry.commands.sync.rollback.inverse import Inverse
from dynaferry.commands.sync.verification.dirty_keys import DirtyKey, DirtyKeys
from dynaferry.commands.verify.judge import Judge, Verdict
from dynaferry.commands.verify.matcher import Side
from dynaferry.commands.verify.pairs import BLOCK_KEYS, BLOCKS_AT_ONCE, Pair, PairReader
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.engine.targets.sides import TargetSide, time_to_live_of
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.model.keys import Key
from dynaferry.model.results import Difference

_TTL_SECONDS = 60


@dataclass(kw_only=True)
class Finding(Pair):
    """What both tables hold for one dirty key, and whether that matches."""

    row: DirtyKey
    # These source keys were stored as ones that give this key.
    owners: list[Key] = field(default_factory=list)
    # The verdict "own" means an item of the target's own, and "collision" means a key that several
    # items get.
    verdict: Verdict | Literal["own", "collision"] = "gone"
    # This explains the verdict "rejected".
    reason: str = ""

    @property
    def matches(self) -> bool:
        return self.verdict in ("same", "gone", "expired", "own")


@dataclass(kw_only=True)
class KeyCheck:
    """Reads each key of the new table with every old item that could shape to it."""

    old: PacedReads
    new: TargetSide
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
        """The number of keys to check at once, so that their items take little memory."""
        return BLOCKS_AT_ONCE * self._block_keys()

    async def read_time_to_live(self) -> None:
        """Read both tables' TTL settings, which the user may change while the job runs."""
        self._old_ttl = await time_to_live_of(self.old.table)
        self._new_ttl = await self.new.time_to_live()
        self._ttl_read_at = time.time()

    async def look(self, rows: list[DirtyKey], after_cutover: bool) -> list[Finding]:
        """Read and judge the keys. After a cut-over, the new table's items are the right ones."""
        if time.time() > self._ttl_read_at + _TTL_SECONDS:
            await self.read_time_to_live()
        findings = [
            Finding(row=row, key=row.key if row.side is Side.TARGET else None) for row in rows
        ]
        size = self._block_keys()
        blocks = (findings[start : start + size] for start in range(0, len(rows), size))
        await all_of(*(self._look(block, after_cutover) for block in blocks))
        return findings

    def _block_keys(self) -> int:
        largest = max(self.old.largest, self.new.largest)
        return max(1, min(BLOCK_KEYS, BATCH_BYTES // largest))

    async def _look(self, findings: list[Finding], after_cutover: bool) -> None:
        reader = PairReader(source=self.old, target=self.new, encoder=self.encoder)
        await reader.read(findings, partial(self._source_keys, after_cutover=after_cutover))
        for finding in findings:
            self._judge(finding, after_cutover)

    def _source_keys(self, finding: Finding, after_cutover: bool) -> list[Key]:
        key = finding.row.key
        if finding.row.side is Side.SOURCE:
            return [key]
        finding.owners = self.dirty.owners(key)
        keys = self.mapping.source_keys(key) + finding.owners
        if after_cutover and self.inverse and finding.target_item:
            keys += self.inverse.old_keys(key, finding.target_item)
        return keys

    def _judge(self, finding: Finding, after_cutover: bool) -> None:
        if finding.row.side is Side.SOURCE:
            if finding.shaping_error is not None:
                finding.verdict, finding.reason = "rejected", finding.shaping_error
            return
        if len(finding.shaped) > 1:
            finding.verdict = "collision"
            return
        key, expected, actual = finding.row.key, finding.expected, finding.target_item
        if after_cutover and self.inverse and expected and actual:
            expected = self.inverse.without_implied(expected, actual)
        judge = Judge(
            keys=self.new.keys,
            source_ttl=self._old_ttl,
            target_ttl=self._new_ttl,
            # After the cut-over, what the new table's TTL deletes is carried back.
            target_may_expire=not after_cutover,
        )
        finding.verdict = judge.verdict(key, finding.holder, expected, actual)
        if isinstance(finding.verdict, Difference) and actual and not expected:
            was_written = not after_cutover and self.was_written(key)
            if not (was_written or (self.inverse and self.inverse.owns(key, actual))):
                finding.verdict = "own"
