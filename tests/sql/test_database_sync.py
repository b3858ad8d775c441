"""`sync` into a database, which holds the job's position."""

import asyncio
import json
import os
import shutil
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Follow, Format, Job, Read, Write
from dynaferry.commands.sync.held import from_table
from dynaferry.commands.sync.held.position import Followed
from dynaferry.commands.sync.held.spool import MarkedSpool
from dynaferry.commands.sync.verification import dirty_keys
from dynaferry.commands.sync.verification.baseline import Baseline
from dynaferry.commands.verify import diff_report
from dynaferry.connectors.continuous.following import LogSource
from dynaferry.connectors.dynamodb.streams.spool import Shard
from dynaferry.connectors.sql_tables import sink
from dynaferry.engine.targets.holding import HoldingTarget
from dynaferry.formats.backup_log.records import Header
from dynaferry.state.held_positions import decode_position
from support import continuous, quick_backups
from support.application import writing_to
from support.command import eventually, job_status, read_items
from support.continuous import START, MadeUpBackup
from support.db import bag, fresh_name, item, numbered
from support.exports import ExportService
from support.migrations import BOTH, NOW, age_streams, syncing, until
from support.proxy import Reply, reply
from support.relay import Relay
from support.servers import PASSWORD
from support.sql import execute, select

URL = "sqlite:///a.db"
WRITE, EXISTING = Write(create=True, to_table="t"), Write(to_table="t")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    quick_backups.follow_quickly(monkeypatch)
    monkeypatch.setattr(sink, "_COMMIT_SECONDS", 0.01)
    monkeypatch.setattr(diff_report, "_SETTLE_SECONDS", 0)


def stored(url=URL, table="t"):
    dynaferry.copy(url, "back.jsonl", read=Read(table=table), format=Format(overwrite=True))
    return bag(read_items("back.jsonl"))


def position(url=URL, table="t"):
    ((text,),) = select(url, f"SELECT position FROM dynaferry_jobs WHERE table_name = '{table}'")
    return json.loads(text)


def counts():
    return tuple(position()["checkpoint"]["counts"][name] for name in ("written", "deleted"))


def lose_state():
    shutil.rmtree(os.environ["DYNAFERRY_STATE_DIR"])


def cut_over(source, url=URL, job=Job(), write=WRITE, **follow):
    follow = Follow(**{"cutover": True, "settle": 0} | follow)
    return dynaferry.sync(str(source), url, write=write, job=job, follow=follow)


def running(source, url=URL, write=WRITE, **options):
    return syncing(source, url, write=write, **options)


def follow_once(source, **options):
    with running(source, **options):
        pass


@contextmanager
def stopping_after_first_rows(monkeypatch):
    commit = sink.Writer.commit

    def stopping(self, position, database):
        commit(self, position, database)
        if position.held.checkpoint.counts.read:
            raise dynaferry.DynaferryError("The machine is lost.")

    with monkeypatch.context() as patch:
        patch.setattr(sink, "_MOST_BYTES", 0)
        patch.setattr(sink.Writer, "commit", stopping)
        with pytest.raises(dynaferry.StoppedError, match="machine is lost"):
            yield


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
def test_a_live_sync_with_kills_and_a_dropped_connection_ends_verified(url, db, cli):
    source, low, rest = db.create(items=numbered(60)), fresh_name(), fresh_name()
    with closing(Relay(url)) as relay:
        tables = "--entity", f"{low}=n < 500000", "--to-table", rest
        command = "sync", source, relay.url, *tables, "--create", "--enable-stream", "--verify"

        def start():
            job = cli.start(*command, main="support.quick_backups")
            until(job, lambda now: now.get("pid") == job.process.pid and now.get("read"))
            read = job_status()["read"]
            return until(job, lambda now: now["phase"] == "Following" and now["read"] > read)

        with writing_to(source, 60):
            start().kill()
            start().kill()
            lose_state()
            job = start()
            with relay.cut():
                until(job, lambda status: status["trouble"])
                shown = cli("jobs").out + cli("jobs", "--json").out
            until(job, lambda status: status["verified"] and not status["trouble"])
        result = cli(*command, "--cutover", *NOW, "--json")
    assert result.counts("safe", "short") == (True, True)
    assert "127.0.0.1" in shown
    assert sorted(stored(url, low) + stored(url, rest)) == sorted(bag(source.items()))
    state = [one for one in Path(os.environ["DYNAFERRY_STATE_DIR"]).rglob("*") if one.is_file()]
    texts = job.wait().err, result.err, shown, str(select(url, "SELECT * FROM dynaferry_jobs"))
    assert PASSWORD not in "".join(texts)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in state)


def test_a_job_with_no_state_goes_on_counts_once_and_remembers_its_cutover(db, proxy, monkeypatch):
    source = db.create(items=numbered(30), stream=BOTH)
    proxy.on("Scan", lambda call: call.forward(call.json | {"Limit": 10}))
    with stopping_after_first_rows(monkeypatch):
        cut_over(source)
    assert 0 < counts()[0] < 30
    lose_state()
    source.put(item("k1", n=-1))
    with running(source):
        eventually(lambda: counts() == (31, 0))
    assert "stream" not in position()["parts"]
    lose_state()
    source.call("DeleteItem", Key=item("k2"))
    assert cut_over(source).safe
    assert (counts(), stored()) == ((31, 1), bag(source.items()))

    lose_state()
    execute(URL, "UPDATE t SET n = 99")
    for job in (Job(), Job(restart=True)):
        with pytest.raises(dynaferry.RefusedError, match="was cut over"):
            cut_over(source, job=job, overwrite=True)
        with pytest.raises(dynaferry.RefusedError, match="was cut over"):
            dynaferry.copy(str(source), URL, write=WRITE, job=job)
    assert select(URL, "SELECT DISTINCT n FROM t") == [(99,)]
    execute(URL, "DELETE FROM dynaferry_jobs")
    assert cut_over(source, overwrite=True).safe


def test_the_spool_keeps_what_the_database_has_not_committed(db, proxy, monkeypatch):
    """The stream no longer shows the change, and the job's own checkpoint is past it."""
    source = db.create(items=numbered(2), stream=BOTH)
    monkeypatch.setattr(HoldingTarget, "commit_seconds", 60)
    with monkeypatch.context() as patch, running(source):
        patch.setattr(sink, "_COMMIT_SECONDS", 60)
        eventually(lambda: counts() == (2, 0))
        patch.setattr(sink.DatabaseSink, "_commit", lambda *_: asyncio.sleep(0))
        source.put(item("late", n=1))
        eventually(lambda: job_status()["read"] == 3)
        assert job_status()["spool_records"] == 1
    assert counts() == (2, 0)
    proxy.on("GetRecords", lambda call: _without_records(call.forward()))
    assert cut_over(source).safe
    assert counts() == (3, 0)


def _without_records(answer):
    return Reply(reply(answer.json | {"Records": []}).body)


def test_a_position_never_passes_an_unapplied_page_and_any_other_empties_the_spool(tmp_path):
    parent, ended = Shard("p", None, 1.0, "1"), Shard("p", None, 2.0, "2", finished=True)
    child = Shard("c", "p", 2.0, finished=True)
    with closing(MarkedSpool(tmp_path / "spool.db")) as spool:
        spool.save([parent], b"[1]", 1)
        spool.save([ended], b"[2]", 1)
        spool.save([child])
        assert spool.mark_after(1).shards == {"p": parent}
        assert spool.mark_after(2).shards == {"p": ended, "c": child}
    with closing(MarkedSpool(tmp_path / "spool.db")) as spool:
        # The commit of the first page has landed, and the job was killed before it knew.
        spool.go_on_from([parent])
        assert (spool.page_after(0), spool.shards()) == ((2, b"[2]"), {"p": ended, "c": child})
        # The database has been put back to an earlier time.
        spool.go_on_from([earlier := Shard("p", None, 0.5, "0")])
        assert (spool.page_after(0), spool.shards()) == (None, {"p": earlier})
        assert spool.mark_after(0).shards == {"p": earlier}


def test_a_second_run_fences_the_first_and_voids_its_baseline(db, proxy, monkeypatch, tmp_path):
    source, verify = db.create(items=numbered(3), stream=BOTH), Follow(verify=True)
    monkeypatch.setattr(HoldingTarget, "commit_seconds", 0.05)
    with running(source, follow=verify) as first:
        eventually(lambda: job_status()["verified"])
        follow_once(source, job=Job(state=tmp_path / "other"))
        assert first.exception(30).error_code == "taken_over"
    execute(URL, "UPDATE t SET n = 99 WHERE id = 'k1'")
    result = cut_over(source)
    assert (result.safe, result.short, result.comparison.different) == (False, True, 1)


def test_a_state_that_is_behind_the_database_voids_its_baseline(db, monkeypatch):
    """A run that is killed leaves such a state on S3. This one has not marked a refused change."""
    source, state = db.create(items=numbered(1), stream=BOTH), os.environ["DYNAFERRY_STATE_DIR"]
    execute(URL, "CREATE TABLE t (id text PRIMARY KEY, n integer CHECK (n >= 0))")
    with running(source, follow=Follow(verify=True)):
        eventually(lambda: job_status()["verified"])
    shutil.copytree(state, "uploaded")
    with running(source):
        source.put(item("refused", n=-1))
        eventually(lambda: select(URL, "SELECT * FROM dynaferry_rejects"))
    lose_state()
    shutil.copytree("uploaded", state)
    # The two runs now look like one.
    execute(URL, "UPDATE dynaferry_jobs SET epoch = epoch - 1")
    # The item of a large table would not be in its sample.
    monkeypatch.setattr(from_table, "_sampled_keys", lambda *_: [])
    assert not cut_over(source).safe


def test_a_short_cutover_notices_a_table_that_was_replaced(db):
    source = db.create(items=numbered(3), stream=BOTH)
    with running(source, follow=Follow(verify=True)):
        eventually(lambda: job_status()["verified"])
    execute(URL, "DROP TABLE t")
    execute(URL, "CREATE TABLE t (id text PRIMARY KEY, n integer)")
    execute(URL, "INSERT INTO t VALUES ('k1', 1)")
    result = cut_over(source)
    assert (result.safe, result.short, result.comparison.missing) == (False, True, 2)


def test_keys_are_checked_only_once_their_writes_are_committed(db, proxy, monkeypatch):
    source = db.create(items=numbered(3), stream=BOTH)
    monkeypatch.setattr(HoldingTarget, "commit_seconds", 600)
    monkeypatch.setattr(sink, "_COMMIT_SECONDS", 600)
    monkeypatch.setattr(dirty_keys, "_REST_SECONDS", 0)
    with running(source, follow=Follow(verify=True)):
        eventually(lambda: job_status()["verified"])
        source.put(item("k1", n=-1))
        eventually(lambda: proxy.made("BatchGetItem"))
        assert counts() == (4, 0)


def test_a_backfill_from_an_export_goes_on_with_that_export_without_state(db, proxy, monkeypatch):
    service = ExportService(proxy, db)
    source = service.table(items=numbered(3), stream=BOTH)
    age_streams(proxy)
    with stopping_after_first_rows(monkeypatch):
        follow_once(source, read=Read(via_export=f"s3://{db.bucket()}/x"))
    lose_state()
    follow_once(source)
    assert stored() == bag(source.items())
    assert len(proxy.made("ExportTableToPointInTime")) == 1


def test_the_position_of_version_1_is_read():
    held = decode_position(Path(__file__).with_name("sync_position_1.json").read_text(), "a.db")
    followed = Followed.at(held)
    assert (held.checkpoint.counts.written, held.is_cut_over) == (4, False)
    assert followed.migration.backfilled
    assert [bool(shard.sequence) for shard in followed.shards] == [True]


def test_a_gap_stops_the_job_and_a_restart_removes_what_was_deleted(db):
    source = db.create(items=numbered(5), stream=BOTH)
    follow_once(source)
    source.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
    source.call("DeleteItem", Key=item("k1"))
    lose_state()
    with pytest.raises(dynaferry.StoppedError, match=r"switched off or replaced.*with --restart"):
        cut_over(source, enable_stream=True)
    follow_once(source, job=Job(restart=True), follow=Follow(enable_stream=True))
    assert stored() == bag(source.items())


def test_rows_of_others_are_refused_and_an_overwrite_leaves_none(db):
    source = db.create(items=numbered(2), stream=BOTH)
    others = db.create(items=[item(key, n=-1) for key in ("k1", "a", "b", "c")])
    dynaferry.copy(str(others), URL, write=WRITE)
    for job in (Job(), Job(restart=True)):
        with pytest.raises(dynaferry.RefusedError, match=r"already has rows.*--overwrite"):
            cut_over(source, job=job)
    assert stored() == bag(others.items())
    execute(URL, "INSERT INTO t (id) VALUES ('')")
    with pytest.raises(dynaferry.StoppedError, match="1 row whose key no item can have"):
        cut_over(source, overwrite=True)
    execute(URL, "DELETE FROM t WHERE id = ''")
    with pytest.raises(dynaferry.StoppedError, match="more than half"):
        cut_over(source)
    lose_state()
    with running(source, job=Job(max_deletes=3)):
        assert stored() == bag(source.items())
    # Tables that someone has emptied get a new backfill.
    execute(URL, "DELETE FROM t")
    assert cut_over(source).safe


@pytest.mark.parametrize("verify", [[], ["--verify"]])
def test_a_row_that_the_database_refuses_is_a_reject_and_blocks_the_cutover(db, cli, verify):
    source = db.create(items=[item("a", n=1), item("b", n=-1)], stream=BOTH)
    execute(URL, "CREATE TABLE t (id text PRIMARY KEY, n integer CHECK (n > 0))")
    command = "sync", source, URL, "--to-table", "t", "--cutover", *NOW, *verify
    result = cli(*command, "--json", status=1, main="support.quick_backups")
    assert "t.rejects.jsonl" in result.json["reason"]
    assert "CHECK" in select(URL, "SELECT reject FROM dynaferry_rejects")[0][0]
    source.put(item("b", n=2))
    assert cut_over(source, write=EXISTING).safe


def grow_at_cutover(monkeypatch, backup, now, *changes):
    """Add two segments once a cut-over has seen the log's end. `now` is DynamoDB's time."""
    last_header = LogSource.last_header

    async def growing(source):
        header = await last_header(source)
        monkeypatch.setattr(LogSource, "last_header", last_header)
        monkeypatch.setattr(continuous, "Header", partial(Header, begun=START + now))
        backup.segment(horizon=now - 5)
        backup.segment(*changes, horizon=now + 10)
        return header

    monkeypatch.setattr(LogSource, "last_header", growing)


def test_a_cutover_from_a_backup_does_not_go_by_this_machines_clock(monkeypatch):
    backup, (a, b, c), ahead = MadeUpBackup(), numbered(3), int(time.time()) - START + 600
    backup.base(a, ended=1)
    backup.segment(horizon=ahead - 30)
    grow_at_cutover(monkeypatch, backup, ahead, (ahead + 5, None, b))
    assert "still arriving" in cut_over("backups/", settle=None).reason
    grow_at_cutover(monkeypatch, backup, ahead + 60, (ahead + 58, None, c))
    assert cut_over("backups/", settle=None).safe
    assert stored() == bag([a, b, c])


def test_a_backup_is_followed_with_no_state_and_restarted_after_its_gap(monkeypatch):
    backup, (a, b, c, d) = MadeUpBackup(), numbered(4)
    backup.base(a, b, c, ended=1)
    backup.segment((2, None, d), horizon=5)
    follow_once("backups/")
    lose_state()
    backup.segment((6, a, None), horizon=10)
    backup.new_span(since=20, gap="records expired")
    backup.base(b, c, ended=21)
    backup.segment(horizon=30)
    with pytest.raises(dynaferry.StoppedError, match=r"has a gap.*--restart"):
        cut_over("backups/", settle=None)
    assert stored() == bag([b, c, d])
    grow_at_cutover(monkeypatch, backup, 40)
    assert cut_over("backups/", settle=None, job=Job(restart=True)).safe
    assert stored() == bag([b, c])
    lose_state()
    with pytest.raises(dynaferry.RefusedError, match="was cut over"):
        cut_over("backups/", settle=None)


def test_options_that_cannot_apply_are_refused_and_a_dry_run_changes_nothing(db, cli):
    source = db.create(items=numbered(2))
    cli("sync", source, URL, "--reversible", status=2).says("--reversible does not apply")
    cli("sync", source, "other", "--to-table", "t", status=2).says("only to a database")
    cli("sync", source, URL, "--create", status=2).says("--enable-stream")
    assert (
        "CREATE TABLE" in cli("sync", source, URL, "--create", "--enable-stream", "--dry-run").out
    )
    assert not Path("a.db").exists()


def test_a_repair_works_beside_a_running_sync_only_from_its_table_and_never_after_a_cut_over(
    db, monkeypatch
):
    source, notes = db.create(items=numbered(3), stream=BOTH), []
    monkeypatch.setattr(Baseline, "void", lambda *all, void=Baseline.void: notes.append(void(*all)))
    dynaferry.copy(str(source), "backup/")

    def repair(source=source, **shaping):
        write, check = Write(to_table="t"), Check(repair=True)
        return dynaferry.verify(str(source), URL, write=write, check=check, **shaping)

    with running(source, follow=Follow(verify=True)):
        eventually(lambda: job_status().get("verified"))
        execute(URL, "UPDATE t SET n = 9 WHERE id = 'k1'")
        with pytest.raises(dynaferry.RefusedError, match="may be older"):
            repair("backup/")
        with pytest.raises(dynaferry.RefusedError, match="would write other rows"):
            repair(drop=["n"])
        assert repair().repaired == 1
        # The sync cannot vouch for what another job wrote, so it compares in full again.
        eventually(lambda: notes)
        source.put(item("later"))
        eventually(lambda: len(select(URL, "SELECT * FROM t")) == 4)
    assert cut_over(source).safe
    with pytest.raises(dynaferry.RefusedError, match="may be live"):
        repair()
