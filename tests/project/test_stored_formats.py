"""What each version of each format looks like. Later releases must still open these files, so never
rewrite them.
"""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import dynaferry
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.state.counted_twice import keep_counted_twice
from dynaferry.state.jobs import locked_job
from support import stored_databases, stored_iceberg
from support.command import read_items, read_lines, write
from support.continuous import restored
from support.db import bag, item
from support.exports import change, write_export
from support.generators import ALL_TYPES
from support.iceberg import Lake
from support.sql import execute, select
from support.stored_jobs import row, rows
from support.stored_outputs import OUTPUTS

VERSION_1 = Path(__file__).with_name("version_1")
VERSION_2 = Path(__file__).with_name("version_2")


def left_by(name):
    """Run the test on what each release's finished job of this name left."""
    archives = sorted(Path(__file__).parent.glob(f"version_*/finished/{name}.zip"))
    assert archives, f"no version has {name}.zip"
    ids = [archive.parents[1].name for archive in archives]
    return pytest.mark.parametrize("job", archives, ids=ids, indirect=True)


@pytest.fixture
def job(request, cli, db, proxy, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "unpacked")
    with closing(OUTPUTS[request.param.stem](cli, db, proxy)) as job:
        job.unpack(tmp_path / "unpacked")
        yield job


@pytest.mark.parametrize("name", ["backup", "items.parquet"])
def test_items(name):
    dynaferry.copy(VERSION_1 / name, "out.jsonl")
    assert bag(read_items("out.jsonl")) == bag([ALL_TYPES])


def test_parquet_whose_columns_hold_the_nearest_value():
    dynaferry.copy(VERSION_2 / "items.parquet", "out.jsonl")
    first = item("a", mixed=1, third={"N": "0.3333333333333333"}, tiny={"N": "1E-30"})
    assert bag(read_items("out.jsonl")) == bag([ALL_TYPES, first, item("b", mixed="x")])


def test_a_partitioned_run_of_parquet():
    shutil.copytree(VERSION_2 / "parquet_run", "lake")
    dynaferry.copy("./lake", "out.jsonl")
    first = item("a", day=1, ship={"M": {"city": {"S": "Lyon"}}})
    second = item("b", lines={"L": [{"M": {"qty": {"N": "2"}}}]})
    assert bag(read_items("out.jsonl")) == bag([first, second])
    shutil.rmtree("lake/day=1")
    with pytest.raises(dynaferry.RefusedError, match="1 of its 2 files"):
        dynaferry.copy("./lake", "part.jsonl")


def test_parquet_whose_rows_have_legends():
    run = VERSION_2.with_name("version_3") / "parquet_run"
    expected = [
        {"id": "a", "_day": 1, "Id": {"x"}, "v": 1, "ship": {"city": "Lyon"}, "gone": None},
        {"id": "b", "_day": "02", "v": "x", "ship": {"zip": [1, "x"]}, "gone": None},
    ]
    for source in (run, pd.read_parquet(run)):
        assert sorted(dynaferry.read(source), key=lambda row: row["id"]) == expected
    chosen = dynaferry.read(pd.read_parquet(run, columns=["id", "Id_2"]))
    assert list(chosen) == [{"id": "b"}, {"id": "a", "Id": {"x"}}]


def test_a_backup_that_says_how_it_was_made():
    """The folder has a whole backup, and a newer one made with --limit 1."""
    whole, newest = sorted((VERSION_2 / "backup/AWSDynamoDB").iterdir())
    assert dynaferry.copy(whole, "whole.jsonl").written == 3
    assert dynaferry.copy(newest, "part.jsonl").written == 1


def test_the_list_of_tables_of_a_backup_of_many():
    shutil.copytree(VERSION_1 / "backups_of_tables", "nightly")
    listed = (VERSION_2 / "run.json").read_text()
    path = write("nightly/AWSDynamoDB/runs/01798836080000-0123456789ab.json", listed)
    tables = dynaferry.copy("./nightly", "out/*.jsonl").tables
    assert {table.name: table.ok for table in tables} == {
        "orders": True,
        "sessions": False,
        "users": True,
    }
    write(path, '{"version": 2}')
    with pytest.raises(dynaferry.RefusedError, match="newer dynaferry"):
        dynaferry.copy("./nightly", "newer/*.jsonl")


def test_a_continuous_backup():
    """It has packs and loose segments, and a base on each side of a gap."""
    backup = VERSION_1 / "continuous"
    for second, items in {
        22: [item("a", n=1), item("b", n=1)],
        23: [item("a", n=2), item("c", n=1)],
        25: [item("c", n=2)],
    }.items():
        assert bag(restored(backup, f"2027-01-02T16:56:{second}")) == bag([ALL_TYPES, *items])
    assert [row.state for row in dynaferry.ls(backup)] == ["whole", "gap", "whole"]
    (record, _) = sorted(shutil.copytree(backup, Path("newer")).glob("shop/bases/*.json"))
    record.write_text('{"version": 2}')
    with pytest.raises(dynaferry.RefusedError, match="newer dynaferry"):
        restored("./newer")


def test_rejects():
    dynaferry.copy(VERSION_1 / "mended.jsonl", "out.jsonl")
    assert read_items("out.jsonl") == [item(id, v="1") for id in "abcdefg"]


def test_a_newer_version_is_refused_by_name():
    write("newer.jsonl", (VERSION_1 / "mended.jsonl").read_text().replace('reject":1', 'reject":9'))
    (definition,) = shutil.copytree(VERSION_1 / "backup", Path("backup")).rglob(
        "table-definition.json"
    )
    definition.write_text('{"version": 3}')
    for name in ("newer.jsonl", "./backup"):
        with pytest.raises(dynaferry.RefusedError, match="newer dynaferry"):
            dynaferry.copy(name, "out.jsonl")


@left_by("files")
def test_the_backups_and_parquet_of_a_release(job, db):
    for number, name in enumerate(["backup", "items.parquet", "lake"]):
        assert dynaferry.copy(name, f"{number}.jsonl").ok
        assert bag(read_items(f"{number}.jsonl")) == bag(job.ITEMS)

    restored = db.absent()
    dynaferry.copy("backup", str(restored), write=dynaferry.Write(create=True))
    restored.holds(*job.ITEMS)
    assert [one["IndexName"] for one in restored.describe()["GlobalSecondaryIndexes"]] == ["by_g"]

    assert dynaferry.copy("nightly", "out/*.jsonl").ok
    assert bag(read_items("out/stored-many-a.jsonl")) == bag(job.ITEMS)
    assert bag(read_items("out/stored-many-b.jsonl")) == bag(rows(0, 2))
    # Only the list of tables can say that one is missing.
    shutil.rmtree(min(Path("nightly/AWSDynamoDB").iterdir()))
    tables = dynaferry.copy("nightly", "part/*.jsonl").tables
    assert sorted(table.ok for table in tables) == [False, True]


@left_by("rejects")
def test_the_rejects_of_a_release_say_which_were_replaced(job):
    job.target.put(item("a", n=3))
    assert [reject["line"] for reject in read_lines("bad.jsonl")] == [2, 3]
    write("fixed.jsonl", Path("bad.jsonl").read_text().replace('"n":"bad"', '"n":"1"'))
    result = job.run("copy", "fixed.jsonl", job.target, "--type", "n:N", "--json")
    assert result.counts("read", "written", "skipped") == (2, 1, 1)
    job.target.holds(item("a", n=3), item("b", n=1))


@left_by("undo_logs")
def test_the_undo_logs_of_a_release(job):
    job.target.call("DeleteItem", Key=row(1))
    job.target.put(row(0, v="loaded"), row(2, v="loaded"))
    job.run("undo", "delete.undo")
    job.run("undo", "load.undo")
    job.target.holds(*rows(0, 2, v="first"))


@left_by("position")
def test_an_incremental_load_starts_at_the_position_of_a_release(job):
    job.add_rows(200, 202)
    assert job.run(*job.command, "--json").counts("read", "written") == (2, 2)
    job.target.holds(*job.items()[:2])


@left_by("mask_digest")
def test_the_mask_key_of_a_release_is_told_from_another(job):
    job.target.put(*job.notes["items"])
    first_key, job.env = job.env, {"DYNAFERRY_MASK_KEY": "the key of another run"}
    job.run(*job.command, status=2).says("masked with another key")
    job.env = first_key
    job.run(*job.command)
    job.target.holds(*job.notes["items"])


@left_by("finished_jobs")
def test_the_finished_jobs_of_a_release_do_not_run_again(job):
    with closing(sqlite3.connect(job.state / "finished/finished.db")) as records, records:
        # Otherwise the record without a name would have expired.
        records.execute("UPDATE jobs SET ended = ?", [time.time()])

    job.run(*job.unnamed, status=2).says("has run before")
    assert job.run(*job.command, "--json").counts("read", "written") == (2, 2)
    job.target.holds()
    job.run(*job.unnamed, "--job-id", "0043")
    job.target.holds(item("a", total=1), item("b", total=2))


def test_the_list_of_items_that_were_counted_twice_is_written_as_it_was():
    with locked_job("job", "title") as state:
        keep_counted_twice(state, KeySchema((KeyAttribute("id", "S"),)), ['["a"]', "id='b'"])
        written = Path(state.record.counted_twice_file).read_text()

    assert written == (VERSION_2.with_name("version_3") / "counted_twice.jsonl").read_text()


def test_a_database_gives_its_items_and_remembers_its_jobs(db, monkeypatch):
    stored_databases.fix_location(monkeypatch)
    shutil.copy(VERSION_1 / "database.sqlite", "stored.db")
    url = stored_databases.URL

    dynaferry.copy(url, "out.jsonl", read=dynaferry.Read(table="shop"))
    assert bag(read_items("out.jsonl")) == bag(stored_databases.ITEMS)
    with pytest.raises(dynaferry.RefusedError, match="was cut over"):
        dynaferry.copy("out.jsonl", url, write=dynaferry.Write(to_table="shop"))

    execute(url, "UPDATE stopped SET n = 'kept' WHERE id = 'k0'")
    resumed = stored_databases.load_rows(db, resume=True)
    assert (resumed.written, len(read_lines(resumed.rejects_file))) == (1100, 1)
    assert select(url, "SELECT count(*), max(n) FROM stopped") == [(1100, "kept")]


def test_an_iceberg_table_gives_its_items_and_takes_the_next_export(db, monkeypatch):
    lake = Lake("sql", monkeypatch, db)
    stored_iceberg.restore(lake, VERSION_1 / "iceberg")
    assert lake.items() == bag(stored_iceberg.ITEMS)

    write_export("later", [change(item("all"))], 300, since=200)
    assert dynaferry.copy("later/", lake.url).deleted == 1
    assert lake.items() == bag(stored_iceberg.ITEMS[1:])
