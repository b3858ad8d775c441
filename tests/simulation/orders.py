"""A table of orders, an application that keeps changing them, and a record of every write."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

from simulation.application import Application
from simulation.data import Keys, create_table, draw_value, put
from simulation.dynamodb.values import stored_item

APPLICATION = "application"
_STATUSES = ["OPEN", "OPEN", "OPEN", "DONE"]


@dataclass(frozen=True)
class Event:
    """One write that the table applied. `None` is no item."""

    author: str
    old: dict | None
    new: dict | None


class Orders:
    """With `unique`, the application never makes an item that there has been before."""

    def __init__(self, world, keys=None, unique=False, by_status=False):
        chance = world.chance
        self.keys = keys or Keys(chance)
        self.table = create_table(world, "orders", self.keys, by_status=by_status)
        self._serials = itertools.count()
        size = chance.choice([4, 8, 25])
        # The first writes go singly if the probe before them meets a fault.
        size += 20 * ("early-statements" in world.faults)
        self.numbers = range(size + 3)
        for number in range(size):
            put(self.table, self.draw(chance, self.keys.item(number)))
        self.first = dict(self.table.items)
        self.events = {key: [] for key in self.first}
        # Whose the writes are that the table gets now.
        self.author = "job"
        self.table.watchers.append(self._record)
        self.application = _Shop(world, self, unique)

    def draw(self, chance, key_item):
        return key_item | {
            "status": {"S": chance.choice(_STATUSES)},
            "price": {"N": str(chance.randint(1, 2))},
            "note": self.new_text(),
            "addr": self.new_text(),
            "legacy": draw_value(chance),
        }

    def new_text(self):
        return {"S": f"text {next(self._serials)}"}

    def writes_by(self, author, key):
        return [event for event in self.events.get(key, []) if event.author == author]

    def rejects(self, name):
        """The reason for each reject in the files of this name, by key."""
        paths = Path().glob(f"{name}*.rejects.jsonl")
        rejects = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
        return {self.keys.of(stored_item(one["record"])): one["reason"] for one in rejects}

    def _record(self, key, old, new):
        self.events.setdefault(key, []).append(Event(self.author, old, new))


class _Shop(Application):
    """Changes the very attributes that the jobs read and write."""

    def __init__(self, world, orders, unique):
        super().__init__(world, orders.table, orders.keys, orders.numbers)
        self._orders, self._unique = orders, unique

    def _put(self, key, key_item):
        self._call("PutItem", Item=self._orders.draw(self._chance, key_item))
        return self._table.items[key]

    def _update(self, key, key_item):
        item = self._table.items.get(key)
        if item is None:
            return self._put(key, key_item)
        changes = {"note": self._orders.new_text()}
        if "hold" not in item:
            changes["hold"] = self._orders.new_text()
        if not self._unique:
            # From few values, so that it often changes back what a job has changed.
            drawn = self._orders.draw(self._chance, {})
            changes |= {name: drawn[name] for name in ("status", "price", "addr")}
        name = self._chance.choice(list(changes))
        self._call(
            "UpdateItem",
            Key=key_item,
            UpdateExpression="SET #name = :value",
            ExpressionAttributeNames={"#name": name},
            ExpressionAttributeValues={":value": changes[name]},
        )
        return self._table.items[key]

    def _call(self, operation, **request):
        author, self._orders.author = self._orders.author, APPLICATION
        super()._call(operation, **request)
        self._orders.author = author
