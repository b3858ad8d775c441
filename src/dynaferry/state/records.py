"""What is stored about a job."""

from typing import Any, TypedDict

import msgspec

from dynaferry.model.batches import Omissions
from dynaferry.model.writes import Counts
from dynaferry.state.migration_records import MigrationRecord


class OutputRecord(msgspec.Struct, kw_only=True):
    """What a job with a file or a backup as its target has put there."""

    backup_id: str | None = None
    # The writer reports these four once the output is complete.
    notes: list[str] = []
    formulas_guarded: int | None = None
    athena_ddl: str | None = None
    differing_columns: list[str] = []
    # The target file may exist because this job wrote it. Its content tells.
    file_begun: bool = False
    # This is the number of files in a folder of Parquet, once they are all staged.
    files: int | None = None


class ServerRecord(msgspec.Struct, kw_only=True):
    """The exports or imports that the job asks DynamoDB to run."""

    # The requests are saved with their tokens before they are sent. This is `None` until then.
    requests: list[dict[str, Any]] | None = None
    # There is an ARN for each request that is known to have started.
    arns: list[str] = []
    # The requests were left to run, with `--no-wait`.
    detached: bool = False


class UsedTable(msgspec.Struct, frozen=True, kw_only=True):
    """A table that a named run reads or writes."""

    is_target: bool
    # This is the table's name or its ARN.
    reference: str
    region: str
    id: str
    keys: tuple[str, ...]


class NamedRun(msgspec.Struct, kw_only=True):
    """What a run with `--job-id` was asked to do. A later run with that name must ask the same."""

    name: str
    # A digest of the command, its target and the options that decide the result.
    options: str
    # The source as it was given, and if it is files, a digest of their content.
    source: str | None
    content: str | None = None
    tables: list[UsedTable] = []


class JobRecord(msgspec.Struct, kw_only=True):
    """What a job must remember between runs, besides its checkpoint."""

    # The job may have changed its target, so its state is kept until it is finished.
    started: bool = False
    # The target is whole, and only the clean-up is left.
    committed: bool = False
    began: float | None = None
    # These say which job it is, as in `JobIdentity`.
    title: str = ""
    ends: str | None = None
    source_path: str | None = None
    destination: str | None = None
    repeats_updates: bool | None = None
    parent: str | None = None
    content: str | None = None
    portable_id: str | None = None
    # This is `None` until the signatures are recorded.
    signatures: list[str] | None = None
    resumable: bool = True
    run: NamedRun | None = None
    # If the target's name is a `strftime` pattern, these are a digest of the command and the name.
    pattern: str | None = None
    target: str | None = None
    # The id of an incremental load's position, and where its run will end, if that is known.
    position: str | None = None
    position_end: list[int | str] | None = None
    fingerprint: str | None = None
    pin: str | None = None
    created_target: bool = False
    found_target_empty: bool = False
    rejects_file: str | None = None
    # This is the rejects file of the run before a restart, which the job may replace.
    earlier_rejects_file: str | None = None
    # The id in the header of its undo log.
    undo_log: str | None = None
    # The job edits its table in place, with guarded writes.
    edits: bool = False
    # A percentage in `--max-deletes` is taken of this number.
    items_at_start: int | None = None
    deletes_counted: bool = False
    # These are the number of items that were updated from records which later had another key, and
    # the file that lists their keys.
    counted_twice: int = 0
    counted_twice_file: str | None = None
    # A random key of `--mask` is stored itself, and a given one only as a digest.
    mask_key: str | None = None
    mask_key_digest: str | None = None
    # The value that `mark` sets.
    mark: str | None = None
    output: OutputRecord = msgspec.field(default_factory=OutputRecord)
    server: ServerRecord = msgspec.field(default_factory=ServerRecord)
    migration: MigrationRecord = msgspec.field(default_factory=MigrationRecord)

    @property
    def unfinished_name(self) -> str | None:
        """The `--job-id` of an unfinished job.

        A migration that is over keeps its state, but is finished.
        """
        return self.run.name if self.run and not self.migration.is_over else None


class Checkpoint(msgspec.Struct, kw_only=True):
    """A job's totals up to the saved positions of its parts."""

    counts: Counts = msgspec.field(default_factory=Counts)
    # These four are the sums of the fields of the same names in `Ack`.
    shaped: int = 0
    dropped: frozenset[str] = frozenset()
    partial: bool = False
    omissions: Omissions = msgspec.field(default_factory=Omissions)
    progress: float = 0
    seconds: float = 0
    keys_length: int = 0
    # This is what `Sink.checkpoint` returned.
    sink: Any = None


class PartState(msgspec.Struct, array_like=True):
    """How far one part of the source is durably written."""

    position: Any = None
    finished: bool = False


class Status(TypedDict, total=False):
    """What a job shows to `dynaferry jobs`. Its file is not synced, so it decides nothing."""

    title: str
    pid: int
    host: str
    updated: float
    # This is the job of many tables that the job is a part of.
    parent: str | None
    # This is the job's `--job-id`.
    name: str | None
    phase: str
    progress: float | None
    paused: bool
    # This says why requests keep failing, while they do.
    trouble: str | None
    read: int
    written: int
    deleted: int
    skipped: int
    rejected: int
    lag: float | None
    spool_records: int
    spool_bytes: int
    # These say whether a cut-over would be short now, and in words how near that is.
    verified: bool
    verification: str | None
    dirty_keys: int
    differences: int
    # A cut-over that compares the tables in full is likely to take this long.
    cutover_seconds: int | None
    # A continuous backup can restore up to this second since 1970, which is 0 until it can any.
    restorable: int
    late_changes: int
    gaps: int


class Controls(TypedDict, total=False):
    """What other processes ask of a running job."""

    paused: bool
    # These are new limits on reads and writes.
    Read: str | float
    Write: str | float
    # A request for a cut-over.
    cutover: dict[str, Any]
