"""`verify` never says "same" wrongly, and a repair loses nothing."""

import resource
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Connection, Format, Job, Read, RefusedError, Shape
from dynaferry.connectors.files.source import FileSource
from dynaferry.connectors.source import Coverage
from dynaferry.engine.encoding.plan import Plan
from support.command import json_lines, read_lines, rows_csv, write
from support.db import item, numbered

REPAIR = Check(repair=True)
DELETE = Check(repair=True, delete_extra=True)
NUMBERS = Shape(types={"n": "N"})


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr("dynaferry.commands.verify.diff_report._SETTLE_SECONDS", 0)


def verify(source, target, **options):
    return dynaferry.verify(str(source), str(target), **options)


def once(proxy, operations, action, when=lambda call: True):
    """Do it just before the first such call reaches the server."""
    actions, lock = [action], threading.Lock()

    def rule(call):
        with lock:
            if call.operation in operations and when(call) and actions:
                actions.pop()()

    proxy.on("*", rule)


def before_the_write(proxy, action):
    once(proxy, ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem"), action)


def after_the_source_scan(proxy, target, action):
    once(proxy, ("Scan",), action, lambda call: call.json["TableName"] == target.name)


@pytest.mark.parametrize(
    ("flag", "check", "reason"),
    [
        ({"partial": True}, DELETE, "only part"),
        ({"files_ignored": 1, "may_miss_records": True}, DELETE, "1 ignored"),
        ({"projected": True}, REPAIR, "erase the others"),
    ],
)
def test_a_source_that_is_not_whole_is_refused(db, monkeypatch, flag, check, reason):
    inspect = FileSource.inspect

    async def flagged(source, end):
        await inspect(source, end)
        source.info = replace(source.info, coverage=Coverage(**flag))

    monkeypatch.setattr(FileSource, "inspect", flagged)
    target = db.create(items=numbered(4))
    with pytest.raises(RefusedError, match=reason):
        verify(rows_csv(3), target, check=check)
    target.holds(*numbered(4))


def test_nothing_is_deleted_once_the_source_turns_out_to_be_partial(db, monkeypatch):
    read = FileSource.read

    async def flagged(source, part, after):
        async for batch in read(source, part, after):
            yield replace(batch, partial=True)

    monkeypatch.setattr(FileSource, "read", flagged)
    target = db.create(items=numbered(4))
    found = verify(rows_csv(3), target, shape=NUMBERS, check=DELETE)
    target.holds(*numbered(4))
    assert not found.ok
    assert "only part" in found.not_deleted


def test_a_source_that_shapes_to_nothing_deletes_nothing(db):
    target = db.create(items=numbered(2))
    nothing = Shape(transform=lambda item: None)
    found = verify(rows_csv(3), target, shape=nothing, check=DELETE, job=Job(max_deletes="100%"))
    target.holds(*numbered(2))
    assert not found.ok


def test_more_than_half_goes_only_with_max_deletes(cli, db):
    items = [item("k0", n=9), *numbered(5)[1:]]
    target = db.create(items=items)
    command = ["verify", rows_csv(2), target, "--type", "n:N", "--repair", "--delete-extra"]
    cli(*command, status=2).says("3 of the 5 items", "--max-deletes 3", "Nothing was written")
    dry = cli(*command, "--dry-run", "--diff", "d.jsonl", "--json", status=1)
    dry.says("would write 1 item and delete 3", "would be refused")
    assert dry.counts("would_repair", "would_delete", "repaired") == (4, 3, 0)
    assert len(read_lines("d.jsonl")) == 4
    target.holds(*items)
    done = cli(*command, "--max-deletes", 3, "--json").says("1 written, 3 deleted")
    assert done.counts("repaired", "deleted") == (4, 3)
    target.holds(*numbered(2))


@pytest.mark.parametrize(("check", "limit"), [(DELETE, 0), (DELETE, "24%"), (REPAIR, 5)])
def test_max_deletes_can_be_stricter_and_needs_delete_extra(db, check, limit):
    target = db.create(items=numbered(4))
    with pytest.raises(RefusedError, match="--max-deletes"):
        verify(rows_csv(3), target, check=check, job=Job(max_deletes=limit))
    target.holds(*numbered(4))


def test_each_table_has_its_own_ttl(db, proxy):
    past = int(time.time()) - 60
    source, target = db.create(items=numbered(3, ttl=past)), db.create(items=[item("x", ttl=past)])
    proxy.expire_by(target, "ttl")
    found = verify(source, target)
    assert (found.missing, found.extra, found.expired) == (3, 0, 1)
    found = verify(target, source)
    assert (found.missing, found.extra, found.expired) == (0, 3, 1)


def test_a_table_is_not_compared_with_itself_under_any_name(db, proxy):
    table = db.create(items=numbered(1))
    with pytest.raises(RefusedError, match="--to-profile"):
        verify(table, table.describe()["TableArn"])
    with pytest.raises(RefusedError, match="one table"):
        verify(table, table, to_connection=Connection(endpoint_url=db.url))


def test_an_ignored_attribute_stays_the_targets_even_if_it_is_written_meanwhile(db, proxy):
    mark = "dynaferry-mark:1"
    source = db.create(items=[item("a", v=1, x="old", migrate=mark), item("b", x=1, migrate=mark)])
    target = db.create(items=[item("a", v=0, gone=1, x="own")])
    before_the_write(proxy, lambda: target.put(item("a", v=0, gone=1, x="newer")))
    assert verify(source, target, check=Check(repair=True, ignore=["x", "migrate"])).ok
    target.holds(item("a", v=1, x="newer"), item("b", x=1))


def test_wide_items_and_every_type_are_repaired(db):
    kinds = {
        "set": {"NS": ["2", "1.5"]},
        "map": {"M": {"a.b": {"L": [{"NULL": True}, {"BOOL": False}]}}},
        "bytes": {"B": "AAE="},
    }
    old, new = ({f"a{n}": value for n in range(400)} for value in (0, 1))
    wanted = [item("all", **new), item("one", **old, v=1), item("kinds", **kinds, v=1)]
    held = [item("all", **old, x=1), item("one", **old), item("kinds", **kinds, v=0)]
    target = db.create(items=[*held, item("extra", **old)])
    assert verify(db.create(items=wanted), target, check=replace(DELETE, ignore=["x"])).ok
    target.holds(item("all", **new, x=1), *wanted[1:])


@pytest.mark.parametrize("held", [[], [item("k0", n=5)], [item("k0", n=0), item("own", n=5)]])
def test_a_repair_never_undoes_a_write_to_the_target(db, proxy, held):
    target = db.create(items=held)
    newer = {**(held or numbered(1))[-1], "n": {"N": "6"}}
    before_the_write(proxy, lambda: target.put(newer))
    found = verify(rows_csv(1), target, shape=NUMBERS, check=DELETE)
    target.holds(*held[:-1], newer)
    assert (found.ok, found.conflicts, found.repaired) == (False, 1, 0)


@pytest.mark.parametrize("now", [[], [item("a", v=2)]])
def test_a_repair_follows_a_change_in_the_source(db, proxy, now):
    source, target = db.create(items=[item("a", v=1)]), db.create()

    def change():
        source.call("DeleteItem", Key=item("a"))
        source.put(*now)

    before_the_write(proxy, change)
    assert verify(source, target, check=REPAIR).ok
    target.holds(*now)


def test_an_item_that_is_added_to_the_source_as_it_is_deleted_is_put_back(db, proxy):
    source, target = db.create(items=numbered(2)), db.create(items=numbered(3))
    before_the_write(proxy, lambda: source.put(*numbered(3)))
    assert verify(source, target, check=DELETE).deleted == 0
    target.holds(*numbered(3))


def test_an_item_that_goes_bad_in_the_source_is_not_deleted(db, proxy):
    source, target = db.create(items=numbered(2)), db.create(items=numbered(3))
    after_the_source_scan(proxy, target, lambda: source.put(item("k2", n="two")))
    found = verify(source, target, shape=NUMBERS, check=DELETE)
    target.holds(*numbered(3))
    assert (found.ok, found.rejected) == (False, 1)


@pytest.mark.parametrize(
    "options", [{"read": Read(index="by_n")}, {"shape": Shape(transform=lambda item: item)}]
)
def test_an_index_or_a_transform_raises_no_false_alarm(db, proxy, options):
    source, target = db.create(items=numbered(1), indexes=["n:N"]), db.create(items=numbered(1))
    after_the_source_scan(
        proxy, target, lambda: [table.put(*numbered(2, v=2)) for table in (source, target)]
    )
    found = verify(source, target, check=REPAIR, **options)
    target.holds(*numbered(2, v=2))
    assert (found.same, found.ok) == (2, True)


def test_what_is_passed_over_is_in_the_json(cli, db, proxy):
    source = db.create(items=[item("old", ttl=int(time.time()) - 60)])
    proxy.expire_by(source, "ttl")
    found = cli("verify", source, db.create(items=numbered(2)), "--one-way", "--quiet", "--json")
    assert found.counts("ignored", "expired") == (2, 1)


def test_a_name_to_drop_that_no_record_has_fails_the_comparison(db, monkeypatch):
    monkeypatch.setattr(Plan, "unmatched", lambda plan, dropped: ["emial"])
    target = db.create(items=numbered(1))
    found = verify(rows_csv(1), target, shape=NUMBERS)
    assert (found.ok, found.unmatched) == (False, ["emial"])
    with pytest.raises(RefusedError, match="emial"):
        verify(rows_csv(2), target, shape=NUMBERS, check=REPAIR)


def large_items(count):
    return json_lines("large.jsonl", [{"id": f"k{n}", "v": "x" * 390_000} for n in range(count)])


def test_large_items_are_read_again_a_few_at_a_time(db, proxy):
    found = verify(large_items(12), db.create())
    assert found.missing == 12
    assert max(len(call.entries["Keys"]) for call in proxy.made("BatchGetItem")) == 3
    assert [bool(d.expected) for d in found.first_differences] == [True] * 3 + [False] * 7


def test_a_full_temporary_folder_is_named(cli, db, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    how = {"env": {"TMPDIR": str(tmp_path)}, "preexec_fn": small_files}
    cli("verify", large_items(12), db.create(), status=2, **how).says(
        f"in {tmp_path}:", "set TMPDIR"
    )


def test_two_jobs_cannot_share_a_diff_file(cli, db, proxy):
    first, second = db.create(), db.create()
    gate = proxy.gate("Scan", lambda call: call.json["TableName"] == first.name)
    running = cli.start("verify", rows_csv(2), first, "--diff", "d.jsonl")
    gate.wait()
    with pytest.raises(RefusedError, match="Another running job"):
        verify("rows.csv", second, check=Check(diff="./d.jsonl"))
    gate.open()
    running.wait(1)
    assert len(read_lines("d.jsonl")) == 2


@pytest.mark.parametrize(
    ("source", "diff"),
    [
        ("in/a.csv", "in/../in/a.csv"),
        ("in/", "in/a.csv"),
        ("in/*.csv", "in/a.csv"),
        ("in/a.csv", "bad.jsonl"),
    ],
)
def test_the_diff_file_is_neither_the_source_nor_the_rejects(db, source, diff):
    write("in/a.csv", "id\na\n")
    options = {"format": Format(overwrite=True), "job": Job(rejects="bad.jsonl")}
    with pytest.raises(RefusedError, match="Choose another name"):
        verify(source, db.create(), check=Check(diff=diff), **options)
    assert Path("in/a.csv").read_text() == "id\na\n"
