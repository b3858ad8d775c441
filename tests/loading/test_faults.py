"""What the real service does to a writer, and what a crash does."""

import os
import random
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Shape
from support.command import eventually, job_status, read_lines, rows_csv, write
from support.db import item
from support.proxy import DROP, Reply, error, throttled


def is_b(entry):
    return entry["PutRequest"]["Item"]["id"] == {"S": "b"}


def test_unprocessed_items_are_sent_again(cli, db, proxy):
    table = db.create()
    proxy.on(
        "BatchWriteItem", lambda call: call.leave_unprocessed(is_b) if call.number <= 2 else None
    )
    cli("copy", write("a.csv", "id\na\nb\nc\n"), table)
    table.holds(item("a"), item("b"), item("c"))


def test_an_item_that_never_gets_through_fails_the_run_by_name(cli, db, proxy):
    proxy.on("BatchWriteItem", lambda call: call.leave_unprocessed(is_b))
    cli("copy", write("a.csv", "id\na\nb\nc\n"), db.create(), "--retry-for", 1, status=3).says(
        "id='b'", "--resume"
    )


@pytest.mark.parametrize(
    "fault",
    [
        lambda call: throttled(),
        lambda call: error("ThrottlingException"),
        lambda call: error("RequestLimitExceeded"),
        lambda call: Reply(b"slow down", 429),
        lambda call: error("ReplicatedWriteConflictException", status=409),
        lambda call: error("TransactionConflictException"),
        lambda call: Reply(b"<html>", 503),
        lambda call: call.forward() and error("InternalServerError", status=500),
        lambda call: call.forward() and DROP,
        # A reply that says all is well, but is not the one that was sent.
        lambda call: Reply(b'{"UnprocessedItems":{}}', 200, {"x-amz-crc32": "1"}),
    ],
    ids=[
        "throughput",
        "throttling",
        "request limit",
        "429",
        "replica",
        "transaction",
        "503",
        "500",
        "dropped",
        "crc",
    ],
)
def test_a_passing_fault_loses_nothing(cli, db, proxy, fault):
    table = db.create()
    proxy.on("BatchWriteItem", lambda call: fault(call) if call.number in (2, 3, 6) else None)
    assert cli("copy", rows_csv(200), table, "--json").counts("read", "written") == (200, 200)
    assert len(table.items()) == 200


def test_the_batch_mates_of_an_item_that_the_service_refuses_are_written(cli, db, proxy):
    table = db.create()
    refusal = error("ValidationException", "the vector has the wrong length")
    proxy.on("BatchWriteItem", lambda call: refusal if item("k7", n="7") in call.items else None)
    result = cli("copy", rows_csv(30), table, "--json", status=1)
    assert [(r["line"], r["reason"]) for r in read_lines(result.json["rejects_file"])] == [
        (9, "the vector has the wrong length")
    ]
    assert len(table.items()) == 29


def test_an_overtaken_row_is_sent_after_all_if_its_successor_is_refused(cli, db, proxy):
    table = db.create()
    proxy.on(
        "BatchWriteItem",
        lambda call: error("ValidationException") if item("a", v="4") in call.items else None,
    )
    result = cli("copy", write("a.csv", "id,v\na,1\na,2\na,3\na,4\n"), table, "--json", status=1)
    assert result.counts("written", "rejected") == (3, 1)
    table.holds(item("a", v="3"))


def test_a_late_write_does_not_overwrite_a_newer_one(cli, db, proxy):
    table = db.create()
    newer_stored, landed = threading.Event(), threading.Event()

    def land_late(call):
        # As late as it can: after the newer write if that comes, and otherwise well after the
        # client's retry.
        newer_stored.wait(1.5)
        call.forward()
        landed.set()

    def rule(call):
        if call.number == 1:
            threading.Thread(target=land_late, args=(call,)).start()
            return DROP
        answer = call.forward()
        if item("a", v="new") in call.items:
            newer_stored.set()
        return answer

    proxy.on("BatchWriteItem", rule)
    cli("copy", write("a.csv", "id,v\na,old\na,new\n"), table)
    assert landed.wait(5)
    table.holds(item("a", v="new"))


def test_a_request_that_times_out_is_sent_again(cli, db, proxy):
    table = db.create()
    proxy.gate("BatchWriteItem", lambda call: call.number == 1)
    cli("copy", rows_csv(1), table, "--timeout", 1)
    table.holds(item("k0", n="0"))


def test_order_holds_for_each_key_under_random_faults(cli, db, proxy):
    chance, table = random.Random(5), db.create()
    rows = [(f"k{chance.randrange(150)}", str(n)) for n in range(4000)]

    def rule(call):
        drawn = {str(entry) for entry in call.entries if chance.random() < 0.03}
        return (
            throttled()
            if chance.random() < 0.02
            else call.leave_unprocessed(lambda entry: str(entry) in drawn)
        )

    proxy.on("BatchWriteItem", rule)
    result = cli(
        "copy",
        write("a.csv", "id,v\n" + "".join(f"{key},{v}\n" for key, v in rows)),
        table,
        "--json",
    )
    assert result.counts("written", "repeated_keys") == (4000, 3850)
    assert table.column("v") == dict(rows)


def messy_rows():
    """Every 500th row is bad, and the last 1,000 overwrite the first."""
    write(
        "a.csv",
        "id,n\n" + "".join(f"k{n % 4000},{'x' if n % 500 == 3 else n}\n" for n in range(5000)),
    )
    return {f"k{n % 4000}": str(n) for n in range(5000) if n % 500 != 3}


def start_and_stall(cli, proxy, *arguments):
    """Runs a load of the messy rows up to a checkpoint, with later rows written and one batch
    stuck.
    """
    gate = proxy.gate(
        "BatchWriteItem", lambda call: any(one["id"] == {"S": "k2100"} for one in call.items)
    )
    running = cli.start(*arguments)
    gate.wait()
    eventually(lambda: job_status().get("read") == 2000)
    return running


def test_after_a_kill_resume_ends_as_an_undisturbed_run_would(cli, db, proxy):
    table, expected = db.create(), messy_rows()
    command = ["copy", "a.csv", table, "--type", "n:N", "--json"]
    running = start_and_stall(cli, proxy, *command)
    cli(*command, status=2).says("already running")
    running.kill()
    proxy.heal()
    cli(*command, status=2).says("--resume", "--restart")
    assert "stopped" in cli("jobs").out
    proxy.calls.clear()
    result = cli(*command, "--resume", status=1)
    assert result.counts("read", "written", "rejected", "repeated_keys") == (5000, 4990, 10, 998)
    assert table.column("n") == expected
    assert [reject["line"] for reject in read_lines(result.json["rejects_file"])] == list(
        range(5, 5000, 500)
    )
    assert (
        min(int(one["n"]["N"]) for call in proxy.made("BatchWriteItem") for one in call.items)
        == 2000
    )
    assert cli("jobs", "--json").counts("jobs", "owed") == ([], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_and_a_changed_file_is_not_resumed(cli, db, proxy, number):
    table, _ = db.create(), messy_rows()
    running = start_and_stall(cli, proxy, "copy", "a.csv", table)
    running.process.send_signal(number)
    running.wait(130).says("Interrupted", "2,000 records", "--resume")
    state = Path(os.environ["DYNAFERRY_STATE_DIR"])
    assert all(path.stat().st_mode & 0o077 == 0 for path in [state, *state.rglob("*")])
    proxy.heal()
    write("a.csv", "id,n\nz,1\n")
    cli("copy", "a.csv", table, "--resume", status=2).says("changed", "--restart")
    assert cli("copy", "a.csv", table, "--restart", "--json").json["read"] == 1


def test_a_job_is_not_resumed_after_a_constant_in_its_function_has_changed():
    def copy(transform, **job):
        return dynaferry.copy(
            "a.csv", "out.jsonl", shape=Shape(transform=transform), job=Job(**job)
        )

    write("a.csv", "id,n\na,1\nb,2,too many\nc,3\n")
    with pytest.raises(dynaferry.StoppedError):
        copy(lambda record: record | {"rate": 1}, max_rejects=0)
    with pytest.raises(dynaferry.RefusedError, match="its transform has changed"):
        copy(lambda record: record | {"rate": 2}, resume=True)
    assert copy(lambda record: record | {"rate": 1}, resume=True).written == 2


def test_a_pipe_cannot_be_resumed(cli, db, proxy):
    table, gate = db.create(), proxy.gate("BatchWriteItem")
    running = cli.start("copy", "-", table, stdin=subprocess.PIPE)
    running.process.stdin.write(b"id\na\n")
    running.process.stdin.close()
    gate.wait()
    running.kill()
    proxy.heal()
    cli("copy", "-", table, "--resume", stdin=b"id\na\n", status=2).says(
        "it is a pipe", "--restart"
    )
    cli("jobs", "forget", job_status()["id"][:5])
    cli("copy", "-", table, "--resume", stdin=b"id\na\n")


def test_a_re_created_table_is_another_job(cli, db, proxy):
    table, expected = db.create(), messy_rows()
    start_and_stall(cli, proxy, "copy", "a.csv", table, "--type", "n:N").kill()
    proxy.heal()
    table.call("DeleteTable")
    db.create(name=table.name)
    cli("copy", "a.csv", table, "--type", "n:N", "--resume", status=2).says("re-created")
    cli("copy", "a.csv", table, "--type", "n:N", "--restart", status=1)
    assert table.column("n") == expected
