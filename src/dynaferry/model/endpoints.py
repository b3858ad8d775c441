"""Which services `--endpoint-url` stands for."""

import ipaddress
import re
from urllib.parse import urlsplit

_AWS_DOMAINS = re.compile(r"\.(amazonaws\.com(\.cn)?|api\.aws|api\.amazonwebservices\.com\.cn)\.?$")
_SERVICES = {
    "dynamodbstreams": re.compile(r"(^|\.)streams[.-](dynamodb|ddb)(-fips)?\."),
    "dynamodb": re.compile(r"(^|\.)(dynamodb|ddb)(-fips)?\."),
    "s3": re.compile(r"(^|\.)s3(-[\w-]+)?\."),
}


def endpoint_for(service: str, url: str | None) -> str | None:
    """Return the endpoint for a service, or `None` to leave it to botocore's settings and rules.

    An emulator takes the place of every service that acts on tables, so that none reaches a real
    table of the same name. One of AWS's own addresses, such as PrivateLink's, has one service.
    """
    if url is None or is_loopback(url):
        return url
    host = urlsplit(url).hostname or ""
    named = [name for name, pattern in _SERVICES.items() if pattern.search(host)]
    if named and _AWS_DOMAINS.search(host):
        return url if service == named[0] else None
    return None if service == "sts" else url


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
