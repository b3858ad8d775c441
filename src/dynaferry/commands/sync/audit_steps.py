"""`sync --audit`: looking for the changes that a cut-over or a rollback missed."""

import math
from contextlib import closing

from dynaferry.base.errors import DynaferryError
from dynaferry.commands.sync.audit import Audit
from dynaferry.commands.sync.rollback.write_log import WRITE_LOG, OwnWrites
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import stream_arn
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.dynamodb.streams.spool import Shard, StreamSpool
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Cutover
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.jobs import recorded_jobs, temporary_id
from dynaferry.state.migration_records import MigrationRecord


class AuditSwitch(Steps[Cutover]):
    """Runs an audit as a job of its own, so that it can run beside a job that follows back."""

    async def plan(self) -> None:
        spec = self.spec
        old = await self.runtime.table(spec.source_address.table())
        new = await self.runtime.table(spec.target_address.table())
        both = digest_of(*old.location, *new.location)
        jobs = ((job, one.migration) for job, one in recorded_jobs() if one.ends == both)
        job, record = next(jobs, (None, MigrationRecord()))
        if job is None or record.switch is None:
            raise DynaferryError(
                f"No migration from {old} to {new} is on record as cut over, so there is nothing "
                "to audit. Run this with the state folder of the job."
            )
        self._switch, self._left = record.switch, new if record.rolled_back else old
        # The job writes to the table that was left only between a cut-over and a rollback.
        self._log = None if record.rolled_back else job.files() / WRITE_LOG
        self._unlogged = None
        if record.wrote_back_at and not record.rolled_back:
            self._unlogged = record.wrote_back_at, record.wrote_back_until or math.inf
        if self._switch.stream_closed:
            raise DynaferryError(
                f"The stream of {self._left} was switched off and read to its end, so no change "
                "was late, and it shows none since. There is nothing to audit."
            )

    async def identify(self) -> JobIdentity:
        return JobIdentity(id=temporary_id(), title=f"audit {self._left}")

    async def move(self, limits: JobLimits) -> None:
        table, switch, seconds = self._left, self._switch, self.spec.follow.settle
        client = await self.runtime.client(table.address, "dynamodbstreams")
        if seconds is None:
            seconds = 0 if client.loopback else math.inf
        self.state.publish(phase="Auditing")
        with (
            closing(StreamSpool(self.state.folder / "spool.db")) as spool,
            closing(OwnWrites(self._log, table.keys)) as own_writes,
        ):
            spool.save([Shard(*shard) for shard in switch.shards])
            audit = Audit(
                stream=StreamSource(table=table, client=client, arn=switch.stream, spool=spool),
                switched_at=switch.time,
                own_writes=own_writes,
                unlogged=self._unlogged,
                is_on=stream_arn(table) == switch.stream,
                most_seconds=seconds,
                reporter=self.reporter,
            )
            try:
                self._result = await audit.run()
            except GapError as error:
                raise DynaferryError(
                    f"{error}, so the audit cannot tell. It must run within a day of the switch."
                ) from error

    async def result(self, limits: JobLimits) -> Cutover:
        return self._result

    @property
    def touched(self) -> bool:
        return False

    def how_far(self) -> str:
        return "Nothing was written."
