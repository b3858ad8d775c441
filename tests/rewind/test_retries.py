"""A rewind that is killed, whose command is given again, or that meets a migration."""

import pytest

from support.command import eventually
from support.db import item, numbered
from support.migrations import BOTH, start_following

SHORT_LEASES = "support.short_leases"


@pytest.fixture
def damaged(past):
    past.put(0, *numbered(3))
    past.put(15, *numbered(3, bad=1))
    return past


def test_a_second_run_reverts_nothing_that_the_application_wrote(cli, damaged, monkeypatch):
    to_now, fixed = damaged.command("--json", until=None), damaged.command("--json")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    cli(*to_now, status=2).says("not safe to repeat", f"as in --at {damaged.time(10)} --until")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    cli(*to_now)
    written = [item("k0", n=0, bad=1), item("k1", n=7), item("new")]
    damaged.table.put(*written)

    assert cli(*to_now, status=2).json["error_code"] == "already_ran"
    # A fixed range needs no record of the first run, even for an item that is as it was damaged.
    again = cli(*fixed, "--job-id=one", "--state=elsewhere", status=1)
    assert again.counts("written", "skipped", "rejected") == (0, 1, 2)
    other = damaged.command("--job-id=one", "--state=elsewhere", at=5)
    cli(*other, status=2).says("belongs to a finished run")
    damaged.table.holds(*written, item("k2", n=2))


@pytest.mark.parametrize("on_s3", [False, True], ids=["own writes in stream", "S3, no stream"])
def test_a_killed_run_goes_on_with_its_own_range(cli, db, damaged, proxy, lasting_state, on_s3):
    folder = f"s3://{db.bucket()}/" if on_s3 else ""
    state = [f"--state={folder}state/"] * on_s3
    command = damaged.command(f"--undo-log={folder}1.undo", *state, until=None)
    gate = proxy.gate("UpdateItem", lambda call: b'"k0"' not in call.body)
    running = cli.start(*command, main=SHORT_LEASES)
    gate.wait()
    eventually(lambda: "k0" not in damaged.table.column("bad"))
    running.kill()
    gate.open(drop=True)
    later = [item("k1", n=7), item("new"), item("k0", n=0, bad=1)][: 2 if on_s3 else 3]
    damaged.table.put(*later)
    if on_s3:
        damaged.table.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
    else:
        cli(*command, status=2).says("Give --resume to continue it with that range")

    cli(*command, "--resume", status=1, main=SHORT_LEASES)

    damaged.table.holds(*later, item("k2", n=2), *numbered(1) * on_s3)


def test_only_the_table_that_the_application_uses_is_rewound_beside_a_migration(cli, db, past):
    old, new = db.create(items=numbered(2), stream=BOTH), past.table
    migration = start_following(cli, old, new)
    cli(*past.command(until=None), status=2).says("is kept up to date by the migration")
    assert cli("rewind", old, "--at=10m", "--settle=0").says("2 created, to remove")
    eventually(lambda: not new.items())

    old.put(item("copied"))
    cli("sync", old, new, "--cutover", "--settle=0")
    migration.wait()
    cli(*past.command(until=None), status=2).says("the live table", "The earliest that works")
    new.holds(item("copied"))
