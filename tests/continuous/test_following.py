"""`sync` from a continuous backup into a table."""

import os
import shutil
import time

import pytest

import dynaferry
from dynaferry import Follow, Job, Read, RefusedError, Shape, StoppedError, Write
from dynaferry.commands.sync.from_backup import cutover
from dynaferry.connectors.continuous import following
from dynaferry.connectors.dynamodb import sink
from support.command import eventually, job_status
from support.continuous import START, MadeUpBackup, start_backup
from support.db import item, numbered
from support.migrations import BOTH, has, until

CUTOVER = Follow(cutover=True)
A, B, C, D = (item(id, v=1) for id in "abcd")


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(following, "_LIST_SECONDS", 0.05)
    monkeypatch.setattr(sink, "_LOCAL_LANDING_SECONDS", 0)


def from_now(seconds):
    return int(time.time()) - START + seconds


def backup_of(*items, **how):
    made = MadeUpBackup(**how)
    made.base(*items, ended=1)
    made.segment(horizon=5)
    return made


class Once(dynaferry.Reporter):
    """Acts when the job first makes a note with these words."""

    def __init__(self, words, act):
        self.words, self.act, self.notes = words, act, []

    def note(self, message):
        self.notes.append(message)
        if self.act and self.words in message:
            act, self.act = self.act, None
            act()


def sync(target, then=None, **options):
    """`then` runs once the job follows the log."""
    options.setdefault("reporter", Once("Following the log", then))
    return dynaferry.sync("backups/", str(target), **options)


def test_a_table_follows_a_real_backup_through_a_kill_and_is_cut_over(db, cli, proxy, tmp_path):
    table, replica = db.create(items=numbered(3), stream=BOTH), db.absent()
    folder = f"s3://{db.bucket()}/shop/"
    keeping = start_backup(cli, table, folder, "--state", tmp_path / "backup")
    eventually(lambda: "will restore" in keeping.err and dynaferry.ls(folder)[0].state == "whole")

    def start():
        running = cli.start("sync", folder, replica, "--create", main="support.quick_backups")
        return until(running, lambda status: status.get("pid") == running.process.pid)

    running = until(start(), lambda status: status.get("phase") == "Following")
    table.put(item("k0", n=-1), item("new"))
    until(running, lambda status: status["written"] == 5 and status["lag"] < 10)
    assert "lag " in cli("jobs").out
    running.kill()
    table.call("DeleteItem", Key=item("k1"))
    running = start()
    result = dynaferry.sync(folder, str(replica), follow=CUTOVER)
    assert (result.safe, result.comparison.same) == (True, 3)
    running.wait(0)
    replica.holds(*table.items())
    assert (job_status()["read"], job_status()["deleted"]) == (6, 1)

    replica.put(item("k0", n=7))
    for again in (dynaferry.sync, dynaferry.copy):
        with pytest.raises(RefusedError, match="live"):
            again(folder, str(replica))
    shutil.rmtree(os.environ["DYNAFERRY_STATE_DIR"])
    with pytest.raises(RefusedError, match="no record of writing"):
        dynaferry.sync(folder, str(replica))
    assert item("k0", n=7) in replica.items()


def test_a_filter_and_a_new_key_follow_each_change(db):
    made, target = backup_of(A, B, C), db.absent()
    backup_of(D, table="other")
    with pytest.raises(RefusedError, match=r"Choose one with --table\."):
        sync(target, write=Write(create=True))
    options = {
        "read": Read(table="shop"),
        "shape": Shape(where="v < 5", set={"pk": "{v}#{id}"}),
        "write": Write(create=True, key="pk:S"),
    }
    dry = sync(target, job=Job(dry_run=True), **options)
    assert (dry.kind, dry.backfill.written) == ("dry run", 3)

    def change():
        made.segment((6, A, item("a", v=2)), (6, B, item("b", v=9)), horizon=7)
        made.segment((8, C, None), horizon=from_now(30))

    assert sync(target, change, follow=CUTOVER, **options).safe
    target.holds(item("a", v=2, pk="2#a"))


def test_a_cut_over_waits_for_the_backup_and_fails_if_a_change_came_after_the_request(db):
    made, target = backup_of(A), db.create()
    late = Once("Waiting until", lambda: made.segment((from_now(20), None, D), horizon=8))
    result = sync(target, follow=CUTOVER, reporter=late)
    assert not result.safe
    assert "still arriving at ddb://shop" in result.reason


def test_a_cut_over_fails_if_the_backup_has_stopped_or_the_target_differs(db, monkeypatch):
    made, target = backup_of(A, B), db.create(items=[item("own")])
    with monkeypatch.context() as patch:
        patch.setattr(cutover, "STALLED_SECONDS", 0)
        assert "has not grown" in sync(target, follow=CUTOVER).reason
    made.segment(horizon=from_now(30))
    target.put(item("a", v=2))
    result = sync(target, follow=CUTOVER)
    assert (result.safe, result.comparison.different, result.comparison.ignored) == (False, 1, 1)
    assert dynaferry.verify("backups/", str(target), check=dynaferry.Check(repair=True)).repaired
    assert sync(target, follow=CUTOVER).safe
    target.holds(A, B, item("own"))


def test_a_gap_stops_the_job_and_a_restart_deletes_what_the_source_has_deleted(db):
    made, target = backup_of(A, B, C), db.create(items=[item("own")])

    def lose_changes():
        made.segment((6, None, D), horizon=7)
        made.new_span(since=20, gap="The stream was switched off")

    for then in (lose_changes, None):
        with pytest.raises(StoppedError, match=r"has a gap \(The stream was .* --restart"):
            sync(target, then)
        target.holds(A, B, C, D, item("own"))
    with pytest.raises(RefusedError, match="cannot restore any later time yet"):
        sync(target, job=Job(restart=True))
    made.base(A, ended=21)
    made.segment(horizon=from_now(30))
    with pytest.raises(StoppedError, match=r"3 items .* more than half"):
        sync(target, job=Job(restart=True))
    assert sync(target, follow=CUTOVER, job=Job(max_deletes=4)).safe
    target.holds(A, item("own"))


def test_no_segment_is_skipped_and_none_is_taken_for_another(db):
    made, target = backup_of(A), db.create()

    def lose_a_segment():
        made.segment((6, None, B), horizon=7).rename("lost")
        made.segment((8, None, C), horizon=9)

    with pytest.raises(StoppedError, match=r"003.jsonl.gz is missing.* put that back"):
        sync(target, lose_a_segment)
    made.segment_path(3).write_bytes(b"damaged")
    with pytest.raises(StoppedError, match=r"003.jsonl.gz is damaged"):
        sync(target)
    target.holds(A)

    shutil.move("lost", made.segment_path(3))
    made.spans[0].changes += 1
    made.segment(horizon=10)
    with pytest.raises(StoppedError, match=r"005.jsonl.gz does not continue"):
        sync(target)
    target.holds(A, B, C)

    made.segment(horizon=11)
    for number in range(1, 6):
        made.segment_path(number).unlink()
    with pytest.raises(StoppedError, match="fallen behind the retention"):
        sync(target)


def test_a_resumed_backfill_reads_the_same_restore(db, proxy):
    made, target = backup_of(A), db.create(items=[item("own")])
    made.segment((5, None, B), horizon=5)
    # Someone else's item stops the backfill, once the job's first checks have passed.
    proxy.on("BatchWriteItem", lambda call: target.put(B) if has(call, "a") else None)
    with pytest.raises(StoppedError, match="no record of writing"):
        sync(target)
    made.segment((6, A, None), (6, None, C), horizon=7)
    made.base(B, C, ended=8)
    made.segment(horizon=from_now(30))
    assert sync(target, follow=Follow(cutover=True, overwrite=True, one_way=True)).safe
    assert (job_status()["written"], job_status()["deleted"]) == (3, 1)
    target.holds(B, C, item("own"))


def test_a_change_does_not_replace_an_item_that_the_job_has_not_written(db):
    made, target = backup_of(A), db.create(items=[item("b", v=7)])
    with pytest.raises(StoppedError, match="no record of writing"):
        sync(target, lambda: made.segment((6, None, B), (6, B, None), horizon=7))
    target.holds(A, item("b", v=7))


def test_what_cannot_work_is_refused_with_the_reason(db):
    table = db.create()
    backup_of(A, table_id=table.call("DescribeTable")["Table"]["TableId"])
    with pytest.raises(RefusedError, match="itself"):
        sync(table)
    with pytest.raises(RefusedError, match="does not determine"):
        sync(db.absent(), write=Write(create=True, key="v:N"))
    for name in ("reversible", "rollback", "audit", "close_stream", "enable_stream", "verify"):
        with pytest.raises(RefusedError, match="from a continuous backup, because"):
            sync(table, follow=Follow(**{name: True}))
    with pytest.raises(RefusedError, match="--table does not apply"):
        dynaferry.sync(str(table), "other", read=Read(table="shop"))
