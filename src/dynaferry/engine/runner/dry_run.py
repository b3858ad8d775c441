"""`--dry-run`: the same pipeline into a sink that only counts."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Pace
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.pipeline.transfer import Transfer, summary_of
from dynaferry.engine.runner.estimates import Load, estimate
from dynaferry.engine.runner.planned_limits import planned_limits
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.model.batches import Batch, Position
from dynaferry.model.changes import Change
from dynaferry.model.limits import item_size
from dynaferry.model.results import Summary
from dynaferry.model.shaper import without_empty
from dynaferry.model.updates import without_removed
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.values import is_share, most_deletes
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import locked_job, temporary_id
from dynaferry.state.local_store import machine_store

_KEYS_TRACKED = 20_000


class Tally(ImmediateSink):
    """A sink that counts what would be written, and adds up its cost if it has a `load`."""

    def __init__(self, load: Load | None) -> None:
        self.load = load
        self.deletes = self.scanned = 0
        self.partition_keys: Counter[str] = Counter()
        self.first_items: list[Any] = []
        self.first_changes: list[Change] = []

    async def store(self, writes: WriteBatch) -> Outcome:
        self.deletes += writes.operations.count(Operation.DELETE)
        self.scanned += int(writes.batch.progress)
        changes = list(filter(None, writes.changes or ()))
        if self.load is None:
            return Outcome()
        if writes.changes is None:
            for operation, item in zip(writes.operations, writes.items, strict=True):
                shown = operation is Operation.PUT or self.load.mode.name == "delete"
                if shown and len(self.first_items) < 3:
                    self.first_items.append(without_removed(msgspec.json.decode(item)))
                self.load.add(operation, item)
        self.first_changes += changes[: 3 - len(self.first_changes)]
        for change in changes:
            self.load.add_change(change)
        self.partition_keys.update(key[0] for key in writes.keys if key)
        if len(self.partition_keys) > _KEYS_TRACKED:
            # Rare keys make room, so memory stays flat and a hot key's count is at most a little
            # low.
            self.partition_keys = Counter(dict(self.partition_keys.most_common(_KEYS_TRACKED // 2)))
        made = enumerate(writes.changes or ())
        return Outcome({at: one.conflict for at, one in made if one and one.conflict})


class _Sample:
    """A table's sample as a source."""

    limiter = None

    def __init__(self, info: SourceInfo) -> None:
        self.info = replace(info, parts=replace(info.parts, stages=[["sample"]]), size=None)

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        yield self.info.evidence.samples[0]

    async def confirm(self) -> None:
        return None


async def dry_run(steps: TransferSteps[Any], target: Table | None, new: bool) -> Summary:
    """Run the job without writing, and estimate what it would take.

    `target` is the table that the job would write to, which is `new` if the job would create it.
    """
    source, plan, reporter = steps.source, steps.encoding, steps.reporter
    info, pace, limits = source.info, steps.spec.pace, JobLimits()
    table_limits = planned_limits(steps, target, new)
    for sentence in limits.add_all(table_limits):
        reporter.note(sentence)
    if target and new:
        reporter.note(f"Would create {target} with the key {target.keys}.")

    # A sample says little about how many items match, and a delete is worth an exact count.
    deletes = plan.mode.name == "delete" or plan.shape.delete_where
    sampled = info.table and not (plan.edit or plan.shape.where or deletes)
    scale = 1.0
    if sampled:
        sample = info.evidence.samples[0]
        reporter.note(
            f"This works from the description of {info.name}, whose size is up to six hours old, "
            f"and a sample of {sample.count:,} items. The counts are the sample's."
        )
        if not info.evidence.fully_sampled:
            scale = max(1.0, (info.estimated_items or 0) / max(1, sample.progress))
        source = _Sample(info)

    load = Load(target, plan.mode, reads_first=bool(steps.spec.job.undo_log) and not plan.edit)
    tally = Tally(load)
    transfer = partial(
        Transfer,
        source=source,
        plan=plan,
        limits=limits,
        runtime=steps.runtime,
        reporter=reporter,
        phase="Checking",
        feed=steps.feed,
    )
    summary = await _run_without_writing(transfer, tally, steps.max_rejects)
    if sampled and not info.evidence.fully_sampled:
        summary.unmatched = []
    if info.table and not sampled:
        sizes = [item_size(without_empty(cells)) for cells in info.evidence.samples[0].cells()]
        load.scanned_bytes = tally.scanned * sum(sizes) / max(1, len(sizes))
    hottest = [(key, count) for key, count in tally.partition_keys.most_common(5) if count > 1]
    summary.estimate = estimate(load, scale, table_limits, hottest, info, new, pace.raise_wcu)
    summary.estimate.first_items = tally.first_items
    summary.estimate.first_changes = [(one.before, one.after) for one in tally.first_changes]
    summary.estimate.key_names = list(target.keys.names) if target else []
    limit = steps.spec.job.max_deletes
    if limit is not None and not is_share(limit) and tally.deletes > most_deletes(limit, 0):
        summary.estimate.advice.append(f"--max-deletes {limit} would refuse the real run.")
    return summary


async def rehearse(transfer: Transfer, tally: Tally) -> None:
    """Read and shape all that the transfer would, into the tally."""
    in_process = partial(
        replace, transfer, pace=Pace(workers=1), before_writing=None, phase="Counting"
    )
    await _run_without_writing(in_process, tally, transfer.checkpointer.max_rejects)


async def _run_without_writing(
    make_transfer: Callable[..., Transfer], tally: Tally, max_rejects: int | None
) -> Summary:
    with (
        locked_job(temporary_id(), "dry run", machine_store()) as job,
        closing(Checkpointer(job, None, max_rejects)) as checkpointer,
    ):
        transfer = make_transfer(sink=tally, job=job, checkpointer=checkpointer)
        try:
            await transfer.run()
        except DynaferryError as error:
            if not checkpointer.counts.read or tally.load is None:
                raise
            first = "".join(
                " The first: "
                + (f"line {reject['line']}, " if reject["line"] else "")
                + f"{reject['reason']}."
                for reject in checkpointer.first_rejects[:1]
            )
            raise StoppedError(
                f"The real run would stop part-way: {error}{first} Nothing was written."
            ) from error
        return summary_of(checkpointer, transfer.source.info, transfer.plan)
