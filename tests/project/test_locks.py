"""A lock has one holder at a time, and its file goes when it is released."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

import dynaferry
from dynaferry.state.local_store import machine_store
from dynaferry.state.locks import is_locked, try_lock
from support.command import rows_csv


def test_calls_leave_no_lock_files(db):
    table = str(db.create())
    dynaferry.copy([{"id": "a"}], table)
    dynaferry.copy(rows_csv(2), table)
    dynaferry.copy(table, "out.jsonl")
    dynaferry.copy(table, "out/", format=dynaferry.Format(to_format="parquet"))
    dynaferry.jobs()
    assert list(machine_store().folder("locks").iterdir()) == []
    assert [path.name for path in machine_store().folder("identity").iterdir()] == ["id.json"]


@pytest.mark.parametrize("on_nfs", [False, True])
def test_a_lock_on_a_file_that_was_just_removed_lets_no_second_holder_in(monkeypatch, on_nfs):
    holders, flock = [try_lock("job")], fcntl.flock
    if on_nfs:
        # NFS keeps an open file that is removed under another name.
        os.link(machine_store().folder("locks") / "job", machine_store().folder("locks") / ".nfs1")

    def change_holders_first(file, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        holders.pop().release()
        holders.append(try_lock("job"))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", change_holders_first)
    assert try_lock("job") is None
    assert is_locked("job")
    holders.pop().release()
    assert not (machine_store().folder("locks") / "job").exists()


def test_a_lock_is_shared_with_releases_that_keep_its_file():
    earlier = FileLock(machine_store().folder("locks") / "job", timeout=0)
    with earlier:
        assert is_locked("job")
        assert Path(earlier.lock_file).exists()
    lock = try_lock("job")
    with pytest.raises(Timeout):
        earlier.acquire()
    lock.release()
    with earlier:
        assert is_locked("job")


def test_a_forked_child_cannot_release_its_parents_lock():
    script = """
import os
from dynaferry.state.locks import is_locked, try_lock
lock = try_lock("job")
if os.fork() == 0:
    lock.release()
else:
    assert os.wait()[1] == 0 and is_locked("job")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
