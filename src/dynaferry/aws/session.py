"""Credentials, region and endpoints, as botocore resolves them."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.credentials import (
    AssumeRoleCredentialFetcher,
    DeferredRefreshableCredentials,
)
from botocore.exceptions import ClientError

from dynaferry.aws.credentials import SharedCredentials, botocore_session
from dynaferry.aws.errors import aws_errors
from dynaferry.aws.keyring import Keyring
from dynaferry.aws.keys import Keys
from dynaferry.aws.proxies import proxy_for
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.open_files import connections_each
from dynaferry.base.options import Connection
from dynaferry.model.endpoints import endpoint_for

CONNECT_SECONDS = 10
# Each service that the DynamoDB client calls has an operation here, with its parameter that names a
# table.
_PROBES = {
    "dynamodb": ("describe_table", "TableName"),
    "dynamodbstreams": ("describe_stream", "StreamArn"),
}


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Where a service's requests go."""

    url: str
    signing_region: str
    region: str
    # This is the region's standard URL, or the user's. Stored jobs are found by it, so it does not
    # depend on the account.
    name: str


class Session:
    """The source's or the target's access to AWS. Its methods block, and are safe on any thread."""

    def __init__(self, connection: Connection, keyring: Keyring | None = None) -> None:
        url = connection.endpoint_url
        if url and not url.startswith(("http://", "https://")):
            raise DynaferryError(f"The endpoint {quoted(url)} must start with http:// or https://.")
        self.connection = connection
        self._lock = threading.RLock()
        self._clients: dict[tuple[str, str | None], Any] = {}
        keyring = keyring or Keyring()
        self._source = self._own = keyring.own(connection)
        if connection.role_arn:
            role = (self._own, connection.role_arn, endpoint_for("sts", url))
            self._source = keyring.shared(role, self._assumed_role)
        self._session = botocore_session(connection.profile, self._source)

    def client(self, service: str, region: str | None = None) -> Any:
        # The keys are found first, so that a failure to find them is reported as such.
        self.keys()
        with self._lock, aws_errors(f"{service}:*", "AWS"):
            if (service, region) not in self._clients:
                client = self._new_client(self._session, service, region)
                client.meta.events.register("before-sign.s3.PutObject", _send_body_at_once)
                self._clients[service, region] = client
            return self._clients[service, region]

    def keys(self, afresh: bool = False, expired: Keys | None = None) -> Keys:
        """Return the current access key, secret and token.

        `afresh` finds new ones after an expiry.
        """
        with aws_errors("sts:AssumeRole", self.connection.role_arn or "your credentials"):
            return self._source.replace(expired) if afresh else self._source.keys()

    def endpoint(self, service: str, table_arn: str | None) -> Endpoint:
        """Resolve a service's endpoint by botocore's rules.

        botocore applies them only to a call, so this starts one and stops it before it is sent.
        """
        client, (method, member) = self.client(service), _PROBES[service]
        found: dict[str, Any] = {}

        def stop(params: dict[str, Any], context: dict[str, Any], **_: Any) -> Any:
            found.update(url=params["url"], region=context.get("signing", {}).get("region"))
            return AWSResponse(params["url"], 200, {}, None), {}

        with self._lock, aws_errors(f"{service}:*", "AWS"):
            client.meta.events.register_first("before-call", stop)
            try:
                getattr(client, method)(
                    **{member: table_arn or "no-table-in-particular".ljust(40, "-")}
                )
            finally:
                client.meta.events.unregister("before-call", stop)
        meta = client.meta
        return Endpoint(
            url=found["url"]
            if found["url"].rstrip("/") != meta.endpoint_url
            else meta.endpoint_url,
            signing_region=found["region"] or meta.region_name,
            region=meta.region_name,
            name=meta.endpoint_url,
        )

    def setting(self, name: str) -> Any:
        with self._lock:
            return self._session.get_config_variable(name)

    def _assumed_role(self) -> Any:
        session = botocore_session(self.connection.profile, self._own)
        fetcher = AssumeRoleCredentialFetcher(
            lambda service, **keys: self._new_client(session, service, None, **keys),
            SharedCredentials(self._own),
            self.connection.role_arn,
            extra_args={"RoleSessionName": "dynaferry"},
        )

        def fetch() -> Any:
            used = self._own.keys()
            try:
                return fetcher.fetch_credentials()
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") != "ExpiredToken":
                    raise
                self._own.replace(used)
                return fetcher.fetch_credentials()

        return DeferredRefreshableCredentials(fetch, "assume-role")

    def _new_client(self, session: Any, service: str, region: str | None, **keys: Any) -> Any:
        # Auto scaling gets short timeouts, because raised capacity is not lowered until it has
        # answered.
        brief = service == "application-autoscaling"
        timeout = self.connection.timeout
        config = Config(
            connect_timeout=min(CONNECT_SECONDS, timeout),
            read_timeout=min(10, timeout) if brief else max(60, timeout),
            retries={"mode": "standard", "total_max_attempts": 2 if brief else 4},
            max_pool_connections=min(32, connections_each()),
        )
        create = partial(
            session.create_client,
            service,
            region_name=region or self.connection.region,
            endpoint_url=endpoint_for(service, self.connection.endpoint_url),
            **keys,
        )
        client = create(config=config)
        # Whether a proxy applies depends on the endpoint, which only a client can tell.
        if proxy := proxy_for(client.meta.endpoint_url):
            proxies = dict.fromkeys(("http", "https"), proxy.escaped_url)
            return create(config=config.merge(Config(proxies=proxies)))
        return client


def _send_body_at_once(request: Any, **_: Any) -> None:
    """Asking S3 first whether it will take the body would cost each small object a round trip."""
    del request.headers["Expect"]
