import gzip
import json
import time
from urllib.parse import urlsplit

import pytest

import dynaferry
from dynaferry.commands.embulk.auth import instance_credentials
from support.command import read_lines, rows_csv, write
from support.db import Table, fresh_name, item
from support.embulk import NULL, columns, job
from support.proxy import Reply, reply
from support.sql import execute, new_sessions_have


def database_input(url, **options):
    parts = urlsplit(url)
    server = {"type": parts.scheme, "host": parts.hostname, "port": parts.port}
    login = {"user": parts.username, "password": parts.password, "database": parts.path[1:]}
    return {"in": server | login | options}


def test_a_whole_job_with_embulks_value_mapping(cli, db):
    prefix = fresh_name()
    write(
        "job.yml.liquid",
        f"""
exec: {{min_output_tasks: 1}}
in:
  type: file
  path_prefix: ./data/sample_
  decoders:
  - {{type: gzip}}
  parser:
    charset: windows-1252
    newline: CRLF
    type: csv
    delimiter: ';'
    quote: '"'
    escape: '\\'
    skip_header_lines: 1
    trim_if_not_quoted: yes
    allow_optional_columns: true
    default_timezone: Asia/Tokyo
    columns:
    - {{name: id, type: long}}
    - {{name: at, type: timestamp, format: '%Y-%m-%d %H:%M:%S.%N'}}
    - {{name: ok, type: boolean}}
    - {{name: rate, type: double}}
    - {{name: note, type: string}}
    - {{name: doc, type: json}}
    - {{name: secret, type: string}}
filters:
- {{type: remove_columns, remove: [secret]}}
- {{type: rename, columns: {{note: secret}}}}
- {{type: rename, columns: {{secret: a.b}}}}
out:
  type: dynamodb
  region: us-east-1
  endpoint: {{{{ env.ENDPOINT }}}}
  table: {prefix}_%Y
  auto_create_table: true
  primary_key: id
  primary_key_type: NUMBER
  sort_key: at
  sort_key_type: String
  access_key_id: demo
  secret_access_key: {{{{ env.SECRET }}}}
""",
    )
    rows = [
        "header",
        '1;1970-01-01 09:00:01.0;yes;0.1;"é \\"q\\";\r\nx";"[1]";s',
        '2; 1970-01-01 09:00:00.123456789 ;off;;""',
        "3;soon;t;1;x",
    ]
    write("data/sample_01.csv.gz", gzip.compress("\r\n".join(rows).encode("cp1252")))
    env = {"ENDPOINT": db.url, "SECRET": "a: #b", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    (reject,) = read_lines(
        cli("run", "job.yml.liquid", "--json", env=env, status=1).json["rejects_file"]
    )
    assert (reject["line"], "'soon' is not a time" in reject["reason"]) == (5, True)
    Table(db, time.strftime(f"{prefix}_%Y")).holds(
        item(
            1,
            at="1970-01-01 00:00:01 UTC",
            ok={"BOOL": True},
            rate={"N": "0.1"},
            doc={"L": [{"N": "1"}]},
            **{"a.b": 'é "q";\nx'},
        ),
        item(
            2,
            at="1970-01-01 00:00:00.123456789 UTC",
            ok={"BOOL": False},
            rate=NULL,
            doc=NULL,
            **{"a.b": ""},
        ),
    )


def csv_job(table, content):
    parser = {"type": "csv", "skip_header_lines": 1, "columns": columns(id="string", n="long")}
    return job(
        table,
        **{"in": {"type": "file", "path_prefix": str(write("a.csv", content)), "parser": parser}},
    )


def test_a_sheets_empty_rows_and_cells_are_passed_over_and_its_total_is_a_reject(cli, db):
    table = db.create()
    result = cli(
        "run", csv_job(table, "id,n,\na,1,\n,,\n  \nb,2,\nTotal,3,\n,,\n"), "--json", status=1
    )
    table.holds(item("a", n=1), item("b", n=2))
    (reject,) = read_lines(result.json["rejects_file"])
    assert (reject["line"], "looks like a total" in reject["reason"]) == (6, True)


def test_a_csv_file_that_does_not_match_its_job_names_the_cause(cli, db):
    table = db.create()
    cli("run", csv_job(table, ""), status=2).says("a.csv is empty")
    cli("run", csv_job(table, "id,n\na,1\nb;2\nc,3,x\n"), status=1).says(
        "`delimiter`", "`allow_extra_columns`"
    )


def test_s3_json_input_and_a_filter_that_keeps(cli, db):
    bucket, table = db.bucket(), db.create()
    db.client("s3").put_object(
        Bucket=bucket, Key="in/a1.json", Body='{"id": "a", "at": 1500, "x": 1}'
    )
    parser = {
        "type": "json",
        "columns": [
            *columns(id="string", x="long"),
            {"name": "at", "type": "timestamp", "format": "%Q"},
        ],
    }
    source = {
        "type": "s3",
        "bucket": bucket,
        "path_prefix": "in/a",
        "endpoint": db.url,
        "parser": parser,
    }
    cli(
        "run",
        job(table, filters=[{"type": "remove_columns", "keep": ["id", "at"]}], **{"in": source}),
    )
    table.holds(item("a", at="1970-01-01 00:00:01.500 UTC"))


@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_database_input(cli, db, request, server):
    url, name, table = request.getfixturevalue(f"{server}_url"), fresh_name(), db.create("id:N")
    execute(
        url,
        f"CREATE TABLE {name} (id integer, day date, note text)",
        f"INSERT INTO {name} VALUES (1, '2024-01-02', NULL), (2, NULL, 'x')",
    )
    source = database_input(url, table=name, where="id = 1", schema="public")
    cli("run", job(table, **source))
    table.holds(item(1, day="2024-01-02 00:00:00 UTC", note=NULL))


@pytest.mark.parametrize(("zone", "hour"), [("UTC", "12"), ("Asia/Tokyo", "03")])
def test_a_mysql_timestamp_is_the_same_moment_in_any_zone(db, mariadb_url, zone, hour):
    name, table = fresh_name(), db.create("id:N")
    with new_sessions_have(mariadb_url, time_zone="'+09:00'"):
        execute(
            mariadb_url,
            f"CREATE TABLE {name} (id integer, moment timestamp, clock datetime)",
            f"INSERT INTO {name} VALUES (1, '2024-01-02 12:00:00', '2024-01-02 12:00:00')",
        )
        dynaferry.run(job(table, **database_input(mariadb_url, table=name, default_timezone=zone)))
    table.holds(item(1, moment="2024-01-02 03:00:00 UTC", clock=f"2024-01-02 {hour}:00:00 UTC"))


def test_postgresql_arrays_are_text(db, postgresql_url):
    query = """SELECT 1 AS id, ARRAY[[1], [2]] AS grid, ARRAY['a', 'b,c', NULL] AS tags,
        '[1]'::json AS doc"""
    table = db.create("id:N")
    dynaferry.run(job(table, **database_input(postgresql_url, query=query)))
    table.holds(item(1, grid="{{1},{2}}", tags='{a,"b,c",NULL}', doc={"L": [{"N": "1"}]}))


def test_upsert_with_expression_and_max_put_items(cli, db, proxy):
    table = db.create(items=[item("a", col2=1, col4=10, col5="x")])
    write("rows.csv", "a,2,new,3,NULL\n")
    parser = {
        "type": "csv",
        "null_string": "NULL",
        "columns": columns(id="string", col2="long", col3="string", col4="long", col5="string"),
    }
    out = {
        "mode": "upsert_with_expression",
        "update_expression": (
            "add #col2 :col2 set #col3 = :col3 set #col4 = #col4 - :col4 remove #col5"
        ),
    }
    cli(
        "run",
        job(table, out=out, **{"in": {"type": "file", "path_prefix": "rows", "parser": parser}}),
    )
    table.holds(item("a", col2=3, col3="new", col4=7))
    cli("run", job(table, out={"max_put_items": 4}), rows_csv(10))
    assert sorted(len(call.items) for call in proxy.made("BatchWriteItem")) == [2, 4, 4]


@pytest.mark.parametrize("db", ["dynalite"], indirect=True)
@pytest.mark.parametrize(
    ("write_units", "read_units", "during", "after"),
    [
        ({"normal": 5, "raise": 20}, {"normal": 6, "raise": 30}, (30, 20), (6, 5)),
        ({"raise": 20}, None, (2, 20), (2, 20)),
        (None, {"normal": 6}, (2, 3), (6, 3)),
        ({"normal": 5}, {"raise": 30}, (30, 3), (30, 5)),
    ],
)
def test_normal_and_raise_in_every_combination(
    cli, db, proxy, write_units, read_units, during, after
):
    table, seen = db.create(capacity=(2, 3)), []
    proxy.on("BatchWriteItem", lambda call: seen.extend(table.capacity()))
    cli(
        "run",
        job(table, out={"write_capacity_units": write_units, "read_capacity_units": read_units}),
        rows_csv(1),
    )
    assert (seen, table.capacity(), cli("jobs", "--json").json["owed"]) == ([during], [after], [])


def test_a_table_is_created_at_its_normal_capacity(cli, db, proxy):
    out = {"auto_create_table": True, "primary_key": "id", "primary_key_type": "string"}
    out |= {
        "write_capacity_units": {"normal": 5, "raise": 20},
        "read_capacity_units": {"normal": 6},
    }
    cli("run", job(table := db.absent(), out=out), rows_csv(1))
    assert proxy.made("CreateTable")[0].json["ProvisionedThroughput"] == {
        "ReadCapacityUnits": 6,
        "WriteCapacityUnits": 5,
    }
    assert table.capacity() == [(6, 5)]


KEYS = {"access_key_id": "inline", "secret_access_key": "x"}
ROLE = {
    "Code": "Success",
    "AccessKeyId": "role",
    "SecretAccessKey": "x",
    "Token": "t",
    "Expiration": "2099-01-01T00:00:00Z",
}


@pytest.mark.parametrize(
    ("out", "arguments", "env", "signer"),
    [
        ({}, [], {}, "demo"),
        (KEYS, [], {}, "inline"),
        ({"auth_method": "basic", **KEYS}, [], {}, "inline"),
        ({"auth_method": "session", "session_token": "t", **KEYS}, [], {}, "inline"),
        (
            {"auth_method": "env"},
            [],
            {"AWS_ACCESS_KEY_ID": "", "AWS_ACCESS_KEY": "old", "AWS_SECRET_KEY": "x"},
            "old",
        ),
        (
            {"auth_method": "profile", "profile_file": "keys", "profile_name": "other"},
            [],
            {},
            "named",
        ),
        ({"auth_method": "profile"}, [], {"AWS_CREDENTIAL_PROFILES_FILE": "keys"}, "plain"),
        (
            {"auth_method": "properties"},
            ["-Daws.accessKeyId=flag", "-Daws.secretKey=x"],
            {},
            "flag",
        ),
        (
            {"auth_method": "properties"},
            [],
            {"JAVA_TOOL_OPTIONS": "-Xmx1g -Daws.accessKeyId=java -Daws.secretKey=x"},
            "java",
        ),
        ({"auth_method": "instance"}, [], {}, "role"),
    ],
)
def test_each_auth_method_signs_with_its_key(cli, db, proxy, out, arguments, env, signer):
    write(
        "keys",
        "[default]\naws_access_key_id=plain\naws_secret_access_key=x\n[other]\naws_access_key_id=named\naws_secret_access_key=x\n",
    )
    proxy.on("GET", lambda call: reply(ROLE))
    cli(
        "run",
        job(db.create(), out=out),
        rows_csv(1),
        *arguments,
        env=env | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{proxy.url}/task"},
    )
    (call,) = proxy.made("BatchWriteItem")
    assert call.access_key == signer
    assert ("x-amz-security-token" in call.headers) == (
        out.get("auth_method") in ("session", "instance")
    )


def test_instance_credentials_come_from_the_metadata_service_when_there_is_no_task_role(proxy):
    proxy.on("PUT", lambda call: Reply(b"token"))
    proxy.on(
        "GET",
        lambda call: Reply(
            json.dumps(ROLE).encode() if call.path.endswith("/loader") else b"loader"
        ),
    )
    assert (
        instance_credentials({"AWS_EC2_METADATA_SERVICE_ENDPOINT": proxy.url}).access_key == "role"
    )


@pytest.mark.parametrize(
    ("sections", "phrases"),
    [
        (
            {"out": {"auto_create_tabel": True}},
            ["'auto_create_tabel'", "Did you mean 'auto_create_table'"],
        ),
        ({"out": {"type": "redshift"}}, ["'redshift'", "'dynamodb'"]),
        ({"out": {"mode": "upsret"}}, ["Did you mean 'upsert'"]),
        ({"out": {"auth_method": "basic"}}, ["access_key_id"]),
        ({"out": {"max_put_items": "many"}}, ["max_put_items"]),
        ({"in": {"type": "postgres"}}, ["Did you mean 'postgresql'"]),
        ({"filters": [{"type": "mask"}]}, ["'mask'", "remove_columns"]),
    ],
)
def test_what_is_unknown_is_refused_with_the_nearest_name(cli, db, sections, phrases):
    source = [] if "in" in sections else [rows_csv(1)]
    cli("run", job(db.create(), **sections), *source, status=2).says("job.yml", *phrases)


def test_an_unset_variable_and_bad_yaml_are_named_without_showing_secrets(cli):
    cli("run", write("a.yml.liquid", "out: {{ env.ABSENT }}"), status=2).says("ABSENT")
    assert (
        "hunter2"
        not in cli("run", write("a.yml", "out:\n  secret_access_key: hunter2: x"), status=2)
        .says("line 2")
        .err
    )
