"""`sync --verify`: a baseline and dirty keys, in place of a scan while the writers are stopped."""

import os
import sqlite3
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from dynaferry.cli.demo.emulator import free_port
from support.application import writing_to
from support.command import eventually, job_status, write
from support.db import item, numbered
from support.migrations import (
    BOTH,
    NOW,
    has,
    hide_records,
    hold_reply,
    is_on,
    lose_writes,
    start_verified,
    until,
    wait_for_a_later_check,
)
from support.proxy import DROP, error, reply


def with_constant(module, name, value):
    """Return the options of a transform that changes nothing but one of the job's constants."""
    code = f"import dynaferry.commands.sync.{module} as module\nmodule.{name} = {value}\n"
    return "--transform", write("constant.py", f"{code}f = lambda item: item\n") + ":f"


def segment_scans(proxy):
    return [call for call in proxy.made("Scan") if "Segment" in call.json]


def differences(cli, *arguments):
    result = cli("sync", *arguments, "--cutover", *NOW, "--json", status=1)
    return result.counts("different", "missing", "extra")


def written(running, count):
    until(running, lambda status: status["read"] >= count and not status["spool_records"])


@pytest.mark.parametrize("workers", [1, 2])
def test_a_verified_job_cuts_over_without_a_scan(cli, db, proxy, workers):
    own, port = {"pk": {"S": "OTHER#1"}}, free_port()
    old, new = db.create(items=numbered(300), stream=BOTH), db.create("pk:S", items=[own])
    job = old, new, "--set", "pk=USER#{id}"
    with writing_to(old, 320):
        running = start_verified(
            cli, *job, "--verify", "--metrics-port", port, "--workers", workers
        )
        eventually(lambda: cli("jobs", "--json").json["jobs"][0]["verified"] is True)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
            assert b"\ndynaferry_verified 1\n" in metrics.read()
        cli("sync", *job, "--cutover", status=1).says("still arriving")
    scans = len(segment_scans(proxy))
    result = cli("sync", *job, "--cutover", "--settle", 1, "--json")
    assert result.counts("safe", "short", "ignored") == (True, True, 1)
    assert "assumes that the writers have stopped" in result.json["reason"]
    assert "within 1.0 s" in result.json["reason"]
    assert len(segment_scans(proxy)) == scans
    running.wait()
    new.holds(own, *(one | {"pk": {"S": "USER#" + one["id"]["S"]}} for one in old.items()))


def test_without_verify_it_says_how_long_the_cutover_will_take(cli, db):
    old, new = db.create(items=numbered(50), stream=BOTH), db.create()
    running = cli.start("sync", old, new, "--max-rcu", 1000)
    until(running, lambda status: status.get("phase") == "Following")
    assert "likely to keep the writers stopped for" in running.err
    assert job_status()["cutover_seconds"] > 0
    assert cli("jobs", "--json").json["jobs"][0]["verified"] is False
    assert cli("sync", old, new, "--cutover", "--json").counts("short", "same") == (False, 50)


def test_what_the_baseline_finds_blocks_the_cutover_until_a_repair(cli, db, proxy):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create(items=[item("own")])
    lose_writes(proxy, lambda call: True)
    running = cli.start("sync", old, new, "--verify")
    until(running, lambda status: status.get("differences") == 3)
    assert "3 keys differ" in cli("jobs").out
    assert differences(cli, old, new) == (0, 3, 0)
    cli("verify", old, new, "--one-way", "--repair")
    cli("sync", old, new, "--cutover", *NOW)


def test_a_repair_voids_the_baseline(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    cli("verify", write("stale.jsonl", '{"id": "a", "v": 0}\n'), new, "--repair")
    assert differences(cli, old, new) == (1, 0, 0)
    assert "compared in full again" in running.err


def test_a_bad_write_behind_the_scan_is_found(cli, db, proxy):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create()
    gate = hold_reply(proxy, "Scan", lambda c: is_on(c, old) and bool(proxy.made("BatchWriteItem")))
    running = cli.start("sync", old, new, "--verify", "--segments", 1)
    gate.wait()
    lose_writes(proxy, lambda call: True)
    old.put(item("a", v=2))
    written(running, 2)
    gate.open()
    assert differences(cli, old, new) == (1, 0, 0)


def test_a_key_is_marked_only_once_its_write_is_acknowledged(cli, db, proxy):
    old, new = db.create(items=[item("a", v="x")], stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    gate = proxy.gate("BatchWriteItem", lambda call: has(call, "y"))
    old.put(item("a", v="y"))
    gate.wait()
    lose_writes(proxy, lambda call: has(call, "x"))
    old.put(item("a", v="x"))
    until(running, lambda status: status["spool_records"] == 2)
    wait_for_a_later_check(proxy, old)
    gate.open()
    written(running, 5)
    assert differences(cli, old, new) == (1, 0, 0)


def test_a_mark_outlasts_a_kill_and_a_stopped_job_cuts_over_without_a_scan(cli, db, proxy):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    proxy.gate("BatchGetItem")
    lose_writes(proxy, lambda call: True)
    old.put(item("a", v=2))
    written(running, 2)
    running.kill()
    proxy.heal()
    assert cli("jobs", "--json").json["jobs"][0]["verified"] is False
    scans = len(segment_scans(proxy))
    assert differences(cli, old, new) == (1, 0, 0)
    assert len(segment_scans(proxy)) == scans


def test_a_look_does_not_clear_a_key_that_was_marked_meanwhile(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    gate = hold_reply(proxy, "BatchGetItem", lambda call: is_on(call, old))
    old.put(item("a", v=1))
    gate.wait()
    lose_writes(proxy, lambda call: True)
    old.put(item("a", v=2))
    written(running, 2)
    gate.open()
    assert differences(cli, old, new) == (1, 0, 0)


def test_too_many_dirty_keys_void_the_baseline(cli, db):
    old, new = db.create(stream=BOTH), db.create()
    job = old, new, *with_constant("verification.verifier", "_MOST_GROWTH", 5)
    running = start_verified(cli, *job, "--verify")
    wait_until = time.monotonic() + 60
    while "compared in full again" not in running.err:
        assert time.monotonic() < wait_until
        old.put(*(item(f"k{n}", at=time.time_ns()) for n in range(20)))
    cli("sync", *job, "--cutover", "--settle", 1)
    new.holds(*old.items())


@pytest.mark.parametrize("doubt", ["timeout", "kill", "timeout in the backfill"])
def test_a_key_stays_dirty_while_a_write_to_it_may_land(cli, db, proxy, doubt):
    old, new = db.create(items=[item("a", v=0)], stream=BOTH), db.create()
    drops = [DROP]
    if doubt != "timeout in the backfill":
        running = start_verified(cli, old, new, "--verify")
    if doubt == "kill":
        gate = proxy.gate("BatchWriteItem")
        old.put(item("a", v=1))
        gate.wait()
        running.kill()
        proxy.heal()
    else:
        proxy.on("BatchWriteItem", lambda call: drops.pop() if drops else None)
    if doubt != "timeout":
        running = cli.start("sync", old, new, "--verify")
        until(
            running,
            lambda status: status.get("pid") == running.process.pid and status.get("verified"),
        )
    if doubt != "kill":
        old.put(item("a", v=1))
    written(running, 2)
    wait_for_a_later_check(proxy, old)
    new.put(item("a", v="landed late"))
    assert differences(cli, old, new) == (1, 0, 0)


@pytest.mark.parametrize("second_comes", ["before", "after"])
def test_a_second_owner_of_a_key_blocks_the_cutover(cli, db, proxy, second_comes):
    write("t.py", "def f(item):\n    return {'id': item['to']}\n")
    old, new = db.create(items=[item("a", to="x")], stream=BOTH), db.create()
    job = old, new, "--transform", "t.py:f"
    # A collision among these would be refused at once.
    first_items = reply({"Items": old.items(), "LastEvaluatedKey": item("a")})
    if second_comes == "before":
        running = until(cli.start("sync", *job), lambda status: status.get("phase") == "Following")
        running.kill()
        proxy.on("Scan", lambda call: None if "Segment" in call.json else first_items)
        old.put(item("b", to="x"))
        running = cli.start("sync", *job, "--verify")
        until(running, lambda status: status.get("differences"))
    else:
        start_verified(cli, *job, "--verify")
        old.put(item("b", to="x"))
    cli("sync", *job, "--cutover", *NOW, status=1).says("get one key")


def test_a_key_that_passes_to_another_item_is_no_collision(cli, db):
    write("t.py", "def f(item):\n    return {'id': item['to']}\n")
    old, new = db.create(items=[item("a", to="x")], stream=BOTH), db.create()
    job = old, new, "--transform", "t.py:f"
    start_verified(cli, *job, "--verify")
    old.put(item("a", to="y"))
    old.put(item("b", to="x"))
    cli("sync", *job, "--cutover", "--settle", 1)
    new.holds(item("x"), item("y"))


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_item_that_the_target_cannot_take_blocks_the_cutover_until_it_is_mended(cli, db, when):
    old, new = db.create(items=[item("b", g=1)], stream=BOTH), db.create(indexes=["g:N"])
    if when == "before":
        old.put(item("a", g="text"))
    running = cli.start("sync", old, new, "--verify")
    until(running, lambda status: status.get("verified") or status.get("differences"))
    old.put(item("a", g="text"))
    cli("sync", old, new, "--cutover", *NOW, status=1).says("cannot take some", "id='a'")
    old.put(item("a", g=2))
    cli("sync", old, new, "--cutover", *NOW)


def test_the_baseline_goes_on_after_a_kill(cli, db, proxy):
    old, new = db.create(items=numbered(200), stream=BOTH), db.create()
    gate = proxy.gate("Scan", lambda call: is_on(call, new) and call.json.get("Segment") == 0)
    running = cli.start("sync", old, new, "--verify")
    gate.wait()
    until(running, lambda status: "comparing in full" in (status.get("verification") or ""))
    wait_for_a_later_check(proxy, old)
    running.kill()
    proxy.heal()
    scans = len(segment_scans(proxy))
    cli("sync", old, new, "--cutover", *NOW).says("Every key matched")
    assert [call.json["Segment"] for call in segment_scans(proxy)[scans:]] == [0]


def test_a_record_that_comes_within_the_settle_time_is_applied(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    start_verified(cli, old, new, "--verify")
    hiding = hide_records(proxy)
    old.put(item("late"))
    asking = cli.start("sync", old, new, "--cutover", "--settle", 6)
    eventually(lambda: "Waiting 6" in asking.err)
    asked = time.monotonic()
    eventually(lambda: time.monotonic() > asked + 3)
    hiding.clear()
    asking.wait()
    new.holds(item("late"))


def test_the_settle_time_grows_with_how_late_the_stream_has_been(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    job = old, new, *with_constant("cutover.attempt", "SETTLE_SECONDS", 0)
    running = start_verified(cli, *job, "--verify")
    wait_for_a_later_check(proxy, old)
    hiding, polls = hide_records(proxy), len(proxy.made("GetRecords"))
    old.put(item("late"))
    eventually(lambda: len(proxy.made("GetRecords")) > polls + 14)
    hiding.clear()
    written(running, 3)
    cli("sync", *job, "--cutover").says("late before")


def test_an_audit_reports_what_came_late_and_applies_nothing(cli, db, proxy):
    old, new = db.create(items=numbered(1), stream=BOTH), db.create()
    cli("sync", old, new, "--audit", status=2).says("nothing to audit")
    start_verified(cli, old, new, "--verify")
    old.put(item("in time"))
    eventually(lambda: len(new.items()) == 2)
    hiding = hide_records(proxy)
    old.put(item("late"))
    cli("sync", old, new, "--cutover", *NOW)
    switched = time.time()
    cli("sync", old, new, "--audit").says("no proof yet")
    waiting = cli.start("sync", old, new, "--audit", "--settle", 600)
    eventually(lambda: "until the shards close" in waiting.err)
    hiding.clear()
    waiting.wait(1).says("before the switch", "late")
    eventually(lambda: time.time() > switched + 1)
    old.call("DeleteItem", Key=item("k0"))
    result = cli("sync", old, new, "--audit", "--json", status=1)
    assert [(c["key"], c["event"], c["after_switch"]) for c in result.json["changes"]] == [
        (item("late"), "INSERT", False),
        (item("k0"), "REMOVE", True),
    ]
    new.holds(*numbered(1), item("in time"))


def test_an_audit_is_a_proof_once_the_shards_have_closed(cli, db):
    old, new = db.create(items=numbered(1), stream=BOTH), db.create()
    cli("sync", old, new, "--cutover")
    waiting = cli.start("sync", old, new, "--audit", "--settle", 600)
    eventually(lambda: "until the shards close" in waiting.err)
    old.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
    waiting.wait().says("closed, and read to their end")
    cli("sync", old, new, "--audit").says("shows no later writes")


def test_closing_the_stream_brings_out_a_record_however_late(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    hiding = hide_records(proxy)
    old.put(item("late"))
    gate = hold_reply(proxy, "UpdateTable", lambda call: True)
    asking = cli.start("sync", old, new, "--cutover", "--close-stream")
    gate.wait()
    gate.open()
    polls = len(proxy.made("GetRecords"))
    eventually(lambda: len(proxy.made("GetRecords")) > polls + 30 or asking.process.poll() == 0)
    hiding.clear()
    asking.wait().says("up to the end of the stream")
    running.wait()
    new.holds(item("late"))
    assert not old.describe().get("StreamSpecification", {}).get("StreamEnabled")


def test_the_stream_stays_on_if_the_cutover_cannot_succeed(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    start_verified(cli, old, new, "--verify")
    closing = "sync", old, new, "--cutover", "--close-stream"
    with writing_to(old, 20):
        cli(*closing, status=1).says("still arriving")
    assert not proxy.made("UpdateTable")
    proxy.on("UpdateTable", lambda call: error("AccessDeniedException", "not allowed"))
    cli(*closing, status=1).says("stays on")
    cli("sync", old, new, "--cutover", *NOW)


def test_after_a_kill_with_the_stream_off_the_tables_are_compared_in_full(cli, db, proxy):
    old, new = db.create(items=numbered(1), stream=BOTH), db.create()
    gate = hold_reply(proxy, "UpdateTable", lambda call: True)
    running = cli.start("sync", old, new, "--verify", "--cutover", "--close-stream")
    gate.wait()
    running.kill()
    proxy.heal()
    old.put(item("unseen"))
    old.call("DeleteItem", Key=item("k0"))
    cli("sync", old, new, status=2).says("is off now", "--restart")
    assert differences(cli, old, new) == (0, 1, 1)


def test_keys_that_come_and_go_or_only_change_add_nothing_to_the_state(cli, db, proxy):
    old, new = db.create(items=numbered(20), stream=BOTH), db.create()
    running = start_verified(cli, old, new, "--verify")
    for n in range(20):
        old.put(item(f"k{n}", changed=1), item(f"brief{n}"))
        old.call("DeleteItem", Key=item(f"brief{n}"))
    written(running, 80)
    until(running, lambda status: status["dirty_keys"] == 0)
    (path,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).rglob("kept-written.db")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM written").fetchone() == (20,)
