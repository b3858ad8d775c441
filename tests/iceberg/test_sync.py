"""`sync` into an Iceberg table, and scans that are killed."""

import os
import random
import shutil
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest

import dynaferry
from dynaferry import Follow, Job, RefusedError, StoppedError, Write
from dynaferry.connectors.iceberg import expiry
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.engine.targets.iceberg import IcebergTarget
from support import quick_backups
from support.application import in_background
from support.command import eventually
from support.continuous import MadeUpBackup
from support.db import bag, item, numbered
from support.migrations import BOTH, NOW, has, syncing, until
from support.proxy import DROP

CREATE = Write(create=True)
VALUES = [
    {"N": "1.5"},
    {"N": "1e-100"},
    {"N": "9" * 38},
    {"S": "text"},
    {"BOOL": False},
    {"NULL": True},
    {"M": {"a": {"N": "1"}}},
    {"M": {"a": {"S": "x"}, "b": {"BOOL": True}}},
    {"L": [{"N": "1"}, {"N": "2"}]},
]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    quick_backups.follow_quickly(monkeypatch)


def lose_state():
    shutil.rmtree(os.environ["DYNAFERRY_STATE_DIR"])


def following(source, lake, job=Job(), **follow):
    follow = Follow(**{"commit_every": 0.05} | follow)
    return syncing(source, lake, write=CREATE, job=job, follow=follow)


def cut_over(source, lake, job=Job(), **follow):
    follow = Follow(**{"cutover": True, "settle": 0} | follow)
    return dynaferry.sync(str(source), lake.url, write=CREATE, job=job, follow=follow)


def counts(lake):
    return Counter((lake.position() or {"checkpoint": {"counts": {}}})["checkpoint"]["counts"])


def hold_scans(proxy):
    """Make a scan's pages small, and return a gate for those after each segment's first."""
    gate = proxy.gate("Scan", lambda call: has(call, "Segment") and has(call, "ExclusiveStartKey"))
    proxy.on("Scan", lambda call: call.forward(call.json | {"Limit": 5}))
    return gate


@contextmanager
def changing(table, keys, may_delete):
    """Change items, with ever more attributes. Gives the number of puts and of deletes."""
    chance, stop, made = random.Random(0), threading.Event(), Counter()

    def work():
        absent = set()
        for number in count():
            if stop.wait(0.03):
                return
            key = f"k{chance.randrange(keys)}"
            if may_delete.is_set() and key not in absent and chance.random() < 0.3:
                table.call("DeleteItem", Key=item(key))
                absent.add(key)
                made["deleted"] += 1
            else:
                name = f"a{chance.randrange(min(number // 8 + 1, 12))}"
                table.put(
                    item(key, change=number, **{n: chance.choice(VALUES) for n in ("n", name)})
                )
                absent.discard(key)
                made["written"] += 1

    with in_background(work, stop):
        yield made


def test_a_gap_stops_the_job_and_a_restart_removes_what_was_deleted(lake, db):
    source = db.create(items=numbered(5), stream=BOTH)
    with following(source, lake):
        source.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
    source.call("DeleteItem", Key=item("k1"))
    lose_state()
    with pytest.raises(StoppedError, match=r"switched off or replaced.*with --restart"):
        cut_over(source, lake, enable_stream=True)
    assert lake.rebuilt() == bag(numbered(5))

    assert cut_over(source, lake, Job(restart=True), enable_stream=True).safe
    assert lake.rebuilt() == bag(source.items())


@pytest.mark.parametrize("lake", ["glue", "sql"], indirect=True)
def test_a_live_sync_with_kills_and_lost_replies_gives_the_tables_items(lake, db, proxy, cli):
    source, is_scanned = db.create(items=numbered(60)), threading.Event()
    command = ["sync", source, lake, "--create", "--enable-stream", "--commit-every", 0.2]
    command += ["--location", lake.location] if lake.location else []

    def lose_reply(call):
        if call.number % 3 == 0:
            call.forward()
            return DROP

    def start(*more):
        return cli.start(*command, *more, main="support.lost_commit_replies")

    def after_commits(job, epoch):

        def has_committed(status):
            record = lake.record()
            return record["epoch"] == epoch and record["counter"] >= 4 and record["published"]

        return until(job, has_committed)

    proxy.on("UpdateTable", lambda call: lose_reply(call) if has(call, "TableInput") else None)
    gate, job = hold_scans(proxy), start()
    gate.wait()
    with changing(source, 60, is_scanned) as made:
        until(job, lambda status: status.get("read")).kill()
        assert lake.files() == []
        gate.open()
        after_commits(start(), 2).kill()
        # No item has come or gone during the scan, so it has read exactly 60.
        is_scanned.set()
        eventually(lambda: made["deleted"])
        after_commits(start(), 3).kill()
        lose_state()
        after_commits(start(), 4).kill()
    start("--cutover", *NOW).wait()

    assert lake.rebuilt() == bag(source.items())
    found = counts(lake)
    assert (found["written"], found["deleted"]) == (60 + made["written"], made["deleted"])
    assert lake.kind == "glue" or lake.named() <= lake.on_disk()


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_killed_scan_shows_nothing_and_goes_on_unless_another_run_has_claimed(
    lake, db, proxy, cli, is_overtaken
):
    source = db.create(items=numbered(60))
    dynaferry.copy(str(source), lake.url, write=CREATE)
    source.put(*numbered(60, version=2))
    gate, job = hold_scans(proxy), cli.start("copy", source, lake)
    until(job, lambda status: status.get("read") and status.get("pid") == job.process.pid).kill()
    assert lake.rebuilt() == bag(numbered(60))
    gate.open()
    source.put(*numbered(60, version=3))
    if is_overtaken:
        dynaferry.copy(str(source), lake.url, job=Job(state="other", restart=True))

    summary = dynaferry.copy(str(source), lake.url, job=Job(resume=True))

    versions = Counter(int(row["version"]) for row in lake.select())
    assert summary.written == versions.total() == 60
    assert set(versions) == ({3} if is_overtaken else {2, 3})


def test_the_position_outlasts_another_engines_compaction_and_expiry(lake, db):
    source = db.create(items=numbered(20))
    with following(source, lake, enable_stream=True):
        source.put(item("k1", n=-1))
        eventually(lambda: counts(lake)["written"] == 21)
    lake.compact()
    table = lake.table()
    older = {one.snapshot_id for one in table.snapshots()} - {table.metadata.current_snapshot_id}
    table.maintenance.expire_snapshots().by_ids(list(older)).commit()
    lose_state()
    source.put(item("k2", n=-2))

    assert cut_over(source, lake).safe
    assert (lake.rebuilt(), counts(lake)["written"]) == (bag(source.items()), 22)
    # A compaction is no edit, so the rows are still known to be this table's.
    assert lake.record()["mirrors"]


def test_an_idle_sync_stores_its_position_waits_out_an_outage_and_sees_a_rollback(
    lake, db, monkeypatch
):
    monkeypatch.setattr(IcebergTarget, "idle_seconds", 0)
    source, outage = db.create(items=numbered(3)), []

    def find(link, real=CatalogLink.find):
        if outage:
            raise outage.pop()
        return real(link)

    monkeypatch.setattr(CatalogLink, "find", find)
    with following(source, lake, enable_stream=True) as ended:
        counter = lake.record()["counter"]
        outage += [ConnectionRefusedError("The catalog is down.")] * 3
        eventually(lambda: lake.record()["counter"] > counter + 1 or ended.done())
        assert (outage, ended.done()) == ([], False)
        assert len(lake.files()) == 1
        assert lake.position()["documents"]["follow"]["shards"]

        def roll_back_first(link, table, request, real=CatalogLink.commit):
            lake.roll_back()
            return real(link, table, request)

        monkeypatch.setattr(CatalogLink, "commit", roll_back_first)
        with pytest.raises(StoppedError, match="rolled back"):
            ended.result(60)
    with pytest.raises(RefusedError, match=r"rolled back.*--restart"):
        cut_over(source, lake)


def test_a_backup_is_followed_with_no_state_and_restarted_after_its_gap(lake):
    backup, (a, b, c, d) = MadeUpBackup(), numbered(4)
    backup.base(a, b, c, ended=1)
    backup.segment(horizon=3)
    with following("backups/", lake):
        backup.segment((4, None, d), horizon=5)
        eventually(lambda: counts(lake)["written"] == 4)
    lose_state()
    backup.segment((6, a, None), horizon=10)
    with following("backups/", lake) as ended:
        eventually(lambda: counts(lake)["deleted"])
        assert (lake.rebuilt(), counts(lake)["read"]) == (bag([b, c, d]), 5)
        backup.new_span(since=20, gap="records expired")
        with pytest.raises(StoppedError, match=r"has a gap.*--restart"):
            ended.result(60)

    backup.base(b, c, ended=21)
    backup.segment(horizon=30)
    with following("backups/", lake, Job(restart=True)):
        assert lake.rebuilt() == bag([b, c])


@pytest.mark.parametrize("lake", ["rest"], indirect=True)
def test_s3_tables_is_left_to_do_its_own_upkeep(lake, db, monkeypatch):
    monkeypatch.setattr(expiry, "_FIVE_DAYS_MS", 1)
    source = db.create(items=numbered(4))
    with following(source, lake, enable_stream=True):
        source.put(item("k1", n=-1), item("k2", n=-2))
    assert cut_over(source, lake).safe

    assert lake.items() == bag(source.items())
    # Half of the first file is deleted, and every snapshot is overdue.
    assert max(file.record_count for file in lake.files()) == 4
    assert len(lake.table().snapshots()) == lake.record()["sequence"]
