"""A bad deploy changes items, and a rewind puts them back while the application writes on."""

import itertools
import json
from dataclasses import dataclass, replace
from pathlib import Path

from dynaferry.base.options import Job, Rewind, Shape
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from simulation.checks import check_counts, check_equal, require
from simulation.data import Keys, create_table, draw_attributes
from simulation.dynamodb.service import WRITES
from simulation.dynamodb.values import stored_item
from simulation.scenarios.sync import _disturb_stream
from simulation.world import CONNECTION

_TENANTS = ("acme", "other")


@dataclass(frozen=True)
class Write:
    time: float
    by_application: bool
    old: dict | None
    new: dict | None


class Shop:
    """A table, each write that it has had, and an application that gives each item a version."""

    def __init__(self, world):
        self._world, self._chance, self.keys = world, world.chance, Keys(world.chance)
        self.table = create_table(world, "shop", self.keys, stream_view="NEW_AND_OLD_IMAGES")
        self.numbers = range(world.chance.choice([3, 12, 40]))
        self.writes = {}
        self._versions, self._is_writing = itertools.count(), False
        self.table.watchers.append(self._record)

    def write(self, number, deletes=0.25):
        key = self.keys.item(number)
        marks = {"tenant": {"S": self._chance.choice(_TENANTS)}}
        marks["version"] = {"N": str(next(self._versions))}
        is_delete = self._chance.random() < deletes
        self.store(key, None if is_delete else draw_attributes(self._chance) | key | marks)

    def write_and_change_back(self, number):
        key = self.keys.item(number)
        item = self.table.items.get(self.keys.of(key))
        self.write(number, deletes=0)
        self.store(key, item)

    def store(self, key, item):
        operation, request = ("PutItem", {"Item": item}) if item else ("DeleteItem", {"Key": key})
        self._is_writing = True
        self._world.service.call(operation, {"TableName": "shop", **request})
        self._is_writing = False

    def write_for_a_while(self, count, write):
        for _ in range(count):
            self._world.clock.sleep(self._chance.uniform(0, 0.3))
            write(self._chance.choice(self.numbers))

    def write_later(self, count, within):
        for number in self._chance.choices(self.numbers, k=count):
            seconds = self._chance.uniform(0, within)
            self._world.clock.call_later(seconds, lambda number=number: self.write(number))

    def end_second(self):
        """Return the present second, once it is over."""
        second = int(self._world.clock.time())
        self._world.clock.sleep(second + 1.01 - self._world.clock.time())
        return second

    def _record(self, key, old, new):
        if old != new:
            self._world.log(f"{'the application' if self._is_writing else 'a job'} writes {key}")
            write = Write(self._world.clock.time(), self._is_writing, old, new)
            self.writes.setdefault(key, []).append(write)


def rewind_a_bad_deploy(world):
    chance, shop = world.chance, Shop(world)
    for number in shop.numbers:
        shop.write(number, deletes=0.25 if number else 0)
    at = shop.end_second()
    _disturb_stream(world, shop.table)
    shop.write_for_a_while(chance.choice([3, 15, 50]), shop.write)
    until, ends_now = shop.end_second(), chance.random() < 0.5
    if not ends_now:
        shop.write_for_a_while(chance.choice([0, 4]), shop.write)
        shop.write_for_a_while(chance.choice([0, 4]), shop.write_and_change_back)
    tenant = chance.choice([None, "acme"])
    spec = JobSpec(
        command="rewind",
        source="ddb://shop",
        target="ddb://shop",
        rewind=Rewind(at=shown_time(at), until=None if ends_now else shown_time(until)),
        shape=Shape(where=tenant and f"tenant = '{tenant}'"),
        job=Job(undo_log=chance.choice([None, "rewind.undo"])),
    )
    _write_once_the_job_does(world, shop)
    began = world.clock.time()

    summary = world.complete(spec, has_output=world.has_finished_record if ends_now else None)

    conflicts = _conflicts(shop.keys)
    for key, writes in shop.writes.items():
        within = [one for one in writes if at + 1 <= one.time < until + 1]
        pair = (within[0].old, within[-1].new) if within else (None, None)
        is_chosen = any(item and tenant in (None, item["tenant"]["S"]) for item in pair)
        later = [one for one in writes if one.by_application and one.time >= until + 1]
        if is_chosen and pair[0] != pair[1]:
            _check_rewound(key, shop.table.items.get(key), pair, later, began, key in conflicts)
        else:
            is_left = key not in conflicts and all(one.by_application for one in writes)
            require(is_left, "Harmless", f"{key} was not to be rewound")
    check_counts(summary, rejected=len(conflicts), ok=not conflicts)
    _check_retry(world, shop, spec)


def _write_once_the_job_does(world, shop):
    """The job has fixed its range by then, even if that ends at the present."""

    def observe(operation, request, reply):
        if operation in WRITES and count:
            shop.write_later(count.pop(), within=2)

    count = [world.chance.choice([0, 5, 20])]
    world.observers.append(observe)


def _check_rewound(key, item, pair, later, began, is_conflict):
    before, after = pair
    if not later:
        require(not is_conflict, "Accounted for", f"{key} is no conflict")
        check_equal(item, before, "Exact", f"the item {key}")
        return
    # No condition can see that a deleted item is created and deleted again while the job runs.
    is_invisible = later[-1].new == after and later[-1].time >= began
    is_spared = item == later[-1].new or (is_invisible and item == before)
    require(is_spared, "Harmless", f"{key} is {item}, which the application did not write")
    if later[-1].time < began and item != before:
        require(is_conflict, "Accounted for", f"{key} is left, but is not listed as a conflict")


def _check_retry(world, shop, spec):
    """The application writes again, even what the bad deploy wrote, and the command is repeated."""
    for writes in list(shop.writes.values())[:5]:
        image = writes[-1].old or writes[-1].new
        shop.store({name: image[name] for name in shop.table.key_names}, writes[-1].old)
    items = dict(shop.table.items)
    world.faults.suspended = True
    retry = replace(spec, connection=CONNECTION, job=Job(rejects="retry.jsonl", resume=True))
    world.run_once(lambda process: process.run_job(retry), alone=True)
    check_equal(shop.table.items, items, "Safe to retry", "the items after a second run")


def _conflicts(keys):
    paths = Path().glob("shop*.rejects.jsonl")
    rejects = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    return {keys.of(stored_item(one["record"])) for one in rejects}
