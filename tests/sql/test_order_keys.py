"""Every kind of `--order-key` resumes exactly, or is refused before anything is written."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import dynaferry
from dynaferry import Job, Read, RefusedError, Shape, StoppedError
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceRequest
from dynaferry.connectors.sql import source as sql_source
from dynaferry.spec.addresses import (
    Address,
)
from support.db import fresh_name
from support.source_reader import read_part, with_source
from support.sql import execute

PREPARATIONS = {
    "postgresql": [
        "CREATE TYPE size AS ENUM ('small', 'medium', 'large')",
        "CREATE DOMAIN fit AS size",
        "CREATE TYPE pair AS (a int, b text)",
        "CREATE COLLATION loose (provider=icu, locale='und-u-ks-level1', deterministic=false)",
    ]
}
# A column's type, and its values with | between them.
KEYS = {
    "postgresql": {
        "boolean": "true|false",
        "real": "0.1|0.7|16777216|1e-40|'NaN'|'Infinity'|'-Infinity'|0|'-0'",
        "double precision": "0.1|0.30000000000000004|0.3|1e308|5e-324|'NaN'",
        "numeric": "1|1.0|1.00|1e-30|1.000000000000000000000000000001|'NaN'",
        "money": "1|1000.5|-3",
        "date": "'2024-01-02'|'infinity'|'-infinity'|'0044-03-15 BC'|'12000-01-01'",
        "timestamptz": "'2024-10-27 02:30+02'|'2024-10-27 02:30+01'|'2024-10-27 01:30:00.000001Z'",
        "time": "'24:00'|'00:00'|'01:02:03.000004'",
        "timetz": "'12:00+02'|'10:00+00'|'11:00+00'",
        "interval": "'1 day'|'24 hours'|'1 month'|'30 days'|'-1 day +1 second'",
        "uuid": "gen_random_uuid()|gen_random_uuid()",
        "size": "'small'|'medium'|'large'",
        "fit": "'small'|'medium'|'large'",
        "pair": "'(1,b)'|'(1,)'|'(10,a)'|'(2,a)'",
        "bit(3)": "'101'|'001'|'100'",
        "bytea": r"'\x00'|'\xff'|''|'\x5c27'",
        "char(4)": r"'a'|'ab'|'a\'|'a%'|'a'''",
        'text COLLATE "en-x-icu"': "'a'|'B'|'b'|'é'|'Z'",
        "text COLLATE loose": "'ø'|'o'|'æ'|'ae'|'AE'|'z'",
        "inet": "'10.0.0.1'|'9.0.0.1'|'10.0.0.0/8'|'::1'",
        "int4range": "'empty'|'[1,3)'|'(,2]'",
        "numeric[]": "'{1,2}'|'{1.0,2}'|'{}'|'{10}'|'{1,NULL}'",
        "text[]": """'{a,"b c"}'|'{b}'|'{}'""",
        "jsonb": """'{"a": 1}'|'{"a": 1.0}'|'[]'|'null'|'"x"'|'2'""",
        "regclass": "'pg_class'|'pg_type'",
    },
    "mariadb": {
        "boolean": "true|false|2|-1",
        "float": "0.1|0.7|16777216|16777218|1e-30|3e38",
        "float(7, 2)": "0.1|0.7|0.71",
        "double": "0.1|0.30000000000000004|0.3|1e308|1e-300",
        "decimal(60, 30)": "1|1e-30|0.0000001|0.00000010000000000000000000001",
        "bigint unsigned": "0|18446744073709551615|18446744073709551614",
        "date": "'2024-01-02'|'0000-00-00'|'2024-00-00'|'0001-01-01'",
        "datetime(6)": "'2024-01-02 03:04:05.000001'|'2024-01-02 03:04:05'|'0000-00-00'",
        "timestamp(6) NULL": "'2024-01-02 03:04:05.000001'|'2024-01-02 03:04:05'|'0000-00-00'",
        "time(6)": "'-100:00:00'|'-00:00:00.5'|'09:00:00'|'24:00:00'|'100:00:00.000001'",
        "year": "0|1901|2000|2155",
        "enum('small', 'medium', 'large', '1')": "'small'|'medium'|'large'|4",
        "set('z', 'b', 'a')": "''|'z'|'a'|'z,a'|'b'",
        "bit(1)": "0|1",
        "bit(64)": "0|1|256|18446744073709551615|9223372036854775808",
        "varbinary(4)": "x'00'|x'ff'|''|x'2000'|x'20'",
        "uuid": "'ffffffff-0000-1000-8000-000000000001'|'00000000-0000-1000-8000-000000000002'",
        "inet6": "'::1'|'::a'|'::10'|'1::'",
        "varchar(9)": r"'a'|'A'|'a '|'a\t'|'a\\'|'😀'|'😁'|'ß'|'s'|'10'|'9'",
        "varchar(9) COLLATE utf8mb4_unicode_ci": "'a'|'a\u200b'|'a\u00a0'|'ß'|'ss'|'œ'|'oe'",
        "varchar(9) COLLATE latin1_german2_ci": "'ä'|'ae'|'ad'|'af'",
        "text": "|".join(f"concat(repeat('x', 990), '{end}')" for end in "cab"),
        "json": """'{"a": 1}'|'[]'|'2'""",
    },
    "sqlite": {
        "boolean": "true|false|2|'True'",
        "real": "0.1|0.30000000000000004|0.3|9e999|-9e999|1.0 / 3e300|1.2345678901234568e17",
        "": "1|1.0|'1'|x'31'|2.5|'a'|9223372036854775807|char(97, 0, 98)",
        "datetime": "'2024-01-02T03:04:05'|'2024-01-02 03:04:06'|'2024-01-02 05:04:06+02:00'|7",
        "text COLLATE NOCASE": "'a'|'A'|'B'|'é'|'É'",
        "text COLLATE RTRIM": "'a'|'a  '|'b'",
        "json": """'{"a": 1}'|'[]'|2""",
    },
}


@pytest.fixture(autouse=True)
def _smallest_batches(monkeypatch):
    monkeypatch.setattr(sql_source, "fetched_from", lambda fetch: iter(lambda: list(fetch(1)), []))


@pytest.fixture(autouse=True)
def _no_system_certificates(monkeypatch):
    """PyMySQL parses them all for each connection, and these tests make hundreds without TLS."""
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)


@pytest.fixture(scope="session")
def url_of(request):
    prepared = set()

    def url_of(database):
        if database == "sqlite":
            return "sqlite:///a.db"
        url = request.getfixturevalue(f"{database}_url")
        if database not in prepared:
            execute(url, *PREPARATIONS.get(database, ()))
            prepared.add(database)
        return url

    return url_of


def table_of(url, kind, values):
    name = fresh_name()
    rows = [f"INSERT INTO {name} VALUES ({n}, {value})" for n, value in enumerate(values)]
    execute(url, f"CREATE TABLE {name} (id integer, k {kind})", *rows)
    return name


def batches_of(request):
    return with_source(request, lambda source: read_part(source, "all", None))


@pytest.mark.parametrize(
    ("database", "kind"), [(database, kind) for database in KEYS for kind in KEYS[database]]
)
def test_a_resume_from_any_position_gives_exactly_the_rest(url_of, database, kind):
    url, values = url_of(database), KEYS[database][kind].split("|")
    name = table_of(url, kind, values * 2)
    for order_key in (["k"], ["k", "id"]):
        request = SourceRequest(
            address=Address.parse(url), read=Read(table=name, order_key=order_key)
        )
        batches = batches_of(request)
        assert sum(len(records) for _, records in batches) == 2 * len(values)

        def rests(source, batches=batches):
            return each_rest(source, [position for position, _ in batches])

        for at, rest in enumerate(with_source(request, rests), 1):
            assert rest == sorted(record for _, records in batches[at:] for record in records)


async def each_rest(source, positions):
    parts = [await read_part(source, "all", position) for position in positions]
    return [sorted(record for _, records in part for record in records) for part in parts]


@pytest.mark.parametrize(
    ("database", "key", "reason"),
    [
        ("postgresql", "'1'::json", "ordering operator"),
        ("postgresql", "ROW(1, 2)", "cannot be resumed"),
        ("mariadb", "POINT(1, 2)", "cannot be resumed"),
        ("mariadb", "REPEAT('x', 1001)", "too long"),
    ],
)
def test_a_key_with_no_usable_order_is_refused(url_of, database, key, reason):
    read = Read(query=f"SELECT 1 AS id, {key} AS k", order_key=["k"])
    with pytest.raises(RefusedError, match=reason):
        dynaferry.copy(url_of(database), "out.jsonl", read=read)


def stop_part_way(url, table, read):
    """Gives the call that resumes the job."""
    stopping = True

    def transform(row):
        if stopping and row["id"] == 5:
            raise DynaferryError("Stopped.")
        return row

    def copy(job):
        return dynaferry.copy(url, table, read=read, shape=Shape(transform=transform), job=job)

    with pytest.raises(StoppedError):
        copy(Job())
    stopping = False
    return lambda: copy(Job(resume=True))


def test_a_relative_sqlite_file_is_resumed_only_from_the_same_folder(db, monkeypatch):
    url, table, here = "sqlite:///a.db", db.create("id:N"), Path.cwd()
    read = Read(table=table_of(url, "integer", range(8)), order_key=["k"])
    resume = stop_part_way(url, f"ddb://{table.name}", read)
    Path("other").mkdir()
    shutil.copy("a.db", "other")

    monkeypatch.chdir("other")
    with pytest.raises(RefusedError, match="--resume is not possible"):
        resume()
    monkeypatch.chdir(here)
    assert resume().read == len(table.items()) == 8


@pytest.mark.parametrize(
    ("variable", "value"), [("PGDATABASE", "template1"), ("PGOPTIONS", "-csearch_path=other")]
)
def test_a_url_that_now_reaches_other_data_is_not_resumed(
    db, postgresql_url, monkeypatch, variable, value
):
    url, table = urlsplit(postgresql_url)._replace(path="").geturl(), db.create("id:N")
    monkeypatch.setenv("PGDATABASE", "postgres")
    read = Read(query="SELECT generate_series(0, 7) AS id", order_key=["id"])
    resume = stop_part_way(url, f"ddb://{table.name}", read)

    with monkeypatch.context() as changed:
        changed.setenv(variable, value)
        with pytest.raises(RefusedError, match="--resume is not possible"):
            resume()
    assert resume().read == len(table.items()) == 8
