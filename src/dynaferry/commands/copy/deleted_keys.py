"""`--verify` of a job that deletes keys, which proves that the table no longer has them."""

from contextlib import aclosing
from dataclasses import dataclass

from dynaferry.aws.tables import Table
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.source import Source
from dynaferry.connectors.whole_reads import read_in_order
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.model.results import Comparison, Difference
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.state.jobs import JobState

_MOST_SHOWN = 10


@dataclass(kw_only=True)
class DeletedKeysCheck:
    """Reads each key again. One that is gone counts as `same`, and one that is there as `extra`."""

    source: Source
    plan: Plan
    target: Table
    pace: Pace
    reporter: Reporter

    def __post_init__(self) -> None:
        self._reads = PacedReads(self.target, RateLimiter())

    def limits(self, ours: bool) -> list[TableLimit]:
        limiter, limit = self._reads.limiter, self.pace.max_rcu
        return [TableLimit(kind="Read", table=self.target, limiter=limiter, limit=limit, ours=ours)]

    async def run_apart(self, parent: JobState, limits: JobLimits) -> Comparison:
        result = Comparison(of_deleted_keys=True)
        feed = feed_from(self.source, Encoder(self.plan), self.plan.shape.limit)
        async with aclosing(read_in_order(self.source.info.parts, feed)) as batches:
            async for writes in batches:
                found = await self._reads.get(writes.keys)
                extra = [key for key in writes.keys if key in found]
                result.same += len(writes.keys) - len(extra)
                result.extra += len(extra)
                for key in extra[: _MOST_SHOWN - len(result.first_differences)]:
                    key_item = self.target.keys.key_item(key)
                    result.first_differences.append(Difference(kind="extra", key=key_item))
                self.reporter.progress(Progress("Verifying", result.same + result.extra))
        await self.source.confirm()
        await self.target.confirm()
        return result
