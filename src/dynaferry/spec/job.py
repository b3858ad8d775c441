"""One description of a job, for the command line, the library and Embulk files."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol

from dynaferry.base.errors import DynaferryError, checking_usage, quoted
from dynaferry.base.options import (
    Check,
    Connection,
    Export,
    Follow,
    Format,
    Import,
    Inspect,
    Job,
    Mark,
    Pace,
    Period,
    Read,
    Rewind,
    Shape,
    Write,
    flag_of,
)
from dynaferry.model import transforms
from dynaferry.model.shaper import Shaper
from dynaferry.spec.addresses import (
    Address,
    is_bare_word,
    refusal_for_source,
)
from dynaferry.spec.combinations import check_combinations
from dynaferry.spec.commands import OPTIONS, READ_ONLY, READING, Command
from dynaferry.spec.masking import refuse_random_key, with_mask_key
from dynaferry.spec.syncs import check_sync
from dynaferry.spec.values import check_values

# Whether these options apply is known only once the source is open, or the target's format is
# known.
SOURCE_OPTIONS = (
    *READING,
    *(option.name for option in fields(Read)),
    "infer",
    "empty",
    "from_connection",
    "max_rcu",
    "raise_rcu",
)
_TARGET_OPTIONS = (
    *(option.name for option in fields(Write)),
    "to_format",
    "plain",
    "no_formula_guard",
    "athena_ddl",
    "overwrite",
    "keep",
    "partition_by",
    "to_connection",
    "max_wcu",
    "raise_wcu",
    "verify",
    "undo_log",
    "max_deletes",
    "delete_where",
)
# On these sides a bare name is a table's, even if a file has that name.
_BARE_TABLES = {
    "sync": ("source", "target"),
    "mark": ("source", "target"),
    "verify": ("target",),
    "export": ("source",),
    "import": ("target",),
    "changes": ("source",),
}
_LONGEST_JOB_ID = 255


class DiffFile(Protocol):
    """The file in which an Embulk job keeps its position."""

    location: str
    # This is `last_record` or `last_path`.
    name: str
    # The file held these values when the run began.
    values: list[str] | None

    def write(self, values: list[int | str]) -> None:
        """Replace the file atomically."""


class Receiver(Protocol):
    """Takes the items of a `read`."""

    # If this is set, a bad record or a path that matches nothing is a failure.
    strict: bool
    # The job sets this to the type of each key attribute, by the attribute's name after shaping.
    key_types: dict[str, str]
    # If this is set, a source that has only text gets its numbers inferred, as with `--infer`.
    needs_numbers: bool
    # These sentences end the errors for a bad record, and for a path that matches nothing.
    bad_record_advice: str
    unmatched_advice: str

    def check_source(self, name: str) -> None:
        """Called before any item, with the name of the source's table or file. It may raise."""

    def receive(self, items: list[bytes]) -> None:
        """Called on the caller's thread, with items in DynamoDB JSON."""


@dataclass(frozen=True, kw_only=True)
class ParentJob:
    """What one table's job knows of the multi-table job that it is a part of."""

    # These are the parent job's id, and what tells this start of it from any other.
    job: str
    run: str
    # An earlier run began the parent job, and found that it was safe to start.
    resumed: bool
    # This table's check has read all of its source, so its run need not read ahead again.
    surveyed: bool
    # At least one of the tables has each of these paths of the shape.
    paths_found: frozenset[str]
    # If the source is a chain of exports in a folder, these are its own `--table` and `--at`.
    chain: tuple[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """A command with its source, target and options. Making one validates it.

    An option that the job would ignore is refused here. Where that depends on what the source or
    the target turns out to be, `unused_option` finds it later.
    """

    command: Command
    # This is a path, a URL, an iterable of dicts, or an `Opener`.
    source: Any
    target: str
    connection: Connection = Connection()
    from_connection: Connection | None = None
    to_connection: Connection | None = None
    format: Format = Format()
    read: Read = Read()
    shape: Shape = Shape()
    write: Write = Write()
    pace: Pace = Pace()
    job: Job = Job()
    check: Check = Check()
    follow: Follow = Follow()
    mark: Mark = Mark()
    export: Export = Export()
    importing: Import = Import()
    inspect: Inspect = Inspect()
    period: Period = Period()
    rewind: Rewind = Rewind()
    # The target is compared with the source after a copy.
    verify: bool = False
    # The user has asked to delete every item, so the delete needs no condition.
    all_items: bool = False
    diff_file: DiffFile | None = None
    parent: ParentJob | None = None
    receiver: Receiver | None = None
    source_address: Address = field(init=False, repr=False, compare=False)
    target_address: Address = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        with checking_usage(self.writes):
            if self.job.metrics_port is None and self.follow.metrics_port is not None:
                job = replace(self.job, metrics_port=self.follow.metrics_port)
                object.__setattr__(self, "job", job)
            self._parse_addresses()
            for group in (self.source_connection, self.target_connection, *self._groups):
                check_values(group)
            self._check_command()
            check_combinations(self.command, self._given, self.write, self.target_address)
            self._check_job_id()
            object.__setattr__(self, "shape", loaded_shape(self.shape))
            self._check_mask_key()
            reverse = transforms.resolve(self.follow.reverse_transform)
            object.__setattr__(self, "follow", replace(self.follow, reverse_transform=reverse))

    @property
    def source_connection(self) -> Connection:
        return self.connection.overlaid(self.from_connection)

    @property
    def target_connection(self) -> Connection:
        return self.connection.overlaid(self.to_connection)

    @property
    def run_name(self) -> str | None:
        """The `--job-id` of this job.

        A child job has none, nor has an audit, which writes nothing.
        """
        return None if self.parent or self.follow.audit else self.job.job_id

    @property
    def writes(self) -> bool:
        """Whether the command can write to a target, and does not only read."""
        return self.command not in READ_ONLY or self.check.repair

    @property
    def edits(self) -> bool:
        """Whether the command changes the items of its one table, or of each of a pattern."""
        return self.command in ("update", "delete")

    @property
    def has_many_tables(self) -> bool:
        """Whether a `*` makes this a multi-table job."""
        if self.command not in ("copy", "verify", "update", "delete") or self.parent:
            return False
        source, target = self.source_address, self.target_address
        # In a source path, a `*` is a glob, and all the files that it matches belong to one table.
        return (
            (source.is_table and source.has_wildcard)
            or (target.has_wildcard and (self.command == "copy" or target.is_table))
            or ("*" in (self.read.table or "") and source.kind != "database")
        )

    def may_be_table_or_path(self, side: str, given: object) -> bool:
        """Whether neither the text, the command nor a format says which of the two is meant."""
        format = self.format.from_format if side == "source" else self.format.to_format
        is_settled = format or self.command in ("undo", "rewind")
        is_settled = is_settled or side in _BARE_TABLES.get(self.command, ())
        return is_bare_word(given) and not is_settled

    def option_that_does_not_apply(
        self, source: str, source_uses: Collection[str], target_uses: Collection[str]
    ) -> str | None:
        """Return the refusal of an option that neither the source nor the target uses."""
        for name, flag in self._given.items():
            if name in source_uses or name in target_uses:
                continue
            if name == "overwrite" and (self.job.rejects or self.check.diff):
                continue
            # An Embulk job has no such option: it always keeps empty cells.
            if name == "empty" and self.command == "run":
                continue
            if name in SOURCE_OPTIONS:
                return refusal_for_source(flag, source, self.target_address)
            if name in _TARGET_OPTIONS:
                return f"{flag} does not apply to the target {self.target_address}. Leave it out."
        return None

    def unused_option(
        self, source: str, source_uses: Collection[str], target_uses: Collection[str]
    ) -> str | None:
        """Return why an option would be ignored, given those that the source and the target use."""
        if refusal := self.option_that_does_not_apply(source, source_uses, target_uses):
            return refusal
        shape = self.shape
        kinds = {kind.lower() for kind in shape.types.values()}
        if shape.date_format and "epoch" not in kinds:
            return "--date-format needs --type COLUMN:epoch. Give both, or neither."
        # A table may declare a number, as the type of a key or of its TTL.
        has_numbers = (
            "n" in kinds or shape.infer or self.command == "verify" or self.target_address.is_table
        )
        if shape.decimal_comma and not has_numbers:
            return "--decimal-comma needs --type COLUMN:N or --infer. Give both, or neither."
        if (
            self.write.at_least_once
            and self.write.update_expression is None
            and not (isinstance(self.source, str) and self.source == self.target)
        ):
            return "--at-least-once needs --update-expression. Give both, or neither."
        if self.format.plain and self.format.to_format == "dynamodb-json":
            return "--plain and --to-format dynamodb-json contradict each other. Choose one."
        return None

    @property
    def _groups(self) -> tuple[Any, ...]:
        return (
            self.format,
            self.read,
            self.shape,
            self.write,
            self.pace,
            self.job,
            self.check,
            self.follow,
            self.mark,
            self.export,
            self.importing,
            self.inspect,
            self.period,
            self.rewind,
        )

    @property
    def _given(self) -> dict[str, str]:
        """The options that were given, each with its flag."""
        given = {name: flag for group in self._groups for name, flag in _given(group).items()}
        for side, connection in (("from", self.from_connection), ("to", self.to_connection)):
            for flag in _given(connection or Connection()).values():
                given.setdefault(f"{side}_connection", f"--{side}-{flag[2:]}")
        if self.verify:
            given["verify"] = "--verify"
        return given

    def _parse_addresses(self) -> None:
        for side in ("source", "target"):
            given = getattr(self, side)
            is_path_object = isinstance(given, os.PathLike)
            given = os.fspath(given) if is_path_object else given
            if self.may_be_table_or_path(side, given):
                if is_path_object:
                    given = f"./{given}"
                elif not glob.glob(given):  # noqa: PTH207
                    given = f"ddb://{given}"
            connection = getattr(self, f"{side}_connection")
            bare_tables = side in _BARE_TABLES.get(self.command, ())
            address = Address.parse(given, connection, bare_tables=bare_tables)
            object.__setattr__(self, side, given)
            object.__setattr__(self, f"{side}_address", address)

    def _check_command(self) -> None:
        for group in self._groups:
            taken = OPTIONS[self.command].get(type(group), ())
            for name, flag in _given(group).items():
                if name not in taken:
                    raise DynaferryError(f"{self.command} does not take {flag}. Leave it out.")
        source, target = self.source_address, self.target_address
        if self.command == "sync":
            check_sync(source, target, self._given)
        is_backup = source.kind in ("local", "s3")
        if self.command == "changes" and not (source.is_table or is_backup):
            raise DynaferryError(f"{source} is neither a table nor a continuous backup's folder.")
        if self.command == "changes" and source.is_table and self.read.table:
            raise DynaferryError(
                f"--table chooses within a backup, and {source} is a table. Leave it out, or for a "
                f"folder write {source.reference}/."
            )
        if self.command == "rewind" and not (is_backup or self.source == self.target):
            raise DynaferryError(f"{source} is not the folder of a continuous backup.")
        if self.command == "rewind" and self.rewind.at is None:
            raise DynaferryError(
                "rewind needs --at, the last second at which the items were right. `dynaferry "
                f"changes {target.reference}` shows what has changed, and when."
            )
        if self.command == "export" and target.kind != "s3":
            raise DynaferryError(
                "export writes only to S3. For a file: "
                f"dynaferry copy ddb://{source.reference} {target}"
            )
        if self.command == "import" and source.kind != "s3":
            raise DynaferryError(
                "import reads only from S3. For a file: "
                f"dynaferry copy {source} ddb://{target.reference}"
            )

    def _check_job_id(self) -> None:
        name = self.job.job_id
        if name is None:
            return
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_JOB_ID):
            raise DynaferryError(
                f"--job-id {quoted(name)} is not a name. Give 1 to {_LONGEST_JOB_ID} printable "
                "characters. If it comes from a variable, check that this is set."
            )
        if self.target_address.kind == "pipe":
            raise DynaferryError(
                "With --job-id a finished job writes nothing, so a second run would leave the pipe "
                "empty. Leave it out, or write to a file."
            )

    def _check_mask_key(self) -> None:
        needs = {
            "verify compares with the masks of a copy": self.command == "verify",
            "each run of sync must give the same masks": self.command == "sync",
            "each --incremental run must give the same masks": self.read.incremental,
        }
        for why, applies in needs.items():
            if applies:
                refuse_random_key(self.shape, why)


def loaded_shape(shape: Shape) -> Shape:
    """Return the shape with its transform loaded, or raise if any part of it is malformed."""
    check_values(shape)
    shape = replace(with_mask_key(shape), transform=transforms.resolve(shape.transform))
    Shaper(shape, None)
    return shape


def _given(group: Any) -> dict[str, str]:
    defaults = type(group)()
    if isinstance(group, Pace) and group.workers == 1:
        # Every command can run in one process, even one that has no workers to choose.
        group = replace(group, workers=None)
    return {
        option.name: flag_of(option)
        for option in fields(group)
        if getattr(group, option.name) not in (getattr(defaults, option.name), [], (), {})
    }
