"""Reading a table's stream with `changes`."""

import asyncio
import re
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import dynaferry
from dynaferry import RefusedError
from dynaferry.aws.errors import AwsError
from dynaferry.connectors.dynamodb.streams.follower import Follower
from dynaferry.connectors.dynamodb.streams.spool import Shard
from support.command import on_terminal, write
from support.db import item
from support.migrations import BOTH
from support.proxy import error, reply


@pytest.fixture
def table(db):
    table = db.create(stream=BOTH)
    table.put(item("a", tenant="acme", n=1))
    table.put(item("b", tenant="other", n=1))
    table.put(item("a", tenant="moved", n=1))
    table.call("DeleteItem", Key=item("b"))
    return table


def events(table, **options):
    return [(one.event, one.key["id"]) for one in dynaferry.changes(table.name, **options)]


def test_a_terminal_shows_what_changed_and_a_file_can_be_replayed(cli, db, table):
    shown = re.sub(r"\S+Z", "TIME", on_terminal("changes", table.name, "--since=10m"))
    assert 'TIME  change  id="a"\n    tenant: "acme" -> "moved"\nTIME  delete  id="b"\n' in shown
    assert "Found 4 changes from TIME to TIME." in shown

    copy = db.create(items=[item("b")])
    cli("copy", write("changes.jsonl", cli("changes", table).out), copy)
    copy.holds(*table.items())


def test_where_takes_an_item_that_matches_before_or_after(cli, table):
    first, second = dynaferry.changes(table.name, where="tenant = 'acme'")

    assert (first.old, first.new) == (None, {"id": "a", "tenant": "acme", "n": 1})
    assert (second.event, second.old, second.new["tenant"]) == ("MODIFY", first.new, "moved")
    assert abs(first.time - datetime.now(UTC)) < timedelta(minutes=5)
    assert events(table, where=f"id IN @{write('ids', 'b')}") == [("INSERT", "b"), ("REMOVE", "b")]
    cli("changes", table, "--where=tenat = 'acme'").says("'tenat', which no changed item has")


def test_since_and_until_choose_by_the_time_of_each_record(table, proxy):
    now = int(time.time())

    def a_minute_apart(call):
        page = call.forward().json
        for age, record in zip((240, 180, 120, 60), page["Records"], strict=False):
            record["dynamodb"]["ApproximateCreationDateTime"] = now - age
        return reply(page)

    proxy.on("GetRecords", a_minute_apart)

    since = datetime.fromtimestamp(now - 180, UTC)
    assert events(table, since=since, until="100s") == [("INSERT", "b"), ("MODIFY", "a")]


def test_following_gives_new_changes_until_it_is_closed(table):
    changes = dynaferry.changes(table.name, since="1h", follow=True)
    assert [next(changes).key["id"] for _ in range(4)] == list("abab")
    table.put(item("c"))
    assert next(changes).key == {"id": "c"}
    changes.close()
    assert dynaferry.jobs().jobs == []

    async def first():
        async for change in dynaferry.aio.changes(table.name, since="1h", follow=True):
            return change.event

    assert asyncio.run(first()) == "INSERT"


def test_what_the_stream_cannot_answer_is_refused(db, table, proxy):
    proxy.describe_with(table, CreationDateTime=0)
    for where, options, phrase in (
        (db.create(), {}, "is off"),
        (db.create(stream="NEW_IMAGE"), {"where": "n = 1"}, "cannot see 'n'"),
        (table, {"since": "1h"}, "as it began then"),
        (table, {"since": "yesterday"}, "An age such as 10m"),
        (table, {"since": "2999-01-01"}, "is later than the end"),
    ):
        with pytest.raises(RefusedError, match=phrase):
            events(where, **options)


def test_without_since_it_starts_where_the_stream_does(cli, table, proxy):
    proxy.on(
        "GetRecords", lambda call: error("TrimmedDataAccessException") if call.number == 1 else None
    )

    start = re.search(r"Found 4 changes from (\S+)", cli("changes", table).err)[1]
    assert datetime.now(UTC) - datetime.fromisoformat(start) < timedelta(minutes=5)


def test_lost_records_are_an_error(table, proxy):
    changes = dynaferry.changes(table.name, since="1h", follow=True)
    next(changes)
    proxy.on("GetRecords", lambda call: error("TrimmedDataAccessException"))

    with pytest.raises(dynaferry.StoppedError, match="some changes are missing"):
        list(changes)


@pytest.mark.parametrize("can_seek", [True, False])
def test_a_shard_is_opened_near_the_start_if_the_service_can_do_that(can_seek):
    async def call(operation, where, request):
        if "Timestamp" in request and not can_seek:
            raise AwsError("dynamodb:GetShardIterator", where, "ValidationException", "")
        return {"ShardIterator": f"{request['ShardIteratorType']} {request.get('Timestamp')}"}

    client, spool = SimpleNamespace(call=call), SimpleNamespace(shards=dict)
    follower = Follower(client, "arn", spool, since=1000, seeks=True)

    iterator = asyncio.run(follower._iterator(Shard("1", None, None)))
    assert iterator == ("AT_TIMESTAMP 940" if can_seek else "TRIM_HORIZON None")
