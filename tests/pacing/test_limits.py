"""Rates are checked in virtual time. Real ones are measured by `make bench`."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import all_of
from dynaferry.connectors.dynamodb.attempts import Write
from dynaferry.connectors.dynamodb.partition_queue import PartitionQueue
from dynaferry.model.writes import Operation
from dynaferry.runtime.ratelimit.adaptive_rate import AdaptiveRate
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import Allowance, RateLimiter, consumed_units
from support.command import eventually, job_status, rows_csv, write
from support.fake_stream import VirtualTimeLoop
from support.proxy import throttled


@pytest.mark.parametrize(
    ("limits", "table_cost", "index_cost", "items_a_second"),
    [
        ({"total": 100}, 1, 0, 100),
        ({"total": 3000}, 2, 4, 500),
        ({"total": 800}, 400, 0, 2),
        ({"table": 500, "index:g": 100}, 1, 2, 50),
    ],
)
def test_a_limit_holds_whatever_an_item_turns_out_to_cost(
    monkeypatch, limits, table_cost, index_cost, items_a_second
):
    async def main():
        monkeypatch.setattr(time, "monotonic", asyncio.get_running_loop().time)
        limiter, end, sent = RateLimiter(), time.monotonic() + 20, []
        limiter.allow(Allowance(limits))

        async def sender():
            while await limiter.acquire() or time.monotonic() < end:
                sent.append(count := limiter.batch_size(25))
                reservation = limiter.reserve(count)
                await asyncio.sleep(0.03)
                indexes = {"g": {"CapacityUnits": count * index_cost}}
                reported = [
                    {
                        "CapacityUnits": count * (table_cost + index_cost),
                        "GlobalSecondaryIndexes": indexes,
                    }
                ]
                limiter.record(reservation, count, 0, consumed_units(reported, 0))

        await all_of(*(sender() for _ in range(50)))
        return sum(sent) / 20

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        assert runner.run(main()) == pytest.approx(items_a_second, rel=0.1)


@pytest.mark.parametrize(
    ("capacity", "settings", "limits", "phrase"),
    [
        (
            (10, 200),
            {},
            {"table": 100, "index:by_g": 100},
            "half of what is provisioned. --max-wcu",
        ),
        ((10, 200), {"estimated_units": 10**6}, {"table": 100, "index:by_g": 100}, "half"),
        ((10, 200), {"ours": True}, {}, "ramping up"),
        ((10, 200), {"limit": "80%"}, {"table": 160, "index:by_g": 160}, "--max-wcu 80%"),
        ((10, 200), {"limit": "none"}, {}, "no limit"),
        (None, {}, {}, "ramping up until throttled"),
    ],
)
def test_the_default_limit(db, capacity, settings, limits, phrase):
    table = Table(
        SimpleNamespace(loopback=False),
        "t",
        db.create(indexes=["g:S"], capacity=capacity).describe(),
    )
    allowance, sentence = TableLimit(
        kind="Write", table=table, limiter=RateLimiter(), **{"limit": None} | settings
    ).allowance()
    assert (allowance.limits, allowance.credit) == (limits, 0)
    assert phrase in sentence


def test_a_local_endpoint_has_no_limit_and_needs_no_sentence(db):
    table = Table(SimpleNamespace(loopback=True), "t", db.create(capacity=(10, 200)).describe())
    allowance, sentence = TableLimit(
        kind="Write", table=table, limiter=RateLimiter(), limit=None
    ).allowance()
    assert (allowance.limits, sentence) == ({}, "")


def test_a_small_job_may_spend_burst_capacity_and_no_more(db):
    table = Table(SimpleNamespace(loopback=False), "t", db.create(capacity=(5, 5)).describe())
    allowance, _ = TableLimit(
        kind="Write", table=table, limiter=RateLimiter(), limit=None, estimated_units=500
    ).allowance()
    assert allowance.credit * allowance.limits["table"] == 750


def test_the_rate_ramps_up_and_settles_near_what_the_table_takes(monkeypatch):
    clock, adaptive, offered = [0.0], AdaptiveRate(), []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    adaptive.rate = 2000
    for _ in range(6000):
        clock[0] += 0.01
        offered.append(sent := round(adaptive.rate / 100))
        adaptive.observe(min(sent, 400), max(0, sent - 400))
    assert offered[0] == 20
    assert all(360 <= sent <= 440 for sent in offered[3000:])


def test_reading_goes_on_soon_after_a_long_spell_of_refusals(monkeypatch):
    async def main():
        monkeypatch.setattr(time, "monotonic", asyncio.get_running_loop().time)
        limiter = RateLimiter()
        limiter.allow(Allowance(ramp_from=5000))
        pages = [limiter.reserve(1000) for _ in range(4)]
        for _ in range(30):
            limiter.record_refusal(pages[0])
            await asyncio.sleep(2)
        for page in pages:
            limiter.record(page, 1000, 0, None)
        ended, read = time.monotonic(), 0
        while read < 20_000:
            await limiter.acquire()
            read += (size := limiter.batch_size(1000))
            limiter.record(limiter.reserve(size), size, 0, None)
        return time.monotonic() - ended

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        assert runner.run(main()) < 20


def test_the_first_line_says_which_limit_applies(cli, db):
    result = cli(
        "copy", rows_csv(3), db.absent(), "--create", "--key", "id", "--infer", "--max-wcu", 900
    )
    assert "at most 900 units a second" in result.err.splitlines()[0]


@pytest.mark.parametrize(
    ("reason", "resource", "words"),
    [
        (
            "TableWriteProvisionedThroughputExceeded",
            "table/t",
            "the table is at its provisioned capacity",
        ),
        (
            "IndexWriteMaxOnDemandThroughputExceeded",
            "table/t/index/by_g",
            "the index by_g is at its on-demand maximum",
        ),
        ("TableWriteKeyRangeThroughputExceeded", "table/t", "one partition"),
        ("TableWriteAccountLimitExceeded", "table/t", "account's throughput quota"),
    ],
)
def test_throttling_is_explained(cli, db, proxy, reason, resource, words):
    proxy.on(
        "BatchWriteItem", lambda call: throttled(reason, resource) if call.number == 1 else None
    )
    cli("copy", rows_csv(3), db.create()).says(words)


def test_a_hot_partition_key_holds_up_no_other(cli, db, proxy):
    table = db.create("id:S", "n:N")
    write(
        "a.csv", "id,n\n" + "".join(f"{'hot' if n < 300 else f'k{n}'},{n}\n" for n in range(3000))
    )
    proxy.on(
        "BatchWriteItem", lambda call: call.leave_unprocessed(lambda entry: "hot" in str(entry))
    )
    running = cli.start("copy", "a.csv", table)
    eventually(lambda: len(table.items()) == 2700)
    assert job_status()["read"] == 0
    proxy.heal()
    running.wait()
    assert len(table.items()) == 3000


def test_a_refused_write_goes_again_ahead_of_all_that_was_read_since(monkeypatch):
    queue, delivery = PartitionQueue(), SimpleNamespace(partition=None)
    queue.add([Write(Operation.PUT, (f"k{n}",), b"", None, delivery, n) for n in range(1000)])
    refused = queue.take(1)
    queue.put_back(refused, 1, round_trip=0.005)
    assert queue.take(1) != refused
    monkeypatch.setattr(time, "monotonic", lambda rested=time.monotonic() + 1: rested)
    assert queue.take(1) == refused


def test_a_running_job_is_paused_and_given_a_new_limit(cli, db, proxy):
    table = db.create()
    running = cli.start("copy", rows_csv(3000), table, "--max-wcu", 10)
    id = eventually(lambda: proxy.made("BatchWriteItem") and job_status()["id"])
    cli("jobs", "pause", id)
    eventually(lambda: job_status()["paused"])
    assert "paused" in cli("jobs").out
    sent = len(proxy.made("BatchWriteItem"))
    cli("jobs", "limit", id, "--max-wcu", "none")
    eventually(lambda: "no limit" in running.err)
    assert len(proxy.made("BatchWriteItem")) == sent
    cli("jobs", "continue", id)
    running.wait()
    assert len(table.items()) == 3000
