"""Credentials that every client of a profile or a role shares, and that renew in the background."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cache
from json import JSONDecodeError
from typing import Any, Protocol

import botocore.session
from botocore import credentials
from botocore.exceptions import ClientError, NoCredentialsError, RefreshWithMFAUnsupportedError
from botocore.hooks import HierarchicalEmitter

from dynaferry.aws.keys import CHECK_SECONDS, Keys
from dynaferry.aws.models import ModelLoader
from dynaferry.base.errors import DynaferryError

# Keys that have gone unchecked for longer, as in a laptop's sleep, may have expired.
_STALE_SECONDS = 300
# Many requests report the same expiry, so the reports within this time count as one.
_SAME_EXPIRY_SECONDS = 10
_LEND_WAIT_SECONDS = 300
_CODES_TRIED = 3


class KeySource(Protocol):
    """A supplier of AWS keys. Its methods may be called from any thread."""

    def keys(self) -> Keys:
        """Return the current keys. This blocks only if no usable keys are cached."""

    def replace(self, expired: Keys | None) -> Keys:
        """Replace keys that AWS has refused, which blocks. `None` stands for the recent ones."""


class RenewedKeys:
    """The keys of whatever credentials `find` gives. Finding them may ask the user for a code."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find
        self._renewing = threading.Lock()
        self._credentials: Any = None
        self.cached: Keys | None = None
        self._checked = self._replaced = 0.0

    def keys(self) -> Keys:
        stale = time.time() - self._checked > _STALE_SECONDS and not self._renewing.locked()
        if self.cached is None or stale:
            with self._renewing:
                if self.cached is None:
                    self._find_afresh()
                elif time.time() - self._checked > _STALE_SECONDS:
                    self._check()
        self.check_if_due()
        return self.cached

    def check_if_due(self) -> None:
        """Start a check of the keys in the background, if one is due. This never blocks."""
        due = self.cached is not None and time.time() - self._checked > CHECK_SECONDS
        if due and self._renewing.acquire(blocking=False):
            threading.Thread(target=self._check_and_release, daemon=True).start()

    def replace(self, expired: Keys | None) -> Keys:
        with self._renewing:
            is_new = time.time() - self._replaced > _SAME_EXPIRY_SECONDS
            if self.cached == expired or (expired is None and is_new):
                self._find_afresh()
                self._replaced = time.time()
        return self.cached

    def _find_afresh(self) -> None:
        for _ in range(_CODES_TRIED):
            try:
                found = self._find()
                if found is None:
                    raise NoCredentialsError
                self.cached = _checked_keys(found)
            except ClientError as error:
                if "MultiFactorAuthentication" not in str(error):
                    raise
            except JSONDecodeError:
                raise DynaferryError(
                    "The profile's credential_process did not print JSON. Run it to see why."
                ) from None
            else:
                self._credentials, self._checked = found, time.time()
                return
        raise DynaferryError(
            f"AWS accepted none of {_CODES_TRIED} MFA codes. Check the profile's mfa_serial, and "
            "wait for a code that has not been used."
        )

    def _check_and_release(self) -> None:
        try:
            self._check()
        finally:
            self._renewing.release()

    def _check(self) -> None:
        # An outage of the credentials' source matters only once the cached keys expire.
        with suppress(Exception):
            try:
                self.cached = _checked_keys(self._credentials)
            except RefreshWithMFAUnsupportedError:
                self._find_afresh()
                self._replaced = time.time()
        self._checked = time.time()


def _checked_keys(found: Any) -> Keys:
    """Refuse keys that would break a request's headers, whose errors could then show them."""
    keys = found.get_frozen_credentials()
    parts = {
        "access key id": keys.access_key,
        "secret access key": keys.secret_key,
        "session token": keys.token,
    }
    for name, value in parts.items():
        if value and not value.isprintable():
            raise DynaferryError(
                f"The AWS {name} has a line break or another invisible character in it. Remove "
                "that from the AWS_ variable, the profile or the program that supplies it."
            )
    return keys


class LentKeys:
    """The keys that a coordinator lends to a worker, for a profile that needs an MFA code."""

    def __init__(self, keys: Keys) -> None:
        self._keys, self._changed = keys, threading.Condition()

    def keys(self) -> Keys:
        return self._keys

    def replace(self, expired: Keys | None) -> Keys:
        old = expired or self._keys
        with self._changed:
            self._changed.wait_for(lambda: self._keys != old, _LEND_WAIT_SECONDS)
        return self._keys

    def update(self, keys: Keys) -> None:
        with self._changed:
            self._keys = keys
            self._changed.notify_all()


# These are the lent keys by profile. Only a worker's process has any.
LENT: dict[str | None, LentKeys] = {}


def take_lent_keys(keys_by_profile: dict[str | None, Keys]) -> None:
    for profile, keys in keys_by_profile.items():
        LENT.setdefault(profile, LentKeys(keys)).update(keys)


class SharedCredentials(credentials.Credentials):  # type: ignore[misc]
    """A `KeySource` in the form that botocore's clients take."""

    method = "dynaferry"

    def __init__(self, source: KeySource) -> None:
        self._source = source

    def get_frozen_credentials(self) -> Keys:
        return self._source.keys()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source.keys(), name)


class _Provider(credentials.CredentialProvider):  # type: ignore[misc]
    """Supplies a `KeySource` to botocore. Unlike `set_credentials`, this lets the keys refresh."""

    METHOD = "dynaferry"

    def __init__(self, source: KeySource) -> None:
        super().__init__()
        self._source = source

    def load(self) -> Any:
        return SharedCredentials(self._source)


@cache
def _builtin_handlers() -> Any:
    """Return botocore's own event handlers, which cost far more to register than to copy."""
    handlers = HierarchicalEmitter()
    botocore.session.Session(event_hooks=handlers)
    return handlers


def botocore_session(profile: str | None, source: KeySource | None = None) -> Any:
    """Make a botocore session. Without a `source`, it uses the standard chain of credentials."""
    # botocore itself reads only AWS_DEFAULT_REGION; the AWS CLI and Lambda set AWS_REGION.
    region = ("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], None, None)
    session = botocore.session.Session(
        {"region": region},
        copy(_builtin_handlers()),
        include_builtin_handlers=False,
        profile=profile,
    )
    session.lazy_register_component(
        "data_loader", lambda: ModelLoader(session.get_config_variable("data_path"))
    )
    if source is not None:
        resolver = credentials.CredentialResolver([_Provider(source)])
        session.register_component("credential_provider", resolver)
    return session


def needs_mfa(session: Any) -> bool:
    """Return whether the session's profile, or one of its source profiles, needs an MFA code."""
    profiles, name, seen = session.full_config["profiles"], session.profile or "default", set()
    while name in profiles and name not in seen:
        if "mfa_serial" in profiles[name]:
            return True
        seen.add(name)
        name = profiles[name].get("source_profile")
    return False
