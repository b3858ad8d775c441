"""What a commit does if its reply is lost, or if another run or engine gets in before it."""

import json
from functools import partial

import pytest
from pyiceberg.exceptions import CommitStateUnknownException
from pyiceberg.types import StringType
from sqlalchemy.exc import OperationalError

import dynaferry
from dynaferry import Connection, RefusedError, StoppedError
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.records import POSITION, RECORD
from dynaferry.connectors.iceberg.writer import Writer
from support.command import json_lines
from support.db import bag, item

FIRST = {f"k{n:02}": n for n in range(20)}


@pytest.fixture
def lake(lake):
    lake.write({"id": id, "n": n} for id, n in FIRST.items())
    return lake


def shows(lake, **changed):
    """Check that the rows are the first ones with these changes."""
    assert lake.rebuilt() == bag(item(id, n=n) for id, n in (FIRST | changed).items())


def at_publication(monkeypatch, *actions):
    """Put each action in place of one attempt that follows a claim. It is given what would send."""
    commit, waiting = CatalogLink.commit, list(actions)

    def intercepted(link, table, request):
        (properties,) = (one.updates for one in request.updates if one.action == "set-properties")
        send = partial(commit, link, table, request)
        is_claim = json.loads(properties[RECORD])["counter"] == 1
        return send() if is_claim or not waiting else waiting.pop(0)(send)

    monkeypatch.setattr(CatalogLink, "commit", intercepted)


def before_publication(monkeypatch, action):
    def act_first(send):
        action()
        return send()

    at_publication(monkeypatch, act_first)


@pytest.mark.parametrize("lands", ["at once", "late", "never"])
def test_a_commit_with_no_reply_applies_once_and_leaves_only_live_files(lake, monkeypatch, lands):
    delayed = []

    def lose_the_reply(send):
        send() if lands == "at once" else delayed.append(send)
        raise CommitStateUnknownException("The reply is lost.")

    def follow_the_late_one(send):
        delayed[0]()
        return send()

    at_publication(monkeypatch, lose_the_reply, *[follow_the_late_one] * (lands == "late"))
    summary = lake.write([{"id": "k01", "n": -1}, {"id": "new", "n": -2}])

    shows(lake, k01=-1, new=-2)
    assert summary.written == lake.position()["checkpoint"]["counts"]["written"] == 2
    assert len(lake.table().snapshots()) == 4
    assert lake.on_disk() == lake.named()


@pytest.mark.parametrize("only_claims", [False, True])
def test_a_run_that_is_paused_before_its_commit_is_fenced(lake, monkeypatch, only_claims):
    async def stop(*arguments):
        raise dynaferry.DynaferryError("The machine is lost.")

    def run_another():
        write = partial(lake.write, [{"id": "k01", "n": 100}], state="other", restart=True)
        if not only_claims:
            return write()
        monkeypatch.setattr(Writer, "commit", stop)
        with pytest.raises(StoppedError, match="machine is lost"):
            write()

    before_publication(monkeypatch, run_another)
    with pytest.raises(StoppedError, match="Another run has taken over"):
        lake.write([{"id": "k01", "n": -1}])

    shows(lake, k01=1 if only_claims else 100)
    assert lake.record()["epoch"] == 3
    # The claim has removed what the paused run had written.
    assert lake.on_disk() == lake.named()


def test_rows_are_found_again_after_another_engines_compaction(lake, monkeypatch):
    lake.write([{"id": "k02", "n": -2}])
    compacted = {file.file_path for file in lake.files()}
    before_publication(monkeypatch, lake.compact)
    lake.write([{"id": "k01", "n": -1}])

    shows(lake, k01=-1, k02=-2)
    assert compacted.isdisjoint(file.file_path for file in lake.files())
    assert lake.on_disk() == lake.named()


def test_a_column_that_another_engine_adds_meanwhile_keeps_its_id(lake, monkeypatch):
    def add_column():
        with lake.table().update_schema() as update:
            update.add_column("theirs", StringType())

    before_publication(monkeypatch, add_column)
    lake.write([{"id": "k01", "ours": True}])

    assert lake.select("SELECT ours, theirs, n FROM {} WHERE id = 'k01'") == [
        {"ours": True, "theirs": None, "n": None}
    ]
    assert lake.on_disk() == lake.named()


def test_a_rollback_stops_the_run_and_every_later_one_but_a_restart(lake, monkeypatch):
    lake.write([{"id": "k02", "n": -2}])
    before_publication(monkeypatch, partial(lake.roll_back, 2))
    with pytest.raises(StoppedError, match="has been rolled back"):
        lake.write([{"id": "k01", "n": -1}])
    shows(lake)

    with pytest.raises(RefusedError, match=r"rolled back.*--restart"):
        lake.write([{"id": "k03", "n": -3}])
    lake.write([{"id": "k03", "n": -3}], restart=True)
    shows(lake, k03=-3)


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_dropped_table_stops_the_run(lake, monkeypatch, is_made_again):
    def drop():
        lake.catalog.drop_table(lake.identifier)
        if is_made_again:
            lake.write([{"id": "theirs"}], state="other")

    before_publication(monkeypatch, drop)
    with pytest.raises(StoppedError, match="has been dropped"):
        lake.write([{"id": "k01", "n": -1}])

    assert lake.catalog.table_exists(lake.identifier) == is_made_again
    assert not is_made_again or lake.rebuilt() == bag([item("theirs")])


def test_a_catalog_is_waited_for_until_retry_for_is_over(lake, monkeypatch):
    def fail(send):
        raise OperationalError("UPDATE", None, Exception("The server is down."))

    at_publication(monkeypatch, *[fail] * 3)
    name = json_lines("one.jsonl", [{"id": "k02", "n": -2}])
    with pytest.raises(StoppedError, match="server is down"):
        dynaferry.copy(name, lake.url, connection=Connection(retry_for=0))
    shows(lake)
    lake.write([{"id": "k01", "n": -1}], restart=True)
    shows(lake, k01=-1)


def test_the_summary_has_the_epoch_and_the_counts_of_the_properties(lake):
    summary = lake.table().current_snapshot().summary
    assert int(summary["dynaferry.epoch"]) == lake.record()["epoch"] == 1
    assert json.loads(summary[POSITION])["counts"] == lake.position()["checkpoint"]["counts"]
