"""A proxy's rule that stands in for IAM, with policies made from docs/reference/permissions.md."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, urlsplit

from support.proxy import Reply, error
from support.s3 import s3_error
from support.servers import ROOT


@dataclass(frozen=True)
class Grant:
    action: str
    resource: str
    optional: bool


def documented_grants():
    """For each name in the table's first column, what its rows allow."""
    page = (ROOT / "docs" / "reference" / "permissions.md").read_text()
    table = page.partition("| job | actions | on |\n")[2].partition("\n\n")[0]
    grants, jobs = {}, []
    for line in table.splitlines()[1:]:
        names, actions, resources = (cell.strip() for cell in line[1:-1].split("|"))
        jobs = names.replace("`", "").split(", ") if names else jobs
        for cell in actions.split(", "):
            bracket, action = re.fullmatch(r"(\(?)`([\w:*-]+)`\)?", cell).groups()
            action = action if ":" in action else f"dynamodb:{action}"
            for resource in resources.replace("`", "").split(", "):
                for job in jobs:
                    grants.setdefault(job, []).append(Grant(action, resource, bool(bracket)))
    return grants


class Policy:
    """Denies each call that needs more than the grants. `names` fills in `SOURCE` and the like.

    Resources are the ends of ARNs. A listing of S3 is allowed only under `prefix`.
    """

    def __init__(self, grants, names, prefix):
        self.denied = []
        self._prefix = prefix
        self._streams = {}
        self._allowed = []
        for grant in grants:
            name, slash, rest = grant.resource.partition("/")
            self._allowed.append((grant.action, names.get(name, name) + slash + rest))

    def __call__(self, call):
        service = re.search(r"Credential=(?:[^/]+/){3}([^/]+)", call.headers["authorization"])[1]
        stream = self._stream_of(call)
        needs = [(f"dynamodb:{call.operation}", stream)] if stream else _NEEDS[service](call)
        for action, resource in needs:
            if not self._allows(action, resource):
                self.denied.append((action, resource))
                return _denial(call, service, action)
        if stream:
            answer = call.forward()
            iterator = answer.json.get("ShardIterator") or answer.json.get("NextShardIterator")
            self._streams[iterator] = stream
            return answer
        if service == "s3" and call.method == "HEAD":
            answer = call.forward()
            # A HEAD has no `s3:prefix`, so no such policy lets S3 admit that a key is missing.
            return s3_error(call, "AccessDenied", 403) if answer.status == 404 else answer
        return None

    def _stream_of(self, call):
        """`GetRecords` names only an iterator."""
        if call.operation == "GetShardIterator":
            return _end_of(call.json["StreamArn"])
        return self._streams[call.json["ShardIterator"]] if call.operation == "GetRecords" else None

    def _allows(self, action, resource):
        if action == "s3:ListBucket":
            resource, _, prefix = resource.partition("/")
            if not (resource.startswith("dynaferry-") or prefix.startswith(self._prefix)):
                return False
        return any(
            fnmatchcase(action, actions) and fnmatchcase(resource, resources)
            for actions, resources in self._allowed
        )


def _denial(call, service, action):
    message = f"User is not authorized to perform: {action}"
    if service == "s3":
        return s3_error(call, "AccessDenied", 403)
    if service in ("cloudformation", "iam"):
        details = f"<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>"
        return Reply(f"<ErrorResponse>{details}</ErrorResponse>".encode(), 403)
    return error("AccessDeniedException", message)


def _end_of(name):
    """Of a table's name, or of any of DynamoDB's ARNs."""
    return name.split(":", 5)[5] if name.startswith("arn:") else f"table/{name}"


def _each(service, actions, resource):
    return [(f"{service}:{action}", resource) for action in actions.split()]


def _reading(location):
    objects = f"{location['S3Bucket']}/{location.get('S3KeyPrefix', '')}"
    return _each("s3", "GetObject ListBucket", objects)


def _dynamodb(call):
    """With what the service goes on to do under the caller's permissions."""
    request, action = call.json, f"dynamodb:{call.operation}"
    match call.operation:
        case "BatchWriteItem" | "BatchGetItem":
            return [(action, _end_of(name)) for name in request["RequestItems"]]
        case "TransactWriteItems":
            return [
                (f"dynamodb:{kind}Item", _end_of(write["TableName"]))
                for entry in request["TransactItems"]
                for kind, write in entry.items()
            ]
        case "BatchExecuteStatement":
            starts = (
                re.match(r'(\w+).*?"(.*?)"', one["Statement"]) for one in request["Statements"]
            )
            return [(f"dynamodb:PartiQL{one[1].title()}", _end_of(one[2])) for one in starts]
        case "CreateTable" if request.get("Tags"):
            return _each("dynamodb", "CreateTable TagResource", _end_of(request["TableName"]))
        case "ListExports" | "ListTables":
            return [(action, "*")]
        case "ExportTableToPointInTime":
            objects = f"{request['S3Bucket']}/{request['S3Prefix']}/AWSDynamoDB/"
            writing = _each("s3", "PutObject PutObjectAcl AbortMultipartUpload", objects)
            return [(action, _end_of(request["TableArn"])), *writing]
        case "ImportTable":
            logging = "CreateLogGroup CreateLogStream DescribeLogStreams PutLogEvents"
            return [
                (action, _end_of(request["TableCreationParameters"]["TableName"])),
                *_reading(request["S3BucketSource"]),
                *_each("logs", f"{logging} PutRetentionPolicy", "log-group:/aws-dynamodb/imports"),
                ("logs:DescribeLogGroups", "*"),
            ]
        case "StartBulkPutItems":
            errors = "{S3Bucket}/{S3KeyPrefix}".format(**request["OutputS3Configuration"])
            return [
                ("dynamodb:StartBulkOperation", "bulk-operation/*"),
                ("dynamodb:BulkPutItems", _end_of(request["TableName"])),
                *_reading(request["InputS3Configuration"]),
                *_each("s3", "PutObject AbortMultipartUpload", errors),
            ]
    if "IndexName" in request:
        return [(action, f"{_end_of(request['TableName'])}/index/{request['IndexName']}")]
    (name,) = (v for k, v in request.items() if k == "TableName" or k.endswith("Arn"))
    return [(action, _end_of(name))]


def _s3(call):
    url = urlsplit(call.path)
    path, query = unquote(url.path[1:]), dict(parse_qsl(url.query, keep_blank_values=True))
    bucket, _, key = path.partition("/")
    if key:
        deletion = "AbortMultipartUpload" if "uploadId" in query else "DeleteObject"
        actions = {"GET": "GetObject", "HEAD": "GetObject", "DELETE": deletion}
        return [(f"s3:{actions.get(call.method, 'PutObject')}", path)]
    if "delete" in query:
        keys = re.findall("<Key>(.*?)</Key>", call.body.decode())
        return [("s3:DeleteObject", f"{bucket}/{key}") for key in keys]
    if "uploads" in query:
        return [("s3:ListBucketMultipartUploads", bucket)]
    if "publicAccessBlock" in query:
        return [("s3:PutBucketPublicAccessBlock", bucket)]
    if call.method in ("GET", "HEAD"):
        return [("s3:ListBucket", f"{bucket}/{query.get('prefix', '')}")]
    return [("s3:CreateBucket" if call.method == "PUT" else "s3:DeleteBucket", bucket)]


def _auto_scaling(call):
    needs = [(f"application-autoscaling:{call.operation}", "*")]
    if call.operation == "RegisterScalableTarget":
        needs += _each("cloudwatch", "PutMetricAlarm DescribeAlarms DeleteAlarms", "*")
    return needs


def _form(service, field):
    def needs(call):
        form = dict(parse_qsl(call.body.decode()))
        # A stack's id is an ARN that ends in stack/NAME/UUID.
        return [(f"{service}:{form['Action']}", form[field].rpartition(":stack/")[2])]

    return needs


def _sqs(call):
    name = call.json.get("QueueName") or call.json["QueueUrl"].rpartition("/")[2]
    return [(f"sqs:{call.operation}", name)]


def _lambda(call):
    match call.method, *urlsplit(call.path).path.strip("/").split("/")[1:]:
        case "GET", "functions", name, "configuration":
            return [("lambda:GetFunctionConfiguration", name)]
        case "DELETE", "functions", name:
            return [("lambda:DeleteFunction", name)]
        case "GET", "event-source-mappings":
            return [("lambda:ListEventSourceMappings", "*")]
        case "DELETE", "event-source-mappings", _:
            return [("lambda:DeleteEventSourceMapping", "*")]
    raise NotImplementedError(f"the action of {call.method} {call.path}")


_NEEDS = {
    "dynamodb": _dynamodb,
    "s3": _s3,
    "application-autoscaling": _auto_scaling,
    "cloudformation": _form("cloudformation", "StackName"),
    "iam": _form("iam", "RoleName"),
    "sqs": _sqs,
    "lambda": _lambda,
    "glue": lambda call: [(f"glue:{call.operation}", "catalog")],
    # GetCallerIdentity needs no permission.
    "sts": lambda call: [] if b"GetCallerIdentity" in call.body else [("sts:AssumeRole", "*")],
}
