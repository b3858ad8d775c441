"""Recording that an export was filtered, which DynamoDB's own manifests do not say."""

from typing import Any

from dynaferry.aws.storage.s3 import S3Store, split_url
from dynaferry.formats import manifests
from dynaferry.formats.manifests import Details, Scope
from dynaferry.spec.identity import digest_of

_PARTIAL = {
    "FilterExpression": "--filter-expression",
    "KeyConditionExpression": "--key-condition-expression",
}


def export_scope(request: dict[str, Any]) -> Scope:
    expressions = request.get("FilterSpecification")
    if not expressions:
        return Scope()
    return Scope(
        partial=tuple(flag for name, flag in _PARTIAL.items() if name in expressions),
        projected=("--projection-expression",) if "ProjectionExpression" in expressions else (),
        cut_maps=any(mark in expressions.get("ProjectionExpression", "") for mark in ".["),
        expressions=digest_of(expressions),
    )


def folder_of(request: dict[str, Any], arn: str) -> str:
    """Work out the export's folder, which the service reports only once the export has ended."""
    parts = request["S3Bucket"], request.get("S3Prefix"), manifests.ROOT, arn.rpartition("/")[2]
    return "s3://" + "/".join(filter(None, parts))


def mark_export(store: S3Store, request: dict[str, Any], folder: str) -> None:
    scope = export_scope(request)
    if scope.whole:
        return
    url = f"{folder}/{manifests.DEFINITION}"
    # A bucket's policy may require the export's own settings of every object.
    settings = {
        "ExpectedBucketOwner": request.get("S3BucketOwner"),
        "ServerSideEncryption": request.get("S3SseKmsKeyId") and "aws:kms",
        "SSEKMSKeyId": request.get("S3SseKmsKeyId"),
    }
    store.call(
        "put_object",
        "PutObject",
        url,
        Key=split_url(url)[1],
        Body=manifests.encode_details(Details(scope=scope)),
        **{name: value for name, value in settings.items() if value},
    )
