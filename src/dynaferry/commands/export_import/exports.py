"""Running DynamoDB's own Export to S3."""

import asyncio
import posixpath

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.s3 import S3Store
from dynaferry.aws.tables import Description, Table
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Export, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.export_import import export_requests
from dynaferry.commands.export_import.export_marks import folder_of, mark_export
from dynaferry.commands.export_import.running import EXPORT, ServerJobs, failure_of
from dynaferry.connectors.exports.folders import locate_data, moment, read_manifest, read_summary
from dynaferry.model.results import ExportStatus
from dynaferry.state.jobs import JobState


async def run_export(
    table: Table,
    url: str,
    *,
    store: S3Store,
    options: Export,
    read: Read,
    job: JobState,
    reporter: Reporter,
) -> list[ExportStatus]:
    """Start the exports, or find again those that the job has started, and wait for them."""
    exports = ServerJobs(
        kind=EXPORT, client=table.client, where=str(table), job=job, reporter=reporter
    )
    if not exports.planned:
        exports.plan(
            await export_requests.export_requests(table, url, store, options, read, reporter)
        )
    look = exports.describe if options.no_wait else exports.wait
    started = []
    async for request, arn in exports.start():
        await asyncio.to_thread(mark_export, store, request, folder_of(request, arn))
        started.append((request, arn))
    descriptions = []
    for request, arn in started:
        descriptions.append(await look(arn))
        folder = export_status(descriptions[-1]).location.rstrip("/")
        # An emulator may not name the folder after the ARN.
        if descriptions[-1].get("ExportManifest") and folder != folder_of(request, arn):
            await asyncio.to_thread(mark_export, store, request, folder)
    try:
        for description in descriptions:
            if description["ExportStatus"] == "FAILED":
                raise DynaferryError(
                    f"The export {description['ExportArn']} failed: {failure_of(description)}."
                )
            if description["ExportStatus"] == "COMPLETED":
                await asyncio.to_thread(
                    _check_manifests, store, export_status(description), reporter
                )
    except DynaferryError as error:
        exports.abandon()
        raise StoppedError(
            f"{error} The table is unchanged. Fix the cause, and export again."
        ) from error
    return list(map(export_status, descriptions))


def export_status(description: Description) -> ExportStatus:
    manifest, window = (
        description.get("ExportManifest"),
        description.get("IncrementalExportSpecification", {}),
    )
    folder = posixpath.dirname(manifest) if manifest else (description.get("S3Prefix") or "")
    since, time = (
        window.get("ExportFromTime"),
        window.get("ExportToTime") or description.get("ExportTime"),
    )
    return ExportStatus(
        arn=description["ExportArn"],
        status=description["ExportStatus"],
        location=f"s3://{description.get('S3Bucket', '')}/{folder}".rstrip("/") + "/",
        items=description.get("ItemCount"),
        since=since and moment(export_requests.from_epoch(since)),
        time=time and moment(export_requests.from_epoch(time)),
    )


def _check_manifests(store: S3Store, status: ExportStatus, reporter: Reporter) -> None:
    notes: list[str] = []
    try:
        found = read_summary(store, status.location.rstrip("/"), notes)
        read_manifest(store, found, notes)
        locate_data(store, found)
    except AwsError as error:
        if not error.denied:
            raise
        reporter.note(
            f"The manifests at {status.location} were not checked: that needs "
            f"{error.missing_action}."
        )
        return
    if status.items not in (None, found.summary.item_count):
        raise DynaferryError(
            f"{found} lists {found.summary.item_count:,} items, and DynamoDB reports "
            f"{status.items:,}."
        )
