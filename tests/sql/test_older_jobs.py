"""SQL loads that 0.1.0 began, when some types were read differently."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Job, Read, RefusedError, Shape, StoppedError, Write
from dynaferry.state.jobs import all_jobs
from support.command import read_items, read_lines
from support.db import fresh_name
from support.sql import execute

RESUME = Job(resume=True)
ADD = Write(update_expression="ADD total :f")
EXACT = "1234567.0"
ROWS, BAD = 12, 7
both_releases = pytest.mark.parametrize("stopped_by", ["0.1.0", "0.2.0"])


class OldLoad:
    """A load that stopped part-way, after it had written each FLOAT rounded as 0.1.0 did."""

    def __init__(self, url, target, stopped_by, write=Write(), limit=None):
        self.url, self.target, self.write, name = url, str(target), write, fresh_name()
        self.options = {
            "read": Read(table=name, order_key=["id"]),
            "shape": Shape(types={"n": "N"}, limit=limit),
        }

        def insert(ids):
            rows = ", ".join(f"({id}, 1234570, '{'x' if id == BAD else id}')" for id in ids)
            return f"INSERT INTO {name} VALUES {rows}"

        # The job stops at the reject in its last row, so no write is still on its way.
        execute(url, f"CREATE TABLE {name} (id integer, f float, n text)", insert(range(BAD + 1)))
        with pytest.raises(StoppedError, match="rejected 1 record,"):
            self.run(Job(max_rejects=0))
        execute(url, insert(range(BAD + 1, ROWS)), f"UPDATE {name} SET f = {EXACT}")
        (self.job,) = all_jobs()
        with self.state() as database, database:
            _store_as(stopped_by, database)

    def run(self, job=RESUME):
        return dynaferry.copy(self.url, self.target, write=self.write, job=job, **self.options)

    def state(self):
        return closing(sqlite3.connect(self.job.files() / "state.db"))


def _store_as(release, database):
    ((count, key, _), finished) = json.loads(
        database.execute("SELECT json FROM parts").fetchone()[0]
    )
    assert count == BAD + 1
    if release == "0.2.0":
        database.execute("UPDATE parts SET json = ?", [json.dumps([[count, key, 2], finished])])
        database.execute("PRAGMA user_version = 2")
        return
    stored = {name: json.loads(text) for name, text in database.execute("SELECT * FROM documents")}
    ledger = {name: stored["checkpoint"][name] for name in ("counts", "keys_length", "sink")}
    rejects = stored.get("rejects file", {}).get("path")
    facts = {
        "started": True,
        "fingerprint": stored["record"]["fingerprint"],
        "rejects_file": rejects,
        "ledger": ledger | {"rejects_length": Path(rejects).stat().st_size if rejects else 0},
        "part all": [[count, key], finished],
    }
    database.executescript(
        "DROP TABLE documents; DROP TABLE parts; DROP TABLE rejects; PRAGMA user_version = 1; "
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)"
    )
    rows = [(name, json.dumps(value)) for name, value in facts.items()]
    database.executemany("INSERT INTO facts VALUES (?, ?)", rows)


def floats(items, name="f"):
    return {float(item[name]["N"]) for item in items}


@both_releases
def test_every_row_is_read_again_and_counted_once(db, mariadb_url, stopped_by):
    table = db.create("id:N")
    summary = OldLoad(mariadb_url, table, stopped_by).run()
    assert (summary.read, summary.written, summary.rejected) == (ROWS, ROWS - 1, 1)
    assert (summary.repeated_keys, summary.earlier_rejects_files) == (0, [])
    assert floats(table.items()) == {float(EXACT)}
    (rejects,) = Path().glob("*.rejects.jsonl")
    assert floats(reject["record"] for reject in read_lines(rejects)) == {float(EXACT)}


def test_a_file_gets_each_row_once(mariadb_url):
    OldLoad(mariadb_url, "out.jsonl", "0.1.0").run()
    items = read_items("out.jsonl")
    assert (len(items), floats(items)) == (ROWS - 1, {float(EXACT)})


@both_releases
def test_items_under_keys_that_were_read_wrongly_stop_the_job(db, mariadb_url, stopped_by):
    table = db.create("id:N", "f:N")
    load = OldLoad(mariadb_url, table, stopped_by)
    for _ in range(2):
        with pytest.raises(StoppedError, match=f"wrote {BAD} keys that no row gives now"):
            load.run()
    execute(mariadb_url, f"UPDATE {load.options['read'].table} SET n = id")
    dynaferry.verify(
        mariadb_url, str(table), check=Check(repair=True, delete_extra=True), **load.options
    )
    assert (len(table.items()), floats(table.items())) == (ROWS, {float(EXACT)})


@pytest.mark.parametrize(
    ("stopped_by", "write", "harm"),
    [
        ("0.1.0", ADD, "apply its updates twice"),
        ("0.2.0", ADD, "apply its updates twice"),
        ("0.1.0", Write(mode="insert"), "not replace its items"),
    ],
)
def test_a_job_that_reading_again_cannot_correct_is_left_for_0_2_0(
    db, mariadb_url, stopped_by, write, harm
):
    table = db.create("id:N")
    load = OldLoad(mariadb_url, table, stopped_by, write)
    before = table.items()
    with pytest.raises(RefusedError, match=f"{harm}.*finish it with dynaferry 0.2.0"):
        load.run()
    table.holds(*before)
    with load.state() as database:
        assert database.execute("PRAGMA user_version").fetchone()[0] <= 2
    for one in before:
        table.call("DeleteItem", Key={"id": one["id"]})
    assert load.run(Job(restart=True)).written == ROWS - 1
    assert floats(table.items(), "total" if write is ADD else "f") == {float(EXACT)}


@both_releases
def test_counters_from_sqlite_go_on_from_their_position_up_to_their_limit(db, stopped_by):
    table, write = db.create("id:N"), Write(update_expression="ADD total :id")
    summary = OldLoad("sqlite:///a.db", table, stopped_by, write, limit=9).run()
    assert (summary.written, len(read_lines(summary.rejects_file))) == (9, 1)
    assert [one["total"] for one in table.items()] == [one["id"] for one in table.items()]
