import time

import pytest

from support.command import json_lines, read_lines, rows_csv, write
from support.db import item, numbered
from support.proxy import reply

FIELDS = ("same", "different", "missing", "extra", "repaired")


@pytest.fixture
def ends(db):
    source = db.create(items=[item("same"), item("changed", v=1, w="x"), item("lost")])
    return source, db.create(items=[item("same"), item("changed", v=2, w="x"), item("own")])


def test_differences_are_shown_by_attribute_and_all_written_down(cli, ends):
    result = cli("verify", *ends, "--json", "--diff", "diff.jsonl", status=1)
    result.says(
        'v: {"N": "1"} in the source, {"N": "2"} in the target', 'missing: {"id": {"S": "lost"}}'
    )
    ending = {"exit_status": 1, "error_code": None}
    assert result.json == dict(zip(FIELDS, (1, 1, 1, 1, 0), strict=True)) | ending
    assert {(d["kind"], *d["attributes"]) for d in read_lines("diff.jsonl")} == {
        ("different", "v"),
        ("missing",),
        ("extra",),
    }
    cli("verify", *ends, "--diff", "diff.jsonl", status=2).says("--overwrite")


def test_repair_deletes_only_when_told_to(cli, ends):
    source, target = ends
    assert cli("verify", *ends, "--repair", "--one-way", "--json").counts(*FIELDS) == (
        1,
        1,
        1,
        0,
        2,
    )
    target.holds(item("own"), *source.items())
    cli("verify", *ends, "--delete-extra", status=2)
    cli("verify", *ends, "--repair", "--delete-extra", "--limit", 1, status=2).says("only part")
    assert cli("verify", *ends, "--repair", "--delete-extra", "--json").counts(*FIELDS) == (
        3,
        0,
        0,
        1,
        1,
    )
    target.holds(*source.items())


def test_nothing_is_deleted_after_a_read_with_rejects(cli, db):
    target = db.create(items=[item("a", n=1), item("b", n=2)])
    cli(
        "verify",
        write("a.csv", "id,n\na,1\nb,two\n"),
        target,
        "--type",
        "n:N",
        "--repair",
        "--delete-extra",
        status=1,
    ).says("has rejects")
    assert len(target.items()) == 2


def test_numbers_compare_by_value_sets_ignore_order_and_the_last_record_counts(cli, db):
    target = db.create(
        "id:N",
        items=[item(1, v={"N": "1.5"}, s={"NS": ["1", "2"]}, l={"L": [{"S": "a"}, {"S": "b"}]})],
    )
    record = item(
        {"N": "1.0"}, l={"L": [{"S": "a"}, {"S": "b"}]}, s={"NS": ["2.0", "1"]}, v={"N": "15e-1"}
    )
    cli("verify", json_lines("a.jsonl", [item(1, v=0), record]), target)
    record["l"]["L"].reverse()
    cli("verify", json_lines("a.jsonl", [record]), target, status=1)


def test_changes_during_the_scans_raise_no_false_alarm(cli, db, proxy):
    source, target = (db.create(items=[item("changed", v=1), item("deleted")]) for _ in range(2))
    gate = proxy.gate("Scan", lambda call: call.json["TableName"] == target.name)
    running = cli.start("verify", source, target, "--repair", "--delete-extra", "--json")
    gate.wait()
    for table in (source, target):
        table.put(item("changed", v=2), item("added"))
        table.call("DeleteItem", Key=item("deleted"))
    gate.open()
    assert running.wait().counts(*FIELDS) == (2, 0, 0, 0, 0)


def test_unprocessed_keys_are_not_taken_for_missing_items(cli, db, proxy):
    target = db.create(items=[item("a", v="old")])
    proxy.on(
        "BatchGetItem",
        lambda call: (
            reply({"UnprocessedKeys": call.json["RequestItems"]}) if call.number == 1 else None
        ),
    )
    assert cli("verify", write("a.csv", "id,v\na,new\n"), target, "--json", status=1).counts(
        "different", "missing"
    ) == (1, 0)


def test_items_past_their_ttl_are_no_differences(cli, db, proxy):
    now = int(time.time())
    source = db.create(
        items=[
            item("expired", ttl=now - 60),
            item("ancient", ttl=5),
            item("renewed", ttl=now + 999),
        ]
    )
    target = db.create(items=[item("lingering", ttl=now - 60), item("renewed", ttl=now - 60)])
    for table in (source, target):
        proxy.expire_by(table, "ttl")
    result = cli("verify", source, target, "--json", status=1).says("ancient", "renewed")
    assert result.counts("different", "missing", "extra", "expired") == (1, 1, 0, 2)


def test_the_shape_applies_and_an_attribute_can_be_ignored(cli, db):
    source, target = db.create(items=numbered(3)), db.create("pk:S")
    shape = ["--set", "pk=USER#{id}", "--drop", "id"]
    assert cli("copy", source, target, *shape, "--verify", "--json").json["verify"]["same"] == 3
    source.put(item("k0", n=0, migrate="x"))
    cli("verify", source, target, *shape, status=1)
    cli("verify", source, target, *shape, "--ignore", "migrate")


def test_copy_verify_finds_an_item_that_has_gone_and_reads_a_pipe_twice(cli, db, proxy):
    table = db.create(items=[item("own")])
    gate = proxy.gate("Scan")
    with open(rows_csv(3), "rb") as pipe:  # noqa: PTH123
        running = cli.start("copy", "-", table, "--verify", "--json", stdin=pipe)
    gate.wait()
    table.call("DeleteItem", Key=item("k1"))
    gate.open()
    counts = dict(zip(FIELDS, (2, 0, 1, 0, 0), strict=True))
    assert running.wait(1).json["verify"] == counts | {"ignored": 1}
