"""Checking and opening a job's undo log, without replacing or adding to another job's."""

import uuid
from pathlib import Path

from dynaferry.aws.storage.local import LocalStore
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.rejects import source_path, would_be_read
from dynaferry.formats.undo_log import Header, UndoLog, create_log, read_entries, read_header
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobState
from dynaferry.state.locks import only_writer_of
from dynaferry.state.records import JobRecord


def check_undo_log(spec: JobSpec, earlier: JobRecord | None = None) -> None:
    """Check `--undo-log`, and change nothing. `earlier` is the job's record, once that is known."""
    given, job = spec.job.undo_log, spec.job
    ours = earlier.undo_log if earlier and earlier.started else None
    continued = ours is not None and not job.restart
    if given is None:
        if continued:
            raise DynaferryError(
                "An earlier run of this job stopped, and it keeps an undo log. To continue it, "
                "give that file again with --undo-log, and --resume."
            )
        return
    path = Path(given)
    if Address.parse(given).kind != "local":
        raise DynaferryError(
            "--undo-log is a file on this machine, as it is synced for each write."
        )
    if any(
        other and Path(other).resolve() == path.resolve()
        for other in (job.rejects, spec.check.diff)
    ):
        raise DynaferryError(f"{given} is named for two purposes. Choose another --undo-log.")
    if (source := source_path(spec)) and not path.exists() and would_be_read(path, source):
        raise DynaferryError(f"--undo-log {given} would be part of {source}. Put it elsewhere.")
    LocalStore().check_writable(given)
    found = _id_of(path)
    if continued and found != ours:
        raise DynaferryError(
            f"{given} is not the undo log that this job began. Give that one, or --restart."
        )
    undecided = earlier is None and (job.resume or job.restart)
    if found and found != ours and not undecided and _has_changes(path):
        raise DynaferryError(
            f"{given} holds the changes of an earlier run, and would be needed to undo them. If "
            "that run is unfinished, give --resume. If not, choose another --undo-log."
        )


async def open_undo_log(job: JobContext, state: JobState, table: Table) -> UndoLog | None:
    """Open or create the job's undo log, if it has one. Call `check_undo_log` first."""
    if job.spec.job.undo_log is None:
        return None
    path, record = Path(job.spec.job.undo_log).resolve(), state.record
    job.resources.enter_context(only_writer_of(str(path)))
    if not path.exists() or not (record.undo_log or _has_changes(path)):
        region, id = table.client.region, uuid.uuid4().hex
        create_log(path, Header(table=table.reference, table_id=table.id, region=region, id=id))
        if state.resumed:
            job.reporter.note(f"{path} will not hold what the job's earlier runs changed.")
    record.undo_log = read_header(path).id
    state.save()
    log = UndoLog(path)
    job.resources.push_async_callback(log.close)
    return log


def _has_changes(path: Path) -> bool:
    return any(entry.fate is None for entry in read_entries(path))


def _id_of(path: Path) -> str | None:
    if not path.exists():
        return None
    try:
        return read_header(path).id
    except DynaferryError:
        raise DynaferryError(f"{path} exists. Choose another --undo-log.") from None
