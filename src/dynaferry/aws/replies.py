"""Telling DynamoDB's replies from those of a proxy, a captive portal or a wrong endpoint."""

# Every successful reply to the operation has this member. A reply to a single write may be empty.
_MEMBERS = {
    "BatchExecuteStatement": b'"Responses"',
    "BatchGetItem": b'"Responses"',
    "BatchWriteItem": b'"UnprocessedItems"',
    "CreateTable": b'"TableDescription"',
    "DescribeBulkOperation": b'"BulkOperationDescription"',
    "DescribeContinuousBackups": b'"ContinuousBackupsDescription"',
    "DescribeExport": b'"ExportDescription"',
    "DescribeImport": b'"ImportTableDescription"',
    "DescribeStream": b'"StreamDescription"',
    "DescribeTable": b'"Table"',
    "DescribeTimeToLive": b'"TimeToLiveDescription"',
    "ExportTableToPointInTime": b'"ExportDescription"',
    "GetRecords": b'"Records"',
    "GetShardIterator": b'"ShardIterator"',
    "ImportTable": b'"ImportTableDescription"',
    "ListTables": b'"TableNames"',
    "ListTagsOfResource": b'"Tags"',
    "Query": b'"Items"',
    "Scan": b'"Items"',
    "StartBulkPutItems": b'"BulkOperationDescription"',
    "UpdateContinuousBackups": b'"ContinuousBackupsDescription"',
    "UpdateTable": b'"TableDescription"',
    "UpdateTimeToLive": b'"TimeToLiveSpecification"',
}


def answers(operation: str, body: bytes) -> bool:
    """Return whether the body of a 200 looks like a reply to the operation.

    The body is not parsed, because most replies never need to be parsed whole.
    """
    is_object = body[:1] + body[-1:] == b"{}" or (
        body[:64].lstrip().startswith(b"{") and body[-64:].rstrip().endswith(b"}")
    )
    return is_object and _MEMBERS.get(operation, b"") in body
