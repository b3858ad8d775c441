"""The steps of `undo`, which puts back the changes that an undo log records."""

import asyncio
from contextlib import closing
from dataclasses import replace

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Read
from dynaferry.commands.undo.history import History
from dynaferry.commands.undo.source import UndoSource
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS
from dynaferry.connectors.dynamodb.guarded_sender import GuardedSender
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.delete_limits import refuse_passing_limit, set_delete_limit
from dynaferry.engine.runner.dry_run import dry_run
from dynaferry.engine.runner.migrations_on_record import refuse_undo_from_before_a_switch
from dynaferry.engine.runner.rejects import rejects_target
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.engine.runner.undo_logs import log_file
from dynaferry.model.edits import Edit
from dynaferry.model.results import Summary
from dynaferry.model.write_mode import Mode
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.spec.addresses import table_address
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.finished import finished_jobs, forget_finished
from dynaferry.state.jobs import recorded_jobs
from dynaferry.state.locks import only_writer_of


class Undo(TransferSteps[Summary]):
    """Restores each item in an undo log, unless something else has written it since."""

    phase = "Undoing"

    async def plan(self) -> None:
        self._path = path = self.spec.source
        store, log = self.runtime.store(path, self.spec.connection), log_file(self, path)
        self.resources.enter_context(only_writer_of(store.absolute(path)))
        file = await asyncio.to_thread(log.find)
        if file is None or file.size is None:
            raise DynaferryError(
                f"There is no undo log at {path}. Name the file that was given to --undo-log."
            )
        self._header = header = await asyncio.to_thread(log.header)
        connection = self.spec.connection
        connection = replace(connection, region=connection.region or header.region)
        self.target_table = self._table = table = await self.runtime.table(
            table_address(header.table, connection)
        )
        if table.id != header.table_id:
            raise DynaferryError(
                f"{path} is the log of another table called {table.name}: this one has been "
                "re-created since, or is in another account or region. Give the job's --profile, "
                "--region or --endpoint-url."
            )
        refuse_undo_from_before_a_switch(table, path, await asyncio.to_thread(log.written_at))
        self._history = self.resources.enter_context(closing(History(table.keys)))
        await asyncio.to_thread(self._history.load, log)
        if not self._history.finished:
            self.reporter.note(
                f"{path} stops before the end of its job. Unless that job was stopped, this is an "
                "incomplete copy, and only what it holds is undone."
            )
        self._scan = TableSource(table, Read(), self.reporter)
        self._reads = PacedReads(table, self._scan.limiter)
        self.source = source = UndoSource(log, file, self._history, self._reads)
        self.feed = source.feed
        self.encoding = Plan(keys=table.keys, mode=Mode(name="edit"), ordered=False, edit=Edit())

    @property
    def max_rejects(self) -> None:
        """There is no limit, because conflicts are no reason to leave other items unrestored."""
        return None

    def read_limits(self) -> list[TableLimit]:
        limit = TableLimit(
            kind="Read",
            table=self._table,
            limiter=self._scan.limiter,
            limit=self.spec.pace.max_rcu,
            estimated_units=self._history.count,
        )
        return [limit]

    async def dry_run(self) -> Summary:
        rejects_target(self, self._table.name)
        return await dry_run(self, self._table, new=False)

    async def identify(self) -> JobIdentity:
        return JobIdentity(
            id=digest_of("undo", self._header.id),
            title=f"undo {self._path} {self._table}",
            fingerprint=self.source.info.identity.fingerprint,
        )

    async def claim(self) -> None:
        sender = GuardedSender(
            self._reads,
            Guard(keys=self._table.keys, whole=True, lenient=True),
            lambda write, stored: self._history.reversal(write.key, stored),
            undoing=True,
        )
        self._writes = RateLimiter()
        sink = TableSink(self._table, sender, self._writes, self.reporter, None, self.deletes)
        self.use_sink(sink, self._table.name)

    def limits(self) -> list[TableLimit]:
        writes = TableLimit(
            kind="Write",
            table=self._table,
            limiter=self._writes,
            limit=self.spec.pace.max_wcu,
            estimated_units=self._history.count,
        )
        return [writes, *self.read_limits()]

    async def run_transfer(self, transfer: Transfer) -> None:
        if self._history.has_unacknowledged:
            # The log's age does not show when the last write was sent, as a retry adds no line.
            self.reporter.note(
                f"Some of the job's writes got no answer. Waiting {LAST_LANDING_SECONDS:.0f} "
                "seconds, in case one has yet to land."
            )
            await asyncio.sleep(LAST_LANDING_SECONDS)
        if self.deletes:
            most = self.spec.job.max_deletes
            await set_delete_limit(self.deletes, most, self._scan, transfer)
            await refuse_passing_limit(self.deletes, most, self._scan, transfer)
        for job, record in recorded_jobs():
            # If that job were resumed, it would report as done the changes that this undoes.
            if record.undo_log == self._header.id and job.forget():
                self.reporter.note(f"Forgot the unfinished job {job.id}, which wrote this log.")
        await transfer.run()

    async def result(self, limits: JobLimits) -> Summary:
        summary = self.summary()
        # All that the job did has been put back, so it may run again.
        for job in finished_jobs() if summary.ok and self._history.finished else ():
            if job.undo_log == self._header.id:
                forget_finished(job.id)
        return summary
