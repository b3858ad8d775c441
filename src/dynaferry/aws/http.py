"""The pooled HTTP connections. libcurl runs them on the job's event loop."""

import asyncio
from typing import Any

import pycurl

from dynaferry.aws.certificates import UNTRUSTED, trust_stores
from dynaferry.aws.proxies import proxy_for
from dynaferry.aws.session import CONNECT_SECONDS, Session
from dynaferry.aws.transfers import Transfers
from dynaferry.aws.transport import Headers, Reply, TransportError
from dynaferry.base.open_files import connections_each

# A link must carry at least this much within one timeout.
_SLOWEST_BYTES = 128 << 10
# Each request is checked for silence this many times within the connection timeout.
_CHECKS = 8
_CHECKSUM = b"x-amz-crc32:"
# libcurl would otherwise ask for permission to send a large body, and wait for the answer.
_NO_EXPECT = "Expect:"


class HttpTransport:
    """The `Transport` that uses the network."""

    def __init__(self, url: str, session: Session) -> None:
        self._timeout = session.connection.timeout
        self._connect_timeout = min(CONNECT_SECONDS, self._timeout)
        options = _options(url) | _proxy_options(url)
        # The later stores are read only once the first has refused a server.
        self._unopened = (_Pool(options | store) for store in trust_stores(url, session))
        # The first pool is the one whose certificates vouched for the server last.
        self._pools = [next(self._unopened)]
        self._transfers = Transfers(connections_each())
        self._running: set[_Handle] = set()
        self._next_check: asyncio.TimerHandle | None = None
        # A body that waits in the system's buffer looks like silence, so after a timeout the large
        # requests get up to this many timeouts.
        self._multiple = 1

    async def __call__(self, headers: Headers, body: bytes) -> Reply:
        lines = [_NO_EXPECT, *map(": ".join, headers)]
        refusals = []
        for pool in self._pools:
            handle = pool.take()
            handle.prepare(lines, body)
            self._running.add(handle)
            if self._next_check is None:
                self._check_later()
            try:
                await self._transfers.start(handle.curl)
            except pycurl.error as error:
                if handle.sent or error.args[0] not in UNTRUSTED:
                    raise handle.failure(error) from error
                refusals.append(handle.failure(error))
                self._pools.extend(self._unopened)
            else:
                if refusals:
                    self._pools = [pool, *(other for other in self._pools if other is not pool)]
                return handle.reply()
            finally:
                self._transfers.end(handle.curl)
                self._running.remove(handle)
                pool.give_back(handle)
        raise refusals[0]

    async def close(self) -> None:
        if self._next_check:
            self._next_check.cancel()
        self._transfers.close()
        for pool in self._pools:
            pool.close()

    def _check_later(self) -> None:
        self._next_check = asyncio.get_running_loop().call_later(
            self._connect_timeout / _CHECKS, self._end_silent_requests
        )

    def _end_silent_requests(self) -> None:
        """Time out the requests that have sent and received nothing for too long.

        Silence is counted in checks, because no reply can be read while a transform holds the loop.
        libcurl's own limits go by the clock, and would blame the server for that time.
        """
        for handle in self._running:
            silence = handle.silent_checks() * self._connect_timeout / _CHECKS
            multiple = min(self._multiple, 1 << (handle.size // _SLOWEST_BYTES).bit_length())
            allowed = multiple * self._timeout if handle.sent else self._connect_timeout
            if silence >= allowed:
                if handle.sent and handle.size > _SLOWEST_BYTES:
                    self._multiple = max(self._multiple, 2 * multiple)
                error = pycurl.error(pycurl.E_OPERATION_TIMEDOUT, "timed out")
                self._transfers.end(handle.curl, error)
        self._next_check = None
        if self._running:
            self._check_later()


class _Handle:
    """A libcurl handle, and the state of the one request that it carries at a time."""

    def __init__(self, options: dict[int, Any]) -> None:
        self.curl = pycurl.Curl()
        self.sent = False
        self.size = 0
        self._header_lines: list[bytes] = []
        self._chunks: list[bytes] = []
        self._progress: object = None
        self._silent_checks = 0
        for option, value in options.items():
            self.curl.setopt(option, value)
        self.curl.setopt(pycurl.HEADERFUNCTION, self._header_lines.append)
        self.curl.setopt(pycurl.WRITEFUNCTION, self._chunks.append)
        self.curl.setopt(pycurl.PREREQFUNCTION, self._before_sending)

    def prepare(self, headers: list[str], body: bytes) -> None:
        self.size = len(body)
        self.curl.setopt(pycurl.HTTPHEADER, headers)
        self.curl.setopt(pycurl.POSTFIELDS, body)

    def reply(self) -> Reply:
        checksum, date, headers_ended = None, None, False
        for line in self._header_lines:
            if line.startswith(b"HTTP/"):
                headers_ended = False
            elif line in (b"\r\n", b"\n"):
                headers_ended = True
            elif line.startswith((b"Date:", b"date:")):
                date = line[5:]
            elif line.lower().startswith(_CHECKSUM):
                checksum = line[len(_CHECKSUM) :].strip().decode("latin-1")
        status = self.curl.getinfo(pycurl.RESPONSE_CODE)
        # libcurl reports success when the connection closes in the middle of the headers.
        if not headers_ended or status < 200:
            raise TransportError("the reply was cut off", may_have_arrived=True)
        return Reply(status, b"".join(self._chunks), checksum, date)

    def failure(self, error: pycurl.error) -> TransportError:
        code, reason = error.args
        if code == pycurl.E_ABORTED_BY_CALLBACK:
            reason = "the connection was closed"
        timed_out = code == pycurl.E_OPERATION_TIMEDOUT
        return TransportError(reason, may_have_arrived=self.sent, timed_out=timed_out)

    def silent_checks(self) -> int:
        """Return how many calls in a row have found that nothing was sent or received."""
        uploaded = self.curl.getinfo(pycurl.SIZE_UPLOAD_T)
        progress = self.sent, uploaded, len(self._header_lines), len(self._chunks)
        self._silent_checks = self._silent_checks + 1 if progress == self._progress else 0
        self._progress = progress
        return self._silent_checks

    def clear(self) -> None:
        self.sent, self._progress = False, None
        self._header_lines.clear()
        self._chunks.clear()
        self.curl.setopt(pycurl.POSTFIELDS, b"")

    def _before_sending(self, *addresses: object) -> Any:
        # When a connection that was used before breaks, libcurl sends the request again by itself.
        # That would hide a write which may have been applied, or may be applied late.
        if self.sent:
            return pycurl.PREREQFUNC_ABORT
        self.sent = True
        return pycurl.PREREQFUNC_OK


class _Pool:
    """The idle handles that have one set of options."""

    def __init__(self, options: dict[int, Any]) -> None:
        self._options = options
        self._idle: list[_Handle] = []

    def take(self) -> _Handle:
        return self._idle.pop() if self._idle else _Handle(self._options)

    def give_back(self, handle: _Handle) -> None:
        handle.clear()
        self._idle.append(handle)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().curl.close()


def _options(url: str) -> dict[int, Any]:
    """Return the options of every request.

    By default libcurl follows no redirect and decompresses no body. That is needed, because the
    checksum covers the body as it was sent.
    """
    return {
        pycurl.URL: url.encode(),
        pycurl.USERAGENT: "dynaferry",
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        # The signal handlers belong to the program that has called us.
        pycurl.NOSIGNAL: True,
    }


def _proxy_options(url: str) -> dict[int, Any]:
    """Return the proxy options.

    Empty values keep libcurl from reading the proxy variables itself.
    """
    options: dict[int, Any] = {pycurl.PROXY: "", pycurl.NOPROXY: ""}
    if proxy := proxy_for(url):
        options[pycurl.PROXY] = proxy.address.encode()
        if proxy.user or proxy.password:
            options |= {pycurl.PROXYUSERNAME: proxy.user, pycurl.PROXYPASSWORD: proxy.password}
    return options
