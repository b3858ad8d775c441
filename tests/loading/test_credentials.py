"""Profiles that need an MFA code, and which endpoint each service gets."""

import re
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from botocore.credentials import Credentials
from botocore.exceptions import CredentialRetrievalError

import dynaferry
from dynaferry import Connection, RefusedError
from dynaferry.aws.session import Session
from support.command import eventually, job_status, rows_csv, write
from support.db import item, numbered
from support.proxy import Reply, error

ROLE = "arn:aws:iam::000000000000:role/loader"
PRIVATE_LINK = "https://vpce-1a2b-3c4d.dynamodb.us-east-1.vpce.amazonaws.com"
# With no terminal, the code is read from stdin.
MFA = {"env": {"AWS_CONFIG_FILE": "config"}, "start_new_session": True}


@pytest.fixture
def mfa_profile():
    write(
        "config",
        "[profile keys]\naws_access_key_id = demo\naws_secret_access_key = demo\n"
        f"[profile mfa]\nsource_profile = keys\nrole_arn = {ROLE}\n"
        "mfa_serial = arn:aws:iam::000000000000:mfa/me\n",
    )
    return "--profile", "mfa"


def codes(proxy):
    found = (re.search(rb"TokenCode=(\d+)", call.body) for call in proxy.made("POST"))
    return [int(code[1]) for code in found if code]


@pytest.mark.parametrize("more", [(), ("--to-role-arn", ROLE)], ids=["alone", "then a role"])
def test_one_code_serves_both_sides_and_every_worker(cli, db, proxy, mfa_profile, more):
    source, target = db.create(items=numbered(20)), db.create()
    sides = "--to-endpoint-url", proxy.url, "--workers", 2, *more
    cli("copy", source, target, *mfa_profile, *sides, "--verify", stdin=b"111111\n", **MFA)
    target.holds(*numbered(20))
    assert codes(proxy) == [111111]


def test_one_code_serves_a_table_and_s3(cli, db, proxy, mfa_profile):
    url, source = f"s3://{db.bucket()}/out.jsonl", db.create(items=numbered(2))
    cli("copy", source, url, *mfa_profile, "--to-region", "us-east-1", stdin=b"111111\n", **MFA)
    assert codes(proxy) == [111111]
    cli("copy", source, "out.jsonl", *mfa_profile, status=2, **MFA).says("MFA code", "terminal")


def test_the_job_goes_on_while_it_asks_for_the_next_code(cli, db, proxy, mfa_profile):
    def nearly_over(call):
        if b"TokenCode=111111" not in call.body:
            return None
        soon = (datetime.now(UTC) + timedelta(minutes=9)).isoformat().encode()
        return Reply(re.sub(rb"(?<=<Expiration>)[^<]*", soon, call.forward().body))

    proxy.on("POST", nearly_over)
    # The job first checks its keys when the transform sees an item, so it is following by then.
    write(
        "often.py",
        "from dynaferry.aws import client, credentials\n"
        "client.CHECK_SECONDS = credentials.CHECK_SECONDS = 3600\n"
        "def f(item):\n"
        "    client.CHECK_SECONDS = credentials.CHECK_SECONDS = 0.5\n"
        "    return item\n",
    )
    source, target = db.create(stream="NEW_AND_OLD_IMAGES"), db.create()
    job = "sync", source, target, "--transform", "often.py:f", *mfa_profile
    running = cli.start(*job, stdin=subprocess.PIPE, bufsize=0, **MFA)
    running.process.stdin.write(b"111111\n")
    eventually(lambda: job_status().get("phase") == "Following")
    source.put(item("first"))
    eventually(lambda: "is about to" in running.err)
    source.put(item("meanwhile"))
    eventually(lambda: item("meanwhile") in target.items())
    first = proxy.made("BatchWriteItem")[0].access_key
    running.process.stdin.write(b"222222\n")
    eventually(lambda: proxy.made("GetRecords")[-1].access_key != first)
    assert codes(proxy) == [111111, 222222]
    running.process.stdin.close()


@pytest.fixture
def aws_rules(monkeypatch):
    """Endpoints are only worked out here. No request is sent."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    return monkeypatch


@pytest.mark.parametrize(
    ("variables", "service", "arn", "url"),
    [
        ({}, "dynamodb", None, "https://dynamodb.us-east-1.amazonaws.com"),
        ({}, "dynamodbstreams", None, "https://streams.dynamodb.us-east-1.amazonaws.com"),
        (
            {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
            "dynamodbstreams",
            None,
            "https://streams-dynamodb.us-east-1.api.aws",
        ),
        (
            {"AWS_ACCOUNT_ID": "111111111111"},
            "dynamodb",
            None,
            "https://111111111111.ddb.us-east-1.amazonaws.com",
        ),
        (
            {"AWS_ACCOUNT_ID": "111111111111"},
            "dynamodb",
            "arn:aws:dynamodb:us-east-1:222222222222:table/theirs",
            "https://222222222222.ddb.us-east-1.amazonaws.com",
        ),
        (
            {"AWS_ACCOUNT_ID": "111111111111", "AWS_ACCOUNT_ID_ENDPOINT_MODE": "disabled"},
            "dynamodb",
            None,
            "https://dynamodb.us-east-1.amazonaws.com",
        ),
    ],
)
def test_endpoints_follow_botocores_rules(aws_rules, variables, service, arn, url):
    for name, value in variables.items():
        aws_rules.setenv(name, value)
    endpoint = Session(Connection()).endpoint(service, arn)
    assert (endpoint.url.rstrip("/"), endpoint.signing_region) == (url, "us-east-1")
    assert "ddb." not in endpoint.name


@pytest.mark.parametrize(
    ("url", "covered"),
    [
        ("http://127.0.0.1:9", "dynamodb dynamodbstreams s3 sts application-autoscaling"),
        ("http://emulator:4566", "dynamodb dynamodbstreams s3 application-autoscaling"),
        (PRIVATE_LINK, "dynamodb"),
        ("https://dynamodb-fips.us-east-1.amazonaws.com", "dynamodb"),
        ("https://bucket.vpce-1a2b.s3.us-east-1.vpce.amazonaws.com", "s3"),
    ],
)
def test_the_endpoint_option_covers_the_services_that_can_be_there(aws_rules, url, covered):
    session = Session(Connection(endpoint_url=url))
    services = ["dynamodb", "dynamodbstreams", "s3", "sts", "application-autoscaling"]
    assert [s for s in services if session.client(s).meta.endpoint_url == url] == covered.split()


@pytest.mark.parametrize("given", ["option", "embulk"])
def test_a_role_is_assumed_beside_a_private_link_address(cli, db, proxy, given):
    """The tests' proxy answers for the address, which is never looked up."""
    url, table = PRIVATE_LINK.replace("https", "http"), db.create()

    def only_dynamodb(call):
        assert call.path.startswith(url) == (call.operation != "POST")
        call.path = "/"

    proxy.on("*", only_dynamodb)
    command = "copy", rows_csv(1), table, "--endpoint-url", url
    if given == "embulk":
        write("job.yml", f"out: {{type: dynamodb, table: {table.name}, endpoint: '{url}'}}")
        command = "run", "job.yml", rows_csv(1)
    cli(*command, "--role-arn", ROLE, env={"http_proxy": proxy.url})
    assert len(table.items()) == len(proxy.made("POST")) == 1


def test_an_endpoint_that_is_not_sts_is_named(db, proxy):
    proxy.on("POST", lambda call: error("UnknownOperationException", status=404))
    with pytest.raises(RefusedError, match="does not answer as sts does"):
        dynaferry.copy(rows_csv(1), str(db.create()), connection=Connection(role_arn=ROLE))


def test_a_wrong_code_is_asked_for_again_and_not_blamed_on_iam(cli, db, proxy, mfa_profile):
    refusal = (
        b"<ErrorResponse><Error><Code>AccessDenied</Code><Message>MultiFactorAuthentication failed"
        b" with invalid MFA one time pass code.</Message></Error></ErrorResponse>"
    )
    proxy.on("POST", lambda call: None if b"=222222" in call.body else Reply(refusal, 403))
    command = "copy", rows_csv(1), db.create(), *mfa_profile
    cli(*command, stdin=b"111111\n222222\n", **MFA).says("was refused")
    cli(*command, stdin=b"111111\n" * 3, status=2, **MFA).says("none of 3 MFA codes")


def test_ctrl_c_ends_the_wait_for_a_code(cli, db, mfa_profile):
    command = "copy", rows_csv(1), db.create(), "--quiet", *mfa_profile
    running = cli.start(*command, stdin=subprocess.PIPE, **MFA)
    with running.process.stdin:
        eventually(lambda: "Enter MFA code" in running.err)
        running.process.send_signal(signal.SIGINT)
        running.wait(130)


def test_an_outage_of_the_credentials_source_is_waited_out(db, proxy):
    found = []

    def credentials():
        found.append(len(found))
        if 1 < len(found) < 6:
            raise CredentialRetrievalError(provider="source", error_msg="it is down")
        return Credentials(f"key{len(found)}", "demo")

    expired = error("ExpiredTokenException")
    proxy.on("BatchWriteItem", lambda call: expired if call.access_key == "key1" else None)
    connection = Connection(credentials=credentials)
    assert dynaferry.copy(rows_csv(1), str(db.create()), connection=connection).written == 1
