"""Frames, Arrow tables and streams, and numpy's values, as sources."""

import gc
import subprocess
import sys
import threading
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dynaferry
from dynaferry import DynaferryError, Format, Shape, Write
from dynaferry.model.values import item_to_plain
from support.command import read_items, read_lines
from support.db import bag
from support.generators import ALL_TYPES

COLUMNS = {"id": [f"k{n}" for n in range(2100)], "n": list(range(2100))}


def reader(columns):
    return pa.table(columns).to_reader(700)


def relation(columns):
    return duckdb.connect().from_arrow(pa.table(columns))


def load(source, null=None, **shape):
    format = Format(overwrite=True, plain=True, null=null)
    summary = dynaferry.copy(source, "out.jsonl", format=format, shape=Shape(**shape))
    return read_lines("out.jsonl"), summary


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, reader, relation])
def test_each_kind_loads_and_is_verified_and_inspected(db, make):
    assert load(make(COLUMNS))[0] == [{"id": f"k{n}", "n": n} for n in range(2100)]
    few, table = {name: cells[:3] for name, cells in COLUMNS.items()}, db.absent()
    dynaferry.copy(make(few), str(table), write=Write(create=True, key="id"))
    assert bag(table.items()) == bag({"id": {"S": f"k{n}"}, "n": {"N": str(n)}} for n in range(3))
    assert dynaferry.verify(make(few), str(table)).ok
    assert not dynaferry.verify(make(few | {"n": [0, 1, 5]}), str(table)).ok
    assert "'n'" in repr(dynaferry.inspect(make(few)))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_nan_is_missing_and_a_key_takes_the_tables_type(db, make):
    table = db.create()
    dynaferry.copy(make({"id": [1, 2], "x": [0.5, float("nan")]}), str(table))
    assert bag(table.items()) == bag([{"id": {"S": "1"}, "x": {"N": "0.5"}}, {"id": {"S": "2"}}])
    assert load(make({"id": [1], "x": [float("nan")]}), empty="null")[0] == [{"id": 1, "x": None}]
    assert load(make({"id": [1], "x": [[-9, 2]]}), null="-9")[0] == [{"id": 1, "x": [None, 2]}]
    assert load(make({"id": []}))[1].read == 0


def test_object_columns_load_back_to_exactly_their_items():
    other = {"id": {"S": "b"}, "n": {"S": "x"}, "box": {"M": {"own": {"NULL": True}}}}
    frame = pd.DataFrame([item_to_plain(ALL_TYPES), item_to_plain(other)], dtype=object)
    frame.loc[1, "ss"] = pd.NA
    dynaferry.copy(frame, "out.jsonl")
    assert read_items("out.jsonl") == [ALL_TYPES, other]


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (pd.Series([3, None]), {"N": "3"}),
        (pd.Series([2**62 + 1, None], dtype="Int64"), {"N": str(2**62 + 1)}),
        (pd.Series([0.1, None], dtype="float32"), {"N": "0.1"}),
        (pd.Series([0.1, None], dtype="Float32"), {"N": "0.1"}),
        (pd.Series([0.1, None], dtype="Sparse[float32]"), {"N": "0.1"}),
        (pd.Series([True, None], dtype="boolean"), {"BOOL": True}),
        (pd.Series(["a", None], dtype="string"), {"S": "a"}),
        (pd.Series([7, None], dtype="category"), {"N": "7"}),
        (pd.Series([[1], None], dtype=pd.ArrowDtype(pa.list_(pa.int8()))), {"L": [{"N": "1"}]}),
        (pd.Series([[np.nan], np.nan]), {"L": [{"NULL": True}]}),
        (pd.Series([date(2024, 3, 1), pd.NaT]), {"S": "2024-03-01"}),
        (pd.to_datetime([1, None]), {"S": "1970-01-01T00:00:00.000000001"}),
        (pd.DatetimeIndex(["2024-07-01", None], tz="CET"), {"S": "2024-07-01T00:00:00+02:00"}),
        (pd.to_timedelta(["90min", None]), {"S": "PT1H30M0S"}),
        (pd.PeriodIndex(["2024-03", None], freq="M"), {"S": "2024-03"}),
        (pd.cut([1, 9], [0, 5]), {"M": {"left": {"N": "0"}, "right": {"N": "5"}}}),
        (pl.Series(["a" * 20, None], dtype=pl.Categorical), {"S": "a" * 20}),
        (pl.Series([["a"], None], dtype=pl.List(pl.Enum(["a"]))), {"L": [{"S": "a"}]}),
        (pa.chunked_array([["a"], [None]]).dictionary_encode(), {"S": "a"}),
        (
            pa.array([(-14, 3, -(10**9)), None], pa.month_day_nano_interval()),
            {"S": "P-1Y-2M3DT0H0M-1S"},
        ),
    ],
)
def test_a_column_keeps_its_meaning_and_its_gap(cells, value):
    makers = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
    make = makers[type(cells).__module__.partition(".")[0]]
    dynaferry.copy(make({"id": ["a", "b"], "v": cells}), "out.jsonl")
    assert read_items("out.jsonl") == [{"id": {"S": "a"}, "v": value}, {"id": {"S": "b"}}]


def test_an_index_is_a_column_unless_it_is_unnamed_whole_numbers():
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1, 2], "c": [3, 4]})
    rows = frame.to_dict("records")
    assert load(frame.set_index(["a", "b"]))[0] == rows
    assert load(frame.set_index("a", drop=False))[0] == rows
    assert load(frame.rename_axis("row"))[0][1] == rows[1] | {"row": 1}
    assert load(frame.rename_axis("c"))[0][1] == rows[1] | {"__index_level_0__": 1}
    assert load(frame.set_axis(["p", "q"]))[0][1] == rows[1] | {"__index_level_0__": "q"}
    assert load(frame, rename={"__index_level_0__": "row"})[0][1] == rows[1] | {"row": 1}
    assert load(frame)[1].columns_passed_over == []
    loaded, summary = load(frame.set_axis([5, 3]))
    assert (loaded, summary.columns_passed_over) == (rows, ["__index_level_0__"])


def test_a_value_that_dynamodb_cannot_hold_rejects_only_its_row():
    cells = [1, 1, object(), {0.1, Decimal("0.1")}]
    frame = pd.DataFrame({"x": [1, np.inf, 1, 1], "y": cells})
    rows, summary = load(frame)
    first, second, third = (reject["reason"] for reject in summary.first_rejects)
    assert rows == [{"x": 1, "y": 1}]
    assert "Format(null='Infinity')" in first
    assert (second, third[:10]) == ("'y': DynamoDB has no type for a Python object", "'y': a set")
    assert load(frame, null="Infinity")[0] == [{"x": 1, "y": 1}, {"y": 1}]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), "2 columns named 'a'"),
        (pd.DataFrame([[1]]), "a column named 0"),
        (pd.DataFrame({("a", "b"): [1]}), "several levels"),
        (pd.Series([1]), "to_frame"),
        (pl.Series([1]), "to_frame"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pl.DataFrame({"a": [object()]}), "holds Python objects"),
        (duckdb.connect().sql("SELECT [5::BIGNUM] a"), "own type bignum"),
        (pa.chunked_array([[1]]), "Arrow cannot read"),
    ],
)
def test_what_is_no_table_of_named_columns_is_refused(source, cause):
    with pytest.raises(DynaferryError, match=cause):
        load(source)


def test_a_stream_is_refused_by_a_job_that_reads_twice(db):
    table = db.create()
    with pytest.raises(DynaferryError, match="an Arrow stream runs once"):
        dynaferry.copy(reader(COLUMNS), str(table), verify=True)
    assert table.items() == []


def test_a_relation_is_read_twice_and_leaves_its_connection_free(db):
    connection = duckdb.connect()
    query = connection.sql("SELECT range AS id FROM range(3000000)")
    summary = dynaferry.copy(query.limit(3), str(db.create()), verify=True)
    assert (summary.written, summary.ok) == (3, True)
    with pytest.raises(DynaferryError, match="has no 'other'"):
        dynaferry.copy(query, str(db.create("other:S")))
    assert connection.sql("SELECT 1").fetchall() == [(1,)]


def test_a_stream_is_read_on_the_calling_thread_and_its_failure_stops_the_job():
    threads, batch = set(), pa.record_batch(COLUMNS)

    def batches():
        for _ in range(2):
            threads.add(threading.current_thread())
            yield batch
        raise OSError("the disk went away")

    with pytest.raises(DynaferryError, match="the disk went away"):
        load(pa.RecordBatchReader.from_batches(batch.schema, batches()))
    assert threads == {threading.current_thread()}


def test_numpy_values_are_values_in_an_iterable_and_from_a_transform():
    record = {
        np.str_("s"): np.str_("a"),
        "numbers": [np.int8(1), np.float32(0.1), np.uint64(2**64 - 1), np.array(2)],
        "yes": np.True_,
        "grid": np.array([[0.1], [2]], np.float32),
        "times": np.array(["2024-03-01T01:02:03", "2024-03-01T00:00:00.000000001"], "M8[ns]"),
        "day": np.datetime64("2024-03-01"),
        "span": np.timedelta64(90, "m"),
        "gap": np.float32("nan"),
        "never": np.datetime64("NaT", "s"),
    }
    expected = {
        "s": "a",
        "numbers": [1, 0.1, 2**64 - 1, 2],
        "yes": True,
        "grid": [[0.1], [2]],
        "times": ["2024-03-01T01:02:03", "2024-03-01T00:00:00.000000001"],
        "day": "2024-03-01",
        "span": "PT1H30M0S",
    }
    assert load([record])[0] == [expected]
    assert load([{"a": 1}], transform=lambda _: record)[0] == [expected]


def test_parquet_does_not_import_pandas_and_pandas_does_not_need_pyarrow():
    query = "SELECT 1.5 a, [{'b': 'x'}, NULL] c, now() d, 'x'::BLOB e, 1e-7::DOUBLE f"
    duckdb.sql(f"COPY ({query}) TO 'a.parquet'")
    for script in (
        "dynaferry.copy('a.parquet', 'a.jsonl'); assert 'pandas' not in sys.modules",
        "sys.modules['pyarrow'] = None; import pandas; "
        "assert dynaferry.copy(pandas.DataFrame({'a': ['x']}), 'b.jsonl').written == 1",
    ):
        subprocess.run([sys.executable, "-c", f"import sys, dynaferry; {script}"], check=True)


@pytest.mark.parametrize("collecting", [True, False])
def test_a_frame_leaves_the_garbage_collector_as_the_program_set_it(collecting):
    gc.enable() if collecting else gc.disable()
    try:
        assert len(dynaferry.read(pd.DataFrame(COLUMNS)).to_pandas()) == 2100
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
