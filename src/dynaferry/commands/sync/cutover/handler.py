"""Answering requests to cut over or roll back, while changes are being replayed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from dynaferry.base.errors import StoppedError
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.cutover import verdicts
from dynaferry.commands.sync.cutover.requests import Request, Requests, refusal
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.results import Cutover
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord


@dataclass(kw_only=True)
class CutoverHandler:
    """Makes an attempt for each request."""

    job: JobState
    # These two are only named in messages.
    old: object
    new: object
    requests: Requests
    reporter: Reporter
    # This stores a safe switch in a target that holds the job's record, before anyone is told.
    publish_switch: Callable[[], Awaitable[None]] | None = None

    @property
    def _record(self) -> MigrationRecord:
        return self.job.record.migration

    async def serve(
        self, replay: Transfer, attempt: Callable[[Request], Awaitable[Cutover | None]]
    ) -> Cutover:
        """Return the result of the attempt that ends the replay.

        A job that has a request of its own makes one attempt. Any other job continues until
        another process asks for an attempt, and that one succeeds or closes the stream.
        `attempt` records a safe switch itself, and returns `None` if its request was withdrawn.
        """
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
            result = await self.requests.unless_withdrawn(request, partial(attempt, request))
            if result is None and self._record.stream_closed:
                off = verdicts.stream_is_off(
                    str(self.new if request.rollback else self.old), request.rollback
                )
                raise StoppedError(f"The request was withdrawn. {off}")
            if result is None:
                self.reporter.note("The request was withdrawn.")
                continue
            if result.safe and self.publish_switch:
                await self.publish_switch()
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
