"""Counting repeated keys in flat memory, from 64-bit digests on disk."""

from array import array
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from dynaferry.items.keys import Key

_IN_MEMORY = 1 << 17
_BITS = 6


def key_digests(keys: Sequence[Key], salt: int = 0) -> bytes:
    encoded = msgspec.json.Encoder().encode_lines(keys).splitlines()
    digest = partial(xxh3_64_intdigest, seed=salt) if salt else xxh3_64_intdigest
    return array("Q", map(digest, encoded)).tobytes()


def count_repeats(path: Path, shift: int = 0) -> int:
    """How many digests equal an earlier one. A large file is split on their bits until each piece is small."""
    count = path.stat().st_size // 8
    if count <= _IN_MEMORY:
        return count - len(set(array("Q", path.read_bytes())))
    if shift >= 64:
        return count - 1
    pieces = [path.with_name(f"{path.name}.{number}") for number in range(1 << _BITS)]
    mask = len(pieces) - 1
    for piece in pieces:
        piece.write_bytes(b"")
    repeats = 0
    with path.open("rb") as file:
        while block := array("Q", file.read(8 * _IN_MEMORY)):
            distinct = set(block)
            repeats += len(block) - len(distinct)
            buckets: list[list[int]] = [[] for _ in pieces]
            for digest in distinct:
                buckets[digest >> shift & mask].append(digest)
            for piece, bucket in zip(pieces, buckets, strict=True):
                with piece.open("ab") as out:
                    array("Q", bucket).tofile(out)
    for piece in pieces:
        repeats += count_repeats(piece, shift + _BITS)
        piece.unlink()
    return repeats
