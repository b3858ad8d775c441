"""The requests and results of DynamoDB's own Import from S3, and of bulk put."""

import codecs
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.definitions import Definition, creation_request, not_cloned, rekeyed
from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File
from dynaferry.aws.storage.compression import decompressed, split_compression
from dynaferry.aws.storage.s3 import S3Store, split_url
from dynaferry.aws.tables import Description, MissingTableError, describe
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Format, Import, Write
from dynaferry.base.reporting import Reporter
from dynaferry.commands.export_import.running import failure_of
from dynaferry.connectors.exports.finding import find_exports
from dynaferry.connectors.exports.folders import locate_data
from dynaferry.connectors.files.listing import list_files
from dynaferry.formats.csv.dialect import parse_delimiter
from dynaferry.formats.registry import format_by_name
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.results import ImportSummary
from dynaferry.spec.addresses import TableAddress
from dynaferry.spec.values import given_keys

_FORMATS = {
    "csv": "CSV",
    "tsv": "CSV",
    "json": "DYNAMODB_JSON",
    "jsonl": "DYNAMODB_JSON",
    "dynamodb-json": "DYNAMODB_JSON",
    "ion": "ION",
}
_MOST_SAMPLED = 10
_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Objects:
    """The S3 objects that the service is to read. The service matches `url` as a plain prefix."""

    url: str
    format: str
    compression: str
    definition: Definition | None = None


def find_objects(store: S3Store, url: str, format: Format, notes: list[str]) -> Objects:
    try:
        first = next(store.starting_with(url), None)
    except AwsError as error:
        if not error.denied or url.endswith("/"):
            raise
        # A policy may allow listing only what is inside the folder.
        return find_objects(store, f"{url}/", format, notes)
    if not first:
        raise DynaferryError(
            f"No object starts with {url}, so the load would be empty. Check the prefix."
        )
    exact = store.find(url) or next(store.under(url), None)
    listing = list_files(store, url) if exact else None
    definition = None
    if listing and (chain := find_exports(store, listing, None)):
        export, files = chain.exports[-1], locate_data(store, chain.exports[-1])
        if export.summary.incremental:
            raise DynaferryError(
                f"DynamoDB cannot import the changes in {export}. Replay them: dynaferry copy "
                f"{url} ddb://TABLE"
            )
        url = files[0].path if len(files) == 1 else f"{export}/data/"
        definition = export.details.definition
        notes += chain.notes
    else:
        url = url.rstrip("/") + "/" if listing and listing.kind == "folder" else url
        files = listing.files if listing else list(store.starting_with(url))
    if strays := {file.path for file in store.starting_with(url)} - {file.path for file in files}:
        raise DynaferryError(
            f"DynamoDB would also read {min(strays)}, which starts the same way. Move it away."
        )
    kinds = {
        (format.from_format or format_by_name(f.path), split_compression(f.path)[1])
        for f in files
        if f.size
    }
    if len(kinds) != 1 or (kind := kinds.pop())[0] not in _FORMATS:
        raise DynaferryError(
            f"The objects under {url} must all be CSV, DynamoDB JSON or Ion, with one compression. "
            "Narrow the prefix or give --from-format; `dynaferry copy` reads any mix."
        )
    if kind[1] not in (None, "gzip", "zstd"):
        raise DynaferryError(f"DynamoDB does not import {kind[1]}. Load it with `dynaferry copy`.")
    if _FORMATS[kind[0] or ""] == "DYNAMODB_JSON":
        _check_item_lines(store, [file for file in files if file.size])
    return Objects(url, kind[0] or "", (kind[1] or "none").upper(), definition)


def _check_item_lines(store: S3Store, files: list[File]) -> None:
    """Check the start of a few objects, because DynamoDB creates the table before it reads any."""
    for file in files[:: math.ceil(len(files) / _MOST_SAMPLED)]:
        with store.open(file) as stream, decompressed(stream, file.path) as content:
            head = content.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
        if head and not (head.startswith(b"{") and b'"Item"' in head):
            found = "is a JSON array" if head.startswith(b"[") else "holds other JSON"
            raise DynaferryError(
                f'DynamoDB imports only lines such as {{"Item": …}}, and {file.path} {found}. '
                "Nothing was loaded. Use `dynaferry copy` to load it, or to write a .jsonl.gz "
                "file that can be imported."
            )


async def import_request(
    client: DynamoDB,
    table: TableAddress,
    objects: Objects,
    options: Import,
    format: Format,
    write: Write,
    like: Definition | None,
    reporter: Reporter,
) -> dict[str, Any]:
    bucket, prefix = split_url(objects.url)
    owner = {"S3BucketOwner": options.bucket_owner} if options.bucket_owner else {}
    location = {"S3Bucket": bucket, **({"S3KeyPrefix": prefix} if prefix else {}), **owner}
    input = {"InputFormat": _FORMATS[objects.format], "InputCompressionType": objects.compression}
    if options.bulk_put:
        name = (await describe(client, table.reference)).name
        if input["InputFormat"] == "CSV":
            raise DynaferryError(
                f"Bulk put takes no CSV. Load it with: dynaferry copy {objects.url} ddb://{name}"
            )
        errors_bucket, errors_prefix = split_url(
            options.errors_to or f"s3://{bucket}/dynaferry-bulk-put-errors/{name}/"
        )
        output = {"S3Bucket": errors_bucket, "S3KeyPrefix": errors_prefix, "OutputType": ["ERROR"]}
        return {
            "TableName": table.reference,
            "InputS3Configuration": location | input,
            "OutputS3Configuration": output | (owner if errors_bucket == bucket else {}),
            "PerformanceTier": "ACCELERATED" if options.accelerated else "STANDARD",
        }
    with suppress(MissingTableError):
        existing = await describe(client, table.reference)
        raise DynaferryError(
            f"{existing} exists, and an import makes a new table. Give --bulk-put, or use "
            "`dynaferry copy`."
        )
    described = _new_table(objects, write, like, reporter)
    request = {
        "S3BucketSource": location,
        **input,
        # Unlike most calls, this one takes no ARN.
        "TableCreationParameters": creation_request(table.name, described, None, None),
    }
    if delimiter := parse_delimiter(format.delimiter) or (
        "\t" if objects.format == "tsv" else None
    ):
        request["InputFormatOptions"] = {"Csv": {"Delimiter": delimiter}}
    return request


def _new_table(
    objects: Objects, write: Write, like: Definition | None, reporter: Reporter
) -> Description:
    types = KeySchema.of(like.table).types if like else {}
    given = [KeyAttribute(name, kind or types.get(name, "S")) for name, kind in given_keys(write)]
    definition = rekeyed(like, given) if given else like or objects.definition
    if definition is None:
        raise DynaferryError(
            f"{objects.url} does not say what the table's key should be. Give --key NAME[:TYPE]."
        )
    if like and definition.table.get("LocalSecondaryIndexes"):
        raise DynaferryError(
            f"{write.like} has local indexes, which an import cannot set and a table cannot get "
            "later. Use `dynaferry copy` with the same options."
        )
    if like or not given:
        reporter.note(
            "An import cannot set local indexes, the table class, TTL or tags. `dynaferry copy "
            "--create` can."
        )
    if like:
        reporter.note(f"Not copied from {write.like}: {'; '.join(not_cloned(definition))}.")
    return definition.table | {"LocalSecondaryIndexes": [], "TableClassSummary": {}}


def import_summary(description: Description, status: str, arn: str, where: str) -> ImportSummary:
    processed = description.get("ProcessedItemCount", 0)
    errors = description.get("ErrorCount") or description.get("FailedItemCount") or 0
    only_items = (
        status == "COMPLETED_WITH_ERRORS" or description.get("FailureCode") == "ItemValidationError"
    )
    if status != "COMPLETED" and not only_items:
        raise StoppedError(
            f"{arn} ended as {status}: {failure_of(description) or 'no cause is given'}. "
            f"{where} may be partly filled. Fix the cause, and load again."
        )
    summary = ImportSummary(
        arn=arn,
        status=status,
        processed=processed,
        imported=description.get("ImportedItemCount", processed - errors),
        errors=errors,
        errors_at=None,
    )
    if output := description.get("OutputS3Configuration"):
        return replace(
            summary, errors_at=f"s3://{output.get('S3Bucket')}/{output.get('S3KeyPrefix', '')}"
        )
    return replace(
        summary,
        errors_at=f"the log group /aws-dynamodb/imports, stream {arn.rpartition('/')[2]}/error",
    )
