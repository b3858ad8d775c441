"""Jobs that one release stops and every later one must resume.

`scripts/write_job_fixtures.py` kills each job and packs what it left, and `test_stored_jobs.py`
resumes it. A job is found by its command and its ends, so those of a scenario never change: for
another command, add another scenario.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from support.command import eventually, job_status, write
from support.continuous import MadeUpBackup
from support.db import item
from support.exports import ExportService
from support.proxy import error, reply
from support.sql import execute

# A job's id holds the real paths of its ends, so files are on S3.
BUCKET = "stored-jobs"
# The id of a sync holds the endpoint. This one is dead, and the test's proxy answers for it.
ENDPOINT = "http://127.0.0.1:9"
# The path of a rejects file is stored, and this one means the working folder on any machine.
REJECTS = "/proc/self/cwd/bad.jsonl"


# Stands for the folder in which a job ran.
_WORK = "/WORK-FOLDER"


def row(n, /, **attributes):
    """Rows share a partition, so that every emulator scans them in the same order."""
    return item(f"k{n:03}", p="one", **attributes)


def rows(start, stop, **attributes):
    return [row(n, **attributes) for n in range(start, stop)]


class Scenario:
    """A job and its surroundings, which are the same in every run.

    `arrange` makes what was there before the job, and `stop` runs the job and kills it. What the
    service chose or was sent on the way, and a test must know, goes in `notes`.
    """

    command: tuple
    # Items to a page of a scan.
    page = 10
    # Each database that holds times, and the statement that sets them.
    times = ()

    def __init__(self, cli, db, proxy):
        self.cli, self.db, self.proxy, self.s3 = cli, db, proxy, db.client("s3")
        self.state, self.notes = Path(os.environ["DYNAFERRY_STATE_DIR"]), {}
        self.env, self._tables = {}, []
        self.s3.create_bucket(Bucket=BUCKET)
        proxy.on("*", _as_if_direct)
        proxy.on("DescribeTable", _with_fixed_ids)
        proxy.on("Scan", self._in_short_pages_of_one_segment)
        self.arrange()

    def _in_short_pages_of_one_segment(self, call):
        """So that a small table has several pages, and no emulator chooses where its rows fall."""
        request = call.json
        if request.pop("Segment", 0):
            return reply({"Items": [], "Count": 0, "ScannedCount": 0})
        request.pop("TotalSegments", None)
        call.body = json.dumps(request | {"Limit": self.page}).encode()
        return None

    def close(self):
        for table in self._tables:
            table.call("DeleteTable")
        for key in self.objects():
            self.s3.delete_object(Bucket=BUCKET, Key=key)

    def table(self, name, *keys, **settings):
        self._tables.append(self.db.create(*keys or ("p:S", "id:S"), name=name, **settings))
        return self._tables[-1]

    def objects(self):
        listed = self.s3.list_objects_v2(Bucket=BUCKET).get("Contents", ())
        keys = [entry["Key"] for entry in listed]
        return {key: self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def start(self, *arguments):
        env = self.env | {"AWS_ENDPOINT_URL": ENDPOINT, "http_proxy": self.proxy.url}
        return self.cli.start(*arguments, env=env | {"no_proxy": "", "NO_PROXY": ""})

    def run(self, *arguments, status=0):
        return self.start(*arguments).wait(status)

    def resume(self, *more, status=0):
        return self.run(*self.command, "--resume", "--json", *more, status=status)

    def hold_scan_after(self, count):
        def is_next(call):
            after = call.json.get("ExclusiveStartKey", {}).get("id")
            return after == row(count - 1)["id"] and "FilterExpression" not in call.json

        return self.proxy.gate("Scan", is_next)

    def kill_at(self, gate, **saved):
        running = self.start(*self.command)
        gate.wait()
        await_status(**saved)
        running.kill()

    def pack(self, folder):
        """What the kill left, with SQLite's logs unmerged, but for what a test makes again."""
        transient = shutil.ignore_patterns("locks", "*-shm")
        shutil.copytree(self.state, folder / "state", ignore=transient)
        shutil.copytree(".", folder / "work", ignore=shutil.ignore_patterns("input*"))
        for key, content in self.objects().items():
            if not key.startswith(("input", "exports/")):
                write(folder / "bucket" / key, content)
        for database in folder.glob("state/jobs/*/state.db"):
            files = database.parent.glob("state.db*")
            if any(os.fsencode(Path.cwd()) in file.read_bytes() for file in files):
                self.notes["moved"] = True
                _replace_in_documents(database, str(Path.cwd()), _WORK)
        for status in folder.glob("state/jobs/*/status.json"):
            status.write_text(status.read_text().replace(str(Path.cwd()), _WORK))
        write(folder / "notes.json", json.dumps(self.notes))

    def unpack(self, folder):
        shutil.copytree(folder / "state", self.state)
        shutil.copytree(folder / "work", ".", dirs_exist_ok=True)
        for path in filter(Path.is_file, folder.glob("bucket/**/*")):
            key = str(path.relative_to(folder / "bucket"))
            self.s3.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
        self.notes = json.loads((folder / "notes.json").read_text())
        if self.notes.get("moved"):
            (database,) = self.state.glob("jobs/*/state.db")
            _replace_in_documents(database, _WORK, str(Path.cwd()))
        self.killed_ago(60)

    def killed_ago(self, seconds):
        """Set the stored times that a resume compares with the clock."""
        then = time.time() - seconds
        for path in self.state.glob("jobs/*/status.json"):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"updated": then}))
        for name, statement in self.times:
            (path,) = self.state.glob(f"jobs/*/{name}")
            with closing(sqlite3.connect(path)) as database, database:
                assert database.execute(statement, (then,)).rowcount


def _replace_in_documents(path, old, new):
    replace = "UPDATE documents SET json = CAST(replace(CAST(json AS TEXT), ?, ?) AS BLOB)"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(replace, (old, new))
        database.execute("VACUUM")


def _as_if_direct(call):
    """A request to an HTTP proxy has the whole URL for its path."""
    call.path = call.path.removeprefix(f"http://{call.headers['host']}")


def _with_fixed_ids(call):
    answer = call.forward()
    if (table := answer.json.get("Table")) is None:
        return answer
    table["TableId"] = f"id-of-{table['TableName']}"
    if "LatestStreamArn" in table:
        table["LatestStreamArn"] = f"{table['TableArn']}/stream/fixed"
    return reply({"Table": table})


def await_status(**wanted):
    eventually(lambda: (status := job_status()) and status.items() >= wanted.items())


class Backup(Scenario):
    """Killed with one data file finished, and the first items of the next in the spool."""

    command = ("copy", "ddb://stored-source", f"s3://{BUCKET}/backup/")
    page = 2

    def arrange(self):
        self.source = self.table("stored-source", items=rows(360, 365))

    def done(self):
        """Enough to pass the 128 MB at which a data file ends."""
        return rows(0, 360, text="x" * 380_000)

    def stop(self):
        for one in self.done():
            self.source.put(one)
        self.kill_at(self.hold_scan_after(360), read=360)
        assert any(key.endswith("data/000000.json.gz") for key in self.objects())


class File(Scenario):
    """Killed with 19 items in the spool and one in the rejects file."""

    command = (
        *("copy", "ddb://stored-source", f"s3://{BUCKET}/out.jsonl"),
        *("--type", "n:N", "--rejects", REJECTS),
    )

    def arrange(self):
        self.source = self.table("stored-source", items=rows(0, 25, n="1"))
        self.source.put(row(3, n="early"), row(22, n="late"))

    def stop(self):
        self.kill_at(self.hold_scan_after(20), read=20, rejected=1)


class ParquetFile(File):
    """Its spool holds Arrow batches."""

    command = (*File.command[:2], f"s3://{BUCKET}/out.parquet", *File.command[3:])


class ParquetFolder(File):
    command = (*File.command[:2], f"s3://{BUCKET}/lake/", "--to-format=parquet", *File.command[3:])


class Export(Scenario):
    """Killed while it waited for the export."""

    command = ("export", "ddb://stored-source", f"s3://{BUCKET}/exports")
    START = "ExportTableToPointInTime"

    def arrange(self):
        self.source = self.table("stored-source", items=rows(0, 3))
        recovery = {"PointInTimeRecoveryEnabled": True}
        self.source.call("UpdateContinuousBackups", PointInTimeRecoverySpecification=recovery)

    def hold(self):
        return self.proxy.gate("DescribeExport", lambda call: call.number == 2)

    def stop(self):
        gate = self.hold()
        ExportService(self.proxy, self.db).running = True
        running = self.start(*self.command)
        gate.wait()
        running.kill()
        self.notes["request"] = self.proxy.made(self.START)[0].json


class UnansweredExport(Export):
    """Killed before it heard that the export had started, and before it had a status."""

    def hold(self):
        return self.proxy.gate(self.START)


class Counters(Scenario):
    """Killed with 1 saved, 10 applied, 100 refused, 1,000 unanswered and 10,000 not yet sent."""

    command = (
        *("copy", f"s3://{BUCKET}/input/", "ddb://stored-target", "--type", "n:N"),
        *("--update-expression", "add #total :n"),
    )
    times = (("state.db", "UPDATE transactions SET sent = ?"),)

    def arrange(self):
        self.target = self.table("stored-target", "id:S")
        # A position is saved at the end of a file at the latest.
        for name, amounts in (("1", [1]), ("2", [10, 100, 1000, 10_000])):
            text = "id,n\n" + "".join(f"a,{n}\n" for n in amounts)
            self.s3.put_object(Bucket=BUCKET, Key=f"input/{name}.csv", Body=text)

    def stop(self):
        reasons = [{"Code": "ValidationError", "Message": "refused before the kill"}]
        refusal = error("TransactionCanceledException", CancellationReasons=reasons)
        self.proxy.on("TransactWriteItems", lambda call: refusal if b'"100"' in call.body else None)
        gate = self.proxy.gate(
            "TransactWriteItems", lambda call: b'"1000"' in call.body and call.forward()
        )
        self.kill_at(gate, read=1)
        assert self.target.column("total") == {"a": "1011"}
        self.notes["unanswered"] = self.proxy.made("TransactWriteItems")[-1].json


def is_about(call, table):
    return table.name.encode() in call.body


class Stream:
    """A closed shard and its open child. An emulator's sequence numbers differ in every run."""

    def __init__(self, proxy, table):
        self._table, self._records = table, []
        # The stored jobs know the shards by these names, which are shorter than AWS allows.
        proxy.allow_invalid("ShardId")
        rules = {
            "DescribeStream": self._describe,
            "GetShardIterator": self._iterator,
            "GetRecords": self._read,
        }
        for operation, rule in rules.items():
            proxy.on(operation, lambda c, rule=rule: rule(c) if is_about(c, table) else None)

    def put(self, new):
        self._table.put(new)
        self._add("MODIFY", {"p": new["p"], "id": new["id"]}, NewImage=new)

    def delete(self, key):
        self._table.call("DeleteItem", Key=key)
        self._add("REMOVE", key)

    def _add(self, event, key, **images):
        change = {"Keys": key, "SequenceNumber": f"{len(self._records) + 1:021}", **images}
        change["ApproximateCreationDateTime"] = int(time.time()) - 30
        self._records.append({"eventName": event, "dynamodb": change})

    def _describe(self, call):
        shards = [
            {"ShardId": "parent", "SequenceNumberRange": {"EndingSequenceNumber": "0" * 21}},
            {"ShardId": "child", "SequenceNumberRange": {}, "ParentShardId": "parent"},
        ]
        return reply({"StreamDescription": {"StreamStatus": "ENABLED", "Shards": shards}})

    def _iterator(self, call):
        after = int(call.json.get("SequenceNumber", 0))
        return reply({"ShardIterator": f"{call.json['ShardId']} {after} {self._table.name}"})

    def _read(self, call):
        shard, after, name = call.json["ShardIterator"].split()
        if shard == "parent":
            return reply({"Records": []})
        records = self._records[int(after) :]
        return reply(
            {"Records": records, "NextShardIterator": f"child {int(after) + len(records)} {name}"}
        )


class _Sync(Scenario):
    command = ("sync", "ddb://stored-source", "ddb://stored-target")
    times = (
        ("spool.db", "UPDATE shards SET seen = ?"),
        ("spool.db", "UPDATE pages SET made = ?"),
    )

    def arrange(self):
        self.source = self.table("stored-source", items=rows(0, 25), stream="NEW_AND_OLD_IMAGES")
        self.target = self.table("stored-target")
        self.stream = Stream(self.proxy, self.source)

    def make_spooled_changes(self):
        self.stream.put(row(1, v="spooled"))
        self.stream.delete(row(2))


class SyncInBackfill(_Sync):
    """Killed with 20 items copied, and later changes to two of them in the spool."""

    def stop(self):
        gate = self.hold_scan_after(20)
        running = self.start(*self.command)
        gate.wait()
        self.make_spooled_changes()
        await_status(phase="Backfilling", read=20, spool_records=2)
        running.kill()


class SyncFollowing(_Sync):
    """Killed with two changes replayed, and two more in the spool."""

    def make_replayed_changes(self):
        self.stream.put(row(0, v="replayed"))
        self.stream.delete(row(3))

    def stop(self):
        running = self.start(*self.command)
        await_status(phase="Following")
        self.make_replayed_changes()
        await_status(read=27, spool_records=0)
        gate = self.proxy.gate("BatchWriteItem")
        self.make_spooled_changes()
        gate.wait()
        await_status(read=27, spool_records=2)
        running.kill()


class SyncFromBackup(Scenario):
    """Killed with a base restored, but not the item that the log adds. The backup then grew."""

    command = ("sync", f"s3://{BUCKET}/kept/", "ddb://stored-target")

    def arrange(self):
        self.target = self.table("stored-target")

    def stop(self):
        made = MadeUpBackup("kept", key=(("p", "S"), ("id", "S")))
        made.base(*rows(0, 3), ended=1)
        made.segment((2, None, row(3)), horizon=5)
        self._upload()
        self.kill_at(self.proxy.gate("BatchWriteItem", lambda call: b"k003" in call.body), read=3)
        made.segment((6, row(0), None), horizon=7)
        made.base(*rows(1, 4), ended=8)
        # No request for a cut-over will be later than this horizon.
        made.segment(horizon=10**10)
        self._upload()
        shutil.rmtree("kept")

    def _upload(self):
        for path in filter(Path.is_file, Path("kept").rglob("*")):
            self.s3.put_object(Bucket=BUCKET, Key=str(path), Body=path.read_bytes())


class SyncInBaseline(_Sync):
    """Killed with the digests of 20 items of each table saved."""

    command = (*_Sync.command, "--verify")
    times = _Sync.times[:1]

    def stop(self):
        twentieth = row(19)["id"]
        gate = self.proxy.gate(
            "Scan",
            lambda call: (
                job_status().get("phase") == "Following"
                and call.json.get("ExclusiveStartKey", {}).get("id") == twentieth
            ),
        )
        self.kill_at(gate, verification="comparing in full (40)")


class SyncTurnedRound(_Sync):
    """Killed after a reversible cut-over, while it wrote a change and a delete back."""

    command = (*_Sync.command, "--reversible", "--rename", "v=w")
    times = (("spool-back.db", "UPDATE shards SET seen = ?"),)

    def arrange(self):
        self.source = self.table("stored-source", items=rows(0, 5, v=0), stream="KEYS_ONLY")
        self.target = self.table("stored-target", stream="KEYS_ONLY")
        Stream(self.proxy, self.source)
        self.stream = Stream(self.proxy, self.target)

    def make_marked_changes(self):
        self.stream.put(row(1, w=1))
        self.stream.delete(row(2))

    def stop(self):
        running = self.start(*self.command)
        await_status(verified=True)
        self.run(*self.command, "--cutover", "--settle", 0)
        gate = self.proxy.gate("BatchWriteItem")
        self.make_marked_changes()
        gate.wait()
        await_status(read=7, spool_records=0)
        running.kill()


class RaisedCapacity(Scenario):
    """Killed at its first write, with the table, its index and auto scaling raised."""

    # Not the environment's endpoint, so that a test can tell that the stored one is used.
    HOST = "localhost:9"
    SCALING = {
        "ServiceNamespace": "dynamodb",
        "ResourceId": "table/stored-target",
        "ScalableDimension": "dynamodb:table:WriteCapacityUnits",
        "MinCapacity": 3,
        "MaxCapacity": 10,
    }
    command = (
        *("copy", f"s3://{BUCKET}/input.csv", "ddb://stored-target", "--raise-wcu", 50),
        *("--endpoint-url", f"http://{HOST}"),
    )

    def arrange(self):
        self.target = self.table("stored-target", "id:S", indexes=["g:S"], capacity=(2, 3))
        self.s3.put_object(Bucket=BUCKET, Key="input.csv", Body="id,g\na,1\nb,2\n")
        self.scaling = self.SCALING
        self.proxy.on(
            "DescribeScalableTargets", lambda _: reply({"ScalableTargets": [self.scaling]})
        )
        self.proxy.on("RegisterScalableTarget", self._register)

    def _register(self, call):
        self.scaling = call.json
        return reply({})

    def stop(self):
        self.kill_at(self.proxy.gate("BatchWriteItem"), read=0)
        assert self.target.capacity() == [(2, 50), (2, 50)]
        self.notes["raise"] = self.proxy.made("UpdateTable")[0].json
        self.notes["scaling"] = self.scaling


class Edit(Scenario):
    """Killed with 19 items doubled, and the 20th doubled but unanswered."""

    command = (
        *("update", "stored-source", "--update-expression", "SET n = n + n"),
        *("--undo-log", "edit.undo", "--limit", "24"),
    )
    times = (("state.db", "UPDATE transactions SET sent = ?"),)

    def arrange(self):
        self.source = self.table("stored-source", items=[row(n, n=1) for n in range(25)])

    def stop(self):
        self.hold_scan_after(20)
        last = row(19)["id"]["S"].encode()
        gate = self.proxy.gate("TransactWriteItems", lambda c: last in c.body and c.forward())
        running = self.start(*self.command)
        gate.wait()
        await_status(read=10)
        eventually(lambda: list(self.source.column("n").values()).count("2") == 20)
        running.kill()


class Mark(Scenario):
    """Killed with 20 items marked."""

    command = ("mark", "ddb://stored-source")

    def arrange(self):
        self.source = self.table("stored-source", items=rows(0, 25), stream="NEW_AND_OLD_IMAGES")

    def stop(self):
        self.kill_at(self.hold_scan_after(20), read=20)
        (self.notes["mark"],) = set(self.source.column("migrate").values())


class Sql(Scenario):
    """Killed after its first batch, with a position of text, a number and bytes."""

    URL = "sqlite:///input.db"
    command = ("copy", URL, "ddb://stored-target", "--table", "things", "--order-key", "p,n,raw")

    def arrange(self):
        self.target = self.table("stored-target")
        values = ", ".join(f"('one', 'k{n:03}', {n}, x'00ff')" for n in range(200))
        create = "CREATE TABLE things (p text, id text, n integer, raw blob)"
        execute(self.URL, create, f"INSERT INTO things VALUES {values}")

    def items(self):
        return [row(n, n=n, raw={"B": "AP8="}) for n in range(200)]

    def stop(self):
        gate = self.proxy.gate("BatchWriteItem", lambda call: self.items()[150] in call.items)
        running = self.start(*self.command)
        gate.wait()
        self.notes["read"] = eventually(lambda: job_status().get("read"))
        running.kill()

    def pack(self, folder):
        """The pin is a digest of the database's path, which is another in each test."""
        super().pack(folder)
        unpinned = "CAST(json_remove(CAST(json AS TEXT), '$.pin') AS BLOB)"
        for path in folder.glob("state/jobs/*/state.db"):
            with closing(sqlite3.connect(path)) as database, database:
                database.execute(f"UPDATE documents SET json = {unpinned} WHERE name = 'record'")


class Incremental(Sql):
    """Killed after the first batch of its second run. The first run loaded 200 rows."""

    command = (*Sql.command[:5], "--incremental", "n")

    def add_rows(self, start, stop):
        values = ", ".join(f"('one', 'k{n:03}', {n}, x'00ff')" for n in range(start, stop))
        execute(self.URL, f"INSERT INTO things VALUES {values}")

    def items(self):
        return [row(n, n=n, raw={"B": "AP8="}) for n in range(200, 400)]

    def stop(self):
        self.run(*self.command)
        self.add_rows(200, 400)
        super().stop()

    def pack(self, folder):
        super().pack(folder)
        self.notes["position"] = self._position_id()
        assert (folder / f"state/positions/{self.notes['position']}.json").exists()
        write(folder / "notes.json", json.dumps(self.notes))

    def unpack(self, folder):
        """Give the position the id that 0.2.0 would have given it in this folder."""
        super().unpack(folder)
        old, new = self.notes["position"], self._position_id()
        (self.state / f"positions/{old}.json").rename(self.state / f"positions/{new}.json")
        for status in self.state.glob("jobs/*/status.json"):
            status.write_text(status.read_text().replace(old, new))

    def _position_id(self):
        source = [str(Path("input.db").resolve()), _digest('SELECT * FROM "things"'), ["n"]]
        table = [ENDPOINT, self.target.describe()["TableArn"]]
        reading = [None, "utf-8", None, None, None, ["incremental", ["n"]], "things", None]
        return _digest(source, table, [{}, "replace", None, None, False, reading], None)


def _digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


class MultiTableJob(Scenario):
    """Killed with one table done under a random mask, and the other checked but not begun."""

    command = ("copy", "ddb://stored-many-*", "ddb://stored-masked-*", "--mask", "who")

    def arrange(self):
        self.table("stored-many-a", items=rows(0, 3, who="ann"))
        self.table("stored-many-b", items=rows(0, 2, who="ann"))
        self.done, self.left = (self.table(f"stored-masked-{name}") for name in "ab")

    def stop(self):
        samples = []

        def is_second_sample(call):
            samples.extend([call] * (call.json["TableName"] == "stored-many-b"))
            return len(samples) > 1 and call.json["TableName"] == "stored-many-b"

        gate = self.proxy.gate("Scan", is_second_sample)
        running = self.start(*self.command)
        gate.wait()
        await_status(phase="1 of 2 tables done")
        running.kill()
        self.notes["mask"] = self.done.items()[0]["who"]


SCENARIOS = {
    "backup": Backup,
    "file": File,
    "parquet_file": ParquetFile,
    "parquet_folder": ParquetFolder,
    "export": Export,
    "unanswered_export": UnansweredExport,
    "counters": Counters,
    "sync_in_backfill": SyncInBackfill,
    "sync_following": SyncFollowing,
    "sync_in_baseline": SyncInBaseline,
    "sync_turned_round": SyncTurnedRound,
    "sync_from_backup": SyncFromBackup,
    "raised_capacity": RaisedCapacity,
    "edit": Edit,
    "mark": Mark,
    "sql": Sql,
    "incremental": Incremental,
    "many_tables": MultiTableJob,
}
