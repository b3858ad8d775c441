"""`--incremental` reads each row once, and its position moves only when nothing was lost."""

import json
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Read, RefusedError, Shape, StoppedError, Write
from dynaferry.commands.copy.increments import IncrementalLoad
from dynaferry.commands.copy.steps import Copy
from dynaferry.connectors.sql import future_rows, new_rows
from support.command import eventually, job_status
from support.db import fresh_name, item
from support.sql import execute

SQLITE = "sqlite:///a.db"
COUNTER = Write(update_expression="ADD #total :n")
STORED = Path(__file__).parents[1] / "project" / "version_2" / "position.json"

pytestmark = pytest.mark.usefixtures("lasting_state")


class Rows:
    """A SQL table, and the load that follows it."""

    def __init__(self, url, target, kind="int", columns=("stamp",)):
        self.url, self.target, self.columns, self.name = url, target, columns, fresh_name()
        execute(url, f"CREATE TABLE {self.name} (id varchar(9), stamp {kind}, n varchar(9))")

    def add(self, *rows):
        values = ", ".join(f"('{id}', {stamp}, '{n}')" for id, stamp, n in rows)
        execute(self.url, f"INSERT INTO {self.name} VALUES {values}")

    def change(self, id, assignment):
        execute(self.url, f"UPDATE {self.name} SET {assignment} WHERE id = '{id}'")

    def load(self, limit=None, where=None, **options):
        read = Read(table=self.name, incremental=self.columns)
        shape = Shape(types={"n": "N"}, limit=limit, where=where)
        return dynaferry.copy(self.url, str(self.target), read=read, shape=shape, **options)

    @property
    def arguments(self):
        incremental = ["--incremental", ",".join(self.columns)]
        return ["copy", self.url, self.target, "--table", self.name, *incremental, "--type", "n:N"]


@pytest.fixture
def rows(db):
    return Rows(SQLITE, db.create())


def position():
    (found,) = dynaferry.jobs().positions
    return found


@pytest.mark.parametrize("columns", [("stamp",), ("stamp", "id")])
def test_a_row_that_ties_with_the_last_is_read_and_no_row_twice(db, url, columns):
    kind = {"postgresql": "timestamptz", "mysql": "timestamp(3) NULL"}.get(url.split(":")[0])
    rows = Rows(url, db.create(), kind or "DATETIME", columns)
    early, late, later = (f"'2024-01-0{day} 03:04:05.250'" for day in (1, 2, 3))
    rows.add(("b", early, 1), ("m", late, 2), ("m", late, 2))
    assert [rows.load(write=COUNTER).read for _ in range(2)] == [3, 0]
    rows.add(("a", late, 3), ("m", late, 2))
    assert [rows.load(write=COUNTER).read for _ in range(2)] == [2, 0]
    rows.add(("c", later, 4))
    assert rows.load(write=COUNTER).read == 1
    assert rows.target.column("total") == {"a": "3", "b": "1", "c": "4", "m": "6"}


def test_another_session_zone_repeats_no_update(db, postgresql_url, monkeypatch):
    rows = Rows(postgresql_url, db.create(), "timestamptz")
    rows.add(("a", "'2024-01-02 03:04Z'", 1), ("b", "'2024-01-02 03:04Z'", 1))
    rows.load(write=COUNTER)
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    assert rows.load(write=COUNTER).read == 0


def test_a_row_that_changes_again_within_its_second_is_written_again(rows):
    rows.add(("a", 1, 1), ("b", 1, 1))
    rows.load()
    rows.change("a", "n = 5")
    assert rows.load().read == 1
    assert rows.target.column("n") == {"a": "5", "b": "1"}


def test_a_changed_row_is_not_counted_again_and_a_doubtful_one_is_a_reject(rows):
    rows.add(("a", 1, 1))
    rows.load(write=COUNTER)
    rows.change("a", "n = 6")
    rows.add(("b", 1, 1))
    assert rows.load(write=COUNTER).rejected == 2
    assert rows.target.column("total") == {"a": "1"}


def test_a_new_row_in_the_place_of_one_that_moved_on_is_not_passed_over(rows):
    rows.add(("a", 5, 1))
    rows.load(write=COUNTER)
    rows.add(("b", 5, 10))
    rows.change("a", "stamp = 6")
    assert rows.load(write=COUNTER).rejected == 1


@pytest.mark.parametrize(("last", "limit"), [("x", None), (1, 1)])
def test_a_tied_row_that_changes_back_after_an_unfinished_run_is_written(rows, last, limit):
    rows.add(("a", 5, 1))
    rows.load()
    rows.change("a", "n = 2")
    rows.add(("b", 6, last))
    rows.load(limit=limit)
    assert rows.target.column("n") == {"a": "2"}
    rows.change("a", "n = 1")
    rows.load()
    assert rows.target.column("n")["a"] == "1"


def test_another_spelling_of_the_url_does_not_count_rows_again(rows):
    rows.add(("a", 5, 1))
    rows.load(write=COUNTER)
    rows.url = f"sqlite:///{Path('a.db').absolute()}"
    with pytest.raises(RefusedError, match="twice"):
        rows.load(write=COUNTER, where="n > 0")


def test_more_ties_than_can_be_kept_are_told_apart_by_the_later_columns(db, url, monkeypatch):
    monkeypatch.setattr(new_rows, "MOST_TIES", 10)
    rows = Rows(url, db.create(), columns=("stamp", "id"))
    rows.add(*((f"k{n:03}", 1, n) for n in range(60)))
    assert [rows.load().read for _ in range(2)] == [60, 0]
    rows.add(("k059", 1, 7), ("z", 1, 1))
    assert [rows.load().read for _ in range(2)] == [2, 0]
    rows.add(("m", 2, 1))
    assert rows.load().read == 1
    rows.add(("a", 2, 1))
    assert [rows.load().read for _ in range(2)] == [1, 0]


def test_the_position_stays_after_a_dry_run_a_limit_and_a_reject(rows):
    rows.add(("a", 1, 1))
    rows.load()
    rows.add(("b", 2, 1), ("c", 3, "x"), ("d", 4, 1))
    assert rows.load(job=Job(dry_run=True)).read == 3
    assert rows.load(limit=1).written == 1
    assert rows.load().rejected == 1
    assert (position()["values"], position()["held"]) == ([1], [4])
    rows.change("c", "n = 1")
    # The row at the position is written again too.
    assert rows.load(limit=9, verify=True).comparison.same == 4
    assert (position()["values"], position()["held"]) == ([4], None)


def test_after_a_reject_counters_wait_until_the_position_is_advanced(cli, rows):
    rows.add(("a", 1, 1), ("b", 2, "x"))
    command = [*rows.arguments, "--update-expression", "ADD #total :n"]
    rejects = Path(cli(*command, "--json", status=1).json["rejects_file"])
    id = position()["id"]
    cli(*command, status=2).says("twice", f"dynaferry jobs advance {id}")
    rejects.write_text(rejects.read_text().replace('"x"', '"2"'))
    cli("copy", rejects, *command[2:])
    assert "a run that had rejects reached 2" in cli("jobs").out
    cli("jobs", "advance", id)
    rows.add(("c", 2, 3))
    cli(*command).says("new since 2")
    assert rows.target.column("total") == {"a": "1", "b": "2", "c": "3"}


def test_counters_refuse_a_limit_and_a_start_under_other_options(rows):
    rows.add(("a", 1, 1))
    with pytest.raises(RefusedError, match="--limit"):
        rows.load(limit=1, write=COUNTER)
    rows.load(write=COUNTER)
    with pytest.raises(RefusedError, match="--restart this once"):
        rows.load(where="n > 0", write=COUNTER)
    assert rows.load(where="n > 0", write=COUNTER, job=Job(restart=True)).read == 1
    assert rows.load(where="n > 0", write=COUNTER).read == 0


def test_a_position_belongs_to_one_load_and_one_table(db, rows):
    rows.add(("a", 1, 1))
    first, rows.target = rows.target, db.absent()
    create = Write(create=True, key="id")
    assert [rows.load(write=create).read for _ in range(2)] == [1, 0]
    rows.target.call("DeleteTable")
    assert [rows.load(write=create).read for _ in range(2)] == [1, 0]
    dynaferry.forget_job(position()["id"])
    assert rows.load().read == 1
    assert rows.load(where="n > 0").read == 1
    rows.target = first
    assert rows.load().read == 1
    shutil.copy("a.db", "b.db")
    rows.url = "sqlite:///b.db"
    assert rows.load().read == 1


def test_a_null_is_refused_before_anything_is_written(db, url):
    rows = Rows(url, db.create())
    rows.add(("a", 1, 1))
    rows.load()
    rows.add(("b", 2, 1), ("c", "NULL", 1))
    with pytest.raises(RefusedError, match="NULL in 'stamp'"):
        rows.load()
    assert len(rows.target.items()) == 1


def test_verify_leaves_out_the_rows_that_came_during_the_run(rows, proxy):
    execute(SQLITE, "PRAGMA journal_mode = WAL")
    rows.add(("a", 1, 1))
    proxy.on("BatchWriteItem", lambda call: rows.add(("b", 2, 1)))
    assert rows.load(verify=True).ok
    assert position()["values"] == [1]


def test_a_killed_run_resumes_and_keeps_a_second_run_out(cli, rows, proxy):
    rows.add(("old", 0, 1))
    rows.load(write=COUNTER)
    rows.add(*((f"k{n}", 1 + n // 2, 1) for n in range(80)))
    command = [*rows.arguments, "--update-expression", "ADD #total :n", "--resume"]
    gate = proxy.gate("TransactWriteItems", lambda call: b'"k79"' in call.body)
    running = cli.start(*command)
    gate.wait()
    eventually(lambda: job_status().get("read"))
    cli(*command, status=2).says("already running")
    running.kill()
    proxy.heal()
    assert position()["values"] == [0]
    rows.add(("tie", 40, 1))
    cli(*command).says("Resuming", "position is now 40")
    assert rows.load(write=COUNTER).read == 0
    assert list(rows.target.column("total").values()) == ["1"] * 82


@pytest.mark.parametrize("step", [(Copy, "commit"), (IncrementalLoad, "finish"), (Copy, "finish")])
def test_a_run_that_dies_at_its_end_neither_skips_nor_repeats(rows, monkeypatch, step):
    def die(*arguments):
        raise OSError("gone")

    rows.add(("a", 1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(*step, die)
        with pytest.raises((StoppedError, RefusedError)):
            rows.load(write=COUNTER)
    rows.add(("b", 1, 1), ("c", 2, 1))
    for _ in range(2):
        rows.load(write=COUNTER, job=Job(resume=True))
    assert rows.target.column("total") == dict.fromkeys("abc", "1")


def test_workers_move_the_position_too(cli, rows):
    rows.add(("a", 1, 1))
    cli(*rows.arguments, "--workers", 2)
    assert rows.load().read == 0


def test_a_stored_position_is_read_and_a_newer_or_damaged_one_refused(rows):
    rows.add(("a", 1, 1))
    rows.load()
    (path,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("positions/*.json")
    stored = json.loads(STORED.read_text()) | {"table_id": json.loads(path.read_text())["table_id"]}
    path.write_text(json.dumps(stored))
    rows.add(("b", 7, 2), ("c", 7, 3))
    assert rows.load().read == 1
    rows.target.holds(item("a", stamp=1, n=1), item("c", stamp=7, n=3))
    for text, said in [(json.dumps(stored | {"version": 9}), "newer dynaferry"), ("{", "damaged")]:
        path.write_text(text)
        with pytest.raises(RefusedError, match=said):
            rows.load()
    dynaferry.forget_job(path.stem)
    assert rows.load().read == 3


def test_it_is_refused_where_it_cannot_apply(rows):
    Path("a.csv").write_text("id\na\n")
    for source, target, read in [
        ("a.csv", rows.target, Read(incremental=["id"])),
        (SQLITE, "out.jsonl", Read(table=rows.name, incremental=["id"])),
        (SQLITE, rows.target, Read(table=rows.name, incremental=["id"], order_key=["id"])),
        (SQLITE, rows.target, Read(table=rows.name, incremental=["other"])),
    ]:
        with pytest.raises(RefusedError, match="--incremental"):
            dynaferry.copy(source, str(target), read=read)


def test_a_row_from_the_future_is_loaded_once_and_hides_no_later_row(db, url):
    kind = {"postgresql": "timestamptz", "mysql": "datetime"}.get(url.split(":")[0], "DATETIME")
    rows = Rows(url, db.create(), kind, ("stamp", "id"))
    rows.add(("a", "'2024-01-01 00:00:00'", 1), ("typo", "'2204-01-01 00:00:00'", 1))
    assert [rows.load(write=COUNTER).read for _ in range(2)] == [2, 0]
    rows.add(("b", "'2024-01-02 00:00:00'", 1))
    assert [rows.load(write=COUNTER).read for _ in range(2)] == [1, 0]
    assert rows.target.column("total") == {"a": "1", "b": "1", "typo": "1"}
    assert position()["values"][1] == "b"


@pytest.mark.parametrize(
    ("kind", "first", "future", "second"),
    [
        ("text", "'2024-01-01'", "'9999-12-31T23:59:59-05:00'", "'2024-01-02'"),
        ("int", 1_700_000_000, 1_700_000_000_000, 1_700_000_001),
        ("int", 1_700_000_000_000, 7_400_000_000_000, 1_700_000_000_001),
    ],
)
def test_the_future_is_also_known_in_text_and_in_numbers(db, kind, first, future, second):
    rows = Rows(SQLITE, db.create(), kind)
    rows.add(("a", first, 1), ("typo", future, 1))
    assert rows.load(verify=True).ok
    rows.add(("b", second, 2))
    assert rows.load().read == 1
    assert rows.target.column("n") == {"a": "1", "b": "2", "typo": "1"}


def test_a_future_row_whose_time_has_come_is_not_counted_again(rows, monkeypatch):
    rows.add(("a", 1_700_000_000, 1), ("early", 7_400_000_000, 1))
    rows.load(write=COUNTER)
    monkeypatch.setattr(future_rows, "_CLOCKS_DIFFER", timedelta(days=200 * 365))
    assert rows.load(write=COUNTER).read == 0
    assert position()["values"] == [7_400_000_000]


def test_many_future_times_are_refused_but_ids_may_jump(db, rows, monkeypatch):
    monkeypatch.setattr(future_rows, "MOST_TIES", 2)
    rows.add(("a", 1_700_000_000, 1), *((f"k{n}", 9_000_000_000 + n, 1) for n in range(5)))
    assert rows.load().read == 6
    assert position()["values"] == [9_000_000_004]
    dated = Rows(SQLITE, db.create(), "text")
    dated.add(*((f"k{n}", f"'220{n}-01-01'", 1) for n in range(5)))
    with pytest.raises(RefusedError, match="Over 2 rows have a time in the future"):
        dated.load()


def test_a_load_with_no_position_in_the_past_is_refused(db):
    rows = Rows(SQLITE, db.create(), "text")
    rows.add(("typo", "'2204-01-01'", 1))
    with pytest.raises(RefusedError, match="All the new rows"):
        rows.load()
    rows.add(("a", "'2024-01-01'", 1))
    rows.load()
    (path,) = Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("positions/*.json")
    path.write_text(path.read_text().replace("2024-01-01", "2204-01-01"))
    with pytest.raises(RefusedError, match=f"in the future.*jobs forget {path.stem}"):
        rows.load()
