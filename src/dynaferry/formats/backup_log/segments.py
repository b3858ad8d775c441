"""A segment of the log: a gzip file of JSON lines, with a header and then the changes.

The header and each block of lines are gzip members of their own, so each has its own checksum, and
none is used before that has been checked.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from isal import isal_zlib

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.backup_log.records import Header, decode_record
from dynaferry.model.batches import NO_ITEM, ChangeEvent

_GZIP = 31
_ABSENT = msgspec.Raw(b"null")
# This is the line of an incremental export, with two more fields in its metadata.
_LINE = (
    b'{"Metadata":{"WriteTimestampMicros":{"N":"%d000000"},"SequenceNumber":{"S":"%b"}%b},'
    b'"Keys":%b%b%b%b%b}\n'
)


class DamagedLogError(DynaferryError):
    """A segment of a log is missing, or cannot be read."""

    def __init__(self, number: int, what: str) -> None:
        super().__init__(
            f"{what}. Fetch it again, or choose a time that does not need it: `dynaferry ls` "
            "shows which times can be restored."
        )
        self.number, self.what = number, what


class _Time(msgspec.Struct, gc=False):
    N: int


class _Text(msgspec.Struct, gc=False):
    S: str


class _Metadata(msgspec.Struct, gc=False):
    WriteTimestampMicros: _Time
    SequenceNumber: _Text
    Expired: msgspec.Raw = _ABSENT


class _Line(msgspec.Struct, gc=False):
    Metadata: _Metadata
    Keys: msgspec.Raw
    NewImage: msgspec.Raw = _ABSENT
    OldImage: msgspec.Raw = _ABSENT


_decode_lines = msgspec.json.Decoder(_Line, strict=False).decode_lines


def lines_of(events: Sequence[ChangeEvent]) -> bytes:
    """Encode changes that have their keys, their time and their sequence number."""
    lines = []
    for event in events:
        new, old = event.new or b"", b"" if event.old == NO_ITEM else event.old or b""
        fields = (
            event.time or 0,
            (event.sequence or "").encode(),
            b',"Expired":{"BOOL":true}' if event.expired else b"",
            event.keys,
            new and b',"NewImage":',
            new,
            old and b',"OldImage":',
            old,
        )
        lines.append(_LINE % fields)
    return b"".join(lines)


def block_of(lines: bytes) -> bytes:
    return isal_zlib.compress(lines, level=1, wbits=_GZIP)


def encode_segment(header: Header, blocks: Sequence[bytes]) -> bytes:
    header = msgspec.structs.replace(header, blocks=list(map(len, blocks)))
    return b"".join([block_of(msgspec.json.encode(header) + b"\n"), *blocks])


class Segment:
    """A segment that has been read into memory. Its changes are decoded when they are asked for."""

    def __init__(self, content: bytes, number: int, path: str) -> None:
        self.content, self.number, self.path = content, number, path
        with self._naming_damage():
            line, self._body = _first_member(content)
            self.header = decode_record(line, Header, path)
            if self.header.number != number:
                raise ValueError(f"it holds the segment {self.header.number}")
            if len(self._body) != sum(self.header.blocks):
                raise ValueError("it has been cut off or added to")

    def blocks(self) -> Iterator[list[ChangeEvent]]:
        """Yield the changes in the log's order, about a megabyte at a time."""
        start = 0
        for size in self.header.blocks:
            with self._naming_damage():
                lines = _decode_lines(_first_member(self._body[start : start + size])[0])
            yield list(map(_event_of, lines))
            start += size

    def damaged(self, why: object) -> DamagedLogError:
        return DamagedLogError(self.number, f"{self.path} is damaged: {why}")

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (isal_zlib.error, msgspec.DecodeError, ValueError) as error:  # type: ignore[misc]
            raise self.damaged(error) from None


def _first_member(packed: bytes) -> tuple[bytes, bytes]:
    """Return what the first gzip member holds, and the bytes after it."""
    member = isal_zlib.decompressobj(_GZIP)
    content = member.decompress(packed)
    if not member.eof:
        raise ValueError("it has been cut off")
    return content, member.unused_data


def _event_of(line: _Line) -> ChangeEvent:
    new = None if line.NewImage is _ABSENT else bytes(line.NewImage)
    existed, metadata = line.OldImage is not _ABSENT, line.Metadata
    return ChangeEvent(
        bytes(line.Keys),
        new,
        bytes(line.OldImage) if existed else NO_ITEM if new else None,
        metadata.WriteTimestampMicros.N // 1_000_000,
        metadata.SequenceNumber.S,
        existed and new is not None,
        metadata.Expired is not _ABSENT,
    )
