"""Undo logs and rejects files on S3, and local ones whose job has its state on S3."""

import json
from itertools import count
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Job, RefusedError, Shape, StoppedError
from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.commands.undo import steps as undo_steps
from dynaferry.formats.undo_log import Header, read_entries
from dynaferry.formats.undo_log_on_s3 import S3LogFile
from support import embulk
from support.command import rows_csv, write
from support.db import item, numbered
from support.migrations import BOTH, NOW
from support.proxy import DROP, error
from support.s3 import s3_error

NUMBERS = Shape(types={"n": "N"}, where="id <> 'skip'")


class Objects:
    def __init__(self, db):
        self.s3, self.bucket = db.client("s3"), db.bucket()

    def url(self, key):
        return f"s3://{self.bucket}/{key}"

    def keys(self, prefix=""):
        listed = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return [entry["Key"] for entry in listed.get("Contents", ())]

    def __getitem__(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def __setitem__(self, key, body):
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=body)

    def __delitem__(self, key):
        self.s3.delete_object(Bucket=self.bucket, Key=key)

    def lines_rejected(self, key):
        return [json.loads(line)["line"] for line in self[key].splitlines()]


@pytest.fixture
def objects(db, monkeypatch):
    monkeypatch.setattr(undo_steps, "LAST_LANDING_SECONDS", 0)
    monkeypatch.setattr("dynaferry.connectors.dynamodb.sink._LOCAL_LANDING_SECONDS", 0)
    return Objects(db)


@pytest.fixture
def on_new_disk(objects, monkeypatch, tmp_path):
    """Give the options of a run that shares only the state on S3 with earlier runs."""
    disks = count()
    monkeypatch.delenv("DYNAFERRY_STATE_DIR")

    def options(**more):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"disk-{next(disks)}"))
        return Job(state=objects.url("state"), **more)

    return options


def lose_each_first_reply(proxy, part_of_path):
    seen = set()

    def rule(call):
        if part_of_path in call.path and (call.path, call.body) not in seen:
            seen.add((call.path, call.body))
            call.forward()
            return DROP

    proxy.on("PUT", rule)


def deny_puts_after(proxy, allowed):
    calls = count(1)
    denied = error("AccessDeniedException")
    proxy.on("PutItem", lambda call: denied if next(calls) > allowed else None)


def test_a_killed_update_goes_on_exactly_once_and_is_undone(cli, db, proxy, objects, on_new_disk):
    table, log = db.create(items=numbered(6)), objects.url("undo/log")
    script = write("fix.py", "def fix(item):\n    return item | {'n': item['n'] + 10}\n")
    update = "update", table, f"--transform={script}:fix", "--undo-log", log, "--job-id=fix"
    update += "--state", objects.url("state")

    def start():
        disk = {"XDG_STATE_HOME": str(Path.cwd() / f"disk-{len(proxy.calls)}")}
        return cli.start(*update, env=disk, main="support.short_leases")

    gate = proxy.gate("TransactWriteItems", lambda call: call.number > 1 and call.forward())
    first = start()
    gate.wait()
    first.kill()
    proxy.heal()
    assert objects.keys("undo/log.parts/")

    lose_each_first_reply(proxy, "/undo/")
    start().wait().says("Resuming")
    table.holds(*(item(f"k{n}", n=n + 10) for n in range(6)))
    assert objects.keys("undo/") == ["undo/log"]
    assert dynaferry.undo(log, job=on_new_disk()).ok
    table.holds(*numbered(6))


def test_a_stopped_job_is_undone_from_its_parts_which_no_other_job_takes(db, proxy, objects):
    table, log = db.create(items=[item("k0", n=-1)]), objects.url("log")
    deny_puts_after(proxy, 2)
    with pytest.raises(StoppedError):
        dynaferry.copy(rows_csv(5), str(table), job=Job(undo_log=log))
    proxy.heal()
    with pytest.raises(RefusedError, match="holds the changes of an earlier run"):
        dynaferry.delete(table.name, all=True, job=Job(undo_log=log))

    first, *_ = objects.keys("log.parts/")
    body = objects[first]
    del objects[first]
    with pytest.raises(RefusedError, match=f"{first} is missing"):
        dynaferry.undo(log)
    objects[first] = body
    assert dynaferry.undo(log).ok
    table.holds(item("k0", n=-1))


def test_no_write_is_sent_before_its_part_is_stored(db, proxy, objects):
    table = db.create(items=numbered(2))
    proxy.on("PUT", lambda c: s3_error(c, "AccessDenied", 403) if ".parts/" in c.path else None)
    with pytest.raises(DynaferryError, match="PutObject"):
        dynaferry.delete(table.name, all=True, job=Job(undo_log=objects.url("log")))
    table.holds(*numbered(2))


def test_a_log_has_one_writer_whatever_the_state(objects):
    def opened(id=None):
        log = S3LogFile(objects.url("log"), session)
        log.find()
        if id:
            log.create(Header(table="t", table_id="", region="", id=id))
        log.open_to_append()
        log.append(b'{"id":0,"fate":"made"}\n')
        return log

    session = Session(Connection())
    replaced, winner, twin = opened("first"), opened("second"), opened()
    winner.close()
    for loser in (replaced, twin):
        with pytest.raises(DynaferryError, match="Another run has written"):
            loser.close()


def test_parts_of_version_1_are_read_and_newer_ones_refused(objects):
    folder = Path(__file__).with_name("undo_log_parts_1")
    for file in filter(Path.is_file, folder.rglob("*")):
        objects[file.relative_to(folder).as_posix()] = file.read_bytes()
    log = S3LogFile(objects.url("log"), Session(Connection()))

    def entries():
        log.find()
        return [(entry.after, entry.fate) for entry in read_entries(log.open(), log.name)]

    whole = [(item("a", n=2), None), (None, "made"), (item("b"), None)]
    assert entries() == whole
    last = objects.keys("log.parts/")[-1]
    joined = log.open().read()
    objects[last] = objects[last].replace(b'part":1', b'part":2')
    with pytest.raises(DynaferryError, match="newer dynaferry"):
        entries()
    # This is what a kill between joining the parts and removing them leaves.
    objects["log"] = joined
    assert entries() == whole


def test_a_resume_needs_the_local_log_as_the_last_run_left_it(db, proxy):
    table, source, log = db.create(), rows_csv(6), Path("a.undo")

    def load():
        return dynaferry.copy(source, str(table), job=Job(undo_log="a.undo", job_id="a"))

    copies = []
    for _ in range(2):
        deny_puts_after(proxy, 1)
        with pytest.raises(StoppedError):
            load()
        proxy.heal()
        copies.append(log.read_bytes())
    log.unlink()
    with pytest.raises(RefusedError, match="not the undo log that this job began"):
        load()
    log.write_bytes(copies[0])
    with pytest.raises(StoppedError, match="lacks the changes"):
        load()
    log.write_bytes(copies[1])
    assert load().ok
    assert dynaferry.undo(log).ok
    table.holds()


def test_repairs_and_many_tables_keep_their_files_on_s3(db, objects):
    table = db.create(items=[item("k0", n=-1)])
    source = write("rows.csv", "id,n\nk0,0\nk1,x\n")
    job = Job(undo_log=objects.url("repair"), rejects=objects.url("bad"))
    dynaferry.verify(source, str(table), shape=NUMBERS, check=Check(repair=True), job=job)
    table.holds(item("k0", n=0))
    assert objects.lines_rejected("bad") == [3]
    dynaferry.undo(job.undo_log)
    table.holds(item("k0", n=-1))

    db.create(name=f"{table.name}-from-a", items=[item("a", n=1), item("b", n="x")])
    target = db.create(name=f"{table.name}-to-a")
    job = Job(undo_log=objects.url("undo/*"), rejects=objects.url("bad-*"))
    dynaferry.copy(f"{table}-from-*", f"{table}-to-*", shape=NUMBERS, job=job)
    assert objects.keys() == ["bad", "bad-a", "repair", "undo/a"]
    dynaferry.undo(objects.url("undo/a"))
    target.holds()


def test_a_migration_lists_its_rejects_on_s3(cli, db, objects):
    old, new = db.create(items=[item("a", n=1), item("b", n="x")], stream=BOTH), db.create()
    cli(
        "sync", old, new, "--type=n:N", "--rejects", objects.url("bad"), "--cutover", *NOW, status=1
    )
    assert json.loads(objects["bad"])["key"] == ["b"]


def bad_rows():
    """Write 3 bad rows, of which the last is too far on to be read with the first two."""
    rows = ["a,x", "b,x", *["skip,1"] * 6000, "c,x"]
    return write("rows.csv", "id,n\n" + "\n".join(rows) + "\n")


def test_rejects_on_s3_follow_the_rules_of_a_local_file(cli, db, proxy, objects):
    table, url = db.create(), objects.url("bad.jsonl")
    options = table, "--type=n:N", "--rejects", url
    source = write("rows.csv", "id,n\na,x\nb,1\n")
    objects["bad.jsonl"] = "mine"
    cli("copy", source, *options, "--dry-run", status=2).says("exists. Give --overwrite")
    lose_each_first_reply(proxy, "/bad.jsonl")
    result = cli("copy", source, *options, "--overwrite", "--json", status=1)
    assert result.json["rejects_file"] == url
    assert objects.keys() == ["bad.jsonl"]

    objects["bad.jsonl"] = fixed = objects["bad.jsonl"].replace(b'"x"', b'"2"')
    cli("copy", url, *options)
    table.holds(item("a", n=2), item("b", n=1))
    assert objects["bad.jsonl"] == fixed

    objects["rows.csv"] = "id,n\na,1\n"
    job = Job(rejects=objects.url("rows.csv"))
    for other, refusal in (("rows.csv", "is the source"), ("*.csv", "would be read")):
        with pytest.raises(RefusedError, match=refusal):
            dynaferry.copy(objects.url(other), "out.jsonl", job=job)


def test_an_embulk_job_loads_its_rejects_from_s3(db, objects):
    table, job = db.create(), Job(rejects=objects.url("bad"))
    file = embulk.file_job(table, "a,x\n", {"columns": embulk.columns(id="string", n="long")})
    assert dynaferry.run(file, job=job).rejected == 1
    objects["bad"] = objects["bad"].replace(b'{"unreadable":{"S":"x"}}', b'{"N":"2"}')
    assert dynaferry.run(file, job.rejects, job=job).ok
    table.holds(item("a", n=2))


def test_an_edited_object_is_left_alone_and_a_restart_replaces_only_its_own(db, objects):
    table, source, url = str(db.create()), bad_rows(), objects.url("bad.jsonl")

    def load(**options):
        return dynaferry.copy(source, table, shape=NUMBERS, job=Job(rejects=url, **options))

    for restart in (False, True):
        with pytest.raises(StoppedError):
            load(max_rejects=1, restart=restart)
        assert objects.lines_rejected("bad.jsonl") == [2, 3]
    objects["bad.jsonl"] = edited = objects["bad.jsonl"].replace(b'"x"', b'"1"')
    assert load(resume=True).earlier_rejects_files == [url]
    assert objects["bad.jsonl"] == edited
    assert objects.lines_rejected("bad.2.rejects.jsonl") == [6004]


def test_an_upload_that_seemed_to_fail_is_not_taken_for_an_edit(db, proxy, objects):
    def store_but_deny(call):
        if call.body:
            call.forward()
            return s3_error(call, "AccessDenied", 403)

    table, source, url = str(db.create()), write("rows.csv", "id,n\na,x\n"), objects.url("bad")
    proxy.on("PUT", store_but_deny)
    with pytest.raises(StoppedError):
        dynaferry.copy(source, table, shape=NUMBERS, job=Job(rejects=url))
    proxy.heal()
    dynaferry.copy(source, table, shape=NUMBERS, job=Job(rejects=url, resume=True))
    assert objects.keys() == ["bad"]
    assert objects.lines_rejected("bad") == [2]


def test_with_state_on_s3_no_reject_is_lost_with_a_disk(db, objects, on_new_disk):
    table, source = db.create(), bad_rows()

    def load(**options):
        return dynaferry.copy(source, str(table), shape=NUMBERS, job=on_new_disk(**options))

    with pytest.raises(StoppedError):
        load(max_rejects=1)
    key = f"state/rejects/{table.name}.rejects.jsonl"
    assert load(resume=True).rejects_file == objects.url(key)
    assert objects.lines_rejected(key) == [2, 3, 6004]
