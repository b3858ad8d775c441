"""The rows of one snapshot of an Iceberg table, as a source."""

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from dataclasses import replace

from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Table

from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.columns import OVERFLOW_ID, own_schema
from dynaferry.connectors.iceberg.contents import Contents, read_contents
from dynaferry.connectors.iceberg.reading import read_file, without
from dynaferry.connectors.iceberg.records import Record, is_new, record_of
from dynaferry.connectors.iceberg.rows import StoredRows
from dynaferry.connectors.source import (
    BlockingSource,
    Coverage,
    Evidence,
    Origin,
    Parts,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
)
from dynaferry.formats.arrow.to_items import ForeignRows, Rows
from dynaferry.model.batches import BATCH_RECORDS, Batch, Items, Omissions, Position
from dynaferry.runtime.runtime import Runtime


@asynccontextmanager
async def open_iceberg(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator["IcebergSource"]:
    with closing(CatalogLink(request.address, runtime)) as link:
        table = await link.call(link.find)
        if table is None:
            raise DynaferryError(f"{link} does not exist. Check its catalog and its name.")
        record = record_of(table, str(link))
        if is_new(table) or (record and record.spec is None):
            raise DynaferryError(
                f"{link} has no rows yet, because the job that made it has not published its scan. "
                "Wait for that job, or resume it."
            )
        with closing(IcebergSource(link, table, record, request.format.null)) as source:
            await source.describe()
            yield source


class IcebergSource(BlockingSource):
    """Gives the items of a table that dynaferry made, and the rows of any other.

    A position is a snapshot's id, the number of one of its files, and a row of that file. So a
    resume reads the snapshot that its job began with.
    """

    def __init__(
        self, link: CatalogLink, table: Table, record: Record | None, null: str | None = None
    ) -> None:
        self._link, self._table, self._record, self._null = link, table, record, null
        self._contents = Contents()
        uuid = str(table.metadata.table_uuid)
        scope = record.scope if record else None
        self.info = SourceInfo(
            name=str(link),
            options=frozenset({"from_connection", *([] if record else ["null"])}),
            identity=SourceIdentity(location=link.location, records=uuid, fingerprint=uuid),
            parts=Parts(ordered=False),
            origin=Origin(table_arn=record.table_arn, as_of=record.as_of) if record else Origin(),
            keys=record.keys if record else None,
            coverage=Coverage(
                partial=bool(scope.partial),
                projected=bool(scope.projected),
                cut_maps=scope.cut_maps,
                shaped=scope.shaped,
            )
            if scope
            else Coverage(),
        )

    async def describe(self) -> None:
        """Add the table's size and its first rows to `info`."""
        first = await self.first_batch()
        rows = self._contents.rows
        evidence = Evidence(samples=[first], fully_sampled=first.count == rows)
        self.info = replace(self.info, evidence=evidence, size=rows, estimated_items=rows)

    async def confirm(self) -> None:
        """Do nothing, because a snapshot never changes."""

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        with self._link.explained():
            yield from self._batches(after)

    def _batches(self, after: Position) -> Generator[Batch, None, None]:
        table, name = self._table, self.info.name
        id, first, skip = after or (table.metadata.current_snapshot_id, 0, 0)
        snapshot = table.snapshot_by_id(id or 0)
        if snapshot is None and id is not None:
            raise ChangedError(f"The snapshot of {name} that the job was reading has expired.")
        contents = self._contents = read_contents(table.io, snapshot, self._contents, name)
        schema, omissions = table.schema(), None
        rows: Rows
        if record := self._record:
            ours = {OVERFLOW_ID, *record.meanings}
            names = [(id, schema.find_column_name(id)) for id in schema.field_ids - ours]
            omissions = Omissions(columns=frozenset(str(name) for _, name in names))
            schema = own_schema(schema, record.meanings, name)
            rows = StoredRows(schema, record.meanings)
        else:
            rows = ForeignRows(schema_to_pyarrow(schema), None, self._null, frozenset(), ())
        is_empty = True
        for number, path in list(enumerate(sorted(contents.data)))[first:]:
            end = 0
            for whole in read_file(table, contents.data[path], schema):
                for at in range(max(0, skip - end), len(whole), BATCH_RECORDS):
                    some = whole.slice(at, BATCH_RECORDS)
                    live = without(some, end + at, contents.deleted[path])
                    if len(live):
                        batch, is_empty = rows.batch(rows.records(live, live)), False
                        batch.origin, batch.lines, batch.omissions = (
                            name,
                            [0] * len(live),
                            omissions,
                        )
                        batch.position, batch.progress = (
                            [id, number, end + at + len(some)],
                            len(live),
                        )
                        yield batch
                end += len(whole)
            skip = 0
        if is_empty and after is None:
            position = [id, len(contents.data), 0]
            yield Items(records=[], columns=rows.columns, position=position, origin=name)


class CurrentRows(IcebergSource):
    """A table that a job is writing. Each read from the start is of its newest snapshot."""

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        self._table = self._link.retrying(self._link.find) or self._table
        self._record = record_of(self._table, self.info.name)
        yield from super().batches(after)
