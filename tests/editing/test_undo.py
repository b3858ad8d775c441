"""`--undo-log` and `undo`: each rule of the protocol, and the file itself."""

import json
import os
import stat
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Shape
from dynaferry.commands.undo import steps as undo
from support.application import before_first, counting_in
from support.command import eventually, read_lines, rows_csv, write
from support.db import item, numbered
from support.proxy import DROP, throttled

LOG = "--undo-log", "a.undo"
FIXTURE = Path(__file__).parents[1] / "project/version_2/changes.undo"


@pytest.fixture(autouse=True)
def _no_wait_for_late_writes(monkeypatch):
    monkeypatch.setattr(undo, "LAST_LANDING_SECONDS", 0)


@pytest.mark.parametrize(
    "job",
    [
        "copy rows.csv {table}",
        "copy rows.csv {table} --mode merge",
        "copy rows.csv {table} --mode insert",
        "copy rows.csv {table} --mode delete",
        "copy rows.csv {table} --type n:N --newer-by n",
        "copy rows.csv {table} --type n:N --update-expression ADD_n_:n",
        "update {table} --rename n=m --set t={{id}}",
        "delete {table} --where n>0",
        "verify rows.csv {table} --repair --delete-extra",
    ],
)
def test_a_logged_job_does_what_it_does_without_a_log_and_is_undone(cli, db, job):
    write("rows.csv", "id,n\nk0,5\nk1,0\nnew,1\nk0,6\n")
    start = numbered(3, tags={"SS": ["a", "b"]}, raw={"B": "AP8="})
    plain, logged = db.create(items=start), db.create(items=start)

    def run(table, *more):
        words = [word.replace("_", " ") for word in job.format(table=table).split()]
        result = cli(*words, *more, "--json").json
        return {name: count for name, count in result.items() if name != "seconds"}

    assert run(plain) == run(logged, *LOG)
    logged.holds(*plain.items())
    assert stat.S_IMODE(Path("a.undo").stat().st_mode) == 0o600

    changed = dynaferry.undo("a.undo", job=Job(dry_run=True))
    logged.holds(*plain.items())
    undone = dynaferry.undo("a.undo")
    assert (undone.written, undone.deleted) == (changed.written, changed.deleted)
    assert undone.ok
    logged.holds(*start)
    again = dynaferry.undo("a.undo")
    assert (again.ok, again.skipped) == (True, again.read)


def test_what_the_application_wrote_since_stays_and_is_listed(cli, db):
    table = db.create(items=numbered(3))
    cli("copy", rows_csv(5), table, *LOG)
    later = [item("k0", n="0", added=1), item("k3", n="theirs")]
    table.put(*later)
    table.call("DeleteItem", Key=item("k1"))
    result = cli("undo", "a.undo", "--json", status=1).says("conflict", "'k0'", "'k1'", "'k3'")
    assert result.counts("written", "deleted", "rejected") == (1, 1, 3)
    assert len(read_lines(result.json["rejects_file"])) == 3
    table.holds(*later, item("k2", n=2))


def test_a_write_during_the_undo_stays_too(cli, db, proxy):
    table = db.create(items=[item("a", n=1, other=1)])
    cli("update", table, "--set", "n=5", *LOG, via=db)
    before_first(proxy, "UpdateItem", table, "a", item("a", n=5, other=2))
    cli("undo", "a.undo", status=1)
    table.holds(item("a", n=5, other=2))


def test_the_image_is_on_disk_before_the_write_is_sent(cli, db, proxy):
    table = db.create(items=numbered(1))
    gate = proxy.gate("UpdateItem", lambda call: call.forward())
    running = cli.start("update", table, "--drop", "n", *LOG)
    gate.wait()
    running.kill()
    proxy.heal()
    table.holds(item("k0"))
    assert dynaferry.undo("a.undo").ok
    table.holds(*numbered(1))
    assert not dynaferry.jobs().jobs


def test_the_image_is_that_of_the_item_that_was_really_replaced(cli, db, proxy):
    table = db.create(items=[item("k0", n=1, other=1)])
    before_first(proxy, "UpdateItem", table, "k0", item("k0", n=1, other=2))
    cli("copy", rows_csv(1), table, "--mode", "merge", *LOG)
    cli("undo", "a.undo")
    table.holds(item("k0", n=1, other=2))


def test_a_refused_write_is_not_undone_although_the_application_made_the_same(cli, db, proxy):
    table = db.create()
    before_first(proxy, "PutItem", table, "k0", item("k0", n="0"))
    cli("copy", rows_csv(1), table, "--mode", "insert", *LOG)
    assert dynaferry.undo("a.undo").ok
    table.holds(item("k0", n="0"))


@pytest.mark.parametrize("then", [None, throttled()], ids=["refused", "throttled"])
def test_a_write_whose_reply_was_lost_is_undone(cli, db, proxy, then):
    table = db.create(items=numbered(1))
    proxy.on("UpdateItem", lambda call: call.forward() and DROP if call.number == 1 else None)
    proxy.on("UpdateItem", lambda call: then if call.number == 2 else None)
    cli("copy", rows_csv(1), table, *LOG)
    assert dynaferry.undo("a.undo").ok
    table.holds(*numbered(1))


def test_a_resume_keeps_the_first_image_and_passes_writes_that_never_landed(cli, db, proxy):
    table = db.create(items=numbered(40))
    gate = proxy.gate("UpdateItem", lambda call: call.number > 20)
    running = cli.start("copy", rows_csv(40), table, *LOG)
    gate.wait()
    running.kill()
    proxy.heal()
    with Path("a.undo").open("ab") as file:
        file.write(b'{"id":12345,"before":{"id":')
    cli("copy", "rows.csv", table, "--resume", status=2).says("--undo-log")
    cli("copy", "rows.csv", table, "--resume", "--undo-log", "b.undo", status=2)
    cli("copy", "rows.csv", table, "--resume", *LOG)
    assert dynaferry.undo("a.undo").ok
    table.holds(*numbered(40))


def test_a_write_between_two_of_the_jobs_is_where_the_undo_ends(cli, db, proxy):
    table = db.create(items=[item("a", n=0)])
    proxy.on("BatchGetItem", lambda call: table.put(item("a", n=7)) if call.number == 2 else None)
    cli("copy", write("a.csv", "id,n\na,1\na,2\n"), table, *LOG)
    for _ in range(2):
        cli("undo", "a.undo", status=1, via=db).says("conflict")
        table.holds(item("a", n=7))


def test_a_killed_undo_resumes_and_finds_no_conflict_in_its_own_work(cli, db, proxy):
    table = db.create(items=numbered(40))
    cli("update", table, "--drop", "n", *LOG, via=db)
    gate = proxy.gate("UpdateItem", lambda call: call.number > 20)
    running = cli.start("undo", "a.undo")
    gate.wait()
    running.kill()
    proxy.heal()
    cli("undo", "a.undo", status=2).says("--resume")
    cli("undo", "a.undo", "--resume")
    table.holds(*numbered(40))


def test_an_attribute_that_a_delete_took_unseen_comes_back(cli, db, proxy):
    table = db.create(items=numbered(1))
    before_first(proxy, "DeleteItem", table, "k0", item("k0", n=0, added=1))
    cli("delete", table, "--all", *LOG)
    cli("undo", "a.undo")
    table.holds(item("k0", n=0, added=1))


def test_an_undo_that_deletes_more_than_it_read_puts_that_back(cli, db, proxy):
    table = db.create()
    cli("copy", rows_csv(1), table, *LOG)
    before_first(proxy, "DeleteItem", table, "k0", item("k0", n="0", added=1))
    cli("undo", "a.undo", status=1).says("conflict")
    table.holds(item("k0", n="0", added=1))


def test_a_log_is_tied_to_its_table_and_is_never_replaced(cli, db):
    table = db.create(items=numbered(2))
    cli("delete", table, "--all", *LOG)
    content = Path("a.undo").read_bytes()
    cli("copy", rows_csv(2), table, *LOG, "--overwrite", status=2)
    cli("copy", "rows.csv", table, *LOG, "--restart", status=2).says("another --undo-log")
    cli("copy", "rows.csv", table, "--undo-log", "rows.csv", status=2).says("exists")
    cli("copy", "rows.csv", "out.jsonl", "--undo-log", "b.undo", status=2).says("does not apply")
    cli("copy", "a.undo", table, status=2).says("dynaferry undo")
    cli("copy", "*.csv", table, "--undo-log", "b.csv", status=2).says("elsewhere")
    assert Path("a.undo").read_bytes() == content

    cli("undo", write("b.undo", content[:-5]), "--dry-run").says("incomplete copy")
    assert "incomplete" not in cli("undo", "a.undo", "--dry-run").err
    cli("undo", "rows.csv", status=2).says("not an undo log")
    cli("undo", write("b.undo", content.replace(b'"k0"', b'"k00"')), status=2).says("edited")
    newer = content.replace(b'"dynaferry_undo":1', b'"dynaferry_undo":2')
    cli("undo", write("b.undo", newer), status=2).says("newer")
    table.call("DeleteTable")
    db.create(name=table.name)
    cli("undo", "a.undo", status=2).says("re-created")
    table.holds()


def test_a_log_that_is_removed_while_the_job_runs_fails_the_job(cli, db, proxy):
    table = db.create(items=numbered(1))
    proxy.on("UpdateItem", lambda call: os.remove("a.undo"))  # noqa: PTH107
    cli("update", table, "--drop", "n", *LOG, status=3).says("a.undo")


def test_a_log_of_version_1_is_undone(db):
    table = db.create(items=[item("changed", n=2), item("created"), item("unsure", n=1)])
    header, _, entries = FIXTURE.read_bytes().partition(b"\n")
    ours = json.loads(header) | {"table": table.name, "table_id": table.describe()["TableId"]}
    write("a.undo", json.dumps(ours).encode().ljust(len(header)) + b"\n" + entries)
    assert dynaferry.undo("a.undo").ok
    table.holds(item("changed", n=1), item("deleted", n=1, added=1), item("unsure", n=1))


def test_beside_a_real_writer_an_undo_loses_no_increment(db):
    table = db.create(items=numbered(150))
    with counting_in(table, keys=20) as added:
        eventually(added.total)
        dynaferry.update(table.name, shape=Shape(set={"tag": "x"}), job=Job(undo_log="a.undo"))
        summary = dynaferry.undo("a.undo")
    assert table.column("n") == {f"k{n}": str(n + added[f"k{n}"]) for n in range(150)}
    tagged = table.column("tag")
    assert len(tagged) == summary.rejected
    assert all(added[key] for key in tagged)
