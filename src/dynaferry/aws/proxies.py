"""The proxy that the environment names, read in one way for libcurl and for botocore."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes

from botocore.utils import get_environ_proxies

from dynaferry.base.errors import DynaferryError

_DEFAULT_PORTS = {"http": 80, "https": 443} | dict.fromkeys(
    ("socks4", "socks4a", "socks5", "socks5h"), 1080
)
# The login ends at the last @, so a password needs no escapes.
_URL = re.compile(
    r"(?:(?P<scheme>\w+)://|//)?(?:(?P<login>.*)@)?"
    r"(?P<host>[\w.-]+|\[[\w:.%-]+\])(?::(?P<port>[0-9]{1,5}))?(?:/[^@]*)?"
)


@dataclass(frozen=True)
class Proxy:
    """A proxy's address and login. They are kept apart because errors quote the address."""

    address: str
    user: bytes
    password: bytes = field(repr=False)

    @property
    def escaped_url(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return self.address.replace("://", f"://{login}") if self.user else self.address


def proxy_for(url: str) -> Proxy | None:
    """Return the proxy that requests to the URL go through, if there is one."""
    protocol = url.partition(":")[0]
    # botocore alone reads the proxy variables, so that every service takes the same route.
    proxy = get_environ_proxies(url).get(protocol, "").strip()
    if not proxy:
        return None
    if not (parts := _URL.fullmatch(proxy)):
        raise _unusable(protocol)
    scheme = (parts["scheme"] or "http").lower()
    login = os.fsencode(parts["login"] or "")
    if scheme not in _DEFAULT_PORTS or b"%00" in login:
        raise _unusable(protocol)
    port = int(parts["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 1 << 16:
        raise _unusable(protocol)
    user, _, password = map(unquote_to_bytes, login.partition(b":"))
    return Proxy(f"{scheme}://{parts['host']}:{port}", user, password)


def _unusable(protocol: str) -> DynaferryError:
    variable = f"{protocol}_proxy"
    return DynaferryError(
        f"{variable if variable in os.environ else variable.upper()} is not the URL of a proxy. "
        "Set it to http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, or unset it."
    )
