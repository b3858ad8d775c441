"""Every guard holds for every record, whichever records come first."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest

import dynaferry
from dynaferry import RefusedError, Shape
from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import MaskKey
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import item_from_plain
from support.command import json_lines, read_items, write
from support.db import item
from support.migrations import BOTH, start_following, until

# These are more than a table's sample, and than the first batch of a file.
PRODUCTS = [item("all", sk=f"a{n:03}", type="product") for n in range(110)]
FILLER = [{"id": f"f{n}", "type": "product"} for n in range(1010)]
MASK_KEY = {"DYNAFERRY_MASK_KEY": "a key that is long enough for masks"}


@pytest.fixture
def app(db):
    """A query gives its products first, and then its orders."""
    orders = [
        item("all", sk=f"z{n}", type="order", orderId=n, status=status, version=3)
        for n, status in enumerate(["OPEN", "DONE", "DONE"])
    ]
    return db.create("id:S", "sk:S", items=PRODUCTS + orders)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--where=id IN ('gone', 'all') AND stauts <> 'OPEN'"], "Did you mean 'status'?"),
        (["--where=id IN ('gone', 'all') AND held <> true"], "would delete items for that"),
        (["--where=id IN ('gone', 'all') AND version <> '3'"], "which is a number"),
        (["--where=id = 'all' AND status <> \"OPEN\""], "single quotes"),
        (
            [
                "--filter-expression=stauts <> :s",
                '--expression-attribute-values={":s": {"S": "x"}}',
            ],
            "write it as a #name",
        ),
        (
            [
                "--where=stauts <> 'OPEN'",
                "--filter-expression=attribute_exists(orderId)",
                "--key-condition-expression=id = :all",
                '--expression-attribute-values={":all": {"S": "all"}}',
            ],
            "Did you mean 'status'?",
        ),
    ],
)
def test_a_slip_in_a_delete_is_refused_whatever_comes_first(cli, app, options, reason):
    cli("delete", app, *options, status=2).says(reason)
    assert len(app.items()) == 113


def test_a_correct_job_is_not_refused_for_another_entity_that_comes_first(cli, db, app):
    orders, where = db.absent(), "--where=id = 'all' AND type = 'order'"

    copied = cli("copy", app, orders, "--create", "--key=orderId", "--allow-collisions", where)
    selected = cli("copy", app, "-", where, "--select=orderId,status,version")
    for _ in range(2):
        cli("delete", app, f"{where} AND status <> 'OPEN'")

    assert orders.describe()["AttributeDefinitions"][0]["AttributeType"] == "N"
    assert "3 written" in copied.err
    assert "names" not in selected.err
    assert len(app.items()) == 111


def test_a_sync_with_a_misspelt_mask_writes_nothing(cli, db, monkeypatch):
    monkeypatch.setenv("DYNAFERRY_MASK_KEY", "a key that is long enough for masks")
    old = db.create(
        "id:S", "sk:S", items=[*PRODUCTS, item("all", sk="z", email="real")], stream=BOTH
    )
    new = db.absent()

    cli("sync", old, new, "--create", "--mask=emial", status=2).says("Did you mean 'email'?")

    assert not new.exists()


def test_a_sync_of_an_empty_table_rejects_a_later_slip_of_its_mask(cli, db, monkeypatch):
    monkeypatch.setenv("DYNAFERRY_MASK_KEY", "a key that is long enough for masks")
    old, new = db.create(stream=BOTH), db.create()
    running = start_following(cli, old, new, "--mask=emial")

    old.put(item("a", email="real"))

    until(running, lambda status: status["rejected"] == 1)
    new.holds()


def test_a_delete_rejects_an_item_that_matches_only_across_types(cli, db):
    number, text = item("number", version=3), item("text", version="3")
    kept = [number, text, item("null", version={"NULL": True})]
    table = db.create(items=[*kept, item("old", version="2"), item("none")])
    where = "--where=version <> '3'"

    result = cli("delete", table, where, "--json", status=1)

    assert result.says("attribute_type(version, 'N')", "IS NULL").counts("rejected") == (2,)
    cli("delete", table, "--where=version NOT IN ('3', 4)", status=1)
    table.holds(*kept)
    cli("delete", table, f"{where} AND NOT attribute_type(version, 'N') OR version IS NULL")
    table.holds(number, text)


@pytest.mark.parametrize("first_nulls", [0, 1100])
def test_a_null_in_words_deletes_nothing(cli, db, first_nulls):
    table = db.create(items=[item(f"k{n}") for n in range(20)])
    rows = [f"new{n}," for n in range(first_nulls)] + [f"k{n},NULL" for n in range(20)]
    command = "copy", write("a.csv", "\n".join(["id,deleted_at", *rows])), table
    command += ("--delete-where=deleted_at IS NOT NULL",)

    cli(*command, status=1 if first_nulls else 2).says("--null NULL")
    assert len(table.items()) == 20 + first_nulls
    cli(*command, "--null=NULL")


@pytest.mark.parametrize("condition", ["deleted = 1", "deleted != 0"])
def test_a_boolean_column_that_starts_with_nulls_is_not_compared_with_a_number(db, condition):
    table = db.create(items=[item("live"), item("gone")])
    rows = [{"id": f"k{n}", "deleted": None} for n in range(1100)]
    rows += [{"id": "live", "deleted": False}, {"id": "gone", "deleted": True}]

    with pytest.raises(RefusedError, match="which is true or false"):
        dynaferry.copy(iter(rows), str(table), shape=Shape(delete_where=condition))

    table.holds(item("live"), item("gone"))


def test_delete_where_does_not_delete_most_of_a_table_unasked(cli, db):
    table = db.create(items=[item(key) for key in "abcde"])
    long_gone = "".join(f"old{n},yes\n" for n in range(20))
    options = table, "--delete-where=gone IS NOT NULL", "--from-format=csv"

    cli("copy", "-", *options, stdin=f"id,gone\na,yes\na,yes\na,yes\nf,\n{long_gone}".encode())
    most = write("most.csv", "id,gone\nb,yes\nc,yes\nd,yes\n")
    cli("copy", most, *options, status=2).says("3 of the 5 items", "--max-deletes 3")
    cli("copy", most, *options, "--max-deletes=3")

    table.holds(item("e"), item("f"))


def test_set_keeps_the_type_of_what_it_replaces(cli, db):
    def stocked(id, stock, active, nested):
        return item(id, stock=stock, active={"BOOL": active}, m={"M": item("x", n=nested)})

    table = db.create(items=[stocked("a", 5, True, "7"), stocked("b", {"L": []}, True, "7")])

    cli("update", table, "--set=stock=0", "--set=active=false", status=1).says("give --type")
    cli(
        "update",
        table,
        "--set=v=1",
        "--update-expression=SET stock = :v",
        "--where=id = 'a'",
        status=1,
    )
    cli("update", table, "--set=m.n={m.n}", "--type=m.n:N")
    table.holds(stocked("a", 0, False, 7), stocked("b", {"L": []}, True, 7))

    cli("update", table, "--set=stock=none", "--type=stock:S")
    assert table.column("stock") == {"a": "none", "b": "none"}


@pytest.mark.parametrize("flag", ["mask", "drop"])
def test_a_late_record_does_not_get_past_a_mask_or_a_drop(flag):
    first = {"id": "a", "ssn": "1", "user": {"profile": {"email": "x"}}}
    harmless = {"id": "b", "User": "ann", "user": {"profile": "likes email"}}
    late = [
        {"user": {"profile": {"Email": "secret"}}},
        {"User": {"profile": {"email": "secret"}}},
        {"user": {"profile": '{"email": "secret"}'}},
        {"user": {"profile": [{"email": "x"}, {"e_mail": "secret"}]}},
        {"SSN": "secret"},
    ]
    source = json_lines("in.jsonl", [first, *FILLER, harmless, *({"id": "z"} | r for r in late)])
    shape = Shape(**{flag: ["user.profile.email", "ssn"]})

    assert dynaferry.copy(source, "out.jsonl", shape=shape).rejected == len(late)
    assert "secret" not in Path("out.jsonl").read_text()


@pytest.mark.parametrize("late", [{"emails": "secret"}, {"contact": {"email": "secret"}}])
def test_one_of_many_tables_does_not_reveal_a_late_slip_of_a_masked_name(late):
    json_lines("in/a.jsonl", [{"id": "a", "email": "x"}])
    json_lines("in/b.jsonl", [*FILLER, {"id": "z", **late}])

    with pytest.raises(RefusedError, match="instead"):
        dynaferry.copy("in/*.jsonl", "out/*.jsonl", shape=Shape(mask=["email"]))
    with pytest.raises(RefusedError, match="No table has 'mailAddress'"):
        dynaferry.copy("in/*.jsonl", "out/*.jsonl", shape=Shape(mask=["mailAddress"]))


def test_another_spelling_in_a_record_that_is_left_out_refuses_nothing():
    records = [
        {"id": "v", "type": "vendor", "Email": "x"},
        {"id": "u", "type": "user", "email": "y"},
    ]
    shape = Shape(where="type = 'user'", select=["id", "email"])

    assert dynaferry.copy(records, "out.jsonl", shape=shape).ok


@pytest.mark.parametrize(
    ("key", "value", "shows"),
    [
        ("TEL+15551234567", "5551234567", True),
        ("CUST12345678", 12345678, True),
        ("JOHNSON#2020", "JOHNSON", True),
        ("ACC#99887766", [99887766], True),
        ("U#777777", {"n": 777777}, True),
        ("2024-03-05", 3, False),
        ("CUSTOMER#1", {"role": "CUSTOMER"}, False),
    ],
)
def test_which_keys_show_a_masked_value(key, value, shows):
    keys = KeySchema((KeyAttribute("id", "S"),))
    shaper = Shaper(Shape(mask=["userId"], mask_key=MaskKey("key")), keys)

    with pytest.raises(BadRecordError) if shows else nullcontext():
        assert shaper.items(item_from_plain({"id": key, "userId": value}))


def test_the_other_items_of_a_partition_do_not_show_its_masked_key(cli, db):
    profile, order = item("USER#u1", sk="PROFILE", userId="u1"), item("USER#u1", sk="ORDER#1")
    source, target = db.create("id:S", "sk:S", items=[profile, order]), db.absent()
    command = "copy", source, target, "--create", "--mask=userId"

    cli(*command, "--where=sk <> 'PROFILE'", status=1).says("--mask id")
    target.holds()
    cli(*command, "--where=sk = 'PROFILE'", "--set=id=USER#{userId}", env=MASK_KEY)

    assert "u1" not in str(target.items())


def test_a_masked_value_does_not_stay_in_a_key_or_an_index_key(cli, db):
    table = db.create(indexes=["gsi:S"])
    leaking = [{"id": "USER#u0010", "userId": "u0010"}, {"id": "z", "gsi": "U#007", "userId": 7}]
    by_chance = {"id": "USER#au1b", "userId": "u1"}
    source = json_lines("in.jsonl", [by_chance, *FILLER, *leaking])

    result = cli("copy", source, table, "--mask=userId", "--json", status=1)

    result.says("--set 'id=USER#{userId}'", "--set 'gsi=U#00{userId}'")
    assert result.counts("written", "rejected") == (1011, 2)


def test_a_pipe_that_is_read_ahead_loses_nothing(cli):
    records = [*FILLER, *FILLER, {"id": "y", "late": 1}, *FILLER, *FILLER]
    text = "".join(json.dumps(record) + "\n" for record in records).encode()

    cli("copy", "-", "out.jsonl", "--from-format=json", "--drop=late", stdin=text)

    assert [one["id"]["S"] for one in read_items("out.jsonl")] == [one["id"] for one in records]
