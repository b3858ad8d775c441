"""Edits that find their items by a list, an index or a pattern, and reading a stream's changes."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from dynaferry.base.options import Period, Read, Shape, Write
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from simulation.checks import check_counts, check_equal, require
from simulation.data import Keys, create_table, put
from simulation.dynamodb.values import stored_item
from simulation.orders import Orders
from simulation.scenarios import common
from simulation.scenarios.update import OPEN, RAISE, Edit, is_open, run_edit
from simulation.world import CONNECTION

_LATEST_RECORD_SECONDS = 60
_DELETE = Edit(
    model=lambda item: None if is_open(item) else item,
    shape=Shape(where=OPEN),
    write=Write(mode="delete"),
)


def edit_listed_items(world):
    orders, chance, scans = Orders(world), world.chance, []
    names = chance.choice([["id"], list(orders.keys.types)])

    def entry_of(item):
        return [next(iter(item[name].values())) for name in names]

    numbers = [*chance.choices(orders.numbers, k=chance.choice([1, 5, 30])), 999]
    entries = [entry_of(orders.keys.item(number)) for number in numbers]
    lines = (json.dumps(dict(zip(names, entry, strict=True))) for entry in entries)
    Path("list.jsonl").write_text("\n".join(lines))
    world.observers.append(lambda operation, *_: operation == "Scan" and scans.append(operation))
    whole = chance.choice([RAISE, _DELETE])
    subject = f"({', '.join(names)})" if names[1:] else "id"
    edit = replace(
        whole,
        model=lambda item: whole.model(item) if entry_of(item) in entries else item,
        shape=Shape(where=f"{subject} IN @list.jsonl AND {OPEN}"),
        read=Read(),
    )

    summary = run_edit(world, orders, edit)

    require(not scans, "Harmless", "the job scans the table")
    if summary:
        missing = summary.first_values_not_found
        require(entries[-1] in missing, "Accounted for", "a value that no item has is not named")
        for key in orders.events:
            is_named = entry_of(orders.table.key_item(key)) in missing
            was_edited = orders.writes_by("job", key)
            require(not (is_named and was_edited), "Accounted for", f"{key} is said not to match")


def edit_through_an_index(world):
    """Raising a price moves its item ahead in the index, and so does the application."""
    orders = Orders(world, by_status=True)
    # The first items must have reached the index.
    world.clock.sleep(10)
    edit = world.chance.choice([RAISE, RAISE, _DELETE])

    run_edit(world, orders, replace(edit, read=Read(index="by-status")))


def add_to_many_tables(world):
    keys = Keys(world.chance)
    tables = [create_table(world, f"prod-{name}", keys) for name in "abc"]
    for table in tables:
        for number in range(world.chance.choice([1, 8, 20])):
            put(table, keys.item(number) | {"n": {"N": "0"}})
    write = Write(update_expression="ADD n 1")

    summary = world.complete(
        JobSpec(command="update", source="ddb://prod-*", target="ddb://prod-*", write=write)
    )

    for table in tables:
        rejects = Path().glob(f"{table.name}*.rejects.jsonl")
        lines = [json.loads(line) for path in rejects for line in path.read_bytes().splitlines()]
        require(all("in doubt" in line["reason"] for line in lines), "Exact", "needless rejects")
        totals = [item["n"]["N"] for item in table.items.values()]
        require(set(totals) <= {"0", "1"}, "Exact", f"an addition to {table.name} was repeated")
        require(totals.count("0") <= len(lines), "Exact", "an addition was lost")
    check_counts(summary, read=sum(len(table.items) for table in tables))


def read_changes(world):
    table, keys, writer = common.draw_source(world, stream_view="NEW_AND_OLD_IMAGES")
    made, given = {}, {}

    def record(key, old, new):
        if old != new:
            made.setdefault(key, []).append(new)

    table.watchers.append(record)
    # The changes that filled the table are before the period, and later ones are after it.
    world.clock.sleep(5)
    since = world.clock.time()
    writer.start()
    while writer.running:
        world.clock.sleep(1)
    table.watchers.remove(record)
    until = world.clock.time()
    world.clock.sleep(_LATEST_RECORD_SECONDS)
    writer.start()

    def receive(records):
        for change in (json.loads(record)["dynamodb"] for record in records):
            new = change.get("NewImage")
            given.setdefault(keys.of(stored_item(change["Keys"])), []).append(
                new and stored_item(new)
            )

    async def command(process):
        given.clear()
        period = Period(since=shown_time(since), until=shown_time(until))
        spec = JobSpec(command="changes", source="source", target="", period=period)
        receiver = SimpleNamespace(receive=receive)
        return await process.run_job(replace(spec, connection=CONNECTION, receiver=receiver))

    world.repeat(command, alone=True)

    check_equal(given, made, "Ordered", "each item's changes")
