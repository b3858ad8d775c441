"""Reading mismatched keys again, and counting and reporting those that really differ."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import msgspec

from dynaferry.base.concurrency import all_of
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.verify.candidates import Candidate, CandidateStore, Queue
from dynaferry.commands.verify.ignored import MisspeltNames
from dynaferry.commands.verify.pairs import BLOCKS_AT_ONCE
from dynaferry.commands.verify.recheck import Recheck
from dynaferry.model.batches import BATCH_BYTES
from dynaferry.model.results import Comparison, Difference

DIFF_VERSION = 1
_SHOWN = 10
# A change on its way from a live source gets this long to arrive.
_SETTLE_SECONDS = 2.0


@dataclass(kw_only=True)
class DiffReport:
    """Adds the differences to a `Comparison` and a diff file, and queues them for repair."""

    result: Comparison
    candidates: CandidateStore
    recheck: Recheck
    matters: Callable[[Candidate], bool]
    misspelt_names: MisspeltNames
    diff: BinaryIO | None
    reporter: Reporter
    _looked: int = 0
    _rejected: int = 0
    _settled_at: float = 0

    async def gather(self) -> None:
        if self.recheck.source_is_live:
            await self._look(Queue.FIRST_LOOK, then=Queue.SECOND_LOOK)
            await asyncio.sleep(max(0, self._settled_at - time.monotonic()))
            await self._look(Queue.SECOND_LOOK, then=Queue.REPAIR)
        else:
            await self._look(Queue.FIRST_LOOK, then=Queue.REPAIR)
        self.misspelt_names.refuse()
        # The counts are not added, because the scan has already counted the items that it rejected.
        self.result.rejected = max(self.result.rejected, self._rejected)

    async def _look(self, queue: Queue, then: Queue) -> None:
        blocks = self.candidates.waiting_for(queue)
        await all_of(*(self._keep_looking(blocks, then) for _ in range(BLOCKS_AT_ONCE)))

    async def _keep_looking(self, blocks: Iterator[list[Candidate]], then: Queue) -> None:
        for block in blocks:
            candidates = list(filter(self.matters, block))
            self.result.ignored += len(block) - len(candidates)
            verdicts = await self.recheck.look(candidates)
            self.result.same += verdicts.count("same")
            self.result.expired += verdicts.count("expired")
            self._rejected += verdicts.count("rejected")
            differing = []
            for candidate, verdict in zip(candidates, verdicts, strict=True):
                if isinstance(verdict, Difference):
                    differing.append(candidate._replace(kind=verdict.kind))
                    if then is Queue.REPAIR:
                        self._report(verdict)
            if differing:
                self.candidates.defer(differing, then)
                self._settled_at = time.monotonic() + _SETTLE_SECONDS
            self._looked += len(candidates)
            self.reporter.progress(Progress("Reading differences again", self._looked))

    def _report(self, difference: Difference) -> None:
        self.misspelt_names.see(difference)
        if self.diff:
            line = msgspec.json.encode({"dynaferry_diff": DIFF_VERSION, **vars(difference)})
            self.diff.write(line + b"\n")
        add_difference(self.result, difference)


def add_difference(result: Comparison, difference: Difference) -> None:
    setattr(result, difference.kind, getattr(result, difference.kind) + 1)
    if len(result.first_differences) < _SHOWN:
        if len(msgspec.json.encode(result.first_differences)) > BATCH_BYTES:
            difference = replace(difference, expected=None, actual=None)
        result.first_differences.append(difference)
