"""A sync replaces and deletes only the items that it has a record of writing."""

import asyncio
import shutil
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from dynaferry.commands.sync import written
from support.command import eventually, job_status
from support.db import item, numbered
from support.exports import ExportService
from support.migrations import (
    BOTH,
    NOW,
    age_streams,
    has,
    is_on,
    start_following,
    start_verified,
    until,
)
from support.proxy import reply
from support.servers import ROOT
from support.stored_jobs import SyncInBackfill, row, rows

NO_RECORD = "has no record of writing it"


@pytest.fixture
def fresh_disk(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("DYNAFERRY_STATE_DIR", str(tmp_path / "fresh"))


def hide_first_items(proxy):
    """The samples of both tables are empty, as if the items lay further on."""
    page = reply({"Items": []})
    proxy.on("Scan", lambda c: page if c.json["Limit"] == 100 and not has(c, "Segment") else None)


def test_a_cutover_from_another_state_folder_reverts_nothing(cli, db, fresh_disk):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create()
    cli("sync", old, new, "--cutover")
    new.put(item("k0", n="the application's"))
    new.call("DeleteItem", Key=item("k1"))
    live = new.items()
    fresh_disk()
    cli("sync", old, new, "--cutover", status=2).says(NO_RECORD, "Nothing was written")
    new.holds(*live)
    assert cli("jobs", "--json").json["jobs"] == []


@pytest.mark.parametrize("options", [(), ("--verify", *NOW)])
def test_on_a_fresh_disk_what_was_deleted_meanwhile_blocks_the_cutover(
    cli, db, fresh_disk, options
):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create()
    start_following(cli, old, new).kill()
    old.call("DeleteItem", Key=item("k0"))
    fresh_disk()
    command = "sync", old, new, "--cutover", *options
    cli(*command, status=2).says(NO_RECORD, "--overwrite")
    cli(*command, "--overwrite", status=1).says("1 extra", "--one-way", "--delete-extra")
    cli(*command, "--restart", status=1).says("1 extra")
    cli("verify", old, new, "--repair", "--delete-extra", "--max-deletes", 1)
    cli(*command)
    new.holds(*old.items())


def test_one_way_tells_a_running_job_that_the_other_items_are_the_targets_own(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create()
    new.put(item("a", v=0), item("own"))
    running = cli.start("sync", old, new, "--overwrite", "--verify")
    until(running, lambda status: status.get("differences"))
    result = cli("sync", old, new, "--cutover", "--one-way", *NOW, "--json")
    assert result.counts("safe", "ignored") == (True, 1)
    new.holds(item("a", v=1), item("own"))


def test_the_advice_for_a_changed_filter_finds_what_the_old_one_left(cli, db):
    old, new = db.create(items=numbered(4), stream=BOTH), db.create(items=[item("own")])
    start_following(cli, old, new, "--where", "n < 2").kill()
    command = "sync", old, new, "--where", "n >= 2", "--cutover"
    assert "forget" not in cli(*command, status=2).says("give --restart").err
    assert cli(*command, "--restart", "--json", status=1).counts("extra", "ignored") == (2, 1)
    assert len(cli("jobs", "--json").json["jobs"]) == 1


@pytest.mark.parametrize("how", ["scan", "workers", "export"])
def test_the_backfill_stops_at_an_item_that_the_first_look_missed(cli, db, proxy, how):
    options = ("--workers", 2) if how == "workers" else ()
    create = db.create
    if how == "export":
        create, options = ExportService(proxy, db).table, ("--via-export", f"s3://{db.bucket()}/x")
        age_streams(proxy)
    old, new = create(items=numbered(5), stream=BOTH), db.create(items=[item("k3", theirs=1)])
    hide_first_items(proxy)
    stopped = cli("sync", old, new, *options, "--cutover", status=None).says("'k3'", NO_RECORD)
    assert stopped.status in (2, 3)
    assert item("k3", theirs=1) in new.items()


@pytest.mark.parametrize("change", ["put", "delete"])
def test_the_replay_stops_at_an_item_that_came_later(cli, db, proxy, change):
    old, new = db.create(items=[item("a")], stream=BOTH), db.create(items=[item("own")])
    if change == "put":
        running = start_following(cli, old, new)
        new.put(item("b", theirs=1))
        old.put(item("b"))
    else:
        old.put(item("b"))
        gate = proxy.gate("Scan", lambda call: has(call, "Segment"))
        running = cli.start("sync", old, new)
        gate.wait()
        old.call("DeleteItem", Key=item("b"))
        new.put(item("b", theirs=1))
        gate.open()
    running.wait(3).says("'b'", NO_RECORD)
    new.holds(item("a"), item("own"), item("b", theirs=1))
    new.call("DeleteItem", Key=item("b"))
    cli("sync", old, new, "--cutover")


def test_an_empty_target_is_read_only_for_the_keys_that_changes_add(cli, db, proxy):
    old, new = db.create(items=numbered(30), stream=BOTH), db.create()
    running = start_following(cli, old, new)
    old.put(item("k1", n="changed"), item("added"))
    old.call("DeleteItem", Key=item("k2"))
    until(running, lambda status: status["read"] == 33)
    reads = [call.json["RequestItems"][new.name]["Keys"] for call in proxy.made("BatchGetItem")]
    assert reads == [[item("added")]]


def test_a_resumed_backfill_tells_its_own_writes_from_others(cli, db, proxy):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create()
    gate = proxy.gate("BatchWriteItem", lambda call: call.forward())
    running = cli.start("sync", old, new, "--segments", 1)
    gate.wait()
    running.kill()
    proxy.heal()
    old.put(item("later"))
    new.put(item("later", theirs=1))
    cli("sync", old, new, "--cutover", status=3).says("'later'", NO_RECORD)
    assert item("later", theirs=1) in new.items()


def test_what_version_1_sent_without_a_record_does_not_stop_its_job(cli, db, proxy, tmp_path):
    archive = ROOT / "tests/project/version_1/stopped/sync_in_backfill.zip"
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    with closing(SyncInBackfill(cli, db, proxy)) as job:
        job.unpack(tmp_path / "unpacked")
        job.target.put(*rows(0, 23))
        job.make_spooled_changes()
        job.stream.delete(row(22))
        job.run(*job.command, "--cutover")
        job.target.holds(*job.source.items())


@pytest.mark.parametrize("phase", ["backfill", "replay"])
def test_two_syncs_that_both_find_a_key_free_are_not_both_safe(cli, db, proxy, phase):
    items = [item("shared")] if phase == "backfill" else []
    first, second = db.create(items=items, stream=BOTH), db.create(items=[item("shared")])
    new = db.create()
    gate = proxy.gate("BatchWriteItem", lambda call: call.number == 1)
    slow = cli.start("sync", first, new)
    if phase == "replay":
        until(slow, lambda status: status.get("phase") == "Following")
        first.put(item("shared"))
    gate.wait()
    quick = cli("sync", second, new, "--enable-stream", "--cutover", status=None)
    gate.open()
    stopped = slow.wait(3) if phase == "backfill" else quick
    stopped.says("both write some of the same keys")
    cli("sync", first if phase == "backfill" else second, new, "--cutover", status=3)


def test_a_backfill_into_an_empty_table_starts_to_look_once_another_sync_begins(cli, db, proxy):
    first, second = db.create(items=numbered(8), stream=BOTH), db.create(stream=BOTH)
    new = db.create()
    gate = proxy.gate("Scan", lambda call: is_on(call, first) and call.json.get("Segment") == 1)
    slow = cli.start("sync", first, new, "--segments", 2)
    left = first.call("Scan", Segment=1, TotalSegments=2)["Items"]
    eventually(lambda: job_status().get("read") == 8 - len(left) > 0)
    listed = time.time()
    second.put(theirs := left[0] | {"theirs": {"N": "1"}})
    cli("sync", second, new, "--cutover")
    eventually(lambda: time.time() > listed + 1)
    gate.open()
    slow.wait(3).says(NO_RECORD)
    assert theirs in new.items()


def test_a_sync_the_other_way_does_not_overwrite_a_table_that_was_never_left(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create(stream=BOTH)
    start_verified(cli, old, new, "--verify").kill()
    old.put(item("a", v=2))
    cli("sync", new, old, "--cutover", status=2).says(NO_RECORD)
    old.holds(item("a", v=2))


def test_keys_of_many_blocks_all_reach_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(written, "_BLOCK_DIGESTS", 700)
    keys = [(f"k{n}",) for n in range(3000)]

    async def record(some):
        job = SimpleNamespace(id="job", folder=tmp_path)
        with closing(written.WrittenKeys(job)) as record:
            await record.append(some)
            await record.index()
            return record.unknown(keys)

    assert asyncio.run(record(keys[:2500])) == keys[2500:]
    assert asyncio.run(record(keys[2400:2999])) == keys[2999:]
