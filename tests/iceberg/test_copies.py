"""`copy` and `verify` with an Iceberg table: what replaces its rows, and which exports it takes."""

import shutil
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Follow, Format, Job, Read, RefusedError, Shape, StoppedError, Write
from dynaferry.commands.sync.follow import ContinuousCopy
from dynaferry.connectors.iceberg.writer import Writer
from support.command import json_lines, read_lines, write
from support.db import bag, item, numbered
from support.exports import ExportService, change, write_export

CREATE = Write(create=True, key="id")
OVERWRITE = Format(overwrite=True)


def published(lake):
    """Count the snapshots that have changed rows."""
    summaries = (snapshot.summary for snapshot in lake.table().snapshots())
    return sum(bool(one["added-files-size"] or one["removed-files-size"]) for one in summaries)


@pytest.mark.parametrize("lake", ["glue"], indirect=True)
def test_a_nightly_copy_leaves_the_tables_items_and_loads_back(lake, db, cli):
    source = db.create(items=numbered(30))
    command = "copy", source, lake, "--create", "--location", lake.location, "--verify"
    cli(*command).says("Created", "30 same")
    source.call("DeleteItem", Key=item("k1"))
    source.put(item("k2", n="changed"))
    cli("verify", source, lake, status=1).says("1 different", "1 extra")
    cli(*command, "--max-deletes", "0", status=3).says("would delete 1 of the 30 rows")
    cli(*command, "--resume").says("Removed 1 row", "29 same")

    assert (len(lake.select()), published(lake)) == (29, 2)
    again = db.absent()
    cli("copy", lake, again, "--create")
    assert bag(again.items()) == bag(source.items())


def test_a_whole_table_replaces_only_rows_that_came_from_it(lake, db):
    source, other = db.create(items=numbered(5)), db.create(items=numbered(2))
    dynaferry.copy(str(source), lake.url, write=CREATE)

    def is_refused(table, **options):
        with pytest.raises(RefusedError, match="give --overwrite"):
            dynaferry.copy(str(table), lake.url, **options)

    is_refused(other)
    is_refused(source, where="id = 'k1'")
    dynaferry.copy(str(source), lake.url)
    lake.table().delete("id = 'k1'")
    is_refused(source)
    dynaferry.copy(str(source), lake.url, format=OVERWRITE)
    # Part of a table, or a file, is written over the rows by key.
    dynaferry.copy(str(source), lake.url, limit=1)
    dynaferry.copy([{"id": "new"}], lake.url)
    assert lake.items() == bag([*numbered(5), item("new")])
    is_refused(source)
    dynaferry.copy([{"id": "only"}], lake.url, format=OVERWRITE)
    assert lake.items() == bag([item("only")])


def test_the_last_record_of_a_key_wins_and_most_rows_are_not_deleted_unasked(lake):
    dynaferry.copy([{"id": f"k{n % 10}", "n": n} for n in range(2500)], lake.url, write=CREATE)
    assert lake.items() == bag(item(f"k{n % 10}", n=n) for n in range(2490, 2500))
    rows = write("rows.csv", "id,gone\n" + "".join(f"k{n},yes\n" for n in range(6)))
    with pytest.raises(StoppedError, match=r"delete 6 of the 10 rows.*more than half"):
        dynaferry.copy(rows, lake.url, delete_where="gone = 'yes'")
    assert len(lake.select()) == 10
    dynaferry.copy(rows, lake.url, delete_where="gone = 'yes'", job=Job(max_deletes=6, resume=True))
    assert len(lake.select()) == 4


def test_a_table_of_some_items_or_of_none_yet_deletes_nothing_elsewhere(lake, db, monkeypatch):
    source = db.create(items=numbered(5))
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "commit", lambda *_: 1 / 0)
        with pytest.raises(StoppedError):
            dynaferry.copy(str(source), lake.url, write=CREATE, where="id <> 'k1'")
    with pytest.raises(RefusedError, match="has not published its scan"):
        lake.items()
    dynaferry.copy(str(source), lake.url, where="id <> 'k1'", job=Job(resume=True))
    with pytest.raises(RefusedError, match="only part of a table"):
        dynaferry.verify(lake.url, str(source), check=Check(repair=True, delete_extra=True))


def apply_exports(lake, source="exports/", **options):
    return dynaferry.copy(source, lake.url, write=CREATE, **options)


def put(id, n):
    return change(item(id), item(id, n=n))


def test_each_export_is_one_commit_and_is_applied_once(lake, tmp_path):
    write_export("exports", numbered(4), 100)
    write_export("exports", [put("k0", 10), change(item("k1"))], 200, since=100)
    assert (apply_exports(lake).read, published(lake)) == (6, 2)
    assert (apply_exports(lake).read, published(lake)) == (0, 2)

    shutil.move("exports", "old")
    shutil.rmtree(tmp_path / "state")
    write_export("exports", [put("k0", 11)], 300, since=200)
    write_export("exports", [put("k1", 12)], 400, since=300)
    assert (apply_exports(lake).read, published(lake)) == (2, 4)
    # A late retry of the first command reverts nothing.
    assert apply_exports(lake, "old/").read == 0
    expected = [item("k0", n=11), item("k1", n=12), *numbered(4)[2:]]
    assert lake.items() == bag(expected)
    assert "1970-01-01T00:06:40Z" in lake.table().current_snapshot().summary["dynaferry.position"]

    with pytest.raises(RefusedError, match="back to that time, give --overwrite"):
        apply_exports(lake, "old/", read=Read(at="1970-01-01T00:02:00Z"))
    with pytest.raises(RefusedError, match="with these options"):
        apply_exports(lake, set={"added": "x"})
    write_export("exports", [put("k0", 13)], 600, since=500)
    with pytest.raises(RefusedError, match="go on from there only to"):
        apply_exports(lake)
    write_export("exports", numbered(2), 500)
    apply_exports(lake)
    assert lake.items() == bag([item("k0", n=13), numbered(2)[1]])


def test_changes_with_no_base_are_refused_before_a_table_is_made(lake):
    write_export("exports", [put("k0", 1)], 200, since=100)
    with pytest.raises(RefusedError, match="Put a full export in that folder"):
        apply_exports(lake)
    assert not Path("lake").exists()


@pytest.mark.parametrize("landed", [0, 1, 2])
def test_a_stopped_chain_keeps_its_counts_and_rejects_and_takes_newer_exports(
    lake, monkeypatch, landed
):
    write_export("exports", [*numbered(3), item("bad", n="x")], 100)
    write_export("exports", [put("k0", 10)], 200, since=100)
    options = {"shape": Shape(types={"n": "N"}), "job": Job(resume=True, job_id="night")}
    commit, calls = Writer.commit, iter(range(1, 9))

    async def stopping(*arguments):
        result = await commit(*arguments) if landed else None
        if next(calls) >= landed:
            raise dynaferry.DynaferryError("The machine is lost.")
        return result

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "commit", stopping)
        with pytest.raises(StoppedError, match="machine is lost"):
            apply_exports(lake, **options)
    write_export("exports", [put("k1", 11)], 300, since=200)

    for _ in ("resumed", "retried"):
        summary = apply_exports(lake, **options)
        assert (summary.read, summary.written, len(read_lines(summary.rejects_file))) == (6, 5, 1)
    assert lake.items() == bag([item("k0", n=10), item("k1", n=11), numbered(3)[2]])
    assert published(lake) == 3


def test_a_copy_through_an_export_is_the_base_for_incremental_ones(lake, db, proxy):
    source, bucket = ExportService(proxy, db).table(items=numbered(3)), db.bucket()
    read = Read(via_export=f"s3://{bucket}/full")
    dynaferry.copy(str(source), lake.url, write=CREATE, read=read)
    assert lake.items() == bag(numbered(3))
    assert lake.record()["exported"]["table_id"] == source.describe()["TableId"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("copy", "in.jsonl", "iceberg://sql/shop"), "Write iceberg://CATALOG/NAMESPACE.TABLE"),
        (("copy", "in.jsonl", "iceberg://other/a.b"), "PYICEBERG_CATALOG__OTHER__URI"),
        (("copy", "in.jsonl", "iceberg://sql/a.b"), "To make it, give --create"),
        (("copy", "in.jsonl", "iceberg://sql/a.b", "--create"), "Give --key"),
        (("copy", "iceberg://sql/a.b", "out.jsonl"), "does not exist"),
        (("copy", "{}", "{}"), "both source and target"),
        (("copy", "in.jsonl", "{}", "--key", "n"), "exists with the key id (S)"),
        (("copy", "in.jsonl", "{}", "--create", "--location", "else"), "its files are in"),
        (("copy", "in.jsonl", "iceberg://sql/a.b", "--create", "--location", "a#b"), "ends at #"),
        (("copy", "in.jsonl", "{}", "--mode", "merge"), "--mode does not apply"),
        (("verify", "in.jsonl", "{}", "--repair"), "does not write to an Iceberg table"),
        (("sync", "shop", "{}", "--verify"), "does not apply to a sync into an Iceberg table"),
        (("sync", "shop", "other", "--commit-every", "5"), "applies only to an Iceberg table"),
    ],
)
def test_a_wrong_command_is_refused_with_what_to_do(lake, cli, arguments, phrase):
    json_lines("in.jsonl", numbered(2))
    if "{}" in arguments:
        dynaferry.copy("in.jsonl", lake.url, write=CREATE)
    cli(*(word.format(lake) for word in arguments), status=2).says(phrase)


def test_masks_neither_reach_the_real_table_nor_are_forgotten(lake, db, monkeypatch):
    monkeypatch.setenv("DYNAFERRY_MASK_KEY", "k" * 32)
    source = db.create(items=numbered(3, email="a@example.com"), stream="NEW_AND_OLD_IMAGES")
    dynaferry.copy(str(source), lake.url, write=CREATE, mask=["email"])
    with pytest.raises(RefusedError, match="replace real values with their masks"):
        dynaferry.verify(lake.url, str(source), check=Check(repair=True))
    with pytest.raises(RefusedError, match="Give the same --mask"):
        dynaferry.copy(str(source), lake.url, limit=1)

    with monkeypatch.context() as patch:
        patch.setattr(ContinuousCopy, "run", lambda *_, **__: 1 / 0)
        with pytest.raises(StoppedError):
            dynaferry.sync(str(source), lake.url, mask=["email"])
    with pytest.raises(RefusedError, match="give --overwrite"):
        dynaferry.sync(str(source), lake.url, job=Job(restart=True), follow=Follow(cutover=True))


def test_rows_that_lack_attributes_keep_the_table_from_repairing_another(lake, db):
    source = db.create(items=numbered(3))
    dynaferry.copy(str(source), lake.url, write=CREATE)
    dynaferry.copy(str(source), lake.url, select=["id"], limit=2)
    with pytest.raises(RefusedError, match="erase the others"):
        dynaferry.verify(lake.url, str(source), check=Check(repair=True))


def test_an_older_copy_of_the_table_does_not_replace_a_newer(lake, db):
    source = db.create(items=numbered(2))
    dynaferry.copy(str(source), "backup/")
    source.put(item("new"))
    dynaferry.copy(str(source), lake.url, write=CREATE)
    with pytest.raises(RefusedError, match="back to that time, give --overwrite"):
        dynaferry.copy("backup/", lake.url)
    dynaferry.copy("backup/", lake.url, format=OVERWRITE)
    assert lake.items() == bag(numbered(2))


def test_exports_go_on_only_over_the_rows_that_they_left(lake):
    write_export("exports", [*numbered(3, email="a"), item("bad", n="x")], 100)
    write_export("exports", [change(item("k0"), item("k0", n=5, email="b"))], 200, since=100)
    shape = Shape(types={"n": "N"}, drop=["email"])
    first = apply_exports(lake, shape=shape, verify=True)
    assert (first.rejected, first.comparison.same, first.comparison.collisions) == (1, 3, 0)

    # A change need not have the attributes that the options name.
    write_export("exports", [change(item("k1")), change(item("bad"))], 300, since=200)
    assert apply_exports(lake, shape=shape).ok
    with pytest.raises(RefusedError, match="Fix them in that table"):
        apply_exports(lake, first.rejects_file, shape=shape)
    lake.table().delete()
    with pytest.raises(RefusedError, match="another engine has changed them"):
        apply_exports(lake, shape=shape)
    apply_exports(lake, shape=shape, format=OVERWRITE)
    assert lake.items() == bag([item("k0", n=5), item("k2", n=2)])


def test_exports_are_not_followed_by_a_key_or_a_condition_that_would_miss_deletes(lake):
    write_export("pairs", [item("a", at=1)], 100)
    write_export("pairs", [change(item("a", at=2), item("a", at=2))], 200, since=100)
    with pytest.raises(RefusedError, match="does not determine the source's 'at'"):
        apply_exports(lake, "pairs/")
    write_export("exports", numbered(2), 100)
    write_export("exports", [change(item("k0"))], 200, since=100, view="NEW_IMAGE")
    with pytest.raises(RefusedError, match="has no old images"):
        apply_exports(lake, where="n < 5")


def test_a_file_that_repeats_a_key_is_verified_by_its_last_record(lake):
    rows = write("rows.csv", "id,n\na,1\nb,1\na,2\n")
    assert dynaferry.copy(rows, lake.url, write=CREATE, verify=True).ok
