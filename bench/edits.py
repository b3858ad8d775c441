"""Conditional writes, beside the same job on a server that denies statements, and a script."""

from functools import partial
from pathlib import Path

from bench import data
from bench.running import PEERS, compare, flat, measure, ours, report, script
from support.continuous import MadeUpBackup, at

ITEMS = 100_000
_PYDYNOX = PEERS / "python", Path(__file__).with_name("pydynox_scripts.py")
_UPDATE = ours("update", "orders", "--set", "label={status}#{created}")
_COPY = ours("copy", "ddb://orders", "ddb://orders-copy")


def bad_deploy(folder, count):
    """Make a continuous backup, as a table on loopback gets no statements if it has a stream."""
    path = folder / f"deploy-{count}"
    if not path.exists():
        backup = MadeUpBackup(path, "orders", "orders", key=(("pk", "S"), ("sk", "S")))
        for start in range(0, count, 1000):
            orders = map(data.served_order, range(start, min(count, start + 1000)))
            changes = ((5, order | {"status": {"S": "NEW"}}, order) for order in orders)
            backup.segment(*changes, horizon=4)
        backup.segment(horizon=9)
    return f"{path}/"


def _jobs(folder, count):
    """Give each job's command, server settings, script, and goal beside single writes."""
    rows, log = data.orders_csv(folder, count), folder / f"orders-{count}.undo"
    if not log.exists():
        measure([*_COPY, "--undo-log", log], folder, count, items=count, damaged=True)
    insert = ours("copy", rows, "ddb://orders", "--type=total:N", "--mode=insert")
    merge, newer = [*_COPY, "--mode=merge"], "--newer-by=created"
    rewind = ours("rewind", "orders", bad_deploy(folder, count), "--at", at(1), "--until", at(9))
    repair = ours("verify", "ddb://orders", "ddb://orders-copy", "--repair")
    return {
        "update --set": (_UPDATE, {}, ["update"], 4),
        "--mode insert": (insert, {}, ["insert_csv", rows], None),
        "merge": (merge, {}, ["merge"], 3),
        "merge with --newer-by": ([*merge, newer], {}, ["merge", "created"], 3),
        "--newer-by": ([*_COPY, newer], {}, ["put_newer", "created"], 3),
        "undo": (ours("undo", log), {}, None, 3),
        "rewind": (rewind, {}, None, 3),
        "verify --repair": (repair, {"damaged": True}, None, 3),
    }


def edits(folder):
    """100,000 nested orders, each written under a condition"""

    def run(command, count=ITEMS, **server):
        return measure(command, folder, count, items=count, **server)

    runs = {}
    for what, (command, server, peer, goal) in _jobs(folder, ITEMS).items():
        our = runs[what] = run(command, **server)
        beside = partial(_beside, what, our)
        beside("single writes", run(command, statements=False, **server), goal)
        if peer:
            beside("pydynox", run([*_PYDYNOX, *peer]), 10 if what == "--mode insert" else None)
    update = runs["update --set"]
    report("update --set, on one core", ITEMS / update.cpu, " items a second", 30_000)
    flat("update --set", update, run(_UPDATE, 10 * ITEMS))
    logged = [*_UPDATE, "--undo-log", "label.undo"]
    flat("with an undo log", run(logged), run(logged, 10 * ITEMS))

    # The boto3 script would take minutes for as many items.
    run = partial(run, count=ITEMS // 2)
    their = run(script("update_table", "source"))
    backfill = ours("update", "source", "--set", "gsi1pk=CITY#{city}")
    compare("update --set of 50,000 flatter items, beside boto3", run(backfill), their, 5)
    adding = ours("update", "source", "--update-expression", "ADD n 1")
    compare("arithmetic, exactly once, beside the same script", run(adding), their)


def _beside(what, our, other, their, goal):
    compare(f"{what}, beside {other}", our, their, goal)
    report(f"{what}, beside {other}, by the clock", their.seconds / our.seconds, "x sooner")
