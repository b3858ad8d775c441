import json
import shutil
from pathlib import Path

import pytest

import dynaferry
from support.command import eventually, job_status, read_items, read_lines
from support.db import bag, item, numbered
from support.exports import HOUR, change, write_export

T = 1_700_000_000.123
FINAL = [item("a", v=3), item("c", v=1), item("d", v=1)]


@pytest.fixture
def chain():
    """A full export, then one window with both images and one with new images only."""
    full = write_export("prefix", [item("a", v=1), item("b", v=1), item("c", v=1)], T)
    first = [
        change(item("a"), item("a", v=2), item("a", v=1)),
        change(item("b"), None, item("b", v=1)),
        change(item("e"), item("e")),
    ]
    second = [
        change(item("a"), item("a", v=3)),
        change(item("d"), item("d", v=1)),
        change(item("e")),
    ]
    return (
        full,
        write_export("prefix", first, T + HOUR, T),
        write_export("prefix", second, T + 2 * HOUR, T + HOUR),
    )


def test_a_chain_is_replayed_into_a_table_and_gives_the_final_state_in_a_file(cli, db, chain):
    shutil.move("prefix", "moved elsewhere")
    table = db.create()
    assert cli("copy", "moved elsewhere", table, "--json").counts(
        "read", "written", "deleted", "repeated_keys"
    ) == (
        9,
        7,
        2,
        0,
    )
    table.holds(*FINAL)
    cli("verify", "moved elsewhere", table)
    cli("copy", "moved elsewhere", "out.jsonl")
    assert bag(read_items("out.jsonl")) == bag(FINAL)


def test_a_later_export_waits_for_the_one_before_it_also_across_a_kill(cli, db, proxy, chain):
    table = db.create()
    gate = proxy.gate("BatchWriteItem", lambda call: item("a", v=1) in call.items)
    # One item to a request, so that the gate holds no other.
    running = cli.start("copy", "prefix", table, "--batch-size", 1)
    gate.wait()
    eventually(lambda: job_status().get("read") == 1 and len(table.items()) == 2)
    table.holds(item("b", v=1), item("c", v=1))
    running.kill()
    proxy.heal()
    assert cli("copy", "prefix", table, "--resume", "--json").json["read"] == 9
    table.holds(*FINAL)


def test_deletes_follow_a_new_key(cli, db, chain):
    table = db.create("pk:S")
    cli("copy", "prefix", table, "--set", "pk=X#{id}")
    assert table.column("v", key="pk") == {"X#a": "3", "X#c": "1", "X#d": "1"}


def test_one_export_is_applied_alone_however_it_is_named(db, chain):
    full, first, _ = chain
    data = read_lines(f"{full}/manifest-files.json")[0]["dataFileS3Key"]
    shared = read_lines(f"{first}/manifest-files.json")[0]["dataFileS3Key"]
    for name, read in {
        full: 3,
        f"{full}/manifest-summary.json": 3,
        f"{full}/data": 3,
        data: 2,
        shared: 2,
    }.items():
        assert dynaferry.copy(name, str(db.create())).read == read
    table = db.create(items=[item("b"), item("own")])
    dynaferry.copy(first, str(table))
    table.holds(item("a", v=2), item("e"), item("own"))


def test_ion_exports_full_and_incremental(cli, db):
    write_export(
        "p",
        ["$ion_1_0 {Item:{id:16500000001d2,s:$dynamodb_NS::[1.,2.]}}", "$ion_1_0 {Item:{id:2.}}"],
        T,
    )
    record = "$ion_1_0 {Record:{Keys:{id:%s},Metadata:{WriteTimestampMicros:1.}%s}}"
    write_export(
        "p",
        [record % ("1650000000100.", ""), record % ("2.", ",NewImage:{id:2.,b:{{AP8=}}}")],
        T + HOUR,
        T,
    )
    table = db.create("id:N")
    cli("copy", "p", table)
    table.holds(item(2, b={"B": "AP8="}))
    assert cli("copy", "p", "-").json == {"Item": item(2, b={"B": "AP8="})}


def test_a_gap_an_overlap_or_several_tables_are_refused(cli, db, chain):
    table = db.create()
    other = write_export("prefix", [item("x")], T, table_id="two")
    cli("copy", "prefix", table, status=2).says("several tables: one, two", "--table")
    shutil.rmtree(other)
    shutil.rmtree(chain[1])
    cli("copy", "prefix", table, status=2).says(
        "a gap", "ends at 2023-11-14T22:13:20.123Z", "starts at 2023-11-14T23:13:20.123Z"
    )
    write_export("prefix", [], T + 1.5 * HOUR, T)
    cli("copy", "prefix", table, status=2).says("an overlap")
    table.holds()


def test_the_newest_full_export_that_the_chain_fits_is_the_start(cli, chain):
    write_export("prefix", [item("stray")], T + HOUR / 2)
    assert len(cli("copy", "./prefix", "-").out.splitlines()) == len(FINAL)
    write_export("prefix", [item("newest")], T + 3 * HOUR)
    assert cli("copy", "./prefix", "-").json == {"Item": item("newest")}


@pytest.mark.parametrize("damage", ["missing", "flipped", "unlisted", "miscounted"])
def test_a_damaged_export_is_an_error_and_never_a_smaller_result(cli, damage):
    folder = Path(write_export("p", numbered(3000), T))
    manifest = folder / "manifest-files.json"
    entries = read_lines(manifest)
    data = Path(entries[2]["dataFileS3Key"])
    if damage == "missing":
        data.unlink()
    elif damage == "flipped":
        data.write_bytes(data.read_bytes()[:4] + b"1234" + data.read_bytes()[8:])
    elif damage == "unlisted":
        del entries[2]
    else:
        entries[2]["itemCount"] += 1
        entries[0]["itemCount"] -= 1
    manifest.write_text("\n".join(map(json.dumps, entries)))
    result = cli("copy", "p", "out.jsonl", status=None)
    assert result.status in ((2, 3) if damage == "miscounted" else (2,))
    result.says(
        {"unlisted": "manifest-files.json lists", "miscounted": ".json.gz holds 1,500"}.get(
            damage, data.name
        )
    )
    assert not Path("out.jsonl").exists()


def test_a_damaged_file_on_s3_gives_none_of_its_items(cli, db):
    s3, bucket, table = db.client("s3"), db.bucket(), db.create()

    def put(key, content):
        damaged = key.endswith(".gz") and len(content) > 30
        s3.put_object(
            Bucket=bucket, Key=key, Body=content[:4] + b"1234" + content[8:] if damaged else content
        )

    write_export("p", [item("a")], T, put=put)
    cli("copy", f"s3://{bucket}/p", table, status=2).says(".json.gz is damaged")
    table.holds()


def test_an_edited_summary_is_only_noted_and_a_manifest_cannot_point_outside(cli):
    folder = Path(write_export("p", [item("a")], T))
    summary, manifest = folder / "manifest-summary.json", folder / "manifest-files.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()), indent=2))
    manifest.write_text(manifest.read_text().replace('"p/', '"../../../etc/'))
    assert cli("copy", "p", "-").says("was edited").json == {"Item": item("a")}


def test_an_export_into_a_narrower_key_is_refused_or_ends_in_exit_1(cli, db):
    write_export("seen", [item("a", at=n) for n in range(4)], T)
    cli("copy", "seen", db.create(), status=2).says("get the key id='a'")
    write_export("unseen", [item("a", at=1), item("a", at=2)], T)
    cli("copy", "unseen", db.create(), status=1).says("chance decided")
