"""The contract of every source, and the request from which one is opened."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from dynaferry.aws.definitions import Definition
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import Threaded
from dynaferry.base.options import Format, Read
from dynaferry.base.reporting import Reporter
from dynaferry.model.batches import Batch, Items, Position, Unparsed
from dynaferry.model.column_uses import ColumnUses
from dynaferry.model.conditions import Condition
from dynaferry.model.keys import KeySchema
from dynaferry.model.watermarks import Increment
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)


@dataclass(frozen=True)
class AppliedExports:
    """The table whose exports a target has, and the end of the last. Both may be unknown."""

    table_id: str | None = None
    until: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class SourceRequest:
    """All that it takes to open a source, in this process or on a worker."""

    address: Address
    format: Format = field(default_factory=Format)
    read: Read = field(default_factory=Read)
    # The job needs these columns, in lower case. They show which row is the header.
    expected: frozenset[str] = frozenset()
    uses: ColumnUses = field(default_factory=ColumnUses)
    # The source may leave out records that do not match this.
    where: Condition | None = None
    # The source will be read more than once, so a pipe must be kept.
    twice: bool = False
    # The source gives only the items that remain after all changes, and no deletes.
    final_state: bool = False
    # An empty file is not an error, because it is compared and not loaded.
    may_be_empty: bool = False
    # The source is checked and sampled. A worker skips that, because the coordinator has done it.
    inspect: bool = True
    workers: int = 1
    # The items will be edited, so they must be whole and current even if an index finds them, and
    # few should wait between their read and their write.
    for_editing: bool = False
    # The items go to a table, each of whose partitions takes only so many writes a second.
    fills_table: bool = False
    # This is set if the job is to read only what is new.
    increment: Increment | None = None
    # This is the `SourceIdentity.view` of an earlier run, which is to be read again.
    view: Any = None
    # This is set if the target remembers which exports it has, so that only later ones are read.
    applied: AppliedExports | None = None


@dataclass(frozen=True)
class Content:
    """Digests of what a source's files hold, which do not depend on where the files are."""

    whole: str
    # There is a digest for each file. Two sources that share one have some of the same records.
    parts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SourceIdentity:
    """What a later run knows the source by, and whether it can continue from this one."""

    # These are JSON values: where it is, which records are read, and what a resume needs unchanged.
    location: Any = None
    records: Any = None
    fingerprint: Any = None
    # A resume needs this JSON value unchanged too, but stored jobs may not have recorded it.
    pin: Any = None
    # If the source keeps growing, this JSON value says which state of it is read.
    view: Any = None
    # This is set for files. It blocks, and its argument says whether to download those in S3.
    content: Callable[[bool], Content] | None = None
    # This says why the source cannot be read again in the same way, if it cannot.
    unresumable: str | None = None
    # The source is a pipe or an object in memory, so a later run may not get the same records.
    transient: bool = False


@dataclass(frozen=True, kw_only=True)
class Parts:
    """How the source is divided for reading."""

    # A stage begins when the one before it is all acknowledged. Its parts may go in any order.
    stages: list[list[str]] = field(default_factory=lambda: [["all"]])
    at_once: int = 1
    # This many more are read once the sink is held up, as they may go to other partitions.
    spare: int = 0
    # Ordered input is one part, in which a later record for a key wins. Otherwise each key appears
    # once in a stage.
    ordered: bool = True
    # These stages hold deletes as well as puts.
    change_stages: frozenset[int] = frozenset()
    # This opens the very same records in another process. It is set if workers may read parts.
    reopen: SourceRequest | None = None


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How the source falls short of holding all of a table's items as they are."""

    # The source has only some of the items, as with a filter, an index, one data file, or changes
    # alone.
    partial: bool = False
    # Its items lack attributes that the table's have, as those of an index that projects some.
    projected: bool = False
    # Its items hold only part of some map, as after a nested `--select` or `--drop`.
    cut_maps: bool = False
    # If it is a backup, these options changed its items.
    shaped: tuple[str, ...] = ()
    # This many files under its folder or glob are not read, and some of those may hold records.
    files_ignored: int = 0
    may_miss_records: bool = False


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The records that a job's checks can look at before it starts, and how much those prove."""

    # These are the first records of each file.
    samples: list[Batch] = field(default_factory=list)
    # The samples hold every record.
    fully_sampled: bool = False
    # Each of these later records shows a path, or a type at a path, that none before it has.
    witnesses: list[Batch] = field(default_factory=list)
    # Every record has been looked at for witnesses.
    surveyed: bool = False
    # A check that lacks a witness can have more read, by raising `NeedsMoreRecordsError`.
    may_read_on: bool = False
    # The shape may name columns that are not there.
    lenient: bool = False
    # In a job with many sources, at least one of them has each of these paths of the shape.
    paths_elsewhere: frozenset[str] | None = None

    @property
    def batches(self) -> list[Batch]:
        return [*self.samples, *self.witnesses]

    @property
    def fully_known(self) -> bool:
        """Whether a path that the `batches` lack is in no record."""
        return self.fully_sampled or self.surveyed


@dataclass(frozen=True, kw_only=True)
class ExportStages:
    """Whole exports that DynamoDB has made, of which each is a stage of the source."""

    table_id: str
    ends: list[datetime]
    # This is where the first begins, if it is incremental.
    begins: datetime | None
    # They go on from the request's `applied`. If no export is newer, there is one empty stage.
    continues: bool
    # This is a digest of the first export's files.
    first: str
    # An export names its table's key only in its changes, and not which part is the sort key.
    keys: KeySchema | None = None
    has_old_images: bool = True


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The table that the items came from, as far as that is known."""

    definition: Definition | None = None
    table_arn: str | None = None
    # A backup or an export shows this moment.
    as_of: datetime | None = None
    # For a backup, these are digests of where its items came from, and of its job's options.
    source: str | None = None
    made_with: str | None = None
    # This is set only if the request has `applied`.
    exports: ExportStages | None = None


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """What is known of a source once it is open. Only its `evidence` grows afterwards."""

    name: str
    # It honours the options with these names. Others that are about a source are refused.
    options: frozenset[str] = frozenset()
    identity: SourceIdentity = SourceIdentity()
    parts: Parts = Parts()
    coverage: Coverage = Coverage()
    evidence: Evidence = Evidence()
    origin: Origin = Origin()
    # This is in the units of `Batch.progress`.
    size: float | None = None
    estimated_items: float | None = None
    # A rejects file is loaded with its job's options, which may name columns that it lacks.
    of_rejects: bool = False
    # These are known if the items come from a table.
    keys: KeySchema | None = None
    # These are set if it is a table that may change while it is read.
    table: Table | None = None
    index: str | None = None
    # The table is scanned, although this index could be queried for the job's condition.
    better_index: str | None = None


class Source(Protocol):
    """Where records come from. `tests/contracts` checks every source against this contract."""

    info: SourceInfo

    @property
    def limiter(self) -> RateLimiter | None:
        """The limiter that paces the reads, if they use a table's capacity."""

    def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        """Yield the part's records after a position, or from the start for `None`.

        Reading after any position that the source gave yields exactly the rest, in any process.
        """

    async def confirm(self) -> None:
        """Raises `ChangedError` unless what was read is still the source that `info` describes."""


@runtime_checkable
class DefersParsing(Protocol):
    """A source that can leave the parsing of its records to workers."""

    def read_unparsed(self, part: str, after: Position) -> AsyncGenerator[Batch | Unparsed, None]:
        """Yield what `Source.read` does, but with any of the batches still to be parsed."""


@runtime_checkable
class Opener(Protocol):
    """A source that opens itself, such as the `in:` of an Embulk job."""

    def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AbstractAsyncContextManager[Source]:
        """Open the source for as long as the block lasts."""


class BlockingSource:
    """The base of a source of one part that is read by blocking code.

    The first read continues from the batch that was sampled, so a pipe loses nothing.
    """

    info: SourceInfo
    limiter: RateLimiter | None = None
    _opened: Threaded[Batch] | None = None

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        """Yield the batches for `Source.read`, on a thread of their own.

        A read from the start yields at least one batch.
        """
        raise NotImplementedError

    async def first_batch(self) -> Batch:
        self._opened = Threaded(self.batches(None))
        return await self._opened.peek() or Items(records=[])

    def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        if after is not None:
            self.close()
        opened, self._opened = self._opened, None
        return (opened or Threaded(self.batches(after))).values()

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None


def skipping(batches: Iterator[Batch], skip: int) -> Iterator[tuple[Batch, int]]:
    """Skip the first `skip` records, and yield each batch with the count of records to its end."""
    seen = 0
    for batch in batches:
        start, seen = max(0, skip - seen), seen + batch.count
        if not start or start < batch.count:
            yield (batch.slice(start) if start else batch), seen
