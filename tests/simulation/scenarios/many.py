"""Jobs of many tables: additions that must be applied exactly once, and nightly backups."""

import json
from pathlib import Path

from dynaferry.base.options import Format, Shape, Write
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, check_equal, check_items, require
from simulation.data import Keys, create_table, put


def _draw_tables(world, keys):
    tables = {name: create_table(world, f"prod-{name}", keys) for name in "abc"}
    for table in tables.values():
        for number in range(world.chance.choice([1, 8, 20])):
            put(table, keys.item(number) | {"amount": {"N": "1"}, "who": {"S": f"user {number}"}})
    return tables


def add_up_many_tables(world):
    keys = Keys(world.chance)
    sources = _draw_tables(world, keys)
    targets = {name: create_table(world, f"sums-{name}", keys) for name in sources}
    write = Write(update_expression="add #total :amount", batch_size=world.chance.choice([4, 25]))

    summary = world.complete(
        JobSpec(command="copy", source="ddb://prod-*", target="ddb://sums-*", write=write)
    )

    for name, source in sources.items():
        rejects = Path().glob(f"sums-{name}*.rejects.jsonl")
        lines = [json.loads(line) for path in rejects for line in path.read_bytes().splitlines()]
        require(all("in doubt" in line["reason"] for line in lines), "Exact", "needless rejects")
        totals = [item["total"]["N"] for item in targets[name].items.values()]
        require(set(totals) <= {"1"}, "Exact", f"an addition to sums-{name} was repeated")
        require(len(totals) + len(lines) >= len(source.items), "Exact", "an addition was lost")
    check_counts(summary, read=sum(len(source.items) for source in sources.values()))


def back_up_and_restore_many(world):
    keys = Keys(world.chance)
    sources = _draw_tables(world, keys)
    masks = world.chance.choice([(), ("who",)])

    def backups():
        summaries = Path("nightly").rglob("manifest-summary.json")
        return {path: json.loads(path.read_bytes())["tableArn"] for path in summaries}

    def each_table_has_a_backup():
        check_equal(len({*backups().values()}), len(sources), "Harmless", "tables with a backup")

    spec = JobSpec(
        command="copy",
        source="ddb://prod-*",
        target="nightly/",
        format=Format(keep=1),
        shape=Shape(mask=masks),
    )
    world.complete(spec, backups)
    first_night = backups()
    result = world.complete(spec, lambda: backups() != first_night, each_table_has_a_backup)
    each_table_has_a_backup()
    # A job that is interrupted once its backups are whole leaves the removal to the next night's.
    older = backups().keys() & first_night
    require(result is None or not older, "Resumable", "--keep 1 left an older backup")

    restore = Write(create=True, batch_size=world.chance.choice([2, 25]))
    summary = world.complete(
        JobSpec(command="copy", source="nightly/", target="ddb://new-*", write=restore)
    )

    check_counts(summary, ok=True)
    masks_by_key = {}
    for name, source in sources.items():
        restored = world.service.tables[f"new-prod-{name}"].items
        for key, item in restored.items() if masks else ():
            require(item["who"] != source.items[key]["who"], "Exact", "a value is not masked")
            masks_by_key.setdefault(key, {"who": item["who"]})
        check_items(restored, {k: v | masks_by_key.get(k, {}) for k, v in source.items.items()})
