"""`--via-export`: reading an export of a table in the place of the table."""

from dataclasses import replace
from functools import partial

from dynaferry.base.options import Export, Read
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import Source, SourceInfo, SourceRequest
from dynaferry.engine.checks.conditions import check_conditions
from dynaferry.engine.checks.names import check_columns
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import check_live_table
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.sources import note_paths_elsewhere
from dynaferry.model.shaper import Shaper
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobState

# An export's cut can lie a minute before its stated time, and a stream must reach back past that.
STREAM_AGE_FOR_EXPORT = 180


async def exported_source(
    job: JobContext, state: JobState, source: Source, request: SourceRequest
) -> Source:
    """Export the source's table, and open the export in its place."""
    from dynaferry.commands.export_import.exports import run_export

    spec = job.spec
    if source.info.of_rejects:
        return source
    table, url = source.info.table, request.read.via_export
    assert table is not None
    assert url is not None
    (status,) = await run_export(
        table,
        url,
        store=job.runtime.s3(request.address.connection),
        options=Export(),
        read=request.read,
        job=state,
        reporter=job.reporter,
    )
    job.reporter.note(f"Reading the export at {status.location}, which stays there.")
    address = Address.parse(status.location, request.address.connection)
    request = replace(request, address=address, read=Read(), inspect=True)
    export = await job.resources.enter_async_context(
        open_source(request, job.runtime, job.reporter)
    )
    # The table gave no sample, as that would take read capacity.
    note_paths_elsewhere(export, spec)
    # A resumed job that has read some records has already passed the checks.
    resumes = state.checkpoint().counts.read > 0
    survey = Survey(export, spec.pace, job.reporter, resumes)
    await survey.check(spec.shape, partial(_check, spec))
    return export


def _check(spec: JobSpec, info: SourceInfo, reporter: Reporter) -> None:
    if spec.command == "sync":
        check_live_table(info, reporter, spec.shape)
    else:
        shaper = Shaper(spec.shape, None)
        check_columns(info, shaper, reporter)
        check_conditions(info, shaper, reporter, deletes=spec.write.mode == "delete")
