"""A DynamoDB that stores nothing. It counts what it is sent, and makes up what it is asked for."""

import asyncio
import json
import re
import sys
import time
import zlib
from collections import Counter
from email.utils import formatdate
from functools import cache

import msgspec
import uvloop

from bench.data import DIFFERENT_ORDERS, ITEM, encoded, order, scattered_changes
from bench.s3 import S3
from bench.simulator import Simulator

_HEADER = re.compile(
    rb"(?i)\r\n(content-length|x-amz-target|expect|if-match|if-none-match): *([^\r]*)"
)
_SHARDS = 4
_KEYS = {
    "rows": ["myHashKey", "myRangeKey"],
    "flat": ["column_a", "column_b"],
    "orders": ["pk", "sk"],
    "orders-copy": ["pk", "sk"],
}


@cache
def _order_halves():
    return [encoded(order(n)).split(b"ORDER#%09d" % n) for n in range(DIFFERENT_ORDERS)]


def _orders(numbers):
    halves = _order_halves()
    return [(b"ORDER#%09d" % n).join(halves[n % DIFFERENT_ORDERS]) for n in numbers]


def _damaged(order):
    return order.replace(b'"status":{"S":"', b'"status":{"S":"NOT ')


def _order_numbers(body):
    return list(map(int, re.findall(rb'"ORDER#(\d+)"', body)))


def _change_of_order(number, order_number, made):
    keys = _order_keys()[order_number % DIFFERENT_ORDERS] % order_number
    (new,) = _orders([order_number])
    return (
        b'{"eventName":"MODIFY","dynamodb":{"Keys":%b,"SequenceNumber":"%021d",'
        b'"ApproximateCreationDateTime":%d,"NewImage":%b,"OldImage":%b}}'
    ) % (keys, number + 1, made, new, _damaged(new))


@cache
def _order_keys():
    keys = ({"pk": order(n)["pk"], "sk": {"S": "ORDER#%09d"}} for n in range(DIFFERENT_ORDERS))
    return list(map(encoded, keys))


class Service:
    """`items` are in every table. `changes` come through the stream: at once, or
    `changes_a_second`. In a `live` table they go round its items, until `StopWriters`. Those of
    the table `orders` are `order(n)`. Each of `orders-copy` is `damaged` until it is written.
    """

    def __init__(
        self,
        latency=0,
        items=0,
        changes=0,
        changes_a_second=None,
        stall_scan=False,
        table=None,
        live=False,
        tables=0,
        statements=True,
        damaged=False,
        scan_began=None,
    ):
        self.latency, self.items, self.changes = latency, items, changes
        self.changes_a_second, self.stall_scan = changes_a_second, stall_scan
        self.live, self.tables = live, tables
        self.simulator = Simulator(**table) if table else None
        self.stats, self.scan_began, self.lags = Counter(), scan_began, []
        self.statements = statements
        self.damaged = set(range(items)) if damaged else set()
        self.s3, self.keys_read = S3(self.stats), set()
        self.pages = []

    def Stats(self, body):
        return {
            **self.stats,
            **(self.simulator.stats if self.simulator else {}),
            "different keys read": len(self.keys_read),
            "lag": max(self.lags, default=0),
        }

    def StopWriters(self, body):
        self.changes = self._made()
        return {}

    def ChangeOrders(self, body):
        """Put the next round of scattered changes in the first shard, as one page."""
        changes, records = scattered_changes(self.items, len(self.pages)), []
        for item, is_deleted in changes:
            self.stats["changed"] += 1
            change = {
                "Keys": {"pk": item["pk"], "sk": item["sk"]},
                "SequenceNumber": f"{self.stats['changed']:021}",
                "ApproximateCreationDateTime": int(time.time()),
                "OldImage": item | {"status": {"S": "OPEN"}},
            } | ({} if is_deleted else {"NewImage": item})
            records.append({"eventName": "REMOVE" if is_deleted else "MODIFY", "dynamodb": change})
        self.pages.append(msgspec.Raw(msgspec.json.encode(records)))
        return {}

    def BatchGetItem(self, body):
        (table,) = json.loads(body)["RequestItems"]
        if table.startswith("orders"):
            items = b",".join(self._orders_of(table, _order_numbers(body)))
            return b'{"Responses":{"%b":[%b]}}' % (table.encode(), items)
        numbers = list(map(int, re.findall(rb'"user-(\d+)"', body)))
        self.stats["keys read"] += len(numbers)
        self.keys_read.update(numbers)
        items = b",".join(ITEM % (n, n) for n in numbers if n < self.items)
        return b'{"Responses":{"%b":[%b]}}' % (table.encode(), items)

    def ListTables(self, body):
        numbered = [f"small-{n}" for n in range(self.tables)]
        return {"TableNames": ["rows", "source", "target", *numbered]}

    def DescribeTable(self, body):
        name = json.loads(body)["TableName"]
        keys = _KEYS.get(name, ["id"])
        table = {
            "TableName": name,
            "TableId": name,
            "TableArn": f"arn:aws:dynamodb:us-east-1:000000000000:table/{name}",
            "TableStatus": "ACTIVE",
            "KeySchema": [
                {"AttributeName": k, "KeyType": t}
                for k, t in zip(keys, ("HASH", "RANGE"), strict=False)
            ],
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"} for key in keys],
            "ProvisionedThroughput": {"ReadCapacityUnits": 0, "WriteCapacityUnits": 0},
            "ItemCount": self.items,
            "TableSizeBytes": self.items * 200,
            "StreamSpecification": {
                "StreamEnabled": self.changes > 0,
                "StreamViewType": "NEW_AND_OLD_IMAGES",
            },
            "LatestStreamArn": f"stream of {name}",
        }
        return {"Table": self.simulator.describe(table) if self.simulator else table}

    def DescribeTimeToLive(self, body):
        return {"TimeToLiveDescription": {"TimeToLiveStatus": "DISABLED"}}

    def ListTagsOfResource(self, body):
        return {"Tags": []}

    def BatchWriteItem(self, body):
        self._stamp("write")
        if self.simulator:
            return self.simulator.write(msgspec.json.decode(body))
        self.stats["written"] += body.count(b'Request":')
        if self.changes_a_second and not self.live:
            made = min(map(int, re.findall(rb'"n":\{"N":"(\d+)"', body))) / self.changes_a_second
            self.lags.append(time.time() - self.scan_began - made)
        return b'{"UnprocessedItems":{}}'

    def UpdateItem(self, body):
        self._stamp("write")
        if self.simulator and not self.simulator.updates(body)[0]:
            return {"__type": "#ProvisionedThroughputExceededException"}
        self._count_writes(body, 1)
        return b"{}"

    def BatchExecuteStatement(self, body):
        if not self.statements:
            return {"__type": "#AccessDeniedException"}
        if b"dynaferry probe" in body:
            code = "ValidationError" if b"INSERT" in body else "ConditionalCheckFailed"
            return {"Responses": [{"Error": {"Code": code}}]}
        self._stamp("write")
        if self.simulator:
            refusal = {"Error": {"Code": "ProvisionedThroughputExceeded"}}
            return {"Responses": [{} if made else refusal for made in self.simulator.updates(body)]}
        count = body.count(b'"Statement":')
        self._count_writes(body, count)
        return b'{"Responses":[%b]}' % b",".join([b'{"TableName":"table"}'] * count)

    PutItem = TransactWriteItems = UpdateItem

    def Scan(self, body):
        request = json.loads(body)
        if "Segment" in request:
            self.scan_began = self.scan_began or time.time()
            stalls = self.stall_scan or (request["TableName"] == "target" and not self.live)
            if stalls and self.stats["streamed"] < self.changes:
                time.sleep(0.001)
                return {"Items": [], "LastEvaluatedKey": {"id": {"S": "0"}}}
        segment, total = request.get("Segment", 0), request.get("TotalSegments", 1)
        start = int(
            request.get("ExclusiveStartKey", {})
            .get("id", {})
            .get("S", self.items * segment // total)
        )
        last = self.items * (segment + 1) // total
        # A page ends at 1 MB of stored items.
        of_orders = request["TableName"].startswith("orders")
        size, most = (350, 3000) if of_orders else (200, 5000)
        end = max(start, min(last, start + min(request.get("Limit", most), most)))
        units = -(-(end - start) * size // 4096)
        self.stats["scanned"] += end - start
        if "Segment" in request:
            self._stamp("read")
            self.stats["read units"] += units
        more = b',"LastEvaluatedKey":{"id":{"S":"%d"}}' % end if end < last else b""
        numbers = range(start, end)
        if of_orders:
            items = b",".join(self._orders_of(request["TableName"], numbers))
        else:
            items = b",".join([ITEM % (n, n) for n in numbers])
        counts = b'"Count":%d,"ScannedCount":%d,"ConsumedCapacity":{"CapacityUnits":%d}' % (
            end - start,
            end - start,
            units,
        )
        return b'{"Items":[%b],%b%b}' % (items, counts, more)

    def DescribeStream(self, body):
        return {
            "StreamDescription": {"Shards": [{"ShardId": str(shard)} for shard in range(_SHARDS)]}
        }

    def GetShardIterator(self, body):
        request = json.loads(body)
        self.streams_orders = request["StreamArn"].endswith("orders")
        return {"ShardIterator": request["ShardId"]}

    def GetRecords(self, body):
        start = int(json.loads(body)["ShardIterator"])
        page, shard = divmod(start, _SHARDS)
        if shard == 0 and page < len(self.pages):
            return {"Records": self.pages[page], "NextShardIterator": str(start + _SHARDS)}
        numbers = range(start, self._made(), _SHARDS)[:1000]
        self.stats["streamed"] += len(numbers)
        record = (
            b'{"eventName":"MODIFY","dynamodb":{"Keys":{"id":{"S":"user-%09d"}},"SequenceNumber":"%021d",'
            b'"ApproximateCreationDateTime":%d,"NewImage":' + ITEM + b',"OldImage":' + ITEM + b"}}"
        )
        changes = ((n, n, self.scan_began) for n in numbers)
        if self.live:
            changes = (
                (n, n % self.items, self.scan_began + n / self.changes_a_second) for n in numbers
            )
        if self.streams_orders:
            # The changes are scattered over the table.
            each = [_change_of_order(n, k * 7919 % self.items, made) for n, k, made in changes]
        else:
            each = [record % (k, n + 1, made, k, k, k, 0) for n, k, made in changes]
        records = b",".join(each)
        return b'{"Records":[%b],"NextShardIterator":"%d"}' % (
            records,
            start + len(numbers) * _SHARDS,
        )

    def _orders_of(self, table, numbers):
        orders = _orders(numbers)
        if table != "orders-copy" or not self.damaged:
            return orders
        pairs = zip(numbers, orders, strict=True)
        return [_damaged(order) if n in self.damaged else order for n, order in pairs]

    def _count_writes(self, body, count):
        self.stats["written"] += count
        if self.damaged:
            self.damaged.difference_update(_order_numbers(body))

    def _made(self):
        if not self.scan_began:
            return 0
        if not self.changes_a_second:
            return self.changes
        return min(self.changes, int((time.time() - self.scan_began) * self.changes_a_second))

    def _stamp(self, what):
        self.stats[f"last {what}"] = time.time()
        self.stats.setdefault(f"first {what}", time.time())


class Connection(asyncio.Protocol):
    def __init__(self, service):
        self.service, self.buffer = service, bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        if (end := self.buffer.find(b"\r\n\r\n")) < 0:
            return
        headers = {name.lower(): value for name, value in _HEADER.findall(bytes(self.buffer[:end]))}
        if len(self.buffer) < end + 4 + int(headers.get(b"content-length", 0)):
            if b"expect" in headers and len(self.buffer) == end + 4:
                # This costs a round trip of its own.
                self._reply_later(b"HTTP/1.1 100 Continue\r\n\r\n")
            return
        request, body = self.buffer[:end], bytes(self.buffer[end + 4 :])
        self.buffer = bytearray()
        if b"x-amz-target" in headers:
            self._reply_later(self._from_dynamodb(headers, body))
        else:
            self._reply_later(self._from_s3(*request.decode().split()[:2], headers, body))

    def _reply_later(self, data):
        if self.service.latency:
            asyncio.get_running_loop().call_later(self.service.latency, self._reply, data)
        else:
            self._reply(data)

    def _from_s3(self, method, target, headers, body):
        status, extra, answer = self.service.s3.answer(method, target, headers, body)
        extra = {**extra, "Date": formatdate(usegmt=True), "Content-Length": len(answer)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in extra.items())
        return f"HTTP/1.1 {status} OK\r\n{lines}\r\n".encode() + answer

    def _from_dynamodb(self, headers, body):
        answer = getattr(self.service, headers[b"x-amz-target"].rpartition(b".")[2].decode())(body)
        status = 400 if isinstance(answer, dict) and "__type" in answer else 200
        answer = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        head = b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\nx-amz-crc32: %d\r\n\r\n" % (
            status,
            len(answer),
            zlib.crc32(answer),
        )
        return head + answer

    def _reply(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def serve(port, settings):
    service = Service(**settings)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(service), "127.0.0.1", port, backlog=1024
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), json.loads(sys.argv[2])))
