import os
import random
import signal
import urllib.request
from pathlib import Path

import pytest

from dynaferry.cli.demo.emulator import free_port
from support.application import writing_to
from support.command import eventually, job_status, read_lines, write
from support.db import bag, item, numbered
from support.exports import ExportService
from support.migrations import age_streams, compares, is_on
from support.proxy import DROP, error, reply, throttled

BOTH = "NEW_AND_OLD_IMAGES"


def following(running):
    eventually(
        lambda: running.process.poll() is not None or job_status().get("phase") == "Following"
    )
    assert running.process.poll() is None, running.err
    return running


def test_a_reshaped_migration_under_writes_faults_and_a_kill_in_each_phase(cli, db, proxy):
    own = {"pk": {"S": "OTHER#1"}}
    source, target = db.create(items=numbered(1500)), db.create("pk:S", items=[own])
    write("t.py", "def f(r):\n    return None if r['n'] % 5 == 0 else r\n")
    command = [
        "sync",
        source,
        target,
        "--enable-stream",
        "--set",
        "pk=USER#{id}",
        "--transform",
        "t.py:f",
        "--segments",
        3,
    ]
    chance = random.Random(3)

    def faults(call):
        roll = chance.random()
        if call.operation == "GetRecords" and roll < 0.1:
            return (
                error("ExpiredIteratorException")
                if roll < 0.05
                else error("LimitExceededException")
            )
        if call.operation == "BatchWriteItem" and roll < 0.1:
            return throttled() if roll < 0.08 else call.forward() and DROP
        return error("InternalServerError", status=500) if roll > 0.98 else None

    def kill_at(operation, when, *more):
        gate = proxy.gate(operation, when)
        proxy.on("*", faults)
        running = cli.start(*command, *more)
        gate.wait()
        running.kill()
        proxy.heal()

    with writing_to(source, 1600):
        kill_at("GetRecords", lambda call: True)
        kill_at("Scan", lambda call: call.json.get("Segment") == 2)
        kill_at("BatchWriteItem", lambda call: job_status().get("phase") == "Following")
    kill_at("Scan", lambda call: compares(call, target), "--cutover")
    proxy.on("*", faults)
    assert cli(*command, "--cutover", "--json").json["safe"]
    target.holds(
        own,
        *(
            one | {"pk": {"S": "USER#" + one["id"]["S"]}}
            for one in source.items()
            if int(one["n"]["N"]) % 5
        ),
    )
    assert all(
        source.name not in call.json["RequestItems"] for call in proxy.made("BatchWriteItem")
    )
    assert not list(Path(os.environ["DYNAFERRY_STATE_DIR"]).rglob("spool*"))
    cli(*command, status=2).says("was cut over", "--restart")


def test_an_item_deleted_or_changed_between_scan_and_write_ends_right(cli, db, proxy):
    source, target = (
        db.create(items=[item("deleted"), item("changed", v=1)], stream=BOTH),
        db.create(),
    )
    gate = proxy.gate("BatchWriteItem")
    running = cli.start("sync", source, target, "--segments", 1)
    gate.wait()
    source.call("DeleteItem", Key=item("deleted"))
    source.put(item("changed", v=2))
    eventually(lambda: job_status().get("spool_records") == 2)
    gate.open()
    cli("sync", source, target, "--cutover").says("Asking the running job")
    running.wait()
    target.holds(item("changed", v=2))


def test_history_from_before_the_job_does_not_touch_the_targets_own_items(cli, db):
    source, target = (
        db.create(items=[item("reused")], stream=BOTH),
        db.create(items=[item("reused", v="own")]),
    )
    source.call("DeleteItem", Key=item("reused"))
    cli("sync", source, target, "--cutover")
    target.holds(item("reused", v="own"))


@pytest.mark.parametrize("view", ["KEYS_ONLY", "NEW_IMAGE", "OLD_IMAGE", BOTH])
def test_every_view_type_follows_inserts_updates_and_deletes(cli, db, proxy, view):
    def as_ttl_deletes(call):
        page = call.forward().json
        for record in page["Records"]:
            if record["eventName"] == "REMOVE":
                record["userIdentity"] = {
                    "Type": "Service",
                    "PrincipalId": "dynamodb.amazonaws.com",
                }
        return reply(page)

    proxy.on("GetRecords", as_ttl_deletes)
    source, target = db.create(items=[item("a", v=1), item("b")], stream=view), db.absent()
    following(cli.start("sync", source, target, "--create", "--rename", "v=w"))
    source.put(item("a", v={"B": "AP8="}), item("c"), item("d"))
    for key in "bd":
        source.call("DeleteItem", Key=item(key))
    eventually(lambda: bag(target.items()) == bag([item("a", w={"B": "AP8="}), item("c")]))


def test_two_sources_share_a_target_and_a_key_that_changes_leaves_nothing_behind(cli, db):
    users, orders = (
        db.create(items=[item("1", state="new")], stream=BOTH),
        db.create(items=[item("1")], stream=BOTH),
    )
    target = db.create("pk:S")
    user_job = ["sync", users, target, "--set", "pk={state}#{id}"]
    following(cli.start(*user_job))
    users.put(item("1", state="paid"))
    cli("sync", users, target, "--set", "pk=USER#{id}", "--cutover", status=2).says(
        "other shape options"
    )
    cli(*user_job, "--cutover")
    cli("sync", orders, target, "--set", "pk=ORDER#{id}", "--cutover")
    assert target.column("id", key="pk") == {"paid#1": "1", "ORDER#1": "1"}


def test_what_cannot_stay_exact_is_refused(cli, db):
    target = db.create("pk:S")
    off, thin = (
        db.create(items=[item("a", email="x")]),
        db.create(items=[item("a")], stream="NEW_IMAGE"),
    )
    cli("sync", off, target, "--set", "pk={id}", status=2).says("--enable-stream")
    cli("sync", off, target, "--set", "pk={email}", "--enable-stream", status=2).says(
        "does not determine"
    )
    assert not off.describe().get("StreamSpecification", {}).get("StreamEnabled")
    cli("sync", thin, target, "--set", "pk=USER#{id}", status=2).says("no old images")
    cli("sync", thin, thin, status=2).says("both source and target")


def test_a_cutover_says_when_changes_still_arrive_and_the_job_goes_on(cli, db):
    source, target = db.create(stream=BOTH), db.create()
    running = following(cli.start("sync", source, target))
    with writing_to(source, 50):
        cli("sync", source, target, "--cutover", status=1).says("still arriving")
    cli("sync", source, target, "--cutover")
    running.wait().says("Cut over")
    target.holds(*source.items())


def test_a_change_during_the_verification_blocks_the_cutover(cli, db, proxy):
    source, target = db.create(stream=BOTH), db.create()
    gate = proxy.gate("Scan", lambda call: compares(call, target))
    running = cli.start("sync", source, target, "--cutover")
    gate.wait()
    source.put(item("late"))
    gate.open()
    running.wait(1).says("still arriving")


def test_a_refused_change_blocks_the_cutover_until_it_is_mended(cli, db):
    source, target = db.create(stream=BOTH), db.create(indexes=["g:N"])
    following(cli.start("sync", source, target))
    source.put(item("a", g="text"))
    cli("sync", source, target, "--cutover", status=1).says("cannot take some source items")
    (reject,) = read_lines(f"{target.name}.rejects.jsonl")
    assert reject["record"] == item("a", g="text")
    source.put(item("a", g=1))
    cli("sync", source, target, "--cutover")


def test_an_item_that_the_job_wrote_and_the_source_lost_blocks_the_cutover(cli, db):
    source, target = db.create(items=[item("a")], stream=BOTH), db.create(items=[item("own")])
    following(cli.start("sync", source, target))
    source.call("DeleteItem", Key=item("a"))
    eventually(lambda: len(target.items()) == 1)
    target.put(item("a"))
    assert cli("sync", source, target, "--cutover", "--json", status=1).json["extra"] == 1


def test_collisions_from_a_transform_block_the_cutover(cli, db):
    source = db.create(stream=BOTH)
    write("t.py", "def f(r):\n    return {'id': 'same'}\n")
    command = ["sync", source, db.create(), "--transform", "t.py:f"]
    following(cli.start(*command))
    source.put(item("a"), item("b"))
    cli(*command, "--cutover", status=1).says("get one key")


@pytest.mark.parametrize("gap", ["trimmed", "replaced", "re-created"])
def test_a_gap_stops_the_job_with_the_way_out(cli, db, proxy, gap):
    source, target = db.create(items=numbered(1), stream=BOTH), db.create(items=[item("own")])
    running = following(cli.start("sync", source, target))
    source.put(item("streamed"))
    eventually(lambda: len(target.items()) == 3)
    running.process.send_signal(signal.SIGTERM)
    running.wait(130)
    for key in ("k0", "streamed"):
        source.call("DeleteItem", Key=item(key))
    if gap == "trimmed":
        proxy.on("GetRecords", lambda call: error("TrimmedDataAccessException"))
    elif gap == "replaced":
        source.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
        source.call(
            "UpdateTable", StreamSpecification={"StreamEnabled": True, "StreamViewType": BOTH}
        )
    else:
        source.call("DeleteTable")
        db.create(name=source.name, stream=BOTH)
    cli("sync", source, target, status=3).says("changes are lost", "--restart")
    proxy.heal()
    assert (
        cli("sync", source, target, "--restart", "--cutover", "--json", status=1).json["extra"] == 2
    )
    for key in ("k0", "streamed"):
        target.call("DeleteItem", Key=item(key))
    cli("sync", source, target, "--cutover")


def test_an_outage_of_the_target_is_spooled_and_shown(cli, db, proxy):
    source, target, port = db.create(stream=BOTH), db.create(), free_port()
    following(cli.start("sync", source, target, "--metrics-port", port))
    proxy.on("BatchWriteItem", lambda call: error("ServiceUnavailable", status=503))
    source.put(*numbered(30))
    eventually(lambda: job_status()["spool_records"] == 30 and job_status()["lag"] > 2)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
        assert b"\ndynaferry_spool_records 30\n" in metrics.read()
    assert "Following" in (line := cli("jobs").out)
    assert "spool 30 changes" in line
    assert cli("jobs", "--json").json["jobs"][0]["running"]
    proxy.heal()
    eventually(lambda: job_status()["spool_records"] == 0)
    target.holds(*numbered(30))


def test_a_backfill_via_export_drops_no_record(cli, db, proxy):
    service = ExportService(proxy, db)
    source, target = service.table(items=numbered(3), stream=BOTH), db.create()
    # The export's cut lies before this change, which is older than the job.
    source.put(item("just before"))
    service.cut = lambda items: [one for one in items if "n" in one]
    age_streams(proxy)
    following(cli.start("sync", source, target, "--via-export", f"s3://{db.bucket()}/x"))
    eventually(lambda: len(target.items()) == 4)
    assert not any(is_on(call, source) for call in proxy.made("Scan"))
