"""`ls`, `--table`, `--at` and `--keep`, on a folder of backups; and dates in file names."""

import json
import shutil
import time
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Format, Read, Shape
from support.command import on_terminal, read_items, write
from support.db import Table, item
from support.exports import write_export
from support.proxy import Reply, error
from support.servers import ROOT

T, HOUR = 1_700_000_000, 3600
S3_DENIED = Reply(b"<Error><Code>AccessDenied</Code></Error>", 403)


def back_up(table, folder="nightly/", day=None, keep=None, **shape):
    """With a `day` of December 2026, as if it had been made at two that night."""
    made = dynaferry.copy(str(table), folder, format=Format(keep=keep), shape=Shape(**shape)).backup
    if day:
        summary = Path(made, "manifest-summary.json")
        times = dict.fromkeys(["startTime", "endTime", "exportTime"], f"2026-12-{day}T02:00:00.5Z")
        summary.write_text(json.dumps(json.loads(summary.read_text()) | times))
        summary.with_suffix(".md5").unlink()
    return made


def left(folder="nightly/"):
    return sorted(Path(backup.folder).name for backup in dynaferry.ls(folder))


def names(*folders):
    return sorted(Path(folder).name for folder in folders)


def test_table_and_at_choose_among_backups(cli, env):
    a, b = env.create("a", items=[]), env.create("b", items=[item("other")])
    for day in (23, 24, 25):
        a.put(item("k", day=day))
        back_up(a, day=day)
    back_up(b, day=25)

    def day_at(*options):
        return cli("copy", "nightly", "-", "--table", a.name, *options).json["Item"]["day"]["N"]

    assert day_at() == "25"
    assert day_at("--at", "2026-12-24") == day_at("--at", "2026-12-24T02:00:00Z") == "24"
    assert day_at("--at", "2026-12-24T01:59:59") == day_at("--at", "2026-12-24T02:30+01:00") == "23"
    cli("copy", "nightly", "-", status=2).says("several tables", "--table")
    cli("copy", "nightly", "-", "--table", "nope", status=2).says("no backup", b.name)
    cli("copy", "nightly", "-", "--at", "2026-12-01", status=2).says("oldest is of 2026-12-23")
    cli("copy", "nightly", "-", "--at", "yesterday", status=2).says("not a time")

    pattern = f"{env.prefix}-prod-*"
    options = "--create", "--table", pattern, "--at", "2026-12-24", "--json"
    assert cli("copy", "nightly", env.all("old"), *options).json["tables_passed_over"] == [b.name]
    env.table("old", "a").holds(item("k", day=24))
    assert not env.table("old", "b").exists()


def test_at_stops_a_chain_of_exports(cli, db):
    write_export("prefix", [item("a", v=0)], T)
    for v in (1, 2):
        change = {"Keys": item("a"), "NewImage": item("a", v=v)}
        write_export("prefix", [change], T + v * HOUR, T + (v - 1) * HOUR)
    at = "--at", "2023-11-14T23:59:00Z"
    chosen = cli("copy", "prefix", "-", *at).says("as of 2023-11-14T23:13:20")
    assert chosen.json["Item"] == item("a", v=1)
    cli("copy", "prefix", "out/*.jsonl", *at)
    assert read_items(next(Path("out").iterdir())) == [item("a", v=1)]
    assert [one.kind for one in dynaferry.ls("prefix")] == ["export", *["incremental export"] * 2]


def test_a_table_that_was_re_created_is_restored_from_its_newest_backup(cli, env):
    table = env.create("a")
    back_up(table, day=23)
    table.call("DeleteTable")
    back_up(env.create("a", items=[item("new")]), day=24)
    assert cli("copy", "nightly", "-").json["Item"] == item("new")
    assert len(cli("copy", "nightly", "-", "--at", "2026-12-23").out.splitlines()) == 3


def test_a_restore_notices_the_tables_that_a_backup_of_many_did_not_reach(cli, db, proxy, env):
    a, b = env.create("a"), env.create("b")
    cli("copy", env.all(), "nightly/")
    c = env.create("c")
    denied = error("AccessDeniedException")
    proxy.on(
        "Scan", lambda s: denied if "Segment" in s.json and s.json["TableName"] > a.name else None
    )
    cli("copy", env.all(), "nightly/", status=3)
    proxy.heal()

    restored = cli("copy", "nightly/", "ddb://r-*", "--create", "--json", "--quiet", status=1)
    restored.says(f"none of {b.name}. This one is of", f"none of {c.name}. Nor has an older")
    assert [one["ok"] for one in restored.json["tables"]] == [True, False, False]
    Table(db, f"r-{b.name}").holds(*b.items())
    cli("copy", "nightly/", "ddb://r-*", "--table", a.name)
    cli("copy", "nightly/", "-", "--table", b.name).says(f"has none of {b.name}")
    cli("copy", env.all(), "nightly/", "--resume")
    cli("copy", "nightly/", "ddb://r-*", "--create")


def test_ls_says_whether_each_backup_is_whole(cli, env):
    table = env.create("a")
    whole, lacks_data, garbled, unfinished = (back_up(table) for _ in range(4))
    partial, shaped = back_up(table, limit=1), back_up(table, set={"x": "y"})
    next(Path(lacks_data, "data").iterdir()).unlink()
    write(garbled + "manifest-summary.json", b"\xff{")
    Path(unfinished, "manifest-summary.json").unlink()
    listed = {
        Path(one["folder"]).name: one for one in cli("ls", "nightly", "--json").json["backups"]
    }
    folders = whole, lacks_data, garbled, unfinished, partial, shaped
    states = [listed[Path(folder).name]["state"] for folder in folders]
    assert states == ["whole", "damaged", "damaged", "unfinished", "partial", "shaped"]
    first = listed[Path(whole).name]
    assert (first["table"], first["items"], first["whole"]) == (table.name, 3, True)
    assert len(cli("ls", "nightly").says("partial: --limit").out.splitlines()) == 7
    cli("ls", "nowhere/", status=2).says("no file")


def test_keep_removes_only_our_older_backups_of_the_same_kind(cli, env):
    table, other = env.create("a"), env.create("b")
    oldest, older, newer, damaged = (back_up(table) for _ in range(4))
    next(Path(damaged, "data").iterdir()).unlink()
    write(oldest + "notes.txt", "mine")
    unfinished = back_up(table)
    Path(unfinished, "manifest-summary.json").unlink()
    others = [back_up(other), back_up(table, where="n = 1"), write_export("nightly", [], T)]
    deeper = back_up(table, "nightly/kept/")

    result = cli("copy", table, "nightly/", "--keep", 2, "--json").says("Removed 2 older backups")
    assert names(*result.json["removed_backups"]) == names(oldest, older)
    assert not Path(older).exists()
    assert [path.name for path in Path(oldest).iterdir()] == ["notes.txt"]
    shutil.rmtree(oldest)
    assert left() == names(result.json["backup"], newer, damaged, unfinished, deeper, *others)


def test_a_backup_that_is_not_whole_removes_no_whole_one(cli, env):
    table = env.create("a")
    kept = [back_up(table), back_up(table, where="n = 1")]
    kept += [back_up(table, keep=1, limit=1), back_up(table, keep=1, where="n = 2")]
    assert left() == names(*kept)

    shape = {"set": {"copy": "{n}"}}
    kept.append(back_up(table, **shape))
    table.put(item("without n"))
    with_rejects = cli("copy", table, "nightly/", "--set", "copy={n}", "--keep=1", status=1)
    with_rejects.says("removes nothing")
    assert len(left()) == len(kept) + 1


def test_nothing_is_removed_until_the_new_backup_is_whole(cli, db, proxy, env):
    table, folder = env.create("a"), f"s3://{db.bucket()}/n/"
    old = back_up(table, folder)
    gate = proxy.gate("PUT", lambda call: "manifest-summary.json" in call.path)
    running = cli.start("copy", table, folder, "--keep", 1)
    gate.wait()
    running.kill()
    proxy.heal()
    assert [one.folder for one in dynaferry.ls(folder) if one.whole] == [old]

    # Killed again, half-way through the removal.
    gate = proxy.gate("DELETE", lambda call: "manifest-files.json" in call.path)
    running = cli.start("copy", table, folder, "--keep", 1, "--resume")
    gate.wait()
    running.kill()
    proxy.heal()
    (new,) = dynaferry.ls(folder)
    assert (new.whole, new.folder != old) == (True, True)
    assert len(cli("copy", folder, "-").out.splitlines()) == 3
    cli("copy", table, folder, "--keep", 1, "--resume")
    objects = db.client("s3").list_objects_v2(Bucket=folder.split("/")[2])["Contents"]
    assert all(Path(new.folder).name in one["Key"] for one in objects)


@pytest.mark.parametrize("many", [False, True])
def test_a_removal_that_is_denied_leaves_no_job_in_the_next_backups_way(cli, db, proxy, env, many):
    table, folder = env.create("a"), f"s3://{db.bucket()}/n/"
    source = env.all() if many else table
    cli("copy", source, folder)
    proxy.on("DELETE", lambda call: None if "uploadId" in call.path else S3_DENIED)
    cli("copy", source, folder, "--keep", 1, status=3).says("backup was made", "s3:DeleteObject")
    assert not dynaferry.jobs().jobs
    assert len(left(folder)) == 2


def test_keep_counts_each_tables_backups_and_clears_the_lists_of_old_runs(cli, env):
    env.create("a"), env.create("b")
    runs = [cli("copy", env.all(), "nightly/", "--keep", 2, "--json").json for _ in range(3)]
    assert left() == names(*(table["backup"] for run in runs[1:] for table in run["tables"]))
    assert len(list(Path("nightly/AWSDynamoDB/runs").iterdir())) == 2


def test_backups_of_version_1_are_listed_and_restored_by_name(cli, db, env):
    shutil.copytree(ROOT / "tests/project/version_1/backups_of_tables", "nightly")
    listed = [(one.table, one.items, one.whole) for one in dynaferry.ls("nightly")]
    assert listed == [("orders", 2, True), ("users", 1, True)]
    back_up(env.create("a"), keep=1)
    cli("copy", "nightly", env.all("r"), "--create")
    env.table("r", "users").holds(item("ann", age=34))
    assert len(env.table("r", "orders").items()) == 2
    assert dynaferry.copy("nightly", "old.jsonl", read=Read(table="users")).written == 1

    shutil.copytree(ROOT / "tests/project/version_1/backup", "nightly", dirs_exist_ok=True)
    cli("copy", "nightly", env.all("r"), status=2).says("names no table", "--table '*'")
    cli("copy", "nightly", env.all("r"), "--table", "*")


def test_a_file_name_takes_a_date_which_a_resume_keeps(cli, proxy, env):
    table = env.create("a")
    cli("copy", table, "a%20b-100%%-%Y.jsonl")
    assert Path(f"a%20b-100%-{time.strftime('%Y')}.jsonl").exists()

    gate = proxy.gate("Scan", lambda call: "Segment" in call.json)
    running = cli.start("copy", table, "zone%z.jsonl", env={"TZ": "UTC0"})
    gate.wait()
    running.kill()
    proxy.heal()
    cli("copy", table, "zone%z.jsonl", "--resume", env={"TZ": "JST-9"})
    assert [path.name for path in Path().glob("zone*")] == ["zone+0000.jsonl"]


def test_two_chains_of_a_table_are_each_read_to_their_own_end(cli):
    for folder, last in (("short", 1), ("long", 2)):
        write_export(folder, [item("a", v=0)], T)
        for v in range(1, last + 1):
            change = {"Keys": item("a"), "NewImage": item("a", v=v)}
            write_export(folder, [change], T + v * HOUR, T + (v - 1) * HOUR)
    compared = cli("verify", "short/", "long/", "--table", "*", "--key=id", "--json", status=1)
    assert compared.json["different"] == 1


def test_keep_applies_to_copies_of_backups(cli, env):
    table = env.create("a")
    for _ in range(2):
        back_up(table)
        cli("copy", "nightly/", "offsite/", "--table", "*", "--keep", 1)
    assert [one.time for one in dynaferry.ls("offsite")] == [dynaferry.ls("nightly")[-1].time]


def test_two_accounts_in_one_folder_are_told_apart(cli, db, env):
    elsewhere = type(env)(type(db)(db.url, account="222222222222"))
    elsewhere.prefix = env.prefix
    env.create("a"), elsewhere.create("a"), elsewhere.create("z")
    cli("copy", env.all(), "nightly/")
    cli("copy", env.all(), "nightly/", env={"AWS_ACCESS_KEY_ID": "222222222222"})
    assert ":222222222222:" in cli("ls", "nightly").out
    advice = cli("copy", "nightly/", "out/*.jsonl", status=2).err.split("'")[1]
    assert cli("copy", "nightly/", "out/*.jsonl", "--table", advice, "--json").json["written"] == 3


def test_a_damaged_backup_stops_only_a_restore_that_might_have_chosen_it(cli, env):
    a, b = env.create("a"), env.create("b")
    old, _, _, newest = back_up(a), back_up(a), back_up(b), back_up(b)
    write(old + "manifest-summary.json", "{")
    assert cli("copy", "nightly/", "1/*.jsonl", "--json").json["files_passed_over"] > 0
    write(newest + "manifest-summary.json", "{")
    cli("copy", "nightly/", "-", "--table", a.name).says("Ignored damaged")
    cli("copy", "nightly/", "-", "--table", b.name, status=2).says("is damaged")
    cli("copy", "nightly/", "2/*.jsonl", status=2).says("is damaged")


def test_a_backup_from_the_future_is_not_taken_for_the_newest_unasked(cli, env):
    table = env.create("a")
    summary = Path(back_up(table), "manifest-summary.json")
    summary.write_text(
        json.dumps(json.loads(summary.read_text()) | {"exportTime": "2999-01-01T00:00:00Z"})
    )
    back_up(table)
    cli("copy", "nightly/", "-", status=2).says("in the future")


def test_ls_fits_a_terminal_whatever_the_names(env):
    back_up(table := env.create("orders-of-the-last-quarter"))
    lines = on_terminal("ls", "nightly/").splitlines()[-2:]
    assert lines[0] == table.name
    assert ("whole" in lines[1], len(lines[1]) <= 80) == (True, True)


def test_keep_spares_the_last_backup_before_most_items_were_lost(cli, env):
    table = env.create("a")
    back_up(table)
    full = back_up(table)
    dynaferry.delete(str(table), all=True)
    for _ in range(2):
        back_up(table, keep=2)
    result = cli("copy", env.all(), "nightly/", "--keep", 2, "--json").says("it has 3 items")
    assert names(*result.json["spared_backups"]) == names(full)
    assert [backup.items for backup in dynaferry.ls("nightly")] == [3, 0, 0]
    table.put(item("a"), item("b"))
    assert names(back_up(table, keep=1)) == left()


def test_keep_spares_the_last_backups_of_the_tables_that_were_replaced(cli, env):
    def replace_table(items=None):
        table.call("DeleteTable")
        env.create("a", items=items)

    table = env.create("a")
    back_up(table)
    last = back_up(table)
    for items in ([], [], None):
        replace_table(items)
        back_up(table, keep=1)
    result = cli("copy", table, "nightly/", "--keep", 1, "--json").says("has been replaced")
    assert left() == names(last, result.json["backup"])
    # A table that is made anew each night does not fill the folder.
    replace_table()
    assert names(result.json["backup"], back_up(table, keep=1)) == left()


def test_keep_does_not_take_two_pipes_for_one_source(cli):
    for folder in ("users/", "orders/"):
        cli("copy", "-", folder, stdin=b'{"id": "a"}\n')
        cli("copy", folder, "offsite/", "--keep", 1)
    assert len(left("offsite")) == 2
    cli("copy", "-", "users/", "--keep", 1, stdin=b'{"id": "b"}\n', status=2).says("same pipe")
    assert len(left("users")) == 1


def test_a_restore_of_many_does_not_take_the_last_backups_from_before_a_mask(cli, env):
    env.create("a"), env.create("b")
    cli("copy", env.all(), "nightly/")
    cli("copy", env.all(), "nightly/", "--mask", "table")
    cli("copy", "nightly/", "out/*.jsonl", status=2).says("(--mask)", "out of date")
    assert not Path("out").exists()
