"""Starting a job that DynamoDB runs, exactly once, and waiting for it."""

import asyncio
import re
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from dynaferry.aws.client import DynamoDB, backoff
from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Description
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.state.jobs import JobState
from dynaferry.state.records import ServerRecord

_RUNNING_JOBS = re.compile(
    "concurrent|simultaneous|in.progress|at (a|the same) time", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class Kind:
    """The names that the API uses for one kind of job."""

    start: str
    describe: str
    description: str
    arn: str
    status: str
    count: str
    phase: str
    # This is set if every quota that the job can hit is a limit on running jobs, which waiting
    # clears. A load can also hit quotas on tables, capacity and size, which waiting does not.
    only_concurrency_quotas: bool = False


EXPORT = Kind(
    start="ExportTableToPointInTime",
    describe="DescribeExport",
    description="ExportDescription",
    arn="ExportArn",
    status="ExportStatus",
    count="ItemCount",
    phase="Exporting",
    only_concurrency_quotas=True,
)
IMPORT = Kind(
    start="ImportTable",
    describe="DescribeImport",
    description="ImportTableDescription",
    arn="ImportArn",
    status="ImportStatus",
    count="ProcessedItemCount",
    phase="Importing",
)
BULK_PUT = Kind(
    start="StartBulkPutItems",
    describe="DescribeBulkOperation",
    description="BulkOperationDescription",
    arn="BulkOperationArn",
    status="BulkOperationStatus",
    count="ProcessedItemCount",
    phase="Loading",
)


@dataclass(kw_only=True)
class ServerJobs:
    """Starts and watches the jobs that DynamoDB runs.

    The requests and their tokens are saved before they are sent, so a resumed run finds the same
    jobs.
    """

    kind: Kind
    client: DynamoDB
    where: str
    job: JobState
    reporter: Reporter

    @property
    def planned(self) -> bool:
        return self.job.record.server.requests is not None

    def plan(self, requests: list[dict[str, Any]]) -> None:
        tokened = [request | {"ClientToken": uuid.uuid4().hex} for request in requests]
        self.job.record.server = ServerRecord(requests=tokened)
        self.job.save()

    def abandon(self) -> None:
        """Forget these jobs, none of which is running, so that a later run plans new ones."""
        self.job.record.server = ServerRecord()
        self.job.save()

    async def start(self) -> AsyncIterator[tuple[dict[str, Any], str]]:
        """Yield each request and its job's ARN, as soon as that job is known to have started."""
        record = self.job.record.server
        for number, request in enumerate(record.requests or []):
            if number == len(record.arns):
                try:
                    record.arns.append(await self._start(request))
                except AwsError:
                    if not record.arns:
                        self.abandon()
                    raise
                self.job.save()
                self.reporter.note(f"Started {record.arns[-1]}")
            yield request, record.arns[number]

    async def _start(self, request: dict[str, Any]) -> str:
        attempt = 0
        deadline: float | None = None
        while True:
            try:
                reply = await self.client.call(self.kind.start, self.where, request)
                return str(reply[self.kind.description][self.kind.arn])
            except AwsError as error:
                if error.code != "LimitExceededException":
                    raise
                if self.kind.only_concurrency_quotas or _RUNNING_JOBS.search(error.message):
                    deadline, waiting = None, "Waiting for other jobs to end"
                else:
                    deadline = deadline or time.monotonic() + self.client.retry_timeout
                    waiting = f"Waiting up to {self.client.retry_timeout:g} seconds for a quota"
                    if time.monotonic() > deadline:
                        error.advice = "Free some of that quota, or raise it in Service Quotas."
                        raise
                if not attempt:
                    self.reporter.note(f"{waiting}: {error.message or 'the quota is used up'}")
            self._show("Waiting for the quota", 0)
            await asyncio.sleep(backoff(attempt := attempt + 1, 0.25, 60))

    async def describe(self, arn: str) -> Description:
        reply = await self.client.call(self.kind.describe, self.where, {self.kind.arn: arn})
        return dict(reply[self.kind.description])

    async def wait(self, arn: str) -> Description:
        attempt = 0
        while (description := await self.describe(arn))[self.kind.status] in (
            "IN_PROGRESS",
            "CANCELLING",
        ):
            self._show(self.kind.phase, description.get(self.kind.count, 0))
            await asyncio.sleep(backoff(attempt := attempt + 1, 0.1, 10))
        return description

    def _show(self, phase: str, count: int) -> None:
        self.job.publish(phase=phase, read=count)
        self.reporter.progress(Progress(phase, count, None, "DynamoDB is working on it"))


def failure_of(description: Description) -> str:
    return ": ".join(
        description[name].rstrip(".")
        for name in ("FailureCode", "FailureMessage")
        if description.get(name)
    )
