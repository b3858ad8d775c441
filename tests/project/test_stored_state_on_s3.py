"""Version 1 of state on S3, which every later release must open. Never rewrite its archive."""

import zipfile
from functools import partial
from pathlib import Path

import dynaferry
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.runtime import with_runtime
from dynaferry.state.jobs import locked_job
from dynaferry.state.opening import using_state

ARCHIVE = Path(__file__).parent / "version_3" / "state_on_s3.zip"


def test_a_stopped_load_opens_whole(db):
    bucket = db.bucket()
    with zipfile.ZipFile(ARCHIVE) as archive:
        assert any("/segments/" in name for name in archive.namelist())
        for name in archive.namelist():
            db.client("s3").put_object(Bucket=bucket, Key=name, Body=archive.read(name))
    url = f"s3://{bucket}/state"
    (listed,) = dynaferry.jobs(state=url).jobs
    assert (listed["running"], listed["read"], listed["rejected"]) == (False, 20_000, 1)

    async def open_job(runtime):
        async with using_state(url, partial(runtime.session, Connection()), Reporter()):
            with locked_job(listed["id"], "a job") as job:
                keys = (job.folder / "keys").stat().st_size // 8
                return job.record.title, job.checkpoint().counts.written, keys

    title = "copy s3://fixture/rows.csv ddb://orders"
    assert with_runtime(open_job) == (title, 19_999, 19_999)
