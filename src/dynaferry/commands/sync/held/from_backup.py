"""The steps of a `sync` from a continuous backup into a target that holds the position."""

from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import StoppedError
from dynaferry.commands.sync import checks
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.follow import ContinuousCopy
from dynaferry.commands.sync.from_backup.cutover import LogCutoverAttempt
from dynaferry.commands.sync.from_backup.followed import (
    FollowedBackup,
    LogChanges,
    OpenRestore,
    log_after,
    way_out,
)
from dynaferry.commands.sync.held.steps import HeldSync
from dynaferry.connectors.continuous.following import BrokenLogError
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import needs_old_images
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import source_request
from dynaferry.model.results import Cutover
from dynaferry.state.migration_records import NEW_TABLE, OLD_TABLE, MigrationRecord


class HeldSyncFromBackup(HeldSync):
    """Restores a backup's newest state into the target, and applies its log until a cut-over."""

    async def plan(self) -> None:
        self._backup = await FollowedBackup.find(source_request(self.spec), self.runtime)
        self._name, self._table_arn = str(self._backup), self._backup.span.table_arn
        stack = await self.resources.enter_async_context(AsyncExitStack())
        self._restoring = OpenRestore(self._backup, stack, self.reporter)
        info = SourceInfo(name=self._name)
        await self._find_target(
            replace(info, origin=replace(info.origin, table_arn=self._table_arn))
        )
        await self._open_restore(self._followed.migration)
        await self._plan_encoding(self._make_plan)

    async def dry_run(self) -> Cutover:
        return await self._dry_run(f"the log of {self._backup}")

    async def run_transfer(self, transfer: Transfer) -> None:
        assert self._record.log is not None
        needs_old = needs_old_images(
            Encoder(self.encoding).shaper, self._backup.span.keys, self._target.keys
        )
        changes = self._backup.changes(self._record.log, needs_old_images=needs_old)

        async def prepare_replay(replay: Transfer) -> Transfer:
            await self._end_backfill(transfer)
            await self._restoring.close()
            self.reporter.note(f"Following the log of {self._backup}.")
            feed = feed_from(changes.source, Encoder(replay.plan))
            return replace(replay, feed=changes.finishing(feed, replay))

        async def cut_over(replay: Transfer) -> Cutover:
            return await self._handler().serve(replay, partial(self._attempt, replay, changes))

        copy = ContinuousCopy(changes=changes, backfill=transfer, prepare_replay=prepare_replay)
        try:
            self._cutover = await alongside(
                copy.run(stop=cut_over), self._committer.keep_committing()
            )
        except BrokenLogError as error:
            raise StoppedError(way_out(error)) from error

    def how_to_go_on(self) -> str:
        return f"Run {self._same_command()} to continue."

    def _make_plan(self) -> Plan:
        return checks.plan_for_changes(
            self.source.info,
            self._backup.span.keys,
            self._target,
            self.spec.shape,
            self.reporter,
            has_old_images=True,
        )

    def _review_source(self, record: MigrationRecord) -> None:
        """Do nothing, because the log's reader reports a gap once all before it is applied."""

    async def _open_restore(self, record: MigrationRecord) -> None:
        """Make `source` the restore that is the job's backfill, or else the newest.

        A job that is past its backfill needs one only for a sample of the items.
        """
        is_needed = not record.backfilled or self._followed.may_have_leftovers
        view = record.log.view if record.log and is_needed else None
        self.source = await self._restoring.open(view, may_be_old=record.log is not None)
        self.source.info = replace(self.source.info, keys=self._backup.span.keys)

    async def _begin_run(self) -> None:
        record = self._record
        await self._open_restore(record)
        if record.log is None:
            restore = self._restoring.restore
            assert restore is not None
            record.log, record.replays_from = log_after(restore), restore.complete_until
            record.lineage = {OLD_TABLE: restore.span.table_id, NEW_TABLE: self._target.id}

    async def _attempt(
        self, replay: Transfer, changes: LogChanges, request: Request
    ) -> Cutover | None:
        attempt = LogCutoverAttempt(
            request=request,
            asked_at=None,
            replay=replay,
            changes=changes,
            table=f"ddb://{self._backup.backup.table}",
            target=self._target,
            compare=partial(self._backup.compare_newest, self._comparer(), replay),
            is_settled=lambda: self._sink.is_committed,
            reporter=self._requests,
        )
        return await self._committer.promptly(attempt.run())
