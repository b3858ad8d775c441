"""Each job runs with no more than docs/reference/permissions.md gives it."""

import json
from pathlib import Path

import pytest

import dynaferry
from dynaferry.cli import handlers
from dynaferry.cli.console import Console
from dynaferry.cli.parser import build_parser
from dynaferry.connectors.dynamodb import statement_batches
from support import manual
from support.command import eventually, read_items, rows_csv, write
from support.continuous import MadeUpBackup, at, start_backup
from support.db import Db, fresh_name, item, numbered
from support.exports import HOUR, ExportService, change, write_export
from support.iam import Policy, documented_grants
from support.migrations import BOTH, NOW, age_streams, until
from support.proxy import reply
from support.servers import ROOT

GRANTS = documented_grants()
READ, READ_S3 = "read a table", "read from S3"


class User:
    """Runs commands with the permissions of some of the page's rows."""

    def __init__(self, s3, proxy, with_optional):
        self.with_optional = with_optional
        self.bucket = fresh_name()
        self.url = f"s3://{self.bucket}/data"
        self._s3 = s3
        s3.create_bucket(Bucket=self.bucket)
        self._names = {
            "BUCKET": self.bucket,
            "OBJECTS": f"{self.bucket}/data/*",
            "STATE": f"{self.bucket}/dynaferry/*",
            "ERRORS": f"{self.bucket}/dynaferry-bulk-put-errors/*",
        }
        proxy.on("*", lambda call: self._policy(call))

    def has(self, source=None, target=None):
        for name, table in (("SOURCE", source), ("TARGET", target)):
            self._names[name] = f"table/{table.name}" if table else "no table"

    def may(self, *rows, listing="data/"):
        grants = [grant for row in ("every job", *rows) for grant in GRANTS[row]]
        grants = [grant for grant in grants if self.with_optional or not grant.optional]
        self._policy = Policy(grants, self._names, listing)
        return self

    def run(self, *words, status=0):
        arguments = build_parser().parse_args(list(map(str, words)))
        handler = getattr(handlers, arguments.handler.replace("import", "import_"))
        assert handler(arguments, Console(True, True)) == status
        if self.with_optional:
            # Only by asking S3 does a job learn where its prefix ends.
            assert [
                (action, resource)
                for action, resource in self._policy.denied
                if action not in ("s3:GetObject", "s3:ListBucket")
            ] == []

    def put(self, key, content):
        self._s3.put_object(Bucket=self.bucket, Key=key, Body=content)


@pytest.fixture(scope="module")
def s3(ministack_url):
    return Db(ministack_url).client("s3")


@pytest.fixture(params=[True, False], ids=["every action", "no optional action"])
def user(request, s3, proxy):
    return User(s3, proxy, request.param)


def test_every_row_is_tried():
    source = Path(__file__).read_text()
    assert [row for row in GRANTS if f'"{row}"' not in source] == []


def test_what_a_row_does_not_give_is_denied(db, user):
    source, target = db.create(items=numbered(1), indexes=["g:S"]), db.create()
    user.has(source, target)
    user.may(READ, "write", READ_S3)
    for action, words in {
        "dynamodb:PutItem": (source, target, "--mode", "insert"),
        "dynamodb:BatchWriteItem": (rows_csv(1), source),
        "dynamodb:Scan": (source, "out.jsonl", "--index", "by_g"),
        "s3:ListBucket": (f"s3://{user.bucket}/other", target),
    }.items():
        with pytest.raises(dynaferry.DynaferryError, match=action):
            user.run("copy", *words)


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("write", []),
        ("--mode insert", ["--mode", "insert"]),
        ("--newer-by", ["--newer-by", "n"]),
        ("--mode merge", ["--mode", "merge"]),
        ("--update-expression", ["--update-expression", "ADD #total :n"]),
    ],
)
def test_a_load(db, user, row, options):
    table = db.create(items=[item("k0", n=-1)])
    user.has(target=table)
    user.may(row).run("copy", rows_csv(3), table, "--type", "n:N", *options)
    assert len(table.items()) == 3


@pytest.mark.parametrize("mode", ["insert", "merge"])
def test_a_load_of_changes_that_hold_a_delete(db, user, mode):
    table = db.create(items=[item("a")])
    write_export("changes", [change(item("a")), change(item("b"), item("b"))], 2e9, since=1e9)
    user.has(target=table)
    user.may(f"--mode {mode}").run("copy", "./changes", table, "--mode", mode)
    table.holds(item("b"))


def test_a_load_of_deletes(db, user):
    table = db.create(items=numbered(4))
    user.has(target=table)
    user.may("write").run("copy", rows_csv(1), table, "--mode", "delete")
    user.may("write", "--max-deletes P%")
    user.run("copy", rows_csv(2), table, "--mode", "delete", "--max-deletes", "90%")
    table.holds(*numbered(4)[2:])
    soft = "copy", rows_csv(3), table, "--delete-where", "id IS NOT NULL"
    user.may("write", "--delete-where").run(*soft)
    table.holds(*numbered(4)[3:])


def test_a_load_of_mended_rejects(db, user):
    table, options = db.create(), ["--type", "n:N", "--rejects"]
    user.has(target=table)
    user.may("write")
    user.run("copy", write("a.csv", "id,n\na,x\nb,2\n"), table, *options, "bad.jsonl", status=1)
    write("bad.jsonl", Path("bad.jsonl").read_text().replace('"x"', '"1"'))
    user.may("write", "load a rejects file").run("copy", "bad.jsonl", table, *options, "2.jsonl")
    table.holds(item("a", n=1), item("b", n=2))


def test_backups_of_many_tables_of_which_one_is_kept(db, user):
    source = db.create(items=numbered(2))
    user.has(source)
    user.may(READ, "a * in a table's name", "clone or back up a definition", "back up to S3")
    user.run("ls", f"{source}*")
    user.run("copy", f"{source}*", f"{user.url}/")
    user.may(
        READ, "a * in a table's name", "clone or back up a definition", "back up to S3", "--keep"
    )
    user.run("copy", f"{source}*", f"{user.url}/", "--keep", 1)
    user.may(READ_S3)
    assert [backup.items for backup in dynaferry.ls(f"{user.url}/")] == [2]


def test_state_on_s3(db, user):
    table, state = db.create(), f"--state=s3://{user.bucket}/dynaferry/"
    user.has(target=table)
    user.may("write", "state on S3", listing="dynaferry/")
    rows = write("a.csv", "id,n\na,1\nb,2\nc,3,too many\n")
    user.run("copy", rows, table, state, "--job-id=night", status=1)
    user.run("jobs", "--all", state)
    user.run("jobs", "forget", "night", state)
    assert len(table.items()) == 2
    assert [one for one in user._policy.denied if one[0].startswith("s3:")] == []


def test_rejects_and_an_undo_log_on_s3(db, user):
    table, rows = db.create(), write("a.csv", "id,n\na,1\nc,3,too many\n")
    user.has(table, table)
    user.may("--undo-log", "rejects or an undo log on S3")
    logs = f"--rejects={user.url}/bad.jsonl", f"--undo-log={user.url}/1.undo"
    user.run("copy", rows, table, *logs, status=1)
    user.may("undo", READ_S3).run("undo", f"{user.url}/1.undo")
    table.holds()


def test_the_guides_policy_is_the_row_for_state_on_s3():
    blocks = manual.blocks(ROOT / "docs" / "guides" / "schedule.md")
    (policy,) = (json.loads(block.text) for block in blocks if block.language == "json")
    arns = {"STATE": "arn:aws:s3:::ops/dynaferry/*", "BUCKET": "arn:aws:s3:::ops"}
    assert {
        (action, one["Resource"]) for one in policy["Statement"] for action in one["Action"]
    } == {(grant.action, arns[grant.resource]) for grant in GRANTS["state on S3"]}


def test_a_folder_of_parquet(user):
    user.has()
    user.may("a folder of Parquet on S3")
    user.run("copy", rows_csv(2), f"{user.url}/", "--to-format=parquet", "--partition-by=n")
    user.may(READ_S3).run("copy", f"{user.url}/", "back.jsonl")
    assert len(read_items("back.jsonl")) == 2


def test_an_iceberg_table(user):
    table, reading = f"iceberg://glue/{fresh_name()}.shop", "an Iceberg table in Glue"
    user.has()
    user.may(reading, "write to it", "create it")
    user.run("copy", rows_csv(2), table, "--create", "--key=id", "--location", user.url)
    user.may(reading, "write to it").run("copy", rows_csv(3), table)
    user.may(reading).run("copy", table, "back.jsonl")
    assert len(read_items("back.jsonl")) == 3


def test_a_clone(db, proxy, user):
    source, target = db.create(items=numbered(2), Tags=[{"Key": "a", "Value": "b"}]), db.absent()
    proxy.expire_by(source, "expires")
    user.has(source, target)
    user.may(READ, "write", "--create", "clone or back up a definition", "copy --verify")
    user.run("copy", source, target, "--create", "--verify")
    target.holds(*numbered(2))
    assert ("Tags" in proxy.made("CreateTable")[0].json) == user.with_optional
    assert bool(proxy.made("UpdateTimeToLive")) == user.with_optional


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("read by key", ["--where", "id = 'a'"]),
        ("read listed keys", ["--where", "id IN @ids.txt"]),
        ("--index", ["--index", "by_g"]),
        ("--index", ["--index", "by_g", "--where", "g = 'x'"]),
    ],
)
def test_a_read(db, user, row, options):
    table = db.create(items=[item("a", g="x"), item("b")], indexes=["g:S"])
    user.has(table)
    write("ids.txt", "a")
    user.may(row).run("copy", table, "out.jsonl", *options)
    assert read_items("out.jsonl") == [item("a", g="x")]


def test_changes(db, user):
    table = db.create(items=numbered(1), stream=BOTH)
    user.has(table)
    user.may("changes")
    assert len(list(dynaferry.changes(table.name, since="1h"))) == 1


def test_a_backup_and_its_restore(db, user):
    source, target = db.create(items=numbered(3)), db.absent()
    user.has(source, target)
    user.may(READ, "back up to S3", "clone or back up a definition")
    user.run("copy", source, f"{user.url}/")
    user.may(READ_S3, "write", "--create").run("copy", user.url, target, "--create")
    target.holds(*numbered(3))


def test_a_file_on_s3(user):
    user.has()
    user.may("write a file to S3").run("copy", rows_csv(2), f"{user.url}/a.json.gz")
    with pytest.raises(dynaferry.RefusedError, match="--overwrite"):
        user.run("copy", "rows.csv", f"{user.url}/a.json.gz")
    user.may(READ_S3)
    for ending in ("", "/", "/a.json.gz", "/*.gz"):
        user.run("copy", user.url + ending, "out.jsonl", "--overwrite")
        assert len(read_items("out.jsonl")) == 2
    with pytest.raises(dynaferry.RefusedError, match="There is no file at"):
        user.run("copy", f"{user.url}/missing.csv", "none.jsonl")


def test_a_verify_and_a_repair(db, user):
    source = db.create(items=numbered(3))
    target = db.create(items=[item("k0", n=9), item("extra")])
    user.has(source, target)
    user.may("verify").run("verify", source, target, status=1)
    user.may("verify", "--repair").run("verify", source, target, "--repair", "--delete-extra")
    target.holds(*numbered(3))


@pytest.mark.parametrize(
    ("command", "options", "left"),
    [
        ("update", ["--set", "v=x"], numbered(2, v="x")),
        ("update", ["--update-expression", "REMOVE n"], [item("k0"), item("k1")]),
        ("delete", ["--where", "n = 1"], numbered(1)),
    ],
)
def test_an_edit_in_place(db, user, command, options, left):
    table = db.create(items=numbered(2))
    user.has(table, table)
    user.may(READ, command).run(command, table, *options)
    table.holds(*left)


def test_an_undo(db, user):
    table = db.create(items=[item("k0", n="old"), item("gone")])
    user.has(table, table)
    user.may("--undo-log").run("copy", rows_csv(2), table, "--undo-log", "1.undo")
    user.may("read by key", "delete", "--undo-log")
    user.run("delete", table, "--where", "id = 'gone'", "--undo-log", "2.undo")
    assert len(table.items()) == 2
    for log in ("2.undo", "1.undo"):
        user.may("undo").run("undo", log)
    table.holds(item("k0", n="old"), item("gone"))


def test_statements(db, proxy, user, monkeypatch):
    monkeypatch.setattr(statement_batches, "FIRST_CREDIT", 200)
    table, rows = db.create(), rows_csv(40)
    backup = MadeUpBackup(table=table.name, table_id=table.describe()["TableId"])
    lost, kept = numbered(80, v="x")[40:], [item(f"k{n}", n=str(n)) for n in range(40)]
    changed = [(5, one | item(f"k{n}", v="x"), one) for n, one in enumerate(kept)]
    backup.segment(*changed, *((5, one, None) for one in lost), horizon=9)
    user.has(table, table)
    for row, *words in [
        ("--mode insert", "copy", rows, table, "--mode=insert"),
        ("--mode merge", "copy", rows, table, "--mode=merge"),
        ("rewind", "rewind", table, "backups/", "--at", at(1), "--until", at(9)),
        ("update", "update", table, "--set=v=y"),
        ("--repair", "verify", rows, table, "--repair", "--one-way"),
    ]:
        before = len(proxy.made("BatchExecuteStatement"))
        user.may(READ, row).run(*words)
        # A denied job sends only its probe.
        assert (len(proxy.made("BatchExecuteStatement")) - before > 1) == user.with_optional, row
    table.holds(*kept, *numbered(80, v="y")[40:])


def test_a_rewind(db, proxy, user):
    table = db.create(items=[item("created")], stream=BOTH)
    age_streams(proxy)
    user.has(table, table)
    user.may("rewind").run("rewind", table, "--at=5m", "--undo-log=1.undo", *NOW)
    table.holds()

    backup = MadeUpBackup(table=table.name, table_id=table.describe()["TableId"])
    backup.segment((5, item("deleted"), None), horizon=9)
    for path in backup.folder.rglob("*.gz"):
        user.put(f"data/log/{path.name}", path.read_bytes())
    user.may(READ_S3)
    assert len(list(dynaferry.changes(f"{user.url}/"))) == 1
    user.may("rewind", READ_S3)
    user.run("rewind", table, f"{user.url}/", "--at", at(1), "--until", at(9), *NOW)
    table.holds(item("deleted"))


def test_a_mark(db, user):
    table = db.create(items=numbered(2), stream=BOTH)
    user.has(table, table)
    user.may(READ, "mark").run("mark", table)
    assert len(table.column("migrate")) == 2
    user.run("mark", table, "--clear")
    table.holds(*numbered(2))


@pytest.mark.parametrize(
    ("rows", "stream", "options"),
    [
        ([], "KEYS_ONLY", NOW),
        (["--enable-stream"], None, ["--enable-stream", "--verify", *NOW]),
        (["--close-stream"], BOTH, ["--close-stream"]),
    ],
)
def test_a_sync(db, proxy, user, rows, stream, options):
    old, new = db.create(items=numbered(2), stream=stream), db.create()
    user.has(old, new)
    proxy.on("BatchWriteItem", lambda call: old.put(item("live")) if call.number == 1 else None)
    user.may("sync", *rows).run("sync", old, new, "--cutover", *options)
    new.holds(*numbered(2), item("live"))


def test_a_continuous_backup(db, cli, proxy, user):
    table = db.create(items=numbered(2), stream=BOTH)
    user.has(table)
    user.may("a continuous backup")
    running = start_backup(cli, table, f"{user.url}/", "--keep-days", 1 / 86_400)
    until(running, lambda status: status.get("restorable"))
    eventually(lambda: any("/bases/" in call.path for call in proxy.made("DELETE")))
    running.kill()
    assert "upkeep has failed" not in running.err


def test_a_reversible_sync(db, user):
    old, new = db.create(items=numbered(2), stream=BOTH), db.create()
    user.has(old, new)
    user.may("sync", "--reversible")
    user.run("sync", old, new, "--reversible", "--enable-stream", "--cutover", *NOW)
    user.may("sync").run("sync", old, new, "--audit", *NOW)
    new.put(item("new"))
    new.call("DeleteItem", Key=item("k0"))
    user.may("sync", "--rollback").run("sync", old, new, "--rollback", *NOW)
    old.holds(numbered(2)[1], item("new"))
    user.run("sync", old, new, "--audit", *NOW)


@pytest.mark.parametrize("flag", ["--raise-wcu", "--raise-rcu"])
def test_a_raise_of_tables_with_auto_scaling(db, proxy, user, flag):
    def scalable(call):
        targets = [
            {
                "ServiceNamespace": "dynamodb",
                "ResourceId": call.json["ResourceIds"][0],
                "ScalableDimension": f"dynamodb:table:{kind}CapacityUnits",
                "MinCapacity": 5,
                "MaxCapacity": 10,
            }
            for kind in ("Read", "Write")
        ]
        return reply({"ScalableTargets": targets})

    source, target = db.create(items=numbered(1), capacity=(5, 5)), db.create(capacity=(5, 5))
    proxy.on("DescribeScalableTargets", scalable)
    proxy.on("RegisterScalableTarget", lambda call: reply({}))
    user.has(source, target)
    user.may(READ, "write", flag, "raise a table with auto scaling")
    user.run("copy", source, target, flag, 50)
    assert len(proxy.made("UpdateTable")) >= 2
    assert bool(proxy.made("RegisterScalableTarget")) == user.with_optional
    assert source.capacity() == target.capacity() == [(5, 5)]


def test_exports(db, proxy, user):
    service, table, target = ExportService(proxy, db), db.create(items=numbered(2)), db.create()
    user.has(table, target)
    service.now -= HOUR
    user.may("export", "--enable-pitr").run("export", table, user.url, "--enable-pitr")
    service.now += HOUR
    user.may("export", "--since last", READ_S3).run("export", table, user.url, "--since", "last")
    user.may("export").run("export", table, f"{user.url}/ids", "--projection-expression", "id")
    user.may("export --list").run("export", table, "--list")
    user.may("--via-export", READ_S3, "write")
    user.run("copy", table, target, "--via-export", f"{user.url}/copy")
    assert len(service.exports) == 4
    target.holds(*numbered(2))


@pytest.mark.parametrize("listing", ["", "data/"])
def test_an_import(db, user, listing):
    table = db.absent()
    write_export("data", numbered(3), 1e9, put=user.put)
    user.has(target=table)
    user.may("import", READ_S3, listing=listing)
    user.run("import", user.url, table, "--key", "id")
    table.holds(*numbered(3))


def test_a_bulk_put(db, proxy, user):
    table = db.create()
    description = {
        "BulkOperationArn": "arn:aws:dynamodb:us-east-1:0:bulk-operation/1",
        "BulkOperationStatus": "COMPLETED",
        "ProcessedItemCount": 3,
    }
    for operation in ("StartBulkPutItems", "DescribeBulkOperation"):
        proxy.on(operation, lambda call: reply({"BulkOperationDescription": description}))
    write_export("data", numbered(3), 1e9, put=user.put)
    user.has(target=table)
    user.may("import --bulk-put", READ_S3).run("import", f"{user.url}/", table, "--bulk-put")
    assert proxy.made("DescribeBulkOperation")


def test_a_lambda(db, user):
    def stacks():
        found = db.client("cloudformation").describe_stacks()["Stacks"]
        return [stack["StackStatus"] for stack in found if old.name in stack["StackName"]]

    old, new = db.create(items=numbered(1)), db.create()
    user.has(old, new)
    user.may("lambda deploy", "--enable-stream")
    user.run("lambda", "deploy", old, new, "--enable-stream")
    user.may("lambda deploy").run("lambda", "deploy", old, new, "--set", "v=x")
    assert stacks() == ["UPDATE_COMPLETE"]
    user.may("lambda remove").run("lambda", "remove", old, new)
    assert stacks() in ([], ["DELETE_COMPLETE"])
