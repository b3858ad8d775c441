"""The settings of a job, in groups. Each field is also a command-line option."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar, cast

from dynaferry.base.catalog import FORMATS

T = TypeVar("T")


def option(default: T, help: str, metavar: str | None = None, **parsing: Any) -> T:
    """Declare a field that is also a command-line option.

    `parsing` may hold `flag`, `parse`, `choices` and `separator`.
    """
    metadata = {"help": help, "metavar": metavar, **parsing}
    if isinstance(default, dict):
        return cast(T, field(default_factory=dict, metadata=metadata))
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Connection:
    """How to reach AWS. What is left out comes from the standard AWS chain."""

    region: str | None = option(None, "AWS region", "REGION")
    profile: str | None = option(None, "profile in the AWS configuration", "NAME")
    endpoint_url: str | None = option(
        None, "send requests to this URL, such as an emulator or a PrivateLink endpoint", "URL"
    )
    role_arn: str | None = option(None, "IAM role to assume", "ARN")
    timeout: float = option(
        30.0, "give up on a request that has been silent for this long", "SECONDS", parse=float
    )
    retry_for: float = option(
        300.0, "stop the job when a request has kept failing for this long", "SECONDS", parse=float
    )
    # A function that returns botocore credentials, to use in place of the standard chain.
    # A job with workers needs one that can be pickled.
    credentials: Callable[[], Any] | None = None

    def overlaid(self, side: Self | None) -> Self:
        """Return these settings, overridden by those given for the source or the target alone."""
        if side is None:
            return self
        return replace(self, **non_defaults(side))


@dataclass(frozen=True, kw_only=True)
class Format:
    """How files are read and written."""

    from_format: str | None = option(
        None,
        "format of the source, if its name and content do not show it",
        # "jsonl" is left out, because it does not say whether a line is plain or DynamoDB JSON.
        choices=tuple(name for name in FORMATS if name != "jsonl"),
    )
    to_format: str | None = option(
        None,
        "format of the target, if its name does not show it",
        choices=tuple(name for name, format in FORMATS.items() if format.writer),
    )
    plain: bool = option(
        False,
        "write ordinary JSON, not DynamoDB JSON; sets become lists, and binary becomes base64 text",
    )
    encoding: str = option("utf-8", "text encoding of the source", "NAME")
    delimiter: str | None = option(None, "CSV delimiter; 'tab' for a tab", "CHAR")
    quote: str | None = option(None, "CSV quote character, or 'none'", "CHAR")
    escape: str | None = option(None, "CSV escape character, such as a backslash", "CHAR")
    columns: Sequence[str] = option(
        (), "comma-separated column names, for a file with no header", "NAMES"
    )
    null: str | None = option(
        None, "treat a value that is exactly this text as empty, as in --null NULL", "TEXT"
    )
    skip_rows: int | None = option(None, "skip this many rows above the header", "N", parse=int)
    sheet: str | None = option(None, "read this sheet of an Excel workbook", "NAME")
    array: str | None = option(
        None, "read the records from the array at this field of a JSON object", "PATH"
    )
    overwrite: bool = option(
        False, "replace an output file that already exists, or all rows of an Iceberg table"
    )
    keep: int | None = option(
        None, "once the new backup is complete, remove all but the newest N backups", "N", parse=int
    )
    no_formula_guard: bool = option(
        False, "do not put a ' before CSV cells that a spreadsheet would run as formulas"
    )
    partition_by: Sequence[str] = option(
        (), "partition a Parquet folder or a new Iceberg table by these attributes", "NAMES"
    )
    athena_ddl: bool = option(
        False,
        "print Athena's CREATE EXTERNAL TABLE for a Parquet target, and give the columns names "
        "that Athena accepts",
    )


@dataclass(frozen=True, kw_only=True)
class Read:
    """Which part of a table, a database or a folder of backups is read."""

    index: str | None = option(None, "read this index of the source table", "NAME")
    filter_expression: str | None = option(
        None, "read only the items that match this DynamoDB filter expression", "EXPR"
    )
    key_condition_expression: str | None = option(
        None, "query the keys that match this DynamoDB key condition, instead of scanning", "EXPR"
    )
    expression_attribute_names: str | None = option(
        None, "what each #name in the DynamoDB expressions stands for", "JSON"
    )
    expression_attribute_values: str | None = option(
        None, "what each :value in the DynamoDB expressions stands for", "JSON"
    )
    eventually_consistent: bool = option(
        False, "read at half the cost, at the risk of missing recent writes"
    )
    segments: int | None = option(
        None,
        "split the scan into N parallel segments (default: chosen from the table's size)",
        "N",
        parse=int,
    )
    via_export: str | None = option(
        None, "export the table to S3 and read the export, which uses no read capacity", "S3URL"
    )
    query: str | None = option(None, "read the result of this SQL query from a database", "SQL")
    table: str | None = option(
        None, "read this table of a database, or of a file or folder that holds several", "NAME"
    )
    at: str | None = option(
        None,
        "read a continuous backup as of this second, or else the newest backup or export that is "
        "not later than this time or day",
        "TIME",
    )
    order_key: Sequence[str] = option(
        (),
        "read a database in the order of these unique columns, so that the job can resume",
        "COLS",
    )
    incremental: Sequence[str] = option(
        (),
        "read only the database rows that come after the last run's, in the order of these columns",
        "COLS",
    )


@dataclass(frozen=True)
class MaskKey:
    """The secret that `--mask` hashes with. `random` means that it was made for one job."""

    secret: str = field(repr=False)
    random: bool = False


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a record becomes an item. The steps run in this order."""

    types: Mapping[str, str] = option(
        {},
        "convert a column or attribute to S, N, B, BOOL, SS, NS, BS, json, dynamodb-json, epoch "
        "or epoch-ms",
        "COL:TYPE",
        flag="--type",
        separator=":",
    )
    decimal_comma: bool = option(False, "read numbers with a decimal comma, as in 1.234,50")
    date_format: str | None = option(
        None,
        "strptime pattern of the dates that --type converts to epoch, such as %d/%m/%Y",
        "PATTERN",
    )
    infer: bool = option(
        False,
        "read the whole input first, and give a type to each column that converts without loss",
    )
    empty: Literal["omit", "null", "string"] = option(
        "omit", "what an empty cell becomes", choices=("omit", "null", "string")
    )
    where: str | None = option(
        None, "take only the records that match, as in \"status = 'OPEN' AND n > 5\"", "CONDITION"
    )
    delete_where: str | None = option(
        None,
        "delete the target's item for each record that matches, such as a soft-deleted row",
        "CONDITION",
    )
    mask: Sequence[str] = option(
        (),
        "replace the values of these attributes with keyed hashes; write a.b for a nested one",
        "PATHS",
    )
    set: Mapping[str, str] = option(
        {}, "set an attribute from a template, as in 'pk=USER#{id}'", "PATH=TEXT", separator="="
    )
    rename: Mapping[str, str] = option(
        {},
        "rename a column or attribute; a PATH such as a.b nests it in a map",
        "COL=PATH",
        separator="=",
    )
    select: Sequence[str] = option(
        (), "keep only these attributes; write a.b for a nested one", "PATHS"
    )
    drop: Sequence[str] = option(
        (), "leave out these attributes; write a.b for a nested one", "PATHS"
    )
    transform: str | Callable[[dict[str, Any]], Any] | None = option(
        None,
        "pass each item to this Python function, which returns a dict, a list of dicts, or None "
        "to skip it",
        "FILE.py:FUNC",
    )
    limit: int | None = option(None, "stop after N records have passed the filters", "N", parse=int)
    # The job fills these in when it starts. The second holds the files of `IN @FILE`.
    mask_key: MaskKey | None = None
    lists: Any = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Write:
    """How items are written to a table."""

    create: bool = option(
        False, "create the table if it is missing, like the source table or with --key"
    )
    key: str | None = option(None, "partition key of the table to create", "NAME[:TYPE]")
    sort_key: str | None = option(None, "sort key of the table to create", "NAME[:TYPE]")
    like: str | None = option(
        None,
        "create the table like this one, or from this JSON description of a table",
        "TABLE|FILE",
    )
    to_table: str | None = option(
        None, "write to this table of a database (default: the source table's name)", "NAME"
    )
    entity: Mapping[str, str] = option(
        {},
        "write the items that match to a table of their own in the database; the first match wins",
        "NAME=CONDITION",
        separator="=",
    )
    column: Mapping[str, str] = option(
        {},
        "give an attribute's new column in the database this type: text, number, boolean, binary "
        "or json",
        "NAME:TYPE",
        separator=":",
    )
    location: str | None = option(
        None,
        "keep the files of the Iceberg table to create here (default: the catalog's warehouse)",
        "FOLDER",
    )
    create_wcu: int | None = option(
        None, "create a provisioned table, with this write capacity", "N", parse=int
    )
    create_rcu: int | None = option(
        None, "create a provisioned table, with this read capacity", "N", parse=int
    )
    mode: Literal["replace", "insert", "merge", "delete"] = option(
        "replace",
        "whether to replace whole items, insert only new ones, merge attributes in, or delete",
        choices=("replace", "insert", "merge", "delete"),
    )
    newer_by: str | None = option(
        None, "overwrite an item only if its ATTR is missing or lower than the record's", "ATTR"
    )
    update_expression: str | None = option(
        None,
        "apply this DynamoDB update expression, in which #col is the attribute col and :col is "
        "the record's value for it",
        "EXPR",
    )
    at_least_once: bool = option(
        False,
        "apply counter updates and in-place edits without transactions, at half the cost; a retry "
        "may then apply one twice",
    )
    allow_collisions: bool = option(
        False, "let several source items get the same target key, so that only one is kept"
    )
    batch_size: int = option(25, "send at most N items in one request", "N", parse=int)


@dataclass(frozen=True, kw_only=True)
class Pace:
    """How fast a job runs. These may change between the runs of one job."""

    max_wcu: str | float | None = option(
        None,
        "limit write units a second, indexes included: a number, a share of capacity, or 'none'",
        "N|P%",
    )
    max_rcu: str | float | None = option(
        None, "limit read units a second: a number, a share of capacity, or 'none'", "N|P%"
    )
    raise_wcu: int | None = option(
        None,
        "raise the target's write capacity to N for the job, and put it back afterwards",
        "N",
        parse=int,
    )
    raise_rcu: int | None = option(
        None,
        "raise the table's read capacity to N for the job, and put it back afterwards",
        "N",
        parse=int,
    )
    workers: int | None = option(
        None, "number of worker processes; by default, as many as speed the job up", "N", parse=int
    )
    ray: str | None = option(
        None, "run the workers on this Ray cluster; 'local' starts one", "ADDRESS"
    )
    # The capacity to give the target table after the job. `None` puts back what it had, and
    # "kept" leaves it raised.
    after_wcu: int | Literal["kept"] | None = None
    after_rcu: int | Literal["kept"] | None = None

    @property
    def has_workers(self) -> bool:
        """Whether workers were asked for. Those that a job starts by itself do not count."""
        return self.workers_asked > 1 or self.ray is not None

    @property
    def workers_asked(self) -> int:
        return self.workers or 1


@dataclass(frozen=True, kw_only=True)
class Job:
    """How a job starts, what it does with bad records, and where it serves its metrics."""

    dry_run: bool = option(False, "write nothing, and report what the job would do")
    job_id: str | None = option(
        None,
        "name the job, so that it runs only once: a repeat resumes it, or prints its recorded "
        "result",
        "NAME",
    )
    state: str | None = option(
        None,
        "keep checkpoints and records in this folder or S3 prefix. From S3, any machine can go on "
        "with the job (default: DYNAFERRY_STATE_DIR, or your user state folder)",
        "FOLDER|URL",
    )
    resume: bool = option(False, "continue an unfinished job")
    restart: bool = option(
        False, "start from the beginning, even if the job is unfinished or has run before"
    )
    rejects: str | None = option(
        None,
        "write bad records to this file or S3 object (default: TARGET.rejects.jsonl, which is "
        "under rejects/ if the state is on S3)",
        "FILE|URL",
    )
    undo_log: str | None = option(
        None,
        "save each item in this file or S3 object before changing it, for `dynaferry undo`",
        "FILE|URL",
    )
    max_deletes: str | int | None = option(
        None,
        "stop rather than delete more than this many items, or this share, from each table",
        "N|P%",
    )
    max_rejects: int = option(1000, "stop if more than N records are bad", "N", parse=int)
    metrics_port: int | None = option(
        None, "serve Prometheus metrics on this port while the job runs", "PORT", parse=int
    )
    metrics_host: str = option(
        "127.0.0.1", "serve the metrics on this address; 0.0.0.0 is every address", "ADDRESS"
    )


@dataclass(frozen=True, kw_only=True)
class Check:
    """What `verify` counts as a difference, and what it does about one."""

    key: str | None = option(
        None, "partition key to compare by, if neither side has one", "NAME[:TYPE]"
    )
    sort_key: str | None = option(
        None, "sort key to compare by, if neither side has one", "NAME[:TYPE]"
    )
    one_way: bool = option(False, "ignore items that only the target has")
    ignore: Sequence[str] = option((), "leave these attributes out of the comparison", "NAMES")
    diff: str | None = option(None, "write every difference to this JSON Lines file", "FILE")
    repair: bool = option(False, "write the items that are missing or different")
    delete_extra: bool = option(False, "with --repair, delete the items that only the target has")


@dataclass(frozen=True, kw_only=True)
class Inspect:
    """How much `inspect` reads, and by which key it tells entities apart."""

    all: bool = option(False, "read everything instead of a sample")
    sample: int = option(10_000, "number of records in the sample", "N", parse=int)
    key: str | None = option(None, "partition key to group by (default: the source's own)", "NAME")
    sort_key: str | None = option(None, "sort key to group by", "NAME")


@dataclass(frozen=True, kw_only=True)
class Export:
    """What DynamoDB's Export to S3 is asked for. Times are ISO 8601, by default in UTC."""

    at: str | None = option(None, "export the table as it was at this time", "TIME")
    since: str | None = option(
        None,
        "export only the changes since this time; 'last' continues from the last export under "
        "S3URL",
        "TIME|last",
    )
    until: str | None = option(
        None, "export the changes up to this time (default: the latest possible)", "TIME"
    )
    to_format: Literal["dynamodb-json", "ion"] = option(
        "dynamodb-json", "format of the export", choices=("dynamodb-json", "ion")
    )
    bucket_owner: str | None = option(
        None, "account that owns the bucket, if it is not yours", "ACCOUNT"
    )
    kms_key: str | None = option(
        None, "encrypt with this KMS key, which must be in the bucket's region", "KEY"
    )
    projection_expression: str | None = option(None, "export only these attributes", "EXPR")
    enable_pitr: bool = option(False, "switch point-in-time recovery on if it is off; it stays on")
    no_wait: bool = option(False, "start the export, and do not wait for it")


@dataclass(frozen=True, kw_only=True)
class Import:
    """What DynamoDB's Import from S3 is asked for."""

    bulk_put: bool = option(False, "load into a table that exists, with StartBulkPutItems")
    accelerated: bool = option(False, "use bulk put's faster tier, at about twice the price")
    errors_to: str | None = option(
        None, "where bulk put writes its errors (default: in the same bucket)", "S3URL"
    )
    bucket_owner: str | None = option(
        None, "account that owns the bucket, if it is not yours", "ACCOUNT"
    )


@dataclass(frozen=True, kw_only=True)
class Follow:
    """How `sync` follows the stream."""

    enable_stream: bool = option(False, "switch the source's stream on if it is off; it stays on")
    overwrite: bool = option(
        False, "allow the job to overwrite items that the target already has under the same keys"
    )
    one_way: bool = option(
        False, "let items that only the target has stay there, without blocking the cut-over"
    )
    verify: bool = option(
        False, "compare the tables while the application runs, so that a cut-over takes seconds"
    )
    cutover: bool = option(
        False, "once writes to OLD have stopped: apply the last changes, compare the tables and end"
    )
    settle: float | None = option(
        None,
        "how long a cut-over or a continuous backup waits for late stream records (default: 30, "
        "or more if the stream has been slower)",
        "SECONDS",
        parse=float,
    )
    close_stream: bool = option(
        False,
        "at the cut-over, switch the stream off and read it to its end, instead of waiting for "
        "late records",
    )
    audit: bool = option(False, "after a cut-over, report changes that reached the old table late")
    reversible: bool = option(
        False,
        "do what --verify does, and after the cut-over copy changes back to OLD, to allow "
        "--rollback",
    )
    reverse_transform: str | Callable[[dict[str, Any]], Any] | None = option(
        None,
        "Python function that turns an item of NEW into its item of OLD, or into None if it does "
        "not belong in OLD",
        "FILE.py:FUNC",
    )
    rollback: bool = option(False, "once writes to NEW have stopped: cut over back to OLD")
    keep_days: float | None = option(
        None,
        "in a continuous backup, remove what is needed only to restore a time over N days ago",
        "N",
        parse=float,
    )
    commit_every: float | None = option(
        None,
        "commit the changes to an Iceberg table this often (default: 60)",
        "SECONDS",
        parse=float,
    )
    # This is another way to give `Job.metrics_port`.
    metrics_port: int | None = None


@dataclass(frozen=True, kw_only=True)
class Period:
    """Which changes `changes` gives. A time is ISO 8601, a time of today, or an age."""

    since: str | None = option(
        None,
        "start at this time, or this long ago, as in 90s, 10m or 2h (default: the oldest change, "
        "or now with --follow)",
        "TIME",
    )
    until: str | None = option(None, "stop at this time, or this long ago (default: now)", "TIME")
    follow: bool = option(False, "keep waiting for new changes, until Ctrl-C")


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """Which changes `rewind` reverses. Its times are written as those of `Period` are."""

    at: str | None = option(
        None,
        "put items back as they were at this second: a date and time in UTC, a time of today such "
        "as 14:02Z, or an age such as 10m",
        "TIME",
    )
    until: str | None = option(
        None, "reverse the changes up to this second, and keep later ones (default: now)", "TIME"
    )
    settle: float | None = option(
        None,
        "how long to wait for late stream records (default: 30, or more if the stream is slower)",
        "SECONDS",
        parse=float,
    )


@dataclass(frozen=True, kw_only=True)
class Mark:
    """What `mark` sets or removes."""

    attribute: str = option("migrate", "attribute to set on each item", "NAME")
    clear: bool = option(False, "remove that attribute again")


def non_defaults(group: Any) -> dict[str, Any]:
    """Return the fields of an option group that differ from their defaults.

    A job's id is made from these, so adding an option does not change it.
    """
    defaults = type(group)()
    return {
        f.name: value
        for f in fields(group)
        if (value := getattr(group, f.name)) != getattr(defaults, f.name)
    }


def flag_of(option: Field[Any]) -> str:
    return str(option.metadata.get("flag") or "--" + option.name.replace("_", "-"))
