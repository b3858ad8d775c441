"""`delete`, and `--max-deletes` for every job."""

import json
import os
import pty
import subprocess

import pytest

import dynaferry
from dynaferry import Job, Reporter, Shape
from support.application import before_first
from support.command import PROGRAM, eventually, job_status, rows_csv
from support.db import item, numbered

FILTER = ("--filter-expression", "(n < :n)", "--expression-attribute-values", '{":n": {"N": "2"}}')


@pytest.mark.parametrize("condition", [("--where", "n < 2"), FILTER])
@pytest.mark.parametrize("command", ["delete", "copy"])
@pytest.mark.parametrize("db", ["ministack", "dynalite"], indirect=True)
def test_an_item_that_has_stopped_matching_stays(cli, db, proxy, command, condition):
    table = db.create(items=numbered(3))
    before_first(proxy, "DeleteItem", table, "k1", item("k1", n=5))
    ends = [table] if command == "delete" else [table, table, "--mode", "delete"]
    assert cli(command, *ends, *condition, "--json").counts("deleted") == (1,)
    table.holds(item("k1", n=5), item("k2", n=2))


def test_deleting_everything_takes_all(cli, db):
    table = db.create(items=numbered(3))
    cli("delete", table.name, status=2).says("--where", "--all")
    cli("copy", table, table, "--mode", "delete", status=2).says(f"delete {table.name}", "--all")
    cli("delete", table.name, "--all", "--where", "n = 1", status=2)
    cli("delete", table.name, "--where", "", status=2)
    assert len(table.items()) == 3
    cli("delete", table.name, "--all").says("3 deleted")
    table.holds()


@pytest.mark.parametrize(
    ("options", "answer", "left"), [((), b"\n", 2), ((), b"y\n", 1), (("--yes",), b"", 1)]
)
def test_on_a_terminal_it_asks_first(db, options, answer, left):
    table = db.create(items=numbered(2))
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [PROGRAM, "delete", table.name, "--where", "n = 0", *options]
    status = subprocess.run(command, stdin=theirs, stderr=theirs, timeout=60).returncode
    shown = " ".join(os.read(ours, 1 << 16).decode().split())
    os.close(ours)
    os.close(theirs)
    asked = f"{table.name}, in us-east-1, account 000000000000, where n = 0? [y/N]" in shown
    assert (status, asked, len(table.items())) == (2 * (left == 2), not options, left)


def test_the_progress_says_what_is_being_done(db):
    class Phases(Reporter):
        seen = set()

        def progress(self, progress):
            self.seen.add(progress.phase)

    table = db.create(items=numbered(2))
    dynaferry.delete(table.name, shape=Shape(where="n = 0"), reporter=Phases())
    assert Phases.seen == {"Deleting"}


def test_a_dry_run_counts_deletes_that_the_first_page_lacks(cli, db):
    table = db.create(items=numbered(1600))
    late = sorted(int(one["n"]["N"]) for one in table.items()[-3:])
    where = f"n IN {json.dumps(late)}"
    result = cli("delete", table, "--where", where, "--dry-run", "--json").says("delete id=")
    assert result.counts("read", "deleted") == (1600, 3)
    assert len(table.items()) == 1600


@pytest.mark.parametrize(("too_low", "enough"), [("3", "4"), ("39%", "40%")])
@pytest.mark.parametrize("job", ["delete", "copy"])
def test_max_deletes_refuses_before_anything_is_deleted(cli, db, job, too_low, enough):
    table = db.create(items=numbered(10))
    command = {
        "delete": ("delete", table, "--where", "id IN ('k0', 'k1', 'k2', 'k3')"),
        "copy": ("copy", rows_csv(4), table, "--mode", "delete"),
    }[job]
    cli(*command, "--max-deletes", too_low, status=2).says("would delete 4")
    assert len(table.items()) == 10
    cli(*command, "--max-deletes", enough)
    assert len(table.items()) == 6


def test_max_deletes_stops_a_job_that_finds_more_than_it_counted(cli, db, proxy):
    table = db.create(items=numbered(3))
    scans = []

    def add_after_the_count(call):
        scans.append(call.json.get("Segment"))
        if scans.count(0) == 2 and scans[-1] == 0:
            table.put(item("late", n=0))

    proxy.on("Scan", add_after_the_count)
    options = "--where", "n < 9", "--segments", 1, "--max-deletes", 3
    cli("delete", table, *options, status=2).says("--max-deletes")
    assert len(table.items()) == 4


def test_max_deletes_stops_a_sync(cli, db):
    source, target = db.create(items=numbered(4), stream="NEW_AND_OLD_IMAGES"), db.create()
    running = cli.start("sync", source, target, "--max-deletes", "25%")
    eventually(lambda: job_status().get("phase") == "Following")
    for key in ("k0", "k1"):
        source.call("DeleteItem", Key=item(key))
    running.wait(3).says("--max-deletes")
    assert len(target.items()) >= 3


@pytest.mark.parametrize(
    "where",
    [
        "status <> KEEP",
        "stauts <> 'KEEP'",
        "state <> 'KEEP'",
        "NOT (n = 7 OR hold IS NOT MISSING)",
        "n <> '1'",
        "NOT contains(n, '1')",
        "NOT contains(status, 7)",
        "size(n) <> 1",
    ],
)
@pytest.mark.parametrize("resume", [False, True])
def test_a_slip_that_makes_every_item_match_is_refused(db, where, resume):
    table = db.create(items=numbered(2, status="KEEP"))
    with pytest.raises(dynaferry.RefusedError, match="--where"):
        dynaferry.delete(table.name, shape=Shape(where=where), job=Job(resume=resume))
    assert len(table.items()) == 2
    assert dynaferry.delete(table.name, shape=Shape(where='"hold" IS MISSING')).deleted == 2


@pytest.mark.parametrize("limit", [("--limit", 25), ("--max-deletes", 40)])
def test_a_limit_holds_across_a_kill(cli, db, proxy, limit):
    table = db.create(items=numbered(40))
    gate = proxy.gate("DeleteItem", lambda call: call.number > 20)
    running = cli.start("delete", table, "--all", *limit)
    gate.wait()
    eventually(lambda: len(table.items()) == 20)
    running.kill()
    proxy.heal()
    if "--limit" in limit:
        cli("delete", table, "--all", *limit, "--resume")
        assert len(table.items()) == 15
        return
    table.put(item("new"))
    cli("delete", table, "--all", *limit, "--resume", status=3).says("--max-deletes")
    table.call("DeleteItem", Key=item("new"))
    cli("delete", table, "--all", *limit, "--resume")
    table.holds()
