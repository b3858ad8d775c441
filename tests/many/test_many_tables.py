"""A `*` in the ends: a job for each table, with one plan, one summary and one resume."""

import json
import re
from itertools import count
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Job, Write
from support.command import eventually, on_terminal, read_items, write
from support.db import Table, bag, item, numbered
from support.proxy import error, reply

DENIED = error("AccessDeniedException", "not authorized")


def about(table):
    return lambda call: f'"{table.name}"'.encode() in call.body


def by_name(result):
    return {table["name"].rpartition("-")[2]: table for table in result.json["tables"]}


def done_in(cli):
    jobs = json.loads(cli("jobs", "--json").out)["jobs"]
    return next((job.get("phase") for job in jobs if "*" in job.get("title", "")), None)


@pytest.mark.slow
def test_twenty_tables_are_backed_up_killed_resumed_restored_and_verified(cli, db, proxy, env):
    tables = [env.create(f"t{n}", items=numbered(5 + 9 * n, table=n)) for n in range(20)]
    folder = f"s3://{db.bucket()}/nightly/"
    stuck = tables[14:]
    gate = proxy.gate("Scan", lambda c: "Segment" in c.json and any(about(t)(c) for t in stuck))
    running = cli.start("copy", env.all(), folder)
    gate.wait()
    eventually(lambda: done_in(cli) == "14 of 20 tables done")
    running.kill()
    proxy.heal()

    cli("copy", env.all(), folder, status=2).says("--resume")
    proxy.calls.clear()
    resumed = cli("copy", env.all(), folder, "--resume", "--json").says("(14 done already)")
    assert resumed.json["written"] == sum(5 + 9 * n for n in range(20))
    assert {call.json["TableName"] for call in proxy.made("Scan")} == {t.name for t in stuck}
    listed = cli("ls", folder, "--json").json["backups"]
    assert sorted((one["table"], one["whole"]) for one in listed) == sorted(
        (table.name, True) for table in tables
    )

    cli("copy", folder, "ddb://restored-*", "--create")
    for table in tables:
        Table(db, f"restored-{table.name}").holds(*table.items())
    verified = cli("verify", env.all(), f"ddb://restored-{env.prefix}-prod-*", "--json")
    assert verified.json["same"] == resumed.json["written"]
    assert cli("verify", folder, "restored-*", "--json").json["same"] == resumed.json["written"]
    assert cli("verify", env.all(), folder, "--json").json["same"] == resumed.json["written"]
    assert not dynaferry.jobs().jobs


def test_tables_run_side_by_side_after_the_plan_is_shown(cli, proxy, env):
    sources = [env.create(name) for name in "abc"]
    gates = [proxy.gate("BatchWriteItem", about(env.table("staging", name))) for name in "abc"]
    running = cli.start("copy", env.all(), env.all("staging"), "--create")
    for gate, source, name in zip(gates, sources, "abc", strict=True):
        gate.wait()
        assert f"{source} -> {env.table('staging', name)} (new; 3 items)" in running.err
    for gate in gates:
        gate.open()
    running.wait().says("Read 9 records of 3 tables")
    env.table("staging", "b").holds(*sources[1].items())


def test_every_page_of_the_list_of_tables_is_read(cli, proxy, env):
    names = [env.create(name).name for name in "abc"]

    def one_at_a_time(call):
        rest = [name for name in names if name > call.json.get("ExclusiveStartTableName", "")]
        return reply({"TableNames": rest[:1], "LastEvaluatedTableName": next(iter(rest), None)})

    proxy.on("ListTables", one_at_a_time)
    assert cli("copy", env.all(), "out/*.jsonl", "--json").json["written"] == 9
    assert bag(read_items("out/c.jsonl")) == bag(numbered(3, table="c"))


def test_a_fault_in_any_table_is_found_before_the_first_write(cli, proxy, env):
    for name in "abc":
        env.create(name)
    env.create("c", "other:S", role="staging", items=[])
    cli("copy", env.all(), env.all("staging"), "--create", status=2).says(
        "1 of 3 tables cannot be done", "prod-c", "'other'", "Nothing was written"
    )
    write("out/b.jsonl", "mine")
    cli("copy", env.all(), "out/*.jsonl", status=2).says("out/b.jsonl exists")
    cli("copy", env.all(), "backup/", "--max-rcu", "50%", status=2).says("3 of 3", "on demand")
    assert not proxy.made("CreateTable")
    assert [path.name for path in Path().rglob("*.*")] == ["b.jsonl"]
    assert not dynaferry.jobs().jobs


def test_a_target_that_is_also_a_source_is_refused(cli, env):
    env.create("a")
    copy = env.create("a-copy", items=[])
    refused = cli("copy", env.all(), env.all() + "-copy", "--create", status=2)
    refused.says(f"is {copy.name}, which is also a source")
    cli("copy", env.all(), env.all(), "--mode=delete", "--where", "n = 1", status=2).says("source")
    copy.holds()
    assert len(env.table("prod", "a").items()) == 3


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["ALL", "ddb://one"], "Put a *"),
        (["ALL", "all.jsonl"], "Put a *"),
        (["ALL", "-"], "Put a *"),
        (["ddb://*-*", "ddb://new-*"], "more than one *"),
        (["ddb://no-such-*", "backup/"], "No table"),
        (["ddb://one", "ddb://new-*"], "name the target in full"),
        (["ALL", "ddb://new-*", "--create", "--rejects", "r.jsonl"], "* in --rejects"),
        (["ALL", "ddb://new-*", "--create", "--keep", "2"], "--keep does not apply"),
        (["ALL", "backup/", "--at", "2026-01-01"], "--at does not apply"),
        (["ALL", "%F/", "--keep", "2"], "Leave the date out"),
    ],
)
def test_what_cannot_be_meant_is_refused(cli, env, arguments, phrase):
    env.create("a")
    cli("copy", *(env.all() if a == "ALL" else a for a in arguments), status=2).says(phrase)
    assert not list(Path().iterdir())


def test_a_table_that_fails_does_not_stop_the_others(cli, proxy, env):
    for name in "abc":
        env.create(name)
    env.create("d", items=[item("x", big="x" * 409_000)])
    broken = about(env.table("staging", "b"))
    proxy.on("BatchWriteItem", lambda call: DENIED if broken(call) else None)
    command = "copy", env.all(), env.all("staging"), "--create", "--set", "pad=" + "x" * 700
    stopped = cli(*command, "--json", "--quiet", status=3)
    stopped.says("prod-b: failed.", "BatchWriteItem", "1 rejected", "3 of 4 tables done")
    assert "prod-a" not in stopped.err
    assert {name: one["ok"] for name, one in by_name(stopped).items()} == {
        "a": True,
        "b": False,
        "c": True,
        "d": False,
    }
    proxy.heal()
    # The reject of the first run still decides the exit status.
    assert cli(*command, "--resume", "--json", status=1).counts("written", "rejected") == (9, 1)
    assert len(env.table("staging", "b").items()) == 3


def test_the_library_raises_with_the_results_so_far(proxy, env):
    env.create("a"), env.create("b")
    broken = about(env.table("staging", "b"))
    proxy.on("BatchWriteItem", lambda call: DENIED if broken(call) else None)
    with pytest.raises(dynaferry.StoppedError) as raised:
        dynaferry.copy(env.all(), env.all("staging"), write=Write(create=True))
    assert [table.ok for table in raised.value.result.tables] == [True, False]
    proxy.heal()
    summary = dynaferry.copy(
        env.all(), env.all("staging"), write=Write(create=True), job=Job(resume=True)
    )
    assert (summary.ok, summary.written, len(summary.tables)) == (True, 6, 2)


def stop_at(cli, proxy, operation, table, command):
    """Run the command with one table failing."""
    proxy.on(operation, lambda call: DENIED if about(table)(call) else None)
    cli(*command, status=3)
    proxy.heal()


def test_a_resume_does_not_repeat_the_updates_of_a_finished_table(cli, proxy, env):
    targets = [env.create(name, role="sums", items=[]) for name in "ab"]
    for name in "ab":
        env.create(name, items=[item("k", n=5)])
    command = "copy", env.all(), env.all("sums"), "--update-expression", "ADD total :n"
    stop_at(cli, proxy, "TransactWriteItems", targets[1], command)
    cli(*command, "--where", "n > 0", "--resume", status=2).says("other options", "second time")
    cli(*command, "--resume")
    assert [target.column("total") for target in targets] == [{"k": "5"}] * 2


def test_a_resume_takes_in_new_tables_and_targets_that_were_replaced(cli, proxy, env):
    env.create("a"), env.create("b")
    command = "copy", env.all(), env.all("staging"), "--create"
    stop_at(cli, proxy, "BatchWriteItem", env.table("staging", "b"), command)
    env.table("staging", "a").call("DeleteTable")
    env.create("c")
    cli(*command, "--resume").says("done again")
    assert [len(env.table("staging", name).items()) for name in "abc"] == [3, 3, 3]


def test_a_resume_in_another_account_is_another_job(cli, db, proxy, env):
    env.create("a"), env.create("b")
    command = "copy", env.all(), env.all("staging"), "--create"
    stop_at(cli, proxy, "BatchWriteItem", env.table("staging", "b"), command)
    elsewhere = type(env)(type(db)(db.url, account="222222222222"))
    elsewhere.prefix = env.prefix
    elsewhere.create("a"), elsewhere.create("b")
    cli(*command, "--resume", env={"AWS_ACCESS_KEY_ID": "222222222222"})
    assert [len(elsewhere.table("staging", name).items()) for name in "ab"] == [3, 3]


def test_ctrl_c_says_once_how_far_it_came_and_a_pause_reaches_each_table(cli, proxy, env):
    env.create("a"), env.create("b")
    gate = proxy.gate("BatchWriteItem", about(env.table("staging", "b")))
    running = cli.start("copy", env.all(), env.all("staging"), "--create")
    gate.wait()
    eventually(lambda: done_in(cli) == "1 of 2 tables done")
    cli("jobs", "pause", next(job["id"] for job in dynaferry.jobs().jobs if "*" in job["title"]))
    eventually(lambda: [job.get("paused") for job in dynaferry.jobs().jobs] == [True, True])
    running.process.send_signal(2)
    stopped = running.wait(130).says("Interrupted. 1 of 2 tables done.")
    assert stopped.err.count("Interrupted") == 1


def test_a_dry_run_checks_each_table_and_writes_nothing(cli, proxy, env):
    env.create("a"), env.create("b")
    ran = cli("copy", env.all(), env.all("staging"), "--create", "--dry-run")
    ran.says("Would create", "Of 6 records of 2 tables", "Estimate for 6 items")
    cli("copy", env.all(), "backup/", "--dry-run", "--keep", "1")
    assert not proxy.made("CreateTable")
    assert not list(Path().iterdir())


def test_verify_names_the_tables_that_differ(cli, env):
    for name in "ab":
        env.create(name), env.create(name, role="staging")
    env.table("staging", "b").put(item("k1", n=7))
    command = "verify", env.all(), env.all("staging")
    result = cli(*command, "--json", "--quiet", "--diff", "*.diff", status=1)
    result.says("prod-b: 2 same, 1 different", "Compared 2 tables: 5 same, 1 different")
    assert [one["ok"] for one in result.json["tables"]] == [True, False]
    assert len(Path("b.diff").read_text().splitlines()) == 1
    assert cli(*command, "--repair", "--json").json["repaired"] == 1


def test_each_file_of_a_glob_goes_to_a_table(cli, env):
    write("data/a.csv", "id\n1\n"), write("data/b.csv", "id\n2\n")
    cli("copy", "./data/*.csv", env.all(), "--create", "--key", "id")
    assert [env.table("prod", name).items() for name in "ab"] == [[item("1")], [item("2")]]


def test_a_terminal_shows_a_line_for_each_table(proxy, env):
    env.create("a"), env.create("b")
    gate = proxy.gate("BatchWriteItem")
    shown = on_terminal(
        "copy",
        env.all(),
        env.all("staging"),
        "--create",
        watch=lambda text: "prod-b: Copying" in text and "prod-a: Copying" in text and gate.open(),
    )
    lines = re.split(r"[\r\n]", re.sub(r"\x1b\[[0-9;?]*\w", "", shown))
    assert any(line.startswith("0 of 2 tables") for line in lines)
    assert any(line.startswith(f"  {env.prefix}-prod-b: Copying") for line in lines)
    assert max(map(len, lines)) <= 80


def test_ls_lists_tables(cli, proxy, env):
    env.create("a", "pk:S", "sk:N", items=[], capacity=(5, 7), indexes=["g:S"])
    hidden = env.create("b")
    env.create("c", role="other")
    head, first, second = cli("ls", env.all().removeprefix("ddb://")).out.splitlines()
    assert head.split() == ["TABLE", "KEY", "ITEMS", "SIZE", "BILLING"]
    assert re.split("  +", first)[1:] == ["pk:S sk:N", "0", "0 B", "5 RCU, 7 WCU"]
    assert second.endswith("on-demand")
    proxy.on("DescribeTable", lambda call: DENIED if about(hidden)(call) else None)
    first, second = cli("ls", env.all(), "--json", status=1).json["tables"]
    assert (first["sort_key"], first["indexes"], first["write_units"]) == ("sk:N", ["by_g"], 7)
    assert "DescribeTable" in second["error"]
    assert dynaferry.ls("no-such-*") == []


def test_a_resume_from_another_folder_uses_the_paths_that_it_is_given(cli, proxy, env, monkeypatch):
    env.create("a"), (b := env.create("b"))
    home = Path.cwd()
    denied = lambda call: DENIED if "Segment" in call.json and about(b)(call) else None  # noqa: E731
    proxy.on("Scan", denied)
    cli("copy", env.all(), "nightly/", "--keep=1", status=3)
    proxy.heal()
    for name in "ab":
        write(f"data/{name}.csv", "id\nours\n"), write(f"other/data/{name}.csv", "id\ntheirs\n")
    load = env.all("csv"), "--create", "--key=id"
    stop_at(cli, proxy, "BatchWriteItem", env.table("csv", "b"), ["copy", "data/*.csv", *load])

    monkeypatch.chdir("other")
    cli("copy", env.all(), f"{home}/nightly/", "--keep=1", "--resume").says("1 done already")
    assert not Path("nightly").exists()
    assert len(dynaferry.ls(home / "nightly")) == 2
    cli("copy", f"{home}/data/*.csv", *load, "--resume")
    env.table("csv", "b").holds(item("ours"))


@pytest.fixture
def stopped_sums(cli, proxy, env):
    """The command of a job that has added to one table's totals, and to part of the other's."""
    targets = [env.create(name, role="sums", items=[]) for name in "ab"]
    for name in "ab":
        env.create(name, items=[item(f"k{n}", n=5) for n in range(4)])
    command = "copy", env.all(), env.all("sums"), "--update-expression", "ADD total :n"
    command += ("--batch-size=1",)
    # The last write is denied, whichever item it is for, so that the others have been sent.
    sent = count(1)
    proxy.on(
        "TransactWriteItems", lambda c: DENIED if about(targets[1])(c) and next(sent) > 3 else None
    )
    cli(*command, status=3)
    proxy.heal()
    yield command
    cli(*command, "--resume")
    assert [set(target.column("total").values()) for target in targets] == [{"5"}] * 2


def test_a_tables_part_is_not_finished_or_forgotten_on_its_own(cli, env, stopped_sums):
    whole, part = sorted(dynaferry.jobs().jobs, key=lambda job: bool(job["parent"]))
    alone = "copy", env.table("prod", "b"), env.table("sums", "b"), *stopped_sums[3:]
    cli(*alone, "--resume", status=2).says(f"unfinished job {whole['id']}")
    cli("jobs", "forget", part["id"], status=2).says(f"jobs forget {whole['id']}")


def test_a_restart_that_is_refused_forgets_nothing(cli, stopped_sums):
    cli(*stopped_sums, "--restart", "--max-wcu", "50%", status=2).says("Nothing was written")


def test_another_way_to_the_target_does_not_take_the_job_over(cli, db, stopped_sums):
    write("credentials", "[other]\naws_access_key_id = 222222222222\naws_secret_access_key = x\n")
    profiles = {"AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    for other in (["--to-profile", "other"], ["--endpoint-url", db.url]):
        cli(*stopped_sums, "--resume", *other, env=profiles, status=2).says("second time")


def test_forgetting_the_job_forgets_its_tables(cli, proxy, env):
    env.create("a"), env.create("b")
    command = "copy", env.all(), env.all("staging"), "--create"
    stop_at(cli, proxy, "BatchWriteItem", env.table("staging", "b"), command)
    cli("jobs", "forget", next(job["id"] for job in dynaferry.jobs().jobs if not job["parent"]))
    assert not dynaferry.jobs().jobs


def test_a_resume_notices_sources_that_were_replaced_or_deleted(cli, proxy, env):
    a, b = env.create("a"), env.create("b")
    command = "copy", env.all(), env.all("staging"), "--create"
    stop_at(cli, proxy, "BatchWriteItem", env.table("staging", "b"), command)
    a.call("DeleteTable"), b.call("DeleteTable")
    env.create("a", items=[item("new")])
    cli(*command, "--resume", status=1).says("source has been replaced", "left out. It is gone")
    assert item("new") in env.table("staging", "a").items()
    assert not dynaferry.jobs().jobs


@pytest.mark.parametrize(
    "arguments", [["d/old-*.jsonl"], ["out/*.jsonl", "--rejects", "d/old-*.jsonl"]]
)
def test_a_file_that_is_also_a_source_is_never_written(cli, arguments):
    write("d/a.jsonl", '{"id": "a"}'), write("d/old-a.jsonl", '{"id": "old"}')
    cli("copy", "d/*.jsonl", *arguments, "--overwrite", status=2).says("also a source")


def test_each_table_gets_its_own_athena_table_and_undo_log(cli, db, env):
    env.create("a"), env.create("b")
    lake = f"s3://{db.bucket()}"
    cli("copy", env.all(), f"{lake}/*.parquet", "--athena-ddl", status=2).says("a * in both")
    printed = cli("copy", env.all(), f"{lake}/*/*.parquet", "--athena-ddl").out
    assert (
        re.findall(r"TABLE `(\w+)`", printed) == re.findall(rf"{lake}/(\w+)/", printed) == [*"ab"]
    )
    cli("copy", env.all(), env.all("staging"), "--create", "--undo-log", "undo/*.log")
    cli("undo", "undo/b.log")
    env.table("staging", "b").holds()


def test_a_table_that_only_the_target_has_is_a_difference(cli, env):
    env.create("a"), env.create("a", role="staging")
    extra = env.create("b", role="staging")
    command = "verify", env.all(), env.all("staging")
    cli(*command, status=1).says(f"{extra.name}: left out. Only the target has it")
    assert cli(*command, "--one-way", "--json").json["tables_passed_over"] == [extra.name]
    cli("copy", env.all("staging"), "both/")
    cli("copy", env.table("staging", "a"), "one/")
    cli("verify", "one/", "both/", "--table", "*", status=1).says("Only the target has it")
