"""Signature Version 4 for DynamoDB's JSON requests."""

import hashlib
from datetime import datetime
from urllib.parse import urlsplit

from awscrt import auth
from awscrt.http import HttpHeaders, HttpRequest


class Signer:
    def __init__(self, url: str, region: str, access_key: str, secret_key: str, token: str | None) -> None:
        parts = urlsplit(url)
        default_port = ":443" if parts.scheme == "https" else ":80"
        self._host = parts.netloc.rpartition("@")[2].removesuffix(default_port)
        self._path = parts.path or "/"
        self._region = region
        self._added = ("authorization", "x-amz-date", *(["x-amz-security-token"] if token else ()))
        self._provider = auth.AwsCredentialsProvider.new_static(access_key, secret_key, token)

    def headers(self, target: str, body: bytes, now: datetime | None = None) -> list[tuple[str, str]]:
        fixed = [("host", self._host), ("content-type", "application/x-amz-json-1.0"), ("x-amz-target", target)]
        headers = HttpHeaders(fixed)
        config = auth.AwsSigningConfig(
            credentials_provider=self._provider,
            region=self._region,
            # Streams signs under this name too.
            service="dynamodb",
            date=now,
            signed_body_value=hashlib.sha256(body).hexdigest(),
        )
        # With static keys the signing is done before the call returns.
        auth.aws_sign_request(HttpRequest("POST", self._path, headers), config).result()
        return [*fixed, *zip(self._added, map(headers.get, self._added), strict=True)]
