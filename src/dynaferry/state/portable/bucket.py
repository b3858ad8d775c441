"""The objects under the state's prefix, which are read whole and written conditionally."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.s3_client import S3Client, split_url
from dynaferry.aws.write_guard import WriteGuard
from dynaferry.base.concurrency import in_background

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

T = TypeVar("T")

_MOST_DELETED_AT_ONCE = 1000
_READ_AHEAD = 8
# A read that was begun ahead of time is not used after this long.
_AHEAD_SECONDS = 2.0


@dataclass(frozen=True)
class Stored:
    """An object as it was read."""

    body: bytes
    etag: str
    # This is when it was written, as a reading of `time.monotonic`. Only S3's clock went into it.
    written_at: float
    # This is when the read was sent. The object was still like this at that time, or later.
    asked_at: float


@dataclass(frozen=True)
class Listed:
    """An object as it was listed."""

    name: str
    etag: str
    size: int


class Bucket:
    """Names are relative to the prefix. Every method blocks."""

    def __init__(self, url: str, session: "Session") -> None:
        self.url = url.rstrip("/") + "/"
        self._prefix = split_url(self.url)[1]
        self._client = S3Client(session, is_guarded=False)
        self._ahead: dict[str, Future[Any]] = {}
        self._ahead_until = 0.0

    def guarded_by(self, guard: WriteGuard) -> "Bucket":
        """Return the same bucket, on which each attempt at a write must pass the guard."""
        guarded = copy(self)
        guarded._client = self._client.guarded_by(guard)
        return guarded

    def read_ahead(self, *names: str) -> None:
        """Begin to read these objects and to list these folders, each for the next call for it.

        What was read ahead before is dropped.
        """
        self._ahead_until = time.monotonic() + _AHEAD_SECONDS
        self._ahead = {
            name: in_background(partial(self._list if name.endswith("/") else self._get, name))
            for name in names
        }

    def get(self, name: str) -> Stored | None:
        return self._read(self._get, name)

    def starting_with(self, start: str) -> list[Listed]:
        return self._read(self._list, start)

    def get_each(self, names: Sequence[str]) -> Iterator[tuple[str, Stored | None]]:
        """Give the objects in order, and read a few ahead."""
        ahead: deque[tuple[str, Future[Stored | None]]] = deque()
        for name in [*names, *[""] * _READ_AHEAD]:
            if name:
                ahead.append((name, in_background(partial(self.get, name))))
            if ahead and (len(ahead) > _READ_AHEAD or not name):
                oldest, reading = ahead.popleft()
                yield oldest, reading.result()

    def put(self, name: str, body: bytes) -> None:
        """Write an object under a name that no other run uses."""
        self._call("put_object", "PutObject", name, Body=body)

    def replace(self, name: str, body: bytes, etag: str | None) -> str | None:
        """Write the object if it has this ETag, or for `None` if it is missing.

        Return its new ETag, or `None` if it was refused. An attempt whose reply was lost makes the
        next one fail, so a refusal does not show that the object was not written.
        """
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            return str(self._call("put_object", "PutObject", name, Body=body, **condition)["ETag"])
        except AwsError as error:
            if error.code in ("PreconditionFailed", "NoSuchKey"):
                return None
            raise

    def remove(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _MOST_DELETED_AT_ONCE):
            some = names[start : start + _MOST_DELETED_AT_ONCE]
            objects = {"Objects": [{"Key": self._prefix + name} for name in some], "Quiet": True}
            self._client.call("delete_objects", "DeleteObject", self.url, Delete=objects)

    def _read(self, read: Callable[[str], T], name: str) -> T:
        ahead = self._ahead.pop(name, None)
        return ahead.result() if ahead and time.monotonic() < self._ahead_until else read(name)

    def _get(self, name: str) -> Stored | None:
        asked_at = time.monotonic()
        try:
            reply = self._call("get_object", "GetObject", name)
        except AwsError as error:
            if error.code == "NoSuchKey":
                return None
            raise
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        age = (now - reply["LastModified"]).total_seconds()
        return Stored(reply["Body"], reply["ETag"], time.monotonic() - age, asked_at)

    def _list(self, start: str) -> list[Listed]:
        request, found = {"Prefix": self._prefix + start}, []
        while True:
            reply = self._client.call("list_objects_v2", "ListBucket", self.url, **request)
            for entry in reply.get("Contents", ()):
                name = entry["Key"].removeprefix(self._prefix)
                found.append(Listed(name, entry["ETag"], entry["Size"]))
            if not reply.get("IsTruncated"):
                return found
            request["ContinuationToken"] = reply["NextContinuationToken"]

    def _call(self, operation: str, action: str, name: str, **request: Any) -> Any:
        key = self._prefix + name
        return self._client.call(operation, action, self.url + name, Key=key, **request)
