"""The batches that a source gives, with one class for each kind of record."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from dynaferry.model.rejects import History
from dynaferry.model.shaper import Cells, SqlRow

R = TypeVar("R")

# The old image of an item that is known to have been created.
NO_ITEM = b"{}"
# What readers aim for in one batch.
BATCH_RECORDS = 1000
BATCH_BYTES = 1 << 20

# A JSON value that says where a source goes on reading.
Position = Any


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A record that its reader could not parse. The rejects file gets its `form` and `content`."""

    reason: str
    form: str
    content: Any


@dataclass(slots=True)
class ChangeEvent:
    """One change to one item of the source, in encoded DynamoDB JSON. A delete has no `new`."""

    # This is `None` for a put that does not say which attributes are the key.
    keys: bytes | None
    new: bytes | None = None
    old: bytes | None = None
    # When it was made, in seconds since 1970, and its place in its shard, if those are known.
    time: float | None = None
    sequence: str | None = None
    # The item is known to have existed before.
    modifies: bool = False
    # The table's TTL deleted the item.
    expired: bool = False


class TextRows(Sequence[list[str]]):
    """Rows of text cells. They are stored by column, since they are split and encoded that way."""

    def __init__(self, columns: Sequence[list[str]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, at: int | slice) -> Any:
        cells: list[Any] = [column[at] for column in self.columns]
        return TextRows(cells) if isinstance(at, slice) else cells

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, zip(*self.columns, strict=True))

    def __reduce__(self) -> tuple[Callable[[Any], "TextRows"], tuple[Any]]:
        """Pickle each column as one text if no cell has a NUL, which is several times as fast."""
        joined = list(map("\0".join, self.columns))
        if all(text.count("\0") == len(self) - 1 for text in joined):
            return _rows_of_joined, (joined,)
        return TextRows, (self.columns,)


def _rows_of_joined(columns: list[str]) -> TextRows:
    return TextRows([text.split("\0") for text in columns])


class EncodedCells(Sequence[Cells]):
    """Records that are mostly encoded DynamoDB JSON, and are decoded only when they are read.

    An encoded record is on one line, holds only valid names and values, and leaves out the empty
    cells among `columns`.
    """

    def __init__(self, records: Sequence[bytes | Cells], columns: Sequence[str]) -> None:
        self.records = records
        self.columns = columns
        self._empty = dict.fromkeys(columns)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return EncodedCells(self.records[at], self.columns)
        return self._decoded(self.records[at])

    def __iter__(self) -> Iterator[Cells]:
        return map(self._decoded, self.records)

    def _decoded(self, record: bytes | Cells) -> Cells:
        return self._empty | json.loads(record.decode()) if isinstance(record, bytes) else record


@dataclass(frozen=True, kw_only=True)
class Omissions:
    """What a reader ignored in a file, apart from its records."""

    # How many rows were ignored although they hold something, such as a title.
    rows: int = 0
    columns: frozenset[str] = frozenset()
    # How many cells lost the `'` before a formula.
    guards: int = 0

    def __add__(self, other: "Omissions") -> "Omissions":
        return Omissions(
            rows=self.rows + other.rows,
            columns=self.columns | other.columns,
            guards=self.guards + other.guards,
        )


@dataclass(kw_only=True)
class BatchOf(Generic[R]):
    """Records of one kind, in source order, with the unreadable ones beside them.

    A record's index counts the unreadable records too.
    """

    records: Sequence[R]
    unreadable: dict[int, Unreadable] = field(default_factory=dict)
    # These are given for table-like input, whose key columns take the table's declared types.
    columns: tuple[str, ...] | None = None
    # For the rejects file: the file or table, and the line at each index.
    origin: str = ""
    lines: Sequence[int] = ()
    # What the file's Hive folders gave each record. Its rejects need that too.
    partition: Mapping[str, str] = field(default_factory=dict)
    # In a batch from a rejects file, what that says of the record at each index.
    histories: Sequence[History] = ()
    # Where the source goes on reading after these records.
    position: Position = None
    # How much of the source's `size` these records cover.
    progress: float = 0
    # The reader knows that no batch follows.
    last: bool = False
    # The reader has found that the source holds only some of a table's items.
    partial: bool = False
    # What was ignored since the previous batch. A slice keeps it only if it has the first record.
    omissions: Omissions | None = None

    @classmethod
    def of(cls, records: Sequence[R | Unreadable], **fields: Any) -> Self:
        """Make a batch from records, of which some may be `Unreadable`."""
        unreadable = {}
        readable: Sequence[Any] = records
        if Unreadable in map(type, records):
            unreadable = {i: one for i, one in enumerate(records) if type(one) is Unreadable}
            readable = [one for one in records if type(one) is not Unreadable]
        return cls(records=readable, unreadable=unreadable, **fields)

    @property
    def count(self) -> int:
        return len(self.records) + len(self.unreadable)

    @property
    def indexes(self) -> Sequence[int]:
        """The index of each of `records`."""
        if not self.unreadable:
            return range(len(self.records))
        return [index for index in range(self.count) if index not in self.unreadable]

    def in_order(self) -> list[R | Unreadable]:
        readable = iter(self.records)
        return [self.unreadable.get(index) or next(readable) for index in range(self.count)]

    def slice(self, start: int, stop: int | None = None) -> Self:
        """Return the part of the batch from one index up to another."""
        end = self.count if stop is None else stop
        indexes = self.indexes
        return replace(
            self,
            records=self.records[bisect_left(indexes, start) : bisect_left(indexes, end)],
            unreadable={i - start: one for i, one in self.unreadable.items() if start <= i < end},
            lines=self.lines[start:end],
            histories=self.histories[start:end],
            omissions=None if start else self.omissions,
        )

    def cells(self) -> Iterator[Cells]:
        """Yield the decoded items or rows that the records hold."""
        raise NotImplementedError

    def names(self) -> list[str]:
        """List the batch's columns, or else the attributes of its items."""
        return list(self._attributes if self.columns is None else self.columns)

    @cached_property
    def _attributes(self) -> dict[str, None]:
        """The items' attribute names. They are cached because many checks ask for them."""
        return {name: None for cells in self.cells() for name in cells}

    def original(self, record: R, index: int) -> tuple[str, Any]:
        """Return the record's form, and its content or JSON text, for the rejects file."""
        raise NotImplementedError


@dataclass(kw_only=True)
class TextColumns(BatchOf[list[str]]):
    """Rows of text under a header, as in CSV. An empty text is an empty cell."""

    records: TextRows
    columns: tuple[str, ...]

    @classmethod
    def of(cls, records: Sequence[list[str] | Unreadable], **fields: Any) -> Self:
        if isinstance(records, TextRows):
            return cls(records=records, **fields)
        batch = super().of(records, **fields)
        batch.records = TextRows(list(map(list, zip(*batch.records, strict=True))))
        return batch

    def cells(self) -> Iterator[Cells]:
        return (row_cells(self.columns, row) for row in self.records)

    def original(self, record: list[str], index: int) -> tuple[str, Any]:
        return "row", dict(zip(self.columns, record, strict=True))


@dataclass(kw_only=True)
class RawItems(BatchOf[bytes]):
    """Encoded items that DynamoDB produced, each on one line. Their values need no check."""

    def cells(self) -> Iterator[Cells]:
        return map(json.loads, self.records)

    def original(self, record: bytes, index: int) -> tuple[str, Any]:
        return "dynamodb-json", record


@dataclass(kw_only=True)
class Items(BatchOf[Cells]):
    """Decoded items in DynamoDB JSON. In a batch with columns, `None` is an empty cell."""

    # The reader made these values itself, or has checked them, so that DynamoDB takes each.
    checked: bool = False
    # For plain JSON, the text at each index as it was written.
    texts: Sequence[bytes] = ()

    def slice(self, start: int, stop: int | None = None) -> Self:
        return replace(super().slice(start, stop), texts=self.texts[start:stop])

    def cells(self) -> Iterator[Cells]:
        return iter(self.records)

    def original(self, record: Cells, index: int) -> tuple[str, Any]:
        if self.texts:
            return "json", self.texts[index]
        if isinstance(record, SqlRow):
            return "sql-row", record
        return ("dynamodb-json" if self.columns is None else "typed-row"), record


@dataclass(kw_only=True)
class ChangeEvents(BatchOf[ChangeEvent]):
    """Puts and deletes, as in a stream or an incremental export."""

    # DynamoDB produced the images, so their values need no check.
    from_stream: bool = False

    def cells(self) -> Iterator[Cells]:
        return (json.loads(event.new) for event in self.records if event.new)

    def names(self) -> list[str]:
        keys = (name for event in self.records if event.keys for name in json.loads(event.keys))
        return list(dict.fromkeys([*keys, *super().names()]))

    def original(self, record: ChangeEvent, index: int) -> tuple[str, Any]:
        if record.keys is None or (
            self.from_stream and record.new and record.old in (None, NO_ITEM)
        ):
            return "dynamodb-json", record.new
        images = {b"Keys": record.keys, b"NewImage": record.new, b"OldImage": record.old}
        members = [b'"%b":%b' % (name, image) for name, image in images.items() if image]
        return "dynamodb-json", b"{%b}" % b",".join(members)


Batch = TextColumns | RawItems | Items | ChangeEvents


@dataclass(kw_only=True)
class Unparsed(BatchOf[bytes]):
    """The text of each record, which any process can parse. Only `read_unparsed` gives these."""

    parse: Callable[[Sequence[bytes]], Batch]

    def parsed(self) -> Batch:
        batch = self.parse(self.records)
        for name in ("origin", "lines", "position", "progress", "last", "partial", "omissions"):
            setattr(batch, name, getattr(self, name))
        return batch


def row_cells(columns: tuple[str, ...], row: Sequence[str]) -> Cells:
    return {name: {"S": cell} if cell else None for name, cell in zip(columns, row, strict=True)}
