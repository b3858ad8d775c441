"""A table's stream: shards that close, split and are listed late, and records that expire."""

from dataclasses import dataclass, field

from simulation.dynamodb.errors import ServiceError

_SHARDS_IN_A_PAGE = 4
_ITERATOR_SECONDS = 15 * 60
_PAUSE_SECONDS = 12
_RETENTION_SECONDS = 24 * 3600


@dataclass
class Shard:
    id: str
    parent: str | None
    partitions: range
    listed_from: float
    # Pairs of the time from which a record can be read, and the record.
    records: list = field(default_factory=list)
    closed: bool = False


class Stream:
    def __init__(self, arn, view, clock, chance):
        self.arn, self.view = arn, view
        self.shards = {}
        self.status = "ENABLED"
        # How long a new record may stay unreadable, and how many empty pages may precede one.
        self.most_delay = 0
        self.most_empty_pages = 2
        # A reader that is new to a shard, or has been away, gets this many before any record.
        self.empty_pages_after_a_pause = 0
        # A record's date is off by up to this many seconds.
        self.most_date_error = 0
        self.last_date = None
        self.lists_parents_first = True
        self._clock, self._chance = clock, chance
        self._created = clock.time()
        self._sequence = 10**20
        self._open(None, range(2**32), clock.now)

    def record(self, partition, keys, old, new):
        self._sequence += self._chance.randint(1, 1000)
        error = self.most_date_error and self._chance.uniform(-1, 1) * self.most_date_error
        self.last_date = int(self._clock.time() + error)
        change = {
            "Keys": keys,
            "SequenceNumber": str(self._sequence),
            "ApproximateCreationDateTime": self.last_date,
            "StreamViewType": self.view,
        }
        if new and "NEW" in self.view:
            change["NewImage"] = new
        if old and "OLD" in self.view:
            change["OldImage"] = old
        name = "MODIFY" if old and new else "INSERT" if new else "REMOVE"
        record = {"eventID": str(self._sequence), "eventName": name, "dynamodb": change}
        (shard,) = [shard for shard in self._open_shards() if partition in shard.partitions]
        readable_from = self._clock.now + self._chance.uniform(0, self.most_delay)
        shard.records.append((readable_from, record))

    def changes(self):
        return [record for shard in self.shards.values() for _, record in shard.records]

    def disable(self):
        """Once it is disabled, every shard is listed and closed."""

        def finish():
            self.status = "DISABLED"
            for shard in self.shards.values():
                shard.closed, shard.listed_from = True, 0

        self.status = "DISABLING"
        self._clock.call_later(self._chance.uniform(0.1, 5), finish)

    def reshard(self, listed_after):
        """Close a shard. It gets a child for each number of seconds in `listed_after`."""
        if self.status != "ENABLED":
            return
        shard = self._chance.choice(self._open_shards())
        shard.closed = True
        for number, seconds in enumerate(listed_after):
            partitions = shard.partitions[number :: len(listed_after)]
            listed_from = self._clock.now + seconds
            if self.lists_parents_first:
                listed_from = max(listed_from, shard.listed_from)
            self._open(shard.id, partitions, listed_from)

    def describe(self, request):
        after = request.get("ExclusiveStartShardId", "")
        listed = [
            shard
            for id, shard in sorted(self.shards.items())
            if id > after and shard.listed_from <= self._clock.now
        ]
        page = listed[: min(request.get("Limit", 100), _SHARDS_IN_A_PAGE)]
        description = {
            "StreamArn": self.arn,
            "StreamStatus": self.status,
            "StreamViewType": self.view,
            "CreationRequestDateTime": self._created,
            "Shards": [self._described(shard) for shard in page],
        }
        if len(page) < len(listed):
            description["LastEvaluatedShardId"] = page[-1].id
        return {"StreamDescription": description}

    def iterator(self, request):
        shard = self.shards.get(request["ShardId"])
        if shard is None:
            raise ServiceError("ResourceNotFoundException", "There is no such shard")
        kind = request["ShardIteratorType"]
        numbers = [record["dynamodb"]["SequenceNumber"] for _, record in shard.records]
        if kind == "TRIM_HORIZON":
            at = self._trimmed(shard)
        elif kind == "LATEST":
            at = len(numbers)
        elif kind in ("AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER"):
            at = numbers.index(request["SequenceNumber"]) + kind.startswith("AFTER")
        else:
            raise NotImplementedError(kind)
        return {"ShardIterator": self._iterator(shard, at, -self.empty_pages_after_a_pause)}

    def read(self, request, short):
        """A `short` page holds fewer records than there are, or none."""
        _, id, at, empty_pages, issued = request["ShardIterator"].split()
        shard, at, empty_pages = self.shards[id], int(at), int(empty_pages)
        if self._clock.now > float(issued) + _ITERATOR_SECONDS:
            raise ServiceError("ExpiredIteratorException", "The iterator has expired")
        if at < self._trimmed(shard):
            raise ServiceError("TrimmedDataAccessException", "The records have been trimmed")
        # A negative count is that of the empty pages which are still to come.
        if empty_pages == 0 and self._clock.now > float(issued) + _PAUSE_SECONDS:
            empty_pages = -self.empty_pages_after_a_pause
        if empty_pages < 0:
            return {"Records": [], "NextShardIterator": self._iterator(shard, at, empty_pages + 1)}
        most = request.get("Limit", 1000)
        if short:
            most = self._chance.choice([0, 1, 3])
        if empty_pages:
            most = 0 if empty_pages < self.most_empty_pages else max(most, 1)
        records = []
        for readable_from, record in shard.records[at : at + most]:
            if readable_from > self._clock.now:
                break
            records.append(record)
        at += len(records)
        page = {"Records": records}
        if not shard.closed or at < len(shard.records):
            empty_pages = 0 if most or at == len(shard.records) else empty_pages + 1
            page["NextShardIterator"] = self._iterator(shard, at, empty_pages)
        return page

    def _iterator(self, shard, at, empty_pages):
        return f"{self.arn} {shard.id} {at} {empty_pages} {self._clock.now}"

    def _trimmed(self, shard):
        horizon = self._clock.now - _RETENTION_SECONDS
        return sum(readable_from < horizon for readable_from, _ in shard.records)

    def _open(self, parent, partitions, listed_from):
        id = f"shardId-{self._chance.getrandbits(64):020}"
        self.shards[id] = Shard(id, parent, partitions, listed_from)

    def _open_shards(self):
        return [shard for shard in self.shards.values() if not shard.closed]

    def _described(self, shard):
        numbers = {"StartingSequenceNumber": str(10**20)}
        # A listing may show a parent as open beside its child.
        if shard.closed and self._chance.random() < 0.7:
            numbers["EndingSequenceNumber"] = str(self._sequence)
        described = {"ShardId": shard.id, "SequenceNumberRange": numbers}
        if shard.parent:
            described["ParentShardId"] = shard.parent
        return described
