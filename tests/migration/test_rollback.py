"""`sync --reversible`: carrying the new table's changes back, and the cut-over back."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.command import eventually, write
from support.db import bag, item, numbered
from support.migrations import BOTH, NOW, has, hide_records, is_on, start_verified, until
from support.proxy import DROP, error

KEYED = "--set", "pk=USER#{id}"


def user(id, **attributes):
    return item(id, **attributes) | {"pk": {"S": f"USER#{id}"}}


def key(pk):
    return {"pk": {"S": pk}}


def turn_round(cli, *job, reverse=None):
    way_back = ("--reverse-transform", write("back.py", reverse) + ":f") if reverse else ()
    running = start_verified(cli, *job, "--reversible", "--enable-stream", *way_back)
    cli("sync", *job, "--cutover", *NOW)
    return until(running, lambda status: status["phase"] == "Following back")


def soon_holds(table, *items):
    eventually(lambda: bag(table.items()) == bag(items))


def writes_to(proxy, table):
    return [call for call in proxy.made("BatchWriteItem") if is_on(call, table)]


def test_changes_and_deletes_go_back_through_renames_and_key_templates(cli, db, proxy):
    old = db.create(items=[item(id, v=1) for id in "abc"], stream=BOTH)
    new = db.create("pk:S", items=[key("OTHER#1")])
    job = old, new, *KEYED, "--rename", "v=m.w"
    running = turn_round(cli, *job)
    two = {"M": {"w": {"N": "2"}}}
    new.put(user("a", m=two), user("d"), key("OTHER#2"), key("USER#only a key"))
    new.call("DeleteItem", Key=key("USER#b"))
    expected = item("a", v=2), item("c", v=1), item("d"), item("only a key")
    soon_holds(old, *expected)
    cli("sync", *job, "--audit")
    new.call("DeleteItem", Key=key("USER#c"))
    before, scans = new.items(), sum("Segment" in call.json for call in proxy.made("Scan"))
    cli("sync", *job, "--rollback", "--settle", 1).says("Rolled back", "safe to switch back")
    running.wait()
    old.holds(*(one for one in expected if one["id"]["S"] != "c"))
    new.holds(*before)
    assert sum("Segment" in call.json for call in proxy.made("Scan")) == scans
    assert "done" in cli("jobs").out
    cli("sync", *job, status=2).says("was rolled back")
    cli("sync", *job, "--audit")


def test_a_key_that_is_dropped_comes_back_from_the_new_key_with_its_type(cli, db):
    old = db.create("id:N", items=[item(1, pk="replaced")], stream=BOTH)
    new = db.create("pk:S", items=[key("USER#no number")])
    job = old, new, *KEYED, "--drop", "id"
    turn_round(cli, *job)
    new.put(key("USER#1") | {"v": {"S": "x"}}, key("USER#2"))
    cli("sync", *job, "--rollback", "--settle", 1)
    old.holds(item(1, pk="replaced", v="x"), item(2))


def test_the_first_writes_after_the_switch_go_back_though_no_job_was_running(cli, db):
    old, new = db.create(items=numbered(2), stream=BOTH), db.absent()
    cli("sync", old, new, "--create", "--reversible", "--cutover", *NOW).says("No job is running")
    new.put(item("first"))
    new.call("DeleteItem", Key=item("k0"))
    cli("sync", old, new, "--cutover", status=2).says("was cut over", "--rollback")
    cli("sync", old, new, "--rollback", *NOW)
    old.holds(numbered(2)[1], item("first"))


def test_nothing_goes_forward_after_the_switch_even_after_a_kill(cli, db, proxy):
    old, new = db.create(items=[item("a", v=0)], stream=BOTH), db.create()
    running = turn_round(cli, old, new)
    forward = len(writes_to(proxy, new))
    new.put(item("a", v=1))
    soon_holds(old, item("a", v=1))
    running.kill()
    new.put(item("a", v=2))
    running = cli.start("sync", old, new, "--reversible")
    soon_holds(old, item("a", v=2))
    cli("sync", old, new, "--rollback", *NOW)
    running.wait()
    assert len(writes_to(proxy, new)) == forward


def test_an_echo_of_the_jobs_own_write_changes_no_old_item(cli, db, proxy):
    old, new = db.create(items=[item("a", secret=1)], stream=BOTH), db.create(stream=BOTH)
    job = old, new, "--drop", "secret"
    hiding = hide_records(proxy)
    turn_round(cli, *job, reverse="f = lambda item: item")
    hiding.clear()
    cli("sync", *job, "--rollback", *NOW)
    assert any(is_on(call, new) and has(call, "a") for call in proxy.made("BatchGetItem"))
    old.holds(item("a", secret=1))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--drop", "n"), "cannot undo --drop"),
        (("--where", "n > 0"), "cannot undo --where"),
        (("--set", "n=0"), "cannot undo --set"),
        (("--transform", "t.py:same"), "cannot undo --transform"),
        (("--transform", "t.py:two", "--reverse-transform", "t.py:same"), "several items"),
        (("--transform", "t.py:more", "--reverse-transform", "t.py:same"), "another 'n'"),
        (("--transform", "t.py:upper", "--reverse-transform", "t.py:same"), "come back as"),
        (("--reverse-transform", "t.py:nothing"), "returns nothing"),
    ],
)
def test_a_shape_with_no_way_back_is_refused_at_the_start(cli, db, options, said):
    write(
        "t.py",
        "same = lambda item: item\n"
        "two = lambda item: [item, item | {'id': item['id'] + '2'}]\n"
        "more = lambda item: item | {'n': item['n'] + 1}\n"
        "upper = lambda item: item | {'id': item['id'].upper()}\n"
        "nothing = lambda item: None\n",
    )
    old, new = db.create(items=numbered(2)), db.create()
    cli("sync", old, new, "--reversible", "--enable-stream", *options, status=2).says(said)
    assert not old.describe().get("StreamSpecification", {}).get("StreamEnabled")
    new.holds()


def test_a_wrong_inverse_writes_nothing_and_blocks_the_rollback_until_it_is_mended(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create()
    running = turn_round(cli, old, new, reverse="f = lambda i: {'id': i['id'], 'v': i['v']}")
    new.put(item("a", v=2, added=1))
    cli("sync", old, new, "--rollback", *NOW, status=1).says("id='a'", "'added'")
    old.holds(item("a", v=1))
    running.kill()
    write("back.py", "f = lambda item: item")
    cli("sync", old, new, "--rollback", *NOW)
    old.holds(item("a", v=2, added=1))


def moving(cli, db):
    old, new = db.create(items=[item("a", state="new")], stream=BOTH), db.create("pk:S")
    job = old, new, "--set", "pk={state}#{id}"
    return old, new, job, turn_round(cli, *job)


def test_the_delete_of_a_moved_item_does_not_remove_it(cli, db):
    old, new, job, _ = moving(cli, db)
    new.call("DeleteItem", Key=key("new#a"))
    new.put(item("a", state="paid") | key("paid#a"))
    soon_holds(old, item("a", state="paid"))
    new.put(item("a", state="other") | key("other#a"))
    new.call("DeleteItem", Key=key("other#a"))
    cli("sync", *job, "--rollback", "--settle", 1)
    old.holds(item("a", state="paid"))


def test_a_put_waits_until_the_old_item_is_free(cli, db):
    old, new, job, _ = moving(cli, db)
    new.put(item("a", state="paid") | key("paid#a"))
    cli("sync", *job, "--rollback", *NOW, status=1).says("has another item")
    old.holds(item("a", state="new"))
    new.call("DeleteItem", Key=key("new#a"))
    cli("sync", *job, "--rollback", *NOW)
    old.holds(item("a", state="paid"))


def test_two_new_keys_do_not_overwrite_one_old_item(cli, db, proxy):
    old, new, job, running = moving(cli, db)
    running.kill()
    new.put(*(item("b", state=state) | key(f"{state}#b") for state in "xy"))
    cli("sync", *job, "--rollback", *NOW, status=1).says("has another item")
    assert [one["state"] for call in writes_to(proxy, old) for one in call.items] == [{"S": "x"}]


def test_own_items_that_keys_cannot_tell_need_a_reverse_transform(cli, db):
    old, new = db.create(items=[item("a")], stream=BOTH), db.create(items=[item("own", theirs=1)])
    cli("sync", old, new, "--reversible", "--enable-stream", status=2).says("'own'", "--reverse-t")
    turn_round(cli, old, new, reverse="f = lambda item: None if 'theirs' in item else item")
    new.put(item("own", theirs=2), item("never written"))
    cli("sync", old, new, "--rollback", "--settle", 1).says("Not carried back: 1 item", '"own"')
    old.holds(item("a"), item("never written"))


def test_such_an_item_that_comes_later_blocks_the_cutover(cli, db, proxy):
    old, new = db.create(items=[item("a")], stream=BOTH), db.create(stream=BOTH)
    gate = proxy.gate("BatchWriteItem")
    running = cli.start("sync", old, new, "--reversible", "--cutover", *NOW)
    gate.wait()
    new.put(item("own"))
    gate.open()
    running.wait(1).says("1 extra", "--reverse-transform")


def test_a_write_back_that_lands_late_is_put_right(cli, db, proxy):
    old, new = db.create(stream=BOTH), db.create()
    running = turn_round(cli, old, new)
    drops = [DROP]
    proxy.on("BatchWriteItem", lambda call: drops.pop() if drops else None)
    for v in (1, 2):
        new.put(item("a", v=v))
        soon_holds(old, item("a", v=v))
    looks = len(proxy.made("BatchGetItem"))
    eventually(lambda: len(proxy.made("BatchGetItem")) >= looks + 2)
    old.put(item("a", v=1))
    running.kill()
    cli("sync", old, new, "--rollback", *NOW)
    old.holds(item("a", v=2))


def test_a_rollback_is_refused_where_there_is_no_way_back(cli, db):
    old, new = db.create(stream=BOTH), db.create()
    cli("sync", old, new, "--rollback", status=2).says("no rollback")
    cli("sync", old, new, "--reversible", status=2).says("--enable-stream")
    running = start_verified(cli, old, new, "--verify")
    cli("sync", old, new, "--rollback", status=2).says("no rollback")
    cli("sync", old, new, "--cutover", "--reversible", status=2).says("not --reversible")
    cli("sync", old, new, "--cutover", *NOW)
    running.wait()
    cli("sync", old, new, "--rollback", status=2).says("not --reversible")


@pytest.mark.parametrize("gap", ["trimmed", "replaced", "re-created"])
def test_a_gap_on_the_way_back_stops_the_job_and_warns_of_restart(cli, db, proxy, gap):
    old, new = db.create(items=numbered(1), stream=BOTH), db.create()
    running = turn_round(cli, old, new)
    new.put(item("streamed"))
    soon_holds(old, *numbered(1), item("streamed"))
    running.kill()
    if gap == "trimmed":
        proxy.on("GetRecords", lambda call: error("TrimmedDataAccessException"))
    elif gap == "replaced":
        for on in ({"StreamEnabled": False}, {"StreamEnabled": True, "StreamViewType": BOTH}):
            new.call("UpdateTable", StreamSpecification=on)
    else:
        new.call("DeleteTable")
        db.create(name=new.name, stream=BOTH)
    cli("sync", old, new, "--rollback", *NOW, status=3).says("lost", "Do not give --restart")
    old.holds(*numbered(1), item("streamed"))


def test_two_requests_at_once_each_get_their_own_answer(cli, db):
    old, new = db.create(stream=BOTH), db.create(stream=BOTH)
    start_verified(cli, old, new, "--reversible")
    both = [cli.start("sync", old, new, "--cutover", "--settle", 3) for _ in range(2)]
    assert sorted(asking.wait(None).status for asking in both) == [0, 2]


def test_the_command_that_restarted_the_job_cannot_overwrite_the_live_table(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create(stream=BOTH)
    command = "sync", old, new, "--reversible", "--restart"
    running = start_verified(cli, *command[1:])
    cli("sync", old, new, "--cutover", *NOW)
    running.process.send_signal(signal.SIGINT)
    running.wait(130).says("stays the live table", "without --restart")
    new.put(item("a", v=2))
    cli(*command, "--cutover", *NOW, status=2).says("the live table")
    new.holds(item("a", v=2))


def test_nothing_is_carried_back_once_a_sync_has_gone_the_other_way(cli, db):
    old, new = db.create(items=[item("a", v=1)], stream=BOTH), db.create(stream=BOTH)
    cli("sync", old, new, "--reversible", "--cutover", *NOW)
    new.put(item("a", v=2))
    cli("sync", new, old, "--cutover")
    old.put(item("a", v=3))
    for status in Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("jobs/*/status.json"):
        status.write_text("")
    cli("sync", old, new, "--rollback", *NOW, status=2).says("the other way since")


def test_a_mended_reverse_transform_gets_the_items_that_it_passed_over(cli, db):
    old, new = db.create(stream=BOTH), db.create()
    running = turn_round(cli, old, new, reverse="f = lambda i: None if 'x' in i else i")
    new.put(item("a", x=1), item("b"))
    soon_holds(old, item("b"))
    until(running, lambda status: status["dirty_keys"] == 0)
    mended = "--rollback", *NOW, "--reverse-transform", write("back.py", "f = lambda i: i") + ":f"
    cli("sync", old, new, *mended, status=2).says("another reverse transform")
    running.kill()
    cli("sync", old, new, *mended)
    old.holds(item("a", x=1), item("b"))


def test_no_type_or_name_of_an_old_item_is_guessed(cli, db):
    old = db.create(
        items=[item("a", year=2020, email="x"), item("b", year=1, mail="y")], stream=BOTH
    )
    new = db.create("id:S", "sk:S")
    job = old, new, "--set", "sk=Y#{year}", "--rename", "mail=email"
    turn_round(cli, *job)
    new.put(item("a", sk="Y#2020", email="x2"), item("b", sk="Y#1", year=1, email="y2"))
    new.put(item("c", sk="Y#5"))
    cli("sync", *job, "--rollback", "--settle", 1, status=1).says("id='c'", "'year'")
    old.holds(item("a", year=2020, email="x2"), item("b", year=1, mail="y2"))


def test_a_second_job_may_not_fill_a_target_that_goes_back_whole(cli, db):
    old, other, new = (db.create(stream=BOTH) for _ in range(3))
    start_verified(cli, old, new, "--reversible")
    cli("sync", other, new, status=2).says("carry them back")


@pytest.mark.parametrize("view", [BOTH, "KEYS_ONLY"])
def test_an_audit_tells_a_forgotten_writer_from_the_jobs_own_writes(cli, db, view):
    old, new = db.create(items=numbered(2), stream=view), db.create()
    running = turn_round(cli, old, new)
    changed = item("k0", n={"N": "1.50"}, tags={"SS": ["b", "a"]})
    new.put(changed)
    new.call("DeleteItem", Key=item("k1"))
    soon_holds(old, changed)
    cli("sync", old, new, "--audit").says("No other writer")
    # The job would put k0 right again, and its write could not be told from the last one below.
    running.kill()
    for stray in (item("stray"), item("k0", n=2), changed):
        old.put(stray)
    result = cli("sync", old, new, "--audit", "--json", status=1)
    assert [one["key"] for one in result.json["changes"]] == [item("stray"), *[item("k0")] * 2]


def test_a_rollback_names_the_items_that_it_leaves_in_the_new_table(cli, db):
    old, new = db.create(items=[item("a")], stream=BOTH), db.create("pk:S")
    running = turn_round(cli, old, new, *KEYED)
    new.put(key("ORDER#1"), key("ORDER#gone"), user("b"))
    soon_holds(old, item("a"), item("b"))
    running.kill()
    new.call("DeleteItem", Key=key("ORDER#gone"))
    result = cli("sync", old, new, *KEYED, "--rollback", *NOW, "--json")
    assert result.counts("left_behind", "keys") == (1, [key("ORDER#1")])


def test_an_item_that_expires_in_the_new_table_is_deleted_from_the_old_one(cli, db, proxy):
    old, new = db.create(items=[item("a", ttl=int(time.time()) - 60)], stream=BOTH), db.create()
    proxy.expire_by(new, "ttl")
    turn_round(cli, old, new)
    new.call("DeleteItem", Key=item("a"))
    cli("sync", old, new, "--rollback", "--settle", 1)
    old.holds()
