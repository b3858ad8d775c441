"""Making a target's items match the source's, without undoing anyone else's write."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from dynaferry.base.concurrency import all_of
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.verify.candidates import Candidate, CandidateStore, Queue
from dynaferry.commands.verify.ignored import NoPlaceError, with_ignored_of
from dynaferry.commands.verify.judge import Verdict
from dynaferry.commands.verify.pairs import BLOCKS_AT_ONCE
from dynaferry.commands.verify.recheck import Recheck
from dynaferry.connectors.dynamodb.guards import MAX_GUARDED
from dynaferry.connectors.sink import Sink
from dynaferry.engine.encoding.digests import comparable, ignored_selector
from dynaferry.engine.pipeline.pipeline import Announce
from dynaferry.engine.targets.sides import TargetSide
from dynaferry.model.batches import Items
from dynaferry.model.changes import Change
from dynaferry.model.marks import is_mark
from dynaferry.model.results import Comparison, Difference
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation, Outcome, WriteBatch

# This limits the writes for an item that keeps changing in the source while it is repaired.
_MOST_WRITES = 3


@dataclass
class _Repair:
    candidate: Candidate
    writes: int = 0
    # This is the item that the last write should have left in the target.
    item: Item | None = None
    # This is what the target's side gave for the key when it was last read.
    held: Item | None = None
    # The target had no such item before the first write.
    created: bool = False


@dataclass(kw_only=True)
class Repairer:
    """Reads each queued difference afresh, fixes it with a guarded write, and counts the outcome.

    A guard sees only the target, so an item of a live source is read once more after its write.
    """

    result: Comparison
    candidates: CandidateStore
    recheck: Recheck
    side: TargetSide
    sink: Sink
    before_writing: Announce | None
    deletes: bool
    reporter: Reporter

    async def run(self) -> None:
        blocks = self.candidates.waiting_for(Queue.REPAIR)
        try:
            await all_of(*(self._keep_repairing(blocks) for _ in range(BLOCKS_AT_ONCE)))
        finally:
            await self.sink.close()

    async def _keep_repairing(self, blocks: Iterator[list[Candidate]]) -> None:
        for block in blocks:
            repairs = [_Repair(c) for c in block if self.deletes or c.kind != "extra"]
            while repairs:
                repairs = await self._try(repairs)
            self.reporter.progress(Progress("Repairing", self.result.repaired))

    async def _try(self, repairs: list[_Repair]) -> list[_Repair]:
        """Read the keys again, write those that differ, and return the repairs to check again."""
        pairs = await self.recheck.read([repair.candidate for repair in repairs])
        due = []
        for repair, pair in zip(repairs, pairs, strict=True):
            verdict, repair.held = self.recheck.verdict(pair), pair.held
            if isinstance(verdict, Difference) and self._may_write(repair, verdict):
                due.append((repair, verdict))
            elif isinstance(verdict, Difference) or verdict == "rejected":
                self.result.conflicts += 1
            elif repair.writes:
                self._count_repaired(repair)
            else:
                self._count_already_matching(repair.candidate, verdict)
        if not due:
            return []

        outcome = await self._write(due)
        for reason in set(outcome.refused.values()):
            self.reporter.note(f"A repair was refused: {reason}.")
        # A target that holds items in another form may have made something else of the write.
        again, rereads = [], self.recheck.source_is_live or self.side.as_scanned is not None
        for index, (repair, _) in enumerate(due):
            if index in outcome.refused:
                continue
            if rereads or index in outcome.condition_failed:
                again.append(repair)
            else:
                self._count_repaired(repair)
        return again

    def _may_write(self, repair: _Repair, difference: Difference) -> bool:
        if repair.writes == _MOST_WRITES:
            return False
        if repair.writes and not self._holds_last_write(repair):
            return False
        try:
            self._repaired_item(difference)
        except NoPlaceError:
            self.reporter.note(
                "An item was not repaired: the source changes the list, or replaces the map, that "
                "holds what --ignore names. Fix it by hand, or ignore the whole attribute."
            )
            return False
        # The only deletes allowed are those counted against the limit, and of items that this
        # repair has just created.
        return difference.kind != "extra" or repair.candidate.kind == "extra" or repair.created

    def _holds_last_write(self, repair: _Repair) -> bool:
        ignored = self.recheck.judge.ignored
        actual = repair.held and self.side.as_item(repair.held, repair.item)
        return comparable(actual or {}, ignored) == comparable(repair.item or {}, ignored)

    async def _write(self, due: list[tuple[_Repair, Difference]]) -> Outcome:
        for repair, difference in due:
            if not repair.writes:
                repair.created = difference.actual is None
            repair.writes += 1
            repair.item = self._repaired_item(difference)
        encode = msgspec.json.encode
        writes = WriteBatch(
            batch=Items(records=[]),
            operations=[Operation.PUT if repair.item else Operation.DELETE for repair, _ in due],
            keys=[repair.candidate.key for repair, _ in due],
            items=[encode(repair.item or difference.key) for repair, difference in due],
            changes=[self._change(repair) for repair, _ in due],
            owners=range(len(due)),
        )
        if self.before_writing:
            await self.before_writing(writes.keys)
        return await (await self.sink.write(writes))

    def _change(self, repair: _Repair) -> Change:
        before, ignored = repair.held, ignored_selector(self.recheck.judge.ignored)
        # An update leaves what is ignored alone, so only a delete or a put must find it unchanged.
        change = Change(before, repair.item)
        updates = repair.item and len(change.changed_names()) < MAX_GUARDED
        names = (before or {}).keys()
        change.depends_on = frozenset(names - ignored.keys() if updates else names | ignored.keys())
        return change

    def _repaired_item(self, difference: Difference) -> Item | None:
        expected, actual, ignored = (
            difference.expected,
            difference.actual,
            self.recheck.judge.ignored,
        )
        if expected is None:
            return None
        if actual is None:
            # A mark belongs to the source alone, and clearing it there might never reach here.
            return {n: v for n, v in expected.items() if not (n in ignored and is_mark(v))}
        return with_ignored_of(actual, expected, ignored)

    def _count_repaired(self, repair: _Repair) -> None:
        self.result.repaired += 1
        if repair.item is None and not repair.created:
            self.result.deleted += 1

    def _count_already_matching(self, candidate: Candidate, verdict: Verdict) -> None:
        result = self.result
        setattr(result, candidate.kind, getattr(result, candidate.kind) - 1)
        result.same += verdict == "same"
        result.expired += verdict == "expired"
