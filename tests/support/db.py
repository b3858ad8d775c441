"""A small DynamoDB client for arranging and checking, which shares no code with the product."""

import base64
import http.client
import json
import uuid
from decimal import Decimal

import boto3
import botocore.loaders
import botocore.session

# Reading a service's model is most of the cost of a client, so all sessions share this cache.
_MODELS = botocore.loaders.create_loader()


class ServiceError(Exception):
    pass


class Db:
    def __init__(self, url, region="us-east-1", account="demo"):
        self.url, self.region, self.account = url, region, account

    def call(self, operation, **request):
        scope = f"{self.account}/20270101/{self.region}/dynamodb/aws4_request"
        headers = {
            "X-Amz-Target": f"DynamoDB_20120810.{operation}",
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Date": "20270101T000000Z",
            "Authorization": (
                f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"
            ),
        }
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)
        try:
            connection.request("POST", "/", json.dumps(request), headers)
            response = connection.getresponse()
            reply = json.loads(response.read() or "{}")
        finally:
            connection.close()
        if response.status != 200:
            raise ServiceError(reply)
        return reply

    def client(self, service):
        core = botocore.session.Session()
        core.register_component("data_loader", _MODELS)
        session = boto3.Session(botocore_session=core)
        return session.client(service, endpoint_url=self.url, region_name=self.region)

    def bucket(self):
        self.client("s3").create_bucket(Bucket=(name := fresh_name()))
        return name

    def create(self, *keys, items=(), indexes=(), capacity=None, stream=None, name=None, **more):
        """Keys and indexes are written `name:TYPE`."""
        keys = [key.split(":") for key in keys or ["id:S"]]
        indexes = [index.split(":") for index in indexes]
        throughput = (
            {"ProvisionedThroughput": dict(zip(_UNITS, capacity, strict=True))} if capacity else {}
        )
        request = {
            "TableName": name or fresh_name(),
            "KeySchema": [
                {"AttributeName": n, "KeyType": r}
                for (n, _), r in zip(keys, ("HASH", "RANGE"), strict=False)
            ],
            "AttributeDefinitions": [
                {"AttributeName": n, "AttributeType": kind} for n, kind in keys + indexes
            ],
            **(throughput or {"BillingMode": "PAY_PER_REQUEST"}),
            **more,
        }
        if indexes:
            request["GlobalSecondaryIndexes"] = [
                {
                    "IndexName": f"by_{n}",
                    "KeySchema": [{"AttributeName": n, "KeyType": "HASH"}],
                    "Projection": {"ProjectionType": "ALL"},
                    **throughput,
                }
                for n, _ in indexes
            ]
        if stream:
            request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": stream}
        self.call("CreateTable", **request)
        table = Table(self, request["TableName"])
        assert any(table.describe()["TableStatus"] == "ACTIVE" for _ in range(1000))
        table.put(*items)
        return table

    def absent(self):
        return Table(self, fresh_name())


_UNITS = ("ReadCapacityUnits", "WriteCapacityUnits")


class Table:
    def __init__(self, db, name):
        self.db, self.name = db, name

    def __str__(self):
        return f"ddb://{self.name}"

    def call(self, operation, **request):
        return self.db.call(operation, TableName=self.name, **request)

    def describe(self):
        return self.call("DescribeTable")["Table"]

    def exists(self):
        try:
            return bool(self.describe())
        except ServiceError:
            return False

    def capacity(self):
        """Read and write units, of the table and then of each index."""
        described = self.describe()
        holders = [described, *described.get("GlobalSecondaryIndexes", ())]
        return [
            tuple(holder["ProvisionedThroughput"][units] for units in _UNITS) for holder in holders
        ]

    def put(self, *items):
        for start in range(0, len(items), 25):
            puts = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
            self.db.call("BatchWriteItem", RequestItems={self.name: puts})

    def items(self, **request):
        found = []
        while True:
            page = self.call("Scan", **request)
            found += page["Items"]
            if "LastEvaluatedKey" not in page:
                return found
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def holds(self, *items):
        assert bag(self.items()) == bag(items)

    def column(self, name, key="id"):
        return {scalar(item[key]): scalar(item[name]) for item in self.items() if name in item}


def fresh_name():
    return f"t{uuid.uuid4().hex[:12]}"


def scalar(value):
    return next(iter(value.values()))


def item(id, **attributes):
    """Text and whole numbers stand for themselves; a dict is DynamoDB JSON."""
    plain = {"id": id, **attributes}
    return {
        n: v if isinstance(v, dict) else {"S": v} if isinstance(v, str) else {"N": str(v)}
        for n, v in plain.items()
    }


def numbered(count, **attributes):
    return [item(f"k{n}", n=n, **attributes) for n in range(count)]


def bag(items):
    """Items in a form that compares numbers by value and ignores every order but a list's."""
    return sorted(json.dumps(_same({"M": item}), sort_keys=True) for item in items)


def _same(value):
    ((tag, content),) = value.items()
    if tag == "N":
        return {tag: Decimal(content).as_integer_ratio()}
    if tag == "B":
        return {tag: base64.b64decode(content).hex()}
    if tag == "M":
        return {tag: {name: _same(inner) for name, inner in content.items()}}
    if tag == "L":
        return {tag: [_same(inner) for inner in content]}
    if tag in ("SS", "NS", "BS"):
        return {tag: sorted(_same({tag[0]: member})[tag[0]] for member in content)}
    return value
