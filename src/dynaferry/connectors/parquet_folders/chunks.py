"""Dividing a job's items into chunks, each of which becomes one file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import msgspec

from dynaferry.base.durable_files import open_private
from dynaferry.base.errors import ChangedError
from dynaferry.connectors.files.hive import MISSING
from dynaferry.connectors.files.spool import frame_of
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value

MOST_PARTITIONS = 10_000
# A file system takes 255 bytes for a name.
_LONGEST_FOLDER = 240
_BUFFER_BYTES = 16 << 20

_encode = msgspec.json.Encoder().encode

# These are the encoded values of the attributes to partition by. A missing one is empty.
_Values = tuple[bytes, ...]


@dataclass(frozen=True)
class Partition:
    """A path of Hive folders, and the attributes that it stands for."""

    path: str
    constants: Item


@dataclass
class Chunk:
    """Items of one partition, in a spool of their own."""

    partition: Partition
    spool: Path
    size: int = 0


class Partitioner:
    """Finds each item's partition. `names` are the folders' names for the `attributes`."""

    def __init__(self, attributes: Sequence[str], names: Sequence[str]) -> None:
        self._attributes, self.names = attributes, names
        self._partitions: dict[_Values, Partition] = {}

    def check(self, items: list[bytes]) -> None:
        """Raise if the items bring the number of partitions over the limit."""
        for values in self._grouped(items) if self._attributes else ():
            self._partition(values)

    def divided(self, items: list[bytes]) -> Iterator[tuple[Partition, list[bytes]]]:
        """Yield the items of each partition, without the attributes that its folders stand for."""
        if not self._attributes:
            yield self._partition(()), items
            return
        for values, rest in self._grouped(items).items():
            yield self._partition(values), list(map(_encode, rest))

    def _grouped(self, items: list[bytes]) -> dict[_Values, list[dict[str, msgspec.Raw]]]:
        groups = defaultdict(list)
        for item in map(raw_attributes, items):
            groups[tuple([bytes(item.pop(name, b"")) for name in self._attributes])].append(item)
        return groups

    def _partition(self, values: _Values) -> Partition:
        if values not in self._partitions:
            folders, constants = [], Item()
            for attribute, name, encoded in zip(self._attributes, self.names, values, strict=True):
                value = msgspec.json.decode(encoded) if encoded else {}
                folder = f"{_escaped(name)}={_escaped(_text(value)) or MISSING}"
                if len(folder.encode()) > _LONGEST_FOLDER:
                    folder = f"{_escaped(name)}={MISSING}"
                folders.append(f"{folder}/")
                constants |= {attribute: value} if value else {}
            if len(self._partitions) >= MOST_PARTITIONS:
                raise ChangedError(
                    f"--partition-by gives over {MOST_PARTITIONS:,} folders, which is the limit. "
                    "Choose attributes with fewer values, or make one in a --transform."
                )
            self._partitions[values] = Partition("".join(folders), constants)
        return self._partitions[values]


def _escaped(text: str) -> str:
    """Escape text for a folder's name.

    Letters of any script stay, as in Hive, because 27 escaped ones could fill a folder's name.
    """
    return "".join(letter if letter.isalnum() else quote(letter, safe="") for letter in text)


def _text(value: Value) -> str:
    """Return a value as text for a folder's name. It is empty if the value cannot name a folder."""
    if "BOOL" in value:
        return "true" if value["BOOL"] else "false"
    return canonical(value["N"]) if "N" in value else str(value.get("S", ""))


def into_chunks(
    blocks: Iterator[list[bytes]], partitioner: Partitioner, folder: Path, most_bytes: int
) -> list[Chunk]:
    chunks: list[Chunk] = []
    filling: dict[int, Chunk] = {}
    waiting: dict[Path, list[bytes]] = defaultdict(list)

    def flush() -> None:
        for path, items in waiting.items():
            with open_private(path, "ab") as file:
                file.write(frame_of(items))
        waiting.clear()

    buffered = 0
    for block in blocks:
        for partition, items in partitioner.divided(block):
            chunk = filling.get(id(partition))
            if chunk is None or chunk.size >= most_bytes:
                chunk = filling[id(partition)] = Chunk(partition, folder / str(len(chunks)))
                chunks.append(chunk)
            size = sum(map(len, items))
            waiting[chunk.spool] += items
            chunk.size, buffered = chunk.size + size, buffered + size
        if buffered > _BUFFER_BYTES:
            flush()
            buffered = 0
    flush()
    return chunks
