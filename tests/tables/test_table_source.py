import json
from pathlib import Path

import pytest

from support.command import eventually, job_status, read_items, write
from support.db import Db, Table, bag, item, numbered
from support.proxy import error, reply, throttled


def test_a_copy_adds_to_what_the_target_holds_with_four_kinds_of_call(cli, db, proxy):
    source, target = db.create(items=numbered(120)), db.create(items=[item("own")])
    cli("copy", source, target)
    target.holds(item("own"), *numbered(120))
    assert {call.operation for call in proxy.calls} == {
        "DescribeTable",
        "DescribeTimeToLive",
        "Scan",
        "BatchWriteItem",
    }
    assert all(call.json["ConsistentRead"] for call in proxy.made("Scan"))


def test_a_target_that_throttles_gets_items_from_more_segments(cli, db, proxy):
    def segments():
        return {call.json["Segment"] for call in proxy.made("Scan") if "Segment" in call.json}

    source, target = db.create(items=numbered(400)), db.create()
    proxy.describe_with(source, TableSizeBytes=64 << 20)
    proxy.on("BatchWriteItem", lambda call: throttled() if len(segments()) < 64 else None)
    cli("copy", source, target, "--retry-for", 10)
    target.holds(*numbered(400))
    cli("copy", source, "out.jsonl")
    assert proxy.made("Scan")[-1].json["TotalSegments"] == 16


def test_each_side_has_its_own_endpoint_region_and_account(cli, db, dynalite_url):
    source = Db(db.url, "eu-west-1", "111111111111").create(items=numbered(30))
    target = Db(dynalite_url).create()
    write("credentials", "[old]\naws_access_key_id = 111111111111\naws_secret_access_key = x\n")
    arn = source.describe()["TableArn"]
    cli(
        "copy",
        arn,
        target,
        "--from-profile",
        "old",
        "--to-endpoint-url",
        dynalite_url,
        env={"AWS_SHARED_CREDENTIALS_FILE": "credentials"},
    )
    target.holds(*numbered(30))


def test_an_empty_page_does_not_end_a_scan(cli, db, proxy):
    def page(call):
        after = call.json.get("ExclusiveStartKey", {}).get("id", {}).get("S")
        items, last = {None: ("ab", "b"), "b": ("", "bb"), "bb": ("c", None)}[after]
        return reply(
            {
                "Items": [item(id) for id in items],
                **({"LastEvaluatedKey": item(last)} if last else {}),
            }
        )

    proxy.on("Scan", page)
    cli("copy", db.create(), "out.csv", "--segments", 1)
    assert Path("out.csv").read_bytes() == b"id\r\na\r\nb\r\nc\r\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            [
                "--filter-expression",
                "#n < :n",
                "--expression-attribute-names",
                '{"#n":"n"}',
                "--expression-attribute-values",
                '{":n":{"N":"3"}}',
            ],
            3,
        ),
        (
            [
                "--key-condition-expression",
                "id = :id",
                "--expression-attribute-values",
                '{":id":{"S":"k5"}}',
            ],
            1,
        ),
        (["--index", "by_g"], 2),
        (["--limit", 7], 7),
    ],
)
def test_reading_part_of_a_table(cli, db, options, expected):
    source = db.create(indexes=["g:S"], items=[*numbered(20), item("x", g="1"), item("y", g="2")])
    assert len(cli("copy", source, "-", *options).out.splitlines()) == expected


def test_the_segment_count_follows_the_size_of_the_table(cli, db, proxy):
    def large(call):
        described = call.forward().json
        described["Table"]["TableSizeBytes"] = 40 << 30
        return reply(described)

    proxy.on("DescribeTable", large)
    assert len(cli("copy", db.create(items=numbered(50)), "-").out.splitlines()) == 50
    assert sorted(call.json["Segment"] for call in proxy.made("Scan")[1:]) == list(range(40))


def test_keys_that_do_not_fit_or_would_merge_items_are_refused(cli, db):
    items = [item("a", at=1), item("a", at=2)]
    source = db.create("id:S", "at:N", items=items)
    cli("copy", source, db.create("id:S", "at:S"), status=2).says("'at' is N", "--type at:S")
    cli("copy", source, db.create("code:S"), status=2).says("has no 'code'")
    cli("copy", source, source, status=2).says("both source and target")
    merging = db.create()
    cli("copy", source, merging, status=2).says("drops 'at'", "--allow-collisions")
    merging.holds()
    assert cli("copy", source, merging, "--allow-collisions", "--json").json["repeated_keys"] == 1
    cli("copy", source, merging, "--set", "id={id}#{at}")


def test_collisions_that_a_transform_makes_end_in_exit_1(cli, db):
    source = db.create(items=numbered(400))
    write("t.py", "def f(r):\n    return {**r, 'id': 'same'} if r['n'] in (398, 399) else r\n")
    cli("copy", source, db.create(), "--transform", "t.py:f", status=1).says(
        "1 item got the key of another"
    )


def test_a_table_can_be_updated_in_place(cli, db):
    table = db.create(items=numbered(5))
    cli("copy", table, table, "--mode", "merge", "--select", "id,tag", "--set", "tag=v{n}")
    table.holds(*(one | {"tag": {"S": f"v{n}"}} for n, one in enumerate(numbered(5))))


def rich_table(db):
    local = {"IndexName": "local", "Projection": {"ProjectionType": "KEYS_ONLY"}}
    local["KeySchema"] = [
        {"AttributeName": "id", "KeyType": "HASH"},
        {"AttributeName": "g", "KeyType": "RANGE"},
    ]
    table = db.create(
        "id:S",
        "n:N",
        indexes=["g:S"],
        items=numbered(3),
        capacity=(7, 9),
        stream="NEW_IMAGE",
        LocalSecondaryIndexes=[local],
        TableClass="STANDARD_INFREQUENT_ACCESS",
        Tags=[{"Key": "team", "Value": "a"}],
    )
    table.call(
        "UpdateTimeToLive", TimeToLiveSpecification={"Enabled": True, "AttributeName": "expires"}
    )
    return table


@pytest.mark.parametrize("through_backup", [False, True])
def test_create_clones_the_definition_and_says_what_it_left_out(cli, db, through_backup):
    source, target = rich_table(db), db.absent()
    if through_backup:
        cli("copy", source, "backup/")
    cli("copy", "backup/" if through_backup else source, target, "--create").says(
        "Not copied", "the stream"
    )
    old, new = source.describe(), target.describe()
    assert (new["KeySchema"], new["TableClassSummary"]["TableClass"]) == (
        old["KeySchema"],
        "STANDARD_INFREQUENT_ACCESS",
    )
    assert (target.capacity(), new["LocalSecondaryIndexes"][0]["IndexName"]) == (
        [(7, 9), (7, 9)],
        "local",
    )
    assert target.call("DescribeTimeToLive")["TimeToLiveDescription"]["AttributeName"] == "expires"
    assert db.call("ListTagsOfResource", ResourceArn=new["TableArn"])["Tags"] == [
        {"Key": "team", "Value": "a"}
    ]
    target.holds(*numbered(3))


def test_create_goes_ahead_without_the_permission_to_read_tags(cli, db, proxy):
    proxy.on("ListTagsOfResource", lambda call: error("AccessDeniedException"))
    cli("copy", rich_table(db), db.absent(), "--create").says("tags (dynamodb:ListTagsOfResource")


def test_an_index_with_no_throughput_gives_an_on_demand_table_and_a_bad_schema_touches_nothing(
    cli, db
):
    schema = db.create(indexes=["g:S"], capacity=(1, 1)).describe()
    del schema["GlobalSecondaryIndexes"][0]["ProvisionedThroughput"]
    write("dump/schema.json", json.dumps({"Table": schema}))
    write("dump/data/0001.json", json.dumps({"Count": 1, "Items": [item("a")]}))
    fresh, existing = db.absent(), db.create(items=[item("keep")])
    cli("copy", "dump", fresh, "--create")
    assert fresh.describe()["BillingModeSummary"]["BillingMode"] == "PAY_PER_REQUEST"
    assert fresh.describe()["GlobalSecondaryIndexes"][0]["IndexName"] == "by_g"
    write("dump/schema.json", '{"Table": {}}')
    cli("copy", "dump", existing, "--create", status=2).says("schema.json")
    existing.holds(item("keep"))


@pytest.mark.parametrize("target", ["table", "out.jsonl", "backup/"])
def test_a_scan_that_is_killed_resumes_from_its_page(cli, db, proxy, target):
    source = db.create(items=numbered(2500))
    target = db.create() if target == "table" else target
    gate = proxy.gate("Scan", lambda call: call.number == 4)
    running = cli.start("copy", source, target, "--segments", 1)
    gate.wait()
    eventually(lambda: job_status().get("read") == 2000)
    running.kill()
    proxy.heal()
    if target == "backup/":
        assert not Path("backup").exists()
    proxy.calls.clear()
    assert cli("copy", source, target, "--resume", "--json").counts("read", "written") == (
        2500,
        2500,
    )
    assert len(proxy.made("Scan")) == 2
    if target == "backup/":
        cli("copy", target, target := "out.jsonl")
    assert bag(target.items() if isinstance(target, Table) else read_items(target)) == bag(
        numbered(2500)
    )
