"""Calls to S3, and the one place that decides which of them are retried."""

import asyncio
import itertools
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from botocore import exceptions

from dynaferry.aws.client import backoff
from dynaferry.aws.errors import AwsError, aws_errors
from dynaferry.aws.write_guard import WriteGuard, write_guard
from dynaferry.base.concurrency import in_background
from dynaferry.base.errors import DynaferryError

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("RequestTimeout", "OperationAborted", "ConditionalRequestConflict")
_BROKEN_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError)
# This shorter limit applies to an endpoint that has never answered, and to cleaning up after a
# failure.
_BRIEF_SECONDS = 3.0

# This is kept for each session, because a job makes several clients on one.
_answered: WeakSet["Session"] = WeakSet()


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not url.startswith("s3://") or not bucket:
        raise DynaferryError(f"{url!r} is not an S3 location. Write s3://BUCKET/PREFIX.")
    return bucket, key


class _TransientError(DynaferryError):
    """A failure that may go away on a retry."""

    _code = "unreachable"


class S3Client:
    """Blocking calls that are retried for `--retry-for`, or until the job ends.

    The client belongs to the job on whose event loop it is made. A client that is made outside a
    loop cannot notice Ctrl-C, so it retries only briefly.
    """

    def __init__(self, session: "Session", is_guarded: bool = True) -> None:
        """The client of the job's own state is not `is_guarded`, as the guard writes through it."""
        self._session = session
        self._guard = write_guard.get() if is_guarded else None
        self._job_ended: Future[None] = Future()
        self._retry_timeout = session.connection.retry_for
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self._retry_timeout = min(self._retry_timeout, _BRIEF_SECONDS)
        else:
            # A loop that closes cancels its tasks first, and then waits for its threads.
            watcher = loop.create_task(_sleep_until_cancelled())
            watcher.add_done_callback(lambda _: self._job_ended.set_result(None))

    def guarded_by(self, guard: WriteGuard) -> "S3Client":
        guarded = copy(self)
        guarded._guard = guard
        return guarded

    def call(
        self,
        operation: str,
        action: str,
        url: str,
        give_up: Future[None] | None = None,
        /,
        **request: Any,
    ) -> Any:
        """Make one call on the URL's bucket. `action` is the IAM action that it needs.

        A reply's `Body` is bytes. Once `give_up` is done, no new attempt is begun.
        """
        guard = None if operation.startswith(("get_", "head_", "list_")) else self._guard
        attempt = partial(self._send, operation, action, url, request, guard)
        send = partial(self._retry, attempt, give_up, guard)
        try:
            return send()
        except AwsError as error:
            if not operation.startswith("head_") or error.code not in ("400", "403"):
                raise
            self._check_credentials(url)
            if error.denied:
                raise
        # The keys may have been renewed by now.
        return send()

    def head(self, url: str) -> dict[str, Any] | None:
        """Return the object's headers, or `None` if there is no such object."""
        try:
            return dict(self.call("head_object", "GetObject", url, Key=split_url(url)[1]))
        except AwsError as error:
            if error.code in ("404", "NoSuchKey", "NoSuchBucket"):
                return None
            # S3 denies the HEAD of a missing key, unless the policy lets it say so.
            if error.denied and self._is_missing_from_listing(url):
                return None
            raise

    def clean_up(self, operation: str, action: str, url: str, **request: Any) -> None:
        """Make a call even if the job has ended, and ignore its failure."""
        sent = in_background(partial(self._send, operation, action, url, request))
        futures.wait([sent], _BRIEF_SECONDS)

    def _first_key(self, url: str) -> str | None:
        """Return the first key that starts with the URL's key.

        If that key exists, it comes first.
        """
        reply = self.call("list_objects_v2", "ListBucket", url, Prefix=split_url(url)[1], MaxKeys=1)
        return next((entry["Key"] for entry in reply.get("Contents", ())), None)

    def _is_missing_from_listing(self, url: str) -> bool:
        try:
            return self._first_key(url) != split_url(url)[1]
        except AwsError:
            return False

    def _check_credentials(self, url: str) -> None:
        """Raise if the credentials are bad, which a listing shows.

        A HEAD's error has no body, so there bad keys look like a denial.
        """
        try:
            self._first_key(url)
        except AwsError as error:
            if not error.denied:
                # A caller would take an `AwsError` for the answer to its own request.
                raise DynaferryError(str(error)) from error

    def _retry(
        self, send: Callable[[], Any], give_up: Future[None] | None, guard: WriteGuard | None
    ) -> Any:
        started = time.monotonic()
        stops = [self._job_ended, give_up] if give_up else [self._job_ended]
        for attempt in itertools.count():
            if any(stop.done() for stop in stops):
                break
            if guard:
                guard.before_effect()
            # The request has a thread of its own, because nothing can interrupt botocore's waits.
            sent = in_background(send)
            futures.wait([sent, self._job_ended], return_when=futures.FIRST_COMPLETED)
            if not sent.done():
                break
            try:
                return sent.result()
            except _TransientError as failure:
                pause = backoff(attempt, 0.1)
                self._check_timeout(failure, time.monotonic() - started, pause)
            futures.wait(stops, pause, futures.FIRST_COMPLETED)
        raise DynaferryError("The job ended while it was waiting for S3.")

    def _check_timeout(self, failure: _TransientError, elapsed: float, pause: float) -> None:
        if self._session not in _answered:
            if elapsed + pause > min(self._retry_timeout, _BRIEF_SECONDS):
                raise DynaferryError(
                    f"{failure} Check --endpoint-url, --region and the network."
                ) from failure
        elif elapsed + pause > self._retry_timeout:
            raise DynaferryError(
                f"{failure} It was tried for {elapsed:.0f} s; --retry-for sets how long."
            ) from failure

    def _send(
        self,
        operation: str,
        action: str,
        url: str,
        request: dict[str, Any],
        guard: WriteGuard | None = None,
    ) -> Any:
        keys = self._session.keys()
        try:
            return self._send_once(operation, action, url, request)
        except AwsError as error:
            if error.code == "ExpiredToken":
                self._renew(keys)
            # A request that was signed before the machine slept needs only signing again.
            elif error.code != "RequestTimeTooSkewed":
                raise
        if guard:
            guard.before_effect()
        return self._send_once(operation, action, url, request)

    def _renew(self, expired: Any) -> None:
        try:
            self._session.keys(afresh=True, expired=expired)
        except DynaferryError as error:
            raise _TransientError(str(error)) from error

    def _send_once(self, operation: str, action: str, url: str, request: dict[str, Any]) -> Any:
        send = getattr(self._session.client("s3"), operation)
        where = f"{action} on {url}"
        with aws_errors(f"s3:{action}", url):
            try:
                reply = send(Bucket=split_url(url)[0], **request)
            except _BROKEN_CONNECTION as error:
                raise _TransientError(f"{where} got no reply: {str(error).rstrip('.')}.") from error
            except exceptions.ClientError as error:
                _answered.add(self._session)
                if reason := _transient_reason(operation, error.response):
                    raise _TransientError(f"{where} failed: {reason}.") from error
                raise
        _answered.add(self._session)
        if "Body" in reply:
            try:
                reply["Body"] = reply["Body"].read()
            except Exception as error:
                # botocore lets some of urllib3's errors through, such as those of TLS.
                raise _TransientError(f"The download of {url} keeps breaking off.") from error
        return reply


def _transient_reason(operation: str, response: dict[str, Any]) -> str | None:
    details = response.get("Error", {})
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    code = details.get("Code") or str(status)
    # After a conflict, S3 wants the whole upload begun anew.
    if operation == "complete_multipart_upload" and status == 409:
        return None
    if status not in _TRANSIENT_STATUSES and code not in _TRANSIENT_CODES:
        return None
    return f"{code}: {details.get('Message') or ''}".rstrip(".: ")


async def _sleep_until_cancelled() -> None:
    # The loop keeps hold of a task that sleeps, but not of one that waits for an event.
    while True:
        await asyncio.sleep(3600)
