"""A connection on a thread of its own, which is made again if it is lost."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeVar

from dynaferry.aws.client import backoff
from dynaferry.base.concurrency import CallQueue
from dynaferry.base.errors import DynaferryError
from dynaferry.base.redaction import without_password
from dynaferry.connectors.sql.session import connecting_advice, explained
from dynaferry.connectors.sql_tables.connection import Missing, SqlConnection, connect

T = TypeVar("T")

_CLOSING_SECONDS = 5


class Link:
    """Runs blocking work on the connection, one call at a time and in order."""

    def __init__(
        self, url: str, retry_for: float, *, missing: Missing = "refuse", is_known: bool = False
    ) -> None:
        """Connect on first use. If the URL `is_known` to work, even that failure is an outage."""
        self._url, self._retry_for, self._missing = url, retry_for, missing
        self._database: SqlConnection | None = None
        self._has_connected = is_known
        self._closed = threading.Event()
        # This says why the connection is being made again, while it is.
        self.trouble: str | None = None
        # A database that does not answer must not keep the process from ending.
        self._calls = CallQueue()
        threading.Thread(target=self._calls.serve, daemon=True).start()

    def __str__(self) -> str:
        return without_password(self._url)

    async def call(self, work: Callable[[SqlConnection], T]) -> T:
        """Do the work. If the connection is lost, it is done again, and is given a new one."""
        return await asyncio.get_running_loop().run_in_executor(self._calls, self._retrying, work)

    async def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            closing = asyncio.get_running_loop().run_in_executor(self._calls, self._disconnect)
            self._calls.shutdown()
            await asyncio.wait([closing], timeout=_CLOSING_SECONDS)

    def _retrying(self, work: Callable[[SqlConnection], T]) -> T:
        began = time.monotonic()
        for attempt in count():
            try:
                result = self._once(work)
            except _PassingError as error:
                self.trouble = str(error)
                self._disconnect()
                pause = backoff(attempt, 0.1)
                if time.monotonic() - began + pause > self._retry_for or self._closed.is_set():
                    raise DynaferryError(str(error), code="unreachable") from None
                time.sleep(pause)
            else:
                self.trouble = None
                return result
        raise AssertionError

    def _once(self, work: Callable[[SqlConnection], T]) -> T:
        if self._database is None:
            try:
                with explained(self._url, partial(connecting_advice, self._url)):
                    self._database = connect(self._url, self._missing)
            except DynaferryError as error:
                raise _PassingError(error) if self._has_connected else error from None
            self._has_connected = True
        try:
            return work(self._database)
        except DynaferryError:
            raise
        except Exception as error:
            if not type(error).__module__.startswith(("psycopg", "pymysql", "sqlite3")):
                raise
            may_pass = self._database.may_pass(error)
            advice = _OUTAGE if may_pass else _RIGHTS
            try:
                with explained(self._url, lambda _: advice):
                    raise
            except DynaferryError as told:
                raise _PassingError(told) if may_pass else told from None

    def _disconnect(self) -> None:
        database, self._database = self._database, None
        if database:
            with suppress(Exception):
                database.close()


_OUTAGE = "Check the server and its log, and whether another query holds a lock on the table."
_RIGHTS = (
    "Check the tables, and that this user may read and write them, and create tables and temporary "
    "tables there."
)


class _PassingError(Exception):
    pass
