"""Proxy URLs, replies that are cut off, and other edges of the HTTP transport."""

import asyncio
import re
import socket
import threading
from base64 import b64encode
from contextlib import closing, suppress

import pycurl
import pytest
from botocore.exceptions import HTTPClientError

from dynaferry import Connection, DynaferryError
from dynaferry.aws import sockets, transfers
from dynaferry.aws.errors import aws_errors
from dynaferry.aws.http import HttpTransport
from dynaferry.aws.proxies import proxy_for
from dynaferry.aws.session import Session
from dynaferry.aws.transfers import Transfers
from dynaferry.aws.transport import TransportError
from dynaferry.base import concurrency
from support.proxy import Reply


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def address(server):
    return f"127.0.0.1:{server.getsockname()[1]}"


def exchange(server, answer):
    """Send one request, which the server answers and then closes. Return what the server got."""

    async def main():
        loop, url = asyncio.get_running_loop(), f"http://{address(server)}"
        transport = HttpTransport(url, Session(Connection(endpoint_url=url)))
        try:
            reply = asyncio.create_task(transport([], b"{}"))
            with (await loop.sock_accept(server))[0] as connection:
                request = await loop.sock_recv(connection, 1 << 16)
                await loop.sock_sendall(connection, answer)
            await reply
            return request
        finally:
            await transport.close()

    return concurrency.run(main())


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return lambda url: monkeypatch.setenv("http_proxy", url)


def test_a_proxy_gets_its_password_whatever_characters_it_has(server, set_proxy):
    for written, meant in {"a@b": "a@b", "a#/?: b": "a#/?: b", "a%40%2541": "a@%41"}.items():
        set_proxy(f"http://bob:{written}@{address(server)}/ ")
        request = exchange(server, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        assert b"Proxy-Authorization: Basic %b\r\n" % b64encode(f"bob:{meant}".encode()) in request


def test_a_proxy_has_its_schemes_port_and_a_bad_url_is_not_shown(set_proxy):
    for written, meant in {"a": "http://a:80", "HTTPS://[::1]/": "https://[::1]:443"}.items():
        set_proxy(written)
        assert proxy_for("http://127.0.0.1").address == meant
    for bad in ("htp://bob:s3cret@a", "http://bob:s3cret", "bob:s3cret@a:99999", "bob:s3cret@"):
        set_proxy(bad)
        with pytest.raises(DynaferryError, match="http_proxy is not") as refusal:
            proxy_for("http://127.0.0.1")
        assert "s3cret" not in str(refusal.value)


def test_botocore_gets_the_same_proxy_and_its_errors_hide_the_password(proxy, set_proxy):
    proxy.on("*", lambda call: Reply(b""))
    set_proxy(proxy.url.replace("://", "://bob:s3cret#a@") + " ")
    Session(Connection(endpoint_url=proxy.url)).client("s3").head_bucket(Bucket="bucket")
    login = proxy.calls[0].headers["proxy-authorization"]
    assert login == "Basic " + b64encode(b"bob:s3cret#a").decode()
    with pytest.raises(DynaferryError, match=r"bob:\*\*\*"), aws_errors("sts:*", "AWS"):
        raise HTTPClientError(error="Failed to parse: 'bob:s3cret'")


def test_a_reply_that_is_cut_off_anywhere_may_have_arrived(server):
    whole = b"HTTP/1.1 400 Bad\r\nServer: a\r\nContent-Length: 2\r\n\r\n{}"
    for before in (b"", b"HTTP/1.1 100 Continue\r\n\r\n"):
        exchange(server, before + whole)
        for length in (0, 10, 13, 18, 25, 29, 35, 48, 49, 51):
            with pytest.raises(TransportError) as failure:
                exchange(server, before + whole[:length])
            assert failure.value.may_have_arrived


@pytest.mark.parametrize("watcher", [sockets.Sockets, sockets.open_sockets])
def test_large_and_small_requests_share_connections(monkeypatch, watcher):
    monkeypatch.setattr(transfers, "open_sockets", watcher)
    # The large body does not fit a socket's buffer, so it waits for room to write.
    bodies, served = [b"a" * (16 << 20), b"b", b"cc"], []

    async def echo(reader, writer):
        served.append(asyncio.current_task())
        with closing(writer), suppress(asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                size = int(re.search(rb"Content-Length: (\d+)", head)[1])
                body = await reader.readexactly(size)
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (size, body))

    async def main():
        async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
            url = f"http://{address(server.sockets[0])}"
            transport = HttpTransport(url, Session(Connection(endpoint_url=url)))
            for _ in range(2):
                replies = await asyncio.gather(*(transport([], body) for body in bodies))
                assert [reply.body for reply in replies] == bodies
            await transport.close()
            await asyncio.gather(*served)

    concurrency.run(main())
    assert len(served) <= len(bodies)


def test_closing_does_not_wait_for_libcurl_to_end_a_dns_lookup(monkeypatch):
    answered, closed = threading.Event(), threading.Event()

    class StillResolving(pycurl.CurlMulti):
        def close(self):
            answered.wait(5)
            closed.set()

    monkeypatch.setattr(pycurl, "CurlMulti", StillResolving)
    Transfers(1).close()
    assert not closed.is_set()
    answered.set()
    assert closed.wait(5)


@pytest.mark.parametrize("name", ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"])
def test_a_credential_with_a_line_break_is_refused_and_not_shown(monkeypatch, name):
    monkeypatch.setenv(f"AWS_{name}", "s3cret\nx")
    with pytest.raises(DynaferryError, match="line break") as refusal:
        Session(Connection()).keys()
    assert "s3cret" not in str(refusal.value)
