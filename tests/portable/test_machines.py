"""Real processes that share nothing but a state on S3. Each command has a disk of its own."""

import os
import signal
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from dynaferry.connectors.dynamodb import sink
from support import embulk
from support.command import eventually, rows_csv, write
from support.db import fresh_name, item, numbered
from support.migrations import BOTH, NOW
from support.proxy import DROP


class Machines:
    def __init__(self, cli, db, tmp_path):
        self.cli, self.url = cli, f"s3://{db.bucket()}/state/"
        self._disks = (str(tmp_path / f"disk-{number}") for number in count())

    def start(self, *arguments):
        disk = {"XDG_STATE_HOME": next(self._disks), "DYNAFERRY_STATE_DIR": ""}
        return self.cli.start(
            *arguments, "--state", self.url, env=disk, main="support.short_leases"
        )

    def __call__(self, *arguments, status=0):
        return self.start(*arguments).wait(status)

    def new_checkout(self):
        os.chdir(tempfile.mkdtemp(dir=Path.cwd().parent))

    def wait_for(self, condition):
        """Wait until the listing of jobs meets the condition, and return it."""
        found = []
        eventually(lambda: found.append(self("jobs", "--json").json) or condition(found[-1]))
        return found[-1]


@pytest.fixture
def machines(cli, db, proxy, tmp_path):
    return Machines(cli, db, tmp_path)


def has_read(least):
    return lambda listing: any(job.get("read", 0) >= least for job in listing["jobs"])


def test_counters_go_on_from_a_fresh_checkout_and_then_never_run_again(machines, db, proxy):
    table = db.create()
    source = write("counts.csv", "id,n\n" + "".join(f"k{n},1\n" for n in range(60)))
    load = "copy", source, table, "--type=n:N", "--update-expression=ADD n :n", "--job-id=night"

    def apply_without_a_reply(call):
        call.forward()
        return DROP

    proxy.on("TransactWriteItems", apply_without_a_reply)
    first = machines.start(*load)
    eventually(table.items)
    machines(*load, status=2).says("already running")
    first.kill()
    proxy.heal()
    os.utime(source, (0, 0))

    machines(*load).says("Resuming")
    machines(*load).says("nothing is written now")
    table.holds(*(item(f"k{n}", n=1) for n in range(60)))


def test_a_run_that_wakes_after_a_takeover_writes_nothing_more(machines, db, proxy):
    at_first = sink._FIRST_IN_FLIGHT * sink._WAITING_FOR_COMMITS
    table = db.create(items=numbered(at_first + 20))
    update = "update", table.name, "--update-expression=ADD n 100", "--resume"
    gate = proxy.gate("TransactWriteItems")
    first = machines.start(*update)
    # A request that has passed its check cannot be held back, so let all of those arrive first.
    eventually(lambda: len(proxy.made("TransactWriteItems")) == at_first)
    first.process.send_signal(signal.SIGSTOP)
    gate.open(drop=True)
    machines(*update).says("Resuming")

    sent = len(proxy.made("TransactWriteItems"))
    first.process.send_signal(signal.SIGCONT)
    first.wait(3).says("Another run has taken over")
    assert len(proxy.made("TransactWriteItems")) == sent
    table.holds(*(item(f"k{n}", n=n + 100) for n in range(at_first + 20)))
    machines(*update, status=2).says("This job has run before")


def test_another_machine_pauses_a_job_and_restores_its_capacity_after_a_kill(machines, db, proxy):
    table = db.create(capacity=(2, 3))
    gate = proxy.gate("BatchWriteItem")
    running = machines.start("copy", rows_csv(5), table, "--raise-wcu=50")
    gate.wait()
    (job,) = machines("jobs", "--json").json["jobs"]
    machines("jobs", "pause", job["id"])
    machines.wait_for(lambda listing: listing["jobs"][0].get("paused"))
    machines("jobs", "forget", job["id"], status=2).says("is running")
    running.kill()
    proxy.heal()

    machines.wait_for(lambda listing: not listing["owed"][0]["running"])
    machines("jobs", "restore").says("is back at 3 write units")
    machines("jobs", "forget", job["id"])
    assert table.capacity() == [(2, 3)]
    assert machines("jobs", "--json").counts("jobs", "owed") == ([], [])


def test_a_migration_is_cut_over_and_rolled_back_from_other_machines(machines, db):
    old, new = db.create(items=numbered(20), stream=BOTH), db.create(stream=BOTH)
    sync = "sync", old.name, new.name
    pod = machines.start(*sync, "--reversible")
    machines.wait_for(lambda listing: any(job.get("verified") for job in listing["jobs"]))
    old.put(item("before", n=1))
    # A change counts as still arriving in the second in which it was made.
    time.sleep(1)
    machines(*sync, "--cutover", *NOW).says("Asking the running job", "safe to switch")
    pod.kill()

    new.put(item("after", n=2))
    machines(*sync, "--rollback", *NOW).says("safe to switch back")
    old.holds(*numbered(20), item("before", n=1), item("after", n=2))


def test_a_cutover_goes_on_if_the_stream_was_closed_during_the_wait_for_its_lease(
    machines, db, proxy
):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create()
    cutover = "sync", old.name, new.name, "--cutover", "--close-stream"
    closing_stream = proxy.gate("UpdateTable")
    first = machines.start(*cutover)
    closing_stream.wait()
    first.kill()

    claiming = proxy.gate("PUT")
    second = machines.start(*cutover)
    claiming.wait()
    closing_stream.open()
    eventually(lambda: not old.describe().get("StreamSpecification", {}).get("StreamEnabled"))
    claiming.open()

    second.wait(0).says("safe to switch")


@pytest.mark.parametrize("place", ["S3", "this machine"])
def test_an_output_on_s3_goes_on_and_a_local_one_starts_again(machines, db, proxy, place):
    source = db.create(items=numbered(300))
    target = f"s3://{db.bucket()}/backup/" if place == "S3" else "backup/"
    backup = "copy", source, target, "--segments=2", "--resume", "--json"
    gate = proxy.gate("Scan", lambda call: call.json.get("Segment") == 1)
    first = machines.start(*backup)
    gate.wait()
    machines.wait_for(has_read(1))
    first.process.send_signal(signal.SIGTERM)
    first.wait(None)
    proxy.heal()

    second = machines(*backup).says("Resuming" if place == "S3" else "Starting again")
    assert "takes over" not in second.err
    assert second.json["written"] == 300
    machines("verify", target, source)


def test_an_incremental_load_keeps_its_position(machines, db):
    table = db.create()
    load = "copy", "sqlite:///a.db", table, "--table=rows", "--incremental=n", "--json"
    with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE rows AS SELECT 'a' AS id, 1 AS n")
        machines(*load)
        database.execute("INSERT INTO rows VALUES ('b', 2)")
    machines(*load).says("Reading what is new since")
    table.holds(item("a", n=1), item("b", n=2))


def test_many_files_of_counters_go_on_in_a_checkout_that_lies_elsewhere(machines, db, proxy):
    stem = fresh_name()
    tables = [db.create(name=stem + name) for name in "ab"]
    load = "copy", "in/*.csv", f"ddb://{stem}*", "--type=n:N", "--update-expression=ADD n :n"

    def run(start):
        machines.new_checkout()
        for name in "ab":
            rows_csv(3, f"in/{name}.csv")
        write("same.py", "def f(item):\n    return item\n")
        return start(*load, "--transform=same.py:f", "--resume")

    proxy.on("TransactWriteItems", lambda call: call.forward() and DROP)
    first = run(machines.start)
    eventually(tables[0].items)
    first.kill()
    proxy.heal()
    run(machines)
    for table in tables:
        table.holds(*numbered(3))


def test_an_embulk_job_keeps_its_position_without_its_diff_file(machines, db):
    table, parser = db.create(), {"type": "csv", "columns": embulk.columns(id="string", n="long")}
    source = {"type": "file", "path_prefix": "in/", "parser": parser}
    out = {"mode": "upsert_with_expression", "update_expression": "ADD n :n"}
    for night in ("monday", "tuesday"):
        machines.new_checkout()
        write("in/a.csv", "k,1\n")
        embulk.job(table, out=out, **{"in": source})
        machines("run", "job.yml", "-c", "diff.yml", "--job-id", night)
    table.holds(item("k", n=1))


def test_a_finished_job_runs_again_only_if_its_local_output_is_missing(machines, db):
    dump = "copy", db.create(items=numbered(2)), "out-%Y.jsonl", "--job-id=night"
    machines(*dump)
    machines(*dump).says("nothing is written now")
    machines.new_checkout()
    machines(*dump).says("is not on this machine")
    assert len(list(Path().glob("out-*.jsonl"))) == 1


def test_a_killed_repair_runs_again_under_its_name(machines, db, proxy):
    source, target = db.create(items=numbered(2)), db.create()
    repair = "verify", source, target, "--repair", "--job-id=night"
    gate = proxy.gate("PutItem")
    first = machines.start(*repair)
    gate.wait()
    first.kill()
    gate.open(drop=True)
    machines(*repair)
    target.holds(*numbered(2))


def test_what_would_not_survive_a_new_disk_is_refused(machines, db):
    table = db.create()
    for flag in ("--rejects", "--undo-log"):
        machines("copy", rows_csv(1), table, flag, "here", status=2).says("Give " + flag)
    for source in ("", "**/*.json"):
        source = machines.url.removesuffix("state/") + source
        machines("copy", source, table, status=2).says("would be read as part of")


def test_a_place_that_cannot_hold_state_is_refused(cli, db, proxy, machines):
    table, source = db.create(), rows_csv(1)
    elsewhere = {"DYNAFERRY_STATE_DIR": "gs://bucket/state"}
    cli("copy", source, table, env=elsewhere, status=2).says("cannot hold state")
    cli("copy", source, table, "--state=s3://no-such-bucket/state", status=2).says("NoSuchBucket")

    def drop_conditions(call):
        call.headers.pop("if-match", None)

    proxy.on("PUT", drop_conditions)
    machines("copy", source, table, status=2).says("ignores the conditions")
    assert table.items() == []
    assert [path.name for path in Path().iterdir()] == [source]
