"""A job whose target is a table: a copy, or with that table as its source, an edit in place."""

from dataclasses import fields, replace
from functools import partial

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Check, Job, Read, Write
from dynaferry.commands.copy.via_export import exported_source
from dynaferry.commands.edit.in_place import (
    check_filter_names,
    check_in_place,
    confirm_delete,
    refuse_read_of_target,
    within,
)
from dynaferry.commands.edit.plan import check_items, make_edit_plan
from dynaferry.connectors.dynamodb.attempts import Sender
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.senders import (
    edit_sender,
    has_updated,
    logging_sender,
    sender_for,
)
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource, expression_parameters
from dynaferry.engine.checks.first_rejects import check_first_records
from dynaferry.engine.checks.survey import Survey, continues_between
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.claims import continues
from dynaferry.engine.runner.copy_names import deciding_options, target_name
from dynaferry.engine.runner.masks import clash_of_keys, remember_key
from dynaferry.engine.runner.planned_limits import planned_limits
from dynaferry.engine.runner.rejects import rejects_target
from dynaferry.engine.runner.repeats import (
    refuse_second_run,
    refuse_unless_state_lasts,
    with_signatures,
)
from dynaferry.engine.runner.sources import (
    estimated_write_units,
    inferred_shape,
    open_checked_source,
    read_limits,
    source_request,
)
from dynaferry.engine.runner.steps import content_of, identity_of
from dynaferry.engine.runner.target_table import TargetTable
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.engine.runner.undo_logs import check_undo_log, open_undo_log
from dynaferry.model.results import Summary
from dynaferry.model.server_filter import ServerFilter
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.spec.addresses import (
    table_address,
)
from dynaferry.spec.identity import JobIdentity, digest_of, portable_shape, shape_identity
from dynaferry.spec.paths import path_of
from dynaferry.spec.values import is_share
from dynaferry.state.counted_twice import keep_counted_twice
from dynaferry.state.doubts import Doubts
from dynaferry.state.jobs import JobState
from dynaferry.state.journal import Journal
from dynaferry.state.quotas import Quota

_TARGET_USES = {
    *(option.name for option in fields(Write)),
    *("to_connection", "max_wcu", "raise_wcu", "raise_rcu", "verify", "undo_log", "max_deletes"),
    "delete_where",
}


class CopyToTable(TransferSteps[Summary]):
    """Copies any source into a table, or changes a table's own items."""

    async def plan(self) -> None:
        spec = self.spec
        self._name, self._pattern = target_name(spec)
        address = table_address(self._name, spec.target_connection)
        self._target = target = await TargetTable.find(self.runtime, address, spec.write)
        self.target_table = target.existing
        if target.existing:
            await refuse_read_of_target(spec.source, target.existing, self.runtime)
        increment = None
        if spec.read.incremental or spec.diff_file:
            from dynaferry.commands.copy.increments import IncrementalLoad

            increment = IncrementalLoad(self, target.existing)
        request = source_request(spec, target.key_names, target.declared_keys)
        self._request = replace(request, increment=increment)
        uses = _TARGET_USES | {"max_rcu"} if spec.verify or self._reads_target else _TARGET_USES
        self.source = await open_checked_source(self, self._request, uses)
        shape = await inferred_shape(self.source, spec.shape, target.declared_keys, self.reporter)
        survey = Survey(self.source, spec.pace, self.reporter)
        await survey.check(shape, lambda info, _: target.look_for_keys(info, shape))
        info = self.source.info
        resumes = bool(
            spec.job.resume
            and target.existing
            and continues_between(digest_of("copy", info.location, target.existing.location))
        )
        survey = Survey.of(self, resumes)
        self._table = table = await target.plan(info, shape)
        check_undo_log(spec)
        if (
            info.table
            and target.existing
            and (info.table.id, info.table.arn) == (table.id, table.arn)
        ):
            if shape.delete_where is not None:
                raise DynaferryError(
                    f"{table} is both source and target, so --delete-where does not apply. Use "
                    f"`dynaferry delete {table.name}` with --where."
                )
            check_in_place(spec, table)
            filter = ServerFilter.of(expression_parameters(spec.read))
            self.encoding = make_edit_plan(
                info, shape, spec.write, table.keys, filter, self.reporter
            )
            if not survey.resumes:
                # The condition of an edit sees the items as they are stored.
                stored = replace(shape, types={})
                await survey.check(stored, partial(check_items, plan=self.encoding))
                if spec.write.mode == "delete":
                    await check_filter_names(spec, table, self.reporter)
            self.phase = "Deleting" if spec.write.mode == "delete" else "Updating"
        else:
            self.encoding = await survey.plan(shape, spec.write, table.keys, str(table))
            self.phase = "Deleting" if spec.write.mode == "delete" else "Copying"
        if self.encoding.mode.exactly_once and not table.has_transactions:
            raise _no_transactions(table, edits=self.encoding.edit is not None)
        self._increment = increment if increment and increment.used else None
        if self._increment:
            self._increment.check(info, table, self.encoding.mode.repeatable)
        adds = bool(self._increment or info.of_rejects)
        self._clash = clash_of_keys(info, self.encoding, table, adds) if target.existing else None
        # `None` if it may not be read.
        self._empty: bool | None = False
        if target.existing and (self._writes_stubs() or self._clash):
            self._empty = await _is_empty(table)
        if spec.job.dry_run and not spec.job.resume:
            self._refuse_unless_empty(ours=target.new)
        editor = Encoder(self.encoding).editor
        self._repeatable = editor.repeatable if editor else self.encoding.mode.repeatable
        if not target.existing:
            # A refusal should come before the table is created.
            self.refuse_unused_option()
            if not (self._repeatable or spec.job.dry_run):
                refuse_unless_state_lasts(spec)
            rejects_target(spec, table.name)
        if spec.job.dry_run or not target.existing:
            self._check_first_records()
        self._first_records_checked = not target.existing

    async def check(self) -> None:
        self.refuse_unused_option()
        for limit in planned_limits(self, self._table, self._target.new):
            limit.allowance()
        if self.encoding.edit or self._target.new:
            return
        identity = await identity_of(self)
        if not continues(identity, self.spec.job):
            refuse_second_run(self.spec, identity)
            if not (self._repeatable or self.spec.job.dry_run):
                refuse_unless_state_lasts(self.spec)
            self._check_first_records()
            self._refuse_unless_empty(ours=False)

    async def dry_run(self) -> Summary:
        from dynaferry.engine.runner.dry_run import dry_run

        if self._target.existing and not self._repeatable:
            refuse_second_run(self.spec, await self.identify())
        return await dry_run(self, self._table, new=not self._target.existing)

    async def identify(self) -> JobIdentity:
        info = self.source.info
        self._table = self.target_table = await self._target.ensure(self.reporter)
        edit = self.encoding.edit
        if edit and edit.deletes:
            await confirm_delete(self.spec, self._table, self.reporter)
        own_command = self.spec.command in ("update", "delete")
        identity = JobIdentity(
            id=digest_of("copy", info.identity, self._table.id, deciding_options(self.spec)),
            title=f"{self.spec.command} {self._table}"
            if own_command
            else f"copy {info.name} {self._table}",
            ends=digest_of("copy", info.location, self._table.location),
            fingerprint=[info.fingerprint, shape_identity(self.spec.shape)[1]],
            source_path=None if info.of_rejects else path_of(info.location),
            destination=digest_of(self._table.location),
            loads_rejects=info.of_rejects,
            pin=info.pin,
            unresumable=info.unresumable,
            repeats_updates=not self._repeatable,
            edits=edit is not None,
        )
        # The position of an incremental load already says what has been applied.
        if self._increment or (self._repeatable and not self.spec.run_name):
            return identity
        content = await content_of(self.source, download=not self._repeatable)
        if content:
            code = portable_shape(self.spec.shape)[2]
            identity = replace(identity, content=digest_of(content.whole, code))
        if self._repeatable or info.transient:
            return identity
        return with_signatures(identity, self.spec, info, content, self._table)

    def review(self, earlier: JobState) -> Job:
        check_undo_log(self.spec, earlier.record)
        starts_anew = self.spec.job.restart or not earlier.record.started
        if starts_anew and not self._first_records_checked:
            self._check_first_records()
        unguarded = self.encoding.edit and earlier.record.started and not earlier.record.edits
        if unguarded and not self._repeatable and not self.spec.job.restart:
            raise DynaferryError(
                "An earlier version stopped this job, and did not record which of the last items "
                "it had changed, so a resume would change those twice. Choose the items that are "
                f"left with --where, after `dynaferry jobs forget {earlier.id}`."
            )
        began_empty = earlier.record.created_target or earlier.record.found_target_empty
        continued = began_empty and not self.spec.job.restart
        self._refuse_unless_empty(ours=self._target.new or continued)
        return self.spec.job

    async def claim(self) -> None:
        self.keep_mask_key()
        spec, table = self.spec, self._table
        self.state.record.pattern, self.state.record.target = self._pattern, self._name
        self.state.record.created_target |= self._target.new
        self.state.record.found_target_empty |= bool(self._empty)
        self.state.save()
        self._target.settle()
        remember_key(self.encoding.shape, table)
        if self._increment:
            self._increment.claim(table)
        self._writes = RateLimiter()
        self._scan = TableSource(table, Read(), self.reporter)
        if self.encoding.edit and self.source.limiter:
            self._scan.limiter = self.source.limiter
        self._journal = Journal(self.state)
        self._undo_log = await open_undo_log(self, table)
        # Updates that cannot be repeated cannot be put right either. Their tokens guard them, as
        # its condition guards an edit.
        doubts = Doubts(self.state) if self._repeatable and not self.encoding.edit else None
        conditional = spec.write.mode == "insert" or bool(spec.write.newer_by)
        sink = TableSink(
            table, self._sender(), self._writes, self.reporter, doubts, self.deletes, conditional
        )
        sink.has_updated = partial(has_updated, self._journal)
        self.use_sink(sink, table.name)
        if spec.read.via_export:
            self.source = await exported_source(self, self.source, self._request)
        self._comparer = None
        if spec.verify:
            from dynaferry.commands.verify.comparer import Comparer

            self._comparer = Comparer(
                source=self.source,
                plan=self.encoding,
                target=table,
                check=Check(one_way=True),
                pace=spec.pace,
                runtime=self.runtime,
                reporter=self.reporter,
            )

    def capacity(self) -> list[tuple[Table, Kind]]:
        return [(self.source.info.table or self._table, "Read"), (self._table, "Write")]

    def limits(self) -> list[TableLimit]:
        created = self.state.record.created_target
        writes = TableLimit(
            kind="Write",
            table=self._table,
            limiter=self._writes,
            limit=self.spec.pace.max_wcu,
            ours=created,
            estimated_units=estimated_write_units(self.source.info),
        )
        checks = self._comparer.limits(ours=created) if self._comparer else []
        if self._reads_target and not self.encoding.edit:
            checks += [
                replace(one, ours=created) for one in read_limits(self._scan, self.spec.pace)
            ]
        return [writes, *self.read_limits(), *checks]

    async def run_transfer(self, transfer: Transfer) -> None:
        if self.deletes:
            from dynaferry.engine.runner.delete_limits import set_delete_limit

            await set_delete_limit(self, self.deletes, self._scan, transfer.limits)
        elif self.encoding.shape.delete_where:
            from dynaferry.engine.runner.delete_limits import refuse_deleting_most

            await refuse_deleting_most(self, self._scan, transfer.limits)
        if self.encoding.edit:
            transfer.plan = replace(self.encoding, journalled=self._journal.identities())
            if (limit := self.encoding.shape.limit) is not None:
                room = limit - (self.checkpointer.shaped or 0)
                feed = feed_from(self.source, Encoder(transfer.plan), room)
                transfer.feed = within(Quota(self.state, "edits", limit), feed)
        if self._increment:
            transfer.after_writing = self._increment.note_written
        await transfer.run()

    async def commit(self) -> None:
        await super().commit()
        if not self.encoding.edit and (keys := self._journal.unclaimed_keys()):
            keep_counted_twice(self.state, self._table.keys, keys)
        counts = self.checkpointer.counts
        if not (self.rerun or self.sink.touched or counts.written or counts.deleted):
            # It has applied nothing, so it may run again.
            self.state.record.signatures = []
        if self._undo_log:
            self._undo_log.finish()

    async def result(self, limits: JobLimits) -> Summary:
        summary, record = self.summary(), self.state.record
        summary.counted_twice = record.counted_twice
        summary.counted_twice_file = record.counted_twice_file
        plan = self.encoding
        if plan.edit and plan.shape.transform and summary.read == summary.skipped > 0:
            self.reporter.note("No item changed. A transform must return the item that it changes.")
        increment = self._increment
        if self._comparer and (increment is None or increment.narrow(self.source)):
            self.state.publish(phase="Verifying", progress=None)
            summary.comparison = await self._comparer.run_apart(self.state, limits)
        if increment:
            limit = plan.shape.limit
            cut = limit is not None and (self.checkpointer.shaped or 0) >= limit
            increment.finish(summary, self._table, cut)
        return summary

    @property
    def _reads_target(self) -> bool:
        job = self.spec.job
        counts = is_share(job.max_deletes) or (
            self.spec.shape.delete_where and job.max_deletes is None
        )
        return job.undo_log is not None or bool(counts)

    def _sender(self) -> Sender:
        plan, reads = self.encoding, PacedReads(self._table, self._scan.limiter)
        if editor := Encoder(plan).editor:
            journal = self._journal if plan.mode.exactly_once else None
            return edit_sender(reads, editor, plan.filter, journal, self._undo_log)
        if self._undo_log:
            return logging_sender(reads, plan.mode, self._journal, self._undo_log)
        return sender_for(self._table, plan.mode, self._journal)

    def _check_first_records(self) -> None:
        check_first_records(self.source.info, self.encoding, self.spec.job, self.reporter)

    def _writes_stubs(self) -> bool:
        mode = self.encoding.mode
        return self.source.info.projected and mode.name == "replace" and not mode.update

    def _refuse_unless_empty(self, ours: bool) -> None:
        if ours or self._empty:
            return
        info, unseen = self.source.info, ""
        if self._empty is None:
            unseen = ", or if the table is empty, allow dynamodb:Scan on it so that this is seen"
        if self._writes_stubs():
            advice = "Give --mode merge"
            if info.cut_maps:
                advice = "Use a new table, or --mode insert to add only the missing items"
            raise DynaferryError(
                f"The items read from {info.name} hold only some of their attributes, so "
                f"replacing those in {self._table} would erase the rest. {advice}{unseen}."
            )
        if self._clash:
            raise DynaferryError(f"{self._clash}{unseen}.")


def _no_transactions(table: Table, edits: bool) -> DynaferryError:
    advice = (
        "Have the change also set a new attribute, choose the items that lack it with --where, "
        "and give --at-least-once. No item can then be changed twice."
        if edits
        else "Load the final values, as with 'SET n = :n', which is safe to repeat. Give "
        "--at-least-once only if it does no harm that a retry applies an update twice."
    )
    return DynaferryError(
        f"{table} has multi-Region strong consistency, and so no transactions, which this job "
        f"needs to apply each change exactly once. Nothing was written. {advice}"
    )


async def _is_empty(table: Table) -> bool | None:
    try:
        page = await table.call("Scan", Limit=1, ConsistentRead=True)
    except AwsError as error:
        if error.denied:
            return None
        raise
    return not page["Items"] and not page.get("LastEvaluatedKey")
