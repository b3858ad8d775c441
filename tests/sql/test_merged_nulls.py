"""In merge mode, a SQL NULL removes its attribute. An empty cell of a file does not."""

from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Read, Shape, Write
from support.command import write
from support.db import item
from support.sql import execute

MERGE = Write(mode="merge")
STORED = item("a", note="old", city="Lyon", own="kept")


def merge(table, columns, **options):
    execute("sqlite:///a.db", "CREATE TABLE IF NOT EXISTS t (id)")
    read = Read(query=f"SELECT 'a' AS id, {columns}")
    return dynaferry.copy("sqlite:///a.db", str(table), read=read, **{"write": MERGE} | options)


@pytest.mark.parametrize(
    ("columns", "shape", "left"),
    [
        ("NULL AS note, 'Oslo' AS city", Shape(), {"city": "Oslo"}),
        ("NULL AS note, NULL AS city", Shape(), {}),
        (
            "NULL AS remark, NULL AS city",
            Shape(rename={"remark": "note"}, drop=["city"]),
            {"city": "Lyon"},
        ),
        ("NULL AS note, NULL AS city", Shape(empty="null"), {"note": {"NULL": True}}),
        ("NULL AS note", Shape(transform=lambda row: row), {"note": "old", "city": "Lyon"}),
    ],
)
def test_a_null_removes_the_attribute_that_it_would_have_set(db, columns, shape, left):
    table = db.create(items=[STORED], indexes=["city:S"])
    assert merge(table, columns, shape=shape).written == 1
    table.holds(item("a", own="kept", **left))


def test_a_dry_run_shows_no_removed_attribute_and_undo_puts_it_back(db):
    table = db.create(items=[STORED])
    assert merge(table, "NULL AS note", job=Job(dry_run=True)).estimate.first_items == [item("a")]
    merge(table, "NULL AS note", job=Job(undo_log="a.undo"))
    table.holds(item("a", city="Lyon", own="kept"))
    dynaferry.undo("a.undo")
    table.holds(STORED)


def test_a_fixed_reject_removes_it_too(db):
    table, shape = db.create(items=[STORED]), Shape(types={"n": "N"})
    rejects = Path(merge(table, "NULL AS note, 'x' AS n", shape=shape).rejects_file)
    rejects.write_text(rejects.read_text().replace('"x"', '"1"'))
    dynaferry.copy(rejects, str(table), shape=shape, write=MERGE)
    table.holds(item("a", city="Lyon", own="kept", n=1))


def test_an_empty_cell_leaves_it(db):
    table = db.create(items=[STORED])
    dynaferry.copy(write("a.csv", "id,note,city\na,,Oslo\n"), str(table), write=MERGE)
    table.holds(STORED | item("a", city="Oslo"))
