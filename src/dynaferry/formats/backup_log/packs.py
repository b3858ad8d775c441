"""A pack: a zip file of consecutive segments, with a filter of the partition keys in them."""

import zipfile
import zlib
from collections.abc import Collection, Iterable
from typing import BinaryIO

from dynaferry.formats.backup_log.segments import DamagedLogError, Segment
from dynaferry.model.codec.key_reader import valid_key_reader

_FILTER = "partition-keys.bits"
_FILTER_BYTES = 1024, 4 << 20


def segment_name(number: int) -> str:
    return f"{number:012}.jsonl.gz"


def write_pack(stream: BinaryIO, segments: Iterable[Segment], size: int) -> None:
    """Write the segments, which have about `size` bytes in all. Each is checked on the way."""
    # A change takes at least 20 bytes, so few of the bits are set.
    bits = bytearray(min(max(size // 8, _FILTER_BYTES[0]), _FILTER_BYTES[1]))
    with zipfile.ZipFile(stream, "w") as pack:
        for segment in segments:
            keys_of = valid_key_reader(segment.header.span.keys)
            for events in segment.blocks():
                for value in {key[0] for key in keys_of([event.keys or b"" for event in events])}:
                    byte, bit = _place_of(value, bits)
                    bits[byte] |= 1 << bit
            pack.writestr(zipfile.ZipInfo(segment_name(segment.number)), segment.content)
        pack.writestr(zipfile.ZipInfo(_FILTER), bits, zipfile.ZIP_DEFLATED, compresslevel=1)


class Pack:
    """An open pack. Its methods name the segment `number` in any error."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self._path = stream, path
        self._zip: zipfile.ZipFile | None = None

    def segment(self, number: int) -> Segment:
        name = segment_name(number)
        return Segment(self._read(name, number), number, f"{name} in {self._path}")

    def may_have(self, partitions: Collection[str], number: int) -> bool:
        """Return False only if no change in the pack has one of these partition key values."""
        bits = self._read(_FILTER, number)
        places = (_place_of(value, bits) for value in partitions)
        return any(bits[byte] >> bit & 1 for byte, bit in places)

    def _read(self, name: str, number: int) -> bytes:
        try:
            self._zip = self._zip or zipfile.ZipFile(self._stream)
            return self._zip.read(name)
        except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError) as error:
            raise DamagedLogError(number, f"{self._path} is damaged: {error}") from None


def _place_of(value: str, bits: bytes | bytearray) -> tuple[int, int]:
    return divmod(zlib.crc32(value.encode()) % (8 * len(bits)), 8)
