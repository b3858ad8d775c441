import asyncio
import gzip
import json
import sqlite3
from decimal import Decimal
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Shape, Write
from dynaferry.aws.storage.compression import zstd
from support.command import json_lines, read_lines, rows_csv, write
from support.db import item, numbered


def test_renames_give_two_keys_and_a_nested_map(cli, db):
    table = db.create("myHashKey:S", "myRangeKey:S")
    write("rows.csv", "column_a,column_b,column_c,column_d\na,b,c,d\n")
    renames = {
        "a": "myHashKey",
        "b": "myRangeKey",
        "c": "myAttributes.attributeA",
        "d": "myAttributes.attributeB",
    }
    result = cli(
        "copy",
        "rows.csv",
        table,
        "--json",
        *(f"--rename=column_{c}={path}" for c, path in renames.items()),
    )
    nested = {"M": {"attributeA": {"S": "c"}, "attributeB": {"S": "d"}}}
    table.holds({"myHashKey": {"S": "a"}, "myRangeKey": {"S": "b"}, "myAttributes": nested})
    assert list(result.json) == [
        "read",
        "written",
        "deleted",
        "skipped",
        "rejected",
        "repeated_keys",
        "rejects_file",
        "seconds",
        "exit_status",
        "error_code",
    ]


def test_a_plain_load_makes_only_three_kinds_of_call(cli, db, proxy):
    cli("copy", rows_csv(60), db.create())
    assert {call.operation for call in proxy.calls} == {
        "DescribeTable",
        "DescribeTimeToLive",
        "BatchWriteItem",
    }


def test_cells_stay_text_and_keys_take_the_declared_types(cli, db):
    table = db.create("shelf:N", "code:S", indexes=["aisle:N"])
    cli(
        "copy",
        write("a.csv", "shelf,code,aisle,zip,note\n12,0042,,00501,NA\n13,1,7,,false\n"),
        table,
    )
    table.holds(
        {"shelf": {"N": "12"}, "code": {"S": "0042"}, "zip": {"S": "00501"}, "note": {"S": "NA"}},
        {"shelf": {"N": "13"}, "code": {"S": "1"}, "aisle": {"N": "7"}, "note": {"S": "false"}},
    )


@pytest.mark.parametrize(("empty", "value"), [("null", {"NULL": True}), ("string", {"S": ""})])
def test_an_empty_index_key_is_left_out_whatever_other_empty_cells_become(cli, db, empty, value):
    table = db.create(indexes=["aisle:S"])
    cli("copy", write("a.csv", "id,aisle,note\na,,\nb,north,x\n"), table, "--empty", empty)
    table.holds(item("a", note=value), item("b", aisle="north", note="x"))


def test_infer_reads_everything_and_types_only_what_loses_nothing(cli, db):
    rows = "".join(f"k{n},{n},501,1.50,1.9,true,{n}\n" for n in range(1500))
    content = f"id,n,zip,price,version,ok,late\n{rows}z,1,00501,0.10,1.10,FALSE,NA\n"
    table = db.create()
    result = cli("copy", "-", table, "--infer", stdin=content.encode())
    result.says("Inferred: --type n:N --type price:N --type ok:BOOL\n")
    last = item(
        "z", n=1, zip="00501", price={"N": "0.10"}, version="1.10", ok={"BOOL": False}, late="NA"
    )
    assert len(table.items()) == 1501
    assert {**table.call("GetItem", Key=item("z"))["Item"], "price": {"N": "0.10"}} == last


def test_create_makes_an_on_demand_table_and_the_shape_runs_in_order(cli, db):
    table = db.absent()
    write(
        "a.csv", "id,n,secret,rate\n1,5,x,0.1\n2,6,y,0.2\n3,7,z,7.000000000000000000001\n4,8,w,1\n"
    )
    write(
        "t.py", "def f(r):\n    return None if r['sk'] == 6 else [r, {**r, 'sk': r['sk'] + 100}]\n"
    )
    shape = [
        "--type",
        "n:N",
        "--type",
        "rate:N",
        "--set",
        "pk=USER#{id}",
        "--rename",
        "n=sk",
        "--drop",
        "secret,id",
    ]
    result = cli(
        "copy",
        "a.csv",
        table,
        "--create",
        "--key",
        "pk",
        "--sort-key",
        "sk",
        *shape,
        "--transform",
        "t.py:f",
        "--limit",
        2,
        "--json",
    )
    assert result.counts("read", "written", "skipped") == (3, 2, 1)
    assert table.describe()["BillingModeSummary"]["BillingMode"] == "PAY_PER_REQUEST"
    assert table.column("rate", key="sk") == {
        "5": "0.1",
        "105": "0.1",
        "7": "7.000000000000000000001",
        "107": "7.000000000000000000001",
    }


def test_punctuated_names_are_distinct_top_level_attributes(cli, db):
    names = ["geo:zone", "_rev", "a.b", "a-b", "ab", "status"]
    table = db.create()
    cli(
        "copy",
        write("a.csv", f"id,{','.join(names)},x\na,1,2,3,4,5,6,7\n"),
        table,
        "--select",
        ",".join(["id", *names]),
        "--type",
        "geo:zone:N",
    )
    table.holds(item("a", **{name: str(n) for n, name in enumerate(names, 1)} | {"geo:zone": 1}))


def test_the_last_row_for_a_key_wins_and_repeats_are_counted(cli, db):
    keys = [f"k{n}" for n in range(1, 31)]
    keys[1] = keys[2] = "p"
    keys[3] = keys[28] = "q"
    table = db.create()
    result = cli(
        "copy",
        write("a.csv", "id,v\n" + "".join(f"{key},{n}\n" for n, key in enumerate(keys, 1))),
        table,
        "--json",
    )
    assert result.counts("read", "written", "repeated_keys") == (30, 30, 2)
    values = table.column("v")
    assert (len(values), values["p"], values["q"]) == (28, "3", "29")


def test_numeric_keys_repeat_by_value(cli, db):
    table = db.create("id:N")
    assert (
        cli("copy", write("a.csv", "id,v\n1,a\n1.0,b\n01,c\n"), table, "--json").json[
            "repeated_keys"
        ]
        == 2
    )
    table.holds(item(1, v="c"))


def test_bad_rows_are_rejected_by_line_and_load_once_mended(cli, db):
    table = db.create()
    rows = [
        "id,n,note",
        "a,1,",
        ",2,",
        "c,$19.99,",
        f"d,4,{'x' * 410_000}",
        f"e,{'1' * 39},",
        "f,6",
        'g,7,"two\nlines"',
        "h,8,,9",
        'i,9,"a"b',
    ]
    result = cli(
        "copy", write("a.csv", "\n".join(rows)), table, "--type", "n:N", "--json", status=1
    )
    assert result.counts("read", "written", "rejected") == (9, 2, 7)
    rejects = read_lines(result.json["rejects_file"])
    reasons = {
        3: "missing",
        4: "not a number",
        5: "400 KB",
        6: "39 digits",
        7: "2 cells",
        10: "4 cells",
        11: "quote",
    }
    assert [(r["file"], r["line"]) for r in rejects] == [("a.csv", line) for line in reasons]
    assert all(reasons[reject["line"]] in reject["reason"] for reject in rejects)
    assert Path(result.json["rejects_file"]).stat().st_mode & 0o077 == 0
    mends = [
        {"id": "b"},
        {"n": 3},
        {"note": ""},
        {"n": "5"},
        {"cells": ["f", "6", ""]},
        {"cells": ["h", "8", ""]},
        {"text": "i,9,"},
    ]
    json_lines(
        "mended.jsonl",
        [
            reject | {"record": reject["record"] | mend}
            for reject, mend in zip(rejects, mends, strict=True)
        ],
    )
    cli("copy", "mended.jsonl", table, "--type", "n:N")
    assert table.column("n") == {key: str(n) for n, key in enumerate("abcdefghi", 1)}


def test_bad_json_records_keep_their_digits_in_the_rejects_file(cli, db):
    table = db.create()
    write(
        "a.jsonl",
        '{"id":"a"}\n{"v":0.10000000000000000000001}\n{"id":"c",\n{"id":5}\n{"id":"\\ud800"}\n[1]\n',
    )
    result = cli("copy", "a.jsonl", table, "--rejects", "bad.jsonl", "--json", status=1).says(
        "--type COLUMN:S"
    )
    assert result.counts("written", "rejected") == (1, 5)
    mended = (
        Path("bad.jsonl")
        .read_text()
        .replace('{"v"', '{"id":"b","v"')
        .replace('\\"c\\",', '\\"c\\"}')
    )
    assert cli("copy", write("mended.jsonl", mended), table, "--json", status=1).counts(
        "written", "rejected"
    ) == (2, 3)
    table.holds(item("a"), item("b", v={"N": "0.10000000000000000000001"}), item("c"))


def test_a_rejects_file_is_never_replaced_unasked(cli, db):
    table, source = db.create(), write("a.csv", "id,n\n,1\n")
    first, second = (
        cli("copy", source, table, "--json", status=1).json["rejects_file"] for _ in range(2)
    )
    assert first != second
    cli("copy", source, table, "--rejects", first, status=2).says("--overwrite")


def test_past_max_rejects_the_job_stops_and_can_go_on_with_a_higher_limit(cli, db):
    table = db.create()
    write("a.csv", "id,n\n" + "".join(f"k{n},{'x' if n % 2 else n}\n" for n in range(3000)))
    cli("copy", "a.csv", table, "--type", "n:N", status=3).says("--max-rejects (1,000)", "--resume")
    result = cli(
        "copy",
        "a.csv",
        table,
        "--type",
        "n:N",
        "--resume",
        "--max-rejects",
        2000,
        "--json",
        status=1,
    )
    assert result.counts("written", "rejected") == (1500, 1500)
    assert len(read_lines(result.json["rejects_file"])) == 1500


TYPED = [item("a", n=1), item("b", n=2)]
PLAIN = [{"id": "a", "n": 1}, {"id": "b", "n": 2}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "id\tn\na\t1\nb\t2\n"),
        ("a.json", json.dumps(PLAIN, indent=2)),
        ("a.json", json.dumps(TYPED)),
        ("a.jsonl", "\n".join(map(json.dumps, PLAIN))),
        ("a.jsonl", "\n".join(map(json.dumps, TYPED))),
        ("a.jsonl", "\n".join(json.dumps({"Item": one}) for one in TYPED)),
        ("a.json", "\n".join(json.dumps(one, indent=2) for one in PLAIN)),
        ("a.json", json.dumps({"Items": TYPED, "Count": 2, "ConsumedCapacity": None}, indent=4)),
        ("a.json", json.dumps({"Count": 2, "Items": TYPED})),
        ("a.json", json.dumps({"t": [{"PutRequest": {"Item": one}} for one in TYPED]})),
        (
            "a.json",
            json.dumps({"RequestItems": {"t": [{"PutRequest": {"Item": one}} for one in TYPED]}}),
        ),
        ("a.csv.gz", gzip.compress(b"id,n\na,1\nb,2\n")),
        ("a.json.zst", zstd.compress(json.dumps(PLAIN).encode())),
        ("a.ion", '$ion_1_0 {Item:{id:"a",n:1.}}\n$ion_1_0 {Item:{id:"b",n:2d0}}\n'),
    ],
    ids=range(14),
)
def test_every_form_of_source_gives_the_same_items(db, name, content):
    table = db.create()
    assert dynaferry.copy(write(name, content), str(table), shape=Shape(types={"n": "N"})).ok
    table.holds(*TYPED)


def test_json_arrays_are_lists_and_a_record_with_an_items_field_is_one_record(db):
    table = db.create()
    dynaferry.copy(
        write("a.json", '{"Items":[{"sku":"x"}],"id":"a","none":[],"twice":["x","x"]}'), str(table)
    )
    table.holds(
        item(
            "a",
            none={"L": []},
            twice={"L": [{"S": "x"}] * 2},
            Items={"L": [{"M": {"sku": {"S": "x"}}}]},
        )
    )


def test_from_format_overrides_the_shape_of_the_data(cli):
    write("a.jsonl", '{"v":{"S":"x"}}')
    assert cli("copy", "a.jsonl", "-", "--from-format", "json").json == {
        "Item": {"v": {"M": {"S": {"S": "x"}}}}
    }


@pytest.mark.parametrize(
    "source", ["in", "in/*.csv", "s3://{}/in", "s3://{}/in/", "s3://{}/in/part-*"]
)
def test_folders_globs_and_prefixes_are_read_in_natural_order(cli, db, source):
    table, bucket = db.create(), db.bucket()
    files = {
        "part-2.csv": "id,v\na,old\nb,1\n",
        "part-10.csv": "id,v\na,new\n",
        "part-3.csv": "",
        "_SUCCESS": "x",
        "README": "x",
    }
    for name, content in files.items():
        db.client("s3").put_object(Bucket=bucket, Key=write(f"in/{name}", content), Body=content)
    cli("copy", source.format(bucket), table)
    assert table.column("v") == {"a": "new", "b": "1"}


def test_a_compressed_pipe(cli, db):
    table = db.create()
    cli(
        "copy", "-", table, stdin=gzip.compress("\n".join(map(json.dumps, numbered(2500))).encode())
    )
    table.holds(*numbered(2500))


def test_the_library_takes_an_iterable_inside_a_running_event_loop(db):
    table = db.absent()
    # A SQLite cursor works only on the thread that made it.
    cursor = sqlite3.connect(":memory:").execute(
        "WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c LIMIT 1200) SELECT n FROM c"
    )
    records = (
        {"id": n, "v": Decimal("0.1"), "tags": {"x"}, "bad": float("inf") if n == 7 else b"\xff"}
        for (n,) in cursor
    )

    async def notebook_cell():
        return dynaferry.copy(records, str(table), write=Write(create=True, key="id"))

    summary = asyncio.run(notebook_cell())
    assert (summary.written, summary.rejected, summary.ok) == (1199, 1, False)
    assert item(1, v={"N": "0.1"}, tags={"SS": ["x"]}, bad={"B": "/w=="}) in table.items()
