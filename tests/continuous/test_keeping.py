"""`sync` into a folder or an S3 prefix, beside a writer on the emulator."""

import gzip
import os
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

import dynaferry
from support.application import writing_to
from support.command import eventually, job_status, write
from support.continuous import MadeUpBackup, caught_up, restored, start_backup
from support.db import bag, item, numbered
from support.migrations import BOTH, until
from support.proxy import error


def periods(folder):
    return [(row.table, row.state) for row in dynaferry.ls(folder)]


def test_a_backup_on_s3_restores_each_time_through_a_kill_and_the_loss_of_its_state(db, cli):
    table, folder = db.create(items=numbered(30)), f"s3://{db.bucket()}/shop/"
    running = start_backup(cli, table, folder, "--enable-stream")
    until(running, lambda status: status.get("restorable"))
    with writing_to(table, keys=40) as made:
        eventually(lambda: len(made) > 30)
        running.kill()
        shutil.rmtree(os.environ["DYNAFERRY_STATE_DIR"])
        running = start_backup(cli, table, folder)
        until(running, lambda status: status.get("read", 0) > 40)
    then, first = table.items(), caught_up(running)
    table.put(item("k1", n=-1), item("new"))
    table.call("DeleteItem", Key=item("k35"))
    caught_up(running)
    running.process.send_signal(signal.SIGINT)
    assert "scan" not in running.wait(130).says("The backup can restore").err

    copy = db.absent()
    cli("copy", folder, copy, "--create", "--at", first, "--verify").says(f"as of {first}")
    copy.holds(*then)
    assert (
        cli("verify", folder, table, "--json").counts("different", "missing", "extra") == (0,) * 3
    )
    assert periods(folder) == [(table.name, "whole")]


def test_folding_reads_no_table_and_retention_removes_what_only_older_times_need(db, cli, proxy):
    table = db.create(items=numbered(5), stream=BOTH)
    running = start_backup(cli, table, "backups/", "--keep-days", 1 / 86_400)
    until(running, lambda status: status.get("restorable"))
    (first,), scans = dynaferry.ls("backups/"), len(proxy.made("Scan"))
    with writing_to(table, keys=8):
        eventually(lambda: dynaferry.ls("backups/")[0].since > first.since)
    now = caught_up(running)
    running.kill()
    assert bag(restored("backups/", now)) == bag(table.items())
    assert len(proxy.made("Scan")) == scans
    cli("copy", "backups/", "old.jsonl", "--at", first.since, status=2).says("oldest base is later")
    assert not list(Path("backups").glob("*/*/*/000000000001*"))


def test_a_gap_is_recorded_and_a_new_scan_begins_by_itself(db, cli, proxy):
    table = db.create(items=numbered(3), stream=BOTH)
    running = start_backup(cli, table, "backups/")
    until(running, lambda status: status.get("restorable"))
    table.put(item("k0", n=-1))
    before, then = caught_up(running), table.items()
    running.kill()
    table.call("DeleteItem", Key=item("k1"))
    lost = [error("TrimmedDataAccessException")]
    proxy.on("GetRecords", lambda call: lost.pop() if lost else None)
    running = start_backup(cli, table, "backups/")
    until(running, lambda status: status.get("gaps") and "will restore" in running.err)
    caught_up(running)
    assert "expired before they were read, so the backup" in running.err
    assert bag(restored("backups/")) == bag(table.items())
    assert bag(restored("backups/", before)) == bag(then)
    assert [state for _, state in periods("backups/") if state != "gap"] == ["whole", "whole"]


def test_a_restart_that_is_left_in_the_command_scans_again_and_leaves_no_gap(db, cli):
    table = db.create(items=numbered(1), stream=BOTH)
    for number in range(2):
        table.put(item("k0", n=-number - 1))
        running = start_backup(cli, table, "backups/", "--restart")
        eventually(lambda running=running: "will restore" in running.err)
        caught_up(running)
        running.kill()

    assert periods("backups/") == [(table.name, "whole")]
    assert len(list(Path("backups").glob("*/*/bases/*.json"))) == 2
    assert [change.new["n"] for change in dynaferry.changes("backups/")] == [-2]


def test_a_second_runner_takes_over_and_the_first_stops(db, cli, tmp_path):
    table, folder = db.create(items=numbered(3), stream=BOTH), f"s3://{db.bucket()}/"
    first = start_backup(cli, table, folder, "--json", "--state", tmp_path / "elsewhere")
    eventually(lambda: "will restore" in first.err)
    # A test's segments follow each other so quickly that a newcomer might never win one.
    first.process.send_signal(signal.SIGSTOP)
    caught_up(second := start_backup(cli, table, folder))
    first.process.send_signal(signal.SIGCONT)
    assert first.wait(3).says("keeps this backup now").json["error_code"] == "taken_over"
    table.put(item("later"))
    assert bag(restored(folder, caught_up(second))) == bag(table.items())


def test_shaping_follows_each_change_and_no_file_shows_a_masked_value(db, cli, monkeypatch):
    monkeypatch.setenv("DYNAFERRY_MASK_KEY", "a secret of some length")
    people = [item(f"k{n}", email=f"person{n}@example.com", open=1, seen=0) for n in range(4)]
    table = db.create(items=people, stream=BOTH)
    shape = "--mask", "email,id", "--rename", "id=key", "--drop", "seen", "--where", "open = 1"
    running = start_backup(cli, table, "backups/", *shape)
    until(running, lambda status: status.get("restorable"))
    table.put(people[0] | item("k0", open=0), people[1] | item("k1", seen=1))
    table.put(item("k9", email="person9@example.com", open=1))
    table.call("DeleteItem", Key=item("k2"))
    caught_up(running)
    # The change to an attribute that is dropped is not logged.
    assert job_status()["read"] == 3
    running.kill()
    cli("copy", table, "expected.jsonl", *shape)
    assert bag(restored("backups/")) == bag(restored("expected.jsonl"))
    copy = db.absent()
    cli("copy", "backups/", copy, "--create").says("with the key key (S)")
    assert len(copy.items()) == 3
    assert not any(b"person" in content for content in contents_under("backups"))
    assert periods("backups/") == [(table.name, "partial")]
    cli("sync", table, "backups/", status=2).says("is kept with --where", "--restart")


def contents_under(folder):
    for path in Path(folder).rglob("*.*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as pack:
                names = (name for name in pack.namelist() if name.endswith(".gz"))
                yield from (gzip.decompress(pack.read(name)) for name in names)
        else:
            yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_an_item_that_the_shape_rejects_stops_the_backup_before_its_horizon(db, cli):
    table = db.create(items=numbered(2), stream=BOTH)
    code = "f = lambda item: item | {'id': 'other'} if item['n'] < 0 else item\n"
    shape = "--transform", write("f.py", code) + ":f"
    running = start_backup(cli, table, "backups/", *shape)
    until(running, lambda status: status.get("restorable"))
    table.put(item("k1", n=-1))
    running.wait(3).says("cannot take the item id='k1'", "the same 'id'", "--restart")
    assert bag(restored("backups/")) == bag(numbered(2))
    start_backup(cli, table, "backups/", *shape, "--restart").wait(3).says("the item id='k1'")
    table.put(item("k1", n=7))
    running = start_backup(cli, table, "backups/", *shape, "--restart")
    eventually(lambda: "will restore" in running.err)
    assert bag(restored("backups/", caught_up(running))) == bag(table.items())


def test_a_pattern_takes_in_new_tables_and_outlasts_one_that_is_deleted(db, cli):
    prefix = db.absent().name
    one, two = (db.create(items=numbered(2), stream=BOTH, name=f"{prefix}-{n}") for n in "ab")
    running = start_backup(cli, f"{prefix}-*", "backups/", "--enable-stream")
    until(running, lambda status: status.get("restorable"))
    two.call("DeleteTable")
    three = db.create(items=[item("k0")], name=f"{prefix}-c")
    one.put(item("more"))
    eventually(lambda: "is gone" in running.err and running.err.count("will restore") == 3)
    now = caught_up(running)
    running.kill()
    result = cli("copy", "backups/", "out/*.jsonl", "--at", now, status=1)
    result.says(f"{two.name}/ cannot restore {now} exactly")
    for table in (one, three):
        assert bag(restored(f"out/{table.name}.jsonl")) == bag(table.items())
    assert bag(restored("backups/", table=two.name)) == bag(numbered(2))


@pytest.mark.parametrize(
    ("stream", "options", "says"),
    [
        (None, [], "--enable-stream"),
        ("NEW_IMAGE", [], "needs old and new images"),
        (BOTH, ["--set", "id=K#{id}"], "may only be renamed or masked"),
        (BOTH, ["--select", "n"], "may only be renamed or masked"),
        (BOTH, ["--cutover"], "--cutover does not apply to a continuous backup"),
    ],
)
def test_what_cannot_give_an_exact_backup_is_refused(db, cli, stream, options, says):
    cli("sync", db.create(items=numbered(1), stream=stream), "b/", *options, status=2).says(says)
    assert not Path("b").exists()


def test_a_target_that_names_a_lower_level_of_a_backup_means_that_backup(db, cli):
    table = db.create(stream=BOTH)
    made = MadeUpBackup(table=table.name)
    made.spans[-1].options = "some"
    made.segment(horizon=1)

    for target in (made.folder, made.folder.parent):
        cli("sync", table, f"{target}/", "--dry-run", status=2).says(f"{made.folder}/ is kept with")


def test_a_dry_run_estimates_the_scan_and_changes_nothing(db, cli):
    table = db.create(items=numbered(3))
    result = cli("sync", table, "b/", "--enable-stream", "--dry-run").says("log each change")
    assert "3" in result.err
    assert not Path("b").exists()
    assert "StreamSpecification" not in table.describe()
