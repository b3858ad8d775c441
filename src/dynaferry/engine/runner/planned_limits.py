"""The limits that a job would have, before it has claimed anything."""

from dataclasses import replace

from dynaferry.aws.tables import Table
from dynaferry.engine.runner.sources import estimated_write_units
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter


def planned_limits(
    steps: TransferSteps[Summary], target: Table | None, new: bool
) -> list[TableLimit]:
    pace = steps.spec.pace
    reads = [] if steps.spec.read.via_export else steps.read_limits()
    reads = [replace(limit, ours=bool(pace.raise_rcu)) for limit in reads]
    if target is None:
        return reads
    writes = TableLimit(
        kind="Write",
        table=target,
        limiter=RateLimiter(),
        limit=pace.max_wcu,
        ours=new or bool(pace.raise_wcu),
        estimated_units=estimated_write_units(steps.source.info),
    )
    return [writes, *reads]
