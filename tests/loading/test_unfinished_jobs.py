"""A job is remembered until all of it is done, and never starts again unnoticed."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Shape, Write
from dynaferry.spec.job import JobSpec
from support.command import eventually, job_status, json_lines, read_items, rows_csv, write
from support.db import item, numbered
from support.proxy import error, reply

ADD = ["--type", "n:N", "--update-expression", "add #n :n"]
SMALL = (5, 5)


def killed_while_lowering(cli, proxy, *command):
    proxy.on("DescribeScalableTargets", lambda call: reply({"ScalableTargets": []}))
    gate = proxy.gate("UpdateTable", lambda call: call.number == 2)
    running = cli.start(*command)
    gate.wait()
    running.kill()
    gate.open(drop=True)


def test_a_kill_while_capacity_is_put_back_applies_no_update_twice(cli, db, proxy):
    table = db.create(capacity=SMALL)
    command = ["copy", write("a.csv", "id,n\na,1\n"), table, *ADD, "--raise-wcu", 50]
    killed_while_lowering(cli, proxy, *command)

    assert cli(*command, "--resume", "--json").counts("read", "written") == (1, 1)

    table.holds(item("a", n=1))
    assert (table.capacity(), len(proxy.made("UpdateTable"))) == ([SMALL], 3)


def test_a_file_job_resumes_after_a_kill_while_capacity_is_put_back(cli, db, proxy):
    table = db.create(capacity=SMALL, items=[item("a")])
    command = ["copy", table, "out.jsonl", "--raise-rcu", 50]
    killed_while_lowering(cli, proxy, *command)

    cli(*command, "--resume")

    assert (read_items("out.jsonl"), table.capacity()) == ([item("a")], [SMALL])


@pytest.fixture
def stopped_counters(cli, db):
    table = db.create()
    command = ["copy", write("a.csv", 'id,n\na,1\nb,"1,5"\n'), table, *ADD]
    cli(*command, "--max-rejects", 0, status=3)
    return table, command


def test_other_options_do_not_start_a_second_job(cli, stopped_counters):
    table, command = stopped_counters

    result = cli(*command, "--decimal-comma", "--resume", status=2)

    result.says(f"unfinished job {job_status()['id']}", "applied a second time")
    table.holds(item("a", n=1))


def test_the_advice_after_too_many_rejects_gives_the_right_counters(cli, stopped_counters):
    table, command = stopped_counters

    rejects = cli(*command, "--resume", "--json", status=1).json["rejects_file"]
    cli("copy", rejects, table, *ADD, "--decimal-comma")

    table.holds(item("a", n=1), item("b", n={"N": "1.5"}))


def test_every_advice_to_restart_says_that_updates_would_repeat(cli, stopped_counters):
    _, command = stopped_counters
    cli(*command, status=2).says("--restart", "applied a second time")
    write("a.csv", "id,n\na,1\nb,1.5\n")
    cli(*command, "--resume", status=2).says("--restart", "applied a second time")


def test_a_restart_with_other_options_forgets_a_job_that_is_safe_to_repeat(cli, db):
    table = db.create()
    command = ["copy", write("a.csv", 'id,n\na,1\nb,"1,5"\n'), table, "--type", "n:N"]
    cli(*command, "--max-rejects", 0, status=3)

    assert "second time" not in cli(*command, "--decimal-comma", status=2).err
    cli(*command, "--decimal-comma", "--restart").says("Forgot the unfinished job")

    assert cli("jobs", "--json").json["jobs"] == []


def killed_after_1000(cli, proxy, operation, *command):
    gate = proxy.gate(operation, lambda call: b'"k1100"' in call.body)
    running = cli.start(*command)
    gate.wait()
    eventually(lambda: job_status().get("read") == 1000)
    running.kill()
    proxy.heal()


def test_a_limit_counts_records_that_a_condition_held_back(cli, db, proxy):
    table = db.create(items=numbered(1000))
    command = ["copy", rows_csv(2500), table, "--limit", 1200, "--mode", "insert"]
    killed_after_1000(cli, proxy, "*", *command)

    assert cli(*command, "--resume", "--json").json["read"] == 1200
    assert len(table.items()) == 1200


def test_a_resume_says_how_old_the_job_is_even_when_quiet(cli, db, proxy):
    command = ["copy", rows_csv(1200), db.create()]
    killed_after_1000(cli, proxy, "BatchWriteItem", *command)
    (path,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("jobs/*/state.db")
    with closing(sqlite3.connect(path)) as state, state:
        (text,) = state.execute("SELECT json FROM documents WHERE name = 'record'").fetchone()
        record = json.loads(text)
        record["began"] -= 86400
        state.execute("UPDATE documents SET json = ? WHERE name = 'record'", [json.dumps(record)])

    result = cli(*command, "--resume", "--quiet", "--json").says("began 24.0 h ago")

    assert result.json["age"] >= 86400


@pytest.mark.usefixtures("lasting_state")
def test_a_committed_job_does_not_stand_in_for_the_next_nights_file(cli, db, proxy):
    table = db.create(capacity=SMALL)
    command = ["copy", write("a.csv", "id,n\na,1\n"), table, *ADD, "--raise-wcu", 50, "--resume"]
    killed_while_lowering(cli, proxy, *command)

    write("a.csv", "id,n\na,100\n")
    cli(*command)
    write("a.csv", "id,n\na,1\n")
    cli(*command, status=2).says("has run before")

    table.holds(item("a", n=101))
    assert table.capacity() == [SMALL]


def test_a_damaged_status_file_hides_no_unfinished_job(cli, stopped_counters):
    table, command = stopped_counters
    (status,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("jobs/*/status.json")
    status.write_text("")

    cli(*command, "--decimal-comma", status=2).says(f"unfinished job {status.parent.name}")

    table.holds(item("a", n=1))


def test_a_damaged_database_is_named_and_its_job_can_be_forgotten(cli, stopped_counters):
    _, command = stopped_counters
    (path,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("jobs/*/state.db")
    path.write_text("not a database, but long enough to be taken for one" * 10)

    cli(*command, "--resume", status=2).says("cannot be read", f"jobs forget {path.parent.name}")
    cli("jobs", "forget", path.parent.name)

    assert not path.parent.exists()


def test_a_failed_clean_up_does_not_make_the_next_run_stale(cli, db, proxy):
    table = db.create(capacity=SMALL, items=[item("a")])
    proxy.on("DescribeScalableTargets", lambda call: reply({"ScalableTargets": []}))
    proxy.on(
        "UpdateTable", lambda call: error("AccessDeniedException") if call.number == 2 else None
    )
    command = ["copy", table, "out.jsonl", "--overwrite", "--resume", "--raise-rcu", 50]
    cli(*command, status=3).says("jobs restore")
    cli("jobs", "restore")
    table.put(item("b"))

    cli(*command)

    assert len(read_items("out.jsonl")) == 2


def test_a_stored_job_resumes_with_an_option_that_is_now_refused(db, monkeypatch):
    table, rows = db.create(), json_lines("a.jsonl", [{"id": "a", "n": 1}, {"n": 1}])
    options = {"shape": Shape(infer=True), "write": Write(update_expression="add #n :n")}
    with monkeypatch.context() as earlier:
        earlier.setattr(JobSpec, "unused_option", lambda *arguments: None)
        with pytest.raises(dynaferry.StoppedError):
            dynaferry.copy(rows, str(table), job=Job(max_rejects=0), **options)

    with pytest.raises(dynaferry.RefusedError, match="--infer does not apply"):
        dynaferry.copy(rows, str(db.create()), job=Job(resume=True), **options)
    assert dynaferry.copy(rows, str(table), job=Job(resume=True), **options).read == 2
    table.holds(item("a", n=1))


def test_a_stopped_job_excuses_no_option_that_it_did_not_begin_with(db, monkeypatch):
    table = db.create(items=[item("a")])
    rows = json_lines("a.jsonl", [{"id": "b"}, {"n": 1}])
    delete, resume = Write(mode="delete"), Job(resume=True)
    with pytest.raises(dynaferry.StoppedError):
        dynaferry.copy(rows, str(table), write=delete, job=Job(max_rejects=0))
    filtered = dynaferry.Read(filter_expression="attribute_exists(n)")
    with pytest.raises(dynaferry.RefusedError, match="--filter-expression does not apply"):
        dynaferry.copy(rows, str(table), write=delete, read=filtered, job=resume)

    table.call("DeleteTable")
    create = Write(create=True, key="id")
    with pytest.raises(dynaferry.RefusedError, match="--infer does not apply"):
        dynaferry.copy(rows, str(table), write=create, shape=Shape(infer=True), job=resume)
    assert not table.exists()

    db.create(name=table.name)
    with pytest.raises(dynaferry.RefusedError, match="--infer does not apply"):
        dynaferry.copy(rows, str(table), shape=Shape(infer=True), job=resume)


@pytest.mark.parametrize(
    "command", [("copy", "", "out.jsonl"), ("copy", "a.jsonl", ""), ("verify", "a.jsonl", "")]
)
def test_an_empty_source_or_target_is_refused(cli, command):
    json_lines("a.jsonl", [{"id": "a"}])
    cli(*command, "--dry-run" if command[0] == "copy" else "--key=id", status=2).says("is empty")


@pytest.mark.parametrize("later", [Shape(), Shape(set={"night": "2"})], ids=["same", "other"])
def test_a_late_retry_does_not_revert_the_run_that_took_its_place(db, later):
    table, monday = db.create(), [{"id": "a", "n": 1}, {"n": 1}]
    rows = json_lines("a.jsonl", monday)
    with pytest.raises(dynaferry.StoppedError):
        dynaferry.copy(rows, str(table), job=Job(job_id="monday", max_rejects=0))
    json_lines("a.jsonl", [{"id": "a", "n": 2}])
    tuesday = Job(job_id="tuesday", restart=bool(later.set))
    dynaferry.copy(rows, str(table), shape=later, job=tuesday)

    json_lines("a.jsonl", monday)
    with pytest.raises(dynaferry.RefusedError, match="a name runs only once"):
        dynaferry.copy(rows, str(table), job=Job(job_id="monday"))
    assert table.items()[0]["n"] == {"N": "2"}
