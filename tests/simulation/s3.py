"""An in-memory S3, and one run's connection to it."""

import hashlib
import io
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import partial

from botocore.exceptions import ClientError, ConnectionClosedError

from simulation.checks import BrokenPromiseError, require
from simulation.faults import Fate

ONE_RUNNER = "One runner"
# These numbers are the protocol's, and are not read from the product.
_LEASE_SECONDS, _TAKEOVER_SECONDS = 30, 45
_PAGE_KEYS = 5
_LEASE = re.compile(r"/(heads|locks)/")
# These are never overwritten: the segments of a job, and the parts of an undo log.
_SEGMENT = re.compile(r"/segments/|\.parts/")
_READS = ("get_", "head_", "list_")


def refusal(status, code):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response, "S3")


@dataclass(frozen=True)
class Object:
    body: bytes
    written: float
    metadata: dict

    @property
    def etag(self):
        return f'"{hashlib.md5(self.body).hexdigest()}"'


class S3:
    """One bucket. Its methods are those of botocore's client, and take no time."""

    def __init__(self, clock):
        self.objects = {}
        self.down_until = 0
        # Each is called with a key, its object and its new body. `None` is no object.
        self.watchers = []
        self._clock = clock

    def get_object(self, Key, Range=None, IfMatch=None):
        if Key not in self.objects:
            raise refusal(404, "NoSuchKey")
        if IfMatch not in (None, self.objects[Key].etag):
            raise refusal(412, "PreconditionFailed")
        body = self.objects[Key].body
        if Range:
            first, last = map(int, Range.removeprefix("bytes=").split("-"))
            body = body[first : last + 1]
        return self.head_object(Key) | {"Body": io.BytesIO(body)}

    def head_object(self, Key):
        if Key not in self.objects:
            raise refusal(404, "404")
        stored, date = self.objects[Key], format_datetime(self._date(self._clock.now), usegmt=True)
        return {
            "ETag": stored.etag,
            "Metadata": stored.metadata,
            "ContentLength": len(stored.body),
            "LastModified": self._date(stored.written),
            "ResponseMetadata": {"HTTPHeaders": {"date": date}},
        }

    def put_object(self, Key, Body, IfMatch=None, IfNoneMatch=None, Metadata=None):
        stored = self.objects.get(Key)
        if IfMatch and not stored:
            raise refusal(404, "NoSuchKey")
        if stored and (IfNoneMatch or IfMatch not in (None, stored.etag)):
            raise refusal(412, "PreconditionFailed")
        self._store(Key, bytes(Body), Metadata)
        return {"ETag": self.objects[Key].etag}

    def create_multipart_upload(self, Key):
        # A job begins one only to check that it may write. Nothing here is large enough for parts.
        return {"UploadId": "1"}

    def list_multipart_uploads(self, Prefix):
        return {}

    def abort_multipart_upload(self, Key, UploadId):
        return {}

    def delete_object(self, Key):
        self._store(Key, None)
        return {}

    def delete_objects(self, Delete):
        for entry in Delete["Objects"]:
            self._store(entry["Key"], None)
        return {}

    def list_objects_v2(self, Prefix, ContinuationToken="", MaxKeys=_PAGE_KEYS):
        keys = sorted(k for k in self.objects if k.startswith(Prefix) and k > ContinuationToken)
        page = keys[: min(MaxKeys, _PAGE_KEYS)]
        contents = [
            self.head_object(key) | {"Key": key, "Size": len(self.objects[key].body)}
            for key in page
        ]
        more = {"NextContinuationToken": page[-1]} if page != keys else {}
        return {"Contents": contents, "IsTruncated": bool(more), **more}

    def _store(self, key, body, metadata=None):
        old = self.objects.get(key)
        for watcher in self.watchers:
            watcher(key, old, body)
        if body is None:
            self.objects.pop(key, None)
        else:
            self.objects[key] = Object(body, self._clock.now, metadata or {})

    def _date(self, when):
        # S3's clock is an hour ahead of the runners', and counts whole seconds.
        return datetime.fromtimestamp(int(self._clock.time() - self._clock.now + when) + 3600, UTC)


def check_protocol(clock, key, old, body):
    """Check one change to an object against the rules for heads, locks and segments."""
    if old is None or body is None:
        return
    require(old.body == body or not _SEGMENT.search(key), ONE_RUNNER, f"{key} is overwritten")
    if _LEASE.search(key):
        before, after = json.loads(old.body), json.loads(body)
        require(after["counter"] > before["counter"], ONE_RUNNER, f"{key} does not move forward")
        if before.get("held") and before["run"] != after["run"]:
            age = clock.now - old.written
            require(age >= _TAKEOVER_SECONDS, ONE_RUNNER, f"{key} is taken after {age:.0f} s")


class S3Connection:
    """Stands in for one run's botocore client. Each call blocks its thread."""

    def __init__(self, world, process):
        self._world, self._process = world, process
        # For each lease, this has when the last of the run's writes that landed was sent.
        self._renewed = {}
        # These are the leases that the run has been told it holds, and has not begun to release.
        self._held = set()

    def __getattr__(self, operation):
        return partial(self._call, operation)

    def check_leases(self, what):
        """Check that the run may send a request that S3's conditions do not fence."""
        for key in sorted(self._held):
            age = self._world.clock.now - self._renewed[key]
            if age > _LEASE_SECONDS:
                # The product would catch an error that was raised here.
                why = f"{what} is sent {age:.0f} s after the last renewal of {key}"
                self._world.threads.fail(BrokenPromiseError(ONE_RUNNER, why))

    def _call(self, operation, Bucket, **request):
        world, process = self._world, self._process
        key = request.get("Key") or request.get("Prefix") or request["Delete"]["Objects"][0]["Key"]
        is_read = operation.startswith(_READS)
        is_fenced = is_read or bool(_LEASE.search(key) or _SEGMENT.search(key))
        if not (is_fenced or process.dead or operation == "delete_objects"):
            self.check_leases(f"{operation} {key}")
        kind = f"{operation} {key.split('/')[1].partition('.')[0]}"
        process.step(f"{'prepare' if is_fenced else 'send'} {kind}")
        if process.dead:
            world.threads.wait()
        holds = None
        if operation == "put_object" and _LEASE.search(key):
            holds = json.loads(request["Body"]).get("held", False)
            if not holds:
                self._held.discard(key)
        answer = self._exchange(operation, key, request, is_fenced)
        process.step(f"receive {kind}")
        if isinstance(answer, Exception):
            raise answer
        if holds:
            self._held.add(key)
            process.has_claimed |= "/heads/" in key
        return answer

    def _exchange(self, operation, key, request, is_fenced):
        world, sent, answer = self._world, self._world.clock.now, None
        there, back = (world.s3_latency * world.timing.uniform(0.1, 1) for _ in range(2))
        # S3's conditions must hold however late a request lands.
        there += self._process.lateness(most=120 if is_fenced else 10)
        fate = Fate(lands_after=there, answered_after=there + back)
        fault = world.faults.strike_s3_request(fate, is_write=not operation.startswith(_READS))
        if world.faults.strikes("s3-outage", weight=0.03):
            world.s3.down_until = sent + world.timing.uniform(5, 100)
        if sent < world.s3.down_until:
            fault, fate.lands_after, fate.outcome = "s3-outage", None, True
            world.faults.struck["request-during-an-outage"] += 1
        world.log(f"{self._process} {operation} {key}{f' [{fault}]' if fault else ''}")

        def land():
            nonlocal answer
            try:
                answer = getattr(world.s3, operation)(**request)
            except ClientError as error:
                answer = error
                world.log(f"  {operation} {key} is refused: {error.response['Error']['Code']}")
            else:
                if operation == "put_object":
                    self._renewed[key] = sent
                    # The next run rightly takes this for a sign of life.
                    if self._process.dead and _LEASE.search(key):
                        world.faults.struck["renewal-after-death"] += 1
                    world.log(f"  {operation} {key} lands")

        if fate.lands_after is not None:
            world.clock.call_later(fate.lands_after, land)
        world.threads.wait(fate.answered_after)
        if fate.outcome is None:
            return answer
        if hasattr(fate.outcome, "status"):
            return refusal(fate.outcome.status, "InternalError")
        return ConnectionClosedError(endpoint_url="http://127.0.0.1:9")
