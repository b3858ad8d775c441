"""Tables that dynaferry makes in a database: their columns, and getting every item back."""

import json
import os
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies as st

import dynaferry
from dynaferry import Format, Job, Read, Write
from dynaferry.connectors.sql_tables import sink
from dynaferry.connectors.sql_tables.plain_rows import PlainRows
from support import generators
from support.command import json_lines, read_items, read_lines
from support.db import bag, fresh_name, item, numbered
from support.generators import ALL_TYPES
from support.servers import PASSWORD
from support.sql import execute, select


def load(url, table, items, job=Job(), **write):
    source = json_lines("items.jsonl", [{"Item": one} for one in items])
    write = Write(**{"create": True, "key": "id", "to_table": table} | write)
    return dynaferry.copy(source, url, write=write, job=job)


def stored(url, table):
    assert dynaferry.copy(
        url, "back.jsonl", read=Read(table=table), format=Format(overwrite=True)
    ).ok
    return bag(read_items("back.jsonl"))


def nested(depth):
    return {"L": [nested(depth - 1)]} if depth else {"N": "1"}


KEYS = ["a", "A", "á", "a ", "ß", "ss", "%s", "'", "\\", "😀"]
AWKWARD = [
    ALL_TYPES,
    *(item(key) for key in KEYS),
    item("nul", text="a\0b", box={"M": {"\0": {"S": "\0"}, "\ufffd": {"S": "\\u0000"}}}),
    item("names", Name=1, name=2, NAME=3, nämé=4, xmin=5, dynaferry_overflow=6, **{"x" * 70: 7}),
    item("more names", **{"x" * 71: 8, "a b ": 9, '"`%s?\0': 10, "😀": 11, "select": 12}),
    item("numbers", small="0." + "0" * 129 + "1", n={"N": "9" * 38 + "0" * 88}, f={"N": "0.1"}),
    item("in json", box={"M": {"n": {"N": "9" * 38 + "0" * 88}, "m": {"N": "1.0000000000000001"}}}),
    item("deep", deep=nested(31)),
    item("wide", **{f"a{n}": "x" * 40 for n in range(210)}),
]


@settings(max_examples=15)
@given(items=generators.tables(6), later=st.booleans())
@example(items=AWKWARD, later=False)
@example(items=AWKWARD, later=True)
def test_awkward_items_go_there_and_back_unchanged(url, items, later):
    """With `later`, they come to a table that exists, and so add its columns."""
    table, first = fresh_name(), [item("first", a=1, n="text")] * later
    assert load(url, table, first or items).ok
    assert load(url, table, items).ok
    assert stored(url, table) == bag(first + items)


def test_the_fast_path_gives_the_rows_of_the_general_path(url, monkeypatch):
    tables = fresh_name(), fresh_name()
    box = {"M": {"n": {"N": "1.5"}, "l": {"L": [{"NULL": True}, {"S": ""}, {"BOOL": False}]}}}
    plain = {"n": {"N": "-0.25"}, "s": "", "b": {"B": "AP8="}, "t": {"BOOL": False}, "box": box}
    items = [item("a", **plain, tags={"SS": ["é", "\t\n\\"]}), item("b", n=0), item("c")]
    items += [item("d", box={"NULL": True}), item("e", box={"L": [{"S": "}"}]}), item("f", n="x")]
    fast, rows = PlainRows.rows, []
    monkeypatch.setattr(PlainRows, "rows", lambda *all: rows.extend(fast(*all)) or rows[:])
    load(url, tables[0], items)
    assert len(list(filter(None, rows))) == 3
    monkeypatch.setattr(PlainRows, "rows", lambda self, items, keys: [None] * len(items))
    load(url, tables[1], items)
    assert select(url, f"SELECT * FROM {tables[0]}") == select(url, f"SELECT * FROM {tables[1]}")


@pytest.mark.parametrize("key", ["N", "B"])
def test_keys_of_numbers_and_binary_are_exact(url, key):
    values = {"N": ["1" * 37 + "1", "1" * 37 + "2", "-0.5"], "B": ["AA==", "AAA=", "IA=="]}[key]
    table, items = fresh_name(), [item({key: value}, sk={key: value}) for value in values]
    assert load(url, table, items * 2, sort_key="sk").repeated_keys == 3
    assert stored(url, table) == bag(items)


def test_columns_query_well_and_a_changed_column_wins_over_the_overflow(url):
    table = fresh_name()
    items = [
        item("a", Total={"N": "2.5"}),
        item("b", Total=4),
        item("c", Total="n/a", gone={"NULL": True}),
    ]
    assert load(url, table, items).overflowed == {"Total": 1, "gone": 1}
    assert select(url, f"SELECT sum(total), count(dynaferry_overflow) FROM {table}") == [(6.5, 1)]
    execute(
        url,
        f"UPDATE {table} SET total = 7 WHERE id = 'c'",
        f"UPDATE {table} SET total = NULL WHERE id = 'a'",
    )
    assert stored(url, table) == bag([item("a"), items[1], items[2] | item("c", Total=7)])
    with pytest.raises(dynaferry.RefusedError, match="give --table"):
        dynaferry.copy(url, "rows.jsonl", read=Read(query=f"SELECT * FROM {table}"))


def test_entities_get_tables_and_an_item_that_changes_entity_moves(url, db, cli):
    orders, users, rest = (fresh_name() for _ in range(3))
    items = [item("u", sk="PROFILE", age=3), item("u", sk="ORDER#1", total=2), item("x", sk="?")]
    source = db.create("id:S", "sk:S", items=items)
    entities = "--entity", f"{orders}=begins_with(sk, 'ORDER#') AND total > 0"
    command = "copy", source, url, *entities, "--entity", f"{users}=id = 'u'", "--to-table", rest
    cli(*command, status=2).says("give --create")
    statements = cli(*command, "--create", "--dry-run", "--column", "age:json").out
    assert statements.count("CREATE TABLE") == 3
    assert "json" in statements.lower()
    assert not Path("a.db").exists()
    counts = cli(*command, "--create", "--json").json["rows_by_table"]
    assert counts == {orders: 1, users: 1, rest: 1}
    source.put(moved := items[1] | item("u", total=0))
    result = cli(*command)
    assert [stored(url, name) for name in (orders, users)] == [[], bag([items[0], moved])]
    copy = db.absent()
    cli("copy", url, copy, "--table", rest, "--create")
    copy.holds(items[2])
    assert PASSWORD not in result.err


def test_a_key_that_postgresql_cannot_hold_is_a_reject_beside_its_row(postgresql_url):
    table, long = fresh_name(), os.urandom(1500).hex()
    items = [item("a\0", sk="1"), item(long[:2000], sk=long[2000:]), item("fine", sk="1")]
    summary = load(postgresql_url, table, items, sort_key="sk")
    assert (summary.written, summary.rejected) == (1, 2)
    kept = select(
        postgresql_url, f"SELECT reject FROM dynaferry_rejects WHERE table_name = '{table}'"
    )
    reasons = [json.loads(text)["reason"] for (text,) in kept]
    assert reasons == [line["reason"] for line in read_lines(summary.rejects_file)]
    assert "NUL" in reasons[0]
    assert "index row size" in reasons[1]


class StopError(Exception):
    pass


def stop_in_commit(monkeypatch, number, then=None):
    """Commit after each batch. Stop the job once this many are committed, or call `then`."""
    monkeypatch.setattr(sink, "_MOST_BYTES", 0)
    commit, made = sink.Writer.commit, []

    def counting(self, *arguments):
        commit(self, *arguments)
        made.append(1)
        if len(made) == number:
            if then is None:
                raise StopError
            then()

    monkeypatch.setattr(sink.Writer, "commit", counting)


def count_writes(url, table):
    """Make the database count the rows that are inserted or updated, in the table `TABLE_n`."""
    execute(url, f"CREATE TABLE {table}_n (n integer)", f"INSERT INTO {table}_n VALUES (0)")
    add = f"UPDATE {table}_n SET n = n + 1"
    for event in ("INSERT", "UPDATE"):
        start = f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} FOR EACH ROW"
        execute(url, f"{start} BEGIN {add}; END")


def test_a_job_that_has_lost_its_state_goes_on_and_applies_nothing_twice(monkeypatch):
    url, items = "sqlite:///a.db", [{"no": {"S": "key"}}, *numbered(2499)]
    load(url, "t", [item("first", n=0)])
    count_writes(url, "t")
    source = json_lines("many.jsonl", [{"Item": one} for one in items])

    def copy(**job):
        return dynaferry.copy(source, url, write=Write(to_table="t"), job=Job(**job))

    with monkeypatch.context() as patch:
        stop_in_commit(patch, 1)
        with pytest.raises(dynaferry.StoppedError):
            copy()
    shutil.rmtree(os.environ["DYNAFERRY_STATE_DIR"])
    with pytest.raises(dynaferry.RefusedError, match=r"after 1,000 records.*Give --resume"):
        copy()
    with pytest.raises(dynaferry.RefusedError, match="belongs to the unfinished job"):
        load(url, "t", [item("other")])
    summary = copy(resume=True)
    assert (summary.read, summary.written, summary.rejected) == (2500, 2499, 1)
    assert len(read_lines(summary.rejects_file)) == 1
    assert select(url, "SELECT n FROM t_n") == [(2499,)]
    assert copy().read == 2500


def test_a_second_writer_fences_the_first(url, monkeypatch, tmp_path, cli):
    table = fresh_name()
    newer = json_lines("newer.jsonl", [{"Item": item("k1500", n=-1)}])
    take_over = "copy", newer, url, "--to-table", table, "--restart", "--state", tmp_path / "other"
    stop_in_commit(monkeypatch, 1, then=lambda: cli(*take_over))
    with pytest.raises(dynaferry.StoppedError, match="Another run has taken over") as stopped:
        load(url, table, numbered(2500))
    assert stopped.value.error_code == "taken_over"
    assert select(url, f"SELECT count(*), min(n) FROM {table}") == [(1001, Decimal(-1))]


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
@pytest.mark.parametrize("landed", [False, True])
def test_a_commit_with_no_reply_is_made_once(url, landed, monkeypatch):
    from dynaferry.connectors.sql_tables.connection import SqlConnection

    table, commit, lost = fresh_name(), SqlConnection.commit, []
    load(url, table, [item("first", n=0)])
    own_id = "SELECT pg_backend_pid()" if "postgresql" in url else "SELECT connection_id()"
    kill = "SELECT pg_terminate_backend({}, 5000)" if "postgresql" in url else "KILL {}"

    def losing(self):
        if lost or not self.execute(f"SELECT count(*) > 1 FROM {table}").fetchone()[0]:
            return commit(self)
        lost.append(self.execute(own_id).fetchone()[0])
        if landed:
            commit(self)
        execute(url, kill.format(*lost))
        return commit(self)

    monkeypatch.setattr(SqlConnection, "commit", losing)
    assert load(url, table, numbered(1500)).written == 1500
    assert lost
    assert select(url, f"SELECT count(*) FROM {table}") == [(1501,)]


def test_no_state_and_no_table_holds_the_password(postgresql_url, monkeypatch):
    stop_in_commit(monkeypatch, 1)
    with pytest.raises(dynaferry.StoppedError) as stopped:
        load(postgresql_url, fresh_name(), numbered(1500), job=Job(job_id="nightly"))
    files = [path for path in Path(os.environ["DYNAFERRY_STATE_DIR"]).rglob("*") if path.is_file()]
    assert files
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files)
    assert (
        PASSWORD not in f"{stopped.value} {select(postgresql_url, 'SELECT * FROM dynaferry_jobs')}"
    )
