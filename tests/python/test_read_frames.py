import gc
import json
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings

from dynaferry import DynaferryError, StoppedError, read
from dynaferry.api.reading import pandas_frames
from dynaferry.model.codec.to_plain import plain_items
from dynaferry.model.values import item_from_plain, item_to_plain
from support import generators
from support.db import bag, item


def _present(value):
    return value is not pd.NA and not isinstance(value, float)


@settings(max_examples=60)
@given(generators.tables(6))
def test_dicts_and_frames_hold_the_items_exactly(items):
    plain = plain_items([json.dumps(one).encode() for one in items])
    assert plain == list(map(item_to_plain, items))
    assert bag(map(item_from_plain, plain)) == bag(items)

    builder = pandas_frames.FrameBuilder()
    builder.add(plain[:2])
    builder.add(plain[2:])
    columns = {name: column.tolist() for name, column in builder.frame(["id"]).items()}
    back = [
        {name: cells[row] for name, cells in columns.items() if _present(cells[row])}
        for row in range(len(items))
    ]
    assert bag(map(item_from_plain, back)) == bag(items)


def test_each_column_gets_the_plainest_type_that_loses_nothing():
    rows = [
        {"n": 2**53, "some": 2**53 + 1, "big": 2**63, "d": 1, "s": "", "null": "a"},
        {"n": -1, "big": 1, "d": Decimal("0.1"), "null": None, "maybe": False},
    ]
    frame = read([row | {"flag": True} for row in rows]).to_pandas()

    assert pd.api.types.is_string_dtype(frame.pop("s").dtype)
    assert frame.dtypes.map(str).to_dict() == {
        **{"n": "int64", "some": "Int64", "flag": "bool", "maybe": "boolean"},
        **dict.fromkeys(["big", "d", "null"], "object"),
    }
    assert frame["some"].tolist() == [2**53 + 1, pd.NA]
    assert frame["null"].tolist() == ["a", None]


def test_keys_come_first_and_an_empty_result_has_them(db):
    table = str(db.create("id:S", "sk:N", items=[{"a": {"S": "x"}, **item("k", sk=1)}]))
    nothing = read(table, where="a = 'y'")

    assert list(read(table).to_pandas()) == read(table).to_polars().columns == ["id", "sk", "a"]
    assert list(nothing.to_pandas()) == nothing.to_arrow().column_names == ["id", "sk"]
    assert list(read(table, where="a = 'y'", rename={"id": "pk"}, drop=["sk"]).to_pandas()) == [
        "pk"
    ]


def test_attributes_that_are_keyed_by_data_are_refused(monkeypatch):
    monkeypatch.setattr(pandas_frames, "_MOST_EMPTY_CELLS", 10_000)
    with pytest.raises(StoppedError, match=r"200 different attributes.*select="):
        read([{f"day-{n}": 1} for n in range(200)]).to_pandas()


def test_duckdb_reads_the_source_once():
    orders = read({"id": n, "total": Decimal("0.10")} for n in range(2500))
    query = "SELECT count(*), sum(a.total) FROM orders a JOIN orders b USING (id)"

    assert duckdb.sql(query).fetchall() == [(2500, Decimal(250))]
    assert len(list(orders)) == len(orders.to_pandas()) == len(orders.to_arrow()) == 2500


def test_duckdb_passes_an_error_on():
    orders = read(iter([{"id": 1}, {"id": object()}]))  # noqa: F841
    with pytest.raises((DynaferryError, duckdb.Error), match="line 2: 'id'"):
        duckdb.sql("SELECT * FROM orders").fetchall()


@pytest.mark.filterwarnings("error")
def test_a_reader_outlives_the_result_and_leaves_no_file(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    reader = pa.RecordBatchReader.from_stream(read([{"id": "a"}]))
    gc.collect()
    assert not list(scratch.iterdir())
    assert reader.read_all().to_pylist() == [{"id": "a"}]
