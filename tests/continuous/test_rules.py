"""Rules of a continuous backup that need one exact moment. The simulation checks the others."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

import dynaferry
from dynaferry.aws.storage.base import ExistsError
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import ChangedError, FencedError
from dynaferry.commands.continuous_backup.bases import BaseMaker
from dynaferry.connectors.continuous import upkeep
from dynaferry.connectors.continuous.finding import find_backup
from dynaferry.connectors.continuous.writer import LogWriter
from support.command import eventually
from support.continuous import START, MadeUpBackup, at, caught_up, restored, start_backup
from support.db import bag, item, numbered
from support.migrations import BOTH, until
from support.s3 import s3_error

A1, A2 = item("a", n=1), item("a", n=2)


class StoreWithoutConditions(LocalStore):
    def create(self, path, writer, replace=True, fences=False):
        return super().create(path, writer)


def opened(store=None):
    return find_backup(store or LocalStore(), "backups/", None)


def next_writer(store=None):
    backup = opened(store)
    return LogWriter(backup.log, backup.header, shape=list)


def commit(writer):
    asyncio.run(writer.commit())


@pytest.mark.parametrize("commits_before", [0, 1])
@pytest.mark.parametrize("freed_by", [None, "packing", "retention"])
def test_a_stalled_writer_is_fenced_even_if_its_next_number_is_free_again(
    monkeypatch, commits_before, freed_by
):
    made = MadeUpBackup()
    made.base(A1, ended=10)
    stalled = next_writer()
    for _ in range(commits_before):
        commit(stalled)
        made.spans[-1].last += 1
    made.segment((12, A1, A2), horizon=15)
    made.segment(horizon=20)
    made.base(A2, ended=12)
    made.segment(horizon=30)
    if freed_by == "packing":
        monkeypatch.setattr(upkeep, "_FEWEST_IN_A_PACK", 1)
        upkeep.pack_segments(opened().log, 1, made.spans[-1].last - 1)
    elif freed_by == "retention":
        upkeep.remove_expired(opened(), START + 20)

    with pytest.raises(FencedError):
        commit(stalled)

    assert restored("backups/", at(30)) == [A2]
    assert [row.state for row in dynaferry.ls("backups/")] == ["whole"]


def test_a_store_that_replaces_what_it_was_told_to_keep_is_refused():
    MadeUpBackup()

    with pytest.raises(dynaferry.DynaferryError, match="honours If-None-Match"):
        commit(next_writer(StoreWithoutConditions()))


def test_a_server_with_no_conditional_writes_is_refused_even_for_a_pattern(db, cli, proxy):
    table, bucket = db.create(items=numbered(1), stream=BOTH), db.bucket()

    def refuse_conditions(call):
        return s3_error(call, "NotImplemented", 501) if "if-none-match" in call.headers else None

    proxy.on("PUT", refuse_conditions)

    start_backup(cli, f"{table.name}*", f"s3://{bucket}/").wait(2).says("honours If-None-Match")

    assert "Contents" not in db.client("s3").list_objects_v2(Bucket=bucket)


def test_of_two_writers_in_the_middle_of_one_local_segment_the_later_finds_it_taken():
    path = str(MadeUpBackup().segment_path(2))

    with pytest.raises(ExistsError), LocalStore().create(path, "log", replace=False, fences=True):
        commit(next_writer())


def test_a_base_that_waits_for_its_first_segment_is_not_damaged():
    MadeUpBackup().base(A1, ended=10)

    assert [row.state for row in dynaferry.ls("backups/")] == ["unfinished"]


def test_a_stalled_process_cannot_make_a_base_of_a_backup_that_was_removed_as_abandoned():
    made = MadeUpBackup()
    folder, record = made.base(A1, ended=10), opened().bases[0].record
    Path(opened().base_path(folder.name)).unlink()
    made.base(A1, ended=10)
    made.segment(horizon=20)
    stalled = BaseMaker(job=None, state=None, plan=None, backup=opened(), recorder=None)

    upkeep.remove_abandoned_bases(opened())
    with pytest.raises(ChangedError):
        asyncio.run(stalled._record(record))

    assert not list(folder.rglob("*.gz"))
    assert [row.state for row in dynaferry.ls("backups/")] == ["whole"]


def test_no_change_is_offered_from_a_span_that_retention_has_removed():
    made = MadeUpBackup()
    made.base(A1, ended=10)
    made.segment((12, A1, A2), horizon=20)
    made.new_span(since=90, gap="The stream was switched off")
    made.base(A2, ended=100)
    made.segment(horizon=110)

    upkeep.remove_expired(opened(), START + 100)

    assert [period[:2] for period in opened().logged()] == [(START + 91, START + 110)]


def is_of_the_base(scan):
    return "Segment" in scan.json


def test_a_scan_resumes_and_its_base_takes_the_log_from_when_it_first_began(db, cli, proxy):
    table, state = (
        db.create(items=numbered(8), stream=BOTH),
        Path(os.environ["DYNAFERRY_STATE_DIR"]),
    )
    gate = proxy.gate(
        "Scan", lambda call: is_of_the_base(call) and "ExclusiveStartKey" in call.json
    )
    proxy.on("Scan", lambda call: call.forward(call.json | {"Limit": 2}))
    running = start_backup(cli, table, "backups/", "--segments", 1)
    gate.wait()
    eventually(lambda: any(path.stat().st_size for path in state.rglob("items.*")))
    table.put(*(one | item(one["id"]["S"], n=-1) for one in numbered(8)))
    until(running, lambda status: status.get("read") == 8)
    running.process.send_signal(signal.SIGINT)
    running.wait(130)
    gate.open(drop=True)
    earlier = len(proxy.made("Scan"))

    caught_up(start_backup(cli, table, "backups/", "--segments", 1))

    assert "ExclusiveStartKey" in next(filter(is_of_the_base, proxy.made("Scan")[earlier:])).json
    assert bag(restored("backups/")) == bag(table.items())
