"""Signatures, credentials, proxies, certificates and failed connections."""

import asyncio
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given, strategies as st

from dynaferry.aws.http import HttpTransport
from dynaferry.aws.session import Session
from dynaferry.aws.signing import Signer
from dynaferry.aws.transport import Reply, TransportError
from dynaferry.base import concurrency
from dynaferry.base.options import Connection
from support.command import rows_csv, write
from support.proxy import DROP, error

SCAN = "DynamoDB_20120810.Scan"


def botocore_authorization(url, headers, body, credentials, region="us-east-1"):
    """What botocore's own pure-Python signer makes of the same request."""
    signed = {name: headers[name] for name in ("content-type", "x-amz-target")}
    request = AWSRequest("POST", url, signed, body)
    now = datetime.strptime(headers["x-amz-date"], "%Y%m%dT%H%M%SZ")
    with patch("botocore.auth.get_current_datetime", return_value=now):
        SigV4Auth(credentials, "dynamodb", region).add_auth(request)
    return request.headers["authorization"]


def signed_at(now, signer, body):
    with patch("time.time", return_value=now.timestamp()):
        return dict(signer.headers(SCAN, body))


@given(
    body=st.binary(max_size=200),
    token=st.none() | st.text("abcXYZ019/+=", min_size=1),
    origin=st.sampled_from(
        [
            "https://dynamodb.us-east-1.amazonaws.com",
            "https://a.example:443",
            "https://a.example:80",
            "http://a.example:80",
            "http://user:password@127.0.0.1:8080",
            "http://[::1]:8000",
        ]
    ),
    path=st.sampled_from(["", "/", "/a/b", "/a/b/", "/a//b/../c", "/a%20b/~c:d"]),
    region=st.sampled_from(["us-east-1", "cn-north-1"]),
    now=st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)),
)
def test_signatures_equal_botocores(body, token, origin, path, region, now):
    signer = Signer(origin + path, region, "AKID", "se/cret", token)
    signed_at(now, signer, b"an earlier request leaves no trace")
    headers = signed_at(now, signer, body)
    assert headers.get("x-amz-security-token") == token
    assert headers["authorization"] == botocore_authorization(
        origin + path, headers, body, Credentials("AKID", "se/cret", token), region
    )


def test_signatures_follow_the_clock_across_midnight_and_back():
    url = "http://127.0.0.1:8000"
    signer = Signer(url, "us-east-1", "AKID", "secret", None)
    for timestamp in (
        "20261231T235958Z",
        "20261231T235959Z",
        "20270101T000000Z",
        "20261231T235959Z",
    ):
        headers = signed_at(datetime.fromisoformat(timestamp), signer, b"{}")
        assert headers["x-amz-date"] == timestamp
        assert headers["authorization"] == botocore_authorization(
            url, headers, b"{}", Credentials("AKID", "secret")
        )


def test_what_goes_over_the_wire_is_what_was_signed(cli, db, proxy):
    cli("copy", rows_csv(30), db.create())
    assert len(proxy.made("BatchWriteItem")) == 2
    for call in proxy.calls:
        assert call.headers["authorization"] == botocore_authorization(
            f"http://{call.headers['host']}{call.path}",
            call.headers,
            call.body,
            Credentials("demo", "demo"),
        )


def failure_of_a_request(url, timeout=30, after=0):
    """Return the failure of the request that follows `after` good ones."""

    async def send():
        session = Session(Connection(endpoint_url=url, timeout=timeout))
        transport = HttpTransport(url, session)
        try:
            for _ in range(after + 1):
                await transport([("x-amz-target", SCAN)], b'{"TableName":"table"}')
        finally:
            await transport.close()

    with pytest.raises(TransportError) as failure:
        concurrency.run(send())
    return failure.value


def test_a_request_whose_connection_is_refused_has_not_arrived():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        assert not failure_of_a_request(f"http://127.0.0.1:{port}").may_have_arrived


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_request_whose_connection_breaks_may_have_arrived_and_is_sent_once(proxy, earlier):
    proxy.on("Scan", lambda call: DROP if len(proxy.calls) > earlier else None)
    assert failure_of_a_request(proxy.url, after=earlier).may_have_arrived
    assert len(proxy.calls) == earlier + 1


def test_a_request_whose_handshake_times_out_has_not_arrived():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failure = failure_of_a_request(f"https://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
    assert (failure.timed_out, failure.may_have_arrived) == (True, False)


def test_a_request_that_times_out_may_have_arrived(proxy):
    proxy.gate("Scan")
    assert failure_of_a_request(proxy.url, timeout=0.5).may_have_arrived


def test_a_cancelled_request_loses_its_connection_and_the_next_one_is_answered():
    async def main(server):
        loop, url = asyncio.get_running_loop(), f"http://127.0.0.1:{server.getsockname()[1]}"
        transport = HttpTransport(url, Session(Connection(endpoint_url=url)))
        first = asyncio.create_task(transport([], b"{}"))
        with (await loop.sock_accept(server))[0] as connection:
            await loop.sock_recv(connection, 1 << 16)
            first.cancel()
            assert await loop.sock_recv(connection, 1 << 16) == b""
        second = asyncio.create_task(transport([], b"{}"))
        with (await loop.sock_accept(server))[0] as connection:
            assert b"accept-encoding" not in (await loop.sock_recv(connection, 1 << 16)).lower()
            head = b"X-Amz-Crc32: 7\r\nContent-Encoding: gzip\r\nContent-Length: 6"
            await loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n%b\r\n\r\npacked" % head)
            assert await second == Reply(200, b"packed", "7")
        await transport.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        concurrency.run(main(server))


def test_credentials_that_expire_in_mid_job_are_renewed(cli, db, proxy):
    table = db.create()
    write("key", "first")
    write(
        "keys.py",
        "import json; print(json.dumps(dict(Version=1, AccessKeyId=open('key').read(), "
        "SecretAccessKey='x')))",
    )
    write("config", f"[profile renewing]\ncredential_process = {sys.executable} keys.py\n")

    def expire(call):
        if call.access_key == "first" and call.number > 2:
            return error("ExpiredTokenException")
        if call.number == 1:
            write("key", "second")

    proxy.on("BatchWriteItem", expire)
    cli("copy", rows_csv(300), table, "--profile", "renewing", env={"AWS_CONFIG_FILE": "config"})
    assert len(table.items()) == 300
    assert proxy.calls[-1].access_key == "second"


def test_credentials_that_stay_expired_stop_the_job(cli, db, proxy):
    proxy.on(
        "BatchWriteItem", lambda call: error("ExpiredTokenException") if call.number > 1 else None
    )
    cli("copy", rows_csv(100), db.create(), status=3).says("have expired", "--resume")


def test_a_role_is_assumed_at_the_given_endpoint(cli, db, proxy):
    role = "arn:aws:iam::000000000000:role/loader"
    cli(
        "copy",
        rows_csv(1),
        db.create(),
        "--role-arn",
        role,
        "--endpoint-url",
        proxy.url,
        env={"AWS_ENDPOINT_URL": "http://127.0.0.1:9"},
    )
    assert b"Action=AssumeRole" in proxy.calls[0].body
    (written,) = proxy.made("BatchWriteItem")
    assert written.access_key != "demo"
    assert "x-amz-security-token" in written.headers


@pytest.mark.parametrize(("no_proxy", "writes"), [("", 1), ("127.0.0.1", 0)])
def test_the_http_proxy_variables_are_honoured(cli, db, proxy, no_proxy, writes):
    def as_a_proxy(call):
        assert call.path == db.url + "/"
        call.path = "/"

    proxy.on("*", as_a_proxy)
    variables = {"http_proxy": proxy.url, "no_proxy": no_proxy}
    cli(
        "copy",
        rows_csv(1),
        db.create(),
        via=db,
        env=variables | {name.upper(): v for name, v in variables.items()},
    )
    assert len(proxy.made("BatchWriteItem")) == writes


def test_a_private_certificate_must_be_in_the_ca_bundle_or_known_to_the_system(cli, db, proxy):
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout {0}.key -out {0}.pem "
        "-subj /CN={0}"
    )
    leaf = (
        " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext "
        "basicConstraints=CA:FALSE"
    )
    for command in (request.format("ca"), request.format("server") + leaf):
        subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    accept = proxy.server.get_request
    proxy.server.get_request = lambda: (
        context.wrap_socket(accept()[0], server_side=True),
        ("127.0.0.1", 0),
    )
    command = [
        "copy",
        rows_csv(1),
        table := db.create(),
        "--endpoint-url",
        proxy.url.replace("http", "https"),
    ]
    cli(*command, status=2).says("certificate")
    trusting = {"env": {"AWS_CA_BUNDLE": "ca.pem"}}
    cli(*command, **trusting)
    assert len(table.items()) == 1
    cli(*command, env={"AWS_CA_BUNDLE": write("bad.pem", "?")}, status=2).says("AWS_CA_BUNDLE")
    subprocess.run("mkdir own && cp ca.pem ca.key own", shell=True, check=True)
    for of_the_system in ({"SSL_CERT_FILE": "ca.pem"}, {"SSL_CERT_DIR": "own"}):
        cli(*command, env=of_the_system)
    backup, restored = f"s3://{db.bucket()}/backup/", db.create()
    cli("copy", table, backup, *command[3:], **trusting)
    cli("copy", backup, restored, "--verify", *command[3:], **trusting)
    restored.holds(*table.items())
