"""The life of every job: plan, claim, raise capacity, move, commit, clean up, finish."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from typing import Any, Protocol

from dynaferry.base.errors import (
    AbandonedError,
    ChangedError,
    DynaferryError,
    OutputClosedError,
    RefusedError,
    StoppedError,
    before_writing,
    error_code_of,
    explain,
    is_disk_failure,
)
from dynaferry.base.options import Pace
from dynaferry.base.reporting import Progress, Reporter, counts_of
from dynaferry.engine.runner.capacity import is_still_raised, raised_capacity
from dynaferry.engine.runner.claims import how_to_restart
from dynaferry.engine.runner.migrations_on_record import note_writes, refuse_against_migrations
from dynaferry.engine.runner.starting import remember_job, start
from dynaferry.engine.runner.steps import Steps, completed_identity
from dynaferry.engine.runner.tally import Tally
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import JobIdentity
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobBusyError, JobFiles, locked_job
from dynaferry.state.local_store import machine_store
from dynaferry.state.pending_capacity import restore_file, restore_name
from dynaferry.state.writers import writers_file


class Watcher(Protocol):
    """Follows one table's part in a job of many."""

    def claimed(self, steps: Steps[Any]) -> None:
        """Note that the table's job has its state, and has written nothing in this run."""

    def finished(self, steps: Steps[Any], result: Any) -> None:
        """Note that the table's job is done, and is about to be forgotten."""


async def run_steps(
    kind: type[Steps[Any]],
    spec: JobSpec,
    runtime: Runtime,
    reporter: Reporter,
    watcher: Watcher | None = None,
) -> Any:
    notes = Tally(reporter, is_one_of_many=spec.parent is not None)
    with notes.running(), before_writing(spec.writes):
        if spec.run_name:
            from dynaferry.engine.runner.named_runs import continuing, recorded_result

            if (result := await recorded_result(kind, spec, runtime, notes)) is not None:
                return result
            spec = continuing(spec)
        async with AsyncExitStack() as resources:
            return await _run(kind(spec, runtime, notes, resources), notes, watcher)


async def _run(steps: Steps[Any], notes: Tally, watcher: Watcher | None) -> Any:
    await steps.plan()
    refuse_against_migrations(steps)
    if steps.spec.job.dry_run:
        notes.release()
        _serve_metrics(steps, notes.status)
        return await steps.dry_run()

    identity = completed_identity(await steps.identify(), steps.spec)
    try:
        with _naming_the_state_folder():
            claim = locked_job(identity.id, identity.title, then_read=_files_about_tables(steps))
            state = steps.resources.enter_context(claim)
    except JobBusyError:
        notes.release()
        result = await steps.join(JobFiles(identity.id))
        if result is None:
            raise
        return result
    # The run that this one has waited for may have changed a table since it was described.
    for table, _ in steps.capacity() if state.claim.quiet_seconds else ():
        table.description = await table.confirm()
    with _naming_the_state_folder():
        await start(steps, state, identity)

    with _accounting_for_failure(steps, identity), _naming_the_state_folder():
        if state.resumed and not steps.spec.has_many_tables:
            counts = state.checkpoint().counts
            notes.progress(Progress("Resuming", counts.read, counts=counts_of(counts)))
        # The port is opened only now, so that the same command with --cutover can reach this job.
        _serve_metrics(steps, lambda: notes.status() | state.status())
        if watcher:
            watcher.claimed(steps)
        await steps.claim()
        # A committed job has only its clean-up left, and a raise would spend one more decrease.
        pace = Pace() if state.record.committed else steps.spec.pace
        table_limits = steps.limits()
        note_writes(steps, table_limits)
        async with raised_capacity(steps.capacity(), table_limits, pace, notes):
            limits = JobLimits()
            notes.release(limits.add_all(table_limits))
            if not state.record.committed:
                await steps.move(limits)
                await steps.commit()
                state.record.committed = True
                state.save()
            result = await steps.result(limits)
            remember_job(state, result)

    if watcher:
        watcher.finished(steps, result)
    # This comes last, because a job that was forgotten before its clean-up would run twice after a
    # kill during that.
    if steps.finish():
        state.record.started = False
    return result


def _files_about_tables(steps: Steps[Any]) -> list[str]:
    uses = steps.capacity()
    writers = [writers_file(table) for table, kind in uses if kind == "Write"]
    return sorted({*writers, *(restore_file(restore_name(table.id)) for table, _ in uses)})


def _serve_metrics(steps: Steps[Any], status: Callable[[], Mapping[str, Any]]) -> None:
    if steps.spec.job.metrics_port is not None and steps.spec.parent is None:
        from dynaferry.engine.runner.metrics import serving_metrics

        steps.resources.enter_context(serving_metrics(steps.spec, status))


@contextmanager
def _naming_the_state_folder() -> Iterator[None]:
    """Explain a disk failure in the job's state. Other SQLite databases raise their own errors."""
    try:
        yield
    except sqlite3.Error as error:
        if not is_disk_failure(error):
            raise
        raise DynaferryError(
            f"The job's state in {machine_store().location} could not be written: {error}. "
            "Free some space there."
        ) from error


@contextmanager
def _accounting_for_failure(steps: Steps[Any], identity: JobIdentity) -> Iterator[None]:
    """Add to a failure what state it leaves things in. Forget a job that changed nothing."""
    try:
        yield
    except (Exception, asyncio.CancelledError) as error:
        changed = steps.touched
        # The reader of a pipe has had all that it wanted, so no later run will continue.
        steps.state.record.started = changed and not isinstance(error, OutputClosedError)
        # If a committed job were kept, it would pass its old result off as that of the next
        # scheduled run. Capacity that is still raised has a record of its own. A job that will not
        # run again needs its state to finish its clean-up.
        runs_again = not (identity.repeats_updates or steps.state.record.run)
        interrupted = isinstance(error, asyncio.CancelledError | AbandonedError)
        # Any other failure to put capacity back says how to do that. After an interruption, a
        # resume does it.
        still_raised = interrupted and is_still_raised(steps.capacity())
        is_done = steps.state.record.committed and not still_raised
        complete = is_done and runs_again and steps.finish()
        start_over = steps.how_to_start_over or how_to_restart(identity.repeats_updates)
        if not changed:
            said = "Nothing was written." * steps.spec.writes
        elif complete:
            steps.state.record.started = False
            said = steps.how_far()
        elif isinstance(error, ChangedError):
            said = f"{steps.how_far()} {start_over}"
        elif identity.unresumable:
            said = (
                f"{steps.how_far()} The job cannot be resumed, because {identity.unresumable}. "
                f"{start_over}"
            )
        else:
            said = f"{steps.how_far()} {steps.how_to_go_on()}"

        if interrupted:
            steps.reporter.note(f"Interrupted. {said}".rstrip())
            raise
        if isinstance(error, StoppedError):
            raise
        refused = not changed and isinstance(error, DynaferryError | OSError)
        kind = RefusedError if refused else StoppedError
        failure = kind(f"{explain(error)} {said}".rstrip(), code=error_code_of(error))
        failure.result = error.result if isinstance(error, DynaferryError) else None
        raise failure from error
