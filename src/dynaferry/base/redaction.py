"""Keeping database passwords out of all that is shown or stored."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_HIDDEN = "***"
_REPLACEMENT = rf"\1{_HIDDEN}\3"
# The settings of libpq and of our MySQL URLs. Anything else after an `&` is more of the password.
_SETTINGS = (
    r"host|hostaddr|port|dbname|user|passfile|options|service|replication|channel_binding|charset"
    r"|connect_timeout|client_encoding|(?:fallback_)?application_name|tcp_user_timeout|unix_socket"
    r"|krbsrvname|target_session_attrs|load_balance_hosts|m(?:in|ax)_protocol_version"
    r"|(?:keepalives|ssl|gss|require|scram_|oauth_)\w*|\w*(?:password|passwd|pwd)"
)
_NAME = r"\w*(?:password|passwd|pwd)"


def _pattern(before: str, password: str, after: str = "") -> re.Pattern[str]:
    return re.compile(f"({before})({password})({after})", re.IGNORECASE | re.DOTALL)


# Stored job ids are digests of what these leave of a URL, so that must not change.
_IN_URL = (
    _pattern(r"(?<=://)[^:/?]*:", r"[^?]*", "@"),
    _pattern(rf"\b{_NAME}=", rf".*?(?=&+(?:{_SETTINGS})=|&*\Z)"),
    _pattern(r"(?<=://)[^:/]*:", ".*", "@"),
)
# As in `host=a password='b c'` and `Server=a;Pwd=b`.
_SETTING = _pattern(rf"(?<![^\s;]){_NAME}\s*=\s*", r"'(?:\\.|[^'\\])*'|\S+")
# A URL that has lost its scheme.
_LOGIN = _pattern(r"\A(?!arn:)(?:\w+:/)?[\w.-]+:", r"[^/\\].*", "@")


def _patterns_for(end: str) -> Iterable[re.Pattern[str]]:
    if end.startswith(("s3://", "ddb://")):
        return ()
    return _IN_URL if "://" in end else (_SETTING, _LOGIN)


def without_password(end: str) -> str:
    """A URL or a connection string as it may be shown and stored."""
    for pattern in _patterns_for(end):
        end = pattern.sub(_REPLACEMENT, end)
    return end


def is_connection_string(end: str) -> bool:
    """Whether it is a list of settings with a password among them, as libpq and ODBC take."""
    return "://" not in end and end.count("=") > 1 and bool(_SETTING.search(end))


class Redactor:
    """Takes the passwords that are in a command's arguments out of any text.

    A password is matched with what stands beside it. Hiding each `postgres` would give it away.
    """

    def __init__(self, arguments: Iterable[object] = ()) -> None:
        # Each is the text before a password, the password, and the text after it.
        self._found: list[tuple[str, ...]] = []
        # The longest first, as one may begin with another.
        for text in sorted((a for a in arguments if isinstance(a, str)), key=len, reverse=True):
            for pattern in _patterns_for(text):
                matches = pattern.finditer(text)
                self._found += [m.groups() for m in matches if m[2] not in ("", _HIDDEN)]
                text = pattern.sub(_REPLACEMENT, text)

    def __call__(self, text: str) -> str:
        for before, password, after in self._found:
            for form in _forms(password):
                text = text.replace(before + form + after, before + _HIDDEN + after)
                # A message may have cut it short.
                for length in range(len(form), 0, -1) if "…" in text else ():
                    text = text.replace(f"{before}{form[:length]}…", f"{before}{_HIDDEN}…")
        return text

    def even_in_pieces(self, text: str) -> str:
        """For a driver's message: it splits a password at a bare @ or /, and quotes the pieces."""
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
        """Change the text of the error, and of those that led to it."""
        seen: set[int] = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            error.args = tuple(self(one) if isinstance(one, str) else one for one in error.args)
            if isinstance(error, OSError) and isinstance(error.filename, str):
                error.filename = self(error.filename)
            error = error.__cause__ or error.__context__


def _forms(password: str) -> list[str]:
    """As it is, as `repr` writes it between either kind of quotes, and as part of a path."""
    escaped = repr(password + '"')[1:-2]
    forms = [password, escaped, escaped.replace("\\'", "'"), re.sub("/+", "/", password)]
    return list(dict.fromkeys(forms))
