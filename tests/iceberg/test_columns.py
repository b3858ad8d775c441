"""Which columns an Iceberg table gets, and that its items come back exactly."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from pyiceberg.types import LongType, StringType

import dynaferry
from dynaferry import Format, RefusedError, Write
from support.command import json_lines
from support.db import bag, fresh_name, item
from support.generators import ALL_TYPES, tables

CREATE = Write(create=True, key="id")


def load(url, *items, write=CREATE, **format):
    source = json_lines(f"{fresh_name()}.jsonl", items)
    return dynaferry.copy(source, str(url), write=write, format=Format(**format))


def types(lake):
    return {field.name: str(field.field_type) for field in lake.table().schema().fields}


def test_any_items_come_back_whatever_the_earlier_commits_have_fixed(lake):
    @settings(max_examples=25)
    @given(st.lists(tables(4), min_size=2, max_size=3), st.sampled_from([(), ("a",)]))
    def check(commits, partition_by):
        lake.identifier = f"lake.{fresh_name()}"
        lake.url, expected = f"iceberg://sql/{lake.identifier}", {}
        load(lake, item("first", a={"NULL": True}), *commits[0], partition_by=partition_by)
        for items in commits[1:]:
            load(lake, *items[1:], ALL_TYPES)
        for one in (item("first", a={"NULL": True}), *commits[0], ALL_TYPES):
            expected[one["id"]["S"]] = one
        expected |= {one["id"]["S"]: one for items in commits[1:] for one in items[1:]}
        assert lake.items() == bag(expected.values())

    check()


def test_types_come_from_all_of_the_first_items_and_then_never_change(lake):
    early = [item(f"k{n}", late={"NULL": True}, tags={"L": []}) for n in range(3000)]
    last = item("z", late=7, **{"Order Id": "x"}, box={"M": {"a": {"N": "1"}}})
    load(lake, *early, last)
    number = "decimal(38, 9)"
    assert types(lake) == {
        "id": "string",
        "late": number,
        "order_id": "string",
        "box": f"struct<6: a: optional {number}>",
        "dynaferry_overflow": "string",
    }

    box = {"M": {"a": {"S": "text"}, "b": {"BOOL": True}}}
    later = item("y", late="soon", tags={"L": [{"N": "2"}]}, box=box, order_id=5)
    too_large = item("x", late={"N": "1" + "0" * 30})
    summary = load(lake, later, too_large)

    assert summary.overflowed == {"late": 2, "box": 1}
    assert types(lake)["late"] == types(lake)["order_id_2"] == number
    assert lake.select("SELECT id, late, tags, box FROM {} WHERE id >= 'x' ORDER BY id") == [
        {"id": "x", "late": None, "tags": [], "box": {"a": None, "b": None}},
        {"id": "y", "late": None, "tags": ["2"], "box": {"a": None, "b": True}},
        {"id": "z", "late": "7", "tags": [], "box": {"a": "1", "b": None}},
    ]
    assert lake.items() == bag([*early, last, later, too_large])


def test_a_missing_list_of_maps_stays_missing_when_its_maps_get_a_field(lake):
    def lines(**fields):
        return {"L": [{"M": {name: {"N": str(n)} for name, n in fields.items()}}]}

    items = [item("a", lines=lines(x=1)), item("b"), item("c", lines=lines(x=1, y=2))]
    load(lake, *items[:2])
    load(lake, items[2])
    assert lake.items() == bag(items)


def test_number_keys_that_round_to_one_cell_stay_apart_without_the_cached_digests(lake, tmp_path):
    keys = ["1.00000000001", "1.00000000002", *map(str, range(2, 20))]
    load(lake, *({"id": {"N": key}} for key in keys))
    for cached in tmp_path.glob("state/iceberg/*/*"):
        cached.unlink()
    changed = {"id": {"N": keys[1]}, "n": {"N": "1"}}
    load(lake, changed)
    assert lake.items() == bag([changed, *({"id": {"N": k}} for k in keys if k != keys[1])])


def test_a_row_moves_between_partitions_and_a_query_reads_only_its_own(lake):
    rows = [item(f"k{n}", city=["Lyon", "Pune"][n % 2], year=2020 + n % 2) for n in range(20)]
    load(lake, *rows, item("none"), partition_by=["city", "year"])
    load(lake, item("k0", city="Pune", year=2021))

    counts = "SELECT city, count() AS n FROM {} GROUP BY city ORDER BY city"
    assert [tuple(row.values()) for row in lake.select(counts)] == [
        ("Lyon", "9"),
        ("Pune", "11"),
        (None, "1"),
    ]
    tasks = lake.table().scan("city = 'Lyon'").plan_files()
    assert [(task.file.partition[1], len(task.delete_files)) for task in tasks] == [(2020, 1)]
    with pytest.raises(RefusedError, match="is partitioned by city, year"):
        load(lake, item("k0", city="Pune"), partition_by=["city"])


def test_bounds_never_hide_a_row_from_a_query(lake):
    long = "z" * 5000
    load(lake, item("a", text="m", n=-5), item("b", text=long, n={"N": "0.5"}))
    for query in (f"text = '{long}'", "text = 'm'", "n = -5", "n > 0.4"):
        assert len(lake.select(f"SELECT id FROM {{}} WHERE {query}")) == 1
    assert not list(lake.table().scan("text < 'a'").plan_files())


def test_another_engine_may_rename_and_add_columns_but_not_drop_one(lake):
    load(lake, item("a", n=1, box={"M": {"x": {"S": "y"}}}))
    with lake.table().update_schema() as schema:
        schema.rename_column("n", "amount").add_column("note", StringType())
        schema.add_column(("box", "added"), LongType())
    new = item("b", n=2, note="ours", box={"M": {"added": {"S": "z"}}})
    load(lake, new)

    assert lake.select("SELECT amount, note, note_2 FROM {} WHERE id = 'b'") == [
        {"amount": "2", "note": None, "note_2": "ours"}
    ]
    summary = dynaferry.copy(lake.url, "out.jsonl")
    assert summary.columns_passed_over == ["box.added", "note"]
    assert lake.items() == bag([item("a", n=1, box={"M": {"x": {"S": "y"}}}), new])

    with lake.table().update_schema() as schema:
        schema.delete_column("amount")
    for job in (lake.items, lambda: load(lake, new)):
        with pytest.raises(RefusedError, match="column that held 'n' has been dropped"):
            job()


def test_an_edited_cell_wins_over_the_overflow(lake):
    exact = {"N": "1.00000000001"}
    load(lake, item("a", n=exact), item("b", n=exact), item("c", n=exact))
    table = lake.table()
    rows = table.scan().to_arrow().sort_by("id")
    cells = pa.array([Decimal(1), Decimal(2), None], rows["n"].type)
    table.overwrite(rows.set_column(1, "n", cells))
    assert lake.items() == bag([item("a", n=exact), item("b", n=2), item("c")])


def test_any_other_table_is_a_source_and_never_a_target(lake):
    rows = [
        {"id": "a", "n": 1, "day": None, "lines": [{"x": 1.5}], "by": [("k", {"v": 1})]},
        {"id": "b", "n": None, "day": 19000, "lines": None, "by": None},
        {"id": "gone", "n": 3, "day": None, "lines": [], "by": []},
    ]
    kinds = {"id": pa.string(), "n": pa.int32(), "day": pa.date32()}
    kinds["lines"] = pa.list_(pa.struct({"x": pa.float64()}))
    kinds["by"] = pa.map_(pa.string(), pa.struct({"v": pa.int64()}))
    lake.catalog.create_namespace(lake.identifier.partition(".")[0])
    table = lake.catalog.create_table(lake.identifier, pa.schema(kinds))
    # PyIceberg's own writer would make an empty list of the missing one.
    pa.parquet.write_table(pa.Table.from_pylist(rows[:2], pa.schema(kinds)), "first.parquet")
    table.add_files([str(Path("first.parquet").resolve())])
    table.append(pa.Table.from_pylist(rows[2:], pa.schema(kinds)))
    table.delete("id = 'gone'")
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).rename_column("lines.element.x", "y")
        schema.add_column(("by", "value", "w"), StringType())

    assert list(dynaferry.read(lake.url)) == [
        {"id": "a", "n": 1, "lines": [{"y": Decimal("1.5")}], "by": {"k": {"v": 1, "w": None}}},
        {"id": "b", "day": "2022-01-08"},
    ]
    with pytest.raises(RefusedError, match="was not made by dynaferry"):
        load(lake, item("c"), overwrite=True)
