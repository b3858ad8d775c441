"""The limits that a job would have, before it has claimed anything."""

from dataclasses import replace
from typing import Any

from dynaferry.aws.tables import Table
from dynaferry.engine.runner.sources import write_limit
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.runtime.ratelimit.job_limits import TableLimit


def planned_limits(steps: TransferSteps[Any], target: Table | None, new: bool) -> list[TableLimit]:
    pace = steps.spec.pace
    reads = [] if steps.spec.read.via_export else steps.read_limits()
    reads = [replace(limit, ours=bool(pace.raise_rcu)) for limit in reads]
    if target is None:
        return reads
    return [write_limit(target, steps.source.info, pace, new or bool(pace.raise_wcu)), *reads]
