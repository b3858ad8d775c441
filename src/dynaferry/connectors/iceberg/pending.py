"""The writes that wait for the next commit, and which rows they replace."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from dynaferry.connectors.files.parsed_spool import ParsedSpool
from dynaferry.connectors.iceberg.groups import gathered, grouped
from dynaferry.connectors.iceberg.key_digests import DIGEST, DIGEST_BYTES, as_array, digests_of
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.parsing import observe
from dynaferry.model.writes import Operation, WriteBatch
from dynaferry.state.append_file import AppendFile

# Writes are matched in shares of about this many, which are chosen by their digests.
_SHARE_WRITES = 1 << 18
_SEARCH_BYTES = 16 << 20
_BLOCK_ROWS = 1 << 16
# The first two bytes of a digest have this many values.
_STARTS = 1 << 16
# For each write, the log has its key's digest, and one of these.
_MARKS = {Operation.PUT: b"\1", Operation.DELETE: b"\0"}
_ENTRY_BYTES = DIGEST_BYTES + 1


@dataclass
class Matches:
    """How the waiting writes bear on each other, and on the rows of a table."""

    # These puts, by number, are followed by another write of their key.
    outdated: BitMap = field(default_factory=BitMap)
    # The rows at these positions of each data file get a put, or else a delete.
    replaced: dict[int, BitMap] = field(default_factory=partial(defaultdict, BitMap))
    deleted: dict[int, BitMap] = field(default_factory=partial(defaultdict, BitMap))


class Pending:
    """Keeps writes in the job's state, in order. It opens at the `lengths` that `sync` gave."""

    def __init__(self, folder: Path, lengths: tuple[int, int] = (0, 0)) -> None:
        self.items = ParsedSpool(folder / "items", lengths[0])
        self._log = AppendFile(folder / "writes", lengths[1])

    def __len__(self) -> int:
        return self._log.length // _ENTRY_BYTES

    def add(self, writes: WriteBatch) -> None:
        digests, items = digests_of(writes.keys), writes.items
        if Operation.DELETE in writes.operations:
            marks = map(_MARKS.__getitem__, writes.operations)
            entries = b"".join(map(bytes.__add__, digests, marks))
            items = list(compress(items, entries[DIGEST_BYTES::_ENTRY_BYTES]))
        else:
            entries = _MARKS[Operation.PUT].join([*digests, b""])
        self.items.add(items)
        self._log.append(entries)

    def sync(self) -> tuple[int, int]:
        return self.items.sync(), self._log.sync()

    def close(self) -> None:
        self.items.close()
        self._log.close()

    def observed(self) -> ObservedItems:
        return self.items.observed() or observe(self.items.blocks())

    def with_digests(self, rows: Iterable[Any]) -> Iterator[Any]:
        """Add the column of digests to the rows, which are those of all the puts."""
        puts = (block[DIGEST].filter(block["is_put"]) for block in self._blocks())
        waiting = as_array(b"")
        for batch in rows:
            while len(waiting) < len(batch):
                waiting = pa.concat_arrays([waiting, next(puts)])
            yield batch.append_column(DIGEST, waiting[: len(batch)])
            waiting = waiting[len(batch) :]

    def match(self, files: Iterable[BinaryIO]) -> Matches:
        """Match the writes with these digests of data files, which the result knows by number."""
        matches, shares = Matches(), len(self) // _SHARE_WRITES + 1
        if not len(self):
            return matches
        by = ["share"] * (shares > 1)
        with (
            grouped(_in_shares(self._blocks(), shares), by) as writes,
            grouped(_in_shares(_candidates(files, self._blocks()), shares), by) as rows,
        ):
            for share, blocks in writes.items():
                last = _last_writes(pa.Table.from_batches(blocks), matches.outdated)
                # Each search first hashes the writes, so it is given many rows at a time.
                for some in gathered(rows.get(share, ()), _SEARCH_BYTES):
                    _match_rows(some, last, matches)
        return matches

    def _blocks(self) -> Iterator[Any]:
        """Yield the log. A put's `number` counts the puts before it."""
        before = 0
        with self._log.path.open("rb") as file:
            for data in iter(partial(file.read, _BLOCK_ROWS * _ENTRY_BYTES), b""):
                marks = data[DIGEST_BYTES::_ENTRY_BYTES]
                puts = as_array(marks, 1).view(pa.uint8()).cast(pa.int64())
                digests = pc.binary_slice(as_array(data, _ENTRY_BYTES), 0, DIGEST_BYTES)
                numbers = pc.cumulative_sum(puts, start=before - 1)
                before += marks.count(_MARKS[Operation.PUT])
                yield pa.record_batch(
                    {DIGEST: digests, "is_put": puts.cast(pa.bool_()), "number": numbers}
                )


def _starts(digests: Any) -> Any:
    """Return the first two bytes of each digest, as a number."""
    step, first = DIGEST_BYTES // 2, digests.offset
    end = (first + len(digests)) * step
    pairs = pa.Array.from_buffers(pa.uint16(), end, [None, digests.buffers()[1]])
    return pairs.take(pa.arange(first * step, end, step))


def _candidates(files: Iterable[BinaryIO], writes: Iterable[Any]) -> Iterator[Any]:
    """Yield the rows whose digest starts as a write's does, which is quicker than a search."""
    every, is_start = pa.arange(0, _STARTS).cast(pa.uint16()), pa.repeat(False, _STARTS)
    for block in writes:
        is_start = pc.or_(is_start, pc.is_in(every, _starts(block[DIGEST])))
    for number, file in enumerate(files):
        with file:
            while data := file.read(_BLOCK_ROWS * DIGEST_BYTES):
                digests = as_array(data)
                found = pc.indices_nonzero(is_start.take(_starts(digests)))
                positions = pc.add(found, file.tell() // DIGEST_BYTES - len(digests))
                numbers = pa.repeat(pa.scalar(number, pa.int32()), len(found))
                yield pa.record_batch(
                    {DIGEST: digests.take(found), "file": numbers, "position": positions}
                )


def _in_shares(blocks: Iterator[Any], shares: int) -> Iterator[Any]:
    def with_share(block: Any) -> Any:
        scaled = pc.multiply(_starts(block[DIGEST]).cast(pa.int64()), shares)
        return block.append_column("share", pc.divide(scaled, _STARTS))

    return map(with_share, blocks) if shares > 1 else blocks


def _last_writes(writes: Any, outdated: BitMap) -> Any:
    """Return the last write of each key, and add the other puts to `outdated`."""
    (backwards,) = writes.take(pa.arange(len(writes) - 1, -1, -1)).combine_chunks().to_batches()
    first = pc.index_in(backwards[DIGEST], backwards[DIGEST]).cast(pa.int64())
    is_last = pc.equal(first, pa.arange(0, len(writes)))
    is_outdated = pc.and_not(backwards["is_put"], is_last)
    outdated.update(backwards["number"].filter(is_outdated).to_pylist())
    return backwards.filter(is_last)


def _match_rows(rows: Any, writes: Any, matches: Matches) -> None:
    found = pc.index_in(rows[DIGEST], writes[DIGEST])
    rows, is_put = rows.filter(found.is_valid()), writes["is_put"].take(found.drop_null())
    columns = (column.to_pylist() for column in (rows["file"], rows["position"], is_put))
    for file, position, put in zip(*columns, strict=True):
        (matches.replaced if put else matches.deleted)[file].add(position)
