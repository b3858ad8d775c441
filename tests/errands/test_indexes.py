"""Finding items through an index."""

import json

import pytest

import dynaferry
from dynaferry.connectors.dynamodb.key_conditions import KeyConditions
from dynaferry.model.keys import KeyAttribute
from dynaferry.model.where import parse_where
from support.command import eventually, read_items, write
from support.db import item
from support.proxy import DROP, reply


def create(db, items):
    """Make a table whose index `by_tenant` is sorted by `n`, and holds only keys."""
    keys = [("id", "S"), ("tenant", "S"), ("n", "N")]
    index = {
        "IndexName": "by_tenant",
        "KeySchema": [
            {"AttributeName": "tenant", "KeyType": "HASH"},
            {"AttributeName": "n", "KeyType": "RANGE"},
        ],
        "Projection": {"ProjectionType": "KEYS_ONLY"},
    }
    definitions = [{"AttributeName": name, "AttributeType": kind} for name, kind in keys]
    return db.create(items=items, AttributeDefinitions=definitions, GlobalSecondaryIndexes=[index])


def of_tenants(count):
    return [item(f"{t}{n}", tenant=t, n=n, state="old") for t in "ab" for n in range(count)]


def in_pages_of_two(call):
    return call.forward(call.json | {"Limit": 2})


@pytest.mark.parametrize("where", ["tenant = 'a' AND n > 0", "tenant IN @t.txt AND n > 0"])
def test_a_condition_that_fixes_its_key_is_a_query_but_only_when_asked(cli, db, proxy, where):
    table = create(db, of_tenants(3))
    write("t.txt", "a\n")

    done = cli("copy", table, "a.jsonl", "--index=by_tenant", "--where", where, "--json")
    assert done.counts("read", "written") == (2, 2)
    assert not proxy.made("Scan")

    cli("copy", table, "b.jsonl", "--where", where).says("With --index by_tenant it would be")
    assert all(one["state"] for one in read_items("b.jsonl"))
    assert not any("IndexName" in call.json for call in proxy.made("Scan"))


def test_an_edit_works_on_the_tables_items_and_not_on_what_the_index_holds(cli, db, proxy):
    table = create(db, of_tenants(3))
    lagging = table.call(
        "Query",
        IndexName="by_tenant",
        KeyConditionExpression="tenant = :a",
        ExpressionAttributeValues={":a": {"S": "a"}},
    )
    proxy.on("Query", lambda call: reply(lagging))
    table.put(moved := item("a0", tenant="b", n=0, state="old"))
    table.call("DeleteItem", Key=item("a1"))
    through = table.name, "--index=by_tenant", "--where", "tenant = 'a' AND state = 'old'", "--json"

    assert cli("update", *through, "--set=seen={state}").counts("written", "skipped") == (1, 1)
    assert cli("delete", *through, "--undo-log=u").json["deleted"] == 1
    table.holds(moved, *of_tenants(3)[3:])
    cli("undo", "u")
    assert item("a2", tenant="a", n=2, state="old", seen="old") in table.items()
    assert not proxy.made("Scan")


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_item_that_moves_ahead_in_the_index_is_changed_once(
    cli, db, proxy, lasting_state, is_killed
):
    table = create(db, of_tenants(5))
    add = "update", table.name, "--index=by_tenant", "--where=tenant = 'a'", "--resume"
    add += ("--update-expression=ADD n 100",)
    gate = proxy.gate("Query", lambda call: "ExclusiveStartKey" in call.json)
    proxy.on("Query", in_pages_of_two)
    running = cli.start(*add, "--quiet")
    eventually(lambda: [job for job in dynaferry.jobs().jobs if job.get("written") == 2])
    if is_killed:
        running.kill()
    gate.open()
    (cli.start(*add) if is_killed else running).wait(0)

    assert sorted(int(one["n"]["N"]) for one in table.items())[5:] == list(range(100, 105))


@pytest.mark.parametrize(
    "more",
    [
        ["--all"],
        ["--where=n = 1 OR tenant = 'a'"],
        ["--where=tenant = 'a'", "--workers=2"],
        ["--key-condition-expression=tenant = :a"],
    ],
)
def test_what_an_index_cannot_do_safely_is_refused(cli, db, more):
    table = create(db, of_tenants(1))
    if "condition" in more[0]:
        more += ['--expression-attribute-values={":a": {"S": "a"}}']

    cli("delete", table.name, "--index=by_tenant", *more, status=2).says("--index")
    assert len(table.items()) == 2


def test_a_resumed_edit_counts_the_items_that_it_had_moved_out_of_its_way(
    cli, db, proxy, lasting_state
):
    table = create(db, of_tenants(3))
    move = "update", table.name, "--index=by_tenant", "--where=tenant = 'a'", "--resume"
    move += ("--update-expression=SET tenant = 'c' ADD n 10",)
    proxy.on("TransactWriteItems", lambda call: call.forward() and DROP)
    first = cli.start(*move)
    eventually(lambda: '"c"' in json.dumps(table.items()))
    first.kill()
    proxy.heal()

    assert cli(*move, "--json").counts("read", "written") == (3, 3)


def test_a_partition_key_of_several_attributes_needs_each_of_them_fixed():
    keys = [KeyAttribute("a", "S"), KeyAttribute("b", "N")]

    def partitions(where):
        return KeyConditions(parse_where(where), keys, None).partitions()

    assert partitions("a = 'x'") == []
    assert partitions("a = 'x' AND b IN (1, 2)") == [
        {"a": {"S": "x"}, "b": {"N": number}} for number in "12"
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_resumes_as_it_began_with_or_without_segments(cli, db, proxy, order):
    source, target = db.create(items=[item("a"), item("b")]), db.create()
    copy = "copy", source, target, "--where=id IN ('a', 'b')", "--resume"
    before, after = [[], ["--segments=2"]][::order]
    gate = proxy.gate("BatchWriteItem")
    first = cli.start(*copy, *before)
    gate.wait()
    first.kill()
    proxy.heal()

    cli(*copy, *after)
    target.holds(item("a"), item("b"))
