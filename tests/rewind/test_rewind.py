"""Rewinding a live table from its own stream."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, RefusedError, Reporter
from support.command import read_lines, write
from support.db import item
from support.generators import ALL_TYPES
from support.migrations import BOTH
from support.proxy import Reply, error, reply

COUNTS = ("read", "written", "deleted", "skipped", "rejected", "expired")


def rewind(past, at=10, until=20, **options):
    times = {"at": past.time(at), "until": until and past.time(until)}
    return dynaferry.rewind(past.table.name, **times | {"settle": 0} | options)


def test_it_restores_changed_and_deleted_items_and_removes_created_ones(cli, past):
    wide = item("wide", **{f"a{n}": n for n in range(160)})
    good = [item("changed", n=1), ALL_TYPES, wide, item("kept", n=1), item("back", n=1)]
    past.put(0, *good[:3], item("kept", n=0), good[4])
    past.put(10, item("kept", n=1))
    past.put(11, item("changed", n=2, extra="x"), item("created"), item("back", n=2))
    past.delete(12, ALL_TYPES["id"])
    past.delete(12, "wide")
    past.put(20, item("changed", n=3), item("back", n=1))
    past.put(21, item("later"))
    damaged = past.table.items()

    cli(*past.command("--dry-run")).says(
        f"changed after {past.time(10)} and up to {past.time(20)} (UTC): 1 to change back; 2 "
        "deleted, to put back; 1 created, to remove; 1 already changed back.",
        "n: 3 -> 1",
    )
    past.table.holds(*damaged)
    done = cli(*past.command("--undo-log=1.undo", "--json"))
    assert done.counts(*COUNTS) == (5, 3, 1, 1, 0, 0)
    assert done.counts("at", "until") == (past.time(10), past.time(20))
    past.table.holds(*good, item("later"))

    # The writes of a rewind and of its undo are not taken for the application's.
    assert dynaferry.undo("1.undo").ok
    past.table.holds(*damaged)
    assert rewind(past).ok
    past.table.holds(*good, item("later"))


def test_a_later_write_is_a_conflict_even_if_it_leaves_the_item_as_the_range_did(cli, past, proxy):
    past.put(0, *(item(id, n=1) for id in ("later", "same", "fixed", "gone", "racing")))
    past.put(15, *(item(id, n=2) for id in ("later", "same", "fixed", "racing")))
    past.delete(15, "gone")
    past.put(30, item("later", n=3), item("same", n=3), item("fixed", n=1), item("gone", n=3))
    past.put(31, item("same", n=2))
    past.delete(31, "gone")
    proxy.on("UpdateItem", lambda call: past.table.put(item("racing", n=4)))

    done = cli(*past.command("--json"), status=1).says("id='later': conflict: it has been")

    assert done.counts(*COUNTS) == (5, 0, 0, 1, 4, 0)
    assert len(read_lines(done.json["rejects_file"])) == 4
    assert past.table.column("n") == {"later": "3", "same": "2", "fixed": "1", "racing": "4"}


def test_only_the_stream_orders_an_items_changes(past):
    past.put(0, item("a", n=0))
    for date, n in ((15, 1), (12, 2), (18, 3), (16, 4)):
        past.put(date, item("a", n=n))

    assert rewind(past).ok
    past.table.holds(item("a", n=0))


def test_deletes_by_the_ttl_are_ignored_and_counted(cli, past):
    past.put(0, item("old", t="acme"), item("other", t="other"), item("edited", t="acme"))
    past.put(14, item("edited", t="acme", n=1))
    for id in ("old", "other", "edited"):
        past.delete(15, id, by_ttl=True)

    done = cli(*past.command("--where=t = 'acme'", "--quiet", "--json"), status=1)

    assert done.says("or has expired").counts(*COUNTS) == (1, 0, 0, 0, 1, 2)
    past.table.holds()


def test_where_takes_an_item_that_matches_before_or_after_and_a_mistake_is_refused(past):
    past.put(0, item("left", t="acme"), item("joined", t="x"), item("passed", t="x"))
    past.put(12, item("left", t="y"), item("joined", t="acme"), item("passed", t="acme"))
    past.put(14, item("passed", t="y", tenant=1))
    for where, phrase in (
        ("tenat <> 1", "Did you mean 'tenant'"),
        ("nothing = 'acme'", "which no changed item"),
        ("tenant = '1'", "those never match"),
    ):
        with pytest.raises(RefusedError, match=phrase):
            rewind(past, where=where)

    summary = rewind(past, where="t IN @" + write("tenants", "acme\nnobody"))

    assert (summary.read, summary.written, summary.skipped) == (3, 2, 1)
    assert summary.first_values_not_found == [["nobody"]]
    assert past.table.column("t") == {"left": "acme", "joined": "x", "passed": "y"}


def test_it_waits_for_a_record_that_reaches_the_stream_late(past):
    past.put(0, item("a", n=1))
    past.table.put(item("a", n=2))
    shown_at = time.time() + 2

    def late(call):
        page = {"Records": [], "NextShardIterator": call.json["ShardIterator"]}
        return Reply(reply(page).body) if time.time() < shown_at else None

    past.fault = late

    assert rewind(past, until=None, settle=2).written == 1
    past.table.holds(item("a", n=1))


def test_it_asks_first_and_shows_what_it_would_do(past):
    class Declining(Reporter):
        def note(self, message):
            said.append(message)

        def confirm(self, question):
            said.append(question)
            return False

    said, at = [], datetime.fromtimestamp(past.zero + 10, UTC)
    past.put(0, item("a", n=1))
    past.put(15, item("a", n=2))

    with pytest.raises(RefusedError, match=r"not confirmed\. Nothing was written"):
        asyncio.run(
            dynaferry.aio.rewind(
                past.table.name,
                at=at,
                until="900s",
                settle=0,
                job=Job(undo_log="1.undo"),
                reporter=Declining(),
            )
        )

    assert said[-2] == '  change {"id":"a"}: {"n":2} -> {"n":1}'
    assert said[-1].startswith("Rewind 1 item of the table")
    assert past.time(10) in said[-1]
    past.table.holds(item("a", n=2))
    assert dynaferry.jobs().jobs == []
    assert not Path("1.undo").exists()


def test_what_the_stream_cannot_answer_is_refused(db, past, proxy):
    for table, options, phrase in (
        (db.create(), {}, "is off, and a rewind needs"),
        (db.create(stream="NEW_IMAGE"), {}, "is NEW_IMAGE, and a rewind needs"),
        (past.table, {"at": "2h"}, f"The earliest that works is --at {past.time(-2600)}"),
        (past.table, {"until": "2999-01-01"}, "is in the future"),
        (past.table, {"until": "20m"}, "is not before the end"),
        (past.table, {"at": None}, "needs --at"),
    ):
        with pytest.raises(RefusedError, match=phrase):
            dynaferry.rewind(table.name, **{"at": "10m", "settle": 0} | options)
    assert rewind(past, at=-2600).ok

    past.stream_began = 0
    with pytest.raises(RefusedError, match="keeps them for 24 hours"):
        dynaferry.rewind(past.table.name, at="25h")

    past.put(15, item("a"))
    first = len(proxy.made("GetRecords")) + 1
    trimmed = error("TrimmedDataAccessException")
    past.fault = lambda call: trimmed if call.number > first else None
    with pytest.raises(RefusedError, match="some changes of the range are missing"):
        rewind(past)
    past.table.holds(item("a"))


def test_a_table_that_was_re_created_is_not_emptied(db):
    table = db.create(items=[item("restored")], stream=BOTH)

    with pytest.raises(RefusedError, match="as it began at"):
        dynaferry.rewind(table.name, at="10m")


def test_the_present_is_the_services_when_this_machines_clock_is_behind(past, monkeypatch):
    real_time = time.time
    past.put(0, item("a", n=1))
    past.put(990, item("a", n=2))
    monkeypatch.setattr(time, "time", lambda: real_time() - 600)

    assert len(list(dynaferry.changes(past.table.name, since="2m"))) == 1
    assert rewind(past, until=None).written == 1
    past.table.holds(item("a", n=1))
