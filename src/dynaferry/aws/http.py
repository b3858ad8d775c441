"""The pooled HTTP connection, set up as botocore would set up its own."""

import asyncio
import os
import re
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import RequestError
from pyreqwest.http import Url
from pyreqwest.proxy import ProxyBuilder

from dynaferry.aws.session import CONNECT_SECONDS, Session
from dynaferry.aws.transport import Headers, Reply, TransportError
from dynaferry.errors import DynaferryError
from dynaferry.open_files import connections_each

# The least that a link must carry in one timeout.
_SLOWEST_BYTES = 128 << 10
_FEW_IDLE = 4
_CERTIFICATE = rb"-----BEGIN CERT[^-]*-----[^-]+-----END[^-]*-----"


class HttpTransport:
    """The `Transport` that uses the network."""

    def __init__(self, url: str, session: Session) -> None:
        self._url, self._timeout = Url(url), session.connection.timeout
        self._new_client = partial(_http_client, url, session.setting("ca_bundle"))
        # The timeout also runs while a request is being sent, so a large one may need a multiple.
        self._clients = {1: self._new_client(self._timeout, connections_each())}
        self._multiple = 1

    async def __call__(self, headers: Headers, body: bytes) -> Reply:
        multiple = 1 if self._multiple == 1 else self._multiple_for(body)
        try:
            request = self._clients[multiple].post(self._url).headers(headers).body_bytes(body)
            built = request.build()
            # Requests that are ready together go out together, so that pyreqwest's thread is woken
            # less often.
            await asyncio.sleep(0)
            response = await built.send()
            content = (await response.bytes()).to_bytes()
        except RequestError as error:
            failure = _transport_error(error)
            if failure.timed_out and failure.may_have_arrived and len(body) > _SLOWEST_BYTES:
                self._multiple = max(self._multiple, 2 * multiple)
            raise failure from error
        return Reply(response.status, content, response.get_header("x-amz-crc32"))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _multiple_for(self, body: bytes) -> int:
        multiple = min(self._multiple, 1 << ((len(body) - 1) // _SLOWEST_BYTES).bit_length())
        if multiple not in self._clients:
            self._clients[multiple] = self._new_client(multiple * self._timeout, _FEW_IDLE)
        return multiple


def _transport_error(error: RequestError) -> TransportError:
    details = (error.details or {}).get("causes") or ()
    causes = [cause["message"] for cause in details] or [error.message]
    # The error's class cannot tell: a connection that breaks after the request is a ConnectError
    # too. Should the wording change, every failure is in doubt, which is the safe side.
    connected = "client error (Connect)" not in causes
    return TransportError(
        causes[-1], may_have_arrived=connected, timed_out=isinstance(error, TimeoutError)
    )


def _http_client(url: str, ca_bundle: str | None, timeout: float, most_idle: int) -> Client:
    builder = (
        ClientBuilder()
        .user_agent("dynaferry")
        .http1_only()
        .follow_redirects(False)
        # The CRC covers the body as sent, so nothing may unpack it first.
        .gzip(False)
        .brotli(False)
        .zstd(False)
        .deflate(False)
        .connect_timeout(timedelta(seconds=min(CONNECT_SECONDS, timeout)))
        # For silence, so that a reply may take as long as a slow link needs.
        .read_timeout(timedelta(seconds=timeout))
        .pool_max_idle_per_host(most_idle)
    )
    scheme = urlsplit(url).scheme
    if proxy := get_environ_proxies(url).get(scheme):
        builder = builder.proxy(ProxyBuilder.all(proxy if "://" in proxy else f"http://{proxy}"))
    else:
        builder = builder.no_proxy()
    # Beside the system's certificates. Without any at all, not even a plain client can be built.
    own = scheme == "https" and (ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE"))
    path = Path(own or get_cert_path(True))
    try:
        for pem in re.findall(_CERTIFICATE, path.read_bytes()):
            builder = builder.add_root_certificate_pem(pem)
        return builder.build()
    except ValueError as error:
        raise DynaferryError(
            f"The certificates in {path} cannot be used. Check AWS_CA_BUNDLE."
        ) from error
