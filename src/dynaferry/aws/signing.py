"""Signature Version 4 for DynamoDB's JSON requests."""

import hmac
import time
from hashlib import sha256
from urllib.parse import quote, urlsplit

from dynaferry.aws.transport import Headers

# DynamoDB Streams signs under this name too.
_SERVICE = "dynamodb"


class Signer:
    """Signs POST requests to one URL with one set of keys."""

    def __init__(
        self, url: str, region: str, access_key: str, secret_key: str, token: str | None
    ) -> None:
        from botocore.utils import normalize_url_path

        parts = urlsplit(url)
        default_port = ":443" if parts.scheme == "https" else ":80"
        self._host = parts.netloc.rpartition("@")[2].removesuffix(default_port)
        self._path = quote(normalize_url_path(parts.path))
        self._region = region
        self._access_key = access_key
        self._secret_key = secret_key
        self._token = token
        self._prepare(int(time.time()))

    def headers(self, target: str, body: bytes) -> Headers:
        second = int(time.time())
        if second != self._second:
            self._prepare(second)
        request = f"{self._request_start}{target}\n\n{self._names}\n{sha256(body).hexdigest()}"
        signature = self._signature_start.copy()
        signature.update(sha256(request.encode()).hexdigest().encode())
        return [
            *self._shared_headers,
            ("x-amz-target", target),
            ("authorization", self._authorization_start + signature.hexdigest()),
        ]

    def _prepare(self, second: int) -> None:
        """Work out what all requests of this second have in common."""
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{timestamp[:8]}/{self._region}/{_SERVICE}/aws4_request"
        key = f"AWS4{self._secret_key}".encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), sha256)

        # Headers are signed in the order of their names, which puts x-amz-target last.
        headers = [
            ("content-type", "application/x-amz-json-1.0"),
            ("host", self._host),
            ("x-amz-date", timestamp),
        ]
        if self._token:
            headers.append(("x-amz-security-token", self._token))
        lines = "".join(f"{name}:{' '.join(value.split())}\n" for name, value in headers)

        self._second = second
        self._shared_headers = headers
        self._names = ";".join(name for name, _ in headers) + ";x-amz-target"
        self._request_start = f"POST\n{self._path}\n\n{lines}x-amz-target:"
        self._signature_start = hmac.new(
            key, f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n".encode(), sha256
        )
        self._authorization_start = (
            f"AWS4-HMAC-SHA256 Credential={self._access_key}/{scope}, "
            f"SignedHeaders={self._names}, Signature="
        )
