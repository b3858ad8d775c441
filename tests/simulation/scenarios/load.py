"""Files into a table, in every mode, with repeated keys and bad records."""

from dataclasses import dataclass, field

from dynaferry.base.options import Job, Pace, Shape, Write
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_counts, check_equal, check_items, read_rejects
from simulation.data import Keys, draw_attributes, draw_size, put
from simulation.dynamodb.values import stored_item
from simulation.files import FORMATS, write_input
from simulation.scenarios.common import OWN_NUMBERS, draw_target


@dataclass
class Model:
    """What applying the records one by one gives."""

    items: dict
    applied: int = 0
    skipped: int = 0
    rejected: list = field(default_factory=list)

    def apply(self, key, item, write):
        old = self.items.get(key)
        exists = write.mode == "insert" and old
        is_stale = write.newer_by and old and _version(old) >= _version(item)
        if exists or is_stale:
            self.skipped += 1
            return
        self.applied += 1
        if write.mode == "delete":
            self.items.pop(key, None)
        elif write.mode == "merge":
            self.items[key] = (old or {}) | item
        else:
            self.items[key] = item


def _version(item):
    return int(item["version"]["N"])


def _is_refused(item):
    return "refused" in item


def load(world, raised=None):
    chance = world.chance
    keys, format = Keys(chance), chance.choice(list(FORMATS))
    mode = chance.choice(["replace", "replace", "insert", "merge", "delete"])
    newer_by = "version" if mode in ("replace", "merge") and chance.random() < 0.3 else None
    create = raised is None and mode != "delete" and chance.random() < 0.15
    write = Write(mode=mode, newer_by=newer_by, batch_size=chance.choice([2, 5, 25]))
    distinct = chance.choice([3, 20, 200])
    records = _draw_records(chance, keys, format, distinct)
    refusals = mode in ("replace", "merge") and not newer_by and not create
    refusals = refusals and "refused-items" in world.faults
    if refusals:
        _add_refusals(chance, keys, records)
    limit = chance.choice([None, None, None, chance.randint(1, len(records))])
    path, places = write_input(chance, format, records)

    model, application, pace = Model({}), None, Pace()
    if create:
        names = [f"{name}:{kind}" for name, kind in keys.types.items()]
        given = dict(zip(("key", "sort_key"), names, strict=False))
        write = Write(**vars(write) | given | {"create": True})
    else:
        table, pace = draw_target(world, keys, raised)
        table.refuses = _is_refused
        for number in chance.sample(range(20), 8):
            put(table, keys.item(number) | draw_attributes(chance) | {"version": {"N": "9"}})
        model.items = dict(table.items)
        application = Application(world, table, keys, OWN_NUMBERS).start()

    read = through = 0
    for record, place in zip(records, places, strict=True):
        if through == limit:
            break
        read += 1
        through += "id" in record
        if "id" not in record or _is_refused(record):
            model.rejected.append(place)
        else:
            item = stored_item(record)
            model.apply(keys.of(item), item, write)

    summary = world.complete(
        JobSpec(
            command="copy",
            source=path,
            target="ddb://target",
            shape=Shape(limit=limit, types={"version": "N"} if format == "csv" else {}),
            write=write,
            pace=pace,
            job=Job(rejects=chance.choice([None, "bad.rejects.jsonl"])),
        )
    )

    own_items = application.written_items() if application else {}
    check_items(world.service.tables["target"].items, model.items | own_items)
    check_equal(list(read_rejects()), model.rejected, "Accounted for", "the rejects")
    check_counts(summary, read=read, rejected=len(model.rejected))
    # A conditional write that is sent again is held back by its own first copy.
    if not (world.may_have_resent and (mode == "insert" or newer_by)):
        applied = {"deleted" if mode == "delete" else "written": model.applied}
        check_counts(summary, skipped=model.skipped, **applied)


def _draw_records(chance, keys, format, distinct):
    count = draw_size(chance)
    bad_share = chance.choice([0, 0.1])
    records = []
    for index in range(count):
        key = keys.item(chance.randrange(distinct))
        for value in key.values():
            if "N" in value:
                value["N"] += chance.choice(["", "", ".0"])
        attributes = draw_attributes(chance, FORMATS[format])
        if format == "csv":
            # An empty cell is no attribute.
            attributes = {name: value for name, value in attributes.items() if value["S"]}
        record = key | {"version": {"N": str(chance.randrange(20))}} | attributes
        # A file whose first records are all bad is refused.
        starts_a_file = index in (0, count // 3, 2 * count // 3)
        if not starts_a_file and chance.random() < bad_share:
            del record["id"]
        records.append(record)
    return records


def _add_refusals(chance, keys, records):
    """Only to a key's last record: an earlier one may be overtaken, and then is never sent."""
    last = {keys.of(stored_item(record)): record for record in records if "id" in record}
    for record in last.values():
        if chance.random() < 0.3:
            record["refused"] = {"S": "yes"}
