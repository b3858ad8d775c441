"""The settings of a job, in groups. Each field is also a command-line option."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar, cast

from dynaferry.base.catalog import FORMATS

T = TypeVar("T")


def option(default: T, help: str, metavar: str | None = None, **how: Any) -> T:
    """A field that is also an option. `how` may hold `flag`, `parse`, `choices` and `separator`."""
    metadata = {"help": help, "metavar": metavar, **how}
    if isinstance(default, dict):
        return cast(T, field(default_factory=dict, metadata=metadata))
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Connection:
    """How to reach AWS. What is left out comes from the standard AWS chain."""

    region: str | None = option(None, "AWS region", "REGION")
    profile: str | None = option(None, "profile in the AWS configuration", "NAME")
    endpoint_url: str | None = option(
        None, "endpoint of an emulator, or one service's at AWS, as with PrivateLink", "URL"
    )
    role_arn: str | None = option(None, "role to assume", "ARN")
    timeout: float = option(
        30.0, "give a request up after this long a silence", "SECONDS", parse=float
    )
    retry_for: float = option(
        300.0, "stop when a request keeps failing this long", "SECONDS", parse=float
    )
    # Returns botocore credentials to use in place of the chain. Picklable, if there are workers.
    credentials: Callable[[], Any] | None = None

    def overlaid(self, side: Self | None) -> Self:
        """These settings, with those that one side of the job gives in their place."""
        if side is None:
            return self
        return replace(self, **non_defaults(side))


@dataclass(frozen=True, kw_only=True)
class Format:
    """How files are read and written."""

    from_format: str | None = option(
        None,
        "format of the source, where its name and content do not tell",
        # "json" and "dynamodb-json" say what the lines hold, which "jsonl" would leave open.
        choices=tuple(name for name in FORMATS if name != "jsonl"),
    )
    to_format: str | None = option(
        None,
        "format of the target, where its name does not tell",
        choices=tuple(name for name, format in FORMATS.items() if format.writer),
    )
    plain: bool = option(
        False, "write ordinary JSON; sets become lists and binary becomes base64 text"
    )
    encoding: str = option("utf-8", "text encoding of the source", "NAME")
    delimiter: str | None = option(None, "CSV delimiter; 'tab' for a tab", "CHAR")
    quote: str | None = option(None, "CSV quote character, or 'none'", "CHAR")
    escape: str | None = option(None, "character that makes the next one plain, in CSV", "CHAR")
    columns: Sequence[str] = option((), "names of the columns, for input with no header", "NAMES")
    null: str | None = option(None, "a cell that holds just this text is empty", "TEXT")
    skip_rows: int | None = option(None, "rows above the header", "N", parse=int)
    sheet: str | None = option(None, "sheet of a workbook", "NAME")
    array: str | None = option(None, "read the array at this field of one JSON object", "PATH")
    overwrite: bool = option(False, "replace a file that exists")
    keep: int | None = option(
        None, "once the new backup is whole, remove all but the newest N", "N", parse=int
    )
    no_formula_guard: bool = option(
        False, "write CSV cells that look like formulas without a leading '"
    )
    partition_by: Sequence[str] = option(
        (), "in a folder of Parquet, a Hive folder for each value of these attributes", "NAMES"
    )
    athena_ddl: bool = option(
        False, "print the CREATE EXTERNAL TABLE for a Parquet target, and name its columns to match"
    )


@dataclass(frozen=True, kw_only=True)
class Read:
    """Which part of a table, a database or a folder of backups is read."""

    index: str | None = option(None, "read this index of the source table", "NAME")
    filter_expression: str | None = option(None, "read only the items that match", "EXPR")
    key_condition_expression: str | None = option(
        None, "query these keys instead of scanning", "EXPR"
    )
    expression_attribute_names: str | None = option(None, "the #names in those expressions", "JSON")
    expression_attribute_values: str | None = option(
        None, "the :values in those expressions", "JSON"
    )
    eventually_consistent: bool = option(False, "halve the read cost; recent writes may be missed")
    segments: int | None = option(
        None, "scan segments (default: from the table's size)", "N", parse=int
    )
    via_export: str | None = option(
        None, "export the table to S3 and read that: no read capacity", "S3URL"
    )
    query: str | None = option(None, "SQL query, for a database source", "SQL")
    table: str | None = option(
        None, "table in a database, or in a file or folder that holds several", "NAME"
    )
    at: str | None = option(
        None, "read the newest backup or export of this time or day, or before it", "TIME"
    )
    order_key: Sequence[str] = option(
        (), "unique SQL columns to read in order, so the job can resume", "COLS"
    )
    incremental: Sequence[str] = option(
        (), "read only the rows past those of the last run, by these SQL columns", "COLS"
    )


@dataclass(frozen=True)
class MaskKey:
    """What `--mask` hashes with. A `random` one was made for one job."""

    secret: str = field(repr=False)
    random: bool = False


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a record becomes an item. The steps run in this order."""

    types: Mapping[str, str] = option(
        {},
        "type of a column, a path, or what --set makes: S, N, B, BOOL, SS, NS, BS, json, "
        "dynamodb-json, epoch or epoch-ms",
        "COL:TYPE",
        flag="--type",
        separator=":",
    )
    decimal_comma: bool = option(False, "numbers in text are written 1.234,50")
    date_format: str | None = option(
        None, "strptime pattern of epoch columns, such as %d/%m/%Y", "PATTERN"
    )
    infer: bool = option(
        False, "read the whole input first, and type the columns that convert without loss"
    )
    empty: Literal["omit", "null", "string"] = option(
        "omit", "what an empty cell becomes", choices=("omit", "null", "string")
    )
    where: str | None = option(
        None, "take only the records that match, as in \"status = 'OPEN' AND n > 5\"", "CONDITION"
    )
    delete_where: str | None = option(
        None, "delete the item of each record that matches, as for a soft-deleted row", "CONDITION"
    )
    mask: Sequence[str] = option(
        (), "replace these attributes' values with keyed hashes; a.b is inside a", "PATHS"
    )
    set: Mapping[str, str] = option(
        {}, "set an attribute, as in 'pk=USER#{id}'", "PATH=TEXT", separator="="
    )
    rename: Mapping[str, str] = option(
        {}, "move a column; PATH nests on dots", "COL=PATH", separator="="
    )
    select: Sequence[str] = option((), "keep only these attributes; a.b is inside a", "PATHS")
    drop: Sequence[str] = option((), "leave out these attributes; a.b is inside a", "PATHS")
    transform: str | Callable[[dict[str, Any]], Any] | None = option(
        None, "Python function from a dict to a dict, a list of dicts or None", "FILE.py:FUNC"
    )
    limit: int | None = option(None, "stop after N records that come through", "N", parse=int)
    # Filled in when a job is made.
    mask_key: MaskKey | None = None


@dataclass(frozen=True, kw_only=True)
class Write:
    """How items are written to a table."""

    create: bool = option(
        False, "create the table if it is missing, like the source's if that has one"
    )
    key: str | None = option(None, "partition key of the table to create", "NAME[:TYPE]")
    sort_key: str | None = option(None, "sort key of the table to create", "NAME[:TYPE]")
    like: str | None = option(
        None, "create it like this table, or this JSON file that describes one", "TABLE|FILE"
    )
    create_wcu: int | None = option(
        None, "create it provisioned, with this write capacity", "N", parse=int
    )
    create_rcu: int | None = option(None, "and this read capacity", "N", parse=int)
    mode: Literal["replace", "insert", "merge", "delete"] = option(
        "replace",
        "replace whole items, insert only new ones, merge attributes into them, or delete them",
        choices=("replace", "insert", "merge", "delete"),
    )
    newer_by: str | None = option(
        None, "write only over an item with a lower value of ATTR", "ATTR"
    )
    update_expression: str | None = option(
        None, "update items: #col is an attribute, :col a value", "EXPR"
    )
    at_least_once: bool = option(
        False, "send counters and transforms at half the cost; a retry may apply one twice"
    )
    allow_collisions: bool = option(False, "accept a target key that merges items of the source")
    batch_size: int = option(25, "most items in one request", "N", parse=int)


@dataclass(frozen=True, kw_only=True)
class Pace:
    """How fast a job runs. These may change between the runs of one job."""

    max_wcu: str | float | None = option(
        None, "write units a second, indexes included, or 'none'", "N|P%"
    )
    max_rcu: str | float | None = option(None, "read units a second, or 'none'", "N|P%")
    raise_wcu: int | None = option(
        None, "raise the target's write capacity for the job", "N", parse=int
    )
    raise_rcu: int | None = option(None, "raise read capacity for the job", "N", parse=int)
    workers: int = option(1, "worker processes", "N", parse=int)
    ray: str | None = option(
        None, "run the workers on a Ray cluster; 'local' starts one", "ADDRESS"
    )
    # What the target table is left with afterwards, if not its old capacity. "kept" leaves it
    # raised.
    after_wcu: int | Literal["kept"] | None = None
    after_rcu: int | Literal["kept"] | None = None

    @property
    def has_workers(self) -> bool:
        return self.workers > 1 or self.ray is not None


@dataclass(frozen=True, kw_only=True)
class Job:
    """How a job starts, and what it does with bad records."""

    dry_run: bool = option(False, "write nothing: report rejects, hot keys, time and cost")
    job_id: str | None = option(
        None, "run once under this name: resume it if unfinished, or else give its result", "NAME"
    )
    resume: bool = option(False, "continue an unfinished job")
    restart: bool = option(False, "start over, though the job is unfinished or has run before")
    rejects: str | None = option(
        None, "file for bad records (default: TARGET.rejects.jsonl)", "FILE"
    )
    undo_log: str | None = option(
        None, "record each item before it is changed, for `dynaferry undo`", "FILE"
    )
    max_deletes: str | int | None = option(
        None,
        "stop rather than delete more than this many items, or this share of the target",
        "N|P%",
    )
    max_rejects: int = option(1000, "stop past this many bad records", "N", parse=int)


@dataclass(frozen=True, kw_only=True)
class Check:
    """What `verify` counts as a difference, and what it does about one."""

    key: str | None = option(None, "partition key, where neither end has one", "NAME[:TYPE]")
    sort_key: str | None = option(None, "and the sort key", "NAME[:TYPE]")
    one_way: bool = option(False, "ignore items that only the target has")
    ignore: Sequence[str] = option((), "leave these attributes out of the comparison", "NAMES")
    diff: str | None = option(None, "write every difference to this JSON Lines file", "FILE")
    repair: bool = option(False, "write the items that are missing or different")
    delete_extra: bool = option(False, "with --repair, delete the items that only the target has")


@dataclass(frozen=True, kw_only=True)
class Inspect:
    """How much `inspect` reads, and by which key it tells entities apart."""

    all: bool = option(False, "read everything, and not a sample")
    sample: int = option(10_000, "records in the sample", "N", parse=int)
    key: str | None = option(None, "partition key to group by (default: the source's own)", "NAME")
    sort_key: str | None = option(None, "and its sort key", "NAME")


@dataclass(frozen=True, kw_only=True)
class Export:
    """What DynamoDB's Export to S3 is asked for. Times are ISO 8601, by default in UTC."""

    at: str | None = option(None, "export the table as it was at this time", "TIME")
    since: str | None = option(
        None, "export the changes since then; 'last' continues the prefix", "TIME|last"
    )
    until: str | None = option(None, "end of those changes (default: the latest possible)", "TIME")
    to_format: Literal["dynamodb-json", "ion"] = option(
        "dynamodb-json", "format", choices=("dynamodb-json", "ion")
    )
    bucket_owner: str | None = option(
        None, "account that owns the bucket, if it is another", "ACCOUNT"
    )
    kms_key: str | None = option(None, "encrypt with this key, from the bucket's region", "KEY")
    projection_expression: str | None = option(None, "export only these attributes", "EXPR")
    enable_pitr: bool = option(False, "switch point-in-time recovery on if it is off; it stays on")
    no_wait: bool = option(False, "start the export and return")


@dataclass(frozen=True, kw_only=True)
class Import:
    """What DynamoDB's Import from S3 is asked for."""

    bulk_put: bool = option(False, "load into a table that exists, with StartBulkPutItems")
    accelerated: bool = option(False, "use bulk put's faster tier, at about twice the price")
    errors_to: str | None = option(
        None, "where bulk put writes its errors (default: in the same bucket)", "S3URL"
    )
    bucket_owner: str | None = option(
        None, "account that owns the bucket, if it is another", "ACCOUNT"
    )


@dataclass(frozen=True, kw_only=True)
class Follow:
    """How `sync` follows the stream."""

    enable_stream: bool = option(False, "switch the source's stream on if it is off; it stays on")
    overwrite: bool = option(False, "take over the items that the target has under the job's keys")
    one_way: bool = option(False, "the items that only the target has are its own, and may stay")
    verify: bool = option(
        False, "compare the tables while the writers run, so that a cut-over takes seconds"
    )
    cutover: bool = option(False, "once the writers have stopped: drain, verify and end")
    settle: float | None = option(
        None,
        "how late the stream may be at a cut-over (default: 30, or more if it has been slower)",
        "SECONDS",
        parse=float,
    )
    close_stream: bool = option(
        False, "cut over by switching the stream off, which proves that no change is late"
    )
    audit: bool = option(False, "after a cut-over, report changes that reached the old table late")
    reversible: bool = option(
        False, "as --verify, and after the cut-over carry the new table's changes back"
    )
    reverse_transform: str | Callable[[dict[str, Any]], Any] | None = option(
        None, "from a new item to the old one, or None for the target's own", "FILE.py:FUNC"
    )
    rollback: bool = option(False, "once the new table's writers have stopped: cut over back")
    metrics_port: int | None = option(
        None, "serve Prometheus metrics on this loopback port", "PORT", parse=int
    )


@dataclass(frozen=True, kw_only=True)
class Mark:
    """What `mark` sets or removes."""

    attribute: str = option("migrate", "attribute that holds the mark", "NAME")
    clear: bool = option(False, "remove the marks")


def non_defaults(group: Any) -> dict[str, Any]:
    """The fields of an option group that were given. A job named by these keeps its id when options
    are added.
    """
    defaults = type(group)()
    return {
        f.name: value
        for f in fields(group)
        if (value := getattr(group, f.name)) != getattr(defaults, f.name)
    }


def flag_of(option: Field[Any]) -> str:
    return str(option.metadata.get("flag") or "--" + option.name.replace("_", "-"))
