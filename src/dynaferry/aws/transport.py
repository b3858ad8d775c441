"""The seam between the DynamoDB client and the network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from dynaferry.aws.session import Session


Headers = list[tuple[str, str]]


@dataclass(slots=True)
class Reply:
    """An HTTP response. `crc32` and `date` are its `x-amz-crc32` and `Date` headers."""

    status: int
    body: bytes
    crc32: str | None = None
    date: bytes | None = field(default=None, compare=False)


class TransportError(Exception):
    """No reply came. A request that `may_have_arrived` may have been applied, or may yet be."""

    def __init__(self, reason: str, *, may_have_arrived: bool, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.timed_out = timed_out
        self.may_have_arrived = may_have_arrived


class Transport(Protocol):
    """Sends signed requests to one endpoint, any number at a time."""

    async def __call__(self, headers: Headers, body: bytes) -> Reply:
        """Send the request once. Returns any reply, and raises `TransportError` if none comes."""

    async def close(self) -> None:
        """Close the connections."""


# This makes the transport for an endpoint's URL. It may block.
OpenTransport = Callable[[str, "Session"], Transport]
