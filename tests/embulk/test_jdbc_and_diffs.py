"""The options of the JDBC inputs, and the file of `-c`."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml

import dynaferry
from dynaferry import Job, RefusedError
from dynaferry.commands.embulk.jdbc_options import driver_for
from support.command import write
from support.db import fresh_name, item
from support.sql import execute

COUNTER = {"mode": "upsert_with_expression", "update_expression": "ADD #total :n"}


def job(target, filters=(), out=(), **given):
    out = {"type": "dynamodb", "table": target.name, **dict(out)}
    more = {"filters": filters} if filters else {}
    return write("job.yml", yaml.safe_dump({"in": given, "out": out, **more}))


def file_job(target, **more):
    columns = [{"name": "id", "type": "string"}, {"name": "n", "type": "long"}]
    return job(
        target, type="file", path_prefix="in/", parser={"type": "csv", "columns": columns}, **more
    )


def run():
    return dynaferry.run("job.yml", config_diff="diff.yml")


def sql_job(url, target, **given):
    parts = urlsplit(url)
    login = {"user": parts.username, "password": unquote(parts.password or "")}
    place = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:]}
    return job(target, type=parts.scheme, **login, **place, **given)


def diff():
    return yaml.safe_load(Path("diff.yml").read_text())


@pytest.mark.parametrize(
    ("server", "kind", "zone"),
    [
        ("postgresql", "timestamptz", "Z"),
        ("postgresql", "timestamp", ""),
        ("mariadb", "timestamp(6)", "Z"),
        ("mariadb", "datetime(6)", ""),
    ],
)
def test_last_record_is_read_and_written_as_embulk_does(request, db, server, kind, zone):
    url, table, name = request.getfixturevalue(f"{server}_url"), db.create("id:N"), fresh_name()
    utc = "SET time_zone = '+00:00'" if server == "mariadb" else "SET TIME ZONE 'UTC'"

    def add(*rows):
        values = ", ".join(f"({id}, '2024-01-0{day} 03:04:05.5')" for id, day in rows)
        execute(url, utc, f"INSERT INTO {name} VALUES {values}")

    execute(url, f"CREATE TABLE {name} (id int, stamp {kind})")
    add((1, 1), (2, 2), (3, 2), (5, 3))
    sql_job(url, table, table=name, incremental=True, incremental_columns=["stamp", "id"])
    by_embulk = f"in:\n  last_record: ['2024-01-02T03:04:05.500000{zone}', 2]\nout: {{}}\n"
    write("diff.yml", by_embulk)
    assert dynaferry.run("job.yml", config_diff="diff.yml", job=Job(dry_run=True)).read == 2
    assert dynaferry.run("job.yml", config_diff="diff.yml").read == 2
    assert diff() == {"in": {"last_record": [f"2024-01-03T03:04:05.500000{zone}", 5]}, "out": {}}
    add((4, 3))
    assert [dynaferry.run("job.yml", config_diff="diff.yml").read for _ in range(2)] == [1, 0]
    write("diff.yml", by_embulk)
    assert dynaferry.run("job.yml", config_diff="diff.yml").read == 3


@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_the_primary_key_is_the_default_and_only_a_diff_file_remembers(request, cli, db, server):
    url, table, name = request.getfixturevalue(f"{server}_url"), db.create("id:N"), fresh_name()
    execute(
        url,
        f"CREATE TABLE {name} (n int, id int PRIMARY KEY)",
        f"INSERT INTO {name} VALUES (9, 1), (8, 2), (7, 3)",
    )
    sql_job(url, table, table=name, incremental=True, last_record=[1])
    assert [dynaferry.run("job.yml").read for _ in range(2)] == [2, 2]
    cli("run", "job.yml", "-c", "diff.yml")
    assert Path("diff.yml").read_text() == "in:\n  last_record: [3]\nout: {}\n"
    sql_job(url, table, table=name, incremental=False, options={"connectTimeout": 5})
    assert dynaferry.run("job.yml", config_diff="diff.yml").read == 3


@pytest.mark.parametrize("kind", ["file", "s3"])
def test_last_path_moves_only_after_a_run_with_no_reject(db, kind):
    table, place = db.create(), {"bucket": db.bucket()} if kind == "s3" else {}

    def put(name, text):
        if place:
            db.client("s3").put_object(Bucket=place["bucket"], Key=name, Body=text.encode())
        else:
            write(name, text)

    columns = [{"name": "id", "type": "string"}, {"name": "n", "type": "long"}]
    job(table, type=kind, path_prefix="in/", parser={"type": "csv", "columns": columns}, **place)
    put("in/1.csv", "a,1\n")
    assert [dynaferry.run("job.yml", config_diff="diff.yml").read for _ in range(2)] == [1, 0]
    put("in/2.csv", "b,2\nc,x\n")
    assert dynaferry.run("job.yml", config_diff="diff.yml").rejected == 1
    assert diff() == {"in": {"last_path": "in/1.csv"}, "out": {}}
    put("in/2.csv", "b,2\nc,3\n")
    assert dynaferry.run("job.yml", config_diff="diff.yml").written == 2
    assert diff()["in"] == {"last_path": "in/2.csv"}
    with pytest.raises(RefusedError, match="not this job's diff file"):
        dynaferry.run("job.yml", config_diff="job.yml")


def test_column_options(db, postgresql_url):
    table = db.create()
    query = """SELECT 7 AS id, '12' AS n, 1 AS ok, ARRAY[1, 2] AS list, ARRAY[1, 2] AS text,
        '{"a": 1}'::json AS doc, '2024-01-02 20:04:05.25Z'::timestamptz AS at, 1.50 AS price,
        TIMESTAMP '2024-01-02 03:04:05' AS plain, DATE '2024-01-02' AS day"""
    columns = {
        "ID": {"type": "string"},
        "n": {"type": "long"},
        "ok": {"type": "boolean"},
        "list": {"type": "json"},
        "doc": {"type": "string"},
        "price": {"value_type": "string"},
        "plain": {"value_type": "string"},
        "at": {"type": "string", "timestamp_format": "%Y/%-m/%d %T.%L %z", "timezone": "+0900"},
    }
    defaults = {"DATE": {"type": "string"}}
    sql_job(
        postgresql_url, table, query=query, column_options=columns, default_column_options=defaults
    )
    assert dynaferry.run("job.yml").ok
    texts = {"text": "{1,2}", "doc": '{"a": 1}', "at": "2024/1/03 05:04:05.250 +0900"}
    texts |= {"plain": "2024-01-02 03:04:05", "day": "2024-01-02", "price": "1.50"}
    table.holds(item("7", n=12, ok={"BOOL": True}, list={"L": [{"N": "1"}, {"N": "2"}]}, **texts))


def test_the_mysql_options_that_change_values(db, mariadb_url):
    table, name = db.create(), fresh_name()
    execute(
        mariadb_url,
        f"CREATE TABLE {name} (id char(1), flag tinyint(1), zero date, local datetime)",
        f"INSERT INTO {name} VALUES ('a', 1, '0000-00-00', '2024-01-02 09:00')",
    )
    options = {"tinyInt1isBit": False, "zeroDateTimeBehavior": "convertToNull", "useSSL": False}
    sql_job(mariadb_url, table, table=name, options=options | {"serverTimezone": "Asia/Tokyo"})
    dynaferry.run("job.yml")
    table.holds(item("a", flag=1, zero={"NULL": True}, local="2024-01-02 00:00:00 UTC"))


@pytest.mark.parametrize(
    ("server", "given", "said"),
    [
        ("postgresql", {"options": {"sslmode": "verify-full"}}, "has TLS"),
        ("mariadb", {"ssl": "verify"}, "has TLS"),
        ("mariadb", {"options": {"a": 1, "zeroDateTimeBehavior": "round"}}, "`a`, `zeroDate"),
        ("mariadb", {"column_options": {"id": {"type": "text"}}}, "the type 'text'"),
        ("mariadb", {"incremental": True}, "needs `incremental_columns`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(request, db, server, given, said):
    sql_job(request.getfixturevalue(f"{server}_url"), db.create(), query="SELECT 'a' id", **given)
    with pytest.raises(RefusedError, match=said):
        dynaferry.run("job.yml")


@pytest.mark.parametrize(
    ("kind", "ssl", "options", "mode"),
    [
        ("mysql", "true", {}, "REQUIRED"),
        ("mysql", None, {"useSSL": "true", "verifyServerCertificate": "true"}, "VERIFY_CA"),
        ("mysql", "verify", {"sslMode": "REQUIRED"}, "VERIFY_CA"),
        ("mysql", "enable", {"sslMode": "VERIFY_IDENTITY"}, "VERIFY_IDENTITY"),
        ("postgresql", "true", {}, "require"),
        ("postgresql", None, {"ssl": "true"}, "verify-full"),
    ],
)
def test_tls_is_never_weaker_than_the_job_asks(kind, ssl, options, mode):
    assert list(driver_for(kind, ssl, options).settings.values()) == [mode]


def test_a_job_with_filters_is_incremental_too(db, postgresql_url):
    table, name = db.create("id:N"), fresh_name()
    execute(
        postgresql_url,
        f"CREATE TABLE {name} (id int PRIMARY KEY)",
        f"INSERT INTO {name} VALUES (1)",
    )
    sql_job(postgresql_url, table, table=name, incremental=True)
    with Path("job.yml").open("a") as file:
        file.write("filters: [{type: column, add_columns: [{name: a, type: string, default: x}]}]")
    assert [dynaferry.run("job.yml", config_diff="diff.yml").read for _ in range(2)] == [1, 0]
    table.holds(item(1, a="x"))


def test_an_edited_job_does_not_count_again_what_a_run_with_rejects_counted(cli, db):
    table = db.create()
    write("in/1.csv", "a,1\nb,x\n")
    file_job(table, out=COUNTER)
    assert run().rejected == 1
    file_job(table, out=COUNTER, filters=[{"type": "rename", "columns": {"n": "n"}}])
    with pytest.raises(RefusedError, match="jobs advance"):
        run()
    cli("jobs", "advance", dynaferry.jobs().positions[0]["id"])
    assert diff()["in"] == {"last_path": "in/1.csv"}
    assert run().read == 0
    assert table.column("total") == {"a": "1"}


@pytest.mark.usefixtures("lasting_state")
def test_a_killed_run_is_finished_although_a_file_has_come_since(cli, db, proxy):
    table = db.create()
    write("in/1.csv", "a,1\n")
    command = ["run", file_job(table, out=COUNTER), "-c", "diff.yml", "--resume"]
    gate = proxy.gate("TransactWriteItems")
    running = cli.start(*command)
    gate.wait()
    running.kill()
    proxy.heal()
    write("in/2.csv", "b,1\n")
    assert "left for the next run" in cli(*command).err
    cli(*command)
    assert table.column("total") == {"a": "1", "b": "1"}


def test_a_diff_file_outlives_an_edit_of_the_job_but_not_its_table(db, postgresql_url):
    first, second, name = db.create(), db.create(), fresh_name()
    execute(postgresql_url, f"CREATE TABLE {name} AS SELECT 'a' AS id, 1 AS stamp")
    given = {"table": name, "incremental": True, "incremental_columns": ["stamp"]}
    sql_job(postgresql_url, first, **given)
    run()
    execute(postgresql_url, f"INSERT INTO {name} VALUES ('tied', 1), ('b', 2)")
    sql_job(postgresql_url, second, **given)
    run()
    assert second.column("stamp") == {"tied": "1", "b": "2"}
    second.call("DeleteTable")
    db.create(name=second.name)
    with pytest.raises(RefusedError, match="deleted since"):
        run()
    Path("diff.yml").unlink()
    assert run().written == 3


def test_a_default_needs_no_type_in_a_run_with_no_new_row(db, postgresql_url):
    table, name = db.create(), fresh_name()
    execute(postgresql_url, f"CREATE TABLE {name} AS SELECT 'a' AS id, 1 AS n")
    filters = [{"type": "column", "columns": [{"name": "id"}, {"name": "n", "default": 0}]}]
    given = {"table": name, "incremental": True, "incremental_columns": ["n"]}
    sql_job(postgresql_url, table, filters=filters, **given)
    assert [run().read for _ in range(2)] == [1, 0]


def test_a_number_that_does_not_fit_its_column_stays_a_reject_until_mended(db, postgresql_url):
    table, query = db.create(), "SELECT 'a' AS id, 1 AS n UNION ALL SELECT 'b', 1.5"
    sql_job(postgresql_url, table, query=query, column_options={"n": {"type": "long"}})
    rejects = dynaferry.run("job.yml").rejects_file
    dynaferry.run("job.yml", rejects)
    assert table.column("n") == {"a": "1"}


@pytest.mark.parametrize(
    "value", ["env.UNSET | plus: 1", "env.UNSET | date: '%Y'", "1 | plus: env.UNSET"]
)
def test_no_liquid_filter_hides_that_a_variable_is_not_set(db, value):
    write("in/1.csv", "a,1\n")
    added = [{"name": "v", "type": "string", "default": "VALUE"}]
    path = file_job(db.create(), filters=[{"type": "column", "add_columns": added}])
    write("job.yml.liquid", Path(path).read_text().replace("VALUE", "{{ " + value + " }}"))
    with pytest.raises(RefusedError, match="UNSET is not set"):
        dynaferry.run("job.yml.liquid")
