"""The steps of a `sync` from a table into a target that holds the position."""

import asyncio
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from dynaferry.aws.tables import Table, describe_without_ttl
from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import StoppedError
from dynaferry.commands.sync import checks, earlier_runs
from dynaferry.commands.sync.backfills import exported_backfill, forecast
from dynaferry.commands.sync.cutover.attempt import CutoverAttempt
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.cutover.verdicts import stream_is_off
from dynaferry.commands.sync.follow import (
    ContinuousCopy,
    StreamChanges,
    followed_stream,
    streams_of,
)
from dynaferry.commands.sync.held.spool import MarkedSpool
from dynaferry.commands.sync.held.steps import HeldSync
from dynaferry.commands.sync.lineage import LINEAGE_CHECK_SECONDS, check_source, lineage_of
from dynaferry.commands.sync.parts import DIRTY, SPOOL, remove_databases
from dynaferry.commands.sync.stream_report import StreamReport
from dynaferry.commands.sync.verification.baseline import Baseline
from dynaferry.commands.sync.verification.dirty_keys import DirtyKeys
from dynaferry.commands.sync.verification.key_check import KeyCheck
from dynaferry.commands.sync.verification.tracking import Marker
from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.commands.verify.matcher import Side
from dynaferry.commands.verify.scans import Scans
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.source import TableSource, open_table_source
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import ensure_stream, view_type
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping, hides_source_keys
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import feed_from
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import read_limits, source_request
from dynaferry.engine.targets.sides import TargetSide
from dynaferry.model.keys import Key
from dynaferry.model.results import Cutover
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.state.migration_records import MigrationRecord

_AFTER_GAP = (
    "so changes are lost and the target is stale. Start over with --restart, which scans the table "
    "again and then removes the rows that were deleted meanwhile."
)


def _sampled_keys(info: SourceInfo, encoder: Encoder) -> list[Key]:
    """Return the keys that the source's first items have in the target."""
    pieces = (writes for sample in info.evidence.samples for writes in encoder.pieces(sample))
    return [key for writes in pieces for key in writes.keys]


class _CommittedChanges(StreamChanges):
    """A stream's changes, whose spool is trimmed by the target's commits."""

    def trim(self, transfer: Transfer) -> None:
        """Do nothing, because the job's own checkpoint can be ahead of the target's commit."""


class HeldSyncFromTable(HeldSync):
    """Scans a table into the target, and then applies its stream until a cut-over."""

    source: TableSource
    _old: Table

    async def plan(self) -> None:
        self._request = source_request(self.spec)
        self.source = await self.resources.enter_async_context(
            open_table_source(self._request, self.runtime, self.reporter)
        )
        assert self.source.info.table is not None
        old = self._old = self.source.info.table
        self._name, self._table_arn = str(old), old.arn
        if self.spec.follow.close_stream:
            checks.check_stream_can_close(old)
        await self._find_target(self.source.info)
        await self._plan_encoding(self._make_plan)

    async def dry_run(self) -> Cutover:
        stream = "" if view_type(self._old) else ", which it would first switch on"
        return await self._dry_run(f"the stream of {self._old}{stream}")

    def limits(self) -> list[TableLimit]:
        return read_limits(self.source, self.spec.pace, endless=True)

    async def run_transfer(self, transfer: Transfer) -> None:
        encoder, record = Encoder(self.encoding), self._record
        mapping = KeyMapping.of(self.encoding.shape, self._old.keys, self._target.keys)
        stream = followed_stream(self.source, self._streams, self._spool, record, encoder)
        dirty = self._files.enter_context(closing(DirtyKeys(self.state.folder / DIRTY)))
        marker = Marker(job=self.state, dirty=dirty, encoder=encoder, mapping=mapping)
        verifier = self._verifier(transfer, marker) if record.verifies else None
        report = StreamReport(transfer, verifier, is_quiet=self._requests.own is not None)
        # Only a target that can be read by key is one that an application may switch to.
        forecasts = self._target.abilities.reads_by_key
        if forecasts and not verifier and (record.backfilled or self.source.info.size):
            self.reporter.note(forecast(self, self.limits()))
        was_backfilled = record.backfilled

        async def prepare_backfill(backfill: Transfer) -> Transfer:
            backfill = await exported_backfill(self, self._request, backfill)
            # The target must know where the stream is read from, even if it holds back the scan.
            await self._committer.flush()
            return backfill

        async def prepare_replay(replay: Transfer) -> Transfer:
            await self._end_backfill(transfer)
            if not was_backfilled:
                then = forecast(self, self.limits()) if forecasts else ""
                self.reporter.note(f"The backfill is done. {then}".rstrip())
            if not verifier:
                return replay
            feed = marker.feed(feed_from(stream, Encoder(replay.plan)))
            return replace(replay, feed=feed, after_writing=marker.after_writing)

        async def cut_over(replay: Transfer) -> Cutover:
            attempt = partial(self._attempt, replay, stream, verifier)
            verifying = [verifier.run(stream)] if verifier else []
            return await alongside(self._handler().serve(replay, attempt), *verifying)

        copy = ContinuousCopy(
            changes=_CommittedChanges(stream),
            backfill=replace(transfer, on_checkpoint=partial(report.after_checkpoint, stream)),
            prepare_backfill=prepare_backfill,
            prepare_replay=prepare_replay,
        )
        try:
            self._cutover = await alongside(
                copy.run(stop=cut_over), self._committer.keep_committing(), self._watch_source()
            )
        except GapError as error:
            raise StoppedError(f"{error}, {_AFTER_GAP}") from error

    def finish(self) -> bool:
        if self._record.is_over:
            self._files.close()
            remove_databases(self.state, SPOOL, DIRTY)
        return super().finish()

    def how_to_go_on(self) -> str:
        if self._record.stream_closed:
            return stream_is_off(self._old, rollback=False)
        return f"Run {self._same_command()} to continue, before the stream's 24 hours run out."

    def _make_plan(self) -> Plan:
        enable = self.spec.follow.enable_stream or self._followed.migration.stream_closed
        info, shape = self.source.info, self.spec.shape
        return checks.plan_migration(info, self._target, shape, enable, self.reporter)

    def _review_source(self, record: MigrationRecord) -> None:
        try:
            earlier_runs.review_closed_stream(record, self._old)
            check_source(record, self._old)
        except GapError as error:
            raise StoppedError(f"{error} while the job was stopped, {_AFTER_GAP}") from error
        earlier_runs.refuse_to_follow_closed_stream(record, self.spec.follow, self._old)

    async def _begin_run(self) -> MarkedSpool:
        record, old = self._record, self._old
        if record.lineage is None:
            await ensure_stream(old, self.reporter)
            record.lineage = lineage_of(old, self._target)
            record.via_export = self.spec.read.via_export
            record.replays_from = time.time() - checks.REPLAY_MARGIN_SECONDS
        if record.stream_closed:
            # The table may have been written since, and no stream would show that.
            record.baseline = None
        self._streams = await streams_of(old, self.runtime)
        self._files = self.resources.enter_context(ExitStack())
        self._spool = self._files.enter_context(closing(MarkedSpool(self.state.folder / SPOOL)))
        # The sink's last commit reads the spool, so the sink is closed first.
        self.resources.push_async_callback(self._sink.close)
        self._spool.go_on_from(self._followed.shards)
        return self._spool

    async def _attempt(
        self, replay: Transfer, stream: StreamSource, verifier: Verifier | None, request: Request
    ) -> Cutover | None:
        if verifier:
            # A database's table has no id to show that it has been replaced since the baseline.
            keys = _sampled_keys(self.source.info, Encoder(self.encoding))
            verifier.dirty.mark(Side.TARGET, keys)
            verifier.dirty.commit()
        attempt = CutoverAttempt(
            request=request,
            job=self.state,
            stream=stream,
            target=self._target,
            verifier=verifier,
            compare=partial(self._comparer().run_apart, self.state, replay.limits),
            # A page leaves the spool only once it is committed, and no write can land later.
            is_settled=lambda: True,
            check_lineage=self._check_source_now,
            show_phase=partial(setattr, replay, "phase"),
            rejects_file=replay.checkpointer.rejects_file,
            reporter=self._requests,
            publish_record=self._committer.flush,
        )
        return await self._committer.promptly(attempt.run())

    async def _check_source_now(self) -> None:
        old = await describe_without_ttl(self._old.client, self._old.reference)
        # The job may have been cut over meanwhile.
        if not self._record.is_over:
            check_source(self._record, old)

    async def _watch_source(self) -> None:
        while True:
            await asyncio.sleep(LINEAGE_CHECK_SECONDS)
            await self._check_source_now()

    def _verifier(self, transfer: Transfer, marker: Marker) -> Verifier:
        assert isinstance(self._side, TargetSide)
        baseline = Baseline(
            job=self.state,
            tables=(self._old, self._target),
            scans=Scans(
                source=self.source,
                plan=self.encoding,
                target=self._side.scan,
                as_scanned=self._side.as_scanned,
                trace=marker.mapping,
                pace=self.spec.pace,
                runtime=self.runtime,
                reporter=self.reporter,
            ),
            limits=transfer.limits,
            dirty=marker.dirty,
            matters=lambda key: True,
            reporter=self.reporter,
            before_reading=self._committer.commit_writes,
        )
        check = KeyCheck(
            old=PacedReads(self._old, self.source.limiter),
            new=self._side,
            encoder=marker.encoder,
            mapping=marker.mapping,
            dirty=marker.dirty,
            was_written=lambda key: True,
            inverse=None,
        )
        shaper = marker.encoder.shaper
        return Verifier(
            record=self._record,
            dirty=marker.dirty,
            check=check,
            baseline=baseline,
            waits_for_owners=hides_source_keys(shaper, self._old.keys, self._target.keys),
            forget=lambda keys: None,
        )
