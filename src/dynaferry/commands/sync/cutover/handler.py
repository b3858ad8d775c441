"""Answering requests to cut over or roll back, while a stream is being replayed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.errors import StoppedError
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.cutover import verdicts
from dynaferry.commands.sync.cutover.attempt import CutoverAttempt
from dynaferry.commands.sync.cutover.requests import Request, Requests, refusal
from dynaferry.commands.sync.lineage import check_lineage_now
from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.results import Comparison, Cutover
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord


@dataclass(kw_only=True)
class CutoverHandler:
    """Makes an attempt for each request. Its comparisons need a target that can be read by key."""

    job: JobState
    old: Table
    new: Table
    requests: Requests
    verifier: Verifier | None
    # This compares the tables in full. It is used if there is no verifier.
    compare: Callable[[], Awaitable[Comparison]]
    reporter: Reporter

    @property
    def _record(self) -> MigrationRecord:
        return self.job.record.migration

    async def serve(
        self,
        replay: Transfer,
        stream: StreamSource,
        *,
        is_settled: Callable[[], bool] = lambda: True,
        on_switch: Callable[[], None] = lambda: None,
    ) -> Cutover:
        """Return the result of the attempt that ends the replay.

        A job that has a request of its own makes one attempt. Any other job continues until
        another process asks for an attempt, and that one succeeds or closes the stream.
        `on_switch` is called when a switch is on record, before anyone is told that it is safe.
        """

        async def run(attempt: CutoverAttempt) -> Cutover | None:
            result = await attempt.run()
            if result and result.safe:
                on_switch()
            return result

        phase = replay.phase
        while True:
            replay.phase = phase
            request = await self.requests.next()
            if reason := self._refusal(request):
                self.requests.refuse(reason)
                continue
            if request.one_way:
                self._record.one_way = True
                self.job.save()
            attempt = CutoverAttempt(
                request=request,
                job=self.job,
                stream=stream,
                target=self.old if request.rollback else self.new,
                verifier=self.verifier,
                compare=self.compare,
                is_settled=is_settled,
                check_lineage=partial(check_lineage_now, self._record, self.old, self.new),
                show_phase=partial(setattr, replay, "phase"),
                rejects_file=replay.checkpointer.rejects_file,
                reporter=self.requests,
            )
            result = await self.requests.unless_withdrawn(request, partial(run, attempt))
            if result is None and self._record.stream_closed:
                off = verdicts.stream_is_off(stream.table, request.rollback)
                raise StoppedError(f"The request was withdrawn. {off}")
            if result is None:
                self.reporter.note("The request was withdrawn.")
                continue
            self.requests.answer(result)
            if result.safe or self.requests.own or self._record.stream_closed:
                return result
            self.reporter.note(
                f"Not {'rolled back' if request.rollback else 'cut over'}: {result.reason}"
            )

    def _refusal(self, request: Request) -> str | None:
        if request.reversible and not self._record.reversible:
            return (
                "The running job is not --reversible, so there would be no way back. Stop it, and "
                "run it again with that option."
            )
        if request.overwrite and not self._record.overwrites:
            return (
                "The running job was not given --overwrite. Leave that option out, or stop the "
                "job and run this again."
            )
        return refusal(self._record, request, str(self.old), str(self.new))
