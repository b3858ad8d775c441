"""The DynamoDB client: signed, pre-encoded JSON, and the one place that decides what is retried."""

import asyncio
import random
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any

import msgspec
from isal.isal_zlib import crc32

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.keys import CHECK_SECONDS, Keys
from dynaferry.aws.replies import answers
from dynaferry.aws.signing import Signer
from dynaferry.aws.slots import Slots
from dynaferry.aws.transport import OpenTransport, Reply, TransportError
from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.base.open_files import connections_each
from dynaferry.model.endpoints import is_loopback

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

_TARGETS = {"dynamodb": "DynamoDB_20120810.", "dynamodbstreams": "DynamoDBStreams_20120810."}
_THROTTLED = {
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
}
_EXPIRED = {"ExpiredTokenException", "ExpiredToken"}
_BUSY = {"TransactionConflictException", "ReplicatedWriteConflictException"}
_MAY_HAVE_APPLIED = {"RequestTimeout", "InternalServerError", "TransactionInProgressException"}

_PAGES = {"Scan", "Query"}
# Every other operation counts as a write.
_READS = ("Scan", "Query", "Get", "BatchGet", "TransactGet", "Describe", "List")

_CLOCKS_AGREE_SECONDS = 3
_TROUBLE_SECONDS = 2
# A wrong endpoint should be reported at once, where an outage in mid-job is worth waiting out.
_FIRST_CONTACT_SECONDS, _FIRST_CONTACT_ATTEMPTS = 3.0, 3
# A page is up to a megabyte, so fewer are requested at once if they take longer than this.
_SLOW_PAGE_SECONDS, _FIRST_PAGES = 3.0, 8


def backoff(attempt: int, base: float = 0.025, most: float = 5.0) -> float:
    return random.uniform(0.5, 1) * min(most, base * 2.0 ** min(attempt, 20))


class UnreachableError(DynaferryError):
    """No usable reply came."""

    _code = "unreachable"


class DynamoDB:
    """A client for the source's or the target's tables, or for their streams."""

    def __init__(
        self, session: "Session", service: str, open_transport: OpenTransport, table_arn: str | None
    ) -> None:
        """Find credentials and the endpoint, which blocks.

        A table's ARN can decide the endpoint.
        """
        self._keys = session.keys()
        self._endpoint = endpoint = session.endpoint(service, table_arn)
        self.session = session
        self.url, self.endpoint_name, self.region = endpoint.url, endpoint.name, endpoint.region
        self.loopback = is_loopback(self.url)
        self.retry_timeout = session.connection.retry_for
        self._service = service
        self._target = _TARGETS[service]
        self._transport = open_transport(self.url, session)
        most = connections_each()
        self._connections, self._pages = Slots(most, most), Slots(_FIRST_PAGES, most // 2)
        self._signer = self._signer_of(self._keys)
        self._signer_made = time.monotonic()
        self._renewing = asyncio.Lock()
        self._answered = self._accepted = False
        self._sends_checksums = False
        # These are the last reply's `Date`, and when it came by this machine's clock.
        self._dated: tuple[bytes, float] | None = None
        # For each request that is being retried, this has its start time and its last failure.
        self._failing: dict[int, tuple[float, DynaferryError]] = {}

    def now(self) -> float:
        """Return the time by the service's clock, which dates a stream's records."""
        parsed = self._dated and parsedate_tz(self._dated[0].decode("latin-1"))
        error = mktime_tz(parsed) - self._dated[1] if self._dated and parsed else 0
        # The header has whole seconds, and a reply takes a moment to arrive.
        return time.time() + (error if abs(error) > _CLOCKS_AGREE_SECONDS else 0)

    def trouble(self) -> str | None:
        """Return why a request has been failing for some time, if one has."""
        for since, failure in self._failing.values():
            if time.monotonic() - since > _TROUBLE_SECONDS:
                return str(failure)
        return None

    async def close(self) -> None:
        await self._transport.close()

    async def call(self, operation: str, where: str, request: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any] = msgspec.json.decode(
            await self.send(operation, where, msgspec.json.encode(request))
        )
        return reply

    async def send(
        self,
        operation: str,
        where: str,
        body: bytes,
        *,
        on_unacknowledged: Callable[[], None] | None = None,
        on_throttle: Callable[[ThrottledError], None] | None = None,
        deadline: float | None = None,
    ) -> bytes:
        """Send a request until it succeeds, is refused for good, or the retry timeout is up.

        `where` names the table in messages. `on_unacknowledged` is called after each attempt that
        got no answer, and so may have been applied or may yet be. `on_throttle` may raise, to take
        over the retrying. Nothing is sent again after the wall-clock `deadline`.
        """
        try:
            return await self._send(
                operation, where, body, on_unacknowledged, on_throttle, deadline
            )
        finally:
            self._failing.pop(id(body), None)

    async def _send(
        self,
        operation: str,
        where: str,
        body: bytes,
        on_unacknowledged: Callable[[], None] | None,
        on_throttle: Callable[[ThrottledError], None] | None,
        deadline: float | None,
    ) -> bytes:
        started, attempt, renewals = time.monotonic(), 0, 0
        exchange = self._exchange_page if operation in _PAGES else self._exchange
        while True:
            if time.monotonic() - self._signer_made > CHECK_SECONDS:
                await self._renew(self._keys, afresh=False)
            keys = self._keys
            failure: DynaferryError
            try:
                reply = await exchange(operation, body, deadline if attempt else None)
            except TransportError as error:
                failure = UnreachableError(
                    f"No reply from {self.url}: {error}. "
                    "Check --endpoint-url, --region and the network."
                )
                unacknowledged = error.may_have_arrived
            else:
                if reply.crc32 is not None and reply.crc32 != str(crc32(reply.body)):
                    failure = UnreachableError(f"Replies from {self.url} fail their checksum.")
                    unacknowledged = self._answered = True
                elif reply.status != 200:
                    failure = self._refusal(operation, where, reply.status, reply.body)
                    unacknowledged = reply.status >= 500 or failure.code in _MAY_HAVE_APPLIED
                    self._answered = True
                elif self._is_genuine(operation, reply):
                    self._answered = self._accepted = True
                    return reply.body
                else:
                    failure = UnreachableError(
                        f"{self.url} does not answer as DynamoDB does. "
                        "Check --endpoint-url, and any proxy in between."
                    )
                    unacknowledged = True
            if isinstance(failure, ThrottledError):
                if on_throttle:
                    on_throttle(failure)
            elif isinstance(failure, AwsError) and failure.code in _EXPIRED and renewals < 3:
                try:
                    await self._renew(keys, afresh=True)
                    renewals += 1
                except DynaferryError as error:
                    # The credentials' source may be down for a while, or wait for a new login.
                    if not self._accepted:
                        raise
                    failure = error
            elif (
                isinstance(failure, AwsError) and not unacknowledged and not _is_transient(failure)
            ):
                raise failure
            if unacknowledged and on_unacknowledged:
                on_unacknowledged()
            attempt += 1
            pause = backoff(attempt, 0.1 if isinstance(failure, ThrottledError) else 0.0125)
            retry_timeout = self.retry_timeout
            has_made_contact = (
                self._accepted if _is_signature_time_wrong(failure) else self._answered
            )
            if not has_made_contact and attempt >= _FIRST_CONTACT_ATTEMPTS:
                retry_timeout = min(retry_timeout, _FIRST_CONTACT_SECONDS)
            if time.monotonic() + pause - started > retry_timeout:
                raise failure
            self._failing[id(body)] = started, failure
            await asyncio.sleep(pause)
            if deadline is not None and time.time() > deadline:
                raise failure

    async def _exchange(self, operation: str, body: bytes, deadline: float | None) -> Reply:
        """Make one attempt at a request, which is signed only once a connection is free."""
        slots, guard = self._connections, write_guard.get()
        if guard and not operation.startswith(_READS):
            await guard.before_write()
        if not slots.try_acquire():
            await slots.acquire()
        try:
            if guard:
                await guard.before_request()
            if deadline is not None and time.time() > deadline:
                raise TransportError("no connection was free in time", may_have_arrived=False)
            reply = await self._transport(
                self._signer.headers(self._target + operation, body), body
            )
            slots.widen()
            if reply.date:
                self._dated = reply.date, time.time()
            return reply
        except TransportError as error:
            # Our own requests may be overloading the link.
            if error.timed_out:
                slots.narrow(0.5)
            raise
        finally:
            slots.release()

    async def _exchange_page(self, operation: str, body: bytes, deadline: float | None) -> Reply:
        await self._pages.acquire()
        started = time.monotonic()
        try:
            return await self._exchange(operation, body, deadline)
        finally:
            if time.monotonic() - started > _SLOW_PAGE_SECONDS:
                self._pages.narrow(0.8)
            else:
                self._pages.widen()
            self._pages.release()

    def _is_genuine(self, operation: str, reply: Reply) -> bool:
        if not answers(operation, reply.body):
            return False
        # A single write is answered with `{}`, so only the checksum shows who answered. Some
        # emulators never send one.
        self._sends_checksums |= reply.crc32 is not None
        return reply.crc32 is not None or not self._sends_checksums

    def _refusal(self, operation: str, where: str, status: int, reply: bytes) -> AwsError:
        try:
            body = msgspec.json.decode(reply, type=dict[str, Any])
        except msgspec.DecodeError:
            body = {"message": f"{self.url} does not answer as DynamoDB does; check --endpoint-url"}
        code = str(body.get("__type", f"HTTP {status}")).rpartition("#")[2]
        throttled = (
            code in _THROTTLED
            or status == 429
            or (code == "LimitExceededException" and self._service == "dynamodbstreams")
        )
        message = str(body.get("message") or body.get("Message") or "")
        return (ThrottledError if throttled else AwsError)(
            f"dynamodb:{operation}", where, code, message, body
        )

    async def _renew(self, used: Keys, afresh: bool) -> None:
        async with self._renewing:
            due = afresh or time.monotonic() - self._signer_made > CHECK_SECONDS
            if due and self._keys is used:
                self._keys = await asyncio.to_thread(self.session.keys, afresh, used)
                self._signer, self._signer_made = self._signer_of(self._keys), time.monotonic()

    def _signer_of(self, keys: Keys) -> Signer:
        region = self._endpoint.signing_region
        return Signer(self.url, region, keys.access_key, keys.secret_key, keys.token)


def _is_transient(refusal: AwsError) -> bool:
    return refusal.code in _BUSY or _is_signature_time_wrong(refusal)


def _is_signature_time_wrong(failure: DynaferryError) -> bool:
    """Return whether a signature's time was refused, as after a sleep or a clock change."""
    return (
        isinstance(failure, AwsError)
        and failure.code == "InvalidSignatureException"
        and failure.message.startswith(("Signature expired", "Signature not yet current"))
    )


def on_one_line(reply: bytes) -> bytes:
    """Put a reply on one line, so that its items can be passed on unparsed.

    An emulator may indent its JSON.
    """
    return msgspec.json.format(reply, indent=-1) if b"\n" in reply else reply
