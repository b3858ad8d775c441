import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynaferry
from dynaferry import Format, Job, RefusedError, Shape, StoppedError
from dynaferry.connectors.files import dms
from support.command import json_lines, read_items, write
from support.db import item

APPLY = Shape(delete_where="Op = 'D'", drop=["Op"])
FULL_LOAD = {"LOAD00000009": "ash,1\nelm,1\n", "LOAD0000000A": "fir,1\noak,1\n"}
# The folders are named day first, so that their order is not that of time.
CHANGES = {
    "31/01/2025/20250131-235900001": "U,ash,2\nD,elm,1\nD,fir,1\nI,yew,2\n",
    "01/02/2025/20250201-000100002": "U,ash,3\nI,fir,3\nD,yew,2\n",
}
RESULT = [item("ash", v="3"), item("fir", v="3"), item("oak", v="1")]


def folder(ending="csv", header=True, marked=False):
    for name, rows in (FULL_LOAD | CHANGES).items():
        if marked and name in FULL_LOAD:
            rows = "".join(f"I,{row}" for row in rows.splitlines(keepends=True))
        names = "Op,id,v\n" if marked or name in CHANGES else "id,v\n"
        path = write(f"trees/{name}.{ending}", names * header + rows)
        if ending == "parquet":
            records = list(csv.DictReader(io.StringIO(names + rows)))
            pq.write_table(pa.Table.from_pylist(records), path)
    return "./trees"


@pytest.mark.parametrize(
    ("layout", "columns"),
    [
        ({}, []),
        ({"marked": True}, []),
        ({"ending": "parquet"}, []),
        ({"header": False}, ["id", "v"]),
        ({"header": False, "marked": True}, ["Op", "id", "v"]),
    ],
)
def test_changes_follow_the_full_load_in_the_order_of_time(db, layout, columns):
    table, source, format = db.create(), folder(**layout), Format(columns=columns)
    with pytest.raises(RefusedError, match=r"AWS DMS.*--delete-where"):
        dynaferry.copy(source, str(table), format=format)
    table.holds()
    dynaferry.copy(source, str(table), format=format, shape=APPLY)
    table.holds(*RESULT)
    assert dynaferry.verify(source, str(table), format=format, shape=APPLY).ok
    stale = db.create(items=[item(id, v="1") for id in ("ash", "elm", "fir", "oak")])
    assert not dynaferry.verify(source, str(stale), format=format, shape=APPLY).ok


def test_deleted_rows_are_kept_only_on_request():
    source = folder()
    for path, shape in [
        (source, Shape(drop=["Op"])),
        (source, Shape(rename={"Op": "op"})),
        (source, Shape(set={"change": "{Op}"})),
        (source, Shape(where="Op <> 'D'")),
        ("trees/31", Shape()),
    ]:
        with pytest.raises(RefusedError, match="--type Op:S"):
            dynaferry.copy(path, "out.jsonl", shape=shape)
    dynaferry.copy(source, "out.jsonl", shape=Shape(types={"Op": "S"}))
    assert "".join(row["Op"]["S"] for row in read_items("out.jsonl")) == "IIIIUDDIUID"


@pytest.mark.parametrize(("marked", "columns"), [(False, ["Op", "id", "v"]), (True, ["id", "v"])])
def test_columns_that_do_not_fit_are_refused_before_any_write(db, marked, columns):
    table, source = db.create(), folder(header=False, marked=marked)
    with pytest.raises(RefusedError, match=r"AWS DMS.*--columns"):
        dynaferry.copy(source, str(table), format=Format(columns=columns), shape=APPLY)
    table.holds()


def test_jobs_that_would_miss_or_misplace_a_change_are_refused(db):
    table, source = db.create(), folder()

    def refused(reason, path=source, **shape):
        with pytest.raises(RefusedError, match=reason):
            dynaferry.copy(path, str(table), shape=replace(APPLY, **shape))

    refused("Give no --where", where="v = '1'")
    refused("Give no --where", where="v = 1", types={"v": "N"})
    refused("Op = 'D'", delete_where="Op = 'd'")
    refused("no header", write("bare/20250101-000000001.csv", "U,ash,new\nD,elm,old\n"))
    stranger = write("trees/CDC_TXN-20250101000000001.csv", "Op,id,v\nD,ash,1\n")
    refused("CDC_TXN.*order")
    Path(stranger).unlink()
    write("trees/shrubs/20250101-000000001.csv", "Op,id,v\nD,oak,1\n")
    refused("are from 2, such as .*trees and .*trees/shrubs")
    table.holds()


def test_one_command_serves_before_and_after_the_first_change_and_may_leave_rows_out(db):
    table, shape = db.create(), replace(APPLY, delete_where="Op = 'D' OR v = '3'")
    write("trees/LOAD00000001.csv", "id,v\nash,1\nbox,1\nbay,1\n")
    assert dynaferry.copy("trees", str(table), shape=shape).written == 3
    dynaferry.copy(folder(), str(table), shape=shape)
    table.holds(*(item(name, v="1") for name in ("bay", "box", "oak")))


def test_other_files_with_such_names_are_plain_rows():
    for name in ("a/LOAD00000001.csv", "b/20250131-235900001.csv"):
        dynaferry.copy(write(name, "id,v\nash,1\n"), "out.jsonl")
        assert read_items("out.jsonl") == [item("ash", v="1")]
        Path("out.jsonl").unlink()


def test_records_for_kinesis_are_refused():
    about = {"record-type": "data", "operation": "delete", "table-name": "trees"}
    name = json_lines("stream.jsonl", [{"data": {"id": "elm"}, "metadata": about}])
    with pytest.raises(RefusedError, match=r"AWS DMS.*--from-format json"):
        dynaferry.copy(name, "out.jsonl")
    assert dynaferry.copy(name, "out.jsonl", format=Format(from_format="json")).written == 1


def test_a_job_that_stopped_while_reading_in_the_order_of_paths_is_not_resumed(monkeypatch):
    source, shape = folder(marked=True), Shape(types={"Op": "S"})
    write("trees/LOAD0000000B.csv", "Op,id,v\nI,box,1\nI,bay,1,stray\n")
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(dms, "_CHANGES", re.compile("none"))
        with pytest.raises(StoppedError):
            dynaferry.copy(source, "out.jsonl", shape=shape, job=Job(max_rejects=0))
    with pytest.raises(RefusedError, match="--resume is not possible"):
        dynaferry.copy(source, "out.jsonl", shape=shape, job=Job(resume=True))
