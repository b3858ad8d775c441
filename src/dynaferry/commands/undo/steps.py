"""The steps of `undo`, which puts back the changes that an undo log records."""

import asyncio
import time
from contextlib import closing
from dataclasses import replace

from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.commands.undo.history import History
from dynaferry.commands.undo.restoring import RestoringSteps
from dynaferry.commands.undo.undone_rewinds import note_undo
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.dry_run import dry_run
from dynaferry.engine.runner.migrations_on_record import refuse_undo_from_before_a_switch
from dynaferry.engine.runner.rejects import rejects_target
from dynaferry.engine.runner.undo_logs import log_file
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.addresses import table_address
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.finished import finished_jobs, forget_finished
from dynaferry.state.jobs import recorded_jobs
from dynaferry.state.locks import only_writer_of


class Undo(RestoringSteps):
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
        self._log, self._file, self._is_on_s3 = log, file, store.remote
        self._header = header = await asyncio.to_thread(log.header)
        connection = self.spec.connection
        connection = replace(connection, region=connection.region or header.region)
        table = await self.runtime.table(table_address(header.table, connection))
        if table.id != header.table_id:
            raise DynaferryError(
                f"{path} is the log of another table called {table.name}: this one has been "
                "re-created since, or is in another account or region. Give the job's --profile, "
                "--region or --endpoint-url."
            )
        self._written_at = await asyncio.to_thread(log.written_at)
        refuse_undo_from_before_a_switch(table, path, self._written_at)
        self._history = self.resources.enter_context(closing(History(table.keys)))
        await asyncio.to_thread(self._history.load, log)
        if not self._history.finished:
            self.reporter.note(
                f"{path} stops before the end of its job. Unless that job was stopped, this is an "
                "incomplete copy, and only what it holds is undone."
            )
        self.use_table(table)
        self.use_reversals(file.path, self._history)

    async def dry_run(self) -> Summary:
        rejects_target(self, self.table.name)
        return await dry_run(self, self.table, new=False)

    async def identify(self) -> JobIdentity:
        return JobIdentity(
            id=digest_of("undo", self._header.id),
            title=f"undo {self._path} {self.table}",
            fingerprint=self._log.fingerprint(self._file),
        )

    async def claim(self) -> None:
        self.open_sink()

    async def run_transfer(self, transfer: Transfer) -> None:
        if self._history.has_unacknowledged:
            # The log's age does not show when the last write was sent, as a retry adds no line.
            self.reporter.note(
                f"Some of the job's writes got no answer. Waiting {LAST_LANDING_SECONDS:.0f} "
                "seconds, in case one has yet to land."
            )
            await asyncio.sleep(LAST_LANDING_SECONDS)
        await self.limit_deletes(transfer)
        for job, record in recorded_jobs():
            # If that job were resumed, it would report as done the changes that this undoes.
            if record.undo_log == self._header.id and job.forget():
                self.reporter.note(f"Forgot the unfinished job {job.id}, which wrote this log.")
        await transfer.run()

    async def commit(self) -> None:
        if await asyncio.to_thread(self._log.find) != self._file:
            raise ChangedError(f"{self._log.name} was changed or removed while the job ran.")
        await super().commit()
        # These times will be compared with the stream's, so they go by the service's clock.
        now = self.table.client.now()
        behind = now - time.time()
        last_logged = self._written_at + (0 if self._is_on_s3 else behind)
        began = (self.state.record.began or time.time()) + behind
        note_undo(self.table, self._header.id, last_logged, (began, now))

    async def result(self, limits: JobLimits) -> Summary:
        summary = self.summary()
        # All that the job did has been put back, so it may run again.
        for job in finished_jobs() if summary.ok and self._history.finished else ():
            if job.undo_log == self._header.id:
                forget_finished(job.id)
        return summary
