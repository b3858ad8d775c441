"""Parsing each block of items only once, since parsing is most of what their conversion costs."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import msgspec

from dynaferry.aws.storage.compression import zstd
from dynaferry.base.extras import needs_extra
from dynaferry.base.threads import OrderedCalls
from dynaferry.formats.arrow import raw
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.model.codec.attributes import raw_attributes

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa

# The first items are observed in Python, which is slow, so they are a short block.
_FIRST_ITEMS = 100

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class Parsed(NamedTuple):
    """A block of items: some attributes as a batch of raw arrays, and the others still encoded."""

    batch: Any | None
    # An item for each row, or none at all if the batch has every attribute.
    rest: list[bytes]

    @property
    def rows(self) -> int:
        return len(self.rest if self.batch is None else self.batch)

    def encoded(self) -> bytes:
        """Pack the block as two lengths, an Arrow IPC stream and a zstd frame of lines.

        The stream or the frame may be empty.
        """
        stream = pa.BufferOutputStream()
        if self.batch is not None:
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with pa.ipc.new_stream(stream, self.batch.schema, options=options) as writer:
                writer.write_batch(self.batch)
        batch = stream.getvalue()
        rest = zstd.compress(b"\n".join(self.rest), level=1) if self.rest else b""
        return b"".join([batch.size.to_bytes(8), len(rest).to_bytes(8), batch, rest])


Block = Parsed | list[bytes]


def read_parsed(file: BinaryIO) -> Parsed | None:
    """Read the next block that `Parsed.encoded` wrote, or return `None` at the end of the file."""
    if not (head := file.read(16)):
        return None
    batch, rest = file.read(int.from_bytes(head[:8])), file.read(int.from_bytes(head[8:]))
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return Parsed(
        pa.ipc.open_stream(batch, options=options).read_next_batch() if batch else None,
        zstd.decompress(rest).split(b"\n") if rest else [],
    )


class Parser:
    """Parses in Arrow the attributes that suit it, if they have forms that have been observed."""

    def __init__(self, observed: ObservedItems) -> None:
        self._schema = raw.raw_schema(observed)
        self._names = frozenset(self._schema.names)
        self._takes_all = len(self._names) == len(observed.attributes) and not observed.has_others

    def is_like(self, other: "Parser") -> bool:
        return bool(self._schema == other._schema and self._takes_all == other._takes_all)

    def parse(self, block: Block) -> Parsed:
        if isinstance(block, Parsed) and block.batch is not None:
            return block
        lines = block.rest if isinstance(block, Parsed) else block
        if not self._names:
            return Parsed(None, lines)
        taken, rest = lines, []
        if not self._takes_all:
            items, names = list(map(raw_attributes, lines)), self._names
            for item in items:
                others = () if names.issuperset(item) else [n for n in item if n not in names]
                rest.append(_encode({name: item.pop(name) for name in others}) if others else b"{}")
            taken = list(map(_encode, items))
        batch = raw.parse(taken, self._schema)
        return Parsed(batch, lines if batch is None else rest)


class _Attempt(NamedTuple):
    block: Block
    parser: Parser
    parsed: Parsed
    encoded: bytes


class Observer:
    """Observes block after block, and parses each by what those before it have shown.

    Threads parse ahead, on the guess that the blocks before theirs show nothing new. After a wrong
    guess the block is parsed again, so the result does not depend on the threads.
    """

    def __init__(self, keep: Callable[[bytes], object] | None = None) -> None:
        """`keep` is given each block in turn, as `Parsed.encoded` packs it."""
        self._keep = keep
        self._observed = ObservedItems()
        self._parser = Parser(self._observed)
        self._ahead = OrderedCalls[_Attempt]()
        self._blocks = 0
        self._is_settled = False

    def add(self, block: Block) -> None:
        """Add a block. A `Parsed` one must follow the blocks that gave its schema."""
        if not self._blocks and not isinstance(block, Parsed) and len(block) > _FIRST_ITEMS:
            self.add(block[:_FIRST_ITEMS])
            block = block[_FIRST_ITEMS:]
        self._ahead.add(partial(self._attempt, block, self._parser))
        for attempt in self._ahead.due():
            self._take(attempt)
        if not self._is_settled:
            self.finish()

    def finish(self) -> ObservedItems:
        """Wait for the blocks that have been added, and return what they have shown."""
        for attempt in self._ahead.rest():
            self._take(attempt)
        return self._observed

    def close(self) -> None:
        self._ahead.close()

    def _attempt(self, block: Block, parser: Parser) -> _Attempt:
        parsed = block if isinstance(block, Parsed) else parser.parse(block)
        return _Attempt(block, parser, parsed, parsed.encoded() if self._keep else b"")

    def _take(self, attempt: _Attempt) -> None:
        if not attempt.parser.is_like(self._parser):
            attempt = self._attempt(attempt.block, self._parser)
        observed, parsed, batch = self._observed, attempt.parsed, attempt.parsed.batch
        observed.count += parsed.rows
        for name in () if batch is None else observed.attributes.keys() & batch.schema.names:
            raw.observe(batch[name], observed.attributes[name])  # type: ignore[index]
        observed.add(map(_decode, parsed.rest))
        self._blocks += 1
        # An attribute that was rare may have become common.
        if batch is None or (parsed.rest and self._blocks.bit_count() == 1):
            self._parser = Parser(observed)
        self._is_settled = attempt.parser.is_like(self._parser)
        if self._keep:
            self._keep(attempt.encoded)


def observe(
    blocks: Iterable[Block], keep: Callable[[bytes], object] | None = None
) -> ObservedItems:
    with closing(Observer(keep)) as observer:
        for block in blocks:
            observer.add(block)
        return observer.finish()
