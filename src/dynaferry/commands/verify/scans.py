"""Reading a comparison's source and target at once, and matching them, on workers if any."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dynaferry.base.concurrency import all_of
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.verify.digest_store import DigestStore
from dynaferry.commands.verify.matcher import Matched, ShareMatcher, Side
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.digests import Digests
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer, summary_of
from dynaferry.model.results import Summary
from dynaferry.model.values import Item
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import Runtime
from dynaferry.runtime.workers.group import WorkerGroup
from dynaferry.runtime.workers.handle import WorkerLostError
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState

_PHASE = "Reading both sides"

# A `_Call` calls a method of a `ShareMatcher`, here or on a worker.
_Call = Callable[..., Awaitable[Any]]


@dataclass(kw_only=True)
class Scanned:
    """The totals of the source and the target."""

    source: Summary
    # The source says that it is only a part of something.
    partial: bool
    target: Summary
    same: int
    collisions: int
    target_collisions: int


@dataclass
class _Totals:
    same: int = 0
    # These count how many times each side repeated a key.
    repeats: int = 0
    target_repeats: int = 0


@dataclass(kw_only=True)
class Scans:
    """A source, shaped by a plan, and the target to compare it with."""

    source: Source
    plan: Plan
    target: Source
    # This is set if the target cannot be read by key. Its items are then kept, and neither side may
    # repeat a key.
    target_plan: Plan | None = None
    # The target keeps the last write of each key, so the source may repeat one.
    overwrites: bool = True
    # This is the `as_scanned` of the target's side.
    as_scanned: Callable[[Item], Item] | None = None
    ignored: tuple[str, ...] = ()
    trace: KeyMapping | None = None
    pace: Pace
    runtime: Runtime
    reporter: Reporter

    @property
    def shares(self) -> int:
        """The number of shares into which the keys are divided."""
        return self.runtime.worker_count(self.pace)

    async def run(
        self,
        store: DigestStore,
        states: dict[Side, tuple[JobState, Checkpointer]],
        limits: JobLimits,
        found: Callable[[Matched], None],
        before_matching: Callable[[], Awaitable[None]] | None = None,
    ) -> Scanned:
        """Scan both sides from their checkpoints, and match them.

        `found` may be given the same result more than once.
        """
        with ExitStack() as stack:
            workers = None
            if self.runtime.has_workers(self.pace):
                workers = stack.enter_context(self.runtime.start_workers(self.pace, self.reporter))
            plans, latest = self._plans(store.shares), dict[Side, Progress]()
            transfers = [
                Transfer(
                    source=self.source if side is Side.SOURCE else self.target,
                    plan=plans[side],
                    sink=store.sink(side, checkpointer.sink_state),
                    job=job,
                    checkpointer=checkpointer,
                    limits=limits,
                    runtime=self.runtime,
                    reporter=_CombinedProgress(self.reporter, side, latest),
                    phase=_PHASE,
                    pace=self.pace,
                    workers=workers,
                )
                for side, (job, checkpointer) in states.items()
            ]
            await all_of(*(transfer.run() for transfer in transfers))
            checkpointer = states[Side.SOURCE][1]
            summary = summary_of(checkpointer, self.source.info, plans[Side.SOURCE])
            target = summary_of(states[Side.TARGET][1], self.target.info, plans[Side.TARGET])
            await self.source.confirm()
            if before_matching:
                await before_matching()
            self.reporter.progress(Progress("Comparing", summary.read))
            totals = await _match(store, workers, found)
        repeats = totals.repeats
        if self.overwrites:
            if plans[Side.SOURCE].count_repeats or not self.source.info.table:
                repeats = summary.repeated_keys
            if not (self.plan.count_repeats and self.plan.collides(repeats)):
                repeats = 0
        return Scanned(
            source=summary,
            partial=checkpointer.partial,
            target=target,
            same=totals.same,
            collisions=repeats,
            target_collisions=totals.target_repeats if self.target_plan else 0,
        )

    def _plans(self, shares: int) -> dict[Side, Plan]:
        table, digests = self.source.info.table, Digests(ignored=self.ignored, shares=shares)
        source = replace(
            self.plan,
            digests=replace(
                digests,
                source_keys=table.keys if table else None,
                trace=self.trace,
                view=self.as_scanned,
            ),
            # A table has one stage, so every repeat that the matching finds is a collision. Its
            # soft deletes still need a stage of their own.
            count_repeats=self.plan.count_repeats
            and (not table or self.plan.shape.delete_where is not None),
        )
        if self.target_plan:
            return {
                Side.SOURCE: source if self.overwrites else replace(source, count_repeats=False),
                Side.TARGET: replace(self.target_plan, digests=digests),
            }
        only_digests = replace(digests, keep_items=False)
        target = Plan(keys=self.target.info.keys, ordered=False, digests=only_digests)
        return {Side.SOURCE: source, Side.TARGET: target}


class _CombinedProgress(Reporter):
    """Shows the progress of both sides as one."""

    def __init__(self, reporter: Reporter, side: Side, latest: dict[Side, Progress]) -> None:
        self._reporter, self._side, self._latest = reporter, side, latest

    def note(self, message: str) -> None:
        self._reporter.note(message)

    def progress(self, progress: Progress) -> None:
        self._latest[self._side] = progress
        both = self._latest.values()
        fractions = [one.fraction for one in both if one.fraction is not None]
        fraction = sum(fractions) / len(Side) if len(fractions) == len(Side) else None
        detail = next((one.detail for one in both if one.detail), "")
        self._reporter.progress(Progress(_PHASE, sum(o.records for o in both), fraction, detail))


async def _match(
    store: DigestStore, workers: WorkerGroup | None, found: Callable[[Matched], None]
) -> _Totals:
    shares, totals = iter(range(store.shares)), list[_Totals]()

    async def keep_matching(call: _Call) -> None:
        for share in shares:
            while True:
                try:
                    totals.append(await _match_share(store, share, call, found))
                    break
                except WorkerLostError:
                    continue

    if workers:
        matcher = await workers.add(ShareMatcher)
        calls = [partial(workers.call_once, number, matcher) for number in range(workers.size)]
        await all_of(*map(keep_matching, calls))
    else:
        with closing(ShareMatcher()) as here:
            await keep_matching(lambda method, *arguments: getattr(here, method)(*arguments))
    return _Totals(
        same=sum(one.same for one in totals),
        repeats=sum(one.repeats for one in totals),
        target_repeats=sum(one.target_repeats for one in totals),
    )


async def _match_share(
    store: DigestStore, share: int, call: _Call, found: Callable[[Matched], None]
) -> _Totals:
    totals = _Totals()

    async def take(matched: Matched) -> None:
        totals.same += matched.same
        totals.repeats += len(matched.repeats)
        totals.target_repeats += matched.target_repeats
        found(matched)
        await asyncio.sleep(0)

    await call("open")
    for side in Side:
        for frames in store.blocks(share, side):
            for matched in await call("add", side, frames):
                await take(matched)
    while (matched := await call("next")) is not None:
        await take(matched)
    return totals
