"""One set of credentials for each profile and each role, however many clients use them."""

import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from typing import Any

from dynaferry.aws.credentials import (
    LENT,
    KeySource,
    RenewedKeys,
    botocore_session,
    needs_mfa,
)
from dynaferry.aws.keys import Keys
from dynaferry.base.concurrency import in_background
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter


class Keyring:
    """The shared credentials.

    Its public methods do not block, and may be called from any thread.
    """

    def __init__(self, reporter: Reporter = Reporter()) -> None:
        self._reporter = reporter
        self._closed: Future[str] = Future()
        self._has_asked = False
        self._lock = threading.Lock()
        self._sources: dict[tuple[Any, ...], RenewedKeys] = {}
        self._with_mfa: dict[str | None, RenewedKeys] = {}

    def own(self, connection: Connection) -> KeySource:
        """Return the connection's own keys, before any `--role-arn` is assumed."""
        profile, given = connection.profile, connection.credentials
        if given is None and profile in LENT:
            return LENT[profile]
        return self.shared((profile, given), given or partial(self._walk_chain, profile))

    def shared(self, name: tuple[Any, ...], find: Callable[[], Any]) -> KeySource:
        with self._lock:
            if name not in self._sources:
                self._sources[name] = RenewedKeys(find)
            return self._sources[name]

    def to_lend(self) -> dict[str | None, Keys]:
        """Return the keys that a worker cannot find for itself, by profile."""
        sources = dict(self._with_mfa)
        for source in sources.values():
            source.check_if_due()
        return {profile: one.cached for profile, one in sources.items() if one.cached}

    def close(self) -> None:
        """Stop waiting for an MFA code."""
        self._closed.set_result("")

    def _ask(self, prompt: str) -> str:
        again = "The last code has expired, is about to, or was refused. " * self._has_asked
        self._has_asked = True
        answer = in_background(partial(self._reporter.ask, f"{again}{prompt}".strip()))
        futures.wait([answer, self._closed], return_when=futures.FIRST_COMPLETED)
        if not answer.done() or isinstance(answer.exception(), EOFError):
            raise DynaferryError(
                "The profile needs an MFA code, and none came. Run this in a terminal, or give it "
                "temporary keys."
            )
        return str(answer.result())

    def _walk_chain(self, profile: str | None) -> Any:
        session = botocore_session(profile)
        if needs_mfa(session):
            self._with_mfa[profile] = self._sources[profile, None]
            # The progress display would draw over botocore's own prompt, which also cannot be
            # cancelled.
            provider = session.get_component("credential_provider").get_provider("assume-role")
            provider._prompter = self._ask
        return session.get_credentials()
