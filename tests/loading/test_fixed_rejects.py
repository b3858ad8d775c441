"""Loading a mended rejects file gives what loading the mended original would, or says why not."""

import json
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Format, Job, Read, Shape, Write
from support.command import eventually, json_lines, read_lines, write
from support.db import item
from support.proxy import error

N = Shape(types={"n": "N"})
# Enough for what follows to be in another batch, and cheap to write.
FILLER = "pad,0,\n" * 1000


def mend(path, old='"x"', new='"1"'):
    return write(path, Path(path).read_text(encoding="utf-8").replace(old, new).encode())


def load_and_mend(source, table, old='"x"', new='"1"', **options):
    options.setdefault("shape", N)
    first = dynaferry.copy(source, str(table), **options)
    return dynaferry.copy(mend(first.rejects_file, old, new), str(table), **options)


@pytest.mark.parametrize("between", ["", FILLER], ids=["one batch", "two batches"])
@pytest.mark.parametrize(
    ("bad", "old", "new"),
    [("{},x,", '"x"', '"1"'), ("{},1", '"1"]', '"1",""]'), ('{},1,"q"r', '\\"q\\"r', "")],
    ids=["cast", "width", "quotes"],
)
def test_a_later_row_wins_and_an_earlier_one_does_not(db, between, bad, old, new):
    rows = f"id,n,v\nb,5,\n{bad.format('a')}\n{bad.format('b')}\n{between}a,2,\n"
    table = db.create()

    second = load_and_mend(write("a.csv", rows), table, old, new)

    assert (second.written, second.skipped, second.rejected) == (1, 1, 0)
    assert table.column("n").items() >= {("a", "2"), ("b", "1")}


def test_a_later_delete_wins_over_a_refused_item(db, proxy):
    table = db.create()
    changes = [
        {"PutRequest": {"Item": item("a", n="x")}},
        {"PutRequest": {"Item": item("b", n="x")}},
        *[{"PutRequest": {"Item": item("pad")}}] * 1000,
        {"DeleteRequest": {"Key": item("a")}},
    ]
    refusal = error("ValidationException", "no")
    proxy.on("BatchWriteItem", lambda call: refusal if b'"x"' in call.body else None)

    load_and_mend(json_lines("a.jsonl", changes), table, shape=Shape())

    table.holds(item("b", n="1"), item("pad"))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Write(mode="merge"), item("a", n=2, v="first")),
        (Write(newer_by="n"), item("a", n=3, v="first")),
        (Write(update_expression="ADD n :n"), item("a", n=5)),
        (Write(update_expression="SET n = :n REMOVE w, z"), item("a", n=2)),
    ],
    ids=["merge", "newer-by", "counter", "assignment"],
)
def test_each_mode_gives_what_the_mended_original_would(db, mode, expected):
    table = db.create()

    second = load_and_mend(
        write("a.csv", "id,n,v\na,x,first\na,2,\n"), table, new='"3"', write=mode
    )

    assert second.ok
    table.holds(expected)


@pytest.mark.parametrize(
    "mode", [Write(mode="insert"), Write(update_expression="ADD n :n SET v = :v")]
)
def test_an_order_that_cannot_be_made_good_is_a_reject_again(db, mode):
    table = db.create()

    second = load_and_mend(write("a.csv", "id,n,v\na,x,p\na,2,q\nb,x,r\n"), table, write=mode)

    assert [reject["line"] for reject in second.first_rejects] == [1]
    table.holds(item("a", n=2, v="q"), item("b", n=1, v="r"))


@pytest.mark.parametrize("bad", [",1", "typo,x"], ids=["unreadable key", "changed key"])
def test_a_new_key_is_written_over_an_item_only_when_the_user_says_so(db, bad):
    table = db.create()
    first = dynaferry.copy(write("a.csv", f"id,n\n{bad}\n{bad}\na,2\n"), str(table), shape=N)
    lines = zip(read_lines(first.rejects_file), "ab", strict=True)
    json_lines("mended.jsonl", [one | {"record": {"id": id, "n": "1"}} for one, id in lines])

    second = dynaferry.copy("mended.jsonl", str(table), shape=N)
    third = dynaferry.copy(second.rejects_file, str(table), shape=N)
    assert 'set "replaced" to false' in third.first_rejects[0]["reason"]
    table.holds(item("a", n=2), item("b", n=1))

    forced = mend(third.rejects_file, '"replaced":null', '"replaced":false')
    assert dynaferry.copy(forced, str(table), shape=N).ok
    table.holds(item("a", n=1), item("b", n=1))


def test_a_reject_that_is_still_bad_stays_replaced(db):
    table = db.create()
    first = dynaferry.copy(write("a.csv", "id,n\na,x\na,2\n"), str(table), shape=N)

    assert load_and_mend(first.rejects_file, table).skipped == 1
    table.holds(item("a", n=2))


@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_row_from_after_a_resume_wins(db, while_stopped):
    table = db.create()
    write("a.csv", f"id,n,v\na,x,\n{FILLER}a,2,\n")
    with pytest.raises(dynaferry.StoppedError):
        dynaferry.copy("a.csv", str(table), shape=N, job=Job(max_rejects=0, rejects="bad.jsonl"))
    if while_stopped:
        mend("bad.jsonl")
    dynaferry.copy("a.csv", str(table), shape=N, job=Job(resume=True, rejects="bad.jsonl"))

    second = dynaferry.copy(mend("bad.jsonl"), str(table), shape=N)

    assert (second.rejected, second.skipped) == ((1, 0) if while_stopped else (0, 1))
    assert table.column("n")["a"] == "2"


def test_the_options_of_the_original_file_do_not_apply(db):
    table = db.create()
    write("a.txt", "title\nid;n\né;x\nb;x\nc;3\n".encode("cp1252"))
    options = {
        "format": Format(encoding="cp1252", from_format="csv", delimiter=";", skip_rows=1),
        "shape": Shape(types={"n": "N"}, limit=1),
        "job": Job(rejects="bad.jsonl"),
    }

    assert load_and_mend("a.txt", table, **options).ok
    table.holds(item("é", n=1), item("b", n=1), item("c", n=3))


def test_overwrite_spares_the_file_that_is_being_loaded(db):
    table = db.create()
    options = {"format": Format(overwrite=True), "job": Job(rejects="bad.jsonl")}

    second = load_and_mend(write("a.csv", "id,n\na,x\nb,y\n"), table, **options)

    assert [len(read_lines(name)) for name in ("bad.jsonl", second.rejects_file)] == [2, 1]


def test_options_about_a_source_table_do_not_apply(db):
    table = db.create()
    first = dynaferry.copy(write("a.csv", "id,n\na,x\n"), str(table), shape=N)

    dynaferry.copy(mend(first.rejects_file), str(table), shape=N, read=Read(via_export="s3://b/p"))

    table.holds(item("a", n=1))


def test_the_inferred_types_are_those_of_the_original(db):
    table = db.create()
    write("a.csv", "id,n,zip\na,1,01234\n,2,56789\n")

    load_and_mend("a.csv", table, '"id":""', '"id":"b"', shape=Shape(infer=True))

    table.holds(item("a", n=1, zip="01234"), item("b", n=2, zip="56789"))


def test_the_rejects_of_an_embulk_job_take_its_column_types(cli, db):
    table = db.create()
    columns = [{"name": "id", "type": "string"}, {"name": "n", "type": "long"}]
    source = {"type": "file", "path_prefix": "a.csv", "parser": {"type": "csv", "columns": columns}}
    write("job.yml", json.dumps({"in": source, "out": {"type": "dynamodb", "table": table.name}}))
    write("a.csv", "a,1,extra\nb,1,extra\nb,2\n")
    cli("run", "job.yml", "--rejects", "bad.jsonl", status=1)
    mend("bad.jsonl", ',"extra"', "")

    cli("copy", "bad.jsonl", table, status=1).says("dynaferry run")
    cli("run", "job.yml", "bad.jsonl", "--rejects", "bad.jsonl")

    table.holds(item("a", n=1), item("b", n=2))


def test_a_later_change_replaces_a_reject_of_sync(cli, db):
    source = db.create(items=[item("a", n="x")], stream="NEW_AND_OLD_IMAGES")
    target, rejects = db.create(), Path("bad.jsonl")
    cli.start("sync", source, target, "--type", "n:N", "--rejects", rejects)
    eventually(lambda: rejects.exists() and rejects.read_text())
    source.call("DeleteItem", Key=item("a"))
    eventually(lambda: read_lines(rejects)[0].get("replaced"), seconds=20)

    assert dynaferry.copy(mend(rejects), str(target), shape=N).skipped == 1
    target.holds()


STORED = Path(__file__).parents[1] / "project"


def test_a_stored_file_of_version_2(db):
    table = db.create(items=[item(id, v="new") for id in "abcd"])

    summary = dynaferry.copy(
        STORED / "version_2" / "mended.jsonl",
        str(table),
        shape=Shape(infer=True),
        write=Write(mode="merge"),
    )

    assert (summary.written, summary.skipped, summary.rejected) == (3, 1, 1)
    assert table.column("v") == {"a": "old", "b": "new", "c": "new", "d": "new", "e": "old"}
    table_has_numbers = [one["id"]["S"] for one in table.items() if one.get("n") == {"N": "1"}]
    assert sorted(table_has_numbers) == ["a", "c", "e"]


def test_a_stored_file_of_version_1_does_not_overwrite_unasked(db):
    table = db.create(items=[item("a", v="new")])

    summary = dynaferry.copy(STORED / "version_1" / "mended.jsonl", str(table))

    assert (summary.written, summary.rejected, table.column("v")["a"]) == (6, 1, "new")
