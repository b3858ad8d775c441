"""The result of `inspect`. Every library call imports this, so it imports nothing heavy."""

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
    # This is set for a map whose members have too many names to list.
    members_omitted: bool = False


@dataclass(frozen=True, kw_only=True)
class SizeRange:
    """A bar of the size histogram: the items above the previous range, up to `up_to` bytes."""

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
    # This counts the items in which an index key is empty or of another type. DynamoDB refuses to
    # write those.
    invalid: int


@dataclass(frozen=True)
class DataWarning:
    """A warning about something that may surprise whoever moves the data.

    `kind` is a fixed name for programs to test, and `message` is for people.
    """

    kind: str
    # This is the attribute, index or key that the warning is about.
    subject: str | None
    # This counts the affected items, or for `long_numbers`, the affected numbers.
    count: int
    message: str


@dataclass(kw_only=True)
class Inspection:
    """The result of `inspect`: the key patterns, attributes, sizes and warnings of a source.

    Each count covers the `items` that were inspected, and is never scaled up. The counts cover the
    whole source only if the result is `complete`. The warnings are in `traps`.
    """

    source: str
    # This says in words how the sample was taken. It is `None` if the whole source was read.
    sample: str | None = None
    # These are the options that filtered the records.
    filters: list[str] = field(default_factory=list)
    # The source itself holds only some of a table's items, or only some of their attributes.
    partial: bool = False
    projected: bool = False
    # This counts the records that were read, before any filter.
    read: int = 0
    items: int = 0
    bytes: int = 0
    # This estimates the records in the whole source, if a sample was read and an estimate exists.
    estimated_total: int | None = None
    # These are the partition key and any sort key, by which entities and hot keys are told apart.
    key: tuple[str, ...] = ()
    # This is the TTL attribute, if TTL is known to be on.
    time_to_live: str | None = None

    entities: list[Entity] = field(default_factory=list)
    # Each is the NAME=CONDITION of an `--entity`, which gives an entity a table of its own in a
    # database. They must be given in this order.
    entity_options: list[str] = field(default_factory=list)
    # These count the items that are in no entity, because there were too many patterns or because
    # they have no valid key.
    items_of_other_patterns: int = 0
    items_without_key: int = 0
    attributes: list[Attribute] = field(default_factory=list)
    # This counts the values of top-level attributes that were too many to list.
    values_of_other_attributes: int = 0
    sizes: list[SizeRange] = field(default_factory=list)
    largest: list[LargeItem] = field(default_factory=list)
    hottest_keys: list[HotKey] = field(default_factory=list)
    # No partition key that is not listed has more items than this.
    other_keys_at_most: int = 0
    # This is `None` if the indexes are not known, or if the items may lack their keys.
    indexes: list[IndexCoverage] | None = None
    traps: list[DataWarning] = field(default_factory=list)

    # This counts the records that could not be read as items.
    rejected: int = 0
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    files_passed_over: int = 0
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether the counts cover everything that the source holds."""
        return not (self.sample or self.filters or self.rejected or self.files_passed_over)

    @property
    def ok(self) -> bool:
        """Whether every record that was read is a valid item. Warnings do not affect this."""
        return not self.rejected
