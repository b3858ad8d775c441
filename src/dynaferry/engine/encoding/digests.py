"""Digests of items, by which a comparison finds those that differ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import BinaryIO

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model.batches import RawItems
from dynaferry.model.codec.key_reader import key_reader
from dynaferry.model.codec.normalising import normalised_bytes
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.selectors import Selector, union
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item, Value, normalised_item
from dynaferry.model.writes import Operation, WriteBatch

# A digest is a hash of this many bytes, and then the size that reading the item again would take.
HASH_BYTES = 16
# The rows that `Digests.trace` asks for are stored under this number, as if they were a share.
TRACED = -1

# A target key, the item's digest or b"" for a delete, and what is kept to find the item again.
Row = tuple[bytes, bytes, bytes]

_encode = msgspec.json.Encoder().encode
_key_reader = cache(key_reader)

# A source and a target that are read side by side often give identical bytes, which are then
# normalised only once. This maps the hash of bytes that one side gave to their normalised hash.
_unpaired: dict[bytes, bytes] = {}
_MAX_UNPAIRED = 100_000
_decode_rows = msgspec.msgpack.Decoder(list[Row]).decode


@dataclass(frozen=True, kw_only=True)
class Digests:
    """How a comparison digests writes, and what it keeps in order to find each item again."""

    ignored: tuple[str, ...] = ()
    shares: int = 1
    # The source table's keys. If they are given, an item is found again by its source key.
    source_keys: KeySchema | None = None
    keep_items: bool = True
    # If this is given, the source keys that it cannot find from their target keys are listed too.
    trace: KeyMapping | None = None
    # If this is given, each item is digested as this returns it.
    view: Callable[[Item], Item] | None = None

    def add_to(self, writes: WriteBatch) -> None:
        """Fill in the digests of the writes, and empty the items, which are needed no more."""
        sizes, traced = list(map(len, writes.items)), []
        kept = writes.items if self.keep_items else [b""] * len(sizes)
        if self.source_keys:
            assert isinstance(writes.batch, RawItems)
            records = list(map(writes.batch.records.__getitem__, writes.owners))
            sizes = list(map(max, sizes, map(len, records)))
            source_keys = _keys_in(records, self.source_keys)
            kept = list(map(_encode, source_keys))
            if self.trace:
                traced = _untraceable_rows(writes.batch, writes, source_keys, self.trace)
        items = writes.items
        if self.view:
            items = [_encode(self.view(msgspec.json.decode(item))) for item in items]
        hashes = _hashes(items, self.ignored)
        digests = [
            hashed + size.to_bytes(4) if operation is Operation.PUT else b""
            for hashed, size, operation in zip(hashes, sizes, writes.operations, strict=True)
        ]
        rows = list(zip(map(_encode, writes.keys), digests, kept, strict=True))
        writes.digests = frames_by_share(rows, self.shares)
        if traced:
            writes.digests[TRACED] = frame_of(traced)
        _drop_items(writes)


def _keys_in(items: list[bytes], keys: KeySchema) -> list[Key]:
    return _key_reader(keys)(items) or [keys.key(msgspec.json.decode(item)) for item in items]


def _hashes(items: list[bytes], ignored: tuple[str, ...]) -> list[bytes]:
    if ignored:
        compared = (comparable(msgspec.json.decode(item), ignored) for item in items)
        items = list(map(_encode, compared))
    hashes = []
    for item, seen in zip(items, map(xxh3_128_digest, items), strict=True):
        hashed = _unpaired.pop(seen, None)
        if hashed is None:
            hashed = _unpaired[seen] = xxh3_128_digest(normalised_bytes(item))
        hashes.append(hashed)
    if len(_unpaired) > _MAX_UNPAIRED:
        _unpaired.clear()
    return hashes


def _untraceable_rows(
    batch: RawItems, writes: WriteBatch, source_keys: list[Key], mapping: KeyMapping
) -> list[Row]:
    """List the source keys that no target key leads back to. Rejects get an empty target key."""
    rows = [
        (_encode(key), b"", _encode(source_key))
        for key, source_key in zip(writes.keys, source_keys, strict=True)
        if not mapping.leads_back(key, source_key)
    ]
    for index in writes.rejected:
        source_key = mapping.source.key(msgspec.json.decode(batch.records[index]))
        rows.append((b"", b"", _encode(source_key)))
    return rows


def _drop_items(writes: WriteBatch) -> None:
    """Empty the items and the records, so that a worker does not send them back."""
    writes.items = [b""] * len(writes.items)
    if isinstance(writes.batch, RawItems) and not writes.rejected:
        writes.batch = replace(writes.batch, records=[b""] * len(writes.batch.records))
    if writes.owners == list(range(writes.batch.count)):
        writes.owners = range(writes.batch.count)


def frames_by_share(rows: list[Row], shares: int, level: int = 0) -> dict[int, bytes]:
    """Divide the rows into shares by their keys, and pack each share as a frame.

    Each `level` divides the keys in another way, so that a share can be divided again.
    """
    if shares == 1:
        return {0: frame_of(rows)}
    divided: list[list[Row]] = [[] for _ in range(shares)]
    prefix = b"%d:" % level
    for row in rows:
        divided[xxh3_64_intdigest(prefix + row[0]) % shares].append(row)
    return {share: frame_of(some) for share, some in enumerate(divided) if some}


def only_rows_of(operation: Operation | None, frames: dict[int, bytes]) -> dict[int, bytes]:
    """Keep only the puts in the frames, or for any other operation only the deletes."""
    puts = operation is Operation.PUT
    return {
        share: frame_of([row for row in _decode_rows(frame[4:]) if bool(row[1]) == puts])
        for share, frame in frames.items()
    }


def frame_of(rows: list[Row]) -> bytes:
    """Pack rows behind their length, so that frames can be written one after another."""
    content = msgspec.msgpack.encode(rows)
    return len(content).to_bytes(4) + content


def frames_in(file: BinaryIO) -> Iterator[tuple[int, list[Row]]]:
    """Yield the size and the rows of each frame in the file."""
    while size := int.from_bytes(file.read(4)):
        yield size, _decode_rows(file.read(size))


def size_in(digest: bytes) -> int:
    return int.from_bytes(digest[HASH_BYTES:])


def comparable(item: Item, ignored: tuple[str, ...]) -> Item:
    """Return the item in its normal spelling, without the ignored paths."""
    if ignored:
        item = compared_part(item, ignored_selector(ignored))
    return normalised_item(item)


@cache
def ignored_selector(ignored: tuple[str, ...]) -> Selector:
    selector: Selector = {}
    for path in ignored:
        selector = union(selector, parse_selector(path))
    return selector


def compared_part(item: Item, ignored: Selector) -> Item:
    """Return the item without the ignored paths, and without a map that held only those."""
    part = dict(item)
    for name, inner in ignored.items():
        if name in part and inner is not None:
            part[name] = _compared_value(part[name], inner)
        if inner is None or part.get(name) == {"M": {}}:
            part.pop(name, None)
    return part


def _compared_value(value: Value, ignored: Selector) -> Value:
    if "M" in value:
        return {"M": compared_part(value["M"], ignored)}
    if "L" in value:
        return {"L": [_compared_value(element, ignored) for element in value["L"]]}
    return value
