"""What dynaferry keeps in a table's properties, and what has happened to the table since."""

from dataclasses import dataclass
from datetime import datetime

import msgspec
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.manifests import Scope
from dynaferry.model.keys import KeyAttribute, KeySchema

VERSION = 1
RECORD, POSITION = "dynaferry.record", "dynaferry.position"

# For each field's id, these are the attribute that it holds, and the `kind` of its `Column`.
Meanings = dict[int, tuple[str, str]]


class Exported(msgspec.Struct, frozen=True, kw_only=True):
    """The end of the last export that was applied."""

    table_id: str
    until: datetime
    # This is a digest of the shape, the transform and the mask key that it was applied with.
    shaping: str


class Record(msgspec.Struct, kw_only=True):
    """What each commit stores beside the job's position."""

    version: int = VERSION
    # These describe the rows.
    key: tuple[KeyAttribute, ...]
    partition_by: tuple[str, ...] = ()
    meanings: Meanings = {}
    # This is the id of the partition spec for new rows, or `None` until rows are first published.
    spec: int | None = None
    scope: Scope = msgspec.field(default_factory=Scope)
    # If the rows are a whole table's items and nothing else, this is a digest of that table and of
    # the shape.
    mirrors: str | None = None
    exported: Exported | None = None
    # These say which DynamoDB table the rows last came from, what was masked, and how new they are.
    table_arn: str | None = None
    masked: tuple[str, ...] = ()
    as_of: datetime | None = None

    # A claim raises the epoch, and picks a random name for its run. Each commit raises the counter.
    epoch: int = 0
    run: str = ""
    counter: int = 0
    # These are the id and the sequence number of the last snapshot that dynaferry made.
    snapshot: int = 0
    sequence: int = 0

    # These describe the job that made the last claim.
    job: str = ""
    title: str = ""
    published: bool = False
    finished: bool = False
    overflowed: dict[str, int] = {}

    @property
    def keys(self) -> KeySchema:
        return KeySchema(self.key)

    @property
    def file_prefix(self) -> str:
        """How the names of the files begin that are written for the next commit."""
        return f"{self.run}-{self.counter + 1}-"


class _Versioned(msgspec.Struct):
    version: int


def record_of(table: Table, name: str) -> Record | None:
    """Return the table's record, or `None` if no job has claimed it."""
    if (text := table.properties.get(RECORD)) is None:
        return None
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise DynaferryError(f"{name} was written by a newer dynaferry. Upgrade to use it.")
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError as error:
        raise DynaferryError(
            f"The property {RECORD} of {name} is damaged: {error}. Put back the value that an "
            "earlier metadata file has, or drop the table and copy it again."
        ) from None


def is_new(table: Table) -> bool:
    """Return whether the table is as `--create` leaves it, before its first claim.

    The schema shows that, because some catalogs drop the properties that a table is created with.
    """
    return table.schema().column_names == [OVERFLOW] and not table.metadata.snapshots


@dataclass(frozen=True, kw_only=True)
class History:
    """What other engines have done since dynaferry's last commit."""

    rolled_back: bool
    # They have added, changed or deleted rows, and not only compacted files.
    edited: bool


def history_of(table: Table, record: Record) -> History:
    """Walk back from the current snapshot, as far as snapshots have not expired."""
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in table.metadata.snapshots}
    later: list[Snapshot] = []
    at = table.current_snapshot()
    while at and (at.sequence_number or 0) > record.sequence:
        later.append(at)
        at = snapshots.get(at.parent_snapshot_id or 0)
    has_expired = bool(later) and at is None and record.snapshot not in snapshots
    return History(
        rolled_back=not (has_expired or (at and at.snapshot_id == record.snapshot)),
        edited=any(not one.summary or one.summary.operation != Operation.REPLACE for one in later),
    )
