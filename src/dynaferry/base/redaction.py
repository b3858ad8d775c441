"""Keeping database passwords out of all that is shown or stored."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_HIDDEN = "***"
_REPLACEMENT = rf"\1{_HIDDEN}\3"
# These are the settings of libpq and of our MySQL URLs. Any other text after an `&` is part of the
# password.
_SETTINGS = (
    r"host|hostaddr|port|dbname|user|passfile|options|service|replication|channel_binding|charset"
    r"|connect_timeout|client_encoding|(?:fallback_)?application_name|tcp_user_timeout|unix_socket"
    r"|krbsrvname|target_session_attrs|load_balance_hosts|m(?:in|ax)_protocol_version"
    r"|(?:keepalives|ssl|gss|require|scram_|oauth_)\w*|\w*(?:password|passwd|pwd)"
)
_NAME = r"\w*(?:password|passwd|pwd)"


def _pattern(before: str, password: str, after: str = "") -> re.Pattern[str]:
    return re.compile(f"({before})({password})({after})", re.IGNORECASE | re.DOTALL)


# Stored job ids are digests of URLs as these patterns redact them, so the result must not change.
_IN_URL = (
    _pattern(r"(?<=://)[^:/?]*:", r"[^?]*", "@"),
    _pattern(rf"\b{_NAME}=", rf".*?(?=&+(?:{_SETTINGS})=|&*\Z)"),
    _pattern(r"(?<=://)[^:/]*:", ".*", "@"),
)
# This matches a setting, as in `host=a password='b c'` and `Server=a;Pwd=b`.
_SETTING = _pattern(rf"(?<![^\s;]){_NAME}\s*=\s*", r"'(?:\\.|[^'\\])*'|\S+")
# This matches the login in a URL that has lost its scheme.
_LOGIN = _pattern(r"\A(?!arn:)(?:\w+:/)?[\w.-]+:", r"[^/\\].*", "@")


def _patterns_for(address: str) -> Iterable[re.Pattern[str]]:
    if address.startswith(("s3://", "ddb://")):
        return ()
    return _IN_URL if "://" in address else (_SETTING, _LOGIN)


def without_password(address: str) -> str:
    """Hide the password in a URL or a connection string, so that it can be shown and stored."""
    for pattern in _patterns_for(address):
        address = pattern.sub(_REPLACEMENT, address)
    return address


def is_connection_string(address: str) -> bool:
    """Return whether the text is a list of libpq or ODBC settings that includes a password."""
    return "://" not in address and address.count("=") > 1 and bool(_SETTING.search(address))


class Redactor:
    """Removes the passwords in a command's arguments from any text.

    A password is matched together with the text around it. If the password were `postgres`, hiding
    every use of that word would give it away.
    """

    def __init__(self, arguments: Iterable[object] = ()) -> None:
        # Each entry holds the text before a password, the password, and the text after it.
        self._found: list[tuple[str, ...]] = []
        # The longest argument goes first, because it may begin with a shorter one.
        for text in sorted((a for a in arguments if isinstance(a, str)), key=len, reverse=True):
            for pattern in _patterns_for(text):
                matches = pattern.finditer(text)
                self._found += [m.groups() for m in matches if m[2] not in ("", _HIDDEN)]
                text = pattern.sub(_REPLACEMENT, text)

    def __call__(self, text: str) -> str:
        for before, password, after in self._found:
            for form in _forms(password):
                text = text.replace(before + form + after, before + _HIDDEN + after)
                # A message may have cut the password short.
                for length in range(len(form), 0, -1) if "…" in text else ():
                    text = text.replace(f"{before}{form[:length]}…", f"{before}{_HIDDEN}…")
        return text

    def redact_fragments(self, text: str) -> str:
        """Hide each password and every piece of it.

        A database driver splits a password at a bare @ or /, and quotes the pieces in its message.
        """
        pieces = {
            piece
            for _, password, _ in self._found
            for piece in (password, unquote(password), *re.split(r"[@/?#:&=]", password))
            if piece
        }
        for piece in sorted(pieces, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", _HIDDEN, text)
        return text

    def clean(self, error: BaseException | None) -> None:
        """Redact the error and the errors that led to it, in place."""
        seen: set[int] = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            error.args = tuple(self(one) if isinstance(one, str) else one for one in error.args)
            if isinstance(error, OSError) and isinstance(error.filename, str):
                error.filename = self(error.filename)
            error = error.__cause__ or error.__context__


def _forms(password: str) -> list[str]:
    """List the password as it is, as `repr` writes it in either quotes, and as a path holds it."""
    escaped = repr(password + '"')[1:-2]
    forms = [password, escaped, escaped.replace("\\'", "'"), re.sub("/+", "/", password)]
    return list(dict.fromkeys(forms))
