"""Requests to cut over: made by one process, and served by the one that runs the migration."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import msgspec

from dynaferry.base.concurrency import until
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Follow
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.model.results import Cutover
from dynaferry.state.jobs import JobFiles, JobState
from dynaferry.state.locks import is_locked, try_lock
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.shared_files import (
    read_shared,
    write_shared,
)


class Request(msgspec.Struct, kw_only=True):
    """A cut-over or a rollback. Without an id, it is the request of the job's own process."""

    id: str | None = None
    rollback: bool = False
    reversible: bool = False
    overwrite: bool = False
    one_way: bool = False
    settle: float | None = None
    close_stream: bool = False

    @classmethod
    def of(cls, follow: Follow) -> "Request | None":
        if not (follow.cutover or follow.rollback):
            return None
        return cls(
            rollback=follow.rollback,
            reversible=follow.reversible,
            overwrite=follow.overwrite,
            one_way=follow.one_way,
            settle=follow.settle,
            close_stream=follow.close_stream,
        )

    @property
    def withdrawn(self) -> bool:
        return self.id is not None and not _stands(self.id)


def refusal(record: MigrationRecord, request: Request | None, old: str, new: str) -> str | None:
    """Return the reason why a migration in this state cannot go on as asked, if there is one."""
    rollback = request is not None and request.rollback
    if record.rolled_back:
        return (
            f"This migration was rolled back, so {old} is the live table and {new} falls behind. "
            "Give --restart to migrate again."
        )
    if rollback and not record.cut_over:
        return f"No migration from {old} to {new} has been cut over, so there is no rollback."
    if rollback and not record.reversible:
        return (
            f"This migration was not --reversible, so {old} lacks what was written to {new} "
            "since. To go back, sync the other way."
        )
    if record.cut_over and not record.reversible:
        return (
            f"This migration was cut over, so {new} may be live, and syncing again would "
            "overwrite it. Give --restart if that is what you want."
        )
    if record.cut_over and request and not rollback:
        return (
            f"This migration was cut over, and it is safe to use {new}. Without --cutover this "
            f"carries its changes back to {old}, and --rollback returns there."
        )
    return None


async def request_cutover(job: JobFiles, request: Request, reporter: Reporter) -> Cutover:
    """Send the request to the running job, and return its answer.

    The request stands only for as long as this call waits, however the process ends.
    """
    request.id = uuid.uuid4().hex
    lock = try_lock(_lock_name(request.id))
    assert lock is not None
    what = "roll back" if request.rollback else "cut over"
    reporter.note(f"Asking the running job {job.id} to {what}.")
    try:
        return await _answer_to(msgspec.to_builtins(request), job, reporter)
    finally:
        lock.release()


def _answers_of(job: JobFiles) -> str:
    return f"jobs/{job.id}/answers.json"


def _lock_name(id: str) -> str:
    return f"cutover-{id}"


def _stands(id: str) -> bool:
    return is_locked(_lock_name(id), fresh=False)


async def _answer_to(request: dict[str, Any], job: JobFiles, reporter: Reporter) -> Cutover:
    trouble, told = None, 0
    while True:
        running, status = job.running, job.status()
        if answer := read_shared(_answers_of(job), fresh=not running).get(request["id"]):
            for note in answer.get("notes", ())[told:]:
                reporter.note(note)
                told += 1
            if "refusal" in answer:
                raise DynaferryError(answer["refusal"])
            if "result" in answer:
                return msgspec.convert(answer["result"], Cutover)
        if not running:
            raise StoppedError(
                f"The job {job.id} ended before it could answer. Run this again to continue it."
            )
        # A new run of the job starts without controls, and knows nothing of an earlier answer.
        asked = job.controls().get("cutover")
        if asked is None or (not answer and asked != request):
            job.send_controls({"cutover": request})
        paused = "it is paused. `dynaferry jobs continue` lets it go on."
        held_by = paused if status.get("paused") else status.get("trouble")
        if held_by and held_by != trouble:
            trouble = held_by
            reporter.note(f"The job is held up: {trouble}")
        phase, detail = status.get("phase", "Waiting"), status.get("verification") or ""
        reporter.progress(Progress(phase, status.get("read", 0), status.get("progress"), detail))
        await asyncio.sleep(0.05)


class Requests(Reporter):
    """Receives requests in the running job. Its notes also reach the process that asked."""

    def __init__(self, job: JobState, own: Request | None, reporter: Reporter) -> None:
        self.own = own
        self._job, self._reporter = job, reporter
        # Each answer is kept under its request's id, for as long as the process that asked is
        # waiting.
        self._answers: dict[str, dict[str, Any]] = {}
        self._serving: Request | None = None

    async def next(self) -> Request:
        """Return the job's own request, or else wait for one from another process."""
        if self.own:
            return self.own
        await until(self._accept_new_request)
        assert self._serving is not None
        return self._serving

    async def unless_withdrawn(
        self, request: Request, attempt: Callable[[], Awaitable[Cutover | None]]
    ) -> Cutover | None:
        task = asyncio.ensure_future(attempt())
        try:
            while not task.done() and not request.withdrawn:
                await asyncio.wait([task], timeout=0.1)
            return task.result() if task.done() else None
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def note(self, message: str) -> None:
        self._reporter.note(message)
        if self._serving and self._serving.id:
            self._tell(notes=[*self._answers[self._serving.id]["notes"], message])

    def refuse(self, reason: str) -> None:
        self._tell(refusal=reason)

    def answer(self, result: Cutover) -> None:
        # The items are left out, because users' data does not belong in the job's state.
        if result.comparison:
            keys = [
                replace(d, expected=None, actual=None) for d in result.comparison.first_differences
            ]
            result = replace(result, comparison=replace(result.comparison, first_differences=keys))
        self._tell(result=msgspec.to_builtins(result))

    def _accept_new_request(self) -> bool:
        asked = self._job.controls().get("cutover")
        if not asked or asked["id"] in self._answers:
            return False
        self._answers = {id: told for id, told in self._answers.items() if _stands(id)}
        self._answers[asked["id"]] = {"notes": []}
        self._serving = msgspec.convert(asked, Request)
        return True

    def _tell(self, **more: Any) -> None:
        if self._serving and self._serving.id:
            self._answers[self._serving.id] |= more
            write_shared(_answers_of(self._job), self._answers)
