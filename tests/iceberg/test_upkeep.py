"""Which files an Iceberg table has after many commits."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyiceberg.manifest import DataFile, DataFileContent
from pyroaring import BitMap

import dynaferry
from dynaferry.connectors.iceberg import expiry, key_digests, snapshots
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.compaction import to_rewrite
from support.db import bag, item


def records(numbers, n=0):
    return [{"id": f"k{number}", "n": n} for number in numbers]


def sizes(lake):
    """Return the rows of each data file, and of each file of position deletes."""
    found = {DataFileContent.DATA: [], DataFileContent.POSITION_DELETES: []}
    for file in lake.files():
        found[file.content].append(file.record_count)
    return tuple(map(sorted, found.values()))


@pytest.fixture
def pass_days(monkeypatch):
    days = []
    clock = SimpleNamespace(time=lambda: time.time() + sum(days) * 24 * 3600)
    for module in (expiry, snapshots):
        monkeypatch.setattr(module, "time", clock)
    return days.append


def test_a_file_has_one_file_of_position_deletes_until_a_fifth_of_it_is_deleted(lake):
    lake.write(records(range(100)))
    lake.write(records(range(10), n=1))
    assert sizes(lake) == ([10, 100], [10])
    lake.write([], gone=[f"k{n}" for n in range(10, 19)])
    assert sizes(lake) == ([10, 100], [19])
    assert len(lake.select()) == 91

    lake.write([], gone=["k19"])
    assert sizes(lake) == ([10, 80], [])
    summary = lake.table().current_snapshot().summary
    assert (summary["total-records"], summary["total-delete-files"]) == ("90", "0")
    rows = [*records(range(10), n=1), *records(range(20, 100))]
    assert lake.rebuilt() == bag(item(**row) for row in rows)


def test_small_files_are_merged_and_old_metadata_files_are_removed(lake):
    for number in range(12):
        lake.write(records([number]))
        assert len(lake.files()) <= 4

    assert lake.rebuilt() == bag(item(**row) for row in records(range(12)))
    table = lake.table()
    assert len(table.current_snapshot().manifests(table.io)) == 1
    assert len(table.metadata.metadata_log) == 20
    assert lake.on_disk() == lake.named()


def test_expiry_removes_exactly_the_files_that_only_expired_snapshots_name(lake, pass_days):
    def rows_at(snapshot):
        return lake.table().scan(snapshot_id=snapshot).to_arrow().sort_by("id").to_pylist()

    def write(*arguments):
        lake.write(records(*arguments))
        return lake.table().current_snapshot().snapshot_id

    first, tagged, _ = (write(range(20), n) for n in range(3))
    forked = write([0], 3)
    lake.table().manage_snapshots().create_tag(tagged, "tag").commit()
    lake.table().manage_snapshots().create_branch(forked, "side").commit()
    lake.table().append(lake.table().scan(limit=1).to_arrow(), branch="side")
    side = lake.table().refs()["side"].snapshot_id
    write(range(20), 4)
    pass_days(4.9)
    recent = write([1], 5)
    assert lake.table().snapshot_by_id(first)
    before, rows = lake.on_disk(), {id: rows_at(id) for id in (tagged, side, recent)}

    pass_days(0.2)
    write(range(20), 6)

    # The others are the last two claims and the last commit.
    assert len(lake.table().snapshots()) == len(rows) + 3
    assert {id: rows_at(id) for id in rows} == rows
    assert lake.on_disk() == lake.named()
    assert any(path.endswith(".parquet") for path in before - lake.on_disk())

    lake.table().manage_snapshots().remove_tag("tag").remove_branch("side").commit()
    write([2], 7)
    assert not lake.table().snapshot_by_id(tagged)
    assert lake.on_disk() == lake.named()


def test_frequent_commits_keep_a_limited_number_of_snapshots_unless_the_table_sets_an_age(
    lake, pass_days, monkeypatch
):
    def write_hourly(numbers):
        for number in numbers:
            pass_days(1 / 24)
            lake.write(records([number]))
        return len(lake.table().snapshots())

    monkeypatch.setattr(expiry, "_MOST_SNAPSHOTS", 4)
    # Each write is a claim and a commit.
    assert write_hourly(range(5)) <= 4 + 2
    assert lake.on_disk() == lake.named()

    age = {"history.expire.max-snapshot-age-ms": str(24 * 3600 * 1000)}
    lake.table().transaction().set_properties(age).commit_transaction()
    assert write_hourly(range(5, 8)) >= 4 + 6
    assert lake.rebuilt() == bag(item(**row) for row in records(range(8)))


@pytest.mark.parametrize(
    "retention", [{"min_snapshots_to_keep": 4}, {"max_snapshot_age_ms": 30 * 24 * 3600 * 1000}]
)
def test_a_branch_keeps_the_history_that_it_asks_for_with_its_files(lake, pass_days, retention):
    lake.write(records(range(3)))
    first = lake.table().current_snapshot().snapshot_id
    lake.table().manage_snapshots().create_branch(first, "side").commit()
    lake.table().delete(branch="side")
    head = lake.table().refs()["side"].snapshot_id
    lake.table().manage_snapshots().create_branch(head, "side", **retention).commit()
    # The main line's snapshots have the first file too, and expire in several steps.
    for days, numbers in ((0, [5]), (3, [6]), (3, range(7)), (3, [8])):
        pass_days(days)
        lake.write(records(numbers))

    assert len(lake.table().scan(snapshot_id=first).to_arrow()) == 3
    assert len(lake.table().snapshots()) == 3 + 4
    assert lake.on_disk() == lake.named()


def test_a_claim_removes_the_files_of_a_run_that_stopped_before_its_commit(lake, monkeypatch):
    lake.write(records(range(20)))
    commit = CatalogLink.commit

    def stop_after_the_claim(link, table, request):
        if lake.record()["epoch"] == 2:
            raise dynaferry.DynaferryError("The machine is lost.")
        return commit(link, table, request)

    monkeypatch.setattr(CatalogLink, "commit", stop_after_the_claim)
    with pytest.raises(dynaferry.StoppedError):
        lake.write(records([1], n=1))
    monkeypatch.setattr(CatalogLink, "commit", commit)
    assert lake.on_disk() > lake.named()

    lake.write(records([2], n=2), restart=True)
    assert lake.on_disk() == lake.named()


def test_keys_are_read_from_a_file_only_if_its_digests_are_missing_or_cut(
    lake, tmp_path, monkeypatch
):
    def keys_in(table, file, *more, real=key_digests._keys_in):
        read.append(file.record_count)
        return real(table, file, *more)

    read = []
    monkeypatch.setattr(key_digests, "_keys_in", keys_in)
    lake.write(records(range(50)))
    (cached,) = tmp_path.glob("state/iceberg/*/*")
    harms = [Path.touch, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:160])]
    for n, harm in enumerate(harms, 1):
        harm(cached)
        lake.write(records(range(50 - n, 50), n))
        assert read == [50] * (n - 1)

    rows = [*records(range(47)), *records(range(47, 50), n=3)]
    assert lake.rebuilt() == bag(item(**row) for row in rows)
    assert len(list(cached.parent.iterdir())) == 2


def test_merging_keeps_the_files_few_and_rewrites_each_row_only_a_few_times():
    def file_of(rows):
        return DataFile.from_args(
            file_path=str(next(names)), record_count=rows, file_size_in_bytes=rows, partition=()
        )

    names, files, rewritten, most = itertools.count(), {}, 0, 0
    for _ in range(500):
        groups = list(to_rewrite(files, 1000))
        files = {file: BitMap() for file in set(files).difference(*groups)}
        merged = [sum(file.record_count for file in group) for group in groups]
        for file in map(file_of, [*merged, 1000]):
            file.spec_id, files[file] = 0, BitMap()
        rewritten, most = rewritten + sum(merged), max(most, len(files))

    assert most <= 9
    assert rewritten <= 8 * 500 * 1000
