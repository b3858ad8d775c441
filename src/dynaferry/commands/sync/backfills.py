"""The backfill of a sync from a table: reading it from an export, and what comes after it."""

import asyncio
import math
import time
from dataclasses import replace
from typing import Any

from dynaferry.base.options import Read
from dynaferry.base.reporting import duration
from dynaferry.commands.copy.via_export import STREAM_AGE_FOR_EXPORT, exported_source
from dynaferry.commands.sync.lineage import followed_arn
from dynaferry.connectors.source import SourceRequest
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.estimates import comparison_seconds
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.runtime.ratelimit.job_limits import TableLimit


async def exported_backfill(
    steps: TransferSteps[Any], request: SourceRequest, backfill: Transfer
) -> Transfer:
    """Return the backfill with an export as its source, if the job was given `--via-export`."""
    record, table = steps.state.record.migration, steps.source.info.table
    if not record.via_export:
        return backfill
    assert table is not None
    streams = await steps.runtime.client(table.address, "dynamodbstreams")
    arn = followed_arn(record)
    reply = await streams.call("DescribeStream", arn, {"StreamArn": arn, "Limit": 1})
    began = reply["StreamDescription"].get("CreationRequestDateTime", 0)
    wait = began + STREAM_AGE_FOR_EXPORT - time.time()
    if wait > 0:
        steps.reporter.note(
            f"Waiting {wait:.0f} seconds, so that the stream reaches back past the export."
        )
        await asyncio.sleep(wait)
    request = replace(request, read=Read(via_export=record.via_export))
    return replace(
        backfill, source=await exported_source(steps, steps.state, steps.source, request)
    )


def forecast(steps: TransferSteps[Any], limits: list[TableLimit]) -> str:
    """Return what to tell the user about the time after the backfill."""
    if steps.state.record.migration.verifies:
        return "Following the stream, and comparing the tables."
    info = steps.source.info
    items = max(int(info.size or 0), steps.checkpointer.counts.written)
    workers = steps.runtime.worker_count(steps.spec.pace)
    reads = [limit for limit in limits if limit.kind == "Read"]
    seconds = comparison_seconds(info, items, reads, workers)
    steps.state.publish(cutover_seconds=math.ceil(seconds))
    return (
        f"--cutover compares both tables in full, which is likely to keep the writers stopped "
        f"for {duration(seconds)}. A job with --verify compares them beforehand."
    )
