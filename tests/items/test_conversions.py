"""`--type` for sets as Python prints them, for nested paths, and for a TTL in milliseconds."""

import pytest

import dynaferry
from dynaferry import RefusedError, Shape, Write
from dynaferry.base.errors import BadRecordError
from dynaferry.model.casts import cast_to
from support.command import json_lines, write
from support.db import item

SECONDS = 1_893_456_000


@pytest.mark.parametrize(
    ("kind", "text", "members"),
    [
        ("SS", "{'x', 'y, z'}", ["x", "y, z"]),
        ("SS", """['x', "it's"]""", ["x", "it's"]),
        ("NS", "{Decimal('1.5'), 2}", ["1.5", "2"]),
        ("SS", "{a,b}", None),
        ("SS", "['x' 'y']", None),
        ("SS", "{'w': 1}", None),
        ("SS", "set()", None),
        ("SS", "('x', 'y')", None),
        ("SS", "frozenset({'x'})", None),
        ("SS", "(new), old", ["(new)", "old"]),
    ],
)
def test_a_set_as_python_prints_it_is_read_or_rejected(kind, text, members):
    if members is None:
        with pytest.raises(BadRecordError):
            cast_to(kind)({"S": text})
    else:
        assert cast_to(kind)({"S": text}) == {kind: members}


def test_a_type_reaches_inside_maps_and_lists(db):
    record = {"id": "a", "meta": {"ids": ["p"], "n": "5"}, "lines": [{"ids": ["r"]}, {"ids": None}]}
    table, source = db.create(), json_lines("a.jsonl", [record])
    types = {"meta.ids": "SS", "lines.ids": "SS"}

    with pytest.raises(RefusedError, match=r"Did you mean 'meta\.ids'"):
        dynaferry.copy(source, str(table), shape=Shape(types={"meta.idz": "SS"}))
    dynaferry.copy(source, str(table), shape=Shape(types=types))
    dynaferry.update(table.name, shape=Shape(types={"meta.n": "N"}))

    lines = [{"ids": {"r"}}, {"ids": None}]
    assert list(dynaferry.read(str(table))) == [
        {"id": "a", "meta": {"ids": {"p"}, "n": 5}, "lines": lines}
    ]


def test_a_nested_type_applies_after_its_map_is_read_from_json():
    rows = write("a.csv", 'id,meta\na,"{""ids"": [""p""]}"\n')

    (read,) = dynaferry.read(rows, types={"meta.ids": "SS", "meta": "json"})

    assert read == {"id": "a", "meta": {"ids": {"p"}}}


@pytest.fixture
def sessions(db):
    table = db.create()
    expiry = {"Enabled": True, "AttributeName": "expires"}
    table.call("UpdateTimeToLive", TimeToLiveSpecification=expiry)
    return table


@pytest.mark.parametrize("mode", [Write(), Write(update_expression="SET expires = :expires")])
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_ttl_in_milliseconds_is_a_reject_that_names_the_cure(sessions, form, mode):
    times = {"a": SECONDS * 1000 + 123, "b": SECONDS, "never": 9_999_999_999_999}
    if form == "csv":
        source = write("a.csv", "id,expires\n" + "".join(f"{k},{t}\n" for k, t in times.items()))
    else:
        source = json_lines("a.jsonl", [{"id": k, "expires": t} for k, t in times.items()])

    first = dynaferry.copy(source, str(sessions), write=mode)
    (reject,) = first.first_rejects
    assert "--type expires:epoch-ms" in reject["reason"]
    shape = Shape(types={"expires": "epoch-ms"})
    assert dynaferry.copy(source, str(sessions), write=mode, shape=shape).ok

    seconds = times | {"a": SECONDS, "never": 9_999_999_999}
    assert sessions.column("expires") == {k: str(t) for k, t in seconds.items()}


def test_an_update_converts_milliseconds_and_writes_none(cli, sessions):
    last = 253_402_300_799
    sessions.put(item("a", expires=SECONDS * 1000), item("b", expires=SECONDS))
    sessions.put(item("c", expires=last * 1000))

    for _ in range(2):
        cli("update", sessions, "--type=expires:epoch-ms")
    cli("update", sessions, f"--set=expires={SECONDS}000", status=1).says("never expires")

    sessions.holds(item("a", expires=SECONDS), item("b", expires=SECONDS), item("c", expires=last))
