"""A connection for the length of a read, with its driver's errors put into words for users."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import install_command
from dynaferry.base.redaction import Redactor, without_password
from dynaferry.connectors.sql.database import Database, TypeMapping, connect

# A driver would take only a part of such a password, and the rest for a host or a setting.
_UNENCODED_PASSWORD = re.compile(
    r"://[^:/]*:.*(?:[@/?#]|%(?![0-9a-f]{2})).*@|password=[^&]*&(?![a-z_]+=)", re.IGNORECASE
)


@contextmanager
def session(url: str, mapping: TypeMapping) -> Iterator[Database]:
    with explained(url, partial(connecting_advice, url)):
        database = connect(url, mapping)
    with closing(database), explained(url, lambda _: _reading_advice(database)):
        yield database


@contextmanager
def explained(url: str, advice: Callable[[str], str]) -> Iterator[None]:
    """Turn a driver's error into one with advice, and without the password that it may quote."""
    try:
        yield
    except DynaferryError:
        raise
    except Exception as error:
        message = " ".join(Redactor([url]).redact_fragments(str(error)).split())
        raise DynaferryError(
            f"{without_password(url)}: {message.rstrip('.')}. {advice(message)}"
        ) from None


def connecting_advice(url: str, message: str) -> str:
    if "'cryptography' package is required" in message:
        return f"Install it with: {install_command('sql')}."
    if _UNENCODED_PASSWORD.search(url):
        return "Check the URL, and percent-encode any @ / ? # & or % in its password."
    if re.search("SSL is required|SSL was required|certificate", message):
        return "Check that the server has TLS, and that its certificate can be verified here."
    # The name of a login method, such as `mysql_native_password`, says nothing of the password.
    if re.search(r"\bpassword\b", message):
        return "Check the user and the password."
    return "Check the address and the database's name, and that the server lets this user in."


def _reading_advice(database: Database) -> str:
    if database.connected:
        return "Check the query and the tables that it reads."
    return "The connection was lost. Check the network and the server's log."
