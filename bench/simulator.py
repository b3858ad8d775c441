"""A table that throttles as DynamoDB does: by partition, by provisioned capacity, and through its
index.
"""

import asyncio
import hashlib
import re
import time
from collections import Counter

PARTITION_WRITES = 1000


class Bucket:
    """Starts full, and holds so many seconds' worth. The real table banks more than one."""

    def __init__(self, rate, seconds):
        self.rate, self.most = rate, rate * seconds
        self.units, self.spent, self.at = self.most, 0, time.monotonic()

    def has_room(self, units):
        now = time.monotonic()
        self.units, self.at = min(self.most, self.units + (now - self.at) * self.rate), now
        return self.units >= units

    def least_seconds(self):
        return (self.spent - self.most) / self.rate


def _partition(partitions, value):
    return partitions[hashlib.md5(value.encode()).digest()[0] * len(partitions) // 256]


class Simulator:
    """Every item costs `units`, and as many in the index. `application` is another writer's share
    of capacity. A scan of `scanned` items meets one partition after another, as a real one does.
    """

    def __init__(
        self,
        partitions,
        index=None,
        provisioned=None,
        application=0,
        index_partitions=None,
        units=1,
        banked_seconds=1,
        scanned=None,
    ):
        def buckets(rate, count):
            return [Bucket(rate, banked_seconds) for _ in range(count)]

        self.index, self.provisioned, self.units, self.scanned = index, provisioned, units, scanned
        self.partitions = buckets(PARTITION_WRITES, partitions)
        self.index_partitions = buckets(PARTITION_WRITES, index_partitions or partitions)
        self.capacity = buckets(provisioned, 2 if index else 1) if provisioned else []
        self.counts = Counter()
        if application:
            self.task = asyncio.create_task(self._application(provisioned * application))

    @property
    def stats(self):
        """No writer could have done the same writes in less than the least seconds."""
        buckets = [*self.partitions, *self.index_partitions, *self.capacity]
        return {**self.counts, "least seconds": max(map(Bucket.least_seconds, buckets))}

    def describe(self, table):
        units = {
            "ProvisionedThroughput": dict.fromkeys(
                ("ReadCapacityUnits", "WriteCapacityUnits"), self.provisioned or 0
            )
        }
        if self.index:
            keys = [{"AttributeName": self.index, "KeyType": "HASH"}]
            table["GlobalSecondaryIndexes"] = [
                {
                    "IndexName": "g",
                    "KeySchema": keys,
                    "Projection": {"ProjectionType": "ALL"},
                    **units,
                }
            ]
            table["AttributeDefinitions"].append(
                {"AttributeName": self.index, "AttributeType": "S"}
            )
        return table | units

    def _partition_of(self, key):
        if not self.scanned:
            return _partition(self.partitions, key)
        number = int(key.removeprefix("user-"))
        return self.partitions[number * len(self.partitions) // self.scanned]

    def _take(self, key, index_key):
        buckets = [self._partition_of(key), *self.capacity]
        if self.index:
            buckets.append(_partition(self.index_partitions, index_key))
        if not all(bucket.has_room(self.units) for bucket in buckets):
            return False
        for bucket in buckets:
            bucket.units -= self.units
            bucket.spent += self.units
        return True

    def write(self, request):
        ((name, entries),) = request["RequestItems"].items()
        left = []
        for entry in entries:
            item = entry["PutRequest"]["Item"]
            if not self._take(
                (item.get("column_a") or item["id"])["S"], self.index and item[self.index]["S"]
            ):
                left.append(entry)
        done = len(entries) - len(left)
        units = done * self.units
        self.counts.update(
            {"written": done, "refused": len(left), "write units": units * (2 if self.index else 1)}
        )
        if not done:
            return {"__type": "#ProvisionedThroughputExceededException"}
        consumed = {"CapacityUnits": units, "Table": {"CapacityUnits": units}}
        if self.index:
            consumed |= {
                "CapacityUnits": 2 * units,
                "GlobalSecondaryIndexes": {"g": {"CapacityUnits": units}},
            }
        return {"UnprocessedItems": {name: left} if left else {}, "ConsumedCapacity": [consumed]}

    def updates(self, body):
        """Say whether each update in the request is made. Each must name its key once."""
        made = [self._take(key, None) for key in re.findall(r'"(user-\d+)"', body.decode())]
        self.counts.update({"written": sum(made), "refused": made.count(False)})
        return made

    async def _application(self, rate):
        began = time.monotonic()
        while True:
            await asyncio.sleep(0.01)
            while (n := self.counts["application writes"]) < (time.monotonic() - began) * rate:
                self.counts["application writes"] += 1
                self.counts["application throttled"] += not self._take(f"app-{n}", f"index-{n}")
