"""What is read does not depend on how the server is set up, and a failure names its cause."""

import time
from contextlib import closing

import pytest

import dynaferry
from dynaferry import DynaferryError, Read, RefusedError
from dynaferry.connectors.sql.database import TypeMapping, to_value
from dynaferry.connectors.sql.source import SqlSource
from support.db import fresh_name
from support.servers import PASSWORD
from support.sql import execute, new_sessions_have


def reading(url, after=None, **read):
    return closing(
        SqlSource(url, Read(**read), None, lambda _: to_value, TypeMapping()).batches(after)
    )


def rows_of(url, after=None, **read):
    with reading(url, after, **read) as batches:
        return [row for batch in batches for row in batch.records]


def column_of(url, after=None, **read):
    return [row["k"] for row in rows_of(url, after, **read)]


def table_of(url, kind, *values):
    name = fresh_name()
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    execute(url, f"CREATE TABLE {name} (id integer, k {kind})", f"INSERT INTO {name} VALUES {rows}")
    return name


@pytest.fixture
def tokyo_url(mariadb_url):
    with new_sessions_have(mariadb_url, time_zone="'+09:00'"):
        yield mariadb_url


@pytest.mark.parametrize("order_key", [[], ["k"]])
@pytest.mark.parametrize(("kind", "hour"), [("timestamp", "03"), ("datetime", "12")])
def test_a_timestamp_is_in_utc_and_a_datetime_as_stored(tokyo_url, kind, hour, order_key):
    name = table_of(tokyo_url, kind, "'2024-01-02 12:00:00'")
    assert column_of(tokyo_url, table=name, order_key=order_key) == [
        {"S": f"2024-01-02T{hour}:00:00"}
    ]


def test_a_query_runs_in_utc_and_can_ask_for_the_servers_zone(tokyo_url):
    name = table_of(tokyo_url, "timestamp", "'2024-01-02 12:00:00'")
    local = "CONVERT_TZ(k, '+00:00', @@global.time_zone)"
    query = f"SELECT {local} AS k FROM {name} WHERE k = '2024-01-02 03:00:00'"
    assert column_of(tokyo_url, query=query) == [{"S": "2024-01-02T12:00:00"}]


@pytest.mark.parametrize(
    "read",
    [
        {"query": "SELECT * FROM {} ORDER BY id DESC -- all"},
        {"query": "SELECT k, id FROM {} ORDER BY id DESC LIMIT 6"},
        {"query": "(SELECT k, id FROM {} ORDER BY id DESC LIMIT 6)"},
        {"query": "SELECT * FROM {} ORDER BY id DESC LOCK IN SHARE MODE"},
        {"query": "WITH t AS (SELECT * FROM {}) SELECT id, MAX(k) AS k FROM t GROUP BY id DESC"},
        {"query": "SELECT -id AS id, k FROM {}", "order_key": ["id"]},
    ],
)
def test_a_float_keeps_its_digits_and_gains_none_and_the_rows_keep_their_order(mariadb_url, read):
    values = ["1234567", "0.1", "-16777216", "1.0000001", "0.000012345678"]
    name = table_of(mariadb_url, "float", "NULL", *reversed(values))
    rows = rows_of(mariadb_url, **read | {"query": read["query"].format(name)})
    assert [row["k"] and float(row["k"]["N"]) for row in rows] == [*map(float, values), None]
    assert rows[0].keys() == {"id", "k"}


def test_a_float_does_not_lift_a_limit_in_parentheses(mariadb_url):
    name = table_of(mariadb_url, "float", 1, 2, 3)
    query = f"(SELECT * FROM {name} ORDER BY id LIMIT 2) ORDER BY id DESC"
    assert column_of(mariadb_url, query=query) == [{"N": "2.0"}, {"N": "1.0"}]


def test_a_float_leaves_the_other_columns_as_they_are(mariadb_url):
    name = fresh_name()
    execute(
        mariadb_url,
        f"CREATE TABLE {name} (f float, price float(9, 2), doc json, ok boolean)",
        f"INSERT INTO {name} VALUES (1.234567, 12345.67, '[]', true)",
    )
    assert rows_of(mariadb_url, table=name) == [
        {"f": {"N": "1.234567"}, "price": {"N": "12345.67"}, "doc": {"L": []}, "ok": {"BOOL": True}}
    ]


def test_a_float_that_can_only_be_had_rounded_is_refused(mariadb_url):
    name = table_of(mariadb_url, "float", "1234567")
    with pytest.raises(DynaferryError, match=r"'k'.*\+ 0e0"):
        rows_of(mariadb_url, query=f"SELECT SQL_BUFFER_RESULT k FROM {name}")
    assert column_of(mariadb_url, query=f"SELECT SQL_BUFFER_RESULT k + 0e0 AS k FROM {name}") == [
        {"N": "1234567.0"}
    ]


def test_the_servers_limit_on_rows_does_not_cut_the_read_short(mariadb_url):
    name = table_of(mariadb_url, "integer", 1, 2, 3)
    with new_sessions_have(mariadb_url, sql_select_limit=2):
        assert len(rows_of(mariadb_url, table=name)) == 3


@pytest.fixture(scope="session")
def own_types(postgresql_url):
    execute(
        postgresql_url,
        "CREATE SCHEMA own",
        "CREATE EXTENSION citext SCHEMA own",
        "CREATE TYPE own.mood AS ENUM ('a', 'b, \"c\"', 'NULL')",
        "CREATE TYPE own.point AS (x int, y int)",
        "CREATE DOMAIN own.amount AS numeric",
        "CREATE DOMAIN own.price AS own.amount",
        "CREATE DOMAIN own.document AS jsonb",
        "CREATE DOMAIN own.moods AS own.mood[]",
        "CREATE DOMAIN own.frame AS box",
    )
    return postgresql_url


def texts(*members):
    return {"L": [{"NULL": True} if text is None else {"S": text} for text in members]}


@pytest.mark.parametrize("order_key", [[], ["id"]])
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        ("""ARRAY['a', 'b, "c"', 'NULL', NULL]::own.mood[]""", texts("a", 'b, "c"', "NULL", None)),
        ("'{{a},{a}}'::own.mood[]", {"L": [texts("a"), texts("a")]}),
        ("'{}'::own.mood[]", texts()),
        ("'{É,b}'::own.citext[]", texts("É", "b")),
        ("ARRAY[(1, 2)::own.point]", texts("(1,2)")),
        ("'{1.5}'::own.price[]", {"L": [{"N": "1.5"}]}),
        ("ARRAY['{}'::own.document]", {"L": [{"M": {}}]}),
        ("'{a}'::own.moods", texts("a")),
        ("ARRAY['{a}'::own.moods]", {"L": [texts("a")]}),
        ("'{(1,1),(0,0);(2,2),(0,0)}'::own.frame[]", texts("(1,1),(0,0)", "(2,2),(0,0)")),
        ("'1 2'::int2vector", {"S": "1 2"}),
    ],
)
def test_an_array_of_any_type_is_a_list(own_types, array, expected, order_key):
    query = f"SELECT 1 AS id, {array} AS k"
    assert column_of(own_types, query=query, order_key=order_key) == [expected]


def count_with_a_pause(url, query, seconds):
    with reading(url, query=query) as batches:
        first = next(batches)
        # It is the server's clock that must run out.
        time.sleep(seconds)
        return first.count + sum(batch.count for batch in batches)


def test_postgresql_waits_for_a_slow_query_and_a_slow_reader(postgresql_url):
    query = "SELECT id FROM pg_sleep(0.6), generate_series(1, 200) id"
    limits = {"idle_in_transaction_session_timeout": 500, "statement_timeout": 500}
    with new_sessions_have(postgresql_url, **limits):
        assert count_with_a_pause(postgresql_url, query, 0.7) == 200


def test_a_statement_timeout_in_the_url_holds(postgresql_url):
    with pytest.raises(DynaferryError, match="statement timeout"):
        rows_of(f"{postgresql_url}?options=-cstatement_timeout%3D200", query="SELECT pg_sleep(9)")


# Too large for the sockets' buffers, so the server is still sending while the reader waits.
LARGE = "SELECT seq AS id, REPEAT('x', 20000) AS k FROM seq_1_to_2000"


def test_mysql_waits_for_a_slow_reader(mariadb_url):
    limits = {"max_statement_time": 1, "net_write_timeout": 1, "wait_timeout": 1}
    with new_sessions_have(mariadb_url, idle_readonly_transaction_timeout=1, **limits):
        assert count_with_a_pause(mariadb_url, LARGE, 1.5) == 2000


@pytest.mark.parametrize(
    ("server", "query", "ending"),
    [
        (
            "postgresql",
            "SELECT pg_backend_pid() AS id FROM generate_series(1, 200)",
            "SELECT pg_terminate_backend({})",
        ),
        ("mariadb", LARGE.replace("seq AS", "CONNECTION_ID() AS"), "KILL {}"),
    ],
)
def test_a_lost_connection_is_called_that(request, server, query, ending):
    url = request.getfixturevalue(f"{server}_url")
    with reading(url, query=query) as batches:
        execute(url, ending.format(next(batches).records[0]["id"]["N"]))
        with pytest.raises(DynaferryError, match="The connection was lost") as raised:
            list(batches)
    assert "password" not in str(raised.value)


@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_the_password_is_blamed_only_when_it_may_be_wrong(request, server):
    def refusal(url, query="SELECT 1 AS id"):
        with pytest.raises(RefusedError) as raised:
            dynaferry.copy(url, "out.jsonl", read=Read(query=query))
        return str(raised.value)

    url = request.getfixturevalue(f"{server}_url")
    for message in (refusal(url, "SELECT * FROM absent"), refusal(f"{url}_absent")):
        assert "absent" in message
        assert "password" not in message
    as_a_setting = f"{url.replace(f':{PASSWORD}', '')}_absent?password={PASSWORD}"
    setting = "sslmode=disable" if server == "postgresql" else "charset=utf8mb4"
    assert "its password" not in refusal(f"{as_a_setting}&{setting}")
    assert "Check the user and the password" in refusal(url.replace(PASSWORD, "wrong"))
    assert "percent-encode" in refusal(url.replace(PASSWORD, "wrong%zz")).lower()


@pytest.mark.parametrize("read", [{}, {"order_key": ["id"]}])
def test_a_subquery_does_not_change_which_columns_are_json(mariadb_url, read):
    one, other = fresh_name(), fresh_name()
    execute(
        mariadb_url,
        f"CREATE TABLE {one} (id int, doc json, f float)",
        f"CREATE TABLE {other} (id int, doc text)",
        f"INSERT INTO {one} VALUES (1, '[]', 1)",
        f"INSERT INTO {other} VALUES (1, '123')",
    )
    query = f"SELECT id, a.doc AS body, b.doc, f FROM {one} a JOIN {other} b USING (id) LIMIT 5"
    (row,) = rows_of(mariadb_url, query=query, **read)
    assert (row["body"], row["doc"]) == ({"L": []}, {"S": "123"})


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("SELECT k FROM {} ORDER BY id DESC -- LIMIT 10", [3, 2, 1]),
        ("SELECT k FROM {} ORDER BY id DESC LIMIT /* n */ 2 # order by", [3, 2]),
        ("SELECT k FROM {} WHERE 'LIMIT 1' <> '(' ORDER BY id DESC OFFSET 1 ROWS", [2, 1]),
        ("SELECT k FROM {} t ORDER BY (SELECT -t.id LIMIT 1)", [3, 2, 1]),
        ("(SELECT k FROM {} ORDER BY id DESC)", [3, 2, 1]),
        ("SELECT k FROM {} ORDER BY id DESC LOCK IN SHARE MODE SKIP LOCKED", [3, 2, 1]),
    ],
)
def test_a_query_with_a_float_keeps_its_order_however_it_ends(mariadb_url, query, values):
    name = table_of(mariadb_url, "float", 1, 2, 3)
    assert [float(v["N"]) for v in column_of(mariadb_url, query=query.format(name))] == values
