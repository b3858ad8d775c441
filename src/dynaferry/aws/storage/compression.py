"""gzip, zstd, bzip2 and xz. The last two are imported on first use, as some Pythons lack them."""

import gzip
import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from dynaferry.base.errors import DynaferryError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_ENDINGS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bzip2",
    ".xz": "xz",
}
_BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")


def split_compression(path: str) -> tuple[str, str | None]:
    """Return the path without its compression ending, and the compression that the ending names."""
    for ending, compression in _ENDINGS.items():
        if path.lower().endswith(ending):
            return path[: -len(ending)], compression
    return path, None


class _DamagedError(Exception):
    pass


class _Streams(io.RawIOBase):
    """Reads several compressed streams, one after another.

    `BZ2File` and `LZMAFile` would mistake damage in a later stream for the end of the file.
    """

    def __init__(self, packed: BinaryIO, new: Callable[[], Any], error: type[Exception]) -> None:
        self._packed, self._new, self._error = packed, new, error
        self._decompressor = new()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._decompressor.eof:
                if not (data := self._next_start()):
                    return 0
                self._decompressor = self._new()
            elif self._decompressor.needs_input and not (data := self._packed.read(1 << 16)):
                raise EOFError
            try:
                unpacked = self._decompressor.decompress(data, len(buffer))
            except self._error as error:
                raise _DamagedError(error) from None
            if unpacked:
                buffer[: len(unpacked)] = unpacked
                return len(unpacked)

    def _next_start(self) -> bytes:
        """Return the first bytes of the next stream, after any zeros that pad the last one."""
        data: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (more := self._packed.read(1 << 16)):
            data = more.lstrip(b"\0")
        return data


@contextmanager
def decompressed(stream: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """Decompress a stream according to its first bytes.

    The name is no guide: a pipe has none, and browsers unpack a download without renaming it.
    """
    magic = cast(io.BufferedReader, stream).peek(10)[:10]
    try:
        if magic.startswith(b"\x1f\x8b"):
            yield cast(BinaryIO, igzip.IGzipFile(fileobj=stream))  # type: ignore[no-untyped-call]
        elif magic[:4] == b"\x28\xb5\x2f\xfd" or magic[1:4] == b"\x2a\x4d\x18":
            yield cast(BinaryIO, zstd.ZstdFile(stream))
        elif _BZIP2.match(magic):
            import bz2

            yield io.BufferedReader(_Streams(stream, bz2.BZ2Decompressor, OSError))
        elif magic.startswith(b"\xfd7zXZ\x00"):
            import lzma

            yield io.BufferedReader(_Streams(stream, lzma.LZMADecompressor, lzma.LZMAError))
        else:
            yield stream
    except EOFError:
        raise DynaferryError(
            f"{name} is cut off: its compressed data ends early. Fetch it again."
        ) from None
    except (gzip.BadGzipFile, isal_zlib.error, zstd.ZstdError, _DamagedError) as error:  # type: ignore[misc]
        raise DynaferryError(f"{name} is damaged: {error}. Fetch it again.") from None


@contextmanager
def compressed(stream: BinaryIO, compression: str | None) -> Iterator[BinaryIO]:
    if compression is None:
        yield stream
    elif compression == "gzip":
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as packed:
            yield cast(BinaryIO, packed)
    elif compression == "bzip2":
        import bz2

        with bz2.BZ2File(stream, "wb") as blocks:
            yield cast(BinaryIO, blocks)
    elif compression == "xz":
        import lzma

        with lzma.LZMAFile(stream, "wb", preset=1) as xz:
            yield cast(BinaryIO, xz)
    else:
        with zstd.ZstdFile(
            stream, "wb", options={zstd.CompressionParameter.checksum_flag: 1}
        ) as frames:
            yield cast(BinaryIO, frames)
