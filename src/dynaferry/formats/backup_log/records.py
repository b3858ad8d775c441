"""What a continuous backup records about itself. Times are whole seconds since 1970."""

from typing import TypeVar

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.manifests import Scope
from dynaferry.model.keys import KeyAttribute, KeySchema

T = TypeVar("T")

VERSION = 1


class Span(msgspec.Struct, kw_only=True):
    """A run of segments in which no change is missing. A gap ends one span, and begins another."""

    id: str
    # These are the numbers of its first segment and its last.
    first: int
    last: int
    # This says why the span before it ended.
    gap: str | None = None
    table_arn: str
    table_id: str
    stream_arn: str
    # These are the name and the type of each key attribute, after shaping.
    key: list[tuple[str, str]]
    scope: Scope = Scope()
    # This is a digest of the options that shaped the items, if any did.
    options: str | None = None
    # It holds every change that is dated after `since` and no later than `horizon`.
    since: int
    horizon: int = 0
    # These are the number of its changes, and the time of the newest.
    changes: int = 0
    newest: int = 0
    # This many changes came after the horizon had passed their time. The oldest of them is dated
    # `late_since`, and the last is in the segment `late_until`.
    late: int = 0
    late_since: int = 0
    late_until: int = 0

    @property
    def keys(self) -> KeySchema:
        return KeySchema(tuple(KeyAttribute(name, type) for name, type in self.key))


class StreamPosition(msgspec.Struct, kw_only=True):
    """How far the stream has been read."""

    # Each has the fields of a `Shard`.
    shards: list[tuple[str, str | None, float | None, str | None, bool]] = []
    # Records from before this time are not wanted, as the first scan shows their changes.
    skips_before: float = 0


class Header(msgspec.Struct, kw_only=True):
    """The first line of a segment. It describes the whole log, up to the end of that segment."""

    version: int = VERSION
    # This id is the same in all the segments of one backup.
    backup: str
    # These are the times of the segment's oldest change and of its newest, if it has any.
    oldest: int | None = None
    newest: int | None = None
    # The segment before this one had been stored by this time, which is by DynamoDB's clock.
    begun: float = 0
    # These are the sizes of the gzip members that follow the header's own.
    blocks: list[int] = []
    position: StreamPosition
    spans: list[Span]

    @property
    def span(self) -> Span:
        return self.spans[-1]

    @property
    def number(self) -> int:
        return self.span.last


class Base(msgspec.Struct, kw_only=True):
    """Says how the log continues from one backup. A backup without this record is no base."""

    version: int = VERSION
    # This is the name of the backup's folder.
    backup: str
    span: str
    # A restore applies the log from this segment on.
    first: int
    # The base holds no change that is dated later than this.
    ended: int
    # The segments before `first` hold this many changes of the span, none later than `since`.
    changes: int
    since: int


class _Versioned(msgspec.Struct):
    version: int


def decode_record(content: bytes, kind: type[T], path: str) -> T:
    """Decode a header or a base's record. Damage raises `msgspec.DecodeError`."""
    if msgspec.json.decode(content, type=_Versioned).version > VERSION:
        raise DynaferryError(f"{path} was written by a newer dynaferry. Upgrade to read it.")
    return msgspec.json.decode(content, type=kind)
