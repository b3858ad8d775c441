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
from dynaferry.model.batches import Batch, Items, Position
from dynaferry.model.column_uses import ColumnUses
from dynaferry.model.keys import KeySchema
from dynaferry.model.watermarks import Increment
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)


@dataclass(frozen=True, kw_only=True)
class SourceRequest:
    """All that it takes to open a source, in this process or on a worker."""

    address: Address
    format: Format = field(default_factory=Format)
    read: Read = field(default_factory=Read)
    # Columns that the job needs, in lower case, which show where a header is.
    expected: frozenset[str] = frozenset()
    uses: ColumnUses = field(default_factory=ColumnUses)
    # The source may leave out records that do not match this.
    where: str | None = None
    # It will be read more than once, so a pipe must be kept.
    twice: bool = False
    # Give the items that remain after all changes, and no deletes.
    final_state: bool = False
    # An empty file is no fault, as it is compared and not loaded.
    may_be_empty: bool = False
    # Check it and take a sample. A worker skips that, because the coordinator has done it.
    inspect: bool = True
    workers: int = 1
    # Its items are to be edited, so few should wait between their read and their write.
    short_pages: bool = False
    # Set if the job is to read only what is new.
    increment: Increment | None = None


@dataclass(frozen=True)
class Content:
    """Digests of what a source's files hold, wherever they lie."""

    whole: str
    # One for each file. A source that has one of another's has some of the same records.
    parts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """What is known of a source once it is open. It does not change afterwards."""

    name: str
    # JSON values: where it is, which of its records are read, and what a resume needs unchanged.
    location: Any = None
    identity: Any = None
    fingerprint: Any = None
    # A JSON value that a resume needs unchanged too, and that stored jobs may not have recorded.
    pin: Any = None
    # Set if it is files. It blocks, and its argument says whether to download those in S3.
    content: Callable[[bool], Content] | None = None
    # Why it cannot be read again in the same way, if it cannot.
    unresumable: str | None = None
    # It is a pipe or an object in memory, so no later run can be known to have the same records.
    transient: bool = False
    # Opens the very same records in another process. Set if workers may read parts of it.
    reopen: SourceRequest | None = None
    # The names of the options that it honours. Others that are about a source are refused.
    options: frozenset[str] = frozenset()

    # A stage begins when the one before it is all acknowledged. Its parts may go in any order.
    stages: list[list[str]] = field(default_factory=lambda: [["all"]])
    parts_at_once: int = 1
    # Ordered input is one part, in which a later record for a key wins. Otherwise each key appears
    # once in a stage.
    ordered: bool = True
    # Only some of a table's items: a filter, an index, one data file, or changes alone.
    partial: bool = False
    # Its items lack attributes that the table's have, as those of an index that projects some.
    projected: bool = False
    # Its items hold only part of some map, as after a nested `--select` or `--drop`.
    cut_maps: bool = False
    # If it is a backup or an export: the options that changed its items, and the moment it shows.
    shaped: tuple[str, ...] = ()
    as_of: datetime | None = None
    # Files under its folder or glob that are not read.
    files_passed_over: int = 0
    # Some of those could hold records of it.
    may_miss_records: bool = False
    # The stages that hold deletes as well as puts.
    change_stages: frozenset[int] = frozenset()

    # The first records of each file.
    samples: list[Batch] = field(default_factory=list)
    # The samples hold every record.
    fully_sampled: bool = False
    # Later records that each show a path, or a type at a path, that no record before them has.
    witnesses: list[Batch] = field(default_factory=list)
    # Every record has been looked at for witnesses.
    surveyed: bool = False
    # A check that lacks a witness can have the source read on, by raising `UnprovenError`.
    may_read_on: bool = False
    # In the units of `Batch.progress`.
    size: float | None = None
    estimated_items: float | None = None
    # A rejects file is loaded with its job's options, which may name columns that it lacks.
    of_rejects: bool = False
    # The shape may name columns that are not there.
    lenient: bool = False
    # Set if it is one of a job's many sources: the paths of the shape that any of them has.
    paths_elsewhere: frozenset[str] | None = None

    # Known if the items come from a table.
    keys: KeySchema | None = None
    definition: Definition | None = None
    table_arn: str | None = None
    # If it is a backup or an export: digests of where its items came from, and of the options.
    origin: str | None = None
    made_with: str | None = None
    # Set if it is a table that may change while it is read, with the index that is read, if any.
    table: Table | None = None
    index: str | None = None

    @property
    def evidence(self) -> list[Batch]:
        """The records that the checks before a job have to go by."""
        return [*self.samples, *self.witnesses]

    @property
    def fully_known(self) -> bool:
        """Whether a path that the `evidence` lacks is in no record."""
        return self.fully_sampled or self.surveyed


class Source(Protocol):
    """Where records come from. `tests/contracts` holds every source to this."""

    info: SourceInfo

    @property
    def limiter(self) -> RateLimiter | None:
        """Paces its reads, if they use a table's capacity."""

    def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        """The part's records after a position, or from the start for `None`.

        Reading after any position that it gave yields exactly the rest, in any process.
        """

    async def confirm(self) -> None:
        """Raises `ChangedError` unless what was read is still the source that `info` describes."""


@runtime_checkable
class Opener(Protocol):
    """A source that opens itself, such as the `in:` of an Embulk job."""

    def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AbstractAsyncContextManager[Source]:
        """The source, for as long as the block lasts."""


class BlockingSource:
    """The base of a source of one part that is read by blocking code.

    The reading that gave the sample goes on, so a pipe loses nothing.
    """

    info: SourceInfo
    limiter: RateLimiter | None = None
    _opened: Threaded[Batch] | None = None

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        """As `Source.read`, on a thread of its own. From the start, it gives a batch at least."""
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
    """The batches without their first `skip` records, each with the count up to its end."""
    seen = 0
    for batch in batches:
        start, seen = max(0, skip - seen), seen + batch.count
        if not start or start < batch.count:
            yield (batch.slice(start) if start else batch), seen
