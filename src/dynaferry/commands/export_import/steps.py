"""The jobs that DynamoDB runs itself: Export to S3, Import from S3 and bulk put."""

import asyncio
from dataclasses import replace

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Job, non_defaults
from dynaferry.commands.export_import.exports import run_export
from dynaferry.commands.export_import.imports import find_objects, import_request, import_summary
from dynaferry.commands.export_import.running import BULK_PUT, IMPORT, ServerJobs
from dynaferry.engine.runner.steps import Steps
from dynaferry.engine.targets.like import like_definition
from dynaferry.model.results import ExportStatus, ImportSummary
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.jobs import JobState

_FIND_AGAIN = "Give --resume to find it again."


class ExportToS3(Steps[list[ExportStatus]]):
    """Asks DynamoDB to export a table to S3."""

    _statuses: list[ExportStatus] | None = None

    async def plan(self) -> None:
        address = self.spec.source_address.table()
        self._table = await self.runtime.table(address)

    async def identify(self) -> JobIdentity:
        spec = self.spec
        options = replace(spec.export, no_wait=False, enable_pitr=False)
        what = non_defaults(options), non_defaults(spec.read)
        return JobIdentity(
            id=digest_of("export", self._table.id, spec.target.rstrip("/"), what),
            title=f"export {self._table} {spec.target}",
        )

    def review(self, earlier: JobState) -> Job:
        options = self.spec.job
        if not earlier.record.started or options.resume or options.restart:
            return options
        # An export that was started with --no-wait does not block the next one.
        if earlier.record.server.detached:
            return replace(options, restart=True)
        raise DynaferryError(
            "This export was started earlier. Give --resume to wait for it, or --restart for a new "
            "one.",
            code="needs_resume",
        )

    async def move(self, limits: JobLimits) -> None:
        spec = self.spec
        self._statuses = await run_export(
            self._table,
            spec.target,
            store=self.runtime.s3(spec.target_connection),
            options=spec.export,
            read=spec.read,
            job=self.state,
            reporter=self.reporter,
        )

    async def result(self, limits: JobLimits) -> list[ExportStatus]:
        # An earlier run may have committed the job, and DynamoDB still has its result.
        if self._statuses is None:
            await self.move(limits)
        assert self._statuses is not None
        return self._statuses

    def finish(self) -> bool:
        if not (self.spec.export.no_wait and self.state.record.server.requests):
            return True
        self.state.record.server.detached = True
        self.state.save()
        self.state.publish(phase="Started, and not waited for")
        return False

    @property
    def touched(self) -> bool:
        return bool(self.state.record.server.requests)

    def how_far(self) -> str:
        return "The export may be running, and it cannot be cancelled."

    def how_to_go_on(self) -> str:
        return _FIND_AGAIN


class ImportFromS3(Steps[ImportSummary]):
    """Asks DynamoDB to load S3 objects into a new table, or with bulk put into an existing one."""

    _summary: ImportSummary | None = None

    async def plan(self) -> None:
        self._address = self.spec.target_address.table()
        self._client = await self.runtime.client(self._address)
        self._kind = BULK_PUT if self.spec.importing.bulk_put else IMPORT
        self._where = f"ddb://{self._address.name}"

    async def identify(self) -> JobIdentity:
        client, url = self._client, self.spec.source
        return JobIdentity(
            id=digest_of(
                self._kind.start, client.endpoint_name, client.region, self._address.reference, url
            ),
            title=f"import {url} {self._where}",
        )

    async def move(self, limits: JobLimits) -> None:
        spec = self.spec
        loads = ServerJobs(
            kind=self._kind,
            client=self._client,
            where=self._where,
            job=self.state,
            reporter=self.reporter,
        )
        # This is not done in `plan`, because a resumed job would be refused for its own table.
        if not loads.planned:
            store = self.runtime.s3(spec.connection)
            notes: list[str] = []
            objects = await asyncio.to_thread(find_objects, store, spec.source, spec.format, notes)
            for note in notes:
                self.reporter.note(note)
            request = await import_request(
                self._client,
                self._address,
                objects,
                spec.importing,
                spec.format,
                spec.write,
                await like_definition(self.runtime, spec.write.like, spec.connection),
                self.reporter,
            )
            loads.plan([request])
        (arn,) = [arn async for _, arn in loads.start()]
        description = await loads.wait(arn)
        try:
            self._summary = import_summary(
                description, description[self._kind.status], arn, self._where
            )
        except DynaferryError:
            loads.abandon()
            raise

    async def result(self, limits: JobLimits) -> ImportSummary:
        if self._summary is None:
            await self.move(limits)
        assert self._summary is not None
        return self._summary

    @property
    def touched(self) -> bool:
        return bool(self.state.record.server.requests)

    def how_far(self) -> str:
        return "The load may be running."

    def how_to_go_on(self) -> str:
        return _FIND_AGAIN
