"""Editing a table in place, while its application writes the same items."""

from collections.abc import Callable
from dataclasses import dataclass

from dynaferry.base.options import Job, Read, Shape, Write
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, check_equal, require
from simulation.orders import Orders
from simulation.scenarios.common import draw_read

OPEN = "status = 'OPEN' AND \"hold\" IS MISSING"


@dataclass(frozen=True, kw_only=True)
class Edit:
    """A job's options, and a model of what they make of a stored item."""

    model: Callable[[dict], dict | None]
    shape: Shape
    write: Write = Write()
    only_once: bool = False
    read: Read | None = None

    def spec(self, chance):
        return JobSpec(
            command="delete" if self.write.mode == "delete" else "update",
            source="ddb://orders",
            target="ddb://orders",
            read=self.read or (Read() if self.queries else draw_read(chance)),
            shape=self.shape,
            write=self.write,
            job=Job(rejects="edit.rejects.jsonl"),
        )

    @property
    def queries(self):
        return (self.shape.where or "").startswith("id ")

    def changes(self, item):
        return item is not None and self.model(item) != item


def is_open(item):
    return item["status"] == {"S": "OPEN"} and "hold" not in item


def _backfilled(item):
    # A rename onto another value is a reject.
    if not is_open(item) or {"addr", "address"} <= item.keys():
        return item
    kept = {name: value for name, value in item.items() if name not in ("addr", "legacy")}
    address = item.get("addr") or item["address"]
    return kept | {"address": address, "label": {"S": f"P#{item['price']['N']}"}}


def _double(item):
    return None if "hold" in item else item | {"price": item["price"] * 2}


def _doubled(item):
    return item if "hold" in item else item | {"price": {"N": str(int(item["price"]["N"]) * 2)}}


def _raised(item):
    return item | {"price": {"N": str(int(item["price"]["N"]) + 1)}} if is_open(item) else item


def _marked(item):
    return item | {"note": {"S": item["note"]["S"] + "!"}}


_BACKFILL = Edit(
    model=_backfilled,
    shape=Shape(
        where=OPEN, set={"label": "P#{price}"}, rename={"addr": "address"}, drop=["legacy"]
    ),
)
RAISE = Edit(
    model=_raised,
    shape=Shape(where=OPEN),
    write=Write(update_expression="SET price = price + 1"),
    only_once=True,
)
UPDATES = [
    _BACKFILL,
    _BACKFILL,
    Edit(model=_doubled, shape=Shape(transform=_double), only_once=True),
    RAISE,
    Edit(model=_marked, shape=Shape(set={"note": "{note}!"}), only_once=True),
]


def update_in_place(world):
    run_edit(world, Orders(world), world.chance.choice(UPDATES))


def run_edit(world, orders, edit):
    """Run the job beside the application, check it, and return its result."""
    orders.application.start()
    started = world.clock.now

    # A job that finds nothing to change leaves only its record.
    has_output = world.has_finished_record if edit.only_once else None
    summary = world.complete(edit.spec(world.chance), has_output)

    rejects = orders.rejects("edit")
    check_edits(world, orders, edit, rejects, started)
    check_counts(summary, rejected=len(rejects))
    if not world.may_have_resent:
        edited = sum(bool(orders.writes_by("job", key)) for key in orders.events)
        check_counts(summary, **{"deleted" if edit.write.mode == "delete" else "written": edited})
    return summary


def check_edits(world, orders, edit, rejects, started):
    """Check each write of a finished job, and that it has left out no item without a reason."""
    took_minutes = world.clock.now - started > 300
    for key, events in orders.events.items():
        writes, reason = orders.writes_by("job", key), rejects.get(key, "")
        for write in writes:
            require(write.old, "Harmless", f"the job writes {key}, which had been deleted")
            check_equal(write.new, edit.model(write.old), "Harmless", f"the edit of {write.old}")
        if edit.only_once:
            require(len(writes) <= 1, "Exact", f"{key} is edited {len(writes)} times")
        versions = [orders.first.get(key), *(event.new for event in events)]
        # An item that the application moves in an index may get behind the job's position there.
        may_be_missed = edit.read and edit.read.index and len(events) > len(writes)
        if all(map(edit.changes, versions)) and not may_be_missed:
            require(writes or reason, "Exact", f"{key} always needed the edit, and never got it")
        if "in doubt" in reason:
            require(took_minutes, "Resumable", f"{key} is in doubt with no need")
        elif reason:
            raced = len(events) > len(writes)
            require(raced, "Accounted for", f"{key} is a reject with no cause: {reason}")
            require(not (writes and edit.only_once), "Accounted for", f"{key}, a reject, is edited")
