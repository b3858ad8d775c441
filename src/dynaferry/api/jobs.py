"""The library calls that list and control jobs, raised capacity and incremental positions."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from dynaferry.api.passwords import redacted
from dynaferry.aws.tables import MissingTableError, Table
from dynaferry.base.errors import DynaferryError, RefusedError, StoppedError, before_writing, quoted
from dynaferry.base.forks import library_call
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.model.descriptions import DeletingTableError
from dynaferry.runtime.ratelimit import capacity
from dynaferry.runtime.runtime import Runtime, with_runtime
from dynaferry.spec.addresses import TableAddress
from dynaferry.spec.times import shown_time
from dynaferry.spec.values import Limit, parse_limit
from dynaferry.state.finished import FinishedJob, finished_jobs, forget_finished
from dynaferry.state.jobs import JobFiles, all_jobs
from dynaferry.state.lasting import declare_lasting
from dynaferry.state.local_store import current_store, state_address
from dynaferry.state.opening import using_state
from dynaferry.state.pending_capacity import PendingRestore, forget, pending_restores
from dynaferry.state.positions import PositionFile, position_files, saved_positions
from dynaferry.state.records import Controls

T = TypeVar("T")
State = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Unfinished:
    """The result of `jobs`.

    `jobs` has the last status of each unfinished job. `owed` has the capacity that is still raised.
    `positions` has the position of each incremental load. `finished` has the records of finished
    jobs, if they were asked for.
    """

    jobs: list[dict[str, Any]]
    owed: list[dict[str, Any]]
    positions: list[dict[str, Any]] = field(default_factory=list)
    finished: list[dict[str, Any]] = field(default_factory=list)


@library_call()
def jobs(
    *, all: bool = False, state: State = None, connection: Connection = Connection()
) -> Unfinished:
    """List the unfinished jobs, the capacity that is still raised, and incremental positions.

    With `all=True`, the result also lists the finished jobs that are on record. `state` is the
    folder or S3 prefix that the jobs were given, and `connection` says how to reach S3. The other
    calls about jobs take these too.
    """
    return _in_state(partial(_list_jobs, all), state, connection, writes=False)


def _in_state(
    work: Callable[[], T],
    state: State,
    connection: Connection,
    reporter: Reporter = Reporter(),
    *,
    writes: bool = True,
) -> T:
    async def run(runtime: Runtime) -> T:
        async with using_state(state, partial(runtime.session, connection), reporter):
            return work()

    with before_writing(writes):
        return with_runtime(run, reporter)


def _list_jobs(all: bool) -> Unfinished:
    return Unfinished(
        list(map(_status_of, all_jobs())),
        [
            {
                "id": pending.name,
                "table": pending.table,
                "restore": pending.restore,
                "running": pending.in_use,
                "text": str(pending),
            }
            for pending in pending_restores()
            if pending.restore or pending.scaling
        ],
        [
            {
                "id": id,
                "title": saved.title,
                "values": saved.watermark and saved.watermark.values,
                "held": saved.held and saved.held.values,
                "saved": saved.saved,
            }
            for id, saved in saved_positions().items()
        ],
        [
            {
                "id": job.id,
                "name": job.name,
                "title": job.title,
                "ended": shown_time(job.ended),
                "read": job.read,
                "rejected": job.rejected,
                "rejects_file": job.rejects_file,
            }
            for job in (finished_jobs() if all else ())
        ],
    )


@library_call()
def init_state(*, state: State = None, connection: Connection = Connection()) -> str:
    """Declare that the state folder is kept between runs, and return its path."""

    def declare() -> str:
        declare_lasting()
        return current_store().location

    return _in_state(declare, state, connection)


def _status_of(job: JobFiles) -> dict[str, Any]:
    status: dict[str, Any] = {"id": job.id, "running": job.running, **job.status()}
    if status.get("verified") and not status["running"]:
        status |= {"verified": False, "verification": None}
    return status


@library_call()
def restore_capacity(
    *, state: State = None, connection: Connection = Connection(), reporter: Reporter = Reporter()
) -> int:
    """Put back the capacity that ended jobs left raised, and return the number of tables.

    Capacity that a running job has raised is left alone. If a table cannot be restored, the call
    tries the others and then raises `StoppedError`.
    """

    async def restore(pending: PendingRestore, runtime: Runtime) -> None:
        try:
            table = await _raised_table(pending, connection, runtime)
        except DynaferryError:
            # The options that reach a state on S3 may be for another account than the table's.
            recorded = replace(connection, **dict.fromkeys(pending.connection))  # type: ignore[arg-type]
            if recorded == connection or state_address(state).kind != "s3":
                raise
            table = await _raised_table(pending, recorded, runtime)
        async with using_state(state, partial(runtime.session, connection), reporter):
            await capacity.restore_if_pending(table, reporter)

    failures = []
    restores = _in_state(
        lambda: [one for one in pending_restores() if not one.in_use], state, connection
    )
    for pending in restores:
        try:
            with_runtime(partial(restore, pending))
        except DynaferryError as error:
            failures.append(error)
    if failures:
        raise StoppedError(" ".join(map(str, failures))) from failures[0]
    return len(restores)


async def _raised_table(pending: PendingRestore, connection: Connection, runtime: Runtime) -> Table:
    """Find the very table whose capacity was raised."""
    try:
        table = await runtime.table(TableAddress(pending.table, pending.reach(connection)))
        if table.id == pending.table_id:
            return table
        reason = "is now another table of the same name"
    except MissingTableError:
        reason = "was not found"
    except DeletingTableError:
        reason = "is being deleted"
    # Credentials for another account would give the same result, so the record is dropped only
    # when the user asks.
    raise DynaferryError(
        f"{pending.table} {reason}. Check --profile; if it is gone, run `dynaferry jobs forget "
        f"{pending.name}`."
    )


@redacted
def forget_job(
    id: str,
    *,
    state: State = None,
    connection: Connection = Connection(),
    reporter: Reporter = Reporter(),
) -> None:
    """Remove a job's saved state or record, or a load's position, so that it starts over.

    `id` is an id that `jobs` lists, or the `Job.job_id` that the job was given. The data that the
    job wrote stays. The call raises `RefusedError` if the job is running.
    """
    _in_state(partial(_forget, id), state, connection, reporter)


def _forget(id: str) -> None:
    if finished := _finished_job(id):
        forget_finished(finished.id)
        # A job whose clean-up failed has both a record and state.
        if not _jobs_named(id):
            return
    if positions := [] if _jobs_named(id) else _positions(id):
        with before_writing(), _only_position(positions, id).locked():
            positions[0].remove()
        return
    pending = next((pending for pending in pending_restores() if pending.name == id), None)
    if parent := None if pending else _find_job(id).parent():
        raise RefusedError(
            f"The job {id} is one table's part in {parent.id}, which would do it again from the "
            f"start. Finish that one, or run `dynaferry jobs forget {parent.id}`."
        )
    running = pending.in_use if pending else not _find_job(id).forget()
    if running:
        raise RefusedError(f"The job {id} is running. Stop it first.", code="already_running")
    if pending:
        forget(pending)


@redacted
def advance_position(
    id: str, *, state: State = None, connection: Connection = Connection()
) -> None:
    """Move an incremental load's position to the end of its last run.

    A run that rejects records does not move the position, so the next run would read them again.
    Call this to move past them. `id` is the position's id in `jobs`, or the start of that id.
    """
    _in_state(partial(_advance, id), state, connection)


def _advance(id: str) -> None:
    file = _only_position(_positions(id), id)
    with before_writing(), file.locked():
        saved = file.read()
        if saved is None or saved.held is None:
            raise DynaferryError(f"The load {file.id} is at the end of its last run already.")
        if saved.diff_file:
            from dynaferry.commands.embulk.config_diff import ConfigDiff

            path, name = saved.diff_file
            ConfigDiff(Path(path), name).write(saved.held.values)
            saved.in_diff_file = list(map(str, saved.held.values))
        saved.watermark, saved.held = saved.held, None
        file.write(saved)


def _positions(id: str) -> list[PositionFile]:
    return [file for file in position_files() if id and file.id.startswith(id)]


def _only_position(positions: list[PositionFile], id: str) -> PositionFile:
    if not positions:
        raise RefusedError(f"No position's id starts with {quoted(id)}. See `dynaferry jobs`.")
    if len(positions) > 1 or any(job.id.startswith(id) for job in all_jobs()):
        raise RefusedError(f"Several ids start with {quoted(id)}. See `dynaferry jobs`.")
    return positions[0]


@redacted
def steer_job(
    id: str,
    *,
    paused: bool | None = None,
    max_wcu: Limit = None,
    max_rcu: Limit = None,
    state: State = None,
    connection: Connection = Connection(),
) -> None:
    """Pause or continue a running job, or change its capacity limits.

    `id` is an id that `jobs` lists, or the `Job.job_id` that the job was given. `paused=True`
    pauses the job, and `paused=False` continues it. `max_wcu` and `max_rcu` take the same values as
    in `Pace`. The call raises `RefusedError` if the job is not running.
    """
    _in_state(partial(_steer, id, paused, max_wcu, max_rcu), state, connection)


def _steer(id: str, paused: bool | None, max_wcu: Limit, max_rcu: Limit) -> None:
    job = _find_job(id)
    if not job.running:
        raise RefusedError(f"The job {job.id} is not running. Run its command with --resume.")
    controls: dict[str, Any] = {} if paused is None else {"paused": paused}
    for kind, flag, limit in (("Write", "--max-wcu", max_wcu), ("Read", "--max-rcu", max_rcu)):
        if limit is not None:
            try:
                parse_limit(limit, flag)
            except DynaferryError as error:
                raise RefusedError(str(error), code="usage") from None
            controls[kind] = limit
    if not controls:
        raise RefusedError("Give --max-wcu or --max-rcu.", code="usage")
    job.send_controls(cast(Controls, controls))


def _finished_job(id: str) -> FinishedJob | None:
    """Find a finished job by its name or whole id. A prefix could also match an unfinished job."""
    return next((job for job in finished_jobs() if id in (job.name, job.id)), None)


def _jobs_named(name: str) -> list[JobFiles]:
    return [job for job in all_jobs() if job.name() == name]


def _find_job(id: str) -> JobFiles:
    found = _jobs_named(id) or [job for job in all_jobs() if id and job.id.startswith(id)]
    if len(found) != 1:
        raise RefusedError(
            f"{'Several jobs start' if found else 'No job starts'} with {quoted(id)}. See "
            "`dynaferry jobs`."
        )
    return found[0]
