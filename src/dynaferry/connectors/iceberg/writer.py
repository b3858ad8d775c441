"""One run's commits: fenced, and applied once however their replies are lost.

Each commit adds a snapshot and requires the one that it read, so two attempts can never both land.
PyIceberg's own commit is not used. Its retry would apply a stale writer's batch, and after a lost
reply its clean-up would remove files that the table names.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from dynaferry.base.errors import ChangedError, DynaferryError, FencedError
from dynaferry.connectors.iceberg import expiry
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.columns import grown, own_schema
from dynaferry.connectors.iceberg.contents import Contents, read_contents
from dynaferry.connectors.iceberg.edits import Edit
from dynaferry.connectors.iceberg.file_io import StoreFileIO
from dynaferry.connectors.iceberg.key_digests import DigestCache
from dynaferry.connectors.iceberg.pending import Pending
from dynaferry.connectors.iceberg.records import POSITION, RECORD, Record, history_of, record_of
from dynaferry.connectors.iceberg.snapshots import commit_request, write_snapshot
from dynaferry.connectors.iceberg.writing import NewFiles
from dynaferry.spec.values import most_deletes
from dynaferry.state.held_positions import Commit, counted_by_name

# A catalog may drop the properties that a table is created with, so the first claim sets these.
_FIRST_PROPERTIES = {expiry.REMOVES_METADATA: "true", "write.metadata.previous-versions-max": "20"}

# This is given the table as it is, and returns the record and the position that a claim stores.
Claiming = Callable[[Table], tuple[Record, Commit | None]]


@dataclass(frozen=True, kw_only=True)
class Publication:
    """What a commit does with the waiting writes."""

    pending: Pending
    # The writes are all that the table is to hold.
    replaces: bool
    # This is as in `--max-deletes`. If it is not `given`, it is the default of `--delete-where`.
    max_deletes: int | str | None = None
    is_given: bool = True
    # These are new values for fields of the record.
    describes: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Published:
    """What became of the rows that a table had before a commit."""

    deleted: int = 0
    untouched: int = 0


@dataclass
class _Attempts:
    """What the attempts at one commit share."""

    new_files: NewFiles | None = None
    # For the snapshot of each attempt that was sent: the table that it read, the new files that it
    # names, and its edit.
    sent: dict[int, tuple[TableMetadata, set[str], Edit]] = field(default_factory=dict)
    # The new rows are written again only if another engine has changed the schema meanwhile.
    rows: dict[str, tuple[list[DataFile], Counter[str]]] = field(default_factory=dict)


class Writer:
    """Does the blocking work of an `IcebergSink`."""

    def __init__(self, link: CatalogLink, table: Table, digests: Path) -> None:
        self._link, self._uuid = link, table.metadata.table_uuid
        self._digests = DigestCache(digests / str(self._uuid))
        self._run = secrets.token_hex(8)
        self._contents = Contents()
        # This is the record of the run's last commit.
        self.record: Record

    async def claim(self, claiming: Claiming) -> None:
        """Fence every earlier run with an empty snapshot, as properties alone fence nobody."""
        attempts, earlier = _Attempts(), list[Record]()

        def attempt(table: Table) -> Table:
            nonlocal attempts
            if (before := record_of(table, str(self._link))) and before.run == self._run:
                return table
            if attempts.sent and before and before.run not in [one.run for one in earlier]:
                # An attempt may have landed before that run's claim. Its files must then stay, and
                # that run removes the later ones that have this run's name.
                attempts, self._run = _Attempts(), secrets.token_hex(8)
            earlier[:] = filter(None, [before])
            record, commit = claiming(table)
            record = replace(record, epoch=record.epoch + 1, run=self._run, counter=0)
            return self._send(self._edit(table, record, attempts), commit, attempts)

        table = await self._link.call(lambda: self._on_newest(attempt))
        await self._link.call(lambda: self._after_landing(table, attempts, earlier))

    async def commit(self, commit: Commit, publication: Publication | None) -> Published:
        attempts = _Attempts()

        def attempt(table: Table) -> Table:
            record = record_of(table, str(self._link))
            if record and record.run == self._run and record.snapshot in attempts.sent:
                return table
            record = self._refuse_unless_ours(table, record)
            edit = self._edit(table, replace(record, finished=commit.finished), attempts)
            if publication:
                self._publish(edit, publication, attempts)
            return self._send(edit, commit, attempts)

        table = await self._link.call(lambda: self._on_newest(attempt))
        edit = await self._link.call(lambda: self._after_landing(table, attempts, []))
        untouched = edit.contents.rows - edit.replaced - edit.deleted
        return Published(deleted=edit.deleted, untouched=untouched)

    def _on_newest(self, attempt: Callable[[Table], Table]) -> Table:
        """Make an attempt. If it fails on a table that has changed meanwhile, it is made again."""
        table = self._load()
        try:
            return attempt(table)
        except (DynaferryError, OSError) as error:
            # Another run's claim, or an expiry, removes files that the attempt may be using.
            self._link.check_open()
            if self._load().metadata_location == table.metadata_location:
                raise
            raise CommitFailedException(error) from None

    def _load(self) -> Table:
        table = self._link.find()
        if table is None or table.metadata.table_uuid != self._uuid:
            raise ChangedError(f"{self._link} has been dropped while the job was writing to it.")
        if table.format_version != 2:
            raise DynaferryError(
                f"{self._link} has been changed to version {table.format_version} of Iceberg, and "
                "dynaferry writes only version 2. Choose another table."
            )
        return table

    def _refuse_unless_ours(self, table: Table, record: Record | None) -> Record:
        if record is None or (record.run, record.counter) != (self._run, self.record.counter):
            raise FencedError(
                f"Another run has taken over {self._link}, or its catalog has been put back to an "
                "earlier time."
            )
        history = history_of(table, record)
        if history.rolled_back:
            raise ChangedError(f"{self._link} has been rolled back, so it lacks some changes.")
        return replace(record, mirrors=None) if history.edited else record

    def _edit(self, table: Table, record: Record, attempts: _Attempts) -> Edit:
        name = str(self._link)
        self._contents = read_contents(table.io, table.current_snapshot(), self._contents, name)
        attempts.new_files = attempts.new_files or NewFiles(
            io=table.io, location=table.location(), prefix=record.file_prefix, digests=self._digests
        )
        # A catalog may hand out short-lived credentials with each load.
        attempts.new_files.io = table.io
        return Edit(
            table=table,
            contents=self._contents,
            record=record,
            schema=table.schema(),
            own=own_schema(table.schema(), record.meanings, name),
            spec=table.specs().get(-1 if record.spec is None else record.spec),
            new_files=attempts.new_files,
            check_open=self._link.check_open,
        )

    def _publish(self, edit: Edit, publication: Publication, attempts: _Attempts) -> None:
        pending, metadata = publication.pending, edit.table.metadata
        outdated = edit.delete_rows(pending, everything=publication.replaces)
        self._check_deletes(edit, publication)
        observed = pending.observed()
        fields, meanings = grown(edit.schema, metadata.last_column_id, edit.record, observed)
        if meanings != edit.record.meanings:
            edit.schema = Schema(
                *fields,
                schema_id=max(schema.schema_id for schema in metadata.schemas) + 1,
                identifier_field_ids=edit.schema.identifier_field_ids,
            )
            edit.own = own_schema(edit.schema, meanings, str(self._link))
        edit.record = replace(edit.record, meanings=meanings, **publication.describes)
        edit.spec = _first_spec(edit) if edit.spec is None else edit.spec
        layout = edit.own.model_dump_json()
        if layout not in attempts.rows:
            attempts.rows[layout] = edit.write_rows(pending, observed, outdated)
        files, overflowed = attempts.rows[layout]
        edit.added += files
        overflowed_so_far = counted_by_name(edit.record.overflowed, overflowed)
        edit.record = replace(
            edit.record, spec=edit.spec.spec_id, published=True, overflowed=overflowed_so_far
        )
        # A later attempt is kept short, so that it can get between another engine's commits.
        if not (attempts.sent or self._link.is_kept_by_service(edit.table)):
            edit.compact(len(pending))
        edit.write_deletes()

    def _check_deletes(self, edit: Edit, publication: Publication) -> None:
        limit, rows = publication.max_deletes, edit.contents.rows
        if limit is not None and edit.deleted > most_deletes(limit, rows):
            bound = f"--max-deletes {limit} allows" if publication.is_given else "half"
            raise DynaferryError(
                f"This would delete {edit.deleted:,} of the {rows:,} rows in {self._link}, which "
                f"is more than {bound}. If they should go, give --max-deletes {edit.deleted}. If "
                "the source was wrong, fix it and give --restart, as a resume does not read it "
                "again."
            )

    def _send(self, edit: Edit, commit: Commit | None, attempts: _Attempts) -> Table:
        table, metadata, record = edit.table, edit.table.metadata, edit.record
        specs = table.specs() | ({edit.spec.spec_id: edit.spec} if edit.spec else {})
        before = len(edit.new_files.paths)
        snapshot = write_snapshot(edit, specs, _summary_notes(record, commit))
        record = replace(
            record,
            counter=record.counter + 1,
            snapshot=snapshot.snapshot_id,
            sequence=snapshot.sequence_number,
        )
        properties = {} if RECORD in table.properties else dict(_FIRST_PROPERTIES)
        properties[RECORD] = msgspec.json.encode(record).decode()
        properties[POSITION] = commit.position if commit else "null"
        expired = [] if self._link.is_kept_by_service(table) else expiry.due_to_expire(metadata)
        request = commit_request(edit, snapshot, properties, expired)
        named = {*edit.new_files.paths[before:], *(file.file_path for file in edit.added)}
        attempts.sent[snapshot.snapshot_id] = metadata, named, edit
        self._link.check_open()
        reply = self._link.commit(table, request)
        return Table(table.name(), reply.metadata, reply.metadata_location, table.io, table.catalog)

    def _after_landing(self, table: Table, attempts: _Attempts, earlier: list[Record]) -> Edit:
        """Take the commit's record, and remove the files that no snapshot can ever name now."""
        record = record_of(table, str(self._link))
        if record is None or record.snapshot not in attempts.sent:
            raise DynaferryError(
                f"The catalog of {self._link} has not stored the table's properties, which hold "
                "the job's position. Use a catalog that does."
            )
        self.record = record
        before, named, edit = attempts.sent[record.snapshot]
        self._contents.deletes |= edit.new_deletes
        added = [f.file_path for f in edit.added if f.content == DataFileContent.DATA]
        self._digests.keep_only([*edit.contents.data.keys() - edit.removed, *added])
        if not self._link.is_kept_by_service(table):
            # A file that is left wastes space and does no other harm.
            with suppress(DynaferryError, OSError):
                unused = set(edit.new_files.paths) - named
                unused.update(_left_by(table, earlier) if record.counter == 1 else ())
                for path in [*unused, *expiry.files_to_remove(table.io, before, table.metadata)]:
                    self._link.check_open()
                    table.io.delete(path)
        return edit


def _first_spec(edit: Edit) -> PartitionSpec:
    """Return the spec of `--partition-by`, whose columns exist only from the first rows on."""
    metadata, meanings = edit.table.metadata, edit.record.meanings
    if not edit.record.partition_by:
        return next(spec for spec in metadata.partition_specs if not spec.fields)
    columns = {meanings[f.field_id][0]: f for f in edit.own.fields if f.field_id in meanings}
    chosen = (columns[name] for name in edit.record.partition_by)
    fields = (
        PartitionField(column.field_id, id, IdentityTransform(), column.name)
        for id, column in enumerate(chosen, max(999, metadata.last_partition_id or 0) + 1)
    )
    return PartitionSpec(*fields, spec_id=max(edit.table.specs()) + 1)


def _summary_notes(record: Record, commit: Commit | None) -> dict[str, str]:
    """Say how far the job has come. The shards' places would swell each of thousands of these."""
    position = {
        "counts": commit and commit.held.checkpoint.counts,
        "exported_until": record.exported and record.exported.until,
    }
    return {
        "dynaferry.job": record.job,
        "dynaferry.epoch": str(record.epoch),
        POSITION: msgspec.json.encode(position).decode(),
    }


def _left_by(table: Table, fenced: list[Record]) -> Iterable[str]:
    """List the files that the runs before a claim left half written, or wrote for no commit."""
    place = isinstance(table.io, StoreFileIO) and table.io.place_of(table.location())
    if not place:
        return []
    store, root = place[0], place[1].rstrip("/")
    names = [one.file_prefix for one in fenced if not one.finished]
    names += [] if store.remote else [".dynaferry-"]
    starts = (f"{root}/{folder}/{name}" for folder in ("data", "metadata") for name in names)
    return [file.path for start in starts for file in store.starting_with(start)]
