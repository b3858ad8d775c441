"""One short pass of each job. Every table and object is named after the run, which removes it."""

import os
import signal
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest

import dynaferry
from account.removal import LAMBDA_TABLES
from account.run import BUCKET_VARIABLE, RUN_VARIABLE, Run
from dynaferry import Job, Write
from dynaferry.aws.client import DynamoDB
from dynaferry.connectors.dynamodb import statement_batches
from dynaferry.connectors.dynamodb.item_writes import ItemWrite
from dynaferry.connectors.dynamodb.statements import statement_of
from dynaferry.runtime.ratelimit.limiter import consumed_units
from support.command import Command, job_status, json_lines, read_items, rows_csv, write
from support.db import Table, bag, item, numbered
from support.generators import ALL_TYPES

ITEMS = [*numbered(30), ALL_TYPES]
OTHER_MEMBERS = {
    "M": {"other": {"S": "x"}},
    "L": [{"S": "x"}],
    "SS": ["other"],
    "NS": ["77"],
    "BS": ["b3RoZXI="],
}


class PatientCommand(Command):
    """An export takes many minutes, so only the test's own timeout ends the wait."""

    def __call__(self, *arguments, status=0):
        return finish(self.start(*arguments), status)


def finish(running, status=0):
    running.process.wait()
    return running.wait(status)


@pytest.fixture(scope="session")
def run():
    if RUN_VARIABLE not in os.environ:
        pytest.fail("These tests use a real account. Only `make test-aws` runs them.")
    return Run(os.environ[RUN_VARIABLE], os.environ[BUCKET_VARIABLE])


@pytest.fixture
def cli(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DYNAFERRY_STATE_DIR", str(tmp_path / "state"))
    # Where boto3 and the command would choose differently, the removal must look in the same one.
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.setenv(name, run.region)
    with closing(PatientCommand()) as command:
        yield command


@pytest.fixture
def settle(run):
    return ("--settle", 1) if run.emulated else ()


def absent(run, role):
    return Table(run, run.name(role))


def wait_for_job(run, running, condition):
    run.wait_until(lambda: running.process.poll() is not None or condition(job_status()))
    assert running.process.poll() is None, running.err


def test_export_and_reading_it(run, cli):
    if run.on_moto:
        pytest.skip("moto's export writes no manifests.")
    table, url = run.create(name=run.name("export"), items=ITEMS), run.s3_url("export")
    # An export's cut may be a minute before its time.
    run.pause(90)
    cli("export", table, url, "--enable-pitr")
    restored = absent(run, "export-read")
    cli("copy", url, restored, "--create", "--key", "id")
    restored.holds(*ITEMS)


def test_backup_restore_and_import(run, cli):
    table, url = run.create(name=run.name("backup"), items=ITEMS), run.s3_url("backup/")
    restored, imported = absent(run, "restored"), absent(run, "imported")
    cli("copy", table, url)
    cli("copy", url, restored, "--create")
    restored.holds(*ITEMS)
    cli("import", url, imported)
    imported.holds(*ITEMS)


def mark_and_deploy_apart(run, cli):
    """No change may reach moto's function, as moto would then call the machine's Docker daemon."""
    old_name, new_name = map(run.name, LAMBDA_TABLES)
    old = run.create(name=old_name, items=ITEMS, stream="NEW_AND_OLD_IMAGES")
    new = run.create(name=new_name)
    cli("mark", old)
    assert len(old.column("migrate")) == len(ITEMS)
    cli("mark", old, "--clear")
    old.holds(*ITEMS)
    cli("lambda", "deploy", old, new)
    cli("lambda", "remove", old, new).says("Removed")


def test_lambda_and_mark(run, cli):
    if run.on_moto:
        mark_and_deploy_apart(run, cli)
        return
    old, new = (run.create(name=run.name(role)) for role in LAMBDA_TABLES)
    old.put(*ITEMS)
    cli("lambda", "deploy", old, new, "--enable-stream")
    cli("mark", old)
    assert len(old.column("migrate")) == len(ITEMS)
    run.wait_until(lambda: bag(new.items()) == bag(ITEMS))
    cli("mark", old, "--clear")
    old.holds(*ITEMS)
    cli("lambda", "remove", old, new).says("Removed")


def test_sync_cut_over_and_audit(run, cli, settle):
    old, new = run.create(name=run.name("sync-old"), items=ITEMS), absent(run, "sync-new")
    running = cli.start("sync", old, new, "--create", "--enable-stream", "--verify")
    wait_for_job(run, running, lambda status: status.get("verified"))
    old.put(item("added"))
    old.call("DeleteItem", Key=item("k0"))
    cli("sync", old, new, "--cutover", *settle)
    finish(running)
    new.holds(*ITEMS[1:], item("added"))
    cli("sync", old, new, "--audit", *settle)


def test_reversible_sync_and_rollback(run, cli, settle):
    old, new = run.create(name=run.name("back-old"), items=ITEMS), absent(run, "back-new")
    running = cli.start("sync", old, new, "--create", "--enable-stream", "--reversible")
    wait_for_job(run, running, lambda status: status.get("verified"))
    cli("sync", old, new, "--cutover", *settle)
    wait_for_job(run, running, lambda status: status.get("phase") == "Following back")
    new.put(item("added"))
    new.call("DeleteItem", Key=item("k0"))
    cli("sync", old, new, "--rollback", *settle)
    finish(running)
    old.holds(*ITEMS[1:], item("added"))


def test_continuous_backup_and_its_restore(run, cli, settle):
    table, url = run.create(name=run.name("logged"), items=ITEMS), run.s3_url("continuous/")
    how = {"main": "support.quick_backups"} if run.emulated else {}
    running = cli.start("sync", table, url, "--enable-stream", *settle, **how)
    wait_for_job(run, running, lambda status: status.get("restorable"))
    table.put(item("added"))
    table.call("DeleteItem", Key=item("k0"))
    # A record's time is approximate, and comes from another clock.
    run.pause(10)
    now = datetime.now(UTC).replace(microsecond=0)
    wait_for_job(run, running, lambda status: status["restorable"] >= now.timestamp())
    running.process.send_signal(signal.SIGTERM)
    finish(running, 130)
    cli("copy", url, "restored.jsonl", "--at", now.isoformat())
    assert bag(read_items("restored.jsonl")) == bag([*ITEMS[1:], item("added")])


def test_load_in_each_mode(run, cli):
    table = absent(run, "load")

    def load(rows, *options):
        cli("copy", write("rows.csv", rows), table, *options)

    load("id,n\na,1\nb,1\n", "--type", "n:N", "--create", "--key", "id")
    table.holds(item("a", n=1), item("b", n=1))
    load("id,n\na,2\nc,2\n", "--type", "n:N", "--mode", "insert")
    table.holds(item("a", n=1), item("b", n=1), item("c", n=2))
    load("id,n\nb,3\nc,0\n", "--type", "n:N", "--newer-by", "n")
    table.holds(item("a", n=1), item("b", n=3), item("c", n=2))
    load("id\nb\nc\n", "--mode", "delete")
    load("id,name\na,Ada\n", "--mode", "merge")
    load("id,n\na,10\n", "--type", "n:N", "--update-expression", "ADD #n :n")
    table.holds(item("a", n=11, name="Ada"))


def test_copy_verify_and_repair(run, cli):
    source = run.create(name=run.name("copy-old"), items=ITEMS, indexes=["n:N"])
    target = absent(run, "copy-new")
    cli("copy", source, target, "--create", "--verify")
    target.holds(*ITEMS)
    target.put(item("k0", n=-1), item("extra"))
    target.call("DeleteItem", Key=item("k1"))
    cli("verify", source, target, status=1)
    cli("verify", source, target, "--repair", "--delete-extra")
    target.holds(*ITEMS)


def test_update_delete_and_undo(run, cli):
    table = run.create(name=run.name("edit"), items=ITEMS)
    edit = "--where", "(n < 2 OR id = 'all')", "--set", "status=OLD#{id}"
    cli("update", table, *edit, "--undo-log", "update.undo")
    assert table.column("status") == {id: f"OLD#{id}" for id in ("k0", "k1", "all")}
    cli("delete", table, "--where", "status IS NOT MISSING", "--undo-log", "delete.undo")
    table.holds(*ITEMS[2:-1])
    cli("undo", "delete.undo")
    cli("undo", "update.undo")
    table.holds(*ITEMS)


@pytest.mark.usefixtures("cli")
def test_statements(run, monkeypatch):
    """The service must take every statement, since a job would hide a refusal by going singly."""
    if run.on_moto:
        pytest.skip("moto does not run these statements.")
    monkeypatch.setattr(statement_batches, "FIRST_CREDIT", 10_000)
    table = run.create(name=run.name("statements"), indexes=["n:N"])
    sent, send = Counter(), DynamoDB.send

    async def count(client, operation, where, body, **options):
        if b"dynaferry probe" not in body:
            sent[operation] += body.count(b'"Statement":') or 1
        return await send(client, operation, where, body, **options)

    monkeypatch.setattr(DynamoDB, "send", count)

    def in_batches(call, *arguments, **options):
        sent.clear()
        summary = call(*arguments, **options)
        statements, singles = sent["BatchExecuteStatement"], sent["PutItem"] + sent["UpdateItem"]
        # A write with no other beside it goes singly, but none may be sent in both ways.
        assert statements + singles == summary.written + summary.skipped, sent
        assert statements > 3 * singles, sent
        return summary.written, summary.skipped

    def load(items, **write):
        rows = json_lines("rows.jsonl", items)
        return in_batches(dynaferry.copy, rows, str(table), write=Write(**write))

    # Each item has a map, a list and a set of each type, which the guards below compare.
    first = [ALL_TYPES | item(f"k{n}", n=n, at="2026-01-02T00:00:00Z") for n in range(60)]
    assert load(first[:5], mode="insert") == (5, 0)
    assert load(first, mode="insert") == (55, 5)
    dates = [item(f"k{n}", at=f"2026-01-0{1 + n % 4}T00:00:00Z") for n in range(60)]
    assert load(dates, mode="merge", newer_by="at") == (30, 30)
    merged = [
        old | new if n % 4 > 1 else old
        for n, (old, new) in enumerate(zip(first, dates, strict=True))
    ]
    table.holds(*merged)
    logged = Job(undo_log="a.undo")
    assert in_batches(dynaferry.update, str(table), set={"v": "x"}, job=logged) == (60, 0)
    assert in_batches(dynaferry.undo, "a.undo") == (60, 0)
    table.holds(*merged)

    def update(number, sets, equal):
        write = ItemWrite("Update", item(f"k{number}"), sets, equal=equal)
        return msgspec.to_builtins(statement_of(table.name, write))

    # A guard must fail on any other nested value, and must not depend on the order of a set.
    nested = {name: one for name, one in ALL_TYPES.items() if one.keys() & OTHER_MEMBERS.keys()}
    for name, value in nested.items():
        ((tag, members),) = value.items()
        more = members | OTHER_MEMBERS[tag] if tag == "M" else members + OTHER_MEMBERS[tag]
        same = members if tag in ("M", "L") else members[::-1]
        both = [
            update(at, {"v": {"S": "y"}}, {name: {tag: one}}) for at, one in enumerate((same, more))
        ]
        responses = run.call("BatchExecuteStatement", Statements=both)["Responses"]
        assert [one.get("Error", {}).get("Code") for one in responses] == [
            None,
            "ConditionalCheckFailed",
        ], name

    # A rate limit needs the units of the table and of each index, which ministack leaves out.
    if not run.emulated:
        moves = [update(number, {"n": {"N": "-1"}}, {}) for number in (2, 3)]
        reply = run.call(
            "BatchExecuteStatement", Statements=moves, ReturnConsumedCapacity="INDEXES"
        )
        assert all("Table" in one for one in reply["ConsumedCapacity"])
        assert consumed_units(reply["ConsumedCapacity"], 0) == {
            "total": 6,
            "table": 2,
            "index:by_n": 4,
        }


def test_rewind_and_its_undo(run, cli, settle):
    table = run.create(name=run.name("rewind"), items=ITEMS, stream="NEW_AND_OLD_IMAGES")
    # A record's time is approximate, and comes from another clock.
    run.pause(10)
    at = datetime.now(UTC).replace(microsecond=0).isoformat()
    time.sleep(1)
    run.pause(10)
    table.put(item("k0", n=-1), item("created"))
    table.call("DeleteItem", Key=item("all"))
    damaged = table.items()
    run.pause(10)
    cli("rewind", table, "--at", at, "--undo-log", "rewind.undo", *settle)
    table.holds(*ITEMS)
    cli("undo", "rewind.undo")
    table.holds(*damaged)


def test_raised_capacity(run, cli):
    table = run.create(name=run.name("capacity"), indexes=["g:S"], capacity=(5, 5))
    cli("copy", rows_csv(5), table, "--type", "n:N", "--raise-wcu", 10).says("is back at 5 write")
    table.holds(*numbered(5))
    run.wait_until(lambda: table.capacity() == [(5, 5), (5, 5)])
