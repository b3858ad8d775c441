"""Checking and opening a job's undo log, without replacing or adding to another job's."""

import asyncio
import os
import uuid
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.engine.runner.claims import how_to_restart
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.rejects import is_same_file, source_path, would_be_read
from dynaferry.formats.undo_log import (
    Header,
    LocalLogFile,
    LogFile,
    NotAnUndoLogError,
    UndoLog,
    read_entries,
)
from dynaferry.spec.addresses import Address
from dynaferry.state.jobs import JobState
from dynaferry.state.locks import only_writer_of
from dynaferry.state.records import JobRecord

# A copy of the log that is shorter than this lacks the changes of the job's last run.
_LEAST_LENGTH = "undo log length"


def log_file(job: JobContext, given: str) -> LogFile:
    """Return the log at this path or URL.

    S3 is reached as the target is, because `undo` has one connection for the log and the table.
    """
    if Address.parse(given).kind != "s3":
        return LocalLogFile(given)
    from dynaferry.formats.undo_log_on_s3 import S3LogFile

    return S3LogFile(given, job.runtime.session(job.spec.target_connection))


def check_undo_log(job: JobContext, earlier: JobRecord | None = None) -> str | None:
    """Check `--undo-log`, and change nothing. `earlier` is the job's record, once that is known.

    Return the id of the log that an earlier run of the job began.
    """
    spec, options = job.spec, job.spec.job
    ours = earlier.undo_log if earlier and earlier.started else None
    continued = ours is not None and not options.restart
    if options.undo_log is None:
        if continued:
            raise DynaferryError(
                "An earlier run of this job stopped, and it keeps an undo log. To continue it, "
                "give that file again with --undo-log, and --resume."
            )
        return None
    given = os.fspath(options.undo_log)
    if Address.parse(given).kind == "pipe":
        raise DynaferryError("--undo-log cannot be a pipe. Give a file, or s3://BUCKET/KEY.")
    if any(other and is_same_file(given, other) for other in (options.rejects, spec.check.diff)):
        raise DynaferryError(f"{given} is named for two purposes. Choose another --undo-log.")
    store = job.runtime.store(given, spec.target_connection)
    if (source := source_path(spec)) and would_be_read(given, source) and not store.find(given):
        raise DynaferryError(f"--undo-log {given} would be part of {source}. Put it elsewhere.")
    store.check_writable(given)
    file = log_file(job, given)
    found = _id_of(file)
    if earlier and continued and found != ours:
        raise _not_the_jobs_log(given, earlier)
    undecided = earlier is None and (options.resume or options.restart)
    if found and found != ours and not undecided:
        _refuse_if_needed(file)
    return ours


async def open_undo_log(
    job: JobContext, state: JobState, table: Table, ours: str | None = None
) -> UndoLog | None:
    """Open or create the job's undo log, if it has one. `ours` comes from `check_undo_log`."""
    if job.spec.job.undo_log is None:
        return None
    given = os.fspath(job.spec.job.undo_log)
    file = log_file(job, job.runtime.store(given, job.spec.target_connection).absolute(given))
    job.resources.enter_context(only_writer_of(file.name))
    id = await asyncio.to_thread(_id_of, file)
    if id is None or id != ours:
        if id:
            # Another job may have taken the log since it was checked.
            await asyncio.to_thread(_refuse_if_needed, file)
        region, id = table.client.region, uuid.uuid4().hex
        header = Header(table=table.reference, table_id=table.id, region=region, id=id)
        await asyncio.to_thread(file.create, header)
        if state.resumed:
            job.reporter.note(f"{file.name} will not hold what the job's earlier runs changed.")
    state.record.undo_log = id
    state.save()
    length = await asyncio.to_thread(file.open_to_append)
    log = UndoLog(file, length, partial(state.save_document, _LEAST_LENGTH))
    job.resources.push_async_callback(log.close)
    if length < (state.document(_LEAST_LENGTH, int) or 0):
        raise DynaferryError(
            f"{file.name} lacks the changes that this job's last run logged, so it could not undo "
            "them. Put the log back as that run left it."
        )
    return log


def _not_the_jobs_log(given: str, earlier: JobRecord) -> DynaferryError:
    problem = f"{given} is not the undo log that this job began. Give that one."
    return DynaferryError(
        f"{problem} If the log is lost, the changes so far cannot be undone. "
        f"{how_to_restart(earlier.repeats_updates is not False)}"
    )


def _refuse_if_needed(file: LogFile) -> None:
    with file.open() as stream:
        if any(entry.fate is None for entry in read_entries(stream, file.name)):
            raise DynaferryError(
                f"{file.name} holds the changes of an earlier run, and would be needed to undo "
                "them. Choose another --undo-log, or to continue an unfinished copy, update, "
                "delete or rewind, give --resume."
            )


def _id_of(file: LogFile) -> str | None:
    try:
        return file.header().id if file.find() else None
    except NotAnUndoLogError:
        raise DynaferryError(f"{file.name} exists. Choose another --undo-log.") from None
