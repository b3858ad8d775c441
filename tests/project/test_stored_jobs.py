"""Jobs that a release left behind when it was killed. Every later release must resume them.

Never rewrite an archive in `version_*/stopped`. `scripts/write_job_fixtures.py` adds new ones.
`version_2` is from before 0.2.0, and `version_2_released` has the jobs that 0.2.0 stores otherwise.
"""

import gzip
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dynaferry
from support.command import job_status, json_lines, read_items, read_lines
from support.db import Db, bag, item
from support.exports import ExportService
from support.proxy import reply
from support.stored_jobs import BUCKET, SCENARIOS, row, rows


def stored(*names):
    """Run the test on each version that has these jobs."""
    archives = []
    for name in names:
        found = sorted(Path(__file__).parent.glob(f"version_*/stopped/{name}.zip"))
        assert found, f"no version has {name}.zip"
        archives += found
    ids = [f"{archive.parents[1].name}-{archive.stem}" for archive in archives]
    return pytest.mark.parametrize("job", archives, ids=ids, indirect=True)


@pytest.fixture
def job(request, cli, db, proxy, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "unpacked")
    with closing(SCENARIOS[request.param.stem](cli, db, proxy)) as job:
        job.unpack(tmp_path / "unpacked")
        yield job


def written(proxy):
    """The id in each put and delete that was sent."""
    entries = [entry for call in proxy.made("BatchWriteItem") for entry in call.entries]
    keys = [
        e["PutRequest"]["Item"] if "PutRequest" in e else e["DeleteRequest"]["Key"] for e in entries
    ]
    return sorted(key["id"]["S"] for key in keys)


def ids(*numbers):
    return [row(n)["id"]["S"] for n in numbers]


def stream_positions(proxy):
    requests = [call.json for call in proxy.made("GetShardIterator")]
    return {
        (r["ShardId"], r["ShardIteratorType"], int(r.get("SequenceNumber", 0))) for r in requests
    }


def test_a_load_that_was_killed_after_1000_records(cli, db, proxy):
    """The last 500 rows overwrite the first."""
    db.client("s3").create_bucket(Bucket="version-1")
    text = "id,n\n" + "".join(f"k{n % 1000},{n}\n" for n in range(1500))
    db.client("s3").put_object(Bucket="version-1", Key="rows.csv", Body=text)
    proxy.on(
        "DescribeTable",
        lambda call: reply({"Table": call.forward().json["Table"] | {"TableId": "version-1"}}),
    )
    table = db.create(name="version-1")
    jobs = Path(__file__).parent / "version_1" / "jobs"
    shutil.copytree(jobs, Path(os.environ["DYNAFERRY_STATE_DIR"], "jobs"))
    result = cli("copy", "s3://version-1/rows.csv", table, "--type", "n:N", "--resume", "--json")
    assert result.counts("read", "written", "repeated_keys") == (1500, 1500, 500)
    assert table.column("n") == {f"k{n}": str(1000 + n) for n in range(500)}


@stored("backup")
def test_a_backup_keeps_its_folder_its_finished_file_and_its_spool(job, proxy):
    """The table no longer has the items that were read, so they can come only from the job."""
    before = job.objects()
    assert job.resume().counts("read", "written") == (365, 365)
    after = job.objects()
    assert after.items() >= before.items()
    (finished,) = (key for key in before if key.endswith(".gz"))
    assert not any(finished in call.path for call in proxy.made("PUT"))
    files = [after[key] for key in sorted(after) if key.endswith(".gz")]
    items = [json.loads(line)["Item"] for f in files for line in gzip.decompress(f).splitlines()]
    whole = items == job.done() + rows(360, 365)
    # Not compared in the assertion, which on a failure would work out a diff of 137 MB.
    assert whole
    job.run("copy", f"s3://{BUCKET}/backup/", "keys.jsonl", "--select", "p,id")
    assert bag(read_items("keys.jsonl")) == bag(rows(0, 365))


@stored("file")
@pytest.mark.parametrize("more", [(), ("--segments", 7)], ids=["as it was", "other segments"])
def test_a_file_job_keeps_its_spool_its_rejects_and_its_segments(job, more):
    job.source.put(*rows(0, 20, n="2"))
    result = job.resume(*more, status=1)
    assert result.counts("read", "written", "rejected") == (25, 23, 2)
    good = [row(n, n=1) for n in range(25) if n not in (3, 22)]
    assert [json.loads(line)["Item"] for line in job.objects()["out.jsonl"].splitlines()] == good
    assert [reject["record"]["n"]["S"] for reject in read_lines("bad.jsonl")] == ["early", "late"]


@stored("parquet_file", "parquet_folder")
def test_a_parquet_job_keeps_its_spool(job):
    job.source.put(*rows(0, 20, n="2"))
    assert job.resume(status=1).counts("read", "written", "rejected") == (25, 23, 2)
    job.run("copy", job.command[2], "back.jsonl")
    assert read_items("back.jsonl") == [row(n, n=1) for n in range(25) if n not in (3, 22)]


@stored("parquet_file")
def test_a_parquet_file_that_an_earlier_release_published_is_known_as_the_jobs_own(job):
    """The kill came just after the file was published, with other bytes than today's."""
    good = [row(n, n=1) for n in range(25) if n not in (3, 22)]
    (state,) = job.state.glob("jobs/*/state.db")
    begun = "json_set(CAST(json AS TEXT), '$.output.file_begun', json('true'))"
    with closing(sqlite3.connect(state)) as database, database:
        database.execute(f"UPDATE documents SET json = {begun} WHERE name = 'record'")

    def publish(items):
        dynaferry.copy(json_lines("items.jsonl", items), name := f"{len(items)}.parquet")
        job.s3.put_object(Bucket=BUCKET, Key="out.parquet", Body=Path(name).read_bytes())

    publish(good[:-1])
    job.resume(status=3).says("exists")
    publish(good)
    assert job.resume(status=1).counts("read", "written") == (25, 23)


def test_a_restore_that_began_without_at_resumes_with_it(cli, db, proxy):
    """0.2.0 took the last whole backup in silence, where today's release asks for --at."""
    source, target = db.create(items=[item("a", n=1), item("b", n=2)]), db.create()
    cli("copy", source, "backups/")
    command = ("copy", "backups/", target, "--update-expression", "ADD total :n")
    gate = proxy.gate("TransactWriteItems")
    running = cli.start(*command, via=proxy)
    gate.wait()
    running.kill()
    gate.open(drop=True)
    cli("copy", source, "backups/", "--limit", 1)
    (at,) = re.findall(r"give --at (\S+Z)", cli(*command, "--resume", via=proxy, status=2).err)
    cli(*command, "--resume", "--at", at, via=proxy).says("Resuming")
    assert target.column("total") == {"a": "1", "b": "2"}
    assert cli("jobs", "--json").json["jobs"] == []


@stored("export", "unanswered_export")
def test_an_export_is_found_again_and_no_second_one_starts(job, db, proxy):
    service = ExportService(proxy, db)
    started = Db(proxy.url).call(job.START, **job.notes["request"])["ExportDescription"]
    assert len(job.run("jobs", "--json").json["jobs"]) == 1
    job.run(*job.command, status=2).says("--resume")
    (export,) = job.resume().json["exports"]
    assert list(service.exports) == [started["ExportArn"]] == [export["arn"]]
    assert (export["status"], export["items"]) == ("COMPLETED", 3)
    assert job.run("jobs", "--json").json["jobs"] == []


@stored("counters")
@pytest.mark.parametrize("in_doubt", [False, True], ids=["at once", "a day later"])
def test_no_counter_update_is_applied_twice(job, proxy, in_doubt):
    job.target.put(item("a", total=1011))
    unanswered = job.notes["unanswered"]
    if in_doubt:
        job.killed_ago(24 * 3600)
    else:
        # DynamoDB still knows the token, and answers without applying anything.
        proxy.on("TransactWriteItems", lambda call: reply({}) if call.json == unanswered else None)
    result = job.resume(status=1)
    assert job.target.column("total") == {"a": "11011"}
    assert result.counts("read", "written", "rejected") == ((5, 3, 2) if in_doubt else (5, 4, 1))
    sent = [call.json for call in proxy.made("TransactWriteItems")]
    assert sent[:-1] == ([] if in_doubt else [unanswered])
    reasons = {
        r["line"]: r["reason"].partition(":")[0] for r in read_lines(result.json["rejects_file"])
    }
    assert reasons == {3: "refused before the kill", **({4: "in doubt"} if in_doubt else {})}


@stored("edit")
def test_no_edit_is_applied_twice_and_all_can_be_undone(job, proxy, monkeypatch):
    job.source.put(*(row(n, n=2) for n in range(20)))
    # DynamoDB still knows the tokens, and answers without applying anything.
    proxy.on("TransactWriteItems", lambda call: None if proxy.made("Scan")[1:] else reply({}))
    assert job.resume().counts("written", "rejected") == (24, 0)
    job.source.holds(*(row(n, n=2) for n in range(24)), row(24, n=1))
    # No write is still on its way, so the undo need not wait for one.
    monkeypatch.setattr("dynaferry.commands.undo.steps.LAST_LANDING_SECONDS", 0)
    assert dynaferry.undo("edit.undo").ok
    job.source.holds(*(row(n, n=1) for n in range(25)))


@stored("sync_in_backfill")
def test_a_backfill_goes_on_from_its_page_and_then_replays_its_spool(job, proxy):
    job.target.put(*rows(0, 20))
    job.make_spooled_changes()
    job.stream.put(row(5, v="while stopped"))
    assert job.run(*job.command, "--cutover", "--json").json["safe"]
    job.target.holds(*job.source.items())
    assert written(proxy) == ids(1, 2, 5, *range(20, 25))
    assert stream_positions(proxy) == {("child", "AFTER_SEQUENCE_NUMBER", 2)}


@stored("sync_following")
def test_a_follower_goes_on_from_its_spool_and_knows_the_keys_that_it_wrote(job, proxy):
    job.make_replayed_changes()
    job.target.put(*job.source.items())
    job.make_spooled_changes()
    job.stream.put(row(5, v="while stopped"))
    # Neither is in the source, and only the first has a key that the job wrote.
    job.target.put(row(3), own := row(99))
    assert job.run(*job.command, "--cutover", "--json", status=1).counts("same", "extra") == (23, 1)
    job.target.holds(*job.source.items(), row(3), own)
    assert written(proxy) == ids(1, 2, 5)
    assert stream_positions(proxy) == {("child", "AFTER_SEQUENCE_NUMBER", 4)}
    assert job_status()["read"] == 25 + 5


@stored("sync_from_backup")
def test_a_sync_from_a_backup_goes_on_with_its_first_restore_and_then_the_log(job, proxy):
    job.target.put(*rows(0, 3))
    assert job.run(*job.command, "--cutover", "--json").counts("same", "extra") == (3, 0)
    job.target.holds(*rows(1, 4))
    assert written(proxy) == ids(0, 3)


@stored("sync_in_baseline")
def test_a_baseline_goes_on_from_its_pages(job, proxy):
    job.target.put(*rows(0, 24))
    result = job.run(*job.command, "--cutover", "--settle", 0, "--json", status=1)
    assert result.counts("missing", "different", "extra") == (1, 0, 0)
    starts = [call.json.get("ExclusiveStartKey") for call in proxy.made("Scan")]
    assert list(filter(None, starts)) == [row(19), row(19)]


@stored("sync_turned_round")
def test_a_job_that_has_turned_round_carries_its_dirty_keys_back(job, proxy):
    job.target.put(*rows(0, 5, w=0))
    job.make_marked_changes()
    job.stream.put(row(3, w=3))
    job.run(*job.command, "--rollback", "--settle", 0)
    job.source.holds(row(0, v=0), row(1, v=1), row(3, v=3), row(4, v=0))
    assert stream_positions(proxy) == {("child", "AFTER_SEQUENCE_NUMBER", 2)}
    job.run(*job.command, "--audit")


@stored("raised_capacity")
def test_raised_capacity_and_its_job_are_listed(job):
    shown = job.run("jobs").out
    assert "stored-target is still raised" in shown
    assert "must go back to 3 write units, 3 write units on index by_g" in shown
    listed = job.run("jobs", "--json").json
    (owed,), (stopped,) = listed["owed"], listed["jobs"]
    assert (owed["table"], owed["running"]) == ("stored-target", False)
    assert owed["restore"] == {"table": {"Write": 3}, "index:by_g": {"Write": 3}}
    assert stopped["title"] == f"copy s3://{BUCKET}/input.csv ddb://stored-target"
    assert (stopped["id"] in shown, stopped["running"]) == (True, False)


@stored("raised_capacity")
@pytest.mark.parametrize("payer", ["jobs restore", "the next job", "the resumed job"])
def test_raised_capacity_is_put_back(job, db, proxy, payer):
    db.call("UpdateTable", **job.notes["raise"])
    job.scaling = job.notes["scaling"]
    assert (job.target.capacity(), job.scaling["MinCapacity"]) == ([(2, 50), (2, 50)], 50)
    if payer == "jobs restore":
        job.run("jobs", "restore")
        assert {call.headers["host"] for call in proxy.calls} == {job.HOST}
    elif payer == "the next job":
        job.run("copy", job.target, "out.jsonl")
    else:
        assert job.resume().says("Resuming").counts("read", "written") == (2, 2)
        job.target.holds(item("a", g="1"), item("b", g="2"))
    assert (job.target.capacity(), job.scaling) == ([(2, 3), (2, 3)], job.SCALING)
    assert len(proxy.made("UpdateTable")) == 1
    assert job.run("jobs", "--json").json["owed"] == []


@stored("mark")
def test_a_mark_goes_on_with_the_same_value(job, proxy):
    job.source.put(*rows(0, 20, migrate=job.notes["mark"]))
    assert job.resume().counts("read", "written") == (25, 25)
    job.source.holds(*rows(0, 25, migrate=job.notes["mark"]))
    marked = sorted(call.json["Key"]["id"]["S"] for call in proxy.made("UpdateItem"))
    assert marked == ids(*range(20, 25))


@stored("sql")
def test_a_sql_load_goes_on_after_its_last_key_unless_it_had_the_old_types(job, proxy, request):
    start = job.notes["read"] if "released" in request.node.name else 0
    job.target.put(*job.items()[: job.notes["read"]])
    assert job.resume().counts("read", "written") == (200, 200)
    job.target.holds(*job.items())
    assert written(proxy) == ids(*range(start, 200))


@stored("incremental")
def test_an_incremental_load_goes_on_after_its_last_row_and_moves_its_position(job, proxy):
    job.add_rows(200, 400)
    job.target.put(*job.items()[: job.notes["read"]])
    assert job.resume().counts("read", "written") == (200, 200)
    job.target.holds(*job.items())
    assert written(proxy) == ids(*range(200 + job.notes["read"], 400))
    job.add_rows(400, 401)
    assert job.resume().counts("read", "written") == (1, 1)


@stored("many_tables")
def test_a_job_of_many_tables_keeps_those_that_are_done_and_its_random_mask(job):
    assert job.resume().counts("read", "written") == (5, 5)
    job.done.holds()
    job.left.holds(*rows(0, 2, who=job.notes["mask"]))
