"""The steps that are the same for every job that moves a source into a sink."""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from dynaferry.connectors.sink import Sink
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.engine.pipeline.transfer import TICK_SECONDS, Transfer, summary_of
from dynaferry.engine.runner.masks import with_kept_key
from dynaferry.engine.runner.rejects import claimed_rejects
from dynaferry.engine.runner.sources import read_limits
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.quotas import Quota
from dynaferry.state.upgrades.resuming import complete_checkpoint

Result = TypeVar("Result")


class TransferSteps(Steps[Result]):
    """The base of such jobs.

    `plan` sets the source and its encoding, and `claim` calls `use_sink`.
    """

    phase = "Copying"
    encoding: Plan
    sink: Sink
    checkpointer: Checkpointer
    # If this is set, it replaces the source's batches and their encoding.
    feed: Feed | None = None
    has_sink = False

    @property
    def max_rejects(self) -> int | None:
        return self.spec.job.max_rejects

    @cached_property
    def deletes(self) -> Quota | None:
        """The quota of `--max-deletes`, which is available from `claim` on."""
        return None if self.spec.job.max_deletes is None else Quota(self.state, "deletes")

    def read_limits(self) -> list[TableLimit]:
        return read_limits(self.source, self.spec.pace)

    def keep_mask_key(self) -> None:
        self.encoding = replace(self.encoding, shape=with_kept_key(self.encoding.shape, self.state))

    def use_sink(self, sink: Sink, rejects_name: str) -> None:
        self.resources.push_async_callback(sink.close)
        rejects = self.resources.enter_context(claimed_rejects(self, rejects_name, self.state))
        has_transform = self.encoding.shape.transform is not None
        complete_checkpoint(
            self.state, has_transform=has_transform, drops=self.encoding.unseen_drops
        )
        self.checkpointer = Checkpointer(self.state, rejects, self.max_rejects, self.reporter.note)
        self.resources.callback(self.checkpointer.close)
        self.sink = sink
        self.has_sink = True

    async def move(self, limits: JobLimits) -> None:
        if self.state.rerun:
            await self.sink.recover(self.state.last_seen + TICK_SECONDS)
        await self.run_transfer(
            Transfer(
                source=self.source,
                plan=self.encoding,
                sink=self.sink,
                job=self.state,
                checkpointer=self.checkpointer,
                limits=limits,
                runtime=self.runtime,
                reporter=self.reporter,
                phase=self.phase,
                pace=self.spec.pace,
                feed=self.feed,
                before_writing=self.before_writing,
            )
        )
        # What the commit publishes must not be ahead of the checkpoint that a resume would find.
        self.state.claim.flush_before_writes()

    async def run_transfer(self, transfer: Transfer) -> None:
        await transfer.run()

    async def commit(self) -> None:
        await self.source.confirm()
        await self.sink.commit()

    def summary(self) -> Summary:
        summary = summary_of(self.checkpointer, self.source.info, self.encoding)
        summary.age = self.state.age
        if key := self.encoding.shape.mask_key:
            summary.mask_key = "random" if key.random else "given"
        return summary

    @property
    def touched(self) -> bool:
        if self.state.resumed or self.state.record.server.requests:
            return True
        return self.has_sink and (self.sink.touched or self.checkpointer.counts.read > 0)

    def how_far(self) -> str:
        read = (self.checkpointer if self.has_sink else self.state.checkpoint()).counts.read
        if read == 1:
            done = "The one record is" if self.state.record.committed else "The first record is"
        else:
            done = f"{'All' if self.state.record.committed else 'The first'} {read:,} records are"
        if self.state.record.committed:
            return f"{done} dealt with."
        return f"{done} dealt with, and some later ones may be."
