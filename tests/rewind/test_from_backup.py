"""`rewind` and `changes` with a continuous backup as the source of changes."""

import time

import pytest

import dynaferry
from dynaferry import Read, RefusedError, StoppedError
from dynaferry.aws.storage.local import LocalStore
from dynaferry.commands.changes import log
from dynaferry.connectors.continuous import upkeep
from dynaferry.connectors.continuous.finding import find_backup
from dynaferry.formats.backup_log.packs import Pack
from dynaferry.formats.manifests import Scope
from support.command import write
from support.continuous import START, MadeUpBackup, at, caught_up, start_backup
from support.db import item, numbered
from support.migrations import BOTH

A1, A2, A3, B1, B2, C1, D1 = (
    item(id, n=int(n)) for id, n in ("a1", "a2", "a3", "b1", "b2", "c1", "d1")
)


@pytest.fixture
def table(db):
    return db.create(items=[A3, B2, C1])


@pytest.fixture
def backup(table):
    """Its log has the seconds from 1 to 40. A slow shard's change of c follows later ones."""
    made = MadeUpBackup(table=table.name, table_id=table.describe()["TableId"])
    made.segment((5, None, A1), (12, A1, A2), (13, B1, B2), horizon=3)
    made.segment((16, A2, A3), (17, D1, None, True), (25, B2, B1), (26, B1, B2), horizon=9)
    made.segment((14, None, C1), horizon=40)
    return made


def rewind(table, first=10, last=20):
    until = last and at(last)
    return dynaferry.rewind(table.name, "backups/", at=at(first), until=until, settle=0)


def seen(source="backups/", **options):
    return [
        (one.key["id"], one.time.timestamp() - START)
        for one in dynaferry.changes(source, **options)
    ]


def test_a_rewind_takes_its_range_and_its_later_writes_from_the_log(table, backup):
    summary = rewind(table)

    assert (summary.written, summary.deleted, summary.rejected, summary.expired) == (1, 1, 1, 1)
    table.holds(A1, B2)


def test_a_backup_that_cannot_give_the_range_or_the_items_is_refused(table, backup):
    def refusal(*times):
        with pytest.raises(RefusedError) as refused:
            rewind(table, *times)
        return str(refused.value)

    assert f"It has those from {at(1)} to {at(40)}" in refusal(-5)
    assert f"The latest that works is --until {at(40)}" in refusal(10, None)
    backup.table_id = "another"
    backup.new_span(since=50, gap="the table was re-created")
    backup.segment(horizon=60)
    assert "as it has a gap" in refusal(10, 55)
    assert "followed another table" in refusal(51, 55)
    backup.table_id = table.describe()["TableId"]
    for since, scope in ((70, Scope(shaped=("--mask",))), (80, Scope(partial=("--where",)))):
        backup.new_span(since=since)
        backup.spans[-1].scope = scope
        backup.segment(horizon=since + 5)
        assert f"was made with {scope}" in refusal(since, since + 5)
    backup.segment_path(3).unlink()
    assert "000000000003.jsonl.gz is missing" in refusal()
    table.holds(A3, B2, C1)


def test_a_rewind_to_the_present_waits_for_the_log(cli, db):
    table = db.create(items=numbered(2), stream=BOTH)
    before = caught_up(start_backup(cli, table, "backups/"))
    table.put(item("k0", n=-1), item("created"))

    cli("rewind", table, "backups/", "--at", before, "--settle=0")

    table.holds(*numbered(2))


def test_changes_gives_the_log_as_a_stream_would(cli, db, backup, table):
    assert seen(since=at(13), until=at(16)) == [("b", 13), ("a", 16), ("c", 14)]
    (expiry,) = dynaferry.changes("backups/", where="id = 'd'")
    assert (expiry.event, expiry.expired, expiry.old) == ("REMOVE", True, {"id": "d", "n": 1})
    with pytest.raises(RefusedError, match=f"The latest that works is --until {at(40)}"):
        seen(until=at(41))

    MadeUpBackup(table="other")
    cli("changes", "backups/", status=2).says("Choose one with --table")
    shown = cli("changes", "backups/", "--table", table.name).says(f"from {at(1)} to {at(40)}")
    replayed = db.create(items=[D1])
    cli("copy", write("changes.jsonl", shown.out), replayed)
    replayed.holds(A3, B2, C1)


def test_changes_of_one_key_skip_the_packs_that_lack_it(backup, monkeypatch):
    monkeypatch.setattr(upkeep, "_FEWEST_IN_A_PACK", 1)
    for first, last in ((1, 3), (4, 4)):
        upkeep.pack_segments(find_backup(LocalStore(), "backups/", None).log, first, last)
    read, segment = [], Pack.segment
    monkeypatch.setattr(Pack, "segment", lambda pack, n: read.append(n) or segment(pack, n))

    assert seen(where="id = 'c' AND n = 1") == [("c", 14)]
    assert set(read) == {4}


def test_following_gives_each_new_segment_and_stops_at_a_gap(backup, table, monkeypatch):
    monkeypatch.setattr(log, "_POLL_SECONDS", 0.01)
    read = Read(table=table.name)
    changes = dynaferry.changes("backups/", since=at(26), follow=True, read=read)
    assert next(changes).key == {"id": "b"}
    backup.segment((41, A3, None), horizon=42)
    assert next(changes).event == "REMOVE"

    backup.new_span(since=50, gap="the stream was switched off")
    backup.segment((51, None, D1), horizon=60)

    with pytest.raises(StoppedError, match=f"has a gap after {at(42)}"):
        next(changes)
    assert seen() == [("d", 51)]


def test_a_log_that_has_just_stopped_is_not_waited_for_without_end(table, backup, monkeypatch):
    monkeypatch.setattr(log, "_STOPPED_SECONDS", 0)
    backup.segment(horizon=int(time.time()) - START - 5)

    with pytest.raises(RefusedError, match="is not catching up"):
        rewind(table, last=None)
