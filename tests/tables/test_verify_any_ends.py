"""`verify` with a backup or files as its target."""

import gzip
import shlex
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Connection, Format, Job, Pace, Read, RefusedError, Shape
from dynaferry.commands.verify import matcher
from support.command import json_lines, read_lines, rows_csv, write
from support.db import item, numbered
from support.exports import change, write_export
from support.generators import ALL_TYPES

BY_ID = Check(key="id")


def verify(source, target, **options):
    return dynaferry.verify(str(source), str(target), **options)


def counts(found):
    return found.same, found.different, found.missing, found.extra


def dump(name, *items):
    return json_lines(name, [{"Item": one} for one in items])


def backup(table, name):
    dynaferry.copy(str(table), name)
    return name


@pytest.mark.parametrize("name", ["a.jsonl", "a.json.gz", "a.ion", "a.parquet", "a/"])
def test_a_table_is_the_same_as_its_own_copy_until_it_changes(db, name):
    table = db.create(
        "id:S", "n:N", items=[*numbered(3), item("all", n=9) | {"v": {"M": ALL_TYPES}}]
    )
    found = verify(table, backup(table, name))
    assert (found.ok, found.same) == (True, 4)
    table.put(item("k1", n=1, v="new"))
    found = verify(backup(table, "later/"), name)
    assert (found.ok, counts(found)) == (False, (3, 1, 0, 0))


@pytest.mark.parametrize("workers", [1, 2])
def test_two_backups_give_the_report_of_two_tables(cli, db, workers):
    old = db.create(items=[item("same"), item("changed", v=1), item("lost")])
    new = db.create(items=[item("same"), item("changed", v=2), item("own", w="x")])
    ends = backup(old, "old/"), backup(new, "new/")
    result = cli("verify", *ends, "--workers", workers, "--diff", "d.jsonl", "--json", status=1)
    result.says('v: {"N": "1"} in the source, {"N": "2"} in the target')
    assert result.counts("same", "different", "missing", "extra") == (1, 1, 1, 1)
    assert {d["kind"]: (d["expected"], d["actual"]) for d in read_lines("d.jsonl")} == {
        "different": (item("changed", v=1), item("changed", v=2)),
        "missing": (item("lost"), None),
        "extra": (None, item("own", w="x")),
    }
    found = verify(*ends, check=Check(one_way=True, ignore=["v"]))
    assert (counts(found), found.ignored) == ((2, 0, 1, 0), 1)


def test_a_chain_of_exports_counts_as_its_final_state():
    write_export("chain", numbered(3), at=1000)
    changes = [change(item("k0")), change(item("k1"), item("k1", n=7))]
    write_export("chain", changes, at=2000, since=1000)
    final = dump("final.jsonl", item("k1", n=7), item("k2", n=2))
    for ends in (("chain/", final), (final, "chain/")):
        found = verify(*ends, check=BY_ID)
        assert (found.ok, found.same) == (True, 2)


def test_the_key_is_the_targets_or_the_given_one_or_the_sources(db):
    table = db.create(items=numbered(2))
    kept, rows = backup(table, "kept/"), dump("a.jsonl", *numbered(2))
    with pytest.raises(RefusedError, match="Give --key"):
        verify(rows, dump("b.jsonl", *numbered(2)))
    with pytest.raises(RefusedError, match="Give it as n:N"):
        verify(rows, "b.jsonl", check=Check(key="n:S"))
    for target in (table, kept):
        assert verify(rows, target, check=Check(key="id:S")).ok
        for wrong in (Check(key="n"), Check(key="id:N"), Check(key="id", sort_key="n")):
            with pytest.raises(RefusedError, match=r"has the key id \(S\)"):
                verify(rows, target, check=wrong)
    (missing,) = verify(kept, dump("c.jsonl", *numbered(1)), check=Check(key="n")).first_differences
    assert missing.key == {"n": {"N": "1"}}

    renamed = json_lines("renamed.jsonl", [{"pk": f"k{n}", "n": n} for n in range(2)])
    assert verify(kept, renamed, shape=Shape(rename={"id": "pk"})).ok
    with pytest.raises(RefusedError, match="has no 'id' to match"):
        verify(kept, renamed)
    built = Shape(set={"pk": "{id}"}, drop=["id"])
    with pytest.raises(RefusedError, match="once it is shaped"):
        verify(kept, renamed, shape=built)
    assert verify(kept, renamed, shape=built, check=Check(key="pk")).ok


def test_backups_with_different_keys_cannot_hide_an_item(db):
    wide = db.create("id:S", "n:N", items=[item("a", n=1), item("a", n=2)])
    narrow = db.create(items=[item("a", n=2)])
    ends = backup(wide, "wide/"), backup(narrow, "narrow/")
    found = verify(*ends)
    assert (found.ok, found.collisions) == (False, 1)
    assert counts(verify(*reversed(ends))) == (1, 0, 0, 1)


@pytest.mark.parametrize("in_memory", [60, 10**6])
def test_a_repeated_key_at_either_end_fails_the_comparison(monkeypatch, in_memory):
    monkeypatch.setattr(matcher, "_IN_MEMORY_BYTES", in_memory)
    once = dump("once.jsonl", *numbered(20))
    twice = dump("twice.jsonl", item("k3", n=99), *numbered(20))
    found = verify(twice, once, check=BY_ID)
    assert (found.ok, found.collisions, found.target_collisions) == (False, 1, 0)
    found = verify(once, twice, check=BY_ID)
    assert (found.ok, found.collisions, found.target_collisions) == (False, 0, 1)
    assert counts(verify(once, twice, check=Check(key="id", sort_key="n"))) == (20, 0, 0, 1)


def test_what_cannot_be_compared_in_the_target_is_counted(cli):
    write("b/1.jsonl", '{"id": "a"}\n{"id": "a"}\n{"id": \n{"name": "no key"}\n')
    write("b/notes.txt", "not data")
    source = write("a.jsonl", '{"id": "a"}\n')
    result = cli("verify", source, "b/", "--key", "id", "--one-way", "--json", status=1)
    result.says("2 target records could not be compared", "b/1.jsonl, line 3", "is not unique")
    assert result.counts("target_rejected", "target_collisions", "files_passed_over") == (2, 1, 1)
    with pytest.raises(RefusedError, match="--max-rejects"):
        verify(source, "b/", check=BY_ID, job=Job(max_rejects=1))


def test_a_target_that_is_cut_short_or_changes_is_refused(cli, db, proxy):
    table = db.create(items=numbered(3))
    target = dump("a.jsonl", *numbered(3))
    write("cut.jsonl.gz", gzip.compress(Path(target).read_bytes())[:-8])
    with pytest.raises(RefusedError, match=r"cut\.jsonl\.gz"):
        verify(table, "cut.jsonl.gz")
    gate = proxy.gate("Scan", lambda call: "Segment" in call.json)
    running = cli.start("verify", table, target)
    gate.wait()
    dump(target, *numbered(2))
    gate.open()
    running.wait(2).says("a.jsonl was changed")


def test_a_partial_backup_and_two_empty_ends_are_pointed_out(cli, db):
    table = db.create(items=numbered(3))
    dynaferry.copy(str(table), "part/", shape=Shape(where="n > 0", drop=["n"]))
    cli("verify", backup(table, "whole/"), "part/", status=1).says(
        "part/ holds only some of a table's items", "only some of each item's attributes"
    )
    empty = db.create()
    cli("verify", empty, backup(empty, "empty/")).says("Neither side has any items")


def test_one_end_is_not_compared_with_itself_under_any_name(db):
    kept = backup(db.create(items=numbered(2)), "kept/")
    (summary,) = Path(kept).rglob("manifest-summary.json")
    file = dump("data/a.jsonl", *numbered(2))
    Path("link.jsonl").symlink_to(file)
    for ends in (
        (kept, summary),
        (summary.parent.absolute(), "./kept"),
        (file, "link.jsonl"),
        ("data/", "data/*.jsonl"),
    ):
        with pytest.raises(RefusedError, match="with itself"):
            verify(*ends, check=BY_ID)
    with pytest.raises(RefusedError, match="but not both"):
        verify("-", "-", check=BY_ID)
    assert verify(kept, shutil.copytree(kept, "twin/")).same == 2


def test_standard_input_can_be_the_target(cli):
    result = cli("verify", rows_csv(1), "-", "--key", "id", "--json", stdin=b"id,n\nk0,0\n")
    assert result.counts("same") == (1,)


def test_no_output_replaces_the_target(db):
    source, file = dump("a.jsonl", item("a")), dump("b/1.jsonl", item("b"))
    (summary,) = Path(backup(db.create(items=[item("b")]), "kept/")).rglob("manifest-summary.json")
    data = str(next(Path("kept").rglob("*.gz")))
    overwrite = Format(overwrite=True)
    for target, path in ((file, file), ("b/", file), ("b/*.jsonl", file), (summary, data)):
        before = Path(path).read_bytes()
        with pytest.raises(RefusedError, match="--diff"):
            verify(source, target, check=Check(key="id", diff=path), format=overwrite)
        with pytest.raises(RefusedError, match="--rejects"):
            verify(source, target, check=BY_ID, job=Job(rejects=path), format=overwrite)
        assert Path(path).read_bytes() == before


def test_two_csv_files_compare_as_text_unless_a_type_is_given():
    ends = write("a.csv", "id,price\n1,1.50\n"), write("b.csv", "price,id\n1.5,1\n")
    assert verify(*ends, check=BY_ID).different == 1
    assert verify(*ends, check=BY_ID, shape=Shape(types={"price": "N"})).ok
    with pytest.raises(RefusedError, match="--infer does not look"):
        verify(*ends, check=BY_ID, shape=Shape(infer=True))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_table_matches_its_own_sheet_with_the_types_that_are_advised(cli, db, name):
    values = {"on": {"BOOL": True}, "tags": {"SS": ["b", "a"]}, "m": {"M": {"x": {"N": "1"}}}}
    table = db.create("n:N", items=numbered(2, price={"N": "1.5"}, **values))
    cli("copy", table, name)
    refusal = cli("verify", table, name, status=2).says("does not keep types")
    flags = shlex.split(refusal.err.partition("Give")[2].partition("to convert")[0])
    assert cli("verify", table, name, *flags, "--json").counts("same") == (2,)


def test_a_csv_file_matches_the_backup_of_the_table_that_it_was_loaded_into(db):
    table = db.create("id:N", indexes=["rank:N"])
    rows = write("a.csv", "Report\n\nid,rank\n1,5\n")
    dynaferry.copy(rows, str(table))
    assert verify(rows, backup(table, "kept/")).ok


def test_a_format_option_does_not_misread_the_other_end():
    legacy = write("a.csv", "id;name\n1;Zoë\n".encode("latin-1"))
    modern = write("b.jsonl", '{"id": "1", "name": "Zoë"}\n')
    latin = Format(encoding="latin-1", from_format="csv")
    assert verify(legacy, modern, check=BY_ID, format=latin).ok
    assert verify(legacy, shutil.copy(legacy, "c.csv"), check=BY_ID, format=latin).ok
    bare = write("bare.csv", "1,Zoë\n")
    assert verify(modern, bare, check=BY_ID, format=Format(columns=["id", "name"])).ok
    with pytest.raises(RefusedError, match="--sheet does not apply"):
        verify(modern, rows_csv(1), check=BY_ID, format=Format(sheet="one"))


def test_a_database_is_compared_with_a_file_as_the_source(db):
    with closing(sqlite3.connect("a.db")) as database:
        database.executescript("CREATE TABLE t (id, n); INSERT INTO t VALUES ('k0', 0);")
    kept = backup(db.create(items=numbered(1)), "kept/")
    assert verify("sqlite:///a.db", kept, read=Read(table="t")).ok


def test_a_live_source_is_read_again_and_only_it_lets_items_expire(cli, db, proxy):
    past = int(time.time()) - 60
    table = db.create(items=[item("lingering", ttl=past), item("late", v=1)])
    proxy.expire_by(table, "ttl")
    file = dump("a.jsonl", item("deleted", ttl=past), item("late", v=2))
    found = verify(backup(table, "kept/"), file)
    assert (counts(found), found.expired) == ((0, 1, 1, 1), 0)

    gate = proxy.gate("BatchGetItem")
    running = cli.start("verify", table, file, "--json")
    gate.wait()
    table.put(item("late", v=2))
    gate.open()
    assert running.wait(1).counts("same", "missing", "extra", "expired") == (1, 1, 0, 1)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"check": Check(key="id", repair=True)}, "--repair writes only to a table"),
        ({"job": Job(undo_log="undo.jsonl")}, "--undo-log"),
        ({"pace": Pace(max_wcu=5)}, "--max-wcu"),
        ({"pace": Pace(max_rcu=5)}, "--max-rcu"),
        ({"to_connection": Connection(region="eu-west-1")}, "--to-region"),
        ({"read": Read(index="by_n")}, "--index"),
    ],
)
def test_an_option_for_a_table_is_refused_between_files(options, flag):
    with pytest.raises(RefusedError, match=flag):
        verify(rows_csv(1), rows_csv(1, "b.csv"), **{"check": BY_ID} | options)


def test_a_target_on_s3_is_reached_with_the_to_options(db, proxy):
    url = f"s3://{db.bucket()}/a.jsonl"
    dynaferry.copy(rows_csv(2), url)
    before = len(proxy.calls)
    found = verify("rows.csv", url, check=BY_ID, to_connection=Connection(endpoint_url=db.url))
    assert (found.same, len(proxy.calls)) == (2, before)
    with pytest.raises(RefusedError, match="--from-region"):
        verify("rows.csv", url, check=BY_ID, from_connection=Connection(region="eu-west-1"))


def test_a_bare_name_is_a_table_even_beside_a_folder_of_that_name(cli, db):
    table = db.create(items=numbered(1))
    dump(f"{table.name}/a.jsonl", item("other"))
    source = dump("a.jsonl", *numbered(1))
    cli("verify", source, table.name).says(f"./{table.name}")
    assert counts(verify(source, f"./{table.name}", check=BY_ID)) == (0, 0, 1, 1)


def test_an_empty_table_matches_its_own_empty_file_and_a_full_one_does_not(cli, db):
    table = db.create()
    cli("copy", table, "empty.jsonl")
    cli("verify", table, "empty.jsonl")
    table.put(item("a"))
    assert cli("verify", table, "empty.jsonl", "--json", status=1).json["missing"] == 1
