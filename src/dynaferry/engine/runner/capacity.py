"""Raising the capacity of all of a job's tables, for as long as it moves data."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from dynaferry.aws.tables import Table
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.runtime.ratelimit.capacity import Change, managed_capacity
from dynaferry.runtime.ratelimit.job_limits import Kind, TableLimit
from dynaferry.state.pending_capacity import pending_restore, restore_name


@asynccontextmanager
async def raised_capacity(
    uses: list[tuple[Table, Kind]], limits: list[TableLimit], pace: Pace, reporter: Reporter
) -> AsyncIterator[None]:
    """Raise the tables' capacity for the block, and tell the `limits` of it.

    Capacity that killed jobs left raised is put back too.
    """
    changes = {
        "Read": Change(pace.raise_rcu, pace.after_rcu),
        "Write": Change(pace.raise_wcu, pace.after_wcu),
    }
    if pace.raise_wcu or pace.raise_rcu:
        reporter.progress(Progress("Raising capacity", 0))
    async with AsyncExitStack() as stack:
        for table in {table.id: table for table, _ in uses}.values():
            wanted: dict[str, Change] = {
                kind: changes[kind] for other, kind in uses if other.id == table.id
            }
            raised = await stack.enter_async_context(managed_capacity(table, wanted, reporter))
            for limit in limits:
                if limit.table.id == table.id:
                    limit.table = table
                    limit.ours |= limit.kind in raised
        yield


def is_still_raised(uses: list[tuple[Table, Kind]]) -> bool:
    return any(pending_restore(restore_name(table.id)) for table, _ in uses)
