"""A table into another, which it may create and verify."""

from dataclasses import replace

from dynaferry.base.options import Pace, Write
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_counts, check_items, check_versions, require
from simulation.scenarios import common

_MOST_SEGMENTS = 4


def copy_table(world):
    chance = world.chance
    source, keys, writer = common.draw_source(world)
    create, verify = chance.random() < 0.3, chance.random() < 0.4
    pace, neighbour = Pace(), None
    if create:
        common.add_settings(source)
    else:
        target, pace = common.draw_target(world, keys)
        neighbour = Application(world, target, keys, common.OWN_NUMBERS).start()
    if not verify:
        writer.start()
    if "workers" in world.faults and not world.is_portable:
        pace = replace(pace, workers=2)
    elif not verify:
        _watch_reading_ahead(world)

    summary = world.complete(
        JobSpec(
            command="copy",
            source="ddb://source",
            target="ddb://target",
            read=common.draw_read(chance),
            write=Write(create=create, batch_size=chance.choice([2, 5, 25])),
            pace=pace,
            verify=verify,
        )
    )

    if create:
        target = common.check_creation(world, source)
    check_items(source.items, writer.items, "Harmless")
    own_items = neighbour.items if neighbour else {}
    check_versions(target.items, writer.versions | {key: [own_items[key]] for key in own_items})
    if all(len(versions) == 1 for versions in writer.versions.values()):
        check_counts(summary, read=len(source.items))
    check_counts(summary, skipped=0, rejected=0, ok=True)
    if verify and summary:
        same = summary.comparison.same
        require(same == len(source.items), "Accounted for", f"verify finds {same} items the same")


def _watch_reading_ahead(world):
    """Memory is flat only if a process holds a bounded number of items that it has yet to write."""
    # The widest window, and for each segment a page past that and one on its way.
    most = 2 * world.window + 2 * _MOST_SEGMENTS * world.batch_records
    unwritten = {}

    def observe(operation, request, reply):
        table = world.service.tables["source"]
        keys = unwritten.setdefault(world.process, set())
        if operation == "Scan" and "Segment" in request:
            keys.update(map(table.key_of, reply["Items"]))
        elif operation == "BatchWriteItem":
            for entry in request["RequestItems"]["target"]:
                keys.discard(table.key_of(entry["PutRequest"]["Item"]))
        require(len(keys) <= most, "Flat", f"{len(keys)} items are read and not yet written")

    world.observers.append(observe)
