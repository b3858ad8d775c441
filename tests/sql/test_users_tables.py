"""Tables that the user made, as targets. Nothing that they cannot hold is lost silently."""

import pytest

import dynaferry
from dynaferry import Write
from support.command import json_lines, read_lines, write
from support.db import fresh_name, item
from support.sql import execute, select


def load(url, table, *items):
    source = json_lines("items.jsonl", [{"Item": one} for one in items])
    return dynaferry.copy(source, url, write=Write(to_table=table))


def reasons(summary):
    lines = read_lines(summary.rejects_file) if summary.rejected else []
    return {line["line"]: line["reason"] for line in lines}


def made(url, columns):
    execute(url, f"CREATE TABLE {(table := fresh_name())} ({columns})")
    return table


def test_items_fill_its_columns_by_name_and_a_missing_attribute_is_null(url):
    time = "timestamptz" if "postgresql" in url else "datetime"
    columns = f"id varchar(9) PRIMARY KEY, total numeric(9, 2), paid boolean, made {time}, box json"
    table = made(url, f"{columns}, state varchar(9) DEFAULT 'new'")
    box = {"M": {"n": {"N": "1"}}}
    full = item(
        "a", Total={"N": "2.5"}, paid={"BOOL": True}, made="2027-01-02T03:00:00+02:00", box=box
    )
    assert load(url, table, full, item("b", total=1, state="old")).ok
    assert load(url, table, item("b")).ok
    query = (
        f"SELECT total, paid, state FROM {table} WHERE made < '2027-01-02 01:00:01' OR made IS NULL"
    )
    assert select(url, f"{query} ORDER BY id") == [(2.5, True, "new"), (None, None, "new")]


def test_what_it_refuses_or_would_change_is_a_reject_and_the_table_is_not_altered(url):
    table = made(
        url,
        "id varchar(9) PRIMARY KEY, n integer CHECK (n >= 0), price float, code varchar(2) UNIQUE",
    )
    summary = load(
        url,
        table,
        item("fine", n=1, code="x"),
        item("extra", other=1),
        item("check", n=-1),
        item("digits", price={"N": "0.12345678901234567890"}),
        item("text", n="many"),
        item("unique", n=2, code="x"),
        item("fine", n=-5),
        item("last", n=3),
    )
    found = reasons(summary)
    assert sorted(found) == [2, 3, 4, 5, 6, 7]
    assert "no column for 'other'" in found[2]
    assert "would hold 'price' as" in found[4]
    assert select(url, f"SELECT * FROM {table} ORDER BY id") == [
        ("fine", 1, None, "x"),
        ("last", 3, None, None),
    ]


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
def test_silent_rounding_is_a_reject(url):
    table = made(url, "id integer PRIMARY KEY, price numeric(5, 1), made timestamp(0) NULL")
    rounded = (
        item(1, price={"N": "1.25"}),
        item(2, made="2027-01-02T03:04:05.6Z"),
        item({"N": "2.5"}),
    )
    assert sorted(reasons(load(url, table, *rounded, item(4)))) == [1, 2, 3]
    assert select(url, f"SELECT id FROM {table}") == [(4,)]


def test_keys_that_the_collation_merges_never_replace_or_delete_each_other(mariadb_url, cli):
    table = made(mariadb_url, "id varchar(9) PRIMARY KEY, n integer")
    assert list(reasons(load(mariadb_url, table, item("a", n=1), item("Á", n=2)))) == [2]
    delete = {"eventName": "REMOVE", "dynamodb": {"Keys": item("A"), "SequenceNumber": "1"}}
    cli("copy", json_lines("changes.jsonl", [delete]), mariadb_url, "--to-table", table)
    assert select(mariadb_url, f"SELECT * FROM {table}") == [("a", 1)]


def test_a_column_that_the_database_fills_keeps_its_value(postgresql_url, cli):
    key = "id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    table = made(postgresql_url, f"{key}, serial bigserial, name text")
    for name in ("first", "second"):
        cli("copy", write("rows.csv", f"ID,name\n7,{name}\n"), postgresql_url, "--to-table", table)
    assert select(postgresql_url, f"SELECT * FROM {table}") == [(7, 1, "second")]


def test_a_table_with_no_primary_key_is_refused(url):
    with pytest.raises(dynaferry.RefusedError, match="needs a primary key"):
        load(url, made(url, "id text"), item("a"))


def test_a_time_in_the_key_is_taken_in_the_form_of_the_first(url):
    time = "timestamptz" if "postgresql" in url else "datetime(3)"
    table = made(url, f"id varchar(9), at {time}, PRIMARY KEY (id, at)")
    first, second = (item("a", at=f"2027-01-02T03:00:00.{n}Z") for n in ("000", "120"))
    found = reasons(load(url, table, first, second, item("a", at="2027-01-02T03:00:00Z")))
    assert list(found) == [3]
    assert "from '2027-01-02T03:00:00.000Z'" in found[3]
    deletes = [
        {"eventName": "REMOVE", "dynamodb": {"Keys": key, "SequenceNumber": "1"}}
        for key in (second, item("a", at="2027-01-02T03:00:00Z"))
    ]
    summary = dynaferry.copy(json_lines("changes.jsonl", deletes), url, write=Write(to_table=table))
    assert (summary.deleted, summary.rejected) == (1, 1)
    assert select(url, f"SELECT count(*) FROM {table}") == [(1,)]


def test_a_type_whose_name_begins_like_a_number_takes_text(postgresql_url):
    execute(postgresql_url, f"CREATE TYPE intent_{(name := fresh_name())} AS ENUM ('buy')")
    table = made(postgresql_url, f"id text PRIMARY KEY, why intent_{name}")
    assert load(postgresql_url, table, item("a", why="buy")).ok


def test_a_default_that_looks_like_a_function_replaces_the_old_value(mariadb_url):
    table = made(mariadb_url, "id varchar(9) PRIMARY KEY, place varchar(9) DEFAULT 'local'")
    load(mariadb_url, table, item("a", place="remote"))
    load(mariadb_url, table, item("a"))
    assert select(mariadb_url, f"SELECT place FROM {table}") == [("local",)]


def test_sqlites_own_ways_with_conflicts_lose_no_row_silently():
    url = "sqlite:///a.db"
    table = made(url, "id text PRIMARY KEY, n integer UNIQUE ON CONFLICT REPLACE")
    assert list(reasons(load(url, table, item("a", n=1), item("b", n=1)))) == [2]
    trigger = "CREATE TRIGGER {0}_trigger BEFORE {1} ON {0} BEGIN SELECT RAISE({2}); END"
    execute(url, trigger.format(table, "DELETE", "IGNORE"))
    delete = {"eventName": "REMOVE", "dynamodb": {"Keys": item("a"), "SequenceNumber": "1"}}
    changes = json_lines("changes.jsonl", [delete])
    assert dynaferry.copy(changes, url, write=Write(to_table=table)).rejected == 1
    child = made(url, f"id text PRIMARY KEY REFERENCES {table} DEFERRABLE INITIALLY DEFERRED")
    with pytest.raises(dynaferry.StoppedError, match="A deferred foreign key"):
        load(url, child, item("orphan"))
    execute(url, trigger.format(table := made(url, "id PRIMARY KEY"), "INSERT", "ROLLBACK, 'no'"))
    with pytest.raises(dynaferry.StoppedError, match="rolled the transaction back, and said 'no'"):
        load(url, table, item("a"))
