"""S3 that is busy, breaks off, loses a reply or refuses the keys."""

import gzip
import signal
import threading
import time
from pathlib import Path

import pytest
from botocore.response import StreamingBody
from botocore.retries.standard import ExponentialBackoff

import dynaferry
from dynaferry import Connection, Format
from dynaferry.aws.session import Session
from dynaferry.aws.storage import s3_upload
from support.command import eventually, json_lines, read_items, rows_csv
from support.db import item
from support.exports import ExportService
from support.proxy import DROP, WAIT_SECONDS
from support.s3 import s3_error

FAULTS = {
    "SlowDown": lambda call: s3_error(call, "SlowDown", 503),
    "InternalError": lambda call: s3_error(call, "InternalError", 500),
    "a broken connection": lambda call: DROP,
}
# More than botocore's own attempts.
FAILURES = 5


@pytest.fixture(autouse=True)
def _botocore_does_not_pause(monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)


@pytest.fixture
def bucket(db):
    return db.bucket()


@pytest.fixture
def s3(db):
    return db.client("s3")


def large(parts, monkeypatch):
    """A file that is uploaded in this many parts, of the least size that S3 takes."""
    monkeypatch.setattr(s3_upload, "PART_BYTES", 5 << 20)
    count = (parts - 1) * 21 + 1
    return json_lines("in.jsonl", ({"Item": item(f"k{n}", v="x" * 250_000)} for n in range(count)))


def is_part(call):
    return "partNumber=" in call.path


def is_completion(call):
    return call.method == "POST" and "uploadId=" in call.path


@pytest.mark.parametrize("fault", FAULTS)
def test_every_request_of_an_upload_and_a_download_outlasts_a_fault(proxy, bucket, fault):
    def fail_at_first(call):
        seen = sum((c.method, c.path) == (call.method, call.path) for c in proxy.calls)
        return FAULTS[fault](call) if seen <= FAILURES else None

    proxy.on("*", fail_at_first)
    dynaferry.copy(rows_csv(3), f"s3://{bucket}/d/o.csv")
    dynaferry.copy(f"s3://{bucket}/d", "back.csv")
    assert Path("back.csv").read_text().split() == Path("rows.csv").read_text().split()


def test_a_download_that_breaks_off_is_fetched_again(s3, bucket, monkeypatch):
    def read(body):
        if breaks and breaks.pop():
            raise OSError("decryption failed or bad record mac")
        return whole(body)

    s3.put_object(Bucket=bucket, Key="a.csv", Body=b"id\na\n")
    breaks, whole = [True] * 4, StreamingBody.read
    monkeypatch.setattr(StreamingBody, "read", read)
    dynaferry.copy(f"s3://{bucket}/a.csv", "back.jsonl")
    assert read_items("back.jsonl") == [item("a")]


def test_a_lasting_fault_stops_the_job_after_retry_for(proxy, s3, bucket, monkeypatch):
    proxy.on("PUT", lambda call: s3_error(call, "SlowDown", 503))
    with pytest.raises(dynaferry.StoppedError, match=r"SlowDown.*--retry-for"):
        dynaferry.copy(
            large(2, monkeypatch), f"s3://{bucket}/o.jsonl", connection=Connection(retry_for=0.5)
        )
    assert not s3.list_multipart_uploads(Bucket=bucket).get("Uploads")


def test_an_endpoint_that_never_answers_is_reported_soon():
    began = time.monotonic()
    with pytest.raises(dynaferry.RefusedError, match="--endpoint-url"):
        dynaferry.copy("s3://bucket/a.csv", "out.csv")
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("method", ["HEAD", "GET", "PUT"])
def test_ctrl_c_ends_a_job_that_is_retrying(cli, proxy, s3, bucket, method):
    s3.put_object(Bucket=bucket, Key="a.csv", Body=b"id\na\n")
    proxy.on(method, lambda call: s3_error(call, "SlowDown", 503))
    running = cli.start("copy", f"s3://{bucket}/a.csv", f"s3://{bucket}/b.csv")
    eventually(lambda: len(proxy.made(method)) > 1)
    running.process.send_signal(signal.SIGINT)
    running.process.wait(20)
    running.wait(130)


def test_ctrl_c_does_not_wait_for_a_part_and_aborts_the_upload(cli, proxy, s3, bucket, monkeypatch):
    gate = proxy.gate("PUT", is_part)
    running = cli.start("copy", large(3, monkeypatch), f"s3://{bucket}/o.jsonl")
    gate.wait()
    running.process.send_signal(signal.SIGINT)
    running.process.wait(20)
    running.wait(130)
    assert not s3.list_multipart_uploads(Bucket=bucket).get("Uploads")


def test_parts_go_several_at_once_and_no_more(proxy, s3, bucket, monkeypatch):
    together, sending, most = threading.Barrier(3, timeout=WAIT_SECONDS), set(), []

    def hold_the_first_three(call):
        sending.add(call.number)
        most.append(len(sending))
        if call.number <= 3:
            together.wait()
        answer = call.forward()
        sending.remove(call.number)
        return answer

    monkeypatch.setattr(s3_upload, "PARTS_AT_ONCE", 3)
    proxy.on("PUT", hold_the_first_three)
    dynaferry.copy(large(5, monkeypatch), f"s3://{bucket}/o.jsonl")
    assert (len(most), max(most)) == (5, 3)
    s3.download_file(bucket, "o.jsonl", "back.jsonl")
    assert read_items("back.jsonl") == read_items("in.jsonl")


def test_a_refused_part_ends_the_retries_of_the_others(proxy, s3, bucket, monkeypatch):
    def refuse_the_second(call):
        refusal = ("AccessDenied", 403) if "partNumber=2" in call.path else ("SlowDown", 503)
        return s3_error(call, *refusal)

    proxy.on("PUT", refuse_the_second)
    with pytest.raises(dynaferry.StoppedError, match="s3:PutObject"):
        dynaferry.copy(large(2, monkeypatch), f"s3://{bucket}/o.jsonl")
    assert not s3.list_multipart_uploads(Bucket=bucket).get("Uploads")


@pytest.mark.parametrize(
    ("overwrite", "code", "status"),
    [(True, "NoSuchUpload", 404), (False, "NoSuchUpload", 404), (False, "PreconditionFailed", 412)],
)
def test_a_completion_whose_reply_is_lost_counts(
    proxy, bucket, monkeypatch, overwrite, code, status
):
    def lose_the_reply(call):
        if not is_completion(call):
            return None
        first = sum(map(is_completion, proxy.calls)) == 1
        return call.forward() and DROP if first else s3_error(call, code, status)

    proxy.on("POST", lose_the_reply)
    url, format = f"s3://{bucket}/o.jsonl", Format(overwrite=overwrite)
    assert dynaferry.copy(large(2, monkeypatch), url, format=format).written == 22


def test_an_upload_that_met_a_conflict_is_begun_anew_by_a_resume(proxy, s3, bucket, monkeypatch):
    def conflict(call):
        if is_completion(call) and call.path == next(filter(is_completion, proxy.calls)).path:
            return s3_error(call, "ConditionalRequestConflict", 409)

    proxy.on("POST", conflict)
    job = large(2, monkeypatch), f"s3://{bucket}/o.jsonl"
    with pytest.raises(dynaferry.StoppedError, match=r"at the same time.*--resume"):
        dynaferry.copy(*job, connection=Connection(retry_for=1))
    assert sum(map(is_completion, proxy.calls)) == 1
    assert dynaferry.copy(*job, job=dynaferry.Job(resume=True)).written == 22
    assert s3.get_object(Bucket=bucket, Key="o.jsonl")["Body"].read().count(b"\n") == 22


def test_an_older_object_does_not_pass_for_an_upload_that_is_gone(proxy, bucket, monkeypatch):
    url = f"s3://{bucket}/o.jsonl"
    dynaferry.copy(rows_csv(1), url)
    proxy.on("POST", lambda c: s3_error(c, "NoSuchUpload", 404) if is_completion(c) else None)
    with pytest.raises(dynaferry.StoppedError, match="NoSuchUpload"):
        dynaferry.copy(large(2, monkeypatch), url, format=Format(overwrite=True))


@pytest.mark.parametrize(
    ("code", "status"), [("ConditionalRequestConflict", 409), ("RequestTimeTooSkewed", 403)]
)
def test_a_put_that_may_work_next_time_is_sent_again(proxy, s3, bucket, code, status):
    proxy.on("PUT", lambda call: s3_error(call, code, status) if call.number == 1 else None)
    dynaferry.copy(rows_csv(3), f"s3://{bucket}/o.csv.gz")
    assert b"k2" in gzip.decompress(s3.get_object(Bucket=bucket, Key="o.csv.gz")["Body"].read())


@pytest.mark.parametrize(
    ("code", "status", "advice"),
    [("ExpiredToken", 400, "have expired"), ("InvalidAccessKeyId", 403, "does not accept")],
)
def test_bad_keys_are_named_though_a_head_does_not_say(db, proxy, bucket, code, status, advice):
    table, url = ExportService(proxy, db).table(), f"s3://{bucket}/a.csv"
    for method in ("HEAD", "GET"):
        proxy.on(method, lambda call: s3_error(call, code, status))
    for job in (lambda: dynaferry.export(table.name, url), lambda: dynaferry.copy(url, "out.csv")):
        with pytest.raises(dynaferry.RefusedError, match=advice) as refusal:
            job()
        assert "no bucket" not in str(refusal.value)


def test_keys_that_expire_at_a_head_are_renewed(proxy, s3, bucket, monkeypatch):
    def keys(session, afresh=False, expired=None):
        if afresh:
            proxy.heal()
        return current(session, afresh, expired)

    s3.put_object(Bucket=bucket, Key="a.csv", Body=b"id\na\n")
    current = Session.keys
    monkeypatch.setattr(Session, "keys", keys)
    proxy.on("*", lambda call: s3_error(call, "ExpiredToken", 400))
    assert dynaferry.copy(f"s3://{bucket}/a.csv", "out.csv").written == 1


def test_a_diff_file_outlasts_a_busy_bucket(db, proxy, bucket, s3, monkeypatch):
    monkeypatch.setattr("dynaferry.aws.storage.s3_client._BRIEF_SECONDS", 0.01)
    busy = FAULTS["SlowDown"]
    proxy.on("PUT", lambda call: busy(call) if call.number <= FAILURES else None)
    check = dynaferry.Check(diff=f"s3://{bucket}/diff.jsonl")
    assert dynaferry.verify(rows_csv(2), db.create().name, check=check).missing == 2
    assert len(s3.get_object(Bucket=bucket, Key="diff.jsonl")["Body"].read().splitlines()) == 2
