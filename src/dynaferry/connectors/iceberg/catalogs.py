"""Reaching a table through its catalog, with retries and with errors that say what to do."""

import asyncio
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import CommitTableRequest, CommitTableResponse, Table
from pyiceberg.utils.config import Config

from dynaferry.aws.client import backoff
from dynaferry.aws.errors import AwsError, aws_errors
from dynaferry.base.concurrency import in_background
from dynaferry.base.errors import DynaferryError, ErrorCode, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.base.redaction import Redactor
from dynaferry.connectors.iceberg.file_io import file_io_properties
from dynaferry.connectors.iceberg.internals import set_timeout
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address

T = TypeVar("T")

_ADDRESS = re.compile(r"iceberg://([\w.-]+)/([\w-]+(?:\.[\w-]+)+)")
_LIBRARIES = ("pyiceberg", "requests", "sqlalchemy", "pydantic", "pyarrow", "strictyaml")
# These errors are known by name, so that a job imports only the library of its own catalog.
_PASSING = {
    *("CommitFailedException", "CommitStateUnknownException", "ServerError"),
    *("ServiceUnavailableError", "OperationalError", "ConnectionError", "Timeout"),
    "ChunkedEncodingError",
}
_DENIED = {"ForbiddenError", "UnauthorizedError", "AuthorizationExpiredError", "OAuthError"}
_PASSING_IN_GLUE = (
    *("ThrottlingException", "InternalServiceException", "OperationTimeoutException"),
    "ConcurrentModificationException",
)


class CatalogLink:
    """One table's name in one catalog. Only `call` may be used on the event loop."""

    def __init__(self, address: Address, runtime: Runtime, retry_for: float | None = None) -> None:
        parts = _ADDRESS.fullmatch(address.given)
        if parts is None:
            raise DynaferryError(
                f"{quoted(address)} is not an Iceberg table. Write iceberg://CATALOG/NAMESPACE."
                "TABLE, where CATALOG is glue or a catalog in PyIceberg's configuration.",
                code="usage",
            )
        self._name, self.identifier = parts[1], tuple(parts[2].split("."))
        self._address, self._session = address, runtime.session(address.connection)
        self._files = file_io_properties(runtime.s3(address.connection))
        self._retry_for = address.connection.retry_for if retry_for is None else retry_for
        self._settings: dict[str, Any] = {}
        self._has_answered = False
        self._closed = threading.Event()
        # This says why a call is being made again, while it is.
        self.trouble: str | None = None

    def __str__(self) -> str:
        return str(self._address)

    async def call(self, work: Callable[[], T]) -> T:
        """Do the work on a thread, and do it again after any failure that may pass."""
        return await asyncio.wrap_future(in_background(lambda: self.retrying(work)))

    def close(self) -> None:
        """Make the work that is under way stop at its next `check_open`."""
        self._closed.set()

    def check_open(self) -> None:
        if self._closed.is_set():
            raise DynaferryError(f"The job has stopped using {self}.", code="interrupted")

    @cached_property
    def catalog(self) -> Catalog:
        configured = Config().get_catalog_config(self._name)
        self._settings = dict(configured or {})
        if configured is None and self._name == "glue":
            with needs_extra("iceberg", "The Glue catalog"):
                from pyiceberg.catalog.glue import GlueCatalog

            return GlueCatalog("glue", self._session.client("glue"), **self._files)
        if configured is None:
            variable = self._name.upper().replace("-", "_")
            raise DynaferryError(
                f"PyIceberg's configuration has no catalog {quoted(self._name)}. For AWS Glue, "
                "write iceberg://glue/NAMESPACE.TABLE. Otherwise add it to .pyiceberg.yaml, or set "
                f"PYICEBERG_CATALOG__{variable}__URI, as to sqlite:///catalog.db.",
                code="usage",
            )
        try:
            catalog = load_catalog(self._name, **self._files | self._settings)
        except ValueError as error:
            raise self._failure(error, None) from None
        set_timeout(catalog, max(60, self._address.connection.timeout))
        return catalog

    @property
    def location(self) -> list[Any]:
        """Where the table is, as JSON. The catalog has been reached."""
        glue = getattr(self.catalog, "glue", None)
        server = glue.meta.endpoint_url if glue else self._settings.get("uri")
        return ["iceberg", server, self._settings.get("warehouse"), list(self.identifier)]

    def find(self) -> Table | None:
        """Load the table as it is now, if it exists."""
        try:
            table = self.catalog.load_table(self.identifier)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            table = None
        except (exceptions.NoSuchIcebergTableError, exceptions.NoSuchPropertyException):
            raise DynaferryError(
                f"{self} is in the catalog, but is not an Iceberg table. Choose another name."
            ) from None
        self._has_answered = True
        return table

    def create(self, **definition: Any) -> None:
        """Create the table and its namespace, unless they exist."""
        namespace = self.identifier[:-1]
        if not self.catalog.namespace_exists(namespace):
            with suppress(exceptions.NamespaceAlreadyExistsError):
                self.catalog.create_namespace(namespace)
        try:
            with suppress(exceptions.TableAlreadyExistsError):
                self.catalog.create_table(self.identifier, **definition)
        except ValueError as error:
            raise DynaferryError(
                f"{self} could not be created: {error}. Check --location: S3 Tables takes none, "
                "and a catalog with no warehouse needs one, such as s3://BUCKET/FOLDER/.",
                code="usage",
            ) from None

    def commit(self, table: Table, request: CommitTableRequest) -> CommitTableResponse:
        try:
            return self.catalog.commit_table(table, request.requirements, request.updates)
        except ValueError as error:
            # PyIceberg raises this if another engine has just taken the sequence number for a
            # branch, or has expired a snapshot that this commit expires too.
            now = self.find()
            if now and now.metadata_location == table.metadata_location:
                raise
            raise exceptions.CommitFailedException(error) from None

    def is_kept_by_service(self, table: Table) -> bool:
        """Return whether the table is in S3 Tables, which compacts it and expires its snapshots."""
        names = (table.location(), self._settings.get("warehouse"), self._settings.get("glue.id"))
        return any(re.search(r"--table-s3(/|$)|:s3tables", str(name)) for name in names)

    def retrying(self, work: Callable[[], T]) -> T:
        deadline = math.inf
        for attempt in count():
            try:
                with self.explained():
                    result = work()
            except DynaferryError as error:
                deadline = min(deadline, time.monotonic() + self._retry_for)
                pause = backoff(attempt, 0.1)
                # A catalog that has never answered is more likely mistyped than down.
                if not (self._has_answered and _may_pass(error)):
                    raise
                if time.monotonic() + pause > deadline or self._closed.is_set():
                    raise
                self.trouble = str(error)
                time.sleep(pause)
                self.check_open()
            else:
                self.trouble = None
                return result
        raise AssertionError

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            with aws_errors("glue:*", str(self)):
                yield
        except AwsError as error:
            if operation := getattr(error.__cause__, "operation_name", None):
                error.action = error.action.replace("*", operation)
            raise
        except Exception as error:
            if not (isinstance(error, OSError) or type(error).__module__.startswith(_LIBRARIES)):
                raise
            kinds = {kind.__name__ for kind in type(error).__mro__}
            is_busy = getattr(getattr(error.__cause__, "response", None), "status_code", 0) == 429
            code: ErrorCode | None = "access_denied" if kinds & _DENIED else None
            raise self._failure(
                error, "unreachable" if kinds & _PASSING or is_busy else code
            ) from None

    def _failure(self, error: Exception, code: ErrorCode | None) -> DynaferryError:
        said = Redactor([str(self._settings.get("uri", ""))]).redact_fragments(str(error))
        first_line = said.partition("\n")[0].rstrip(".") or type(error).__name__
        return DynaferryError(
            f"{self}: {first_line}. Check the catalog {quoted(self._name)}, its configuration, and "
            "the access to the table's files.",
            code=code,
        )


def _may_pass(error: DynaferryError) -> bool:
    is_glues = isinstance(error, AwsError) and error.code in _PASSING_IN_GLUE
    return is_glues or error.error_code in ("unreachable", "throttled")
