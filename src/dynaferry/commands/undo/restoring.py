"""The steps that `undo` and `rewind` share, as both put items back with guarded writes."""

from dynaferry.aws.tables import Table
from dynaferry.base.options import Read
from dynaferry.commands.undo.source import Reversals, ReversalSource
from dynaferry.connectors.dynamodb.guarded_sender import GuardedSender
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.delete_limits import refuse_passing_limit, set_delete_limit
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.edits import Edit
from dynaferry.model.results import Summary
from dynaferry.model.write_mode import Mode
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter


class RestoringSteps(TransferSteps[Summary]):
    """The base of such jobs. Each calls `use_table`, `use_reversals` and `open_sink`, in order."""

    def use_table(self, table: Table) -> None:
        self.target_table = self.table = table
        self._scan = TableSource(table, Read(), self.reporter)
        self._reads = PacedReads(table, self._scan.limiter)
        self.encoding = Plan(keys=table.keys, mode=Mode(name="edit"), ordered=False, edit=Edit())

    def use_reversals(self, name: str, reversals: Reversals) -> None:
        """`name` says where the reversals come from, for the list of conflicts."""
        self._reversals = reversals
        self.source = source = ReversalSource(name, reversals, self._reads)
        self.feed = source.feed

    def open_sink(self, undo_log: UndoLog | None = None) -> None:
        sender = GuardedSender(
            self._reads,
            Guard(keys=self.table.keys, whole=True, lenient=True),
            lambda write, stored: self._reversals.reversal(write.key, stored),
            undo_log=undo_log,
            undoing=True,
        )
        self._writes = RateLimiter()
        sink = TableSink(self.table, sender, self._writes, self.reporter, None, self.deletes)
        self.use_sink(sink, self.table.name)

    @property
    def max_rejects(self) -> None:
        """There is no limit, because conflicts are no reason to leave other items unrestored."""
        return None

    def read_limits(self) -> list[TableLimit]:
        limit = TableLimit(
            kind="Read",
            table=self.table,
            limiter=self._scan.limiter,
            limit=self.spec.pace.max_rcu,
            estimated_units=self._reversals.count,
        )
        return [limit]

    def limits(self) -> list[TableLimit]:
        writes = TableLimit(
            kind="Write",
            table=self.table,
            limiter=self._writes,
            limit=self.spec.pace.max_wcu,
            estimated_units=self._reversals.count,
        )
        return [writes, *self.read_limits()]

    async def limit_deletes(self, transfer: Transfer) -> None:
        """Apply `--max-deletes`, and refuse the job if it would delete more."""
        if self.deletes:
            most = self.spec.job.max_deletes
            await set_delete_limit(self.deletes, most, self._scan, transfer)
            await refuse_passing_limit(self.deletes, most, self._scan, transfer)
