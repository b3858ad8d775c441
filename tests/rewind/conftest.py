import time
from datetime import UTC, datetime

import pytest

from support.db import item
from support.migrations import BOTH
from support.proxy import Reply, reply

_TTL = {"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"}


def _dated_as(forwarded, document):
    dates = {name: value for name, value in forwarded.headers.items() if name.lower() == "date"}
    return Reply(reply(document).body, headers=dates)


class Past:
    """A table whose stream is an hour old, and whose changes are dated as the test says.

    A date is a number of seconds from 1,000 seconds ago. Other writes keep their real times.
    """

    def __init__(self, db, proxy):
        self.table = db.create(stream=BOTH)
        self.zero = int(time.time()) - 1000
        self.stream_began = self.zero - 2600
        self._dates, self._places = [], {}
        # If this is set, it may answer a read of the stream in the stream's place.
        self.fault = lambda call: None
        proxy.on("GetRecords", lambda call: self.fault(call))
        proxy.on("DescribeStream", self._describe)
        proxy.on("GetRecords", self._redate)

    def put(self, date, *items):
        for one in items:
            self.table.put(one)
            self._dates.append((date, {}))

    def delete(self, date, id, by_ttl=False):
        self.table.call("DeleteItem", Key=item(id))
        self._dates.append((date, {"userIdentity": _TTL} if by_ttl else {}))

    def time(self, date):
        return datetime.fromtimestamp(self.zero + date, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def command(self, *more, at=10, until=20):
        """Return the arguments of a rewind that waits for no late records."""
        end = () if until is None else ("--until", self.time(until))
        return "rewind", self.table.name, "--at", self.time(at), *end, "--settle=0", *more

    def _describe(self, call):
        forwarded = call.forward()
        answer = forwarded.json
        answer["StreamDescription"]["CreationRequestDateTime"] = self.stream_began
        return _dated_as(forwarded, answer)

    def _redate(self, call):
        forwarded = call.forward()
        page = forwarded.json
        for record in page["Records"]:
            change = record["dynamodb"]
            place = self._places.setdefault(change["SequenceNumber"], len(self._places))
            for date, more in self._dates[place : place + 1]:
                change["ApproximateCreationDateTime"] = self.zero + date
                record |= more
        return _dated_as(forwarded, page)


@pytest.fixture
def past(db, proxy):
    return Past(db, proxy)
