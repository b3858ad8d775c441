"""A file of additions to counters, each of which must be applied exactly once."""

from collections import Counter

from dynaferry.base.options import Write
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_counts, check_equal, check_items, read_rejects, require
from simulation.data import Keys, draw_size, put
from simulation.files import write_input
from simulation.scenarios.common import OWN_NUMBERS, draw_target

# A key's nth record adds _BASE**n, so a total shows how often each record was applied.
_BASE = 4
_MOST_FOR_A_KEY = 60


def add_to_counters(world):
    chance = world.chance
    keys = Keys(chance)
    table, pace = draw_target(world, keys)
    # Nothing can be added to text, so this key's records are rejects.
    spoilt = keys.item(2) | {"total": {"S": "text"}}
    put(table, spoilt)
    expected = dict(table.items)
    application = Application(world, table, keys, OWN_NUMBERS).start()
    records = _draw_records(chance, keys)
    path, places = write_input(chance, "json", records)
    write = Write(
        update_expression="add #total :amount set #latest = :amount",
        batch_size=chance.choice([1, 4, 25]),
    )

    started = world.clock.now
    summary = world.complete(
        JobSpec(command="copy", source=path, target="ddb://target", write=write, pace=pace)
    )

    rejects = read_rejects()
    in_doubt = {place for place, reason in rejects.items() if "in doubt" in reason}
    took_minutes = world.clock.now - started > 300
    require(took_minutes or not in_doubt, "Resumable", "updates are in doubt with no need")
    refused = set()
    for record, place in zip(records, places, strict=True):
        key, amount = keys.of(record), int(record["amount"]["N"])
        if key == keys.of(spoilt):
            refused.add(place)
        elif place not in in_doubt or _total(table.items.get(key)) // amount % _BASE:
            total = _total(expected.get(key)) + amount
            key_item = {name: record[name] for name in keys.types}
            expected[key] = key_item | {"total": {"N": str(total)}, "latest": record["amount"]}
    check_items(table.items, expected | application.written_items())
    check_equal(set(rejects), refused | in_doubt, "Accounted for", "the rejects")
    check_counts(summary, read=len(records), written=len(records) - len(rejects), skipped=0)


def _total(item):
    return int(item["total"]["N"]) if item else 0


def _draw_records(chance, keys):
    distinct, seen, records = chance.choice([2, 6, 50]), Counter(), []
    for index in range(draw_size(chance)):
        number = chance.randrange(distinct) if index else 0
        if seen[number] < _MOST_FOR_A_KEY:
            records.append(keys.item(number) | {"amount": {"N": str(_BASE ** seen[number])}})
            seen[number] += 1
    return records
