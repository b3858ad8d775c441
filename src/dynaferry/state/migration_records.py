"""What is stored about a live migration."""

from typing import Any

import msgspec

# These are keys of a migration's `lineage`.
OLD_TABLE, NEW_TABLE = "The source table was re-created", "The target table was re-created"


class BaselineRecord(msgspec.Struct, kw_only=True):
    """A migration's full comparison. Every write since it began has been marked."""

    # These are the runs of other jobs that had last written to either table when it began.
    repairs: list[str]
    shares: int
    done: bool = False
    # These count the source's items, and the target's own items.
    items: int = 0
    ignored: int = 0


class SwitchRecord(msgspec.Struct, kw_only=True):
    """A cut-over or a rollback, and how far the stream of the table that was left had been read."""

    time: float
    stream: str
    shards: list[Any]
    stream_closed: bool


class FollowedLog(msgspec.Struct, kw_only=True):
    """The continuous backup that a migration follows in place of a stream."""

    folder: str
    # This is the id of the span that it follows.
    span: str
    # These are the view of the restore that is its backfill, and the place in the log after that.
    view: list[Any]
    start: list[int]
    # The target may still hold items of an earlier run that the backfill does not have.
    may_have_leftovers: bool = False


class MigrationRecord(msgspec.Struct, kw_only=True):
    """How far a live migration has come."""

    # These ids must stay the same during the migration. Each is stored under the message that
    # reports its change.
    lineage: dict[str, str | None] | None = None
    log: FollowedLog | None = None
    via_export: str | None = None
    # The scan or the export shows every change that was made before this time.
    replays_from: float = 0
    scan_begun: bool = False
    backfilled: bool = False
    backfilled_at: float | None = None
    # This is the last time at which a backfill write was, or may have been, unacknowledged.
    backfill_doubt: float = 0
    # These options, once given, hold for later runs.
    verifies: bool = False
    reversible: bool = False
    overwrites: bool = False
    one_way: bool = False
    # This is FILE.py:FUNC, or "" for a function that each run must be given.
    reverse_transform: str | None = None
    reverse_fingerprint: str | None = None
    settle: float | None = None
    # This is the longest time that a change has taken to show in a stream.
    slowest: float = 0
    baseline: BaselineRecord | None = None
    # This is the ARN of the new table's stream, once it is followed.
    back_stream: str | None = None
    # The job has switched off the stream that it follows, or is about to.
    stream_closed: bool = False
    cut_over: bool = False
    # Between these times the job wrote to the old table without logging its writes.
    wrote_back_at: float | None = None
    wrote_back_until: float | None = None
    rolled_back: bool = False
    switch: SwitchRecord | None = None
    # The migration gives each item the key that it has in the source.
    keeps_keys: bool = False
    # These are the paths in the job's `--mask`.
    masked: list[str] = []
    # The migration would carry any item of its target back.
    takes_every_key: bool = False
    # The target may hold an earlier migration's items, whose keys the job has no record of.
    took_over: bool = False
    # This is the time at which the job's latest run began.
    last_run: float = 0

    @property
    def has_moved(self) -> bool:
        """Whether the application has been told to use the new table, and not to go back."""
        return self.cut_over and not self.rolled_back

    @property
    def table_ids(self) -> tuple[str | None, str | None]:
        """The ids of the old table and the new one."""
        lineage = self.lineage or {}
        return lineage.get(OLD_TABLE), lineage.get(NEW_TABLE)

    @property
    def is_over(self) -> bool:
        return self.rolled_back or (self.cut_over and not self.reversible)
