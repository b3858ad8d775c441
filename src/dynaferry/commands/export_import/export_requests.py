"""Building the requests for an export, with checks for what would otherwise fail minutes later."""

import asyncio
import math
import posixpath
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.s3 import S3Store, split_url
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Export, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.export_import.export_marks import export_scope
from dynaferry.connectors.dynamodb.source import expression_parameters
from dynaferry.connectors.exports.chains import unbroken_chains
from dynaferry.connectors.exports.folders import moment, read_summary
from dynaferry.formats import manifests
from dynaferry.formats.manifests import Scope
from dynaferry.spec.times import parse_time

_SHORTEST, _LONGEST = timedelta(minutes=15), timedelta(hours=24)
_MILLISECOND = timedelta(milliseconds=1)


def from_epoch(seconds: float) -> datetime:
    return datetime.fromtimestamp(0, UTC) + round(seconds * 1000) * _MILLISECOND


def windows(since: datetime, until: datetime) -> list[tuple[datetime, datetime]]:
    """Split the period into windows of equal length, so that the last one is not too short."""
    count, milliseconds = math.ceil((until - since) / _LONGEST), (until - since) // _MILLISECOND
    return list(
        pairwise(
            since + milliseconds * number // count * _MILLISECOND for number in range(count + 1)
        )
    )


async def export_requests(
    table: Table, url: str, store: S3Store, options: Export, read: Read, reporter: Reporter
) -> list[dict[str, Any]]:
    bucket, prefix = split_url(url)
    at, until = (
        parse_time(text, flag) if text else None
        for flag, text in (("--at", options.at), ("--until", options.until))
    )
    expressions = expression_parameters(read) | (
        {"ProjectionExpression": options.projection_expression}
        if options.projection_expression
        else {}
    )
    request = {
        "TableArn": table.arn,
        "S3Bucket": bucket,
        "S3Prefix": prefix.strip("/"),
        "S3BucketOwner": options.bucket_owner,
        "S3SseAlgorithm": options.kms_key and "KMS",
        "S3SseKmsKeyId": options.kms_key,
        "ExportFormat": "ION" if options.to_format == "ion" else "DYNAMODB_JSON",
        "FilterSpecification": expressions,
    }
    request = {name: value for name, value in request.items() if value}
    await asyncio.to_thread(_check_bucket, store, url, options, reporter)
    since = (
        parse_time(options.since, "--since") if options.since and options.since != "last" else None
    )
    if options.since == "last":
        await _refuse_if_running(table, request)
        since = await asyncio.to_thread(_end_of_last, store, url, table, export_scope(request))
    earliest, latest = await _recovery_window(table, options.enable_pitr, reporter)
    for flag, time in (("--at", at), ("--since", since), ("--until", until)):
        if time and not earliest <= time <= max(
            latest, datetime.now(UTC) if flag == "--since" else latest
        ):
            raise DynaferryError(
                f"{flag} is {moment(time)}, outside the recovery window of {table}: "
                f"{moment(earliest)} to {moment(latest)}. Choose a time inside it, or make a full "
                "export of the present."
            )
    if since is None:
        return [request | ({"ExportTime": at.timestamp()} if at else {})]
    if (until or latest) - since < _SHORTEST:
        if options.since == "last" and until is None:
            reporter.note(
                f"Nothing to export yet: the last export ends at {moment(since)}, and a window "
                "takes 15 minutes."
            )
            return []
        raise DynaferryError(
            f"From {moment(since)} to {moment(until or latest)} is under the 15 minutes that an "
            "export needs. Widen it."
        )
    return [
        request
        | {
            "ExportType": "INCREMENTAL_EXPORT",
            "IncrementalExportSpecification": {
                "ExportFromTime": start.timestamp(),
                "ExportToTime": end.timestamp(),
                "ExportViewType": "NEW_AND_OLD_IMAGES",
            },
        }
        for start, end in windows(since, until or latest)
    ]


def _check_bucket(store: S3Store, url: str, options: Export, reporter: Reporter) -> None:
    owner = {"ExpectedBucketOwner": options.bucket_owner} if options.bucket_owner else {}
    try:
        response = store.call("head_bucket", "ListBucket", url, **owner)
    except AwsError as error:
        if not error.denied:
            raise DynaferryError(
                f"There is no bucket {split_url(url)[0]} ({error.code}). Check its name, or "
                "create it."
            ) from None
        # Another account may allow writing and nothing else.
        reporter.note(
            f"{url} could not be checked without s3:ListBucket. If another account owns it, give "
            "--bucket-owner."
        )
        response = getattr(error.__cause__, "response", {})
    region = response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")
    key = (options.kms_key or "").split(":")
    if region and key[0] == "arn" and key[3:4] != [region]:
        raise DynaferryError(
            f"The KMS key is in {''.join(key[3:4])} and the bucket in {region}. Use a key from "
            f"{region}."
        )


async def _recovery_window(
    table: Table, enable: bool, reporter: Reporter
) -> tuple[datetime, datetime]:
    for attempt in range(30):
        backups = (await table.call("DescribeContinuousBackups"))["ContinuousBackupsDescription"]
        recovery = backups.get("PointInTimeRecoveryDescription", {})
        if recovery.get("PointInTimeRecoveryStatus") == "ENABLED":
            now = datetime.now(UTC).timestamp()
            return from_epoch(recovery.get("EarliestRestorableDateTime", 0)), from_epoch(
                recovery.get("LatestRestorableDateTime", now)
            )
        if not enable:
            raise DynaferryError(
                f"An export needs point-in-time recovery, which is off on {table}. `dynaferry "
                "export --enable-pitr` switches it on; it then stays on, and is billed by the "
                "table's size."
            )
        try:
            await table.call(
                "UpdateContinuousBackups",
                PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True},
            )
            reporter.note(f"Switched point-in-time recovery on for {table}. It stays on.")
        except AwsError as error:
            if error.code != "ContinuousBackupsUnavailableException":
                raise
            await asyncio.sleep(min(attempt, 3))
    raise DynaferryError(
        f"Point-in-time recovery does not come on for {table}. Try again in a few minutes."
    )


def _end_of_last(store: S3Store, url: str, table: Table, scope: Scope) -> datetime:
    """Return where the unbroken chain of exports ends, so that a failed window is redone."""
    summaries = store.matching(f"{url.rstrip('/')}/{manifests.ROOT}/*/{manifests.SUMMARY}")
    exports = [read_summary(store, posixpath.dirname(file.path), []) for file in summaries]
    # dynaferry's own backups do not count, because a scan shows no single point in time.
    ours = [e for e in exports if e.summary.table_id == table.id and e.summary.export_arn]
    if alike := [e for e in ours if e.details.scope == scope]:
        return max(unbroken_chains(alike))
    if ours:
        raise DynaferryError(
            f"The exports of {table} under {url} were not made with the same filter and "
            "projection as this one, so it cannot continue them. Give the same expressions, or "
            "make a full export with these under a new prefix, and continue there."
        )
    raise DynaferryError(
        f"{url} holds no export of {table} to continue from. Make a full export there first."
    )


async def list_exports(table: Table, status: str | None = None) -> list[dict[str, Any]]:
    found, page = [], dict[str, str]()
    while True:
        reply = await table.client.call("ListExports", str(table), {"TableArn": table.arn, **page})
        for summary in reply.get("ExportSummaries", ()):
            if status in (None, summary["ExportStatus"]):
                described = await table.client.call(
                    "DescribeExport", str(table), {"ExportArn": summary["ExportArn"]}
                )
                found.append(described["ExportDescription"])
        if not reply.get("NextToken"):
            return found
        page = {"NextToken": reply["NextToken"]}


async def _refuse_if_running(table: Table, request: dict[str, Any]) -> None:
    running = []
    # Without the permission to look, the worst outcome is a window exported twice.
    with suppress(AwsError):
        running = await list_exports(table, "IN_PROGRESS")
    for export in running:
        if (export.get("S3Bucket"), export.get("S3Prefix") or None) == (
            request["S3Bucket"],
            request.get("S3Prefix"),
        ):
            raise DynaferryError(
                f"{export['ExportArn']} is still writing to this prefix. Run this again once it "
                "has ended."
            )
