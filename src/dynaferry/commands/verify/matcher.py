"""Matching the digests of two sides in flat memory and with no sort, here or on a worker."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from dynaferry.base.scratch import Spool
from dynaferry.engine.encoding.digests import HASH_BYTES, Row, frames_by_share, frames_in, size_in

_IN_MEMORY_BYTES = 4 << 20
_PIECES = 16
_NO_ROW = (b"", b"", b"")


class Side(IntEnum):
    """The source or the target of a comparison."""

    SOURCE = 0
    TARGET = 1


class Mismatch(NamedTuple):
    """A key whose digests in the source and the target did not match."""

    key: bytes
    # This is the source's item, or its key if the source is a table. It is `None` if the source has
    # no such item.
    kept: bytes | None
    # The source ends by deleting this key, so the item is not the target's own.
    deleted: bool
    # This is the size of the items on both sides together.
    size: int
    # This is the target's item, if it was kept.
    actual: bytes


@dataclass
class Matched:
    """The result of matching some of the keys."""

    same: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    # A key is listed here each time that the source repeats it.
    repeats: list[bytes] = field(default_factory=list)
    target_repeats: int = 0


class Matcher:
    """Takes rows, of which the last for a key wins. Past a size it divides them among files."""

    def __init__(self, level: int = 1) -> None:
        self._level = level
        self._rows: list[dict[bytes, Row]] = [{} for _ in Side]
        self._bytes = 0
        # Each piece of the keys has a spool for each side.
        self._pieces: list[list[Spool]] = []
        self._files = ExitStack()

    def add(self, side: Side, frames: bytes) -> Iterator[Matched]:
        held, found = self._rows[side], Matched()
        for size, rows in frames_in(io.BytesIO(frames)):
            for row in rows:
                key = row[0]
                is_repeat = key in held
                held[key] = row
                if is_repeat and side is Side.SOURCE:
                    found.repeats.append(key)
                elif is_repeat:
                    found.target_repeats += 1
                    if not row[2]:
                        # This target keeps no items, so it can be read by key, which will decide.
                        held[key] = key, bytes(HASH_BYTES) + row[1][HASH_BYTES:], b""
            self._bytes += size
            if self._bytes > _IN_MEMORY_BYTES and max(map(len, self._rows)) > 1:
                self._spill()
                yield found
                found = Matched()
        yield found

    def finish(self) -> Iterator[Matched]:
        if not self._pieces:
            yield self._match()
            return
        self._spill()
        for spools in self._pieces:
            inner = Matcher(self._level + 1)
            self._files.callback(inner.close)
            for side, spool in zip(Side, spools, strict=True):
                for frames in spool:
                    yield from inner.add(side, frames)
                spool.close()
            yield from inner.finish()
            inner.close()

    def close(self) -> None:
        self._rows.clear()
        self._files.close()

    def _spill(self) -> None:
        while len(self._pieces) < _PIECES:
            self._pieces.append([self._new_spool() for _ in Side])
        for side, held in zip(Side, self._rows, strict=True):
            frames = frames_by_share(list(held.values()), _PIECES, self._level)
            for piece, frame in frames.items():
                self._pieces[piece][side].add(frame)
            held.clear()
        self._bytes = 0

    def _new_spool(self) -> Spool:
        return self._files.enter_context(closing(Spool()))

    def _match(self) -> Matched:
        (source, target), found = self._rows, Matched()
        for key, expected, kept in source.values():
            _, actual, item = target.pop(key, _NO_ROW)
            if expected[:HASH_BYTES] == actual[:HASH_BYTES]:
                found.same += bool(expected)
            else:
                size = size_in(expected) + size_in(actual)
                found.mismatches.append(
                    Mismatch(
                        key, kept if expected else None, not expected, size, item if actual else b""
                    )
                )
        found.mismatches += [
            Mismatch(key, None, False, size_in(actual), item)
            for key, actual, item in target.values()
            if actual
        ]
        return found


class ShareMatcher:
    """Matches one share after another, in calls that each take little time and memory."""

    def __init__(self) -> None:
        self._matcher = Matcher()
        self._results: Iterator[Matched] | None = None

    async def open(self) -> None:
        """Begin a share."""
        self._matcher.close()
        self._matcher, self._results = Matcher(), None

    async def add(self, side: Side, frames: bytes) -> list[Matched]:
        return list(self._matcher.add(side, frames))

    async def next(self) -> Matched | None:
        """Return the next result, or `None` at the share's end. Call this after the last `add`."""
        self._results = self._results or self._matcher.finish()
        return next(self._results, None)

    def close(self) -> None:
        self._matcher.close()
