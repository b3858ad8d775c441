"""The certificates that may vouch for a server, as libcurl's options."""

import os
import re
import ssl
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pycurl
from botocore.httpsession import get_cert_path

from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError

# After one of these errors, another store may still know the server.
UNTRUSTED = {pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def trust_stores(url: str, session: Session) -> Iterator[dict[int, Any]]:
    """Yield the trust stores in the order to try them: botocore's bundle, and then the system's.

    They are not combined, because libcurl reads a single file once, but reads a combination again
    for every connection.
    """
    own = session.setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    bundle = _checked(own) if own and url.startswith("https:") else get_cert_path(True)
    yield _store(file=bundle)
    yield _store(file=os.environ.get("SSL_CERT_FILE"), flags=pycurl.SSLOPT_NATIVE_CA)
    if sys.platform != "win32" and (folder := ssl.get_default_verify_paths().capath):
        yield _store(folder=folder)
    # OpenSSL finds a certificate in a folder only if the file is named after its hash.
    if named := _certificates_in(os.environ.get("SSL_CERT_DIR", "")):
        yield _store() | {pycurl.CAINFO_BLOB: named, pycurl.PROXY_CAINFO_BLOB: named}


def _certificates_in(folders: str) -> bytes:
    found: set[bytes] = set()
    for folder in filter(None, folders.split(os.pathsep)):
        for path in Path(folder).glob("*"):
            with suppress(OSError):
                found.update(_CERTIFICATE.findall(path.read_bytes()) if path.is_file() else ())
    return b"\n".join(found)


def _store(file: str | None = None, folder: str | None = None, flags: int = 0) -> dict[int, Any]:
    """Return libcurl's options for a trust store.

    With no file or folder, it uses the system's file.
    """
    # botocore does not check for revocation either. Windows would check, and fail in a closed
    # network.
    flags |= pycurl.SSLOPT_NO_REVOKE
    options: dict[int, Any] = {pycurl.SSL_OPTIONS: flags, pycurl.PROXY_SSL_OPTIONS: flags}
    if file or folder:
        options[pycurl.CAINFO] = options[pycurl.PROXY_CAINFO] = file and os.fsencode(file)
    if sys.platform != "win32":
        options[pycurl.CAPATH] = options[pycurl.PROXY_CAPATH] = folder and os.fsencode(folder)
    return options


def _checked(bundle: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)
    except OSError as error:
        raise DynaferryError(
            f"The certificates in {bundle} cannot be used. Check AWS_CA_BUNDLE."
        ) from error
    return bundle
