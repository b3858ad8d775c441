"""Each name that a job publishes is synced, so that it survives a loss of power."""

import errno
import os
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Format, Job, Shape
from dynaferry.commands.embulk.config_diff import ConfigDiff
from dynaferry.state.append_file import AppendFile
from dynaferry.state.folder_id import state_folder_id
from dynaferry.state.jobs import locked_job
from support.command import rows_csv, write


class Disk:
    """Records the names that each folder held when it was synced.

    Files and folders are known by their inodes, because a folder may be renamed afterwards.
    """

    def __init__(self, monkeypatch):
        self._synced = set()
        self._fsync = os.fsync
        monkeypatch.setattr(os, "fsync", self._record_names)

    def _record_names(self, descriptor):
        self._fsync(descriptor)
        if os.path.isdir(descriptor):  # noqa: PTH112
            folder = os.fstat(descriptor).st_ino
            with os.scandir(descriptor) as entries:
                self._synced |= {(folder, entry.name, entry.inode()) for entry in entries}

    def unsynced(self, *paths):
        """Return those of the paths, and of their folders in this test, that could be lost."""
        top = Path.cwd().parent
        paths = {name for path in map(Path.absolute, paths) for name in (path, *path.parents)}
        return [
            path
            for path in paths - {Path.cwd(), top, *top.parents}
            if (path.parent.stat().st_ino, path.name, path.stat().st_ino) not in self._synced
        ]


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


@pytest.mark.parametrize(
    ("target", "format"),
    [
        ("out/new/rows.jsonl", Format()),
        ("out/new/rows.jsonl", Format(overwrite=True)),
        ("out/lake/", Format(to_format="parquet", partition_by=["n", "id"])),
    ],
    ids=["new file", "replaced file", "folder of Parquet"],
)
def test_a_target_is_synced_under_its_final_name(disk, target, format):
    dynaferry.copy(write("in.csv", "id,n,v\na,1,x\nb,2,y\n"), target, format=format)
    published = list(Path("out").rglob("*"))
    assert len(published) >= 2
    assert disk.unsynced(*published) == []


def test_an_undo_log_and_a_rejects_file_are_synced(db, disk):
    job = Job(undo_log="logs/a.undo", rejects="bad.jsonl")
    source = write("in.csv", "id,n\na,1\nb,x\n")
    dynaferry.copy(source, str(db.create()), shape=Shape(types={"n": "N"}), job=job)
    assert disk.unsynced(Path("logs/a.undo"), Path("bad.jsonl")) == []


def test_a_diff_file_of_embulk_is_synced(disk):
    ConfigDiff(Path("diff.yml"), "last_path").write(["a.csv"])
    assert disk.unsynced(Path("diff.yml")) == []


def test_new_state_is_synced_before_a_job_relies_on_it(disk):
    with locked_job("0123456789ab", "a job") as job:
        assert disk.unsynced(job.folder / "state.db") == []
        keys = AppendFile(job.folder / "keys", 0)
        keys.append(b"a key")
        keys.close()
        keys.sync()
        assert disk.unsynced(keys.path) == []
    state_folder_id()
    assert disk.unsynced(Path(os.environ["DYNAFERRY_STATE_DIR"], "identity/id.json")) == []


def test_a_folder_that_cannot_be_synced_is_no_error_but_a_failing_disk_is(monkeypatch):
    def fail_in_work_folder(descriptor):
        if os.path.samestat(os.fstat(descriptor), Path.cwd().stat()):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail_in_work_folder)
    code = errno.EINVAL
    assert dynaferry.copy(rows_csv(3), "first.jsonl").written == 3
    code = errno.EIO
    with pytest.raises(dynaferry.StoppedError, match="Input/output error"):
        dynaferry.copy(rows_csv(3), "second.jsonl")
