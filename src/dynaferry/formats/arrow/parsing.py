"""Parsing each block of items only once, since parsing is most of what their conversion costs."""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import msgspec

from dynaferry.aws.storage.compression import zstd
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow import raw
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.model.codec.attributes import raw_attributes

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa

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


class Observer:
    """Observes block after block, and parses each by what those before it have shown."""

    def __init__(self) -> None:
        self.observed = ObservedItems()
        self._parser = Parser(self.observed)
        self._blocks = 0

    def take(self, block: Block) -> Parsed:
        """Observe and parse a block. A `Parsed` one must follow the blocks that gave its schema."""
        parsed = block if isinstance(block, Parsed) else self._parser.parse(block)
        observed, batch = self.observed, parsed.batch
        observed.count += parsed.rows
        for name in () if batch is None else observed.attributes.keys() & batch.schema.names:
            raw.observe(batch[name], observed.attributes[name])  # type: ignore[index]
        observed.add(map(_decode, parsed.rest))
        self._blocks += 1
        # An attribute that was rare may have become common.
        if batch is None or (parsed.rest and self._blocks.bit_count() == 1):
            self._parser = Parser(observed)
        return parsed


def observe(blocks: Iterator[Block]) -> ObservedItems:
    observer = Observer()
    for block in blocks:
        observer.take(block)
    return observer.observed
