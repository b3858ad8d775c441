"""What the library calls return."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from dynaferry.model.values import Item


@dataclass(frozen=True, kw_only=True)
class Difference:
    """`expected` is the shaped source item and `actual` the target's, both in DynamoDB JSON.

    Once a comparison's first differences hold a megabyte, the rest come without them.
    """

    kind: Literal["different", "missing", "extra"]
    key: Item
    attributes: list[str] = field(default_factory=list)
    expected: Item | None = None
    actual: Item | None = None


@dataclass(kw_only=True)
class Comparison:
    """What `verify` found, in items."""

    same: int = 0
    different: int = 0
    missing: int = 0
    extra: int = 0
    # The differences that were mended, and how many of those by deleting the item.
    repaired: int = 0
    deleted: int = 0
    # The same two, as a dry run of a repair expects them.
    would_repair: int | None = None
    would_delete: int | None = None
    # Why the extra items stay, although their deletion was asked for.
    not_deleted: str | None = None
    # Differences that were left, because the item changed while it was being repaired.
    conflicts: int = 0
    # Source records that could not be compared, and source items that share a key in the target.
    rejected: int = 0
    collisions: int = 0
    # The same two for a target that is no table.
    target_rejected: int = 0
    target_collisions: int = 0
    # Items that only the target has, and that a one-way comparison passed over.
    ignored: int = 0
    # Items that were passed over because they are past the TTL of each table that has them.
    expired: int = 0
    files_passed_over: int = 0
    # Rows that are no records, such as titles, and columns that are no attributes.
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)
    # The paths in `--select`, `--drop` and `--mask` that no record had.
    unmatched: list[str] = field(default_factory=list)
    first_differences: list[Difference] = field(default_factory=list)
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    first_target_rejects: list[dict[str, Any]] = field(default_factory=list)
    rejects_file: str | None = None
    # In a job of many tables, the counts above are the totals of these.
    tables: list["TableResult[Comparison]"] = field(default_factory=list)
    # Those with no backup as old as `--at`, or that only the target has.
    tables_passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the two ends match now."""
        return (
            self.different + self.missing + self.extra == self.repaired
            and not self.rejected
            and not self.collisions
            and not self.target_rejected
            and not self.target_collisions
            and not self.unmatched
            and all(table.ok for table in self.tables)
        )


@dataclass(kw_only=True)
class Estimate:
    """What a dry run expects of the real one."""

    items: int
    from_sample: bool
    read_units: int
    write_units: int
    seconds: float | None
    dollars: float
    prices_of: str
    hottest_keys: list[tuple[str, int]]
    first_items: list[Item]
    advice: list[str]
    # For an edit in place or an undo: some items before and after. `None` is no item.
    first_changes: list[tuple[Item | None, Item | None]] = field(default_factory=list)


@dataclass(kw_only=True)
class Summary:
    """A job's totals, in source records: `read = written + deleted + skipped + rejected`."""

    read: int
    written: int
    deleted: int
    skipped: int
    rejected: int
    repeated_keys: int
    rejects_file: str | None
    seconds: float
    # The repeated keys come from a source with no order, so it is chance which item won.
    collided: bool = False
    files_passed_over: int = 0
    # Rows that are no records, such as titles, and columns that are no attributes.
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)
    # The paths in `--select`, `--drop` and `--mask` that no record had, so that what they were
    # meant for may be copied.
    unmatched: list[str] = field(default_factory=list)
    # How many items a resumed job had updated from records that then went or got another key, and
    # the file that lists them. A record with another key has updated two items.
    counted_twice: int = 0
    counted_twice_file: str | None = None
    # Set if this run wrote nothing, because its `job_id` had finished: when, in ISO 8601.
    finished_at: str | None = None
    # For a job that was resumed: how many seconds ago its first run began.
    age: float | None = None
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    # Rejects files that were changed or removed while the job was unfinished, so that it left them.
    earlier_rejects_files: list[str] = field(default_factory=list)
    formulas_guarded: int | None = None
    # Cells that were read without the `'` that guards a formula.
    guards_removed: int = 0
    athena_ddl: str | None = None
    # Columns of its Parquet that the last such file beside it lacks, or has with another type.
    differing_columns: list[str] = field(default_factory=list)
    # The job changed a table's own items, so its rejects are items that it left as they were.
    in_place: bool = False
    # The folder of the backup that it made, and those of the older ones that `--keep` removed.
    backup: str | None = None
    removed_backups: list[str] = field(default_factory=list)
    # Older ones that `--keep` left, because their table was replaced or lost most of its items.
    spared_backups: list[str] = field(default_factory=list)
    # Set if its items were masked, which its rejects are not.
    mask_key: Literal["given", "random"] | None = None
    comparison: Comparison | None = None
    estimate: Estimate | None = None
    # In a job of many tables, the counts above are the totals of these.
    tables: list["TableResult[Summary]"] = field(default_factory=list)
    # Those with no backup as old as `--at`, or that only the target has.
    tables_passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing was lost."""
        return (
            not self.rejected
            and not self.collided
            and not self.counted_twice
            and not self.unmatched
            and (self.comparison is None or self.comparison.ok)
            and all(table.ok for table in self.tables)
        )


Result = TypeVar("Result", Summary, Comparison)


@dataclass(kw_only=True)
class TableResult(Generic[Result]):
    """One table's part in a job of many."""

    name: str
    source: str
    target: str
    # `None` if it failed, for the reason in `error`, or if it was left out for its `problem`.
    result: Result | None = None
    error: str | None = None
    # If its source is a backup: the moment that it shows.
    as_of: str | None = None
    # Its source is missing, or is an older backup than it should be.
    problem: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.result is not None and self.result.ok and not self.problem


@dataclass(frozen=True, kw_only=True)
class ListedTable:
    """A table, as `ls` shows it. DynamoDB updates `items` and `bytes` about every six hours."""

    name: str
    # The others are `None` if it may not be described.
    error: str | None = None
    status: str | None = None
    # Each as NAME:TYPE.
    key: str | None = None
    sort_key: str | None = None
    indexes: list[str] | None = None
    items: int | None = None
    bytes: int | None = None
    billing: Literal["on-demand", "provisioned"] | None = None
    read_units: int | None = None
    write_units: int | None = None


@dataclass(frozen=True, kw_only=True)
class ListedBackup:
    """A backup or an export, as `ls` shows it. What its manifests do not say is `None`."""

    folder: str
    kind: Literal["backup", "export", "incremental export"] | None = None
    table: str | None = None
    table_arn: str | None = None
    # ISO 8601: the moment that it shows, and where an incremental export starts.
    time: str | None = None
    since: str | None = None
    items: int | None = None
    state: Literal["whole", "shaped", "partial", "unfinished", "damaged"]
    # Why it is not whole.
    reason: str | None = None

    @property
    def whole(self) -> bool:
        return self.state == "whole"


@dataclass(frozen=True, kw_only=True)
class ExportStatus:
    """One of DynamoDB's exports. Times are ISO 8601, and `since` is set for one of changes."""

    arn: str
    status: str
    # The export's own folder once it is complete, and its prefix before.
    location: str
    items: int | None
    since: str | None
    time: str | None


@dataclass(frozen=True, kw_only=True)
class ImportSummary:
    """The service's own counts."""

    arn: str
    status: str
    processed: int
    imported: int
    errors: int
    errors_at: str | None

    @property
    def ok(self) -> bool:
        return not self.errors and self.status == "COMPLETED" and self.processed > 0


@dataclass(frozen=True, kw_only=True)
class LateChange:
    """A change to the table that was left, which the other table does not have."""

    key: Item
    # INSERT, MODIFY or REMOVE.
    event: str
    # ISO 8601, to the second.
    time: str
    after_switch: bool


@dataclass(frozen=True)
class Cutover:
    """The end of a `sync`: whether it is safe to switch, and why. Or what an audit found."""

    safe: bool
    reason: str
    # If it is `short`, of only the keys that were left to check.
    comparison: Comparison | None = None
    short: bool = False
    kind: Literal["cutover", "rollback", "audit"] = "cutover"
    late: int = 0
    # The first 1,000.
    late_changes: list[LateChange] = field(default_factory=list)
    # After a rollback: how many items of its own the new table has got since the cut-over, which
    # were not carried back, and the keys of the first 1,000.
    left_behind: int = 0
    first_left_behind: list[Item] = field(default_factory=list)
