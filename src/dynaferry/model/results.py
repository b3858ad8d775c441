"""What the library calls return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from dynaferry.model.values import Item


@dataclass(frozen=True, kw_only=True)
class Difference:
    """An item that differs between the source and the target.

    `expected` is the shaped source item and `actual` is the target's, both in DynamoDB JSON. Once a
    comparison's first differences hold a megabyte, the rest come without those two.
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
    # These count the differences that were fixed, and those of them that were fixed by a delete.
    repaired: int = 0
    deleted: int = 0
    # A dry run of a repair gives these in place of `repaired` and `deleted`.
    would_repair: int | None = None
    would_delete: int | None = None
    # This says why the extra items were kept, although the user asked to delete them.
    not_deleted: str | None = None
    # These differences were not fixed, because the item changed while it was being repaired.
    conflicts: int = 0
    # These count source records that could not be compared, and source items that share a key in
    # the target.
    rejected: int = 0
    collisions: int = 0
    # These count the same two things in a target that is not a table.
    target_rejected: int = 0
    target_collisions: int = 0
    # A one-way comparison ignored these items, which only the target has.
    ignored: int = 0
    # These items were ignored because they are past the TTL of each table that has them.
    expired: int = 0
    # After a delete, `same` counts the keys that are gone, and `extra` those that are still there.
    of_deleted_keys: bool = False
    files_passed_over: int = 0
    # These rows are not records (titles, for example), and these columns are not attributes.
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)
    # No record had these paths of `--select`, `--drop` and `--mask`.
    unmatched: list[str] = field(default_factory=list)
    # These are as in `Summary`.
    values_not_found: int = 0
    first_values_not_found: list[list[str]] = field(default_factory=list)
    _values_found: bytes = field(default=b"", repr=False, compare=False)
    first_differences: list[Difference] = field(default_factory=list)
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    first_target_rejects: list[dict[str, Any]] = field(default_factory=list)
    rejects_file: str | None = None
    # In a multi-table job, the counts above are the totals of these.
    tables: list["TableResult[Comparison]"] = field(default_factory=list)
    # These tables have no backup as old as `--at`, or exist only in the target.
    tables_passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the source and the target match now."""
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
    # An edit in place or an undo shows some items before and after. `None` means no item.
    first_changes: list[tuple[Item | None, Item | None]] = field(default_factory=list)
    key_names: list[str] = field(default_factory=list)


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
    # These rows are not records (titles, for example), and these columns are not attributes.
    rows_passed_over: int = 0
    columns_passed_over: list[str] = field(default_factory=list)
    # No record had these paths of `--select`, `--drop` and `--mask`, so the attributes that they
    # were meant for may have been copied.
    unmatched: list[str] = field(default_factory=list)
    # This many values of an `IN @FILE` matched no record. The list has the first 1,000, each with
    # a text for each attribute.
    values_not_found: int = 0
    first_values_not_found: list[list[str]] = field(default_factory=list)
    # A multi-table job merges these, which have a bit for each value that was found.
    _values_found: bytes = field(default=b"", repr=False, compare=False)
    # Before it was resumed, the job updated this many items from records that were then removed or
    # given another key. The file lists them. A record whose key changed has updated both its old
    # item and its new one.
    counted_twice: int = 0
    counted_twice_file: str | None = None
    # If this run wrote nothing because its `job_id` had finished, this says when, in ISO 8601.
    finished_at: str | None = None
    # If the job was resumed, its first run began this many seconds ago.
    age: float | None = None
    first_rejects: list[dict[str, Any]] = field(default_factory=list)
    # The job stopped using these rejects files, which were changed or removed while it was
    # unfinished.
    earlier_rejects_files: list[str] = field(default_factory=list)
    formulas_guarded: int | None = None
    # This many cells were read without the `'` that guards a formula.
    guards_removed: int = 0
    athena_ddl: str | None = None
    # In a database, this many values of each attribute are exact only in `dynaferry_overflow`.
    overflowed: dict[str, int] = field(default_factory=dict)
    # With entities, each table of the database was given this many rows.
    rows_by_table: dict[str, int] = field(default_factory=dict)
    # A dry run would create a database's tables with these statements.
    create_statements: list[str] = field(default_factory=list)
    # The latest Parquet file beside the new one lacks these columns, or has them with another type.
    differing_columns: list[str] = field(default_factory=list)
    # The job changed a table's own items, so its rejects are items that it left as they were.
    in_place: bool = False
    # A rewind reversed the changes after the first of these seconds and up to the second, which
    # are in ISO 8601. It ignored this many deletes by the table's TTL.
    at: str | None = None
    until: str | None = None
    expired: int | None = None
    # These are the folders of the new backup, and of the older ones that `--keep` removed.
    backup: str | None = None
    removed_backups: list[str] = field(default_factory=list)
    # `--keep` left these older backups, because their table was replaced or lost most of its items.
    spared_backups: list[str] = field(default_factory=list)
    # This is set if the items were masked. The rejects are not masked.
    mask_key: Literal["given", "random"] | None = None
    comparison: Comparison | None = None
    estimate: Estimate | None = None
    # In a multi-table job, the counts above are the totals of these.
    tables: list["TableResult[Summary]"] = field(default_factory=list)
    # These tables have no backup as old as `--at`, or exist only in the target.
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
    """The result for one table of a multi-table job."""

    name: str
    source: str
    target: str
    # This is `None` if the table failed with an `error`, or was left out for a `problem`.
    result: Result | None = None
    error: str | None = None
    # If the source is a backup, this is the moment that it shows.
    as_of: str | None = None
    # This says that the source is missing, or is an older backup than it should be.
    problem: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.result is not None and self.result.ok and not self.problem


@dataclass(frozen=True, kw_only=True)
class ListedTable:
    """A table, as `ls` shows it. DynamoDB updates `items` and `bytes` about every six hours."""

    name: str
    # If the table could not be described, this says why, and the fields below are `None`.
    error: str | None = None
    status: str | None = None
    # Each key is written as NAME:TYPE.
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
    """A backup or an export, as `ls` shows it. What its manifests do not say is `None`.

    A continuous backup has one of these for each period that it can restore, and for each gap.
    """

    folder: str
    kind: Literal["backup", "export", "incremental export", "continuous backup"] | None = None
    table: str | None = None
    table_arn: str | None = None
    # These are the moment that it shows, and the start of an incremental export or of a period, in
    # ISO 8601.
    time: str | None = None
    since: str | None = None
    items: int | None = None
    state: Literal["whole", "shaped", "partial", "unfinished", "damaged", "gap"]
    # This says why it is not whole.
    reason: str | None = None

    @property
    def whole(self) -> bool:
        return self.state == "whole"


@dataclass(frozen=True, kw_only=True)
class ExportStatus:
    """One of DynamoDB's exports. Times are ISO 8601, and `since` is set if it is incremental."""

    arn: str
    status: str
    # This is the export's own folder once it is complete, and its prefix until then.
    location: str
    items: int | None
    since: str | None
    time: str | None


@dataclass(frozen=True, kw_only=True)
class ImportSummary:
    """The result of an import, as DynamoDB itself counts it."""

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
class ItemChange:
    """One change in a table's stream, with its values as `read` gives them."""

    # DynamoDB gives this only approximately, and to the second.
    time: datetime
    event: Literal["INSERT", "MODIFY", "REMOVE"]
    key: dict[str, Any]
    # Each is `None` if there was no item, or if the stream does not carry that image.
    old: dict[str, Any] | None
    new: dict[str, Any] | None
    # The table's TTL removed the item.
    expired: bool
    sequence: str


@dataclass(frozen=True, kw_only=True)
class LateChange:
    """A change to the table that the application has left, which the other table does not have."""

    key: Item
    # This is INSERT, MODIFY or REMOVE.
    event: str
    # This is in ISO 8601, to the second.
    time: str
    after_switch: bool


@dataclass(frozen=True)
class Cutover:
    """The result of a `sync`: whether it is safe to switch and why, or what an audit found."""

    safe: bool
    reason: str
    # If the cut-over is `short`, this covers only the keys that were left to check.
    comparison: Comparison | None = None
    short: bool = False
    kind: Literal["cutover", "rollback", "audit", "dry run"] = "cutover"
    # A dry run is never `safe`. This says what its backfill would do.
    backfill: Summary | None = None
    late: int = 0
    # This holds the first 1,000 late changes.
    late_changes: list[LateChange] = field(default_factory=list)
    # After a rollback, these count the items that the new table gained since the cut-over and that
    # were not carried back, and give the keys of the first 1,000.
    left_behind: int = 0
    first_left_behind: list[Item] = field(default_factory=list)
