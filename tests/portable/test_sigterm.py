"""SIGTERM ends a job that has its state on S3, whatever that job is waiting for."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.command import eventually, rows_csv, write
from support.proxy import reply

WAITING_FOR_LEASE = "Another run holds"
HANGS = "import time\ndef f(item):\n    open('reached', 'w')\n    time.sleep(1000)\n"


@pytest.fixture
def state(db):
    return f"--state=s3://{db.bucket()}/state/"


def start(cli, *arguments, **how):
    return cli.start(*arguments, "--json", main="support.short_deadline", **how)


def terminated(running, send=os.kill):
    sent = time.monotonic()
    send(running.process.pid, signal.SIGTERM)
    result = running.wait(130)
    assert time.monotonic() - sent < 30
    assert result.counts("exit_status", "error_code") == (130, "interrupted")
    return result


def test_with_a_hung_request_the_job_is_released_and_the_next_run_does_not_wait(
    cli, db, proxy, state
):
    table = db.create()
    load = "copy", rows_csv(3), table, state, "--job-id=night"
    gate = proxy.gate("BatchWriteItem")
    running = cli.start(*load, "--json")
    gate.wait()

    # While no renewal lands, a second runner waits to take over.
    renewals = proxy.gate("PUT")
    renewals.wait()
    second = cli.start(*load, "--json")
    eventually(lambda: WAITING_FOR_LEASE in second.err)
    assert "before its clean-up" not in terminated(second).err
    renewals.open()

    # A wrapper may pass on a signal that the job has had already.
    running.process.send_signal(signal.SIGTERM)
    time.sleep(0.2)
    terminated(running).says("Interrupted")
    proxy.heal()
    assert WAITING_FOR_LEASE not in cli(*load).says("Resuming").err
    assert len(table.items()) == 3


def test_with_hung_s3_the_process_ends_by_itself_and_the_capacity_is_on_record(
    cli, db, proxy, state
):
    table = db.create(capacity=(2, 3))
    gate = proxy.gate("BatchWriteItem")
    running = start(cli, "copy", rows_csv(3), table, state, "--raise-wcu=50")
    gate.wait()
    _, reading = proxy.gate("PUT"), proxy.gate("GET")
    reading.wait()

    result = terminated(running).says(
        "before its clean-up", f"`dynaferry jobs --state {state[8:]}`"
    )

    assert result.json["read"] == 0
    proxy.heal()
    assert [one["table"] for one in cli("jobs", state, "--json").json["owed"]] == [table.name]


def test_a_table_that_stays_updating_is_left_on_record_and_the_job_is_released(
    cli, db, proxy, state
):
    def still_updating(call):
        return reply({"Table": call.forward().json["Table"] | {"TableStatus": "UPDATING"}})

    table = db.create(capacity=(2, 3))
    gate = proxy.gate("BatchWriteItem")
    running = start(cli, "copy", rows_csv(3), table, state, "--raise-wcu=50")
    gate.wait()
    proxy.on("DescribeTable", still_updating)

    terminated(running)

    proxy.heal()
    listing = cli("jobs", state, "--json").json
    assert [one["running"] for one in listing["jobs"] + listing["owed"]] == [False, False]
    # These options reach S3, but not the table.
    restored = cli("jobs", state, "--region=eu-west-3", "restore")
    assert WAITING_FOR_LEASE not in restored.err
    assert table.capacity() == [(2, 3)]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_with_a_hung_transform_the_job_is_released(cli, db, proxy, state, workers):
    # The job tries its transform on the first records before it takes its lease.
    write("t.py", HANGS.replace("    open", "    if item['id'] != 'k2999': return item\n    open"))
    load = "copy", rows_csv(3000), db.create(), state, "--transform=t.py:f", "--json"
    proxy.on("BatchWriteItem", lambda call: reply({"UnprocessedItems": {}}))
    if workers == 1:
        running, send = cli.start(*load), os.kill
    else:
        running, send = cli.start(*load, "--workers", workers, start_new_session=True), os.killpg
    eventually(Path("reached").exists)

    assert "before its clean-up" not in terminated(running, send).says("Interrupted").err

    assert not any(job["running"] for job in cli("jobs", state, "--json").json["jobs"])
