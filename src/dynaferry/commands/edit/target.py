"""A table that is both source and target, and is therefore edited in place."""

from dataclasses import replace
from functools import partial
from typing import Self

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Shape
from dynaferry.commands.edit.edited_keys import EditedKeys
from dynaferry.commands.edit.in_place import (
    check_filter_names,
    check_in_place,
    confirm_delete,
    saving_entries_found,
    with_edit_limit,
)
from dynaferry.commands.edit.plan import check_items, make_edit_plan
from dynaferry.connectors.dynamodb.attempts import Sender
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.senders import edit_sender
from dynaferry.connectors.dynamodb.source import TableSource, expression_parameters
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.targets.contract import Target
from dynaferry.engine.targets.table import TableTarget
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.results import Summary
from dynaferry.model.server_filter import ServerFilter
from dynaferry.state.quotas import Quota


class EditedTable(TableTarget):
    """Changes or deletes each item only if it is still as it was read."""

    without_transactions = (
        "Have the change also set a new attribute, choose the items that lack it with --where, "
        "and give --at-least-once. No item can then be changed twice."
    )

    @classmethod
    def of(cls, target: Target) -> Self:
        assert isinstance(target, TableTarget)
        return cls(target.address, target.job, target.planned)

    async def make_plan(self, survey: Survey, shape: Shape) -> Plan:
        spec, reporter, table = self.job.spec, self.job.reporter, self.table
        if shape.delete_where is not None:
            raise DynaferryError(
                f"{table} is both source and target, so --delete-where does not apply. Use "
                f"`dynaferry delete {table.name}` with --where."
            )
        check_in_place(spec, table)
        filter = ServerFilter.of(expression_parameters(spec.read))
        whole = bool(spec.job.undo_log or spec.job.dry_run)
        info = survey.source.info
        plan = make_edit_plan(info, shape, spec.write, table.keys, filter, reporter, whole=whole)
        if not survey.resumes:
            # The condition of an edit sees the items as they are stored.
            await survey.check(replace(shape, types={}), partial(check_items, plan=plan))
            if spec.write.mode == "delete":
                await check_filter_names(spec, table, reporter)
        self._reads = survey.source.limiter
        return plan

    async def create(self) -> None:
        await super().create()
        spec, table = self.job.spec, self.table
        # A job of many tables has asked once for all of them.
        if spec.write.mode == "delete" and spec.parent is None:
            await confirm_delete(spec, f"the table {table.name}", table.arn, self.job.reporter)

    def open_scan(self) -> TableSource:
        scan = super().open_scan()
        # The scan and the reads of single items share one limit, because they read one table.
        scan.limiter = self._reads or scan.limiter
        return scan

    def sender(self, plan: Plan, reads: PacedReads, undo_log: UndoLog | None) -> Sender:
        editor = Encoder(plan).editor
        assert editor is not None
        journal = self.journal if plan.mode.exactly_once else None
        return edit_sender(reads, editor, plan.filter, plan.mode.batch_size, journal, undo_log)

    async def prepare(self, transfer: Transfer) -> None:
        await super().prepare(transfer)
        transfer.plan = replace(transfer.plan, journalled=self.journal.identities())
        if (limit := transfer.plan.shape.limit) is not None:
            room = limit - transfer.checkpointer.shaped
            feed = feed_from(transfer.source, Encoder(transfer.plan), room)
            transfer.feed = with_edit_limit(Quota(self.state, "edits", limit), feed)
        encoder = Encoder(transfer.plan)
        if self.job.spec.read.index and encoder.editor and not encoder.editor.repeatable:
            edited = EditedKeys(self.state, transfer.plan.mode.exactly_once)
            self.job.resources.callback(edited.close)
            transfer.feed = edited.each_once(transfer.feed or feed_from(transfer.source, encoder))
            transfer.after_writing = edited.note_written
        if transfer.plan.shape.lists:
            feed = transfer.feed or feed_from(transfer.source, encoder)
            transfer.feed = saving_entries_found(transfer.checkpointer, feed)

    async def report(self, summary: Summary) -> None:
        await super().report(summary)
        # An earlier run changed these items, which then left the part that was still to be read.
        moved_away = len(self.journal.unclaimed_keys())
        summary.read, summary.written = summary.read + moved_away, summary.written + moved_away
        if self.job.spec.shape.transform and summary.read == summary.skipped > 0:
            self.job.reporter.note(
                "No item changed. A transform must return the item that it changes."
            )
