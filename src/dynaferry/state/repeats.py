"""Counting repeated keys in flat memory, from 64-bit digests on disk."""

import shutil
from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from dynaferry.base.durable_files import open_private
from dynaferry.model.keys import Key

_IN_MEMORY = 1 << 17
_PIECES = 64
_PIECE_OF_BYTE = bytes(byte % _PIECES for byte in range(256))


def key_digests(keys: Sequence[Key], salt: int = 0) -> bytes:
    encoded = msgspec.json.Encoder().encode_lines(keys).split(b"\n")[:-1]
    if salt:
        # The salt is a prefix, because xxh3's seed only flips a few bits of a short input.
        prefix = b"%d:" % salt
        encoded = [prefix + key for key in encoded]
    return array("Q", map(xxh3_64_intdigest, encoded)).tobytes()


def count_repeats(path: Path) -> int:
    """Count the digests in a file that equal an earlier one."""
    return path.stat().st_size // 8 - _count_distinct(path, 0)


def count_missing(wanted: Path, found: Path) -> int:
    """Count the different digests in the file `wanted` that the file `found` lacks."""
    both = wanted.with_name(f"{wanted.name}.both")
    with open_private(both, "wb") as output:
        for path in (wanted, found):
            with path.open("rb") as file:
                shutil.copyfileobj(file, output)
    missing = _count_distinct(both, 0) - _count_distinct(found, 0)
    both.unlink()
    return missing


def _count_distinct(path: Path, byte: int) -> int:
    """Count the different digests in a file.

    A large file is split on one byte of the digests after another, until each piece fits in memory.
    """
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 8 * _IN_MEMORY), b"")
        if byte == 8 or path.stat().st_size <= 8 * _IN_MEMORY:
            return len(set(chain.from_iterable(array("Q", block) for block in blocks)))
        pieces = [path.with_name(f"{path.name}.{number}") for number in range(_PIECES)]
        with ExitStack() as stack:
            outputs = [stack.enter_context(open_private(piece, "wb")) for piece in pieces]
            for block in blocks:
                buckets = [array("Q") for _ in pieces]
                for number, digest in zip(
                    block[byte::8].translate(_PIECE_OF_BYTE), array("Q", block), strict=True
                ):
                    buckets[number].append(digest)
                for output, bucket in zip(outputs, buckets, strict=True):
                    output.write(bucket)
    distinct = 0
    for piece in pieces:
        distinct += _count_distinct(piece, byte + 1)
        piece.unlink()
    return distinct
