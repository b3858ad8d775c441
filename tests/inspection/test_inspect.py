import itertools
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from rich.cells import cell_len

import dynaferry
from dynaferry import Inspect
from dynaferry.commands.inspect.attributes import MOST_NAMES
from dynaferry.commands.inspect.hot_keys import MOST_KEYS, HotKeys
from support.command import eventually, job_status, json_lines, rows_csv, write
from support.db import item, numbered
from support.exports import change, write_export
from support.proxy import reply


@pytest.fixture
def shop(db):
    """One user has most of the orders."""
    items = [item(f"USER#u{n}", sk="PROFILE", city="Lyon") for n in range(100)]
    items += [item("USER#alice", sk=f"ORDER#{n:03}", total=n) for n in range(300)]
    return db.create("id:S", "sk:S", items=items, indexes=["city:S"])


def scanned(proxy):
    """What the sample's pages asked for."""
    return [call.json for call in proxy.made("Scan") if "Segment" in call.json]


def test_a_table_is_described(cli, shop):
    text = cli("inspect", shop, env={"COLUMNS": "80"}).out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0] == f"Read all of {shop}: 400 records."
    assert "sample" not in text
    for line in (
        "USER#… / ORDER#… 300 75% 31 B",
        "USER#… / PROFILE 100 25% 27 B",
        "total 300 75% N",
        "by_city global city 100 25%",
        "Traps: none found",
    ):
        assert line in lines
    assert any(line.startswith("USER#alice 300 items 75%") for line in lines)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("db", ["dynalite"], indirect=True)
def test_a_sample_is_spread_over_the_table_and_says_that_it_is_one(cli, shop, proxy):
    found = cli("inspect", shop, "--sample", 64, "--json").json
    assert (found["read"], found["items"], found["complete"]) == (64, 64, False)
    assert "each of 8 segments, which undercounts" in found["sample"]
    assert found["hottest_keys"][0]["items_at_most"] <= 16
    pages = scanned(proxy)
    assert {page["Segment"] for page in pages} == set(range(8))
    assert max(page["Limit"] for page in pages) == 8
    headings = cli("inspect", shop, "--sample", 64).out.split("\n\n")[1:]
    assert all("in the sample" in heading.splitlines()[0] for heading in headings)


@pytest.mark.parametrize(
    "options",
    [
        ["--where", "total < 0"],
        ["--filter-expression", "attribute_exists(absent)"],
    ],
)
def test_a_sample_limits_what_is_read_and_not_what_matches(cli, shop, options):
    found = cli("inspect", shop, "--sample", 50, "--json", *options).json
    assert (found["read"], found["items"], found["filters"]) == (50, 0, options[:1])
    found = cli("inspect", shop, "--all", "--json", *options).json
    assert (found["read"], found["sample"], found["complete"]) == (400, None, False)
    assert f"Only the 0 items chosen by {options[0]}" in found["scope"]


def test_a_condition_on_the_key_samples_a_query(cli, shop, proxy):
    result = cli("inspect", shop, "--sample", 120, "--where", "id = 'USER#alice'", "--json")
    assert result.counts("read", "items") == (120, 120)
    assert not proxy.made("Scan")


@pytest.mark.parametrize(("size", "whole"), [(1999, False), (1000, False), (2000, True)])
def test_a_file_is_sampled_from_its_start(size, whole):
    found = dynaferry.inspect(rows_csv(2000), options=Inspect(sample=size))
    assert (found.items, found.complete) == (size, whole)
    assert found.sample == (None if whole else "its first records")


def test_an_endless_iterable_and_a_database_are_sampled():
    endless = ({"id": n} for n in itertools.count())
    assert dynaferry.inspect(endless, options=Inspect(sample=5)).items == 5
    with closing(sqlite3.connect("a.db")) as database:
        database.execute("CREATE TABLE t AS SELECT 1 AS id, 'x' AS v UNION SELECT 2, NULL")
    found = dynaferry.inspect("sqlite:///a.db", read=dynaferry.Read(table="t"))
    assert [(one.path, one.types) for one in found.attributes] == [
        (("id",), {"N": 2}),
        (("v",), {"S": 1}),
    ]


def test_a_chain_of_exports_counts_as_the_items_that_it_leaves(cli):
    write_export("chain", numbered(10), at=1000)
    changes = [change(item("k0")), change(item("k1"), item("k1", n="one"))]
    write_export("chain", changes, at=2000, since=1000)
    found = cli("inspect", "./chain", "--json").json
    assert (found["items"], found["complete"]) == (9, True)
    assert found["attributes"][1]["types"] == {"N": 8, "S": 1}
    assert cli("inspect", "./chain", "--sample", 4, "--json").counts("items", "complete") == (
        4,
        False,
    )


def test_an_index_covers_the_items_with_all_of_its_keys_in_their_types():
    def schema(**roles):
        return [{"AttributeName": name, "KeyType": role} for name, role in roles.items()]

    index = {"IndexName": "wide", "KeySchema": schema(a="HASH", b="HASH", c="RANGE")}
    table = {
        "TableName": "things",
        "KeySchema": schema(id="HASH"),
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": kind}
            for name, kind in {"id": "S", "a": "S", "b": "N", "c": "S"}.items()
        ],
        "GlobalSecondaryIndexes": [index],
    }
    items = [
        item("all", a="x", b=0, c="y"),
        item("two", a="x", b=1),
        item("text", a="x", b="1", c=""),
    ]
    write("things/schema.json", json.dumps({"Table": table}))
    write("things/data/0001.json", json.dumps({"Items": items, "Count": 3}))
    found = dynaferry.inspect("./things")
    assert [(one.keys, one.items, one.invalid) for one in found.indexes] == [
        (("a", "b", "c"), 1, 1)
    ]
    assert "invalid_index_key" in [trap.kind for trap in found.traps]


def test_sizes_are_dynamodbs():
    records = [{"id": "a", "v": "x" * (size - 4)} for size in (256, 257, 1024, 5000)]
    found = dynaferry.inspect(json_lines("items.jsonl", records))
    assert [one.items for one in found.sizes] == [1, 2, 0, 1, 0, 0, 0]
    assert [(one.bytes, one.line) for one in found.largest[:2]] == [(5000, 4), (1024, 3)]


def test_a_given_key_replaces_the_tables(cli, shop):
    found = cli("inspect", shop, "--key", "city", "--json").json
    assert (found["key"], found["items_without_key"]) == (["city"], 300)
    assert found["hottest_keys"][0]["key"] == "Lyon"


def test_bad_records_are_all_counted_and_give_status_1(cli):
    write("bad.jsonl", '{"id": "a"}\n' + '{"id": 1e999}\n' * 1500 + '{"id": "b"}\n')
    result = cli("inspect", "bad.jsonl", "--json", status=1)
    assert result.counts("items", "rejected", "ok", "complete") == (2, 1500, False, False)
    assert "bad.jsonl, line 2:" in cli("inspect", "bad.jsonl", status=1).out
    assert [path.name for path in Path().iterdir()] == ["bad.jsonl"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["my.orders"], "write ddb://my.orders"),
        (["rows.csv", "--all", "--sample", "5"], "contradict"),
        (["rows.csv", "--sample", "0"], "larger number"),
        (["rows.csv", "--key", "idd"], "Did you mean 'id'"),
        (["rows.csv", "--key", "id", "--sort-key", "id"], "one attribute"),
        (["rows.csv", "--max-rcu", "5"], "does not apply"),
    ],
)
def test_refusals(cli, arguments, said):
    rows_csv(3)
    cli("inspect", *arguments, status=2).says(said)


def test_it_is_paced_and_listed_like_any_job(cli, shop, proxy):
    def ten_units_each(call):
        page = call.forward().json
        return reply(page | {"ConsumedCapacity": {"CapacityUnits": 10 * page["ScannedCount"]}})

    gate = proxy.gate("Scan", lambda call: "Segment" in call.json)
    proxy.on("Scan", ten_units_each)
    # A segment's last page gives back the units that it did not use. With many segments, a slow
    # server would let those add up to a page of any size.
    running = cli.start("inspect", shop, "--max-rcu", 2000, "--segments", 2)
    gate.wait()
    eventually(job_status)
    assert f"inspect {shop}" in cli("jobs").out
    gate.open()
    assert "400 records" in running.wait().says("at most 2,000 units a second").out
    # Unpaced, each page would ask for at least 100 items.
    assert max(page["Limit"] for page in scanned(proxy)) < 100
    assert not job_status()


@pytest.mark.parametrize("width", [40, 80])
def test_any_names_fit_the_terminal_and_stay_text(cli, width):
    names = ["漢字" * 200, "\x1b[2J[bold]\n\u202e", "x" * 5000, "X" * 5000]
    records = [{"pk": key, **dict.fromkeys(names, n or "text")} for key in names for n in range(2)]
    json_lines("odd.jsonl", records)
    text = cli("inspect", "odd.jsonl", "--key", "pk", env={"COLUMNS": str(width)}).out
    assert max(map(cell_len, text.splitlines())) <= width
    assert "\\u001b[2J" in text
    assert not {"\x1b", "\u202e"} & set(text)


def test_names_that_are_data_are_not_all_kept():
    records = ({"id": n, f"a{n}": 1, "by_day": {f"d{n}": 1}} for n in range(1500))
    found = dynaferry.inspect(records)
    assert len(found.attributes) == MOST_NAMES
    assert found.values_of_other_attributes == 1502 - MOST_NAMES
    assert [one.path for one in found.attributes if one.members_omitted] == [("by_day",)]


def test_hot_key_counts_are_true_bounds_among_more_keys_than_are_kept():
    chance = random.Random(0)
    keys = ["late", *(f"k{n}" for n in range(3 * MOST_KEYS))]
    keys += chance.choices(["late", *keys[1:50]], [50, *[1] * 49], k=2000)
    tracked, true = HotKeys(), Counter(keys)
    for start in range(0, len(keys), 1000):
        some = keys[start : start + 1000]
        tracked.add(some, [1] * len(some))
    hottest, others = tracked.hottest(5)
    assert hottest[0].key == "late"
    assert hottest[0].items_at_least < true["late"]
    for hot in hottest:
        assert hot.items_at_least <= true.pop(hot.key) <= hot.items_at_most
    assert max(true.values()) <= others
