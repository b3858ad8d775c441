"""`verify` with a database as its target."""

import json
from functools import partial
from pathlib import Path

import pytest

import dynaferry
import dynaferry.aio
from dynaferry import Check, Job, Pace, Read, RefusedError, Shape, Write
from dynaferry.commands.verify import diff_report
from dynaferry.connectors.sql_tables import row_views
from dynaferry.connectors.sql_tables.repairs import RepairSink
from dynaferry.engine.runner import delete_limits
from dynaferry.engine.targets.database_side import DatabaseSide
from support.command import json_lines, read_lines
from support.db import bag, fresh_name, item, numbered
from support.generators import ALL_TYPES
from support.servers import PASSWORD
from support.sql import execute, select

SQLITE = "sqlite:///a.db"
REPAIR = Check(repair=True, delete_extra=True)


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(diff_report, "_SETTLE_SECONDS", 0)


@pytest.fixture
def read_again(monkeypatch):
    """Lists the keys that the scan has left to be read again."""
    keys, get = [], DatabaseSide.get
    monkeypatch.setattr(
        DatabaseSide, "get", lambda side, some: keys.extend(some) or get(side, some)
    )
    return keys


def file_of(*items):
    return json_lines("items.jsonl", [{"Item": one} for one in items])


def load(source, url, **write):
    return dynaferry.copy(source, url, write=Write(create=True, key="id", **write), verify=True)


def found(result):
    return {one.key["id"]["S"]: one.attributes or one.kind for one in result.first_differences}


def test_edited_missing_extra_and_unreadable_rows_show_and_are_repaired(url, read_again):
    table, mixed = fresh_name(), item("mixed", n="text", nul="a\0b", none={"NULL": True})
    source = file_of(ALL_TYPES, mixed, *numbered(30))
    assert load(source, url, to_table=table).comparison.same == 32
    assert read_again == []
    execute(
        url,
        f"UPDATE {table} SET n = 99 WHERE id IN ('k1', 'mixed')",
        f"UPDATE {table} SET id = 'K2' WHERE id = 'k2'",
        f"UPDATE {table} SET dynaferry_overflow = 'oops' WHERE id = 'k3'",
    )
    write = Write(to_table=table)
    result = dynaferry.verify(source, url, write=write, check=Check(diff="d.jsonl"))
    assert {
        one["key"]["id"]["S"]: one["attributes"] or one["kind"] for one in read_lines("d.jsonl")
    } == {
        **{"k1": ["n"], "mixed": ["n"], "k2": "missing", "K2": "extra"},
        "k3": ["n", "dynaferry_unreadable"],
    }
    assert PASSWORD not in repr(result) + Path("d.jsonl").read_text()

    jobs = select(url, "SELECT * FROM dynaferry_jobs")
    source = file_of(ALL_TYPES, mixed, *numbered(30), item("new", novel=1))
    result = dynaferry.verify(source, url, write=write, check=REPAIR)
    assert (result.ok, result.repaired, result.deleted) == (True, 6, 1)
    assert dynaferry.verify(source, url, write=write).same == 33
    assert select(url, "SELECT * FROM dynaferry_jobs") == jobs
    with pytest.raises(RefusedError, match="33 of the 33 items"):
        dynaferry.copy(source, url, write=write, shape=Shape(delete_where="id <> 'x'"))


def test_the_fast_path_gives_the_items_of_the_general_path(url, monkeypatch, read_again):
    table, fast, taken = fresh_name(), row_views.plain_items, []
    monkeypatch.setattr(
        row_views, "plain_items", lambda *all: taken.extend(fast(*all)) or fast(*all)
    )
    box = {"M": {"n": {"N": "1.5"}, "l": {"L": [{"NULL": True}, {"S": ""}, {"BOOL": False}]}}}
    values = {
        "s": "é\n",
        "b": {"B": "AP8="},
        "t": {"BOOL": True},
        "box": box,
        "tags": {"SS": ["x"]},
    }
    numbers = ["100", "0", "-0.25", "10.5"]
    items = [item({"N": n}, sk={"B": "AA=="}, n={"N": n}, **values) for n in numbers]
    assert load(file_of(*items), url, to_table=table, sort_key="sk").comparison.same == 4
    assert bag(map(json.loads, taken)) == bag(items)
    assert read_again == []


def test_a_row_in_the_wrong_table_or_in_two_shows():
    write = {"entity": {"low": "n < 3", "mid": "n < 6"}, "to_table": "high"}
    source = file_of(*numbered(9))
    assert load(source, SQLITE, **write).ok
    execute(
        SQLITE,
        "INSERT INTO low SELECT * FROM high WHERE id = 'k7'",
        "INSERT INTO high SELECT * FROM low WHERE id IN ('k0', 'k1')",
        "DELETE FROM low WHERE id = 'k1'",
    )
    result = dynaferry.verify(source, SQLITE, write=Write(**write))
    assert found(result) == {key: ["dynaferry_tables"] for key in ("k0", "k1", "k7")}
    assert result.same == 6
    assert dynaferry.verify(source, SQLITE, write=Write(**write), check=Check(repair=True)).ok
    assert [len(select(SQLITE, f"SELECT * FROM {t}")) for t in ("low", "mid", "high")] == [3, 3, 3]


def test_a_users_table_is_compared_by_the_types_of_its_columns(url, read_again):
    table, time = fresh_name(), "timestamptz" if "postgresql" in url else "datetime"
    execute(
        url,
        f"CREATE TABLE {table} (id varchar(9) PRIMARY KEY, total numeric(9, 2), paid boolean, "
        f"made {time}, box json, state varchar(9) DEFAULT 'new')",
    )
    values = {"Total": "2.5", "paid": 1, "made": "2027-01-02T03:00:00+02:00", "box": {"SS": ["x"]}}
    items = [*(item(key, **values) for key in "abc"), item("d", Total={"NULL": True})]
    assert load(file_of(*items), url, to_table=table).comparison.same == 4
    assert read_again == []
    execute(
        url,
        f"UPDATE {table} SET total = 2.51 WHERE id IN ('a', 'd')",
        f"UPDATE {table} SET made = NULL WHERE id = 'b'",
    )
    items[2] |= item("c", state="old", other=1)
    source, write = file_of(*items, item("\0")), Write(to_table=table)
    differences = {"b": ["made"], "c": ["state", "other"], "\0": "missing"}
    result = dynaferry.verify(source, url, write=write)
    assert found(result) == differences | {"a": ["Total"], "d": ["Total"]}
    result = dynaferry.verify(source, url, write=write, check=Check(ignore=["Total"]))
    assert found(result) == differences

    execute(url, f"UPDATE {table} SET total = 9, state = 'kept' WHERE id = 'b'")
    check = Check(repair=True, ignore=["Total", "state"])
    result = dynaferry.verify(file_of(*items), url, write=write, check=check)
    assert (result.ok, result.different, result.repaired) == (False, 2, 1)
    query = f"SELECT total, state FROM {table} WHERE id = 'b' AND made IS NOT NULL"
    assert select(url, query) == [(9, "kept")]


def test_workers_compare_with_a_users_table_beside_one_of_ours():
    execute(SQLITE, "CREATE TABLE low (id text PRIMARY KEY, n text)")
    source, write = file_of(*numbered(4)), {"entity": {"low": "n < 2"}, "to_table": "high"}
    assert load(source, SQLITE, **write).ok
    execute(SQLITE, "INSERT INTO low VALUES ('k3', '3')", "DELETE FROM high WHERE id = 'k3'")
    result = dynaferry.verify(source, SQLITE, write=Write(**write), pace=Pace(workers=2))
    assert (result.same, found(result)) == (3, {"k3": ["dynaferry_tables"]})


def test_a_shaped_live_source_and_its_rows_are_read_again(db, monkeypatch):
    source, shape = db.create(items=numbered(3)), Shape(rename={"n": "m"})
    assert dynaferry.copy(str(source), SQLITE, write=Write(create=True), shape=shape).ok
    source.put(item("k1", n=1, late=1))
    source.put(item("k2", n=7))
    get = DatabaseSide.get

    async def after_the_change_has_arrived(side, keys):
        monkeypatch.setattr(DatabaseSide, "get", get)
        held = await get(side, keys)
        late = file_of(item("k1", m=1, late=1))
        await dynaferry.aio.copy(late, SQLITE, write=Write(to_table=source.name))
        return held

    monkeypatch.setattr(DatabaseSide, "get", after_the_change_has_arrived)
    result = dynaferry.verify(str(source), SQLITE, shape=shape)
    assert (result.same, found(result)) == (2, {"k2": ["m"]})


def before_the_first_repair(monkeypatch, action):
    store = RepairSink.store

    def late(sink, writes):
        monkeypatch.setattr(RepairSink, "store", store)
        action()
        return store(sink, writes)

    monkeypatch.setattr(RepairSink, "store", late)


def test_a_repair_leaves_rows_that_were_written_after_it_read_them(url, monkeypatch):
    table = fresh_name()
    load(file_of(item("a", n=0), item("extra", n=0), item("same")), url, to_table=table)
    newer = f"INSERT INTO {table} (id) VALUES ('b')", f"UPDATE {table} SET n = 9 WHERE id <> 'same'"
    before_the_first_repair(monkeypatch, lambda: execute(url, *newer))
    source = file_of(item("a", n=1), item("b", n=1), item("same"))
    result = dynaferry.verify(source, url, write=Write(to_table=table), check=REPAIR)
    assert (result.ok, result.conflicts) == (False, 3)
    assert select(url, f"SELECT count(*) FROM {table} WHERE n = 9") == [(3,)]


def test_a_repair_takes_back_a_row_whose_item_was_deleted_meanwhile(db, monkeypatch):
    source, write = db.create(items=numbered(1)), Write(entity={"low": "n < 2"}, to_table="high")
    dynaferry.copy(str(source), SQLITE, write=Write(**vars(write) | {"create": True}))
    execute(SQLITE, "DELETE FROM low")
    before_the_first_repair(monkeypatch, lambda: source.call("DeleteItem", Key=item("k0")))
    assert dynaferry.verify(str(source), SQLITE, write=write, check=Check(repair=True)).ok
    assert select(SQLITE, "SELECT * FROM low") == []


def test_a_repair_that_empties_a_table_leaves_an_unfinished_jobs_position():
    write = {"entity": {"low": "n < 1"}, "to_table": "high"}
    load(source := file_of(*numbered(4)), SQLITE, **write)
    execute(SQLITE, "UPDATE dynaferry_jobs SET finished = 0")
    others = json_lines("others.jsonl", [{"Item": one} for one in numbered(4)[1:]])
    assert dynaferry.verify(others, SQLITE, write=Write(**write), check=REPAIR).deleted == 1
    with pytest.raises(RefusedError, match="holds its position"):
        load(source, SQLITE, **write)


def test_a_repair_has_the_guards_that_it_has_for_a_table(cli):
    load(file_of(*numbered(4)), SQLITE, to_table="t")
    source = file_of(*numbered(1))
    repair = partial(dynaferry.verify, source, SQLITE, write=Write(to_table="t"), check=REPAIR)
    for refusal, options in {
        "--undo-log does not apply": {"job": Job(undo_log="undo.jsonl")},
        "--max-wcu does not apply": {"pace": Pace(max_wcu=5)},
        "only part of a table": {"shape": Shape(where="n = 0")},
        "would delete 3 of the 4": {},
    }.items():
        with pytest.raises(RefusedError, match=refusal):
            repair(**options)
    assert repair(job=Job(dry_run=True)).would_delete == 3
    options = "--to-table", "t", "--key", "id", "--repair", "--delete-extra", "--max-deletes", "3"
    assert cli("verify", source, SQLITE, *options, "--json").json["deleted"] == 3


def test_a_copy_counts_its_deletes_before_it_makes_any():
    url, table = SQLITE, "t"
    load(source := file_of(*numbered(4)), url, to_table=table)

    def copy(most):
        write, job = Write(to_table=table), Job(max_deletes=most)
        return dynaferry.copy(source, url, write=write, job=job, shape=Shape(delete_where="n > 0"))

    for most, refusal in ((None, "3 of the 4 items"), (2, "delete 3 of"), ("50%", "3 of the 4")):
        with pytest.raises(RefusedError, match=refusal):
            copy(most)
    assert len(select(url, f"SELECT * FROM {table}")) == 4
    assert copy("75%").deleted == 3
    # By now the table has none of the keys that are deleted.
    assert copy(None).ok


def test_a_copy_stops_at_its_limit_if_the_source_has_gained_deletes(monkeypatch):
    async def count_nothing(transfer, tally):
        return None

    load(source := file_of(*numbered(4)), SQLITE, to_table="t")
    monkeypatch.setattr(delete_limits, "rehearse", count_nothing)
    write, shape = Write(to_table="t"), Shape(delete_where="n > 0")
    with pytest.raises(dynaferry.DynaferryError, match="the 2 that --max-deletes allows"):
        dynaferry.copy(source, SQLITE, write=write, shape=shape, job=Job(max_deletes=2))
    assert len(select(SQLITE, "SELECT * FROM t")) == 4


def test_what_would_prove_nothing_or_be_ignored_is_refused():
    def refused(reason, source, target, to_table="t", **options):
        with pytest.raises(RefusedError, match=reason):
            dynaferry.verify(source, target, write=Write(to_table=to_table), **options)

    source = file_of(*numbered(1))
    refused("has no table", source, SQLITE)
    assert not Path("a.db").exists()
    execute(SQLITE, "CREATE TABLE u AS SELECT 'k0' AS id, 0 AS n")
    load(source, SQLITE, to_table="t")
    refused("--to-table", source, SQLITE, to_table=None)
    refused("has the key", source, SQLITE, check=Check(key="n"))
    refused("--to-table does not apply", source, source, check=Check(key="id"))
    refused("both source and target", SQLITE, SQLITE, read=Read(table="t"))
    assert dynaferry.verify(SQLITE, SQLITE, read=Read(table="u"), write=Write(to_table="t")).ok


def test_a_key_that_only_python_reads_as_a_number_is_rejected():
    url, table = "sqlite:///edited.db", fresh_name()
    load(file_of(*(item({"N": n}) for n in ("1", "2", "10"))), url, to_table=table)
    execute(url, f"UPDATE {table} SET id = '0_1' WHERE id = '2'")
    result = dynaferry.copy(url, "out.jsonl", read=dynaferry.Read(table=table))
    assert (result.written, result.rejected) == (2, 1)
