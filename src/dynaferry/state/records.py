"""What is stored about a job."""

from typing import Any, TypedDict

import msgspec

from dynaferry.model.batches import Omissions
from dynaferry.model.writes import Counts
from dynaferry.state.migration_records import MigrationRecord


class OutputRecord(msgspec.Struct, kw_only=True):
    """What a job with a file or a backup as its target has put there."""

    backup_id: str | None = None
    # What its writer had to say, once it is whole.
    notes: list[str] = []
    formulas_guarded: int | None = None
    athena_ddl: str | None = None
    differing_columns: list[str] = []
    # The target file may exist because this job wrote it. Its content tells.
    file_begun: bool = False
    # How many a folder of Parquet gets, once they are all staged.
    files: int | None = None


class ServerRecord(msgspec.Struct, kw_only=True):
    """The exports or imports that the job asks DynamoDB to run."""

    # With their tokens, saved before they are sent. `None` until they are planned.
    requests: list[dict[str, Any]] | None = None
    # For each request that is known to have started.
    arns: list[str] = []
    # They were left to run, with `--no-wait`.
    detached: bool = False


class UsedTable(msgspec.Struct, frozen=True, kw_only=True):
    """A table that a named run reads or writes."""

    is_target: bool
    # Its name or its ARN.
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

    # It may have changed its target, so its state is kept until it is finished.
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
    # For a target whose name is a `strftime` pattern: a digest of the command, and the name.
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
    # That of the run before a restart, which the job may replace.
    earlier_rejects_file: str | None = None
    # The id in the header of its undo log.
    undo_log: str | None = None
    # The job edits its table in place, with guarded writes.
    edits: bool = False
    # What a percentage in `--max-deletes` is taken of.
    items_at_start: int | None = None
    deletes_counted: bool = False
    # How many items it updated from records that later had another key, and the file of their keys.
    counted_twice: int = 0
    counted_twice_file: str | None = None
    # The key of its `--mask` if that is random, or else a digest of it.
    mask_key: str | None = None
    mask_key_digest: str | None = None
    # The value that `mark` sets.
    mark: str | None = None
    output: OutputRecord = msgspec.field(default_factory=OutputRecord)
    server: ServerRecord = msgspec.field(default_factory=ServerRecord)
    migration: MigrationRecord = msgspec.field(default_factory=MigrationRecord)

    @property
    def unfinished_name(self) -> str | None:
        """Its `--job-id`. A migration keeps its state when it is over, but is then finished."""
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
    # What `Sink.checkpoint` gave.
    sink: Any = None


class PartState(msgspec.Struct, array_like=True):
    """How far one part of the source is durably written."""

    position: Any = None
    finished: bool = False


class Status(TypedDict, total=False):
    """What a job shows to `dynaferry jobs`. Its file is not synced, so it decides nothing."""

    title: str
    pid: int
    updated: float
    # The job of many tables that it is a part of.
    parent: str | None
    # Its `--job-id`.
    name: str | None
    phase: str
    progress: float | None
    paused: bool
    # Why requests keep failing, while they do.
    trouble: str | None
    read: int
    written: int
    deleted: int
    skipped: int
    rejected: int
    lag: float | None
    spool_records: int
    spool_bytes: int
    # A cut-over would be short now; and how near that is, in words.
    verified: bool
    verification: str | None
    dirty_keys: int
    differences: int
    # How long a cut-over is likely to take, if it would compare the tables in full.
    cutover_seconds: int | None


class Controls(TypedDict, total=False):
    """What other processes ask of a running job."""

    paused: bool
    # New limits.
    Read: str | float
    Write: str | float
    # A request for a cut-over.
    cutover: dict[str, Any]
