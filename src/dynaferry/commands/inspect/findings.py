"""What `inspect` returns. Every library call imports this, so it imports nothing heavy."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Entity:
    """The items whose keys have one pattern, such as `USER#…` and `ORDER#…`."""

    partition_key: str
    sort_key: str | None
    items: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """An attribute, or a member of a map: how many items have it, and as which types."""

    path: tuple[str, ...]
    items: int
    types: dict[str, int]
    # It is a map whose members have too many names to list.
    members_omitted: bool = False


@dataclass(frozen=True, kw_only=True)
class SizeRange:
    """The items that are larger than those of the range before, and have `up_to` bytes at most."""

    up_to: int
    items: int


@dataclass(frozen=True, kw_only=True)
class LargeItem:
    """One of the largest items: its key in DynamoDB JSON, and its line if it is in a file."""

    bytes: int
    key: dict[str, Any]
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True, kw_only=True)
class HotKey:
    """A partition key with many items. The two bounds are equal if the count is exact."""

    key: str
    items_at_least: int
    items_at_most: int
    bytes_at_least: int


@dataclass(frozen=True, kw_only=True)
class IndexCoverage:
    """A secondary index, and how many items have all of its keys with the declared types."""

    name: str
    local: bool
    keys: tuple[str, ...]
    items: int
    # Items with one of its keys empty or of another type, which DynamoDB refuses to write.
    invalid: int


@dataclass(frozen=True)
class Trap:
    """Something that may surprise whoever moves the data. `kind` is for programs."""

    kind: str
    # The attribute, index or key that it is about.
    subject: str | None
    # How many items it is in, or for `long_numbers` how many numbers.
    count: int
    message: str


@dataclass(kw_only=True)
class Inspection:
    """What a source holds. Each count is of the `items` that were inspected, and is never scaled.

    Only if it is `complete` are those all of the source's.
    """

    source: str
    # How the sample was taken, in words. `None` if the source was read to its end.
    sample: str | None = None
    # The options that chose among the records.
    filters: list[str] = field(default_factory=list)
    # The source itself holds only some of a table's items, or only some of their attributes.
    partial: bool = False
    projected: bool = False
    # The records that were read, before any filter.
    read: int = 0
    items: int = 0
    bytes: int = 0
    # About how many records the whole source has, if a sample was read and that is known.
    estimated_total: int | None = None
    # The partition key and any sort key, by which entities and hot keys are told apart.
    key: tuple[str, ...] = ()
    # The TTL attribute, if TTL is known to be on.
    time_to_live: str | None = None

    entities: list[Entity] = field(default_factory=list)
    # Items that are in no entity: there were too many patterns, or they have no valid key.
    items_of_other_patterns: int = 0
    items_without_key: int = 0
    attributes: list[Attribute] = field(default_factory=list)
    # Values of top-level attributes that are not listed, because there were too many names.
    values_of_other_attributes: int = 0
    sizes: list[SizeRange] = field(default_factory=list)
    largest: list[LargeItem] = field(default_factory=list)
    hottest_keys: list[HotKey] = field(default_factory=list)
    # No partition key that is not listed has more items than this.
    other_keys_at_most: int = 0
    # `None` if the indexes are not known, or if the items lack attributes that decide it.
    indexes: list[IndexCoverage] | None = None
    traps: list[Trap] = field(default_factory=list)

    # Records that could not be read as items.
    rejected: int = 0
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    files_passed_over: int = 0
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether the counts are of all that the source holds."""
        return not (self.sample or self.filters or self.rejected or self.files_passed_over)

    @property
    def ok(self) -> bool:
        """Whether every record that was read is an item. Traps do not count."""
        return not self.rejected
