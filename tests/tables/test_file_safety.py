"""A file target replaces nothing of another's, and a pipe loses nothing."""

import errno
import io
import os
import resource
import sys
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Format, Job
from dynaferry.aws.storage.local import LocalStore
from dynaferry.connectors.files.sink import FileSink
from support.command import rows_csv, write
from support.proxy import DROP


def stop_after_writing(monkeypatch, name):
    async def commit_and_fail(sink):
        await commit(sink)
        raise dynaferry.DynaferryError("Stopped.")

    commit = FileSink.commit
    with monkeypatch.context() as patch:
        patch.setattr(FileSink, "commit", commit_and_fail)
        with pytest.raises(dynaferry.StoppedError):
            dynaferry.copy(rows_csv(20), name)


@pytest.mark.parametrize("name", ["o.jsonl.gz", "o.csv.zst", "o.parquet", "o.xlsx", "o.ion"])
def test_a_resume_knows_its_own_file(cli, monkeypatch, name):
    stop_after_writing(monkeypatch, name)
    assert cli("copy", "rows.csv", name, "--resume", "--json").json["written"] == 20


def test_a_resume_leaves_a_file_that_was_made_since(monkeypatch):
    stop_after_writing(monkeypatch, "out.csv")
    write("out.csv", "mine")
    with pytest.raises(dynaferry.StoppedError, match="--overwrite"):
        dynaferry.copy("rows.csv", "out.csv", job=Job(resume=True))
    assert Path("out.csv").read_text() == "mine"
    dynaferry.copy("rows.csv", "out.csv", job=Job(resume=True), format=Format(overwrite=True))
    assert len(Path("out.csv").read_text().splitlines()) == 21


def test_a_file_that_appears_during_the_writing_stays(monkeypatch):
    def fsync_and_intrude(descriptor):
        if list(Path().glob(".*.partial")):
            write("out.csv", "theirs")

    monkeypatch.setattr(os, "fsync", fsync_and_intrude)
    with pytest.raises(dynaferry.StoppedError, match=r"out\.csv exists"):
        dynaferry.copy(rows_csv(3), "out.csv")
    assert Path("out.csv").read_text() == "theirs"


def test_an_object_that_appears_during_the_upload_stays(db, proxy):
    s3, bucket = db.client("s3"), db.bucket()
    proxy.on("PUT", lambda call: s3.put_object(Bucket=bucket, Key="o.csv", Body=b"theirs") and None)
    with pytest.raises(dynaferry.StoppedError, match=r"o\.csv exists"):
        dynaferry.copy(rows_csv(3), f"s3://{bucket}/o.csv")
    assert s3.get_object(Bucket=bucket, Key="o.csv")["Body"].read() == b"theirs"


def test_an_upload_whose_reply_is_lost_is_not_in_its_own_way(db, proxy):
    proxy.on("PUT", lambda call: call.forward() and DROP if call.number == 1 else None)
    assert dynaferry.copy(rows_csv(3), f"s3://{db.bucket()}/o.csv").written == 3
    assert len(proxy.made("PUT")) == 2


def test_two_runs_of_one_job_do_not_write_into_one_file():
    first = LocalStore().create("out", "job")
    first.__enter__().write(b"the first")
    with LocalStore().create("out", "job") as second:
        second.write(b"second")
        with pytest.raises(dynaferry.DynaferryError, match="twice at once"):
            first.__exit__(None, None, None)
    assert Path("out").read_bytes() == b"second"


@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "ion", "parquet", "xlsx"])
def test_short_writes_to_standard_output_lose_nothing(monkeypatch, format):
    class Short(io.BytesIO):
        def write(self, data):
            return super().write(data[:3])

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Short()))
    dynaferry.copy(rows_csv(50), "-", format=Format(to_format=format))
    write(f"piped.{format}", sys.stdout.buffer.getvalue())
    summary = dynaferry.copy(f"piped.{format}", "out.jsonl")
    assert (summary.written, summary.rejected) == (50, 0)


def test_a_full_temporary_folder_under_xlsx_is_named(cli, tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    folder = tmp_path / "temporary"
    folder.mkdir()
    how = {"preexec_fn": little_room, "env": {"TMPDIR": str(folder)}}
    cli("copy", rows_csv(5000), "out.xlsx", status=3, **how).says(str(folder), "TMPDIR")
    assert not list(folder.iterdir())


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_under_xlsx_is_blamed_on_the_target(monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_full(path, *mode, **options):
        return Full(path, "w") if path.suffix == ".partial" else open_path(path, *mode, **options)

    open_path = Path.open
    monkeypatch.setattr(Path, "open", open_full)
    with pytest.raises(dynaferry.StoppedError, match=r"out\.xlsx could not be written: No space"):
        dynaferry.copy(rows_csv(5), "out.xlsx")
