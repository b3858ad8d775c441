"""Edits and undos after a stop at an awkward moment."""

import os

import pytest

import dynaferry
from dynaferry import Job, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.commands.copy.steps import Copy
from dynaferry.commands.undo import steps as undo
from dynaferry.connectors.dynamodb import late_writes, sink, transactions
from support.command import write
from support.db import item
from support.proxy import DROP, error


class Killed(BaseException):
    """Passes the handlers that would tidy up."""


@pytest.fixture(autouse=True)
def _no_wait_for_late_writes(monkeypatch):
    monkeypatch.setattr(undo, "LAST_LANDING_SECONDS", 0)
    monkeypatch.setattr(late_writes, "LAST_LANDING_SECONDS", 0)
    monkeypatch.setattr(sink, "_LOCAL_LANDING_SECONDS", 0)


def test_an_edit_that_is_killed_as_it_starts_can_be_resumed(db, proxy, monkeypatch):
    def die(steps):
        raise Killed

    table = db.create(items=[item("a", note="x")])
    options = {
        "shape": Shape(set={"note": "{note}!"}),
        "write": dynaferry.Write(at_least_once=True),
    }
    with monkeypatch.context() as patch:
        patch.setattr(Copy, "claim", die)
        with pytest.raises(Killed):
            dynaferry.update(table.name, **options)

    dynaferry.update(table.name, **options, job=Job(resume=True))

    table.holds(item("a", note="x!"))


def test_an_undo_waits_for_a_late_write_however_old_the_log_is(db, proxy):
    class LandsDuringTheWait(Reporter):
        def note(self, message):
            if "Waiting" in message:
                table.put(item("a", n="1"))
                landed.append(message)

    table, landed = db.create(items=[item("a", n="0")]), []
    proxy.on("UpdateItem", lambda call: DROP if call.number == 1 else None)
    dynaferry.update(table.name, shape=Shape(set={"n": "1"}), job=Job(undo_log="a.undo"))
    table.put(item("a", n="0"))
    # A job that is only trying again adds nothing to its log.
    os.utime("a.undo", (0, 0))

    assert dynaferry.undo("a.undo", reporter=LandsDuringTheWait()).ok

    assert landed
    table.holds(item("a", n="0"))


def test_a_late_copy_of_the_jobs_own_write_is_no_conflict(db, proxy):
    table = db.create(items=[item("a", n="0")])
    proxy.on("UpdateItem", lambda call: DROP if call.number == 2 else None)
    rows = write("a.csv", "id,n\na,1\na,2\na,1\na,3\n")
    # The dropped write lands once the item is back at 1, before the last record's read.
    proxy.on("BatchGetItem", lambda call: table.put(item("a", n="2")) if call.number == 4 else None)
    dynaferry.copy(str(rows), f"ddb://{table.name}", job=Job(undo_log="a.undo"))

    assert dynaferry.undo("a.undo").ok

    table.holds(item("a", n="0"))


def test_a_refused_edit_keeps_its_token_for_as_long_as_a_try_may_land(db, proxy, monkeypatch):
    monkeypatch.setattr(transactions, "LATE_WRITE_SECONDS", 0)
    table = db.create(items=[item("a", note="x")])
    reasons = [{"Code": "ConditionalCheckFailed", "Item": item("a", note="x")}]
    replies = {1: DROP, 2: error("TransactionCanceledException", CancellationReasons=reasons)}
    proxy.on("TransactWriteItems", lambda call: replies.get(call.number))

    dynaferry.update(table.name, shape=Shape(set={"note": "{note}!"}))

    assert len({call.body for call in proxy.made("TransactWriteItems")}) == 1
    table.holds(item("a", note="x!"))
