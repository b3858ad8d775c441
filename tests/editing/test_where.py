"""`--where`: its meaning, held to the server's own filter, and its use with each kind of source."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings, strategies as st

import dynaferry
from dynaferry import Shape
from dynaferry.base.errors import DynaferryError
from dynaferry.model.where import parse_where
from support.command import eventually, job_status, read_items, rows_csv, write
from support.db import ServiceError, item, numbered
from support.exports import HOUR, change, write_export

VALUES = [
    *({"S": text} for text in ("", "a", "ab", "b", "B", "1", "10", "it's", "é", "😀")),
    *({"N": number} for number in ("0", "1", "1.0", "2", "10", "-1", "0.5", "1E+30")),
    {"BOOL": True},
    {"BOOL": False},
    {"NULL": True},
]
STORED = [
    # dynalite takes an empty text for a missing attribute.
    *VALUES[1:],
    {"B": "YQ=="},
    {"SS": ["a", "b"]},
    {"NS": ["1", "2"]},
    {"L": []},
    {"L": [{"S": "a"}, {"N": "1"}, {"BOOL": True}]},
    {"M": {"x": {"S": "a"}, "y z": {"N": "2"}}},
]
# Each as `--where` and as a filter expression spells it.
PATHS = [("a", "#a"), ('"b"', "#b"), ("a.x", "#a.#x"), ('a."y z"', "#a.#y"), ("a[1]", "#a[1]")]
NAMES = {"#a": "a", "#b": "b", "#x": "x", "#y": "y z"}


def literal(value):
    ((tag, content),) = value.items()
    if tag == "S":
        return "'" + content.replace("'", "''") + "'"
    return {"N": content, "BOOL": str(content), "NULL": "NULL"}[tag]


def constants(values):
    return st.sampled_from([(literal(value), f":v{VALUES.index(value)}") for value in values])


def spelled(where, expression, *parts):
    return st.tuples(*parts).map(
        lambda drawn: tuple(
            form.format(*(part[side] for part in drawn))
            for side, form in enumerate((where, expression))
        )
    )


paths = st.sampled_from(PATHS)
texts = constants([value for value in VALUES[1:] if "S" in value])
numbers = constants([value for value in VALUES if "N" in value])
anything = constants([value for value in VALUES[1:] if "NULL" not in value])
tests = st.one_of(
    *(spelled(f"{{}} {op} {{}}", f"{{}} {op} {{}}", paths, anything) for op in ("=", "<>")),
    *(
        spelled(f"{{}} {op} {{}}", f"{{}} {op} {{}}", paths, texts | numbers)
        for op in ("<", "<=", ">", ">=")
    ),
    st.just(("a < b", "#a < #b")),
    spelled("{} BETWEEN 1 AND 10", "{} BETWEEN :v11 AND :v14", paths),
    spelled("{} BETWEEN 'a' AND 'b'", "{} BETWEEN :v1 AND :v3", paths),
    spelled("{} IN ({}, {})", "{} IN ({}, {})", paths, anything, anything),
    spelled("{} NOT IN [{}]", "NOT {} IN ({})", paths, anything),
    spelled("{} IS MISSING", "attribute_not_exists({})", paths),
    spelled("{} is not missing", "attribute_exists({})", paths),
    spelled("{} IS NULL", "attribute_type({}, :null)", paths),
    spelled("begins_with({}, {})", "begins_with({}, {})", paths, texts),
    spelled("contains({}, {})", "contains({}, {})", paths, anything),
    spelled("size({}) >= {}", "size({}) >= {}", paths, numbers),
    spelled("size({}) = {}", "size({}) = {}", paths, numbers),
)
conditions = st.recursive(
    tests,
    lambda inner: st.one_of(
        spelled("NOT ({})", "NOT ({})", inner),
        spelled("{} AND {}", "{} AND {}", inner, inner),
        spelled("{} OR {}", "{} OR {}", inner, inner),
        spelled("({} OR {}) AND {}", "({} OR {}) AND {}", inner, inner, inner),
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("db", ["dynalite"], indirect=True)
def test_where_matches_what_the_servers_filter_matches(db):
    items = [item("none")] + [
        item(f"k{n}", a=value, b=STORED[n * 5 % 19]) for n, value in enumerate(STORED)
    ]
    table = db.create(items=items)
    placeholders = {f":v{n}": value for n, value in enumerate(VALUES)} | {":null": {"S": "NULL"}}

    @settings(max_examples=400)
    @given(conditions)
    def check(condition):
        where, expression = condition
        words = set(expression.translate(str.maketrans("().,[", "     ")).split())
        request = {
            "ExpressionAttributeNames": {n: name for n, name in NAMES.items() if n in words},
            "ExpressionAttributeValues": {n: v for n, v in placeholders.items() if n in words},
        }
        found = table.items(FilterExpression=expression, **{k: v for k, v in request.items() if v})
        matches = parse_where(where).matches
        assert {one["id"]["S"] for one in items if matches(one)} == {o["id"]["S"] for o in found}

    check()
    with pytest.raises(ServiceError):
        table.items(FilterExpression="a <")


@pytest.mark.parametrize(
    ("where", "spot"),
    [
        ("status = 'OPEN", "= ▶'OPEN"),
        ("a = 1 AND", "AND▶"),
        ("a == 1", "a =▶= 1"),
        ("a = 1 b = 2", "1 ▶b"),
        ("starts_with(a, 'x')", "starts_with▶"),
        ("(a = 1", "1▶"),
        ("", "character 1"),
    ],
)
def test_a_syntax_error_points_at_the_spot(where, spot):
    with pytest.raises(DynaferryError, match="--where") as error:
        parse_where(where)
    assert spot in str(error.value)


@pytest.mark.parametrize("where", ["(" * 5000 + "a = 1", "NOT " * 5000 + "a = 1", "a" * 70_000])
def test_a_condition_past_the_limits_is_refused(where):
    with pytest.raises(DynaferryError, match="--where"):
        parse_where(where)


def test_a_text_column_is_compared_with_a_number_only_once_it_has_a_type(cli, db):
    table = db.create()
    cli("copy", rows_csv(12), table, "--where", "n > 9", status=2).says("text", "--type n:N")
    cli("copy", "rows.csv", table, "--where", "m > '9'", status=2).says("not a column")
    cli("copy", "rows.csv", table, "--where", 'id = "k1"', status=2).says("single quotes")
    cli("copy", "rows.csv", table, "--where", "n <> ''", status=2).says("IS NOT NULL")
    result = cli("copy", "rows.csv", table, "--where", "n > 9", "--type", "n:N", "--json")
    assert result.counts("read", "written", "skipped") == (12, 2, 10)
    table.holds(item("k10", n=10), item("k11", n=11))


def test_a_bad_cell_in_a_record_that_does_not_match_is_no_reject():
    write("a.csv", "id,n,kind\na,1,good\nb,x,bad\n")
    shape = Shape(where="kind = 'good'", types={"n": "N"})
    assert dynaferry.copy("a.csv", "out.jsonl", shape=shape).ok
    assert read_items("out.jsonl") == [item("a", n=1, kind="good")]


def test_where_reads_sql_with_its_nulls():
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(
            "CREATE TABLE t (id TEXT, n INT); INSERT INTO t VALUES ('a', 1), ('b', NULL), ('c', 9)"
        )
    shape, read = Shape(where="n IS NULL OR n > 5"), dynaferry.Read(table="t")
    dynaferry.copy("sqlite:///shop.db", "out.jsonl", read=read, shape=shape)
    assert read_items("out.jsonl") == [item("b"), item("c", n=9)]


@pytest.mark.parametrize(
    ("where", "queries", "expected"),
    [
        ("id = 'a' AND n >= 2 AND kind = 'odd'", 1, ["a3"]),
        ("id IN ('a', 'c', 'a') AND n = 0", 2, ["a0", "c0"]),
        ("(id = 'a' AND n = 1) OR (id = 'b' AND n = 2)", 2, ["a1", "b2"]),
        ("id = 'c' OR n = 3", 0, ["a3", "b3", "c0", "c1", "c2", "c3"]),
        ("NOT id = 'a' AND n = 0", 0, ["b0", "c0"]),
    ],
)
def test_a_fixed_partition_key_is_queried(db, proxy, where, queries, expected):
    items = [item(id, n=n, kind="odd" if n % 2 else "even") for id in "abc" for n in range(4)]
    table = db.create("id:S", "n:N", items=items)
    dynaferry.copy(str(table), "out.jsonl", shape=Shape(where=where))
    assert sorted(one["id"]["S"] + one["n"]["N"] for one in read_items("out.jsonl")) == expected
    keys = {json.dumps(c.json["ExpressionAttributeValues"][":key0"]) for c in proxy.made("Query")}
    assert (len(keys), bool(proxy.made("Scan"))) == (queries, not queries)


def test_a_backup_under_where_is_partial_and_verify_compares_what_matches(cli, db):
    source, target = db.create(items=numbered(6)), db.create()
    cli("copy", source, "whole/")
    cli("copy", "whole/", target, "--where", "n < 3")
    cli("verify", source, target, "--where", "n < 3")
    cli("verify", source, target, "--where", "n < 4", status=1).says("1 missing")
    deleting = "--repair", "--delete-extra"
    cli("verify", source, target, "--where", "n < 2", *deleting, status=2)
    cli("copy", source, "part/", "--where", "n < 2")
    cli("verify", "part/", target, *deleting, status=2)
    target.holds(*numbered(3))


@pytest.mark.parametrize("view", ["NEW_AND_OLD_IMAGES", "NEW_IMAGE"])
def test_a_change_to_an_item_that_never_matched_deletes_nothing(cli, db, view):
    def old(one):
        return one if "OLD" in view else None

    theirs, leaving = item("theirs", tenant="b"), item("leaving", tenant="a")
    changes = [
        change(item("created"), item("created", tenant="b")),
        change(item("theirs"), None, old(theirs)),
        change(item("leaving"), item("leaving", tenant="b"), old(leaving)),
    ]
    write_export("x", changes, at=2 * HOUR, since=HOUR, view=view)
    live = [item("created", tenant="b", newer=1), theirs]
    target = db.create(items=[*live, leaving])
    result = cli("copy", "x/", target, "--where", "tenant = 'a'", "--json", status=None)
    if "OLD" in view:
        assert result.counts("deleted", "skipped", "rejected") == (1, 2, 0)
        target.holds(*live)
    else:
        assert result.counts("deleted", "rejected") == (0, 3)


def test_sync_deletes_an_item_that_stops_matching(cli, db):
    source = db.create(items=numbered(4), stream="NEW_AND_OLD_IMAGES")
    target = db.create(items=[item("not ours", n=50)])
    running = cli.start("sync", source, target, "--where", "n < 2")
    eventually(lambda: job_status().get("phase") == "Following")
    source.put(item("k0", n=7), item("k3", n=1), item("not ours", n=9))
    cli("sync", source, target, "--where", "n < 2", "--cutover")
    running.wait()
    target.holds(item("k1", n=1), item("k3", n=1), item("not ours", n=50))


def test_sync_with_where_needs_old_images(cli, db):
    source = db.create(items=numbered(2), stream="NEW_IMAGE")
    cli("sync", source, db.create(), "--where", "n < 2", status=2).says("no old images")


def test_sync_skips_a_new_item_that_its_transform_skips(cli, db):
    source, target = db.create(items=numbered(1), stream="NEW_AND_OLD_IMAGES"), db.create()
    small = write("f.py", "def small(item):\n    return item if item['n'] < 2 else None\n")
    running = cli.start("sync", source, target, "--transform", f"{small}:small")
    eventually(lambda: job_status().get("phase") == "Following")
    source.put(item("large", n=9))
    cli("sync", source, target, "--transform", f"{small}:small", "--cutover")
    running.wait()
    target.holds(*numbered(1))
