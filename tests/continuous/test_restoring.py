"""Which base and which changes a restore takes, on backups whose times are made up."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import dynaferry
from dynaferry.aws.storage.local import LocalStore
from dynaferry.connectors.continuous import upkeep
from dynaferry.connectors.continuous.finding import find_backup
from support.command import json_lines, read_items
from support.continuous import START, MadeUpBackup, at, restored
from support.db import bag, item, numbered

A1, A2, A3, B1, B2, C1 = (item(id, n=int(n)) for id, n in ("a1", "a2", "a3", "b1", "b2", "c1"))


@pytest.fixture
def backup():
    """It restores the seconds from 10 to 40, and has a second base that ends at 22."""
    made = MadeUpBackup()
    made.base(A1, B1, ended=10)
    made.segment((12, A1, A2), horizon=5)
    made.segment((22, B1, None), horizon=15)
    made.base(A2, ended=22)
    made.segment((31, None, C1), horizon=25)
    made.segment(horizon=35)
    made.segment((45, A2, A3), horizon=40)
    return made


def holds(second, *items):
    assert bag(restored("backups/", None if second is None else at(second))) == bag(items)


def refusal(second, source="backups/"):
    with pytest.raises(dynaferry.RefusedError) as refused:
        restored(source, None if second is None else at(second))
    return str(refused.value)


def listed():
    return [(row.state, row.since, row.time) for row in dynaferry.ls("backups/")]


def opened():
    return find_backup(LocalStore(), "backups/", None)


@pytest.fixture
def pack(monkeypatch):
    monkeypatch.setattr(upkeep, "_FEWEST_IN_A_PACK", 1)
    return lambda first, last: upkeep.pack_segments(opened().log, first, last)


def test_each_second_gives_the_table_as_it_was_and_no_time_gives_all_of_the_log(backup, pack):
    for _ in range(2):
        holds(11, A1, B1)
        holds(12, A2, B1)
        holds(22, A2)
        holds(40, A2, C1)
        holds(None, A3, C1)
        assert listed() == [("whole", at(10), at(40))]
        pack(1, 4)


def test_a_time_that_is_not_exact_is_refused_with_the_nearest_that_is(backup, cli):
    backup.new_span(since=90, gap="The stream was switched off")
    assert listed() == [("whole", at(10), at(40)), ("gap", at(41), None)]
    backup.base(B2, ended=100)
    backup.segment(horizon=110)
    assert f"its oldest base is later. The nearest that it can is --at {at(10)}." in refusal(9)
    assert (
        f"switched off). The nearest that it can are --at {at(40)} and --at {at(100)}"
        in refusal(41)
    )
    assert f"has not reached that time. The nearest that it can is --at {at(110)}" in refusal(111)
    holds(40, A2, C1)
    holds(100, B2)
    lines = cli("ls", "backups/").says("gap: The stream was switched off").out.splitlines()
    assert lines[2].split() == ["shop", at(41), "to", at(99), "-", "gap", "shop"]


def test_a_base_is_used_only_once_it_has_ended_and_the_log_has_caught_up_with_it():
    made = MadeUpBackup()
    made.base(A3, ended=20)
    made.segment((12, A1, A2), horizon=15)
    assert "cannot restore any time yet" in refusal(None)
    assert listed() == [("unfinished", None, None)]
    made.segment((18, A2, A3), horizon=20)
    assert "its oldest base is later" in refusal(15)
    holds(None, A3)


def test_the_log_is_applied_in_its_own_order_from_the_segment_that_the_base_names():
    made = MadeUpBackup()
    made.base(A1, B1, ended=10)
    # The first is dated before the base's end, and the next two have their times swapped.
    made.segment((9, None, C1), (13, A1, A2), (12, A2, A3), (30, C1, None), horizon=5)
    # A slow shard's change comes after a later one.
    made.segment((14, B1, B2), horizon=20)
    holds(14, A3, B2, C1)


def test_a_change_that_came_after_the_horizon_is_applied_and_reported(backup, cli):
    backup.segment((11, None, B2), horizon=50)
    cli("copy", "backups/", "out.jsonl", "--at", at(11)).says("1 change reached its log after")
    assert bag(read_items("out.jsonl")) == bag([A1, B2])


def test_where_applies_to_the_result_and_a_table_gets_no_delete(backup, db, cli):
    table = db.create(items=[B2])
    result = cli(
        "copy", "backups/", table, "--at", at(12), "--where", "n = 1 AND id = 'a'", "--json"
    )
    assert result.counts("read", "written", "skipped") == (2, 0, 2)
    assert cli("copy", "backups/", table, "--json").counts("written", "deleted") == (2, 0)
    table.holds(A3, B2, C1)


def test_it_is_a_source_wherever_a_backup_is(backup, cli):
    then = "--at", at(12)
    assert cli("query", "backups/", "SELECT sum(n) FROM items", *then).out.split()[-1] == "3"
    assert cli("inspect", "backups/", *then, "--json").json["items"] == 2
    assert len(list(dynaferry.read("backups/", read=dynaferry.Read(at=at(40))))) == 2
    cli("copy", "backups/", "then.parquet", *then)
    cli("verify", "backups/", "then.parquet", *then, "--key", "id")
    cli("copy", "backups/", "plain/", *then)
    assert [row.time[:19] for row in dynaferry.ls("plain/")] == [at(12)[:19]]
    cli("verify", "plain/", "backups/", *then, "--key", "id")


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-3])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-30] ^= 1
    path.write_bytes(content)


def swap(path):
    shutil.copy(MadeUpBackup("other").segment_path(1), path)


@pytest.mark.parametrize("harm", [Path.unlink, cut_off, flip_a_bit, swap])
def test_a_missing_or_damaged_segment_is_named_by_each_restore_that_needs_it(backup, harm):
    harm(backup.segment_path(4))
    assert str(backup.segment_path(4)) in refusal(35)
    holds(15, A2, B1)


def test_ls_offers_no_time_that_needs_a_missing_segment(backup):
    backup.segment_path(4).unlink()
    assert listed() == [("whole", at(10), at(15)), ("damaged", None, None)]


def test_a_damaged_last_segment_is_not_taken_for_the_end_of_the_log(backup):
    cut_off(backup.segment_path(6))
    assert str(backup.segment_path(6)) in refusal(None)
    holds(35, A2, C1)


@pytest.mark.parametrize("shown_by", ["a pack", "a base"])
def test_a_copy_that_lacks_the_end_of_the_log_is_not_taken_for_the_newest_state(
    backup, pack, shown_by
):
    if shown_by == "a pack":
        pack(1, 5)
    else:
        backup.base(A3, C1, ended=45)
    backup.segment_path(6).unlink()

    assert f"{backup.segment_path(6)} is missing" in refusal(None)
    assert listed() == [("whole", at(10), at(35)), ("damaged", None, None)]
    holds(35, A2, C1)


def test_a_damaged_base_gives_way_to_the_one_before_it(backup):
    newer, older = sorted(backup.folder.glob("bases/*/*/data/*"), reverse=True)
    newer.unlink()
    holds(40, A2, C1)
    older.unlink()
    assert f"{older} is in the manifest but is missing" in refusal(40)


def test_a_reader_finds_segments_that_are_packed_while_it_reads(backup, pack):
    segments = opened().log.segments(1, 6)
    numbers = [next(segments).number]
    pack(1, 5)
    assert numbers + [segment.number for segment in segments] == [1, 2, 3, 4, 5, 6]
    assert [path.name for path in backup.folder.glob("log/*")] == [backup.segment_path(6).name]


def test_packs_that_cannot_have_a_key_or_a_time_are_not_read(backup, pack):
    for number in (2, 3, 4):
        pack(number, number)
    log = opened().log
    assert [one.number for one in log.segments(2, 5, partitions=["b"])] == [3, 5]
    assert [one.number for one in log.segments(2, 5, after=START + 22)] == [4, 5]
    cut_off(Path(log.packs[0].file.path))
    assert log.packs[0].file.path in refusal(12)


def test_retention_keeps_the_newest_base_before_the_window_and_all_of_its_log(backup, pack):
    pack(1, 2)
    upkeep.remove_expired(opened(), START + 21)
    holds(12, A2, B1)
    upkeep.remove_expired(opened(), START + 22)
    assert listed() == [("whole", at(22), at(40))]
    holds(40, A2, C1)
    assert len(list(backup.folder.glob("bases/AWSDynamoDB/*"))) == 1
    assert [period[:2] for period in opened().logged()] == [(START + 23, START + 40)]


def test_a_resumed_restore_reads_the_log_as_its_first_run_did(db, cli, proxy):
    made, table = MadeUpBackup(), db.create()
    made.base(*numbered(1500), ended=10)
    made.segment((11, None, item("z")), horizon=20)
    gate = proxy.gate("BatchWriteItem", lambda call: b'"z"' in call.body)
    running = cli.start("copy", "backups/", table, "--verify")
    gate.wait()
    running.kill()
    gate.open(drop=True)
    made.segment((21, item("k0", n=0), None), (21, None, A1), horizon=30)
    made.base(A1, item("z"), *numbered(1500)[1:], ended=21)
    assert cli("copy", "backups/", table, "--verify", "--resume", "--json").json["read"] == 1501
    table.holds(*numbered(1500), item("z"))


def test_a_folder_that_holds_other_backups_too_must_be_told_apart(backup):
    dynaferry.copy(json_lines("x.jsonl", [{"Item": B2}]), "backups/")
    assert "Name the folder of the kind that you want" in refusal(None)
    assert restored("backups/AWSDynamoDB/") == [B2]
    assert len(restored("backups/continuous/shop/")) == 2


def test_a_segment_is_gzipped_lines_of_an_incremental_export_after_its_header(backup):
    header, change = map(
        json.loads, gzip.decompress(backup.segment_path(2).read_bytes()).splitlines()
    )
    assert header["version"] == 1
    assert change.pop("Metadata")["WriteTimestampMicros"] == {"N": f"{START + 12}000000"}
    assert change == {"Keys": item("a"), "NewImage": A2, "OldImage": A1}


def test_keep_removes_no_base(backup, cli):
    cli("copy", "base.jsonl", f"{backup.folder}/bases/", "--keep", 1)

    assert listed() == [("whole", at(10), at(40))]


def test_a_misspelt_table_or_a_future_time_is_named_as_the_fault(backup, cli):
    cli("copy", "backups/", "*.jsonl", "--table", "shpo*", status=2).says("It has those of shop")
    cli("changes", "backups/", "--since", "2999-01-01", status=2).says("is in the future")


def test_a_masked_backup_is_not_written_over_the_real_values(db, cli):
    table = db.create(items=[item("a", email="a@example.com")])
    cli("copy", table, "masked/", "--mask", "email")

    cli("copy", "masked/", table, status=2).says("real values with their masks")
    cli("verify", "masked/", table, "--repair", status=2).says("real values with their masks")

    table.holds(item("a", email="a@example.com"))
    cli("copy", "masked/", db.create())
