import time
from decimal import Decimal

import pytest

import dynaferry
from dynaferry.commands.inspect import warnings as traps
from dynaferry.commands.inspect.hot_keys import HotKeys
from dynaferry.commands.inspect.indexes import indexes_of
from support.command import write
from support.db import item, numbered
from support.proxy import error

NOW = int(time.time())
DAY = 86_400


def traps_in(source, **options):
    found = dynaferry.inspect(source, options=dynaferry.Inspect(**options))
    assert found.ok
    return {(trap.kind, trap.subject): trap.count for trap in found.traps}


def test_a_tidy_table_has_none(db, proxy):
    items = [
        item(
            f"USER#{n // 4}",
            sk=f"ORDER#{n}",
            ttl=NOW + DAY,
            created_ms=NOW * 1000,
            price={"N": "0.30000000000000004"},
            note={"NULL": True} if n % 2 else "text",
            **({"open": "yes"} if n == 3 else {}),
        )
        for n in range(40)
    ]
    table = db.create("id:S", "sk:S", items=items, indexes=["open:S"])
    proxy.expire_by(table, "ttl")
    assert traps_in(str(table)) == {}


def test_each_way_that_a_ttl_fails_is_counted_in_a_table_and_in_its_backup(db, proxy):
    values = [str(NOW), "soon", {"BOOL": True}, NOW * 1000, NOW * 10**6, 0, NOW - 2000 * DAY]
    values += [NOW - DAY, NOW + DAY, {"NULL": True}]
    table = db.create(items=[item(f"k{n}", gone=value) for n, value in enumerate(values)])
    proxy.expire_by(table, "gone")
    dynaferry.copy(str(table), "backup/")
    for source in (str(table), "backup/"):
        assert {kind: count for (kind, _), count in traps_in(source).items()} == {
            "ttl_text": 2,
            "ttl_type": 1,
            "ttl_milliseconds": 1,
            "ttl_microseconds": 1,
            "ttl_too_old": 2,
            "ttl_expired": 1,
            "mixed_types": 3,
        }


def test_ttl_is_said_to_be_off_only_where_that_is_known(db, proxy):
    table = db.create(items=numbered(3, expires_at=NOW + DAY, dns_ttl=300, expiry="2030-01-01"))
    assert traps_in(str(table)) == {("ttl_off", "expires_at"): 3}
    assert traps_in([{"expires_at": NOW + DAY}]) == {}
    assert traps_in([{"ttl": NOW * 1000}]) == {("ttl_milliseconds", "ttl"): 1}
    assert traps_in(write("rows.csv", f"id,ttl\na,{NOW + DAY}\n")) == {}

    proxy.on("DescribeTimeToLive", lambda call: error("AccessDeniedException"))
    assert traps_in(str(table)) == {}


def test_traps_in_attributes():
    records = [{"id": str(n), "age": n, "email": "a", "at": {"zip": "1"}} for n in range(5)]
    records += [
        {"id": "text", "age": "7", "Email": "a", "at": {"zip": 1}},
        {"id": "long", "lines": [{"amount": Decimal("0.12345678901234567890")}, 2**53 + 1]},
        {"id": "large", "body": "x" * 390_000},
        {"age": 1},
    ]
    assert traps_in(records, key="id") == {
        ("mixed_types", "age"): 1,
        ("mixed_types", "at.zip"): 1,
        ("names_differ_by_case", "email"): 1,
        ("long_numbers", "lines"): 2,
        ("large_items", None): 1,
        ("missing_key", None): 1,
    }


def test_a_hot_key_is_not_judged_by_the_start_of_a_file():
    records = [{"pk": "busy" if n < 1200 else f"k{n}", "sk": n} for n in range(2000)]
    assert traps_in(records, key="pk", sort_key="sk") == {("hot_key", "busy"): 1200}
    assert traps_in(records, key="pk", sort_key="sk", sample=1500) == {}


def test_an_index_is_not_called_empty_on_the_strength_of_a_filter(db):
    table = db.create(items=numbered(3), indexes=["city:S"])
    assert traps_in(str(table)) == {("empty_index", "by_city"): 0}
    assert dynaferry.inspect(str(table), shape=dynaferry.Shape(where="n = 1")).traps == []


@pytest.mark.parametrize(
    ("kind", "projection", "found"),
    [("Local", "ALL", ["big"]), ("Local", "KEYS_ONLY", []), ("Global", "ALL", [])],
)
def test_a_large_item_collection_matters_only_with_a_local_index(kind, projection, found):
    index = {"KeySchema": [], "Projection": {"ProjectionType": projection}}
    indexes = indexes_of({"AttributeDefinitions": [], f"{kind}SecondaryIndexes": [index]})
    keys = HotKeys()
    keys.add(["big"] * 12_000 + ["small"], [400_000] * 12_001)
    assert [trap.subject for trap in traps.large_collections(keys, indexes)] == found
