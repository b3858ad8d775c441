"""Target tables that users, other jobs and the server's settings also have a say in."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import psycopg
import pytest

import dynaferry
from dynaferry import Check, Connection, Job, Read, Write
from dynaferry.connectors.sql_tables import mysql, postgresql, sink
from dynaferry.connectors.sql_tables.catalog import Catalog
from support.command import json_lines, read_items
from support.db import bag, fresh_name, item, numbered
from support.sql import execute, new_sessions_have, select


def source_of(items):
    return json_lines(f"{fresh_name()}.jsonl", [{"Item": one} for one in items])


def load(url, table, source, job=Job(), **write):
    write = Write(**{"create": True, "key": "id", "to_table": table} | write)
    return dynaferry.copy(source, url, write=write, job=job)


def stored(url, table):
    dynaferry.copy(url, path := f"{fresh_name()}.jsonl", read=Read(table=table))
    return bag(read_items(path))


def after_first_commit(monkeypatch, url, *statements):
    monkeypatch.setattr(sink, "_MOST_BYTES", 0)
    commit = sink.Writer.commit

    def interfering(self, *arguments):
        commit(self, *arguments)
        monkeypatch.setattr(sink.Writer, "commit", commit)
        execute(url, *statements)

    monkeypatch.setattr(sink.Writer, "commit", interfering)


def test_a_users_column_and_unique_index_change_no_item(url):
    table, first, second = fresh_name(), item("a", n=1), item("b", n=2, city="Lyon")
    load(url, table, source_of([first]))
    execute(
        url,
        f"ALTER TABLE {table} ADD city varchar(9) DEFAULT 'mine'",
        f"CREATE UNIQUE INDEX {table}_n ON {table} (n)",
    )
    summary = load(url, table, source_of([second, item("c", n=1, city="Quito")]))
    assert (summary.written, summary.rejected) == (1, 1)
    assert select(url, f"SELECT DISTINCT city FROM {table}") == [("mine",)]
    assert stored(url, table) == bag([first, second])


def test_a_table_that_is_emptied_stops_the_job_and_its_resume_starts_over(url, monkeypatch):
    low, rest, source = fresh_name(), fresh_name(), source_of(numbered(1001))
    after_first_commit(monkeypatch, url, f"DELETE FROM {low}")
    with pytest.raises(dynaferry.StoppedError, match=f"{low} has been emptied"):
        load(url, rest, source, entity={low: "n < 5"})
    assert load(url, rest, source, Job(resume=True), entity={low: "n < 5"}).ok
    assert select(url, f"SELECT count(*) FROM {low}") == [(5,)]


def test_a_column_whose_type_is_changed_stops_the_job(postgresql_url, monkeypatch):
    table = fresh_name()
    after_first_commit(monkeypatch, postgresql_url, f"ALTER TABLE {table} ALTER n TYPE integer")
    with pytest.raises(dynaferry.StoppedError, match="has been changed to integer"):
        load(postgresql_url, table, source_of([*numbered(1000), item("z", n={"N": "0.5"})]))


def test_a_missing_column_is_refused_until_the_advice_is_followed(url):
    table, items = fresh_name(), [item("a", sk="1", Total=1), item("a", sk="2", later="x")]
    load(url, table, source_of(items[:1]), sort_key="sk")
    load(url, table, source := source_of(items), sort_key="sk")
    write, repair = Write(to_table=table), Check(repair=True)
    for name in ("sk", "total", "later"):
        execute(url, f"ALTER TABLE {table} RENAME COLUMN {name} TO mine")
        with pytest.raises(dynaferry.RefusedError, match=f"column '{name}'.*rename it back"):
            stored(url, table)
        execute(url, f"ALTER TABLE {table} RENAME COLUMN mine TO {name}")
    assert stored(url, table) == bag(items)

    execute(url, *(f"ALTER TABLE {table} DROP COLUMN {name}" for name in ("total", "later")))
    for job in (
        lambda: dynaferry.copy(source, url, write=write),
        lambda: dynaferry.verify(source, url, write=write, check=repair),
        lambda: stored(url, table),
    ):
        with pytest.raises(dynaferry.RefusedError, match="attribute 'Total'") as refused:
            job()
    execute(url, *re.findall("ALTER TABLE [^;]*", str(refused.value)))
    assert stored(url, table) == bag([item("a", sk="1"), item("a", sk="2")])
    assert dynaferry.verify(source, url, write=write, check=repair).ok
    assert stored(url, table) == bag(items)


def test_a_column_that_is_dropped_stops_the_job(url, monkeypatch):
    table = fresh_name()
    after_first_commit(monkeypatch, url, f"ALTER TABLE {table} DROP COLUMN n")
    with pytest.raises(dynaferry.StoppedError, match="no longer has the column 'n'"):
        load(url, table, source_of(numbered(1001)))


@pytest.mark.parametrize("added", [False, True])
def test_a_job_that_stops_while_mysql_adds_a_column_resumes(mariadb_url, monkeypatch, added):
    url, table, run = mariadb_url, fresh_name(), mysql.MysqlTables.execute
    items = [item("a"), item("b", n=1)]
    load(url, table, source_of(items[:1]))

    def stopping(self, statement, parameters=()):
        if not statement.startswith("ALTER"):
            return run(self, statement, parameters)
        # MySQL commits the open transaction before it begins to alter a table.
        run(self, statement if added else "COMMIT")
        raise dynaferry.DynaferryError("Killed.")

    with monkeypatch.context() as patch:
        patch.setattr(mysql.MysqlTables, "execute", stopping)
        with pytest.raises(dynaferry.StoppedError, match="Killed"):
            load(url, table, source := source_of(items))
    assert stored(url, table) == bag(items[:1])
    assert load(url, table, source, Job(resume=True)).ok
    assert stored(url, table) == bag(items)
    execute(url, f"ALTER TABLE {table} DROP COLUMN n")
    with pytest.raises(dynaferry.RefusedError, match="no longer has the column 'n'"):
        stored(url, table)


def test_a_column_that_another_job_has_just_added_is_not_missing(url, monkeypatch):
    table, open_table = fresh_name(), Catalog.open
    load(url, table, source := source_of([item("a")]))

    def overtaken(*arguments):
        monkeypatch.setattr(Catalog, "open", open_table)
        load(url, table, source_of([item("b", n=1)]))
        return open_table(*arguments)

    monkeypatch.setattr(Catalog, "open", overtaken)
    assert dynaferry.verify(source, url, write=Write(to_table=table)).same == 1


def test_of_two_jobs_that_create_one_table_the_one_with_another_key_is_refused(url, monkeypatch):
    table, together, create = fresh_name(), Barrier(2), Catalog.create
    monkeypatch.setattr(Catalog, "create", lambda *all: (together.wait(30), create(*all)))
    items = {"id": item("a", n=1, other="x"), "other": item("b", other="y", text="z")}
    with ThreadPoolExecutor() as pool:
        runs = {k: pool.submit(load, url, table, source_of([items[k]]), key=k) for k in items}
    (loser,) = filter(None, (run.exception() for run in runs.values()))
    assert "no longer has the key" in str(loser)
    assert stored(url, table) == bag(items[key] for key in runs if not runs[key].exception())


def test_an_attribute_with_no_name_does_not_stop_the_job(postgresql_url):
    summary = load(postgresql_url, fresh_name(), [{"id": "a", "": 1}, {"id": "b"}])
    assert (summary.written, summary.rejected) == (1, 1)


def test_a_wait_for_a_lock_ends_with_retry_for(postgresql_url, monkeypatch):
    monkeypatch.setattr(postgresql, "LOCK_SECONDS", 0.05)
    load(postgresql_url, table := fresh_name(), source_of([item("a")]))
    with closing(psycopg.connect(postgresql_url)) as reader:
        reader.execute(f"SELECT * FROM {table}")
        with pytest.raises(dynaferry.StoppedError, match="holds a lock"):
            dynaferry.copy(
                source_of([item("b", new=1)]),
                postgresql_url,
                write=Write(to_table=table),
                connection=Connection(retry_for=0.01),
            )


def test_statements_fit_max_allowed_packet(mariadb_url):
    table, items = fresh_name(), numbered(9, text="'" * 10_000)
    large = source_of([item("large", text="x" * 70_000)])
    with new_sessions_have(mariadb_url, max_allowed_packet=65536):
        assert load(mariadb_url, table, source_of(items)).ok
        assert stored(mariadb_url, table) == bag(items)
        with pytest.raises(dynaferry.StoppedError, match="Raise that setting"):
            load(mariadb_url, table, large)
    assert load(mariadb_url, table, large, Job(resume=True)).ok


def test_text_that_the_databases_encoding_lacks_is_a_reject(postgresql_url):
    name = fresh_name()
    with closing(psycopg.connect(postgresql_url, autocommit=True)) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    url = f"{postgresql_url.rpartition('/')[0]}/{name}"
    source = json_lines("東.jsonl", [{"id": "é"}, {"id": "東"}])
    summary = load(url, "t", source)
    assert (summary.written, summary.rejected) == (1, 1)


def test_what_cannot_work_is_refused_and_sqlites_names_ignore_case():
    url, source = "sqlite:///a.db", source_of([item("a")])
    with pytest.raises(dynaferry.RefusedError, match="names no file"):
        load("sqlite:///:memory:", "t", source)
    with pytest.raises(dynaferry.RefusedError, match="cannot change the type of the key"):
        load(url, "t", source, column={"id": "number"})
    with pytest.raises(dynaferry.RefusedError, match="--entity cannot be read"):
        load(url, "t", source, entity={"e": "n = ="})
    with pytest.raises(dynaferry.RefusedError, match="--entity cannot take IN @FILE"):
        load(url, "t", source, entity={"e": "id IN @ids.txt"})
    execute(url, "CREATE TABLE old (id text)", "INSERT INTO old VALUES ('b')")

    def within(table):
        write = Write(create=True, key="id", to_table="t")
        return dynaferry.copy(url, url, read=Read(table=table), write=write)

    with pytest.raises(dynaferry.RefusedError, match="PRAGMA journal_mode = WAL"):
        within("old")
    execute(url, "PRAGMA journal_mode = WAL")
    assert within("old").ok
    with pytest.raises(dynaferry.RefusedError, match="both source and target"):
        within("main.t")
    assert load(url, "T", source).ok
    assert stored(url, "T") == bag([item("a"), item("b")])
