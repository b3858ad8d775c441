"""`update`, with an application that gets in between a read and the write that follows."""

import threading
from contextlib import suppress

import pytest

import dynaferry
from dynaferry import Job, Shape
from dynaferry.connectors.dynamodb import transactions
from support.application import before_first, counting_in
from support.command import eventually, read_lines, write
from support.db import Db, item, numbered
from support.proxy import DROP, error

DOUBLE = "def double(item):\n    item['n'] *= 2\n    return item\n"


def transform(code=DOUBLE):
    name = code.removeprefix("def ").partition("(")[0]
    return "--transform", f"{write('fix.py', code)}:{name}"


def test_it_writes_only_what_changes_and_a_second_run_writes_nothing(cli, db, proxy):
    done = item("done", status="OPEN", gsi="STATUS#OPEN", address="x")
    closed = item("closed", status="CLOSED", addr="y", legacy=1)
    table = db.create(items=[item("a", status="OPEN", addr="z", legacy=1, big="b"), done, closed])
    arguments = "update", table.name, "--where", "status = 'OPEN'", "--set", "gsi=STATUS#{status}"
    arguments += "--rename", "addr=address", "--drop", "legacy", "--json"

    assert cli(*arguments).counts("read", "written", "skipped") == (3, 1, 2)
    table.holds(item("a", status="OPEN", gsi="STATUS#OPEN", address="z", big="b"), done, closed)
    assert cli(*arguments).counts("written", "skipped") == (0, 3)
    (call,) = proxy.made("UpdateItem")
    assert "big" not in call.json["ExpressionAttributeNames"].values()


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        (item("a", status="PAID"), item("a", status="PAID", gsi="S#PAID")),
        (item("a", status="NEW", added=1), item("a", status="NEW", added=1, gsi="S#NEW")),
        (item("a", status="NEW", hold=1), item("a", status="NEW", hold=1)),
        (None, None),
    ],
    ids=["changes what is read", "adds an attribute", "stops it matching", "deletes it"],
)
@pytest.mark.parametrize("command", ["update", "copy"])
@pytest.mark.parametrize("db", ["ministack", "dynalite"], indirect=True)
def test_the_applications_write_stands(cli, db, proxy, command, meanwhile, expected):
    table = db.create(items=[item("a", status="NEW")])
    before_first(proxy, "UpdateItem", table, "a", meanwhile)
    ends = [table] if command == "update" else [table, table, "--mode", "merge"]
    cli(command, *ends, "--set", "gsi=S#{status}", "--where", "hold IS MISSING")
    table.holds(*filter(None, [expected]))


def test_a_name_that_the_transform_looked_for_must_still_be_absent(cli, db, proxy):
    table = db.create(items=[item("a")])
    before_first(proxy, "TransactWriteItems", table, "a", item("a", legal_hold=1))
    code = "def expire(item):\n    return None if item.get('legal_hold') else {**item, 'ttl': 5}\n"
    assert cli("update", table, *transform(code), "--json").counts("skipped") == (1,)
    table.holds(item("a", legal_hold=1))


def test_an_item_that_stays_busy_is_rejected_after_ten_tries_and_cannot_be_loaded(cli, db, proxy):
    table = db.create(items=[item("a", n=0)])
    proxy.on("UpdateItem", lambda call: table.put(item("a", n=call.number)))
    result = cli("update", table, "--set", "text={n}", "--json", status=1).says("10 times", "'a'")
    assert len(proxy.made("UpdateItem")) == 10
    cli("copy", result.json["rejects_file"], table, status=2).says("old versions")
    table.holds(item("a", n=10))


def test_an_item_too_wide_to_guard_is_rejected(cli, db):
    wide = {f"a{n}": n for n in range(148)}
    table = db.create(items=[item("fits", n=1, **wide), item("wide", n=1, more=1, **wide)])
    cli("update", table, *transform(), status=1).says("149")
    assert table.column("n") == {"fits": "2", "wide": "1"}


def test_the_documented_number_of_new_attributes_is_guarded(cli, db, proxy):
    table, added = db.create(items=[item("a")]), {f"a{n}": "x" for n in range(149)}
    proxy.on("UpdateItem", lambda c: table.put(item("a", a99="own")) if c.number == 1 else None)
    cli("update", table, *(f"--set={name}=x" for name in added))
    assert len(proxy.made("UpdateItem")) == 2
    table.holds(item("a", **added))


@pytest.mark.parametrize(
    "filter", [" AND ".join(["attribute_exists(n)"] * 10), f"attribute_exists(n{' ' * 2500})"]
)
def test_a_filter_takes_its_share_of_a_condition(cli, db, proxy, filter):
    wide = {f"a{n}": n for n in range(140)}
    table = db.create(items=[item("fits", n=1), item("wide", n=1, **wide)])
    cli("update", table, *transform(), "--filter-expression", filter, status=1).says("--where")
    assert table.column("n") == {"fits": "2", "wide": "1"}


def test_a_lost_reply_does_not_double_twice_even_if_the_application_resets_the_item(cli, db, proxy):
    table = db.create(items=[item("a", n=10)])

    def lose_the_reply(call):
        if call.number == 1:
            call.forward()
            table.put(item("a", n=10))
            return DROP

    proxy.on("TransactWriteItems", lose_the_reply)
    assert cli("update", table, *transform(), "--json").counts("written") == (1,)
    table.holds(item("a", n=10))
    assert len({call.body for call in proxy.made("TransactWriteItems")}) == 1


@pytest.mark.parametrize(
    "edit",
    [("--update-expression", "SET n = n + n"), ("--where", "n < 100", "--transform")],
    ids=["arithmetic", "transform"],
)
def test_a_kill_and_a_resume_double_each_item_once(cli, db, proxy, edit):
    table = db.create(items=numbered(60))
    edit = (*edit, transform()[1]) if edit[-1] == "--transform" else edit
    gate = proxy.gate("TransactWriteItems", lambda call: call.number > 40 and call.forward())
    running = cli.start("update", table, *edit)
    gate.wait()
    running.kill()
    proxy.heal()
    cli("update", table, *edit, status=2).says("--resume")
    result = cli("update", table, *edit, "--resume", "--json")
    assert table.column("n") == {f"k{n}": str(2 * n) for n in range(60)}
    assert result.counts("written", "skipped") == (59, 1)


def test_a_resume_asks_about_all_unanswered_updates_at_once(cli, db, proxy):
    table = db.create(items=numbered(4))
    edit = "update", table, "--update-expression", "ADD n 1"
    sent, sent_again = threading.Barrier(4), threading.Barrier(4, timeout=10)
    gate = proxy.gate("TransactWriteItems", lambda call: (call.forward(), sent.wait()))
    running = cli.start(*edit)
    gate.wait()
    running.kill()
    proxy.heal()

    def wait_for_the_others(call):
        with suppress(threading.BrokenBarrierError):
            sent_again.wait()

    proxy.on("TransactWriteItems", wait_for_the_others)
    cli(*edit, "--resume")
    assert not sent_again.broken
    assert table.column("n") == {f"k{n}": str(n + 1) for n in range(4)}


def test_a_refusal_is_not_believed_while_an_earlier_try_can_still_land(cli, db, proxy):
    table = db.create(items=[item("a", n=10)])

    def land_late(call):
        if call.number == 1:
            return DROP
        if call.number == 2:
            reasons = [{"Code": "ConditionalCheckFailed", "Item": item("a", n=20)}]
            proxy.made("TransactWriteItems")[0].forward()
            return error("TransactionCanceledException", CancellationReasons=reasons)

    proxy.on("TransactWriteItems", land_late)
    cli("update", table, *transform())
    table.holds(item("a", n=20))


def test_a_key_is_in_doubt_once_its_token_may_have_expired(db, proxy, monkeypatch):
    monkeypatch.setattr(transactions, "RESEND_SECONDS", 0.3)
    table = db.create(items=[item("a", n=10)])
    proxy.on("TransactWriteItems", lambda call: call.forward() and DROP)
    shape = Shape(transform=transform()[1])
    with pytest.raises(dynaferry.StoppedError):
        dynaferry.update(table.name, shape=shape)
    proxy.heal()
    summary = dynaferry.update(table.name, shape=shape, job=Job(resume=True))
    assert (summary.ok, summary.rejected) == (False, 1)
    assert "in doubt" in read_lines(summary.rejects_file)[0]["reason"]
    table.holds(item("a", n=20))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--set", "id=X#{id}"), "dynaferry sync"),
        (("--rename", "id=pk"), "dynaferry sync"),
        (("--rename", "n=id"), "dynaferry sync"),
        (("--update-expression", "SET id = 'x'"), "dynaferry sync"),
        (("--transform", "fix.py:rekey"), "dynaferry sync"),
        (("--drop", "id"), "a key"),
        (("--where", "n > 0"), "Nothing says how"),
        (("--rename", "colour=hue"), "Did you mean 'color'"),
        (("--drop", "colour"), "Did you mean 'color'"),
        (("--select", "id,other"), "erased"),
        (("--set", "a=b", "--where", "n = '1'"), "a number"),
        (("--select", "id,other", "--resume"), "erased"),
        (("--set", "color[0].k=5"), "--update-expression"),
        (("--rename", "color.p=q"), "--update-expression"),
        (("--type", "n:S", "--where", "n = '1'"), "as it is stored"),
        (("--drop", "color", "--resume", "--dry-run"), "--resume"),
        (("--drop", "color", "--update-expression", "ADD n 1"), "only the expression"),
    ],
)
def test_what_would_do_harm_or_nothing_is_refused(cli, db, options, said):
    write("fix.py", "def rekey(item):\n    return {**item, 'id': item['id'] + 'x'}\n")
    table = db.create(items=numbered(2, color="red"))
    cli("update", table, *options, status=2).says(said)
    table.holds(*numbered(2, color="red"))


def test_nested_values_types_and_a_name_that_is_already_written_both_ways(cli, db):
    place = {"M": {"city": {"S": "Oslo"}, "zip": {"S": "1"}}}
    table = db.create(
        items=[item("a", n="5", place=place, old="x", new="x"), item("b", n=6, place=place)]
    )
    changes = "--set", "gsi={place.city}", "--drop", "place.zip", "--rename", "old=new"
    cli("update", table, "--where", "attribute_type(n, 'S')", "--type", "n:N", *changes)
    cut = {"M": {"city": {"S": "Oslo"}}}
    table.holds(item("a", n=5, place=cut, gsi="Oslo", new="x"), item("b", n=6, place=place))


@pytest.mark.parametrize(
    "expression",
    [
        "SET n = n - 1.5, t = 'it''s', m.x = if_not_exists(m.y, 0) REMOVE l[0], gone",
        "ADD n -2, fresh 1, tags :tags",
        "DELETE tags :tags SET l = list_append(l, l), l2 = l[1]",
        "SET l[9] = t, t = n, n = t",
    ],
)
def test_an_expression_gives_what_the_server_makes_of_it(cli, db, dynalite_url, expression):
    start = item("a", n=1, t="x", m={"M": {}}, tags={"SS": ["p"]}, l={"L": [{"N": "1"}] * 2})
    here, there = db.create(items=[start]), Db(dynalite_url).create(items=[start])
    options = "--update-expression", expression, "--at-least-once"
    cli("copy", here, there, *options, "--to-endpoint-url", dynalite_url)
    cli("update", here, *options)
    here.holds(*there.items())
    assert here.items() != [start]


def test_a_dry_run_counts_the_whole_table_and_shows_some_changes(cli, db, proxy):
    table = db.create(items=numbered(1500))
    result = cli("update", table, "--where", "n >= 1200", "--set", "t={n}", "--dry-run", "--json")
    assert result.counts("read", "written", "skipped") == (1500, 300, 1200)
    result.says('t: absent -> "1', "300 write units")
    assert not proxy.made("UpdateItem")


@pytest.mark.parametrize("workers", [1, 2])
def test_beside_a_real_writer_no_increment_is_lost(cli, db, workers):
    table = db.create(items=numbered(150, legacy=1))
    with counting_in(table, keys=20) as added:
        eventually(added.total)
        cli("update", table, "--set", "tag=T#{id}", "--drop", "legacy", "--workers", workers)
        add_1000 = Shape(transform=lambda one: {**one, "n": one["n"] + 1000})
        assert dynaferry.update(table.name, shape=add_1000, job=Job(max_rejects=0)).ok
    table.holds(*(item(f"k{n}", n=n + 1000 + added[f"k{n}"], tag=f"T#k{n}") for n in range(150)))


def test_a_merge_onto_itself_does_not_cut_a_map(cli, db):
    table = db.create(items=[item("a", m={"M": item("p", q=1)})])
    cli("copy", table, table, "--mode", "merge", "--select", "id,m.q", status=2).says("erase")


def test_a_transform_keeps_38_digits_and_may_copy_its_item(cli, db, proxy):
    table = db.create(items=[item("a", n=10**36 + 1), item("b", n=1)])
    before_first(proxy, "TransactWriteItems", table, "b", item("b", n=1, hold=1))
    code = "def f(item):\n  new = item.copy()\n  new['n'] += 'hold' not in new\n  return new"
    cli("update", table, *transform(code))
    table.holds(item("a", n=10**36 + 2), item("b", n=1, hold=1))


def test_a_deleted_item_is_not_revived_by_an_edit_that_reads_nothing(cli, db, proxy):
    table = db.create(items=[item("a")])
    before_first(proxy, "UpdateItem", table, "a", None)
    assert cli("update", table, "--set", "tag=x", "--json").counts("skipped") == (1,)
    table.holds()
