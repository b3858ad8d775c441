"""Checking a migration's dirty keys as they come, so that few are left at a cut-over."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dynaferry.base.concurrency import alongside
from dynaferry.commands.sync.rollback.write_back import WriteBack
from dynaferry.commands.sync.verification.baseline import Baseline
from dynaferry.commands.sync.verification.dirty_keys import DirtyKey, DirtyKeys
from dynaferry.commands.sync.verification.key_check import Finding, KeyCheck
from dynaferry.commands.verify.diff_report import add_difference
from dynaferry.commands.verify.matcher import Side
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.model.keys import Key
from dynaferry.model.results import Comparison, Difference
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import Status

# The baseline is given up if the dirty keys grow by more than this after it.
_MOST_GROWTH = 1_000_000
# A cut-over with no more keys to check and no more lag than these is short.
_SHORT_KEYS, _SHORT_LAG_SECONDS = 20_000, 10
_MOST_PASSES = 6
_REJECTS_SHOWN = 5


@dataclass(kw_only=True)
class Verifier:
    """Clears each dirty key that matches. With `write_back`, it fixes those that do not."""

    record: MigrationRecord
    dirty: DirtyKeys
    check: KeyCheck
    baseline: Baseline
    # Only the finished baseline tells which old items shape to a key.
    waits_for_owners: bool
    # This is called with the keys that neither table has any more.
    forget: Callable[[list[Key]], None]
    write_back: WriteBack | None = None
    # Only one check runs at a time. Otherwise a key could be cleared and marked anew, and have the
    # same counter again.
    _looking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _most_keys: int | None = None

    async def run(self, stream: StreamSource) -> None:
        await alongside(self._keep_looking(), self.baseline.run(stream))

    def status(self, lag: float) -> Status:
        suspects, differences = self.dirty.suspects()
        if not self.baseline.ready:
            obstacle = self.baseline.state
        elif differences:
            obstacle = f"{differences:,} {'key differs' if differences == 1 else 'keys differ'}"
        elif suspects or self.dirty.count > _SHORT_KEYS:
            obstacle = f"{self.dirty.count:,} to check"
        else:
            obstacle = "catching up" if lag > _SHORT_LAG_SECONDS else ""
        return Status(
            verified=not obstacle,
            verification=obstacle or "verified",
            dirty_keys=self.dirty.count,
            differences=differences,
        )

    async def check_all(self) -> Comparison:
        """Check every dirty key, due or not. Call this once the baseline is ready."""
        async with self._looking:
            await self.check.read_time_to_live()
            for _ in range(_MOST_PASSES):
                if self.write_back:
                    await self.write_back.wait_out_late_writes()
                result, wrote, last = Comparison(), 0, None
                while rows := self.dirty.after(last, self.check.most):
                    findings, written = await self._look(rows)
                    wrote, last = wrote + written, rows[-1]
                    for finding in findings:
                        self._count(finding, result)
                if not wrote:
                    break
        result.ignored = self.record.baseline.ignored if self.record.baseline else 0
        return result

    async def _keep_looking(self) -> None:
        while True:
            async with self._looking:
                rows = self.dirty.due(self.check.most) if self._may_look() else []
                if rows:
                    await self._look(rows)
            self._check_growth()
            await asyncio.sleep(0 if len(rows) >= self.check.most else 0.1)

    def _may_look(self) -> bool:
        baseline = self.record.baseline
        if self.write_back:
            return True
        return baseline is not None and (baseline.done or not self.waits_for_owners)

    def _check_growth(self) -> None:
        if self.write_back or not (self.record.baseline and self.record.baseline.done):
            self._most_keys = None
        elif self._most_keys is None:
            self._most_keys = self.dirty.count + _MOST_GROWTH
        elif self.dirty.count - self.dirty.holds > self._most_keys:
            self.baseline.void("Keys change faster than they can be checked (see --max-rcu)")

    async def _look(self, rows: list[DirtyKey]) -> tuple[list[Finding], int]:
        """Check the keys, and return the findings and the number of items written back."""
        if self.write_back:
            await self.write_back.wait_for_answers()
        if self.baseline.before_reading:
            await self.baseline.before_reading()
        # Holds are released before the reads, so that a key is cleared only by a check that began
        # after its hold ended.
        self.dirty.release_expired()
        baseline = self.record.baseline
        findings = await self.check.look(rows, after_cutover=self.write_back is not None)
        written = await self.write_back.fix(findings) if self.write_back else 0
        # A new baseline has dirty keys of its own.
        if self.write_back or self.record.baseline is baseline:
            gone = [f.row.key for f in findings if self._settle(f) and f.verdict == "gone"]
            self.dirty.commit()
            if gone and self.baseline.ready:
                self.forget(gone)
        return findings, written

    def _settle(self, finding: Finding) -> bool:
        """Clear or postpone the finding's key. Returns whether a key of the target was cleared."""
        row = finding.row
        if self.write_back and row.side is Side.TARGET:
            self.dirty.set_left_behind(row.key, finding.verdict == "own")
        if not finding.matches:
            self.dirty.differs(row)
            return False
        if row.side is Side.SOURCE:
            self.dirty.clear(row)
            return False
        if until := self.dirty.held_until(Side.SOURCE, finding.source_items):
            self.dirty.look_again(row, min(until, time.time() + LAST_LANDING_SECONDS))
            return False
        if until := self.dirty.held_until(Side.TARGET, [row.key]):
            self.dirty.look_again(row, until)
            return False
        if not self.dirty.clear(row):
            return False
        self.dirty.drop_owners(row.key, set(finding.owners) - finding.holders.keys())
        if finding.verdict == "own" and self.record.baseline and not self.write_back:
            self.record.baseline.ignored += 1
        return True

    def _count(self, finding: Finding, result: Comparison) -> None:
        verdict = finding.verdict
        if isinstance(verdict, Difference):
            add_difference(result, verdict)
        elif verdict == "same":
            result.same += 1
        elif verdict == "expired":
            result.expired += 1
        elif verdict == "collision":
            result.collisions += max(1, len(finding.holders) - 1)
        elif verdict == "rejected":
            result.rejected += 1
            table = self.check.old.table if finding.row.side is Side.SOURCE else self.check.new
            reason = f"{table.keys.show(finding.row.key)}: {finding.reason}"
            if len(result.first_rejects) < _REJECTS_SHOWN:
                result.first_rejects.append({"file": str(table), "line": None, "reason": reason})
