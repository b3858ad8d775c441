"""What a sink takes and what it answers: batches of writes, their outcomes, and the counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Self, TypeVar

from dynaferry.model.batches import Batch, Omissions, Position
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key
from dynaferry.model.rejects import Reject, Replaced

T = TypeVar("T")


class Operation(Enum):
    """What a write does to its key. The job's mode decides what a put does to an existing item."""

    PUT = "put"
    DELETE = "delete"


@dataclass(slots=True, kw_only=True)
class Counts:
    """Counts of source records, in which `read = written + deleted + skipped + rejected`."""

    read: int = 0
    written: int = 0
    deleted: int = 0
    skipped: int = 0
    rejected: int = 0

    def add(self, other: Self) -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass(slots=True)
class Outcome:
    """What became of a batch's writes, by their indexes. Any write that is not named was stored."""

    # The target will never take these writes, each for the reason given.
    refused: dict[int, str] = field(default_factory=dict)
    condition_failed: set[int] = field(default_factory=set)
    # These rows of the job's update journal are removed when this batch's position is saved.
    journal_rows: list[int] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class WriteBatch:
    """The writes that a batch of records gives, in input order.

    Each list has an entry per write.
    """

    batch: Batch
    operations: list[Operation]
    # These are keys of the target, or empty tuples if the target is not a table.
    keys: list[Key]
    # Each is encoded DynamoDB JSON: the item to put, or the key of the item to delete.
    items: list[bytes]
    # Each is the index of the record that the write came from.
    owners: Sequence[int]
    # Each says what the write does to the target's item, if that item has been read.
    changes: list[Change | None] | None = None
    # In a comparison, these are the digests of all the writes, in a frame for each share of the
    # keys.
    digests: dict[int, bytes] | None = None
    # These records are bad and gave no write. Each index has its reason.
    rejected: dict[int, str] = field(default_factory=dict)
    # These records, by index, are fixed rejects whose key a later record may have written. A table
    # rejects such a record, for the reason given, rather than change an existing item.
    maybe_replaced: dict[int, str] = field(default_factory=dict)
    # At least one record of the batch has each of these `--drop` paths.
    dropped: frozenset[str] = frozenset()
    # The batch's records have these entries of an `IN @FILE`.
    entries_found: set[int] = field(default_factory=set)
    # This names the part that the batch came from, if its items probably share a partition.
    partition: str | None = None
    # The source's batch gave too many writes to hold at once, and more of it is still to come.
    unfinished: bool = False

    @property
    def shaped(self) -> int:
        """How many records gave a write."""
        return len(self.owners) if isinstance(self.owners, range) else len(set(self.owners))

    def only(self, indexes: Sequence[int]) -> Self:
        """Return a copy that has only the writes at these indexes."""

        def picked(values: Sequence[T]) -> list[T]:
            return [values[index] for index in indexes]

        return replace(
            self,
            operations=picked(self.operations),
            keys=picked(self.keys),
            items=picked(self.items),
            owners=picked(self.owners),
            changes=self.changes and picked(self.changes),
        )

    def rejects(self, outcome: Outcome) -> dict[int, str]:
        """Return the reason for each rejected record, by the record's index."""
        rejects = dict(self.rejected)
        for index, reason in outcome.refused.items():
            rejects.setdefault(self.owners[index], reason)
        return rejects

    def counts(self, outcome: Outcome) -> Counts:
        read = self.batch.count
        plain = not (self.rejected or outcome.refused or outcome.condition_failed)
        if plain and Operation.DELETE not in self.operations:
            return Counts(read=read, written=self.shaped, skipped=read - self.shaped)
        fates: dict[int, str] = {}
        for index, (owner, operation) in enumerate(zip(self.owners, self.operations, strict=True)):
            if index not in outcome.condition_failed and fates.get(owner) != "written":
                fates[owner] = "deleted" if operation is Operation.DELETE else "written"
        fates |= dict.fromkeys(self.rejects(outcome), "rejected")
        return Counts(read=read, skipped=read - len(fates), **Counter(fates.values()))


@dataclass(slots=True, kw_only=True)
class Ack:
    """Says that a part is safely in the target up to a position, or to its end if `finished`."""

    part: str
    position: Position = None
    finished: bool = False
    counts: Counts = field(default_factory=Counts)
    # This counts the records that came through shaping, which is what `--limit` limits.
    shaped: int = 0
    dropped: frozenset[str] = frozenset()
    entries_found: set[int] = field(default_factory=set)
    partial: bool = False
    omissions: Omissions | None = None
    progress: float = 0
    rejects: list[Reject] = field(default_factory=list)
    # These are digests of the written keys, grouped by what the write replaces of an earlier
    # reject.
    replacing: dict[Replaced, bytes] = field(default_factory=dict)
    key_digests: bytes = b""
    journal_rows: list[int] = field(default_factory=list)
