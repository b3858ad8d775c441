"""`IN @FILE`: what is read for it, what it matches, and what it reports."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dynaferry
from dynaferry import RefusedError
from support.command import eventually, json_lines, read_items, write
from support.db import fresh_name, item, numbered
from support.migrations import BOTH, NOW
from support.proxy import DROP


def order(pk, sk, **more):
    return {"pk": {"S": pk}, "sk": {"N": str(sk)}} | {n: {"S": v} for n, v in more.items()}


@pytest.fixture
def orders(db):
    items = [order(f"u{user}", n, user=f"{user}") for user in range(4) for n in range(3)]
    return db.create("pk:S", "sk:N", items=items)


def operations(proxy):
    return {call.operation for call in proxy.calls} & {"Scan", "Query", "BatchGetItem"}


def ids(source, where):
    return sorted(one["id"] for one in dynaferry.read(source, where=where))


@pytest.mark.parametrize(
    ("where", "content", "found", "missing", "operation"),
    [
        (
            "(pk, sk) IN @list.csv",
            "sk,pk,note\n1,u1,\n1.0,u1,\n2,u3,\n9,u3,\nx,u3,\n",
            [("u1", 1), ("u3", 2)],
            [["u3", "9"], ["u3", "x"]],
            "BatchGetItem",
        ),
        ("pk IN @list.txt AND sk = 2", "u1\nnobody\n", [("u1", 2)], [["nobody"]], "BatchGetItem"),
        (
            "pk IN @list.txt AND sk > 0",
            "u0\nnobody\nu0\n",
            [("u0", 1), ("u0", 2)],
            [["nobody"]],
            "Query",
        ),
        ("user IN @list.txt AND sk = 0", "2\n2.0\n", [("u2", 0)], [["2.0"]], "Scan"),
        ("pk NOT IN @list.txt AND sk = 0", "u0\nu1\nu2\nu9\n", [("u3", 0)], [["u9"]], "Scan"),
        ("pk IN @list.txt", "\n", [], None, None),
    ],
)
def test_it_reads_only_what_it_must_and_names_the_values_that_matched_nothing(
    cli, orders, proxy, where, content, found, missing, operation
):
    write(where.partition("@")[2].split()[0], content)

    done = cli("copy", orders, "out.jsonl", "--where", where, "--json")

    keys = [(one["pk"]["S"], int(one["sk"]["N"])) for one in read_items("out.jsonl")]
    assert sorted(keys) == found
    assert done.json.get("first_values_not_found") == missing
    assert done.json.get("values_not_found", 0) == len(missing or ())
    assert operations(proxy) == ({operation} - {None})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids", b"\xef\xbb\xbf7\r\n\r\n \r\nb\r\n"),
        ("my ids.txt.gz", gzip.compress(b"7\nb", mtime=0)),
        ("ids.csv", b"name;ID\nx;7\ny;b\n"),
        ("ids.jsonl", b'{"id": 7}\n{"id": "b"}\n'),
        ("ids.json", b'[{"id": {"N": "7"}}, {"id": {"S": "b"}}]'),
    ],
)
def test_a_list_may_be_saved_in_any_way_and_its_values_take_the_attributes_type(name, content):
    Path(name).write_bytes(content)
    records = [{"id": "a", "v": 7}, {"id": "b", "v": "b"}, {"id": "c", "v": "07"}, {"id": "7"}]

    assert ids(records, f"id IN @'{name}'") == ["7", "b"]
    renamed = [{"id": one.get("v")} for one in records]
    assert len(list(dynaferry.read(renamed, where=f'(id IN @"{name}")'))) == 2


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("ids.csv", b"k1\nk2\n", "looks like data.* ends in .txt"),
        ("ids.csv", b"ann\nbob\n", "no column 'id', but only ann"),
        ("ids.csv", b"id,n\nk1,1\n,2\n", "Line 3 has no text or number"),
        ("ids.jsonl", b'{"id": "k1"}\n{"id": \n{"id": "k2"}\n', "Line 2 cannot be read"),
        ("ids.txt", "k1\n".encode("utf-16"), "is not UTF-8 text"),
        ("ids.txt", b"k1 \n", "'k1 ' has spaces round it"),
        ("ids.csv", b"id,n\n k1,1\n", "' k1' has spaces round it"),
        ("ids.txt", b"", "It is empty"),
        ("other.txt", None, "There is no file"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(db, name, content, phrase):
    table = db.create(items=numbered(3))
    if content is not None:
        Path(name).write_bytes(content)

    with pytest.raises(RefusedError, match=phrase):
        dynaferry.delete(table.name, where=f"id IN @{name}")
    table.holds(*numbered(3))


def test_not_in_deletes_nothing_for_a_list_that_keeps_nothing_or_for_a_null(cli, db):
    items = [item("a", user="1"), item("b", user="2"), item("c") | {"user": {"NULL": True}}]
    table = db.create(items=items)
    delete = "delete", table.name, "--where", "user NOT IN @keep.txt"
    for content in ("\n", '"1"\n'):
        write("keep.txt", content)
        cli(*delete, status=2).says("would keep no item")

    write("keep.txt", "1\n")
    cli(*delete, status=1).says("1 deleted", "matches only because this is NULL")
    table.holds(items[0], items[2])


def test_a_job_resumes_with_its_own_list_and_remembers_what_it_found(cli, db, proxy):
    source, target = db.create(items=numbered(250)), db.create()
    write("ids.txt", listed := "".join(f"k{n}\n" for n in range(252)))
    copy = "copy", source, target, "--where", "id IN @ids.txt", "--resume", "--json"
    gate = proxy.gate("BatchGetItem", lambda call: b'"k99"' in call.body)
    first = cli.start(*copy)
    gate.wait()
    eventually(lambda: [job for job in dynaferry.jobs().jobs if job.get("read") == 198])
    first.kill()
    proxy.heal()

    write("ids.txt", "k1\n")
    assert cli(*copy, status=2).json["error_code"] == "input_changed"
    write("ids.txt", listed)
    done = cli(*copy, "--segments=3")

    assert done.counts("written", "first_values_not_found") == (250, [["k250"], ["k251"]])
    target.holds(*numbered(250))


def test_additions_are_known_by_their_list_wherever_it_lies(cli, db):
    table = db.create(items=numbered(2))

    def add(file, content, status):
        where = f"id IN @{write(file, content)}"
        cli("update", table.name, "--update-expression=ADD n 10", "--where", where, status=status)

    add("try1/ids.txt", "k0\nnobody\n", 0)
    add("try2/ids.txt", "nobody\r\nk0\r\n", 2)
    add("try1/ids.txt", "k1\n", 0)
    table.holds(item("k0", n=10), item("k1", n=11))


def test_a_resumed_delete_does_not_say_that_the_values_it_erased_matched_nothing(cli, db, proxy):
    table = db.create(items=numbered(3))
    write("ids", "k0\nk1\nk2\nk9")
    delete = "delete", table.name, "--where=id IN @ids", "--resume"
    proxy.on("DeleteItem", lambda call: call.forward() and DROP)
    first = cli.start(*delete)
    eventually(lambda: not table.items())
    first.kill()
    proxy.heal()

    assert cli(*delete, "--json").json["first_values_not_found"] == [["k9"]]


def test_verify_names_the_values_too_and_a_set_is_not_looked_up(cli, db):
    stem = fresh_name()
    items = [item("a", tags={"SS": ["x"]})]
    table, other = (db.create(name=stem + name, items=items) for name in ("a-1", "b-1"))
    write("lists/1.txt", "a\n")
    write("lists/2.txt", "x\n")

    for ends in ((table, other), (f"{stem}a-*", f"{stem}b-*")):
        done = cli("verify", *ends, "--where=id IN @lists/*.txt", "--json")
        assert done.says("matched nothing").counts("same", "values_not_found") == (1, 1)
    cli("delete", table, "--where=tags IN @lists/2.txt", status=2).says("of type SS")


def test_an_incremental_load_begins_again_for_another_list(cli, db):
    with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE rows AS SELECT 'a' AS id, 1 AS n UNION SELECT 'b', 2")
    table = db.create()
    for values in ("b", "a\nb"):
        write("ids", values)
        cli(
            "copy", "sqlite:///a.db", table, "--table=rows", "--incremental=n", "--where=id IN @ids"
        )

    table.holds(item("a", n=1), item("b", n=2))


def test_workers_read_a_list_and_report_on_it(cli, db):
    source, target = db.create(items=numbered(150)), db.create()
    write("ids.txt", "".join(f"k{n}\n" for n in range(1, 151)))

    done = cli("copy", source, target, "--where", "id IN @ids.txt", "--workers", 2, "--quiet")

    done.says("1 listed value matched nothing:\n  'k150'")
    assert len(target.items()) == 149


def test_a_user_is_erased_from_a_pattern_of_tables_and_put_back(cli, db):
    stem = fresh_name()
    users = db.create(name=f"{stem}-users", items=[item("a", user="a"), item("b", user="b")])
    events = db.create(name=f"{stem}-events", items=[item("1", user="c"), item("2", user="b")])
    other = db.create(name=f"{stem}-other", items=numbered(1))
    write("erase.txt", "a\nc\nnobody\n")
    erase = "delete", f"{stem}-*", "--where", "user IN @erase.txt"

    cli(*erase, "--dry-run").says("there would be 2 deleted")
    cli(*erase, "--undo-log", "erase.undo", status=2).says("Put a * in --undo-log")
    done = cli(*erase, "--undo-log", "erase-*.undo", "--json")

    assert done.counts("deleted", "first_values_not_found") == (2, [["nobody"]])
    users.holds(item("b", user="b"))
    events.holds(item("2", user="b"))
    other.holds(*numbered(1))
    cli("undo", f"erase-{users.name}.undo")
    assert len(users.items()) == 2


def test_additions_to_a_pattern_of_tables_are_applied_once(cli, db, proxy, lasting_state):
    stem = fresh_name()
    tables = [db.create(name=f"{stem}-{name}-x", items=numbered(2)) for name in "ab"]
    add = "update", f"{stem}-*-*", "--update-expression=ADD n 10", "--resume"
    gate = proxy.gate("TransactWriteItems", lambda call: tables[1].name.encode() in call.body)
    first = cli.start(*add)
    gate.wait()
    eventually(lambda: "1 of 2 tables done" in str(dynaferry.jobs().jobs))
    first.kill()
    proxy.heal()

    cli(*add)
    cli(*add, status=2).says("This job has run before")
    for table in tables:
        table.holds(item("k0", n=10), item("k1", n=11))


def test_a_delete_from_a_pattern_asks_once_and_names_the_tables(db):
    stem, questions = fresh_name(), []
    tables = [db.create(name=f"{stem}-{name}", items=numbered(1)) for name in "ab"]

    class Declining(dynaferry.Reporter):
        def confirm(self, question):
            questions.append(question)
            return False

    with pytest.raises(RefusedError, match="not confirmed"):
        dynaferry.delete(f"{stem}-*", all=True, reporter=Declining())
    (question,) = questions
    assert f"EVERY item of 2 tables ({stem}-a, {stem}-b)" in question
    assert all(table.items() for table in tables)


def test_a_sync_follows_a_list_and_the_lambda_function_refuses_one(cli, db):
    old, new = db.create(items=numbered(3), stream=BOTH), db.create()
    where = "--where", f"id IN @{write('ids.txt', 'k1')}"

    cli("sync", old.name, new.name, *where, "--cutover", *NOW)
    new.holds(item("k1", n=1))
    cli("lambda", "package", "out.zip", *where, status=2).says("cannot read the file")


def test_a_sample_keeps_a_users_items_together_in_every_table_and_run():
    texts = [{"id": n, "user": str(n)} for n in range(2000)]
    numbers = json_lines("numbers.jsonl", [{"id": n, "user": float(n)} for n in range(2000)])

    tenth = ids(texts, "sample(user, 10)")

    assert 160 < len(tenth) < 240
    assert ids(numbers, "sample(user, 10)") == tenth
    assert set(ids(texts, "sample(user, 0.5)")) < set(tenth)
    assert len(ids(texts, "NOT sample(user, 10)")) == 2000 - len(tenth)
    assert len(ids([*texts, {"id": -1}, {"id": -2, "user": None}], "sample(user, 100)")) == 2000
    # These are the first numbers whose SHA-256 is in the lowest tenth.
    assert json.dumps(tenth[:4], default=int) == "[9, 39, 49, 51]"


@pytest.mark.parametrize(
    "where", ["sample(id, 0)", "sample(id, 101)", "sample(id, n)", "(a, b) IN (1)", "1 IN @f"]
)
def test_a_malformed_sample_or_list_is_refused(where):
    with pytest.raises(RefusedError, match="cannot be read at character"):
        dynaferry.read([], where=where)
