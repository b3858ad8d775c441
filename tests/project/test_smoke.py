"""One small job for each command and each format, so that `make check` touches them all."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from dynaferry.base.catalog import FORMATS
from dynaferry.cli.help_texts import COMMANDS
from support import embulk
from support.command import job_status, read_items, rows_csv, write
from support.db import item
from support.exports import ExportService
from support.migrations import start_following, until

pytestmark = pytest.mark.quick

# A file for each format that dynaferry reads but does not write.
READ_ONLY_SAMPLES = {"mongodb-json": '{"id": {"$symbol": "a"}}\n', "emr": 'id\x03{"s":"a"}\n'}


@pytest.mark.parametrize("format", FORMATS)
def test_an_item_is_read_from_each_format(cli, format):
    name = f"a{next(iter(FORMATS[format].endings), '.data')}"
    if FORMATS[format].writer:
        cli("copy", write("in.csv", "id\na\n"), name, "--to-format", format)
    else:
        write(name, READ_ONLY_SAMPLES[format])
    cli("copy", name, "out.jsonl", *(() if FORMATS[format].endings else ("--from-format", format)))
    assert read_items("out.jsonl") == [item("a")]


def test_each_command_runs(cli, db, proxy):
    # `lambda` only groups its actions.
    ran = {"lambda"}

    def run(command, *arguments, **how):
        ran.add(command)
        return cli(*command.split(), *arguments, **how)

    old, new, imported = db.absent(), db.create(), db.absent()
    run("jobs init")
    run("copy", rows_csv(2), old, "--create", "--key", "id")
    run("update", old, "--set", "n=changed", "--undo-log", "update.undo")
    run("undo", "update.undo")
    run("verify", "rows.csv", old)
    assert run("query", old, "SELECT count(*) AS n FROM items").out == "n\n2\n"
    assert run("changes", db.create(items=[item("a")], stream="KEYS_ONLY")).json["eventName"]
    live = db.create(stream="NEW_AND_OLD_IMAGES")
    created = int(time.time())
    time.sleep(created + 1 - time.time())
    run("rewind", live, "--at", datetime.fromtimestamp(created, UTC).isoformat(), "--settle=0")
    run("delete", old, "--where", "id = 'k1'")
    old.holds(item("k0", n="0"))
    assert "1 record" in run("inspect", old).out
    assert old.name in run("ls", old.name).out

    ExportService(proxy, db)
    folder = f"s3://{db.bucket()}/exports"
    run("export", old, folder, "--enable-pitr")
    run("import", folder, imported, "--key", "id")
    imported.holds(*old.items())

    following = start_following(cli, old, new, "--enable-stream")
    id = job_status()["id"]
    run("jobs limit", id, "--max-wcu", 500)
    run("jobs pause", id)
    until(following, lambda status: status.get("paused"))
    assert "paused" in run("jobs").out
    run("jobs continue", id)
    run("sync", old, new, "--cutover")
    following.wait()
    new.holds(*old.items())
    run("jobs restore")

    run("lambda package", "follower.zip")
    run("lambda deploy", old, new)
    run("lambda remove", old, new)
    run("mark", old)
    assert old.column("migrate").keys() == {"k0"}

    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("CREATE TABLE t (id TEXT, n INT); INSERT INTO t VALUES ('', 1)")
    run("copy", "sqlite:///shop.db", new, "--table", "t", "--incremental", "n", status=1)
    (position,) = run("jobs", "--json").json["positions"]
    run("jobs advance", position["id"])
    run("jobs forget", position["id"])

    loaded = db.create()
    run("run", embulk.job(loaded), "rows.csv")
    assert len(loaded.items()) == 2
    run("demo", "rows.csv").says("It is safe to switch")
    assert ran == COMMANDS.keys()
