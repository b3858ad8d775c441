"""Whole loads into the benchmarks' simulated table, on a seeded virtual clock."""

import importlib
from statistics import mean

import pytest

from dynaferry import Connection, DynaferryError, RefusedError, Shape, copy
from dynaferry.engine.pipeline import pipeline
from dynaferry.spec.job import JobSpec
from support.command import json_lines, write
from support.proxy import reply
from support.servers import ROOT


@pytest.fixture
def pacing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("bench.pacing")


@pytest.mark.parametrize(
    ("count", "rows_per_key", "table"),
    [
        (100_000, 1000, {"partitions": 4}),
        (50_000, 10, {"partitions": 1}),
        (40_000, 1000, {"partitions": 8, "units": 5}),
        (40_000, 1000, {"partitions": 8, "provisioned": 500}),
    ],
)
def test_sorted_rows_keep_the_table_busy_with_few_writes_refused(
    pacing, tmp_path, count, rows_per_key, table
):
    stats = pacing.virtual_load(tmp_path, count, rows_per_key, **table)
    assert pacing.share_of_ceiling(stats) >= 90
    assert pacing.share_refused(stats) < 5


def test_segments_that_meet_in_one_partition_share_it(pacing, tmp_path):
    count = 120_000
    server = {"latency": 0.005, "items": count, "table": {"partitions": 4, "scanned": count}}
    spec = JobSpec(command="copy", source="ddb://source", target="ddb://target")
    runs = [pacing.run_in_virtual_time(spec, tmp_path, seed, **server) for seed in range(4)]
    # How often the segments meet is a matter of chance, and one run in ten falls under the goal.
    assert mean(map(pacing.share_of_ceiling, runs)) >= 90


def test_an_edit_keeps_more_than_eight_partitions_busy(pacing, tmp_path):
    count, table = 90_000, {"partitions": 16, "scanned": 90_000}
    stats = pacing.run_in_virtual_time(
        pacing.UPDATE, tmp_path, latency=0.005, items=count, table=table
    )
    assert stats["written"] == count
    assert pacing.share_of_ceiling(stats) >= 75


def test_an_item_that_only_waits_its_turn_at_a_small_table_stops_nothing(pacing, tmp_path):
    stats = pacing.virtual_load(tmp_path, 2500, 1, partitions=1, provisioned=5)
    assert stats["last write"] - stats["first write"] > 400
    assert stats["written"] == 2500


def test_a_table_that_takes_nothing_stops_the_job_on_time(pacing, tmp_path):
    with pytest.raises(RefusedError, match=r"no room for the item .* for 30\d seconds"):
        pacing.virtual_load(tmp_path, 5000, 1, partitions=1, provisioned=0.001)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", None])
def test_reading_ahead_counts_the_records_and_not_only_their_writes(db, proxy, monkeypatch, name):
    monkeypatch.setattr(pipeline, "_WINDOW_BYTES", 2 << 20)
    rows, keys = [{"id": f"k{n}", "body": "x" * 4000} for n in range(6000)], set()
    if name == "a.csv":
        write(name, "id,body\n" + "".join(f"{row['id']},{row['body']}\n" for row in rows))
    elif name:
        json_lines(name, rows)

    def refuse_the_first_of_every_hundred(call):
        keys.update(one["id"]["S"] for one in call.items)
        left = [one for one in call.entries if one["PutRequest"]["Item"]["id"]["S"][-2:] == "00"]
        return reply({"UnprocessedItems": {table.name: left} if left else {}})

    table = db.create()
    proxy.on("BatchWriteItem", refuse_the_first_of_every_hundred)
    with pytest.raises(DynaferryError, match="no room for the item"):
        copy(
            name or rows,
            str(table),
            shape=Shape(drop=["body"]),
            connection=Connection(retry_for=1.5),
        )
    assert 0 < len(keys) <= 1000
