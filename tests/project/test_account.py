"""`make test-aws`, with ministack for an account."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import servers
from support.command import eventually
from support.db import Table, item
from support.exports import ExportService
from support.proxy import error

pytestmark = pytest.mark.slow

TESTS = servers.ROOT / "tests"
OTHER_RUN = "dftest-0123456789"
IMPORT_LOGS = {"logGroupName": "/aws-dynamodb/imports"}


@pytest.fixture(scope="module")
def ministack_url():
    """No other test's resources come and go in this one."""
    with servers.ministack() as url:
        yield url


@pytest.fixture
def bucket(db):
    """It keeps versions, and holds something of another run."""
    name, s3 = db.bucket(), db.client("s3")
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    s3.put_object(Bucket=name, Key=f"{OTHER_RUN}/backup/a", Body=b"")
    db.create(name=f"{OTHER_RUN}-{name}", items=[item("a")])
    return name


@contextmanager
def started(*arguments, bucket=None):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    process = subprocess.Popen(
        [sys.executable, "-m", "account", "-p", "no:cacheprovider", "--basetemp=temp", *arguments],
        env=os.environ | {"PYTHONPATH": path, "DYNAFERRY_TEST_BUCKET": bucket or ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def output(process, status):
    said = process.communicate()[0]
    assert process.returncode == status, said
    return said


def inventory(db, bucket):
    stacks = db.client("cloudformation").describe_stacks()["Stacks"]
    objects = db.client("s3").list_object_versions(Bucket=bucket)
    return {
        "tables": {name: Table(db, name).items() for name in db.call("ListTables")["TableNames"]},
        "objects": (objects.get("Versions"), objects.get("DeleteMarkers")),
        "uploads": db.client("s3").list_multipart_uploads(Bucket=bucket).get("Uploads"),
        "buckets": db.client("s3").list_buckets()["Buckets"],
        "stacks": [stack for stack in stacks if stack["StackStatus"] != "DELETE_COMPLETE"],
        "functions": db.client("lambda").list_functions()["Functions"],
        "triggers": db.client("lambda").list_event_source_mappings()["EventSourceMappings"],
        "roles": db.client("iam").list_roles()["Roles"],
        "queues": db.client("sqs").list_queues().get("QueueUrls"),
        "logs": db.client("logs").describe_log_groups()["logGroups"],
    }


@pytest.mark.timeout(600)
def test_every_job_passes_and_the_account_is_left_as_it_was(db, proxy, bucket):
    ExportService(proxy, db)
    logs = db.client("logs")
    logs.create_log_group(**IMPORT_LOGS)
    logs.create_log_stream(**IMPORT_LOGS, logStreamName="other/info")

    def log_as_aws_does(call):
        if call.number == 1:
            id = call.json["ImportArn"].rpartition("/")[2]
            logs.create_log_stream(**IMPORT_LOGS, logStreamName=f"{id}/info")

    proxy.on("DescribeImport", log_as_aws_does)
    before = inventory(db, bucket)
    with started(bucket=bucket) as process:
        assert re.search(r"= 12 passed in", output(process, 0))
    assert inventory(db, bucket) == before
    streams = logs.describe_log_streams(**IMPORT_LOGS)["logStreams"]
    assert [stream["logStreamName"] for stream in streams] == ["other/info"]


def test_ctrl_c_removes_a_deployment_and_outlasts_a_second_ctrl_c(db, proxy, bucket):
    before = inventory(db, bucket)
    marking, removing = proxy.gate("UpdateItem"), proxy.gate("DeleteTable")
    with started("-k", "lambda", bucket=bucket) as process:
        for gate in (marking, removing):
            gate.wait()
            process.send_signal(signal.SIGINT)
        removing.open()
        output(process, 130)
    assert inventory(db, bucket) == before


def test_after_a_failure_a_running_export_is_awaited_and_leftovers_are_named(db, proxy, bucket):
    denied = error("AccessDeniedException")
    proxy.on("DescribeExport", lambda call: denied)
    proxy.on("DeleteTable", lambda call: denied)
    service = ExportService(proxy, db)
    service.running = True
    before = inventory(db, bucket)
    with started("-k", "export", bucket=bucket) as process:
        eventually(lambda: len(proxy.made("ListTables")) > 3)
        assert not proxy.made("DeleteTable")
        service.running = False
        said = output(process, 3)
    assert "1 failed" in said
    assert re.search("may be left:.*tables: .*AccessDenied", said, re.DOTALL)
    proxy.heal()
    run = re.findall(r"--remove ([\w-]+)", said)[-1]
    db.client("s3").create_multipart_upload(Bucket=bucket, Key=f"{run}/backup/cut-short")
    with started("--remove", run, bucket=bucket) as process:
        output(process, 0)
    assert inventory(db, bucket) == before


def test_nothing_is_sent_unless_it_is_asked_for(proxy):
    with started() as process:
        assert "DYNAFERRY_TEST_BUCKET=my-bucket make test-aws" in output(process, 2)
    with started("--remove", "dftest", bucket="any") as process:
        assert "invalid" in output(process, 2)

    asked = {"DYNAFERRY_TEST_BUCKET": "any", "DYNAFERRY_TEST_RUN": OTHER_RUN}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", TESTS / "account"]
    plain = subprocess.run(command, env=os.environ | asked, capture_output=True)
    assert plain.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert proxy.calls == []
