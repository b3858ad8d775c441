"""Parquet as pandas, Spark, polars and DuckDB write it."""

import json
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynaferry
from dynaferry import Format, Shape
from support.command import read_items, read_lines


def load(name="a.parquet", shape=None, **options):
    format = Format(overwrite=True, plain=True, **options)
    summary = dynaferry.copy(name, "out.jsonl", format=format, shape=shape or Shape())
    return read_lines("out.jsonl"), summary


def reasons(summary):
    return [reject["reason"] for reject in summary.first_rejects]


def from_duckdb(query):
    duckdb.sql(f"COPY ({query}) TO 'a.parquet'")


def from_pandas(columns, index, names=None):
    described = [{"name": (names or {}).get(name, name), "field_name": name} for name in columns]
    metadata = {"pandas": json.dumps({"index_columns": index, "columns": described})}
    pq.write_table(pa.table(columns, metadata=metadata), "a.parquet", row_group_size=700)


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_keep_far_years_and_nanoseconds(store_schema):
    far = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None]
    columns = {
        "far": far,
        "fine": pa.array([1_000_000_001, -1, 0], pa.timestamp("ns")),
        "inner": [{"at": [moment]} for moment in far],
    }
    settings = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(pa.table(columns), "a.parquet", row_group_size=2, **settings)
    last, first = "9999-12-31T23:59:59.999999", "0001-01-01T00:00:00"
    assert load()[0] == [
        {"far": last, "fine": "1970-01-01T00:00:01.000000001", "inner": {"at": [last]}},
        {"far": first, "fine": "1969-12-31T23:59:59.999999999", "inner": {"at": [first]}},
        {"fine": "1970-01-01T00:00:00", "inner": {"at": [None]}},
    ]


def test_a_named_range_index_is_a_column_across_batches():
    index = {"kind": "range", "name": "id", "start": 10, "stop": 5010, "step": 2}
    from_pandas({"n": range(2500)}, [index])
    assert load()[0] == [{"n": n, "id": 10 + 2 * n} for n in range(2500)]


def test_a_range_index_of_another_length_is_not_made_up():
    from_pandas({"n": [7]}, [{"kind": "range", "name": "id", "start": 0, "stop": 3, "step": 1}])
    rows, summary = load()
    assert (rows, summary.columns_passed_over) == ([{"n": 7}], ["id"])


def test_unnamed_row_numbers_are_left_out_unless_they_are_asked_for():
    name = "__index_level_0__"
    from_pandas({"n": [7], name: [3]}, [name], {name: None})
    rows, summary = load()
    assert (rows, summary.columns_passed_over) == ([{"n": 7}], [name])
    assert load(shape=Shape(rename={name: "row"}))[0] == [{"n": 7, "row": 3}]


@pytest.mark.parametrize(("value", "name"), [("ann", None), (3, "n")])
def test_an_index_that_holds_data_is_kept(value, name):
    field = "__index_level_0__"
    from_pandas({"n": [7], field: [value]}, [field], {field: name})
    assert load()[0] == [{"n": 7, field: value}]


def test_periods_are_dates_and_not_their_ordinals():
    periods = {
        "M": (650, "2024-03"),
        "Y-DEC": (54, "2024"),
        "Q-DEC": (-1, "1969Q4"),
        "W-SUN": (2828, "2024-03-04/2024-03-10"),
        "D": (19787, "2024-03-05"),
        "B": (14133, "2024-03-05"),
        "15min": (90, "1970-01-01T01:30:00"),
    }
    extension = {"ARROW:extension:name": "pandas.period"}
    schema = pa.schema(
        pa.field(
            f,
            pa.int64(),
            metadata=extension | {"ARROW:extension:metadata": json.dumps({"freq": f})},
        )
        for f in periods
    )
    pq.write_table(pa.table([[n] for n, _ in periods.values()], schema=schema), "a.parquet")
    assert load()[0] == [{frequency: text for frequency, (_, text) in periods.items()}]


def test_intervals_and_map_keys_become_text():
    from_duckdb(
        "SELECT INTERVAL '14 months 3 days 1.5 seconds' a, [INTERVAL 3 DAY] b, "
        "MAP {1: INTERVAL 0 DAY} c, MAP {DATE '2024-01-02': 1} d, 'twelve bytes'::BLOB e, "
        "TIME '24:00:00' f"
    )
    assert load()[0] == [
        {
            "a": "P1Y2M3DT0H0M1.5S",
            "b": ["P3D"],
            "c": {"1": "PT0H0M0S"},
            "d": {"2024-01-02": 1},
            "e": "dHdlbHZlIGJ5dGVz",
            "f": "24:00:00",
        }
    ]


def test_a_duration_keeps_its_nanoseconds():
    pq.write_table(pa.table({"d": pa.array([1500, -61 * 10**9], pa.duration("ns"))}), "a.parquet")
    assert load()[0] == [{"d": "PT0H0M0.0000015S"}, {"d": "-PT0H1M1S"}]


@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::DATE",
        "'-infinity'::TIMESTAMP",
        "DATE '12345-01-01'",
        "'NaN'::DOUBLE",
        "'-inf'::FLOAT",
        "1e300",
    ],
)
def test_an_impossible_value_is_one_reject_whose_advice_loads_it(value):
    from_duckdb(f"FROM (VALUES ('a', {value}, [{value}]), ('b', NULL, NULL)) t(id, v, inside)")
    rows, summary = load()
    (reason,) = reasons(summary)
    assert (rows, reason[:4]) == ([{"id": "b"}], "'v':")
    null = reason.partition("--null")[2][1:]
    assert load(null=null)[0] == [{"id": "a", "inside": [None]}, {"id": "b"}]


def test_null_takes_a_text_or_a_number_however_it_is_stored():
    columns = {"a": ["-999"], "b": [-999], "c": [-999.0], "d": [-9990]}
    pq.write_table(pa.table(columns), "a.parquet")
    assert load(null="-999")[0] == [{"d": -9990}]


def test_damaged_text_and_a_repeated_key_reject_only_their_rows():
    columns = {
        "s": pa.array([b"\xff", b"b", b"c"]).view(pa.string()),
        "m": pa.array([[], [("k", 1), ("k", 2)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    rows, summary = load()
    assert rows == [{"s": "c", "m": {}}]
    assert [reason[:3] for reason in reasons(summary)] == ["'s'", "'m'"]


def test_a_reject_keeps_its_types_and_loads_only_once_it_is_fixed():
    from_duckdb("SELECT 1.50 price, 'a'::BLOB raw, 'NaN'::DOUBLE x")
    rejects = Path(load()[1].rejects_file)
    text = rejects.read_text()
    Path("same.jsonl").write_text(text)
    assert load("same.jsonl")[1].rejected == 1
    Path("fixed.jsonl").write_text(text.replace('{"unreadable":"NaN"}', "null"))
    dynaferry.copy("fixed.jsonl", "back.jsonl")
    assert read_items("back.jsonl") == [{"price": {"N": "1.50"}, "raw": {"B": "YQ=="}}]


def test_nulls_are_not_measured_one_row_at_a_time(monkeypatch):
    columns = {"none": pa.nulls(50_000, pa.string()), "late": [None] * 49_999 + ["x"]}
    pq.write_table(pa.table({"id": range(50_000), **columns}), "a.parquet")
    reads, iter_batches = [], pq.ParquetFile.iter_batches

    def counted(*args, **kwargs):
        for batch in iter_batches(*args, **kwargs):
            reads.append(len(batch))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    assert load(shape=Shape(limit=1))[0] == [{"id": 0}]
    assert len(reads) < 100
