"""Folders whose layout means something: Hive partitions, lake tables and EMR exports."""

import json
from pathlib import Path

import duckdb
import pytest

import dynaferry
from dynaferry import Format, RefusedError, Shape
from support.command import json_lines, read_items, write
from support.db import bag, item


def loaded(source, **options):
    dynaferry.copy(source, "out.jsonl", format=Format(overwrite=True), **options)
    return read_items("out.jsonl")


def parquet(name):
    write(name, b"")
    duckdb.sql(f"COPY (SELECT 'a' id) TO '{name}' (FORMAT parquet)")


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_each_record_gets_the_values_of_its_folders(format):
    rows = "(VALUES ('a', 'US', 1), ('b', 'a/b=é +%', 2), ('c', NULL, 2)) t(id, country, n)"
    duckdb.sql(f"COPY (FROM {rows}) TO 'sales' (FORMAT {format}, PARTITION_BY (country, n))")
    expected = [item("a", country="US", n=1), item("b", country="a/b=é +%", n=2), item("c", n=2)]
    assert bag(loaded("./sales", shape=Shape(types={"n": "N"}))) == bag(expected)


@pytest.mark.parametrize(
    ("source", "added"),
    [
        ("run=7/sales", {"c": "US", "y": "1"}),
        ("./run=7/sales/c=US/", {"c": "US", "y": "1"}),
        ("run=7/sales/c=US/y=1/*.csv", {"c": "US", "y": "1"}),
        ("run=7/sales/**/*.csv", {"c": "US", "y": "1"}),
        ("*/sales/*/*/*", {"run": "7", "c": "US", "y": "1"}),
        ("run=7/sales/c=US/y=1/x=1.csv", {}),
    ],
)
def test_which_folders_count(source, added):
    write("run=7/sales/c=US/y=1/x=1.csv", "id\na\n")
    assert loaded(source) == [item("a", **added)]


def test_what_the_file_holds_comes_first():
    write("t/c=US/1.csv", "id,c\na,own\n")
    json_lines("t/c=US/2.jsonl", [{"id": "b", "c": 1}, {"id": "c"}])
    json_lines("t/c=__HIVE_DEFAULT_PARTITION__/3.jsonl", [{"id": "d"}])
    assert loaded("t") == [item("a", c="own"), item("b", c=1), item("c", c="US"), item("d")]


@pytest.mark.parametrize("name", ["", "a.jsonl", "a.json", "a.ion", "a.parquet"])
def test_our_own_backups_stay_exact_in_dated_folders(name):
    dynaferry.copy([{"id": "a"}], f"backups/day=1/{name}")
    assert loaded("./backups") == [item("a")]


def test_a_folder_on_s3_gives_the_key_of_a_table(db):
    bucket, table = db.bucket(), db.create()
    db.client("s3").put_object(Bucket=bucket, Key="t/id=a%3Ab/0.csv", Body=b"v\nx\n")
    dynaferry.copy(f"s3://{bucket}/t/", f"ddb://{table.name}")
    assert table.items() == [item("a:b", v="x")]


@pytest.mark.parametrize(
    ("name", "content", "fault", "fixed"),
    [
        ("a.csv", "id,n\na,bad\n", '"bad"', '"1"'),
        ("a.csv", "id,n\nz,2\ny,2\na,1,bad\n", ',"bad"', ""),
        ("a.jsonl", '{"id":"a","n":"bad"}\n', '"bad"', "1"),
    ],
)
def test_a_fixed_reject_still_has_its_folders_values(name, content, fault, fixed):
    shape = Shape(types={"n": "N"})
    write(f"t/c=DE/{name}", content)
    write(f"t/c=US/{name}", content)
    rejects = Path(dynaferry.copy("t", "first.jsonl", shape=shape).rejects_file)
    rejects.write_text(rejects.read_text().replace(fault, fixed))
    assert loaded(rejects, shape=shape) == [item("a", n=1, c="DE"), item("a", n=1, c="US")]


LOGS = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", ""),
    "Iceberg": ("metadata/00001-0b306948-6eed-4d90-b7b1-22f9236ae8d1.metadata.json", "data/"),
    "Hudi": (".hoodie/hoodie.properties", ""),
}


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_with_deleted_rows_is_refused_however_it_is_named(kind):
    log, data = LOGS[kind]
    write(f"lake/t/{log}", "{}")
    parquet(f"lake/t/{data}c=US/0.parquet")
    for source in ("./lake", "lake/t", f"lake/t/{data}c=US", "lake/**/*.parquet"):
        with pytest.raises(
            RefusedError, match=f"lake/t is an? {kind} table.*(plain Parquet|iceberg://)"
        ):
            loaded(source)
    assert loaded(f"lake/t/{data}c=US/0.parquet") == [item("a")]


def test_a_part_of_a_delta_table_on_s3_is_refused(db):
    bucket = db.bucket()
    for key in ("t/_delta_log/00000000000000000000.json", "t/c=US/0.parquet"):
        db.client("s3").put_object(Bucket=bucket, Key=key, Body=b"{}")
    with pytest.raises(RefusedError, match=f"s3://{bucket}/t is a Delta Lake table"):
        loaded(f"s3://{bucket}/t/c=US/")


def test_a_folder_that_is_merely_called_metadata_is_no_table():
    write("t/metadata/notes.metadata.json", "{}")
    parquet("t/data/0.parquet")
    assert loaded("t/data") == [item("a")]


def emr_export(folder, ids):
    entries = [{"url": f"s3://elsewhere/old/{id}", "mandatory": True} for id in ids]
    manifest = {"name": "DynamoDB-export", "version": 3, "entries": entries}
    write(f"{folder}/manifest", json.dumps(manifest))
    write(f"{folder}/_SUCCESS", "")
    for id in ids:
        json_lines(f"{folder}/{id}", [item(id)])


@pytest.mark.parametrize("source", ["./all", "all/day=1", "all/day=1/*", "all/day=1/manifest"])
def test_a_manifest_says_which_files_are_the_export(source):
    emr_export("all/day=1", "ab")
    json_lines("all/day=1/stray.json", [item("stray")])
    assert loaded(source) == [item("a"), item("b")]


def test_files_that_the_manifest_does_not_list_are_counted():
    emr_export("e", "a")
    write("e/stray", "{}")
    assert dynaferry.copy("e", "out.jsonl").files_passed_over == 2


def test_an_export_that_is_not_whole_is_refused():
    emr_export("e", "ab")
    Path("e/b").unlink()
    with pytest.raises(RefusedError, match="missing: e/b"):
        loaded("e")
    write("e/manifest", Path("e/manifest").read_text()[:-9])
    with pytest.raises(RefusedError, match="manifest is damaged"):
        loaded("e")


def test_several_exports_are_not_mixed():
    emr_export("all/1", "ab")
    emr_export("all/2", "a")
    with pytest.raises(RefusedError, match="all/1/manifest, all/2/manifest"):
        loaded("./all")


def test_another_file_called_manifest_is_data():
    write("ship/manifest", "id\na\n")
    assert loaded("./ship") == [item("a")]
