"""An Iceberg table as a target."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Shape
from dynaferry.base.wording import counted
from dynaferry.connectors.exports.folders import moment
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.columns import NEW_SCHEMA
from dynaferry.connectors.iceberg.pending import Pending
from dynaferry.connectors.iceberg.records import Record
from dynaferry.connectors.iceberg.sink import IcebergSink
from dynaferry.connectors.iceberg.source import CurrentRows
from dynaferry.connectors.iceberg.writer import Publication, Published, Writer
from dynaferry.connectors.source import AppliedExports, SourceInfo, SourceRequest
from dynaferry.engine.checks.names import check_partitions
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.contract import Abilities, TargetIdentity
from dynaferry.engine.targets.holding import Choose, HoldingTarget
from dynaferry.engine.targets.iceberg_loads import Load, shaping_of
from dynaferry.engine.targets.planned_iceberg import Found, check_definition, keys_for, location_of
from dynaferry.engine.targets.sides import FileTarget
from dynaferry.model.results import Summary
from dynaferry.spec.addresses import Address
from dynaferry.spec.identity import digest_of
from dynaferry.spec.values import given_keys
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.held_positions import Commit, Holdings
from dynaferry.state.jobs import JobState
from dynaferry.state.local_store import machine_store

if TYPE_CHECKING:
    from pyiceberg.table import Table

# This document of the job's state has the epoch and the input of the run that kept its writes.
_WAITING = "waiting"
_COMMIT_SECONDS, _IDLE_SECONDS = 60, 600
# The position must stay well within the 24 hours for which a stream keeps changes.
_LONGEST_COMMIT_SECONDS = 6 * 3600


class IcebergTarget(HoldingTarget):
    """A table that dynaferry made, whose properties hold the job's position."""

    abilities = Abilities(deletes=True)
    options = frozenset(
        {"create", "key", "sort_key", "allow_collisions", "location", "partition_by"}
        | {"overwrite", "verify", "to_connection"}
    )
    idle_seconds = _IDLE_SECONDS
    backfill_replaces = True
    # `find`, `lay_out`, `take` and `use_totals` set these, in turn.
    _found: Found
    _source: SourceInfo
    _load: Load
    _writer: Writer
    _sink: IcebergSink
    _totals: Checkpointer

    def __init__(self, address: Address, job: JobContext) -> None:
        super().__init__(address, job)
        self.commit_seconds = job.spec.follow.commit_every or _COMMIT_SECONDS
        if self.commit_seconds > _LONGEST_COMMIT_SECONDS:
            raise DynaferryError(
                f"--commit-every is at most {_LONGEST_COMMIT_SECONDS:,} seconds, since a stream "
                "keeps its changes for only a day.",
                code="usage",
            )
        self._link = CatalogLink(address, job.runtime, self.retry_for)
        job.resources.callback(self._link.close)
        self._is_sync = job.spec.command == "sync"
        self._overwrites = job.spec.format.overwrite or job.spec.follow.overwrite
        # If the source is exports, each is committed by itself, and this is the number of the next.
        self._follows_exports, self._stage = False, 0

    @classmethod
    async def find(cls, address: Address, job: JobContext) -> Self:
        target = cls(address, job)
        await target._look_up()
        if target.missing and not job.spec.write.create:
            raise DynaferryError(f"{address} does not exist. To make it, give --create.")
        check_definition(target._found, job.spec)
        if record := target._found.record:
            target.declared_keys = record.keys
        given = tuple(name for name, _ in given_keys(job.spec.write))
        target.key_names = record.keys.names if record else given
        return target

    def adapt(self, request: SourceRequest) -> SourceRequest:
        found, applied = self._found, AppliedExports()
        exported = found.record and found.record.exported
        if (
            exported
            and exported.shaping == shaping_of(self.job.spec.shape)
            and not found.is_rolled_back
        ):
            applied = AppliedExports(exported.table_id, exported.until)
        return replace(request, applied=AppliedExports() if self._overwrites else applied)

    @property
    def short_name(self) -> str:
        return self._link.identifier[-1]

    @property
    def missing(self) -> bool:
        return self._found.table is None

    @property
    def identity(self) -> TargetIdentity:
        table = self._found.table
        id = table and str(table.metadata.table_uuid)
        return TargetIdentity(id=id, location=self._link.location)

    def trouble(self) -> str | None:
        return self._link.trouble

    def lay_out(self, info: SourceInfo, shape: Shape) -> None:
        self._use_source(info)
        self.declared_keys = keys_for(self._found, self.job.spec.write, info, shape)

    async def check_source(self, survey: Survey, plan: Plan) -> None:
        if survey.source.info.identity.location == self.identity.location:
            raise DynaferryError(f"{self} is both source and target. Name another table.")
        if self._found.record is None:
            names = self.job.spec.format.partition_by
            check_partitions(survey.source.info, plan.shape, names, self.job.reporter)
        if not self._is_sync:
            self._load.check(self._found, self.keys)

    async def preview(self, summary: Summary) -> None:
        if self._found.has_rows and self._load.replaces:
            self.job.reporter.note(f"The job would replace all rows of {self}.")

    async def create(self) -> None:
        if not self.missing:
            return
        location = location_of(self.job.spec.write.location)
        version = {"format-version": "2"}
        create = partial(
            self._link.create, schema=NEW_SCHEMA, location=location, properties=version
        )
        await self._link.call(create)
        await self._look_up()
        assert self._found.table is not None
        folder = self._found.table.location()
        self.job.reporter.note(f"Created {self} in {folder}, with the key {self.keys}.")

    async def holdings(self) -> Holdings:
        return self._found.holdings()

    async def take(self, state: JobState, plan: Plan, choose: Choose) -> IcebergSink:
        input, exports = self._begin_taking(state, plan), self._source.origin.exports
        self._follows_exports = exports is not None
        waiting_for = digest_of(input, exports and exports.first)
        kept, at_lookup = state.document(_WAITING, tuple[int, str]), self._found.record
        rejects, goes_on = self._positions.rejects_in_state(), False

        def claiming(table: "Table") -> tuple[Record, Commit | None]:
            nonlocal goes_on
            found = self._found = Found.of(table, str(self))
            self._refuse_changes(found, at_lookup)
            self.held = choose(found.holdings(), input)
            if exports and not exports.continues:
                self.held = None
            record = found.record or Record(
                key=self.keys.primary, partition_by=tuple(self.job.spec.format.partition_by)
            )
            # No other run has had the table since this state's, so its writes are still wanted.
            goes_on = kept == (record.epoch, waiting_for) and not record.published
            fields: dict[str, object] = {"job": state.id, "title": state.title, "finished": False}
            if self.held is None:
                fields |= {"published": False, "overflowed": {}}
            if found.is_rolled_back:
                fields["exported"] = None
            if found.is_edited:
                fields["mirrors"] = None
            position = Commit.of(self.held, []) if self.held else None
            return msgspec.structs.replace(record, **fields), position

        assert self._found.table is not None
        digests = machine_store().folder("iceberg")
        writer = self._writer = Writer(self._link, self._found.table, digests)
        if state.record.committed and at_lookup:
            # Only the job's clean-up is left.
            writer.record = at_lookup
        else:
            await writer.claim(claiming)
            self.epoch = writer.record.epoch
            self._go_on(state, goes_on, rejects)
            state.save_document(_WAITING, (self.epoch, waiting_for))
        lengths = state.checkpoint().sink if goes_on else None
        self._sink = IcebergSink(
            self._link, writer, state.folder, lengths, self._publication, self._note_published
        )
        return self._sink

    def use_totals(self, totals: Checkpointer) -> None:
        self._totals, take = totals, self._positions.taker(totals, self._sink.checkpoint)

        def position() -> Commit:
            held = take().held
            checkpoint = msgspec.structs.replace(held.checkpoint, sink=None)
            if self._follows_exports:
                # The export's end says where to go on, and the next run numbers its parts anew.
                checkpoint = msgspec.structs.replace(checkpoint, keys_length=0, progress=0)
                held = msgspec.structs.replace(held, parts={}, documents={})
            return Commit.of(msgspec.structs.replace(held, checkpoint=checkpoint), [])

        self._sink.position = position

    def side(self) -> FileTarget:
        assert self._found.table is not None
        rows = CurrentRows(self._link, self._found.table, self._writer.record)
        return FileTarget(rows, Plan(keys=self.keys, ordered=False), overwrites=True)

    async def prepare(self, transfer: Transfer) -> None:
        # With --via-export, the source is an export only from here on.
        self._use_source(transfer.source.info)
        exports = self._source.origin.exports

        async def publish_export(stage: int) -> None:
            if exports and stage + 1 < len(exports.ends):
                await transfer.source.confirm()
                await self._sink.publish()
                self._stage = stage + 1

        transfer.after_stage = publish_export

    async def report(self, summary: Summary) -> None:
        summary.overflowed = dict(self._writer.record.overflowed)

    def state_after_failure(self) -> str:
        exported = self._writer.record.exported
        if self._writer.record.published and self._follows_exports and exported:
            return f"{self} shows the table as of {moment(exported.until)}."
        return f"{self} shows all of them or none, since they are published by one commit."

    def _use_source(self, info: SourceInfo) -> None:
        self._source = info
        self._load = Load(self.job.spec, info, self.id_of_sync, self._overwrites)

    async def _look_up(self) -> None:
        self._found = Found.of(await self._link.call(self._link.find), str(self))

    def _refuse_changes(self, found: Found, at_lookup: Record | None) -> None:
        """Make again, at the claim, the checks that another run or engine can have outdated."""
        spec, record = self.job.spec, found.record
        check_definition(found, spec)
        if record and record.keys != self.keys:
            raise DynaferryError(f"Another job has just given {self} the key {record.keys}.")
        if found.is_rolled_back and not (spec.job.restart or self._overwrites):
            raise DynaferryError(
                f"{self} has been rolled back, so it lacks changes that its position counts. To "
                "write all of the source again, give --restart."
            )
        if self._is_sync:
            return
        self._load.check(found, self.keys)
        if (record and record.exported) != (at_lookup and at_lookup.exported):
            raise DynaferryError(
                f"Another run has just applied an export to {self}. Run this again.",
                code="taken_over",
            )

    def _go_on(self, state: JobState, goes_on: bool, rejects: int) -> None:
        """Keep the state if its writes are still wanted, or else put it at the table's position."""
        if goes_on:
            if self._follows_exports:
                # More exports may have come since, and each has its stage.
                state.remove_document("stages")
            return
        if self.held and self.held.rejects > rejects:
            # Rejects are not masked, so the table cannot keep them as a database does.
            lost = counted(self.held.rejects - rejects, "reject")
            self.job.reporter.note(
                f"The job's state is lost, and with it {lost}. `dynaferry verify` lists the "
                "records that are still rejected."
            )
            self.held = msgspec.structs.replace(self.held, rejects=rejects)
        self._adopt(state, [])

    def _publication(self, pending: Pending) -> Publication:
        record, stage = self._writer.record, self._stage if self._follows_exports else None
        return self._load.publication(pending, record, self._totals, stage, self._found.has_rows)

    def _note_published(self, publication: Publication, published: Published) -> None:
        source, note = self._source.name, self.job.reporter.note
        if publication.replaces and published.deleted:
            note(f"Removed {counted(published.deleted, 'row')} that {source} does not give.")
        elif "mirrors" in publication.describes and published.untouched:
            note(
                f"Kept {counted(published.untouched, 'row')} that {source} has no record for. To "
                "replace all rows instead, give --overwrite."
            )
