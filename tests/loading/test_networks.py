"""Few open files, slow links, sleeping laptops and bare machines."""

import asyncio
import json
import resource
import socket
import threading
import time
from contextlib import contextmanager

import pytest

import dynaferry
from dynaferry import Connection, RefusedError
from dynaferry.aws import client as clients
from dynaferry.aws.transport import Reply, TransportError
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import TableAddress
from support.command import eventually, rows_csv
from support.db import item, numbered
from support.proxy import error, reply

ADDRESS = TableAddress("table", Connection())


def open_files(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def test_a_wide_copy_stays_under_the_limit_on_open_files(cli, db, proxy):
    source, target = db.create(items=numbered(600)), db.create()
    proxy.on("BatchWriteItem", lambda call: time.sleep(0.3))
    cli("copy", source, target, "--segments", 64, "--batch-size", 1, **open_files(200, 200))
    assert len(target.items()) == 600


def test_the_soft_limit_is_raised(cli, db, proxy):
    gate = proxy.gate("BatchWriteItem")
    running = cli.start("copy", rows_csv(1), db.create(), **open_files(256, 2000))
    gate.wait()
    assert resource.prlimit(running.process.pid, resource.RLIMIT_NOFILE) == (2000, 2000)


def test_more_shards_than_open_files_are_followed(cli, db, proxy):
    source, target = db.create(stream="NEW_IMAGE"), db.create()
    shards = [{"ShardId": f"shardId-{n:030}"} for n in range(300)]
    backfilled = threading.Event()

    def page(call):
        shard, _, done = call.json["ShardIterator"].partition(" ")
        if done or not backfilled.is_set():
            time.sleep(0.05)
            return reply({"Records": [], "NextShardIterator": call.json["ShardIterator"]})
        change = {"Keys": item(shard), "NewImage": item(shard), "SequenceNumber": "1" * 21}
        record = {"dynamodb": change | {"ApproximateCreationDateTime": time.time()}}
        return reply({"Records": [record], "NextShardIterator": f"{shard} done"})

    proxy.on("DescribeStream", lambda call: reply({"StreamDescription": {"Shards": shards}}))
    proxy.on("GetShardIterator", lambda call: reply({"ShardIterator": call.json["ShardId"]}))
    proxy.on("GetRecords", page)
    running = cli.start("sync", source, target, **open_files(256, 256))
    eventually(lambda: running.process.poll() is not None or "The backfill is done" in running.err)
    backfilled.set()
    eventually(lambda: running.process.poll() is not None or len(target.items()) == 300)
    assert running.process.poll() is None, running.err


@contextmanager
def trickling(body, pause):
    """A server that answers one request with so much silence before each byte."""

    def serve():
        with server.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
            for byte in body:
                time.sleep(pause)
                connection.sendall(bytes([byte]))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def with_client(work, address=ADDRESS, **how):
    async def main():
        async with Runtime(**how) as runtime:
            return await work(await runtime.client(address))

    return asyncio.run(main())


def test_a_reply_may_take_longer_than_the_timeout_while_it_keeps_coming():
    with trickling(b'{"Items":[],"Count":0}', 0.1) as url:
        address = TableAddress("table", Connection(endpoint_url=url, timeout=1, retry_for=0))
        page = with_client(lambda client: client.call("Scan", "table", {}), address)
    assert page["Count"] == 0


def test_the_time_for_which_a_transform_holds_the_loop_is_not_silence():
    async def call_while_held(client):
        asyncio.get_running_loop().call_soon(time.sleep, 0.8)
        return await client.call("Scan", "table", {})

    with trickling(b'{"Items":[],"Count":0}', 0) as url:
        address = TableAddress("table", Connection(endpoint_url=url, timeout=0.5, retry_for=0))
        assert with_client(call_while_held, address)["Count"] == 0


class Link:
    """A transport whose `answer` is told how many requests are out."""

    def __init__(self, answer):
        self.out, self.seen, self._answer = 0, [], answer

    async def __call__(self, headers, body):
        self.out += 1
        self.seen.append(self.out)
        try:
            await self._answer(self)
            return Reply(200, b'{"Items":[],"UnprocessedItems":{}}')
        finally:
            self.out -= 1

    async def close(self):
        pass

    def send(self, operation, count):
        async def all_at_once(client):
            bodies = [json.dumps({"n": n}).encode() for n in range(count)]
            await asyncio.gather(*(client.send(operation, "table", body) for body in bodies))

        with_client(all_at_once, open_transport=lambda url, session: self)


@pytest.mark.parametrize(("seconds", "at_once"), [(0.06, range(1, 3)), (0, range(12, 65))])
def test_fewer_pages_are_asked_for_at_once_while_they_are_slow(monkeypatch, seconds, at_once):
    monkeypatch.setattr(clients, "_SLOW_PAGE_SECONDS", 0.05 if seconds else 60)
    link = Link(lambda link: asyncio.sleep(seconds))
    link.send("Scan", 40)
    assert max(link.seen[20:]) in at_once


def test_writes_that_choke_the_link_are_sent_again_fewer_at_a_time():
    async def choking(link):
        await asyncio.sleep(0.2)
        if len(link.seen) > 1 and max(link.seen[-link.out :]) > 4:
            raise TransportError("timed out", may_have_arrived=True, timed_out=True)

    link = Link(choking)
    link.send("BatchWriteItem", 8)
    assert len(link.seen) < 24


def test_one_slow_first_connection_is_not_fatal(monkeypatch):
    async def slow_at_first(link):
        if len(link.seen) == 1:
            await asyncio.sleep(0.1)
            raise TransportError("timed out", may_have_arrived=False, timed_out=True)

    monkeypatch.setattr(clients, "_FIRST_CONTACT_SECONDS", 0.05)
    link = Link(slow_at_first)
    link.send("Scan", 1)
    assert len(link.seen) == 2


EXPIRED = "Signature expired: 20270101T000000Z is now earlier than 20270101T080000Z"


def test_a_signature_that_expired_in_a_sleep_is_made_again(db, proxy):
    table = db.create()
    late = error("InvalidSignatureException", EXPIRED)
    proxy.on("BatchWriteItem", lambda call: late if call.number < 6 else None)
    assert dynaferry.copy(rows_csv(1), str(table)).written == 1


def test_a_clock_that_is_wrong_is_reported_soon(db, proxy, monkeypatch):
    monkeypatch.setattr(clients, "_FIRST_CONTACT_SECONDS", 0.1)
    proxy.on("*", lambda call: error("InvalidSignatureException", EXPIRED))
    with pytest.raises(RefusedError, match="clock"):
        dynaferry.copy(rows_csv(1), str(db.create()))


def test_a_machine_with_no_certificates_of_its_own_works(cli, db, tmp_path):
    (tmp_path / "none").mkdir()
    bare = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": str(tmp_path / "none")}
    cli("copy", rows_csv(1), table := db.create(), env=bare)
    assert len(table.items()) == 1


def test_a_large_request_gets_longer_after_a_timeout(db, proxy):
    """The time that it takes to send cannot be told from silence."""
    table, connection = db.create(), Connection(timeout=0.3, retry_for=20)
    proxy.on("BatchWriteItem", lambda call: time.sleep(0.4))
    items = [{"id": str(n), "text": "x" * 300_000} for n in range(3)]
    assert dynaferry.copy(items, str(table), connection=connection).written == 3


def test_auto_scaling_that_is_silent_does_not_keep_a_table_raised(db, proxy):
    table = db.create(capacity=(2, 3))
    proxy.gate("DescribeScalableTargets")
    how = {"connection": Connection(timeout=0.5), "pace": dynaferry.Pace(raise_wcu=50)}
    assert dynaferry.copy(rows_csv(1), str(table), **how).written == 1
    assert table.capacity() == [(2, 3)]
