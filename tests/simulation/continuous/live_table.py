"""A table that is written all the time, whose stream misbehaves, and a record of its changes."""

import itertools
import random
from dataclasses import dataclass

from simulation.data import Keys, create_table, draw_attributes
from simulation.dynamodb.values import stored_item

_BOTH_IMAGES = "NEW_AND_OLD_IMAGES"
# The date of a record is off by up to this many seconds.
_DATE_ERROR = 2


@dataclass(frozen=True)
class Change:
    """One write, with the second that the stream gives it. `None` is no item."""

    second: int
    key: tuple
    old: dict | None
    new: dict | None
    # Whatever its date, it belongs to no earlier second, as those are another stream's.
    earliest: int
    is_recorded: bool = False


class LiveTable:
    """The table `shop` and its application. Both outlast a stream, and the table's deletion."""

    def __init__(self, world):
        self._world, self._chance = world, random.Random(world.chance.random())
        self.keys = Keys(self._chance)
        self.changes, self._earliest = [], 0
        # These are the dates of the records that were held back for longer than the settle time.
        self.overdue = []
        self.has_overdue_records = False
        self._numbers = range(self._chance.choice([3, 12, 40]))
        self._pause = self._chance.choice([0.7, 3, 3, 20])
        self._versions, self._is_writing = itertools.count(), False
        self._create(self._chance.choice([None, _BOTH_IMAGES]))
        self._write_later()
        self._reshard_later()

    def start(self):
        self._is_writing = True

    def stop(self):
        self._is_writing = False

    def write(self, number=None, deletes=0.25):
        chance, table = self._chance, self.table
        item = self.keys.item(chance.choice(self._numbers) if number is None else number)
        key, version = self.keys.of(item), next(self._versions)
        item |= draw_attributes(chance) | {
            "tenant": {"S": chance.choice(["acme", "acme", "other"])},
            "email": {"S": f"person{version}@example.com"},
        }
        old, new = table.items.get(key), None if chance.random() < deletes else stored_item(item)
        if old == new:
            return
        stream = self._disturbed_stream()
        is_overdue = stream and self.has_overdue_records and chance.random() < 0.03
        if is_overdue:
            stream.most_delay = 120
        table.store(key, new)
        second = stream.last_date if stream else self._unrecorded_date()
        change = Change(second, key, old, new, self._earliest, is_recorded=bool(stream))
        self._world.log(f"the application writes {change}")
        self.changes.append(change)
        if is_overdue:
            # The records behind it in its shard are held back too, and their dates may be earlier.
            self.overdue.append(change.second - 2 * _DATE_ERROR)

    def switch_stream_off(self):
        """Half of the time, someone other than the backup switches it on again."""
        self._world.log("the stream is switched off")
        self._retire_stream()
        for _ in range(self._chance.choice([0, 3])):
            self.write()
        if self._chance.random() < 0.5:
            self._world.clock.call_later(self._chance.uniform(0.1, 20), self._switch_stream_on)

    def recreate(self):
        self._world.log("the table is deleted and created again")
        self._retire_stream()
        for key, item in self.table.items.items():
            self.changes.append(Change(self._earliest, key, item, None, self._earliest))
        self._create(self._chance.choice([None, _BOTH_IMAGES]))

    def rewound(self, at, until):
        """Return, for each key, the items that it may have after a rewind of these seconds."""
        allowed, of_this_stream = {}, [c for c in self.changes if c.earliest == self._earliest]
        for key in {change.key for change in self.changes}:
            changes = [change for change in of_this_stream if change.key == key]
            within = [change for change in changes if at < change.second <= until]
            allowed[key] = [self.table.items.get(key)]
            if within and all(change.second <= until for change in changes):
                # A last write whose date falls before the range may or may not be a conflict.
                doubtful = [] if within[-1] is changes[-1] else allowed[key]
                allowed[key] = [within[0].old, *doubtful]
        return allowed

    def _create(self, view):
        self.table = create_table(self._world, "shop", self.keys, stream_view=view)
        for number in self._numbers:
            self.write(number, deletes=0.25 if number else 0)

    def _unrecorded_date(self):
        return int(self._world.clock.time()) + _DATE_ERROR

    def _retire_stream(self):
        self._earliest = self._unrecorded_date()
        if stream := self.table.stream:
            stream.disable()
            self._world.service.retired_streams[stream.arn], self.table.stream = stream, None

    def _switch_stream_on(self):
        if self.table.stream is None and self.table.status == "ACTIVE":
            wanted = {"StreamEnabled": True, "StreamViewType": _BOTH_IMAGES}
            self.table.update({"StreamSpecification": wanted})

    def _disturbed_stream(self):
        faults, stream = self._world.faults, self.table.stream
        if stream:
            stream.lists_parents_first = "child-before-parent" not in faults
            stream.most_delay = 10 if "late-records" in faults else 0
            stream.most_date_error = _DATE_ERROR
            stream.empty_pages_after_a_pause = 20 if "many-empty-pages" in faults else 0
        return stream

    def _write_later(self):
        def write():
            if self._is_writing:
                # A burst changes one item several times within the error of the dates.
                number = self._chance.choice(self._numbers)
                for _ in range(self._chance.choice([1, 1, 1, 3])):
                    self.write(number)
            self._write_later()

        self._world.clock.call_later(self._chance.expovariate(1 / self._pause), write)

    def _reshard_later(self):
        chance, faults = self._chance, self._world.faults

        def reshard():
            if self._is_writing and (stream := self._disturbed_stream()):
                # Nothing shows that a listed child has a sibling, so that must come within the
                # settle time. Children that are listed together may take longer.
                listed_after = [chance.choice([0, 2, 2, 60])] * chance.choice([1, 1, 2])
                if "uneven-children" in faults and listed_after[0] < 60:
                    listed_after[1:] = [s + chance.uniform(1, 15) for s in listed_after[1:]]
                self._world.log(f"a shard closes, and its children come after {listed_after} s")
                stream.reshard(listed_after)
            self._reshard_later()

        if "shard-splits" in faults:
            self._world.clock.call_later(chance.uniform(0, 150), reshard)
