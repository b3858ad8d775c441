"""A job with an undo log, finished or not, and then its undo. The application writes throughout."""

from dataclasses import replace
from pathlib import Path

from dynaferry.base.options import Check, Job, Write
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, require
from simulation.files import write_input
from simulation.orders import APPLICATION, Orders
from simulation.scenarios.delete import draw_delete
from simulation.scenarios.update import UPDATES

_LOG = "job.undo"


def undo_a_job(world):
    chance = world.chance
    orders = Orders(world, unique=True)
    spec = chance.choice([_update, _delete, _copy, _copy, _repair])(chance, orders)
    spec = replace(spec, job=replace(spec.job, undo_log=_LOG))
    orders.application.start()
    # A repair has nothing to resume.
    if spec.command == "verify" or chance.random() < 0.4:
        world.abandon(spec, after_writes=chance.choice([1, 3, 10, 30]))
    else:
        world.complete(spec, has_output=lambda: _has_entries() or orders.rejects("edit"))
    if not _has_entries():
        for key in orders.events:
            require(not orders.writes_by("job", key), "Resumable", f"{key} is in no log")
        return

    before_undo = {key: len(events) for key, events in orders.events.items()}
    _attribute_writes_to_undo(world, orders)
    if not orders.application.running:
        orders.application.start()
    summary = world.complete(
        JobSpec(command="undo", source=_LOG, target=_LOG, job=Job(rejects="undo.rejects.jsonl"))
    )

    conflicts = orders.rejects("undo")
    deletes = spec.write.mode == "delete" or spec.check.delete_extra
    for key in orders.events:
        item = orders.table.items.get(key)
        allowed = _allowed(orders, key, key in conflicts, deletes, world.may_have_resent)
        require(item in allowed, "Exact or Harmless", f"{key} is {item}, not one of {allowed}")
        _check_conflict(orders, key, key in conflicts, before_undo.get(key, 0))
    check_counts(summary, rejected=len(conflicts), ok=not conflicts)


def _attribute_writes_to_undo(world, orders):
    """From its first read of the items. Until then, a write is a late one of the job's."""

    def observe(operation, request, reply):
        if operation == "BatchGetItem" and world.process is not job:
            orders.author = "undo"

    job = world.process
    world.observers.append(observe)


def _has_entries():
    return Path(_LOG).exists() and Path(_LOG).read_bytes().count(b"\n") > 1


def _allowed(orders, key, is_conflict, deletes, lost_replies):
    """The item as the application last left it, and what the protocol's limits add to that."""
    events = orders.events[key]
    places = [place for place, event in enumerate(events) if event.author == APPLICATION]
    left = [orders.first.get(key), *(events[place].new for place in places)]
    if not places:
        return left
    last, later = events[places[-1]], events[places[-1] + 1 :]
    if last.new is None:
        # A delete that equals the job's own is invisible.
        invisible = deletes and (lost_replies or orders.writes_by("job", key))
        return left if invisible else [None]
    if last.old is None or last.new != last.old | {"hold": last.new.get("hold")}:
        return [last.new]

    # No condition sees a new attribute. An update keeps it, and a delete takes it.
    allowed = [last.new]
    if is_conflict:
        allowed += [event.new for event in later if event.author == "job"]
    if lost_replies and any(event.new is None for event in later):
        allowed += [last.old, *left[:-1]]
    if later and later[0].author == "undo":
        allowed += [item | {"hold": last.new["hold"]} for item in left[:-1] if item]
    return allowed


def _check_conflict(orders, key, is_conflict, before_undo):
    events = orders.events[key]
    if is_conflict:
        require(orders.writes_by(APPLICATION, key), "Accounted for", f"{key} is no conflict")
        return
    writes = orders.writes_by("job", key)
    # Unless the application's write came too late for the undo to see, or was invisible.
    settled = all(event.author != APPLICATION for event in events[before_undo:])
    deleted = any(event.new is None for event in orders.writes_by(APPLICATION, key))
    if writes and settled and not deleted:
        item, original = orders.table.items.get(key), writes[0].old
        require(
            _without_hold(item) == _without_hold(original),
            "Accounted for",
            f"{key} is {item} and was {original}, but is not listed as a conflict",
        )


def _without_hold(item):
    return item and {name: value for name, value in item.items() if name != "hold"}


def _update(chance, orders):
    return chance.choice(UPDATES).spec(chance)


def _delete(chance, orders):
    return draw_delete(chance, orders.keys).spec(chance)


def _copy(chance, orders):
    modes = [Write(mode=mode) for mode in ("replace", "insert", "merge", "delete")]
    write = chance.choice(
        [
            *modes,
            Write(newer_by="price"),
            Write(update_expression="ADD price :price SET note = :note"),
        ]
    )
    numbers = chance.choices(orders.numbers, k=chance.choice([5, 30]))
    path = _write_orders(chance, orders, numbers)
    return JobSpec(command="copy", source=path, target="ddb://orders", write=write)


def _repair(chance, orders):
    path = _write_orders(chance, orders, orders.numbers[1:])
    check = Check(repair=True, delete_extra=chance.random() < 0.5)
    return JobSpec(command="verify", source=path, target="ddb://orders", check=check)


def _write_orders(chance, orders, numbers):
    records = [orders.draw(chance, orders.keys.item(number)) for number in numbers]
    return write_input(chance, "dynamodb-json", records)[0]
