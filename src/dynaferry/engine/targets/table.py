"""A DynamoDB table as a target."""

from dataclasses import replace
from functools import partial
from typing import Self

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Read, Shape
from dynaferry.connectors.dynamodb.attempts import Sender
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.senders import has_updated, logging_sender, sender_for
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.masks import clash_of_keys, remember_key
from dynaferry.engine.runner.sources import read_limits, write_limit
from dynaferry.engine.runner.undo_logs import check_undo_log, open_undo_log
from dynaferry.engine.targets.contract import Abilities, Target, TargetIdentity
from dynaferry.engine.targets.planned_table import PlannedTable
from dynaferry.engine.targets.sides import TableSide, TargetSide
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.spec.addresses import Address
from dynaferry.spec.values import is_share
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.counted_twice import keep_counted_twice
from dynaferry.state.jobs import JobState
from dynaferry.state.journal import Journal
from dynaferry.state.quotas import Quota
from dynaferry.state.records import JobRecord
from dynaferry.state.unacknowledged_writes import UnacknowledgedWrites


class TableTarget(Target):
    """A table that exists, or that `--create` makes."""

    abilities = Abilities(deletes=True, conditions=True, reads_by_key=True)
    table: Table
    # This is the id of the undo log that an earlier run of the job began.
    _earlier_undo_log: str | None = None
    without_transactions = (
        "Load the final values, as with 'SET n = :n', which is safe to repeat. Give "
        "--at-least-once only if it does no harm that a retry applies an update twice."
    )

    def __init__(self, address: Address, job: JobContext, planned: PlannedTable) -> None:
        super().__init__(address, job)
        self.planned = planned
        self.key_names, self.declared_keys = planned.key_names, planned.declared_keys
        if planned.existing:
            self.table = planned.existing
        self.options = frozenset(
            {"create", "key", "sort_key", "like", "create_wcu", "create_rcu", "batch_size"}
            | {"allow_collisions", "to_connection", "max_wcu", "raise_wcu", "raise_rcu"}
            | ({"max_rcu"} if job.spec.verify or self._is_read else set())
        )

    @classmethod
    async def find(cls, address: Address, job: JobContext) -> Self:
        planned = await PlannedTable.find(job.runtime, address.table(), job.spec.write)
        return cls(address, job, planned)

    def __str__(self) -> str:
        return str(self.planned)

    @property
    def short_name(self) -> str:
        return self.table.name

    @property
    def missing(self) -> bool:
        return self.planned.existing is None

    @property
    def identity(self) -> TargetIdentity:
        return TargetIdentity(id=self.table.id, location=self.table.location)

    async def plan(self, survey: Survey, shape: Shape) -> Plan:
        for_keys = replace(survey, resumes=False)
        await for_keys.check(shape, lambda info, _: self.planned.look_for_keys(info, shape))
        self.table = await self.planned.plan(survey.source.info, shape)
        check_undo_log(self.job)
        plan = self._plan = await self.make_plan(survey, shape)
        source = self._source = survey.source.info
        if plan.mode.exactly_once and not self.table.has_transactions:
            raise DynaferryError(
                f"{self} has multi-Region strong consistency, and so no transactions, which this "
                "job needs to apply each change exactly once. Nothing was written. "
                f"{self.without_transactions}"
            )
        spec = self.job.spec
        adds = bool(spec.read.incremental or spec.diff_file or source.of_rejects)
        self._clash = None if self.missing else clash_of_keys(source, plan, self.table, adds)
        # This is `None` if the table may not be read.
        self._empty: bool | None = False
        if not self.missing and (self._writes_partial_items or self._clash):
            self._empty = await _is_empty(self.table)
        return plan

    async def make_plan(self, survey: Survey, shape: Shape) -> Plan:
        return await survey.plan(shape, self.job.spec.write, self.table.keys, str(self))

    async def check(self) -> None:
        self._refuse_unless_empty(ours=self.planned.new)

    async def create(self) -> None:
        self.table = await self.planned.ensure(self.job.reporter)

    def review(self, earlier: JobRecord) -> None:
        self._earlier_undo_log = check_undo_log(self.job, earlier)
        began_empty = earlier.created_target or earlier.found_target_empty
        continued = began_empty and not self.job.spec.job.restart
        self._refuse_unless_empty(ours=self.planned.new or continued)

    async def open(self, state: JobState, plan: Plan) -> Sink:
        spec, reporter, table = self.job.spec, self.job.reporter, self.table
        self.state, self._plan = state, plan
        state.record.created_target |= self.planned.new
        state.record.found_target_empty |= bool(self._empty)
        state.save()
        self.planned.settle()
        remember_key(plan.shape, table)
        self.scan = self.open_scan()
        self.journal = Journal(state)
        self._undo_log = await open_undo_log(self.job, state, table, self._earlier_undo_log)
        self._deletes = None if spec.job.max_deletes is None else Quota(state, "deletes")
        self._writes = RateLimiter()
        sink = TableSink(
            table,
            self.sender(plan, PacedReads(table, self.scan.limiter), self._undo_log),
            self._writes,
            reporter,
            # Only repeatable writes can be corrected after an unacknowledged write lands late.
            # Other writes are guarded by their tokens or conditions.
            unacknowledged=UnacknowledgedWrites(state)
            if plan.mode.repeatable and not plan.edit
            else None,
            deletes=self._deletes,
            conditional=spec.write.mode == "insert" or bool(spec.write.newer_by),
        )
        sink.has_updated = partial(has_updated, self.journal)
        return sink

    def open_scan(self) -> TableSource:
        """Return the source through which the job reads its target."""
        return TableSource(self.table, Read(), self.job.reporter)

    def side(self) -> TargetSide:
        job = self.job
        return TableSide(TableSource(self.table, Read(), job.reporter, job.spec.pace.workers_asked))

    def sender(self, plan: Plan, reads: PacedReads, undo_log: UndoLog | None) -> Sender:
        if undo_log:
            return logging_sender(reads, plan.mode, self.journal, undo_log)
        return sender_for(self.table, plan.mode, self.journal)

    def limits(self, source: SourceInfo) -> list[TableLimit]:
        pace, ours = self.job.spec.pace, self.state.record.created_target
        writes = replace(write_limit(self.table, source, pace, ours), limiter=self._writes)
        reads = read_limits(self.scan, pace) if self._is_read and not self._plan.edit else []
        return [writes, *(replace(limit, ours=ours) for limit in reads)]

    async def prepare(self, transfer: Transfer) -> None:
        if not (self._deletes or transfer.plan.shape.delete_where):
            return
        from dynaferry.engine.runner.delete_limits import check_deletes

        most = self.job.spec.job.max_deletes
        await check_deletes(self._deletes, most, TableSide(self.scan), transfer)

    async def commit(self, sink: Sink, totals: Checkpointer) -> None:
        await sink.commit()
        if not self._plan.edit and (keys := self.journal.unclaimed_keys()):
            keep_counted_twice(self.state, self.table.keys, keys)
        if self._undo_log:
            await self._undo_log.finish()

    async def report(self, summary: Summary) -> None:
        summary.counted_twice = self.state.record.counted_twice
        summary.counted_twice_file = self.state.record.counted_twice_file

    @property
    def _is_read(self) -> bool:
        """Whether the job reads the table, for an undo log or to count before it deletes."""
        job, delete_where = self.job.spec.job, self.job.spec.shape.delete_where
        counts = is_share(job.max_deletes) or (delete_where and job.max_deletes is None)
        return job.undo_log is not None or bool(counts)

    @property
    def _writes_partial_items(self) -> bool:
        """Whether the job would replace whole items with ones that lack some attributes."""
        mode = self._plan.mode
        return self._source.coverage.projected and mode.name == "replace" and not mode.update

    def _refuse_unless_empty(self, ours: bool) -> None:
        if ours or self._empty:
            return
        info, unseen = self._source, ""
        if self._empty is None:
            unseen = ", or if the table is empty, allow dynamodb:Scan on it so that this is seen"
        if self._writes_partial_items:
            advice = "Give --mode merge"
            if info.coverage.cut_maps:
                advice = "Use a new table, or --mode insert to add only the missing items"
            raise DynaferryError(
                f"The items read from {info.name} hold only some of their attributes, so "
                f"replacing those in {self} would erase the rest. {advice}{unseen}."
            )
        if self._clash:
            raise DynaferryError(f"{self._clash}{unseen}.")


async def _is_empty(table: Table) -> bool | None:
    try:
        page = await table.call("Scan", Limit=1, ConsistentRead=True)
    except AwsError as error:
        if error.denied:
            return None
        raise
    return not page["Items"] and not page.get("LastEvaluatedKey")
