"""Deleting by key, values in expressions, dry runs, pipes, and the names of tables."""

import os
import subprocess
from pathlib import Path

import pytest

import dynaferry
from dynaferry import RefusedError, Write
from support.command import PROGRAM, on_terminal, rows_csv, write
from support.db import fresh_name, item, numbered
from support.migrations import BOTH
from support.proxy import error, reply


def test_a_delete_by_key_says_only_what_is_known_and_verify_proves_it(cli, db, proxy):
    table = db.create(items=numbered(3))
    delete = "copy", write("ids.csv", "id\nk1\nnobody\n"), table, "--mode=delete", "--verify"

    proxy.on("BatchWriteItem", lambda call: reply({"UnprocessedItems": {}}))
    cli(*delete, status=1).says('extra: {"id": {"S": "k1"}}', "1 key gone, 1 still there")
    proxy.heal()
    cli(*delete).says(": 2 deleted or already absent.", "2 keys gone, 0 still there")
    assert not proxy.made("Scan")


@pytest.mark.parametrize("command", ["update", "copy"])
def test_an_expression_takes_any_value_in_place(cli, db, command):
    table = db.create(items=[item("a", true="kept") | {"l": {"L": [{"N": "0"}]}}])
    expression = (
        "SET active = TRUE, gone = false, note = null, was = #true, e = if_not_exists(e, []), "
        """l = list_append(l, [1.50]), m = {city: 'l''île: ]', "a b": [true, {}], 'n': -1e2}"""
    )
    ends = [table.name] if command == "update" else [write("a.csv", "id\na\n"), table]

    cli(command, *ends, "--update-expression", expression)

    assert next(iter(dynaferry.read(str(table)))) == {
        **{"id": "a", "true": "kept", "was": "kept", "active": True, "gone": False, "note": None},
        **{"e": [], "l": [0, 1.5], "m": {"city": "l'île: ]", "a b": [True, {}], "n": -100}},
    }


@pytest.mark.parametrize(
    "value", ["[a]", "[1", "{'a' 1}", "[" * 40 + "]" * 40, "[1e999]", "{a: 1, a: 2}", '["\\ud800"]']
)
def test_a_malformed_list_or_map_is_refused(db, value):
    with pytest.raises(RefusedError, match="--update-expression"):
        dynaferry.update(db.create().name, write=Write(update_expression=f"SET a = {value}"))


def test_a_ttl_is_filled_in_from_any_form_of_creation_time_and_safely_again(cli, db, proxy):
    start = 1_798_761_600
    created = ["2027-01-01T00:00:00Z", "2027-01-01", start, start * 1000 + 5, str(start * 1000)]
    items = [item(f"k{n}", created=one) for n, one in enumerate([*created, "soon"])]
    table = db.create(items=items)
    proxy.expire_by(table, "expires")
    backfill = "update", table.name, "--update-expression=SET expires = epoch(created) + days(90)"

    cli(*backfill, "--resume", status=1).says("5 written", "'created': 'soon' is not")
    cli(*backfill, status=1).says("5 skipped")

    expires = {"expires": {"N": str(start + 90 * 86_400)}}
    table.holds(*(one | expires for one in items[:-1]), items[-1])
    assert not proxy.made("TransactWriteItems")


def test_a_dry_run_of_an_update_shows_only_the_difference(db):
    long = "x" * 100
    wide = {f"field{n}": "unchanged" for n in range(30)}
    table = db.create(items=[item("a", **wide, t=f"{long}a") | {"m": {"M": item("1", v="old")}}])
    expression = f"SET m.v = 'new', t = '{long}b', added = true REMOVE field0"

    shown = on_terminal("update", table.name, "--update-expression", expression, "--dry-run")

    lines = shown[shown.index("  change") : shown.index("Estimate")].splitlines()
    assert sorted(lines) == [
        "    added: absent -> true",
        '    field0: "unchanged" -> absent',
        '    m.v: "old" -> "new"',
        f'    t: …{long[:20]}a" -> …{long[:20]}b"',
        '  change id="a"',
    ]


def test_a_dry_run_of_a_sync_changes_nothing_and_refuses_what_the_job_would(cli, db, proxy):
    old, name = db.create(items=numbered(3)), fresh_name()
    dry_run = "sync", old.name, name, "--create", "--dry-run"

    cli(*dry_run, status=2).says("--enable-stream")
    done = cli(*dry_run, "--enable-stream", "--json").says("Would create", "first switch on")
    assert done.counts("safe", "written") == (False, 3)
    assert proxy.made("CreateTable") + proxy.made("UpdateTable") + dynaferry.jobs().jobs == []

    old, new = db.create(items=numbered(3), stream=BOTH), db.create(items=numbered(1))
    cli("sync", old, new, "--dry-run", status=2).says("already has the item")
    cli("sync", old, new, "--dry-run", "--cutover", status=2).says("contradict")


@pytest.mark.parametrize("format", ["dynamodb-json", "csv"])
def test_head_ends_a_job_quietly_and_leaves_nothing(format):
    command = [PROGRAM, "copy", rows_csv(30_000), "-", f"--to-format={format}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        said = process.stderr.read().decode()

    assert (process.returncode, said) == (141, "")
    assert dynaferry.jobs().jobs == []


def test_a_closed_pipe_does_not_change_the_status_of_a_listing(db):
    db.create()
    closed, pipe = os.pipe()
    os.close(closed)
    done = subprocess.run([PROGRAM, "ls"], stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)

    assert (done.returncode, done.stderr) == (0, b"")


def test_no_progress_bar_is_drawn_among_data():
    assert "\x1b" in on_terminal("copy", rows_csv(2), "out.jsonl")
    assert "\x1b" not in on_terminal("copy", rows_csv(2), "-")


def test_a_bare_name_is_a_table_unless_a_file_or_a_format_says_otherwise(cli, db):
    source, stem = db.create(items=numbered(2)), fresh_name()

    advice = cli("sync", source.name, "out.jsonl", status=2).err.partition("dynaferry copy ")[2]
    cli("copy", *advice.split()[:2])
    cli("copy", source.name, f"{stem}-a", "--create")
    cli("copy", f"{stem}-*", f"{stem}_*", "--create").says("2 written")
    cli("verify", source.name, f"{stem}_a")
    cli("inspect", source.name)
    cli("copy", source.name, "out.jsnl", status=2).says("nor a file of a known format")

    cli("copy", source.name, f"{source.name}/")
    for ends in (
        (source.name, "again/"),
        (f"{source.name[:-1]}*", "again/"),
        ("out.jsonl", source.name),
    ):
        cli("copy", *ends, status=2).says("names a table, and also a file or folder")
    assert len(list(dynaferry.read(Path(source.name)))) == 2
    Path(source.name).rename("folder")
    cli("copy", "folder", "restored.jsonl").says("2 written")


def test_an_option_that_writes_a_file_refuses_standard_output(cli):
    source, other = rows_csv(2), rows_csv(3, "other.csv")

    for command in (
        ("verify", source, other, "--key=id", "--diff"),
        ("copy", source, "out.jsonl", "--rejects"),
        ("copy", source, "ddb://table", "--undo-log"),
    ):
        cli(*command, "-", status=2).says(f"{command[-1]} cannot write to standard output")


def test_every_call_that_shapes_takes_the_keywords_that_read_does(db):
    table = db.create()
    records = [{"id": "a", "n": 1}, {"id": "b", "n": 2}]

    assert dynaferry.copy(records, table.name, where="n = 2", drop=["n"]).written == 1
    assert dynaferry.verify(records, table.name, where="n = 2", drop=["n"]).ok
    assert dynaferry.update(table.name, set={"seen": "yes"}).written == 1
    assert dynaferry.delete(table.name, where="seen = 'yes'").deleted == 1
    with pytest.raises(TypeError, match=r"Give write=Write\(mode=\.\.\.\)"):
        dynaferry.copy(records, table.name, mode="insert")


def test_only_a_command_that_writes_says_that_nothing_was_written(cli, db):
    for command in (
        ("inspect", "ddb://absent"),
        ("inspect", "ddb://absent", "--sample=0"),
        ("verify", "absent.csv", "absent"),
        ("query", "absent.csv", "SELECT 1"),
        ("changes", "absent"),
        ("ls", "absent/"),
        ("jobs", "--state=gs://a"),
    ):
        assert "written" not in cli(*command, status=2).err
    cli("verify", "absent.csv", "absent", "--repair", status=2).says("Nothing was written")


def test_a_run_that_loses_the_race_to_create_a_table_leaves_the_winner_its_record(cli, db, proxy):
    source, name = db.create(items=numbered(1)), fresh_name()
    proxy.expire_by(source, "expires")
    copy = "copy", source, f"ddb://{name}", "--create"
    slow = proxy.gate("CreateTable", lambda call: len(proxy.made("CreateTable")) == 1)
    loser = cli.start(*copy)
    slow.wait()
    setting_ttl = proxy.gate("UpdateTimeToLive")
    winner = cli.start(*copy)
    setting_ttl.wait()
    winner.kill()
    setting_ttl.open(drop=True)
    slow.open()
    loser.wait(2)

    cli(*copy).says("Finished creating")
    assert len(proxy.made("UpdateTimeToLive")) == 2


def test_a_backup_is_not_taken_for_its_table_when_the_table_cannot_be_described(cli, db, proxy):
    table = db.create(items=[item("a")])
    backup = "copy", table.name, f"{table.name}/"
    cli(*backup)
    proxy.on("DescribeTable", lambda call: error("AccessDeniedException", "not allowed"))
    cli(*backup, status=2).says(f"ddb://{table.name}")
