"""Keeping a job that is not safe to repeat from running twice.

Such a job adds to counters, or transforms items in place. It is known by what it does, and not by
where its files lie, because a scheduler may retry it in another folder.
"""

import time
from dataclasses import replace
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.wording import counted
from dynaferry.connectors.source import Content, SourceInfo
from dynaferry.engine.runner.copy_names import deciding_options
from dynaferry.spec.identity import JobIdentity, digest_of, portable_shape
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from dynaferry.state.finished import FinishedJob, last_with_signature
from dynaferry.state.jobs import JobState
from dynaferry.state.lasting import is_lasting, platform_with_new_disks
from dynaferry.state.local_store import current_store
from dynaferry.state.rejects_file import saved_rejects_path

# With another value for one of these, a job still updates the items that it updated before. Each
# says how values are read, or where to stop.
_MINOR_SHAPE_OPTIONS = ("types", "decimal_comma", "date_format", "infer", "empty", "limit")


def with_signatures(
    identity: JobIdentity, spec: JobSpec, info: SourceInfo, content: Content | None, target_id: Any
) -> JobIdentity:
    """Add the digests by which the job is known wherever its files and its transform lie."""
    settings, name, code = portable_shape(spec.shape)
    work = [
        target_id,
        {option: value for option, value in settings.items() if option not in _MINOR_SHAPE_OPTIONS},
        [spec.write.newer_by, "".join((spec.write.update_expression or "").split())],
        [spec.format.sheet, spec.format.array, spec.read.table],
    ]

    def signatures(*sources: Any) -> tuple[str, ...]:
        # A transform is recognised by its name after an edit, and by its code after a renaming.
        return tuple({digest_of(work, one, of): None for one in sources for of in (name, code)})

    whole = signatures(content.whole if content else info.identity.records)
    options = deciding_options(replace(spec, shape=replace(spec.shape, transform=None)))
    source = (
        [content.whole, _without(info.identity.records, info.identity.location)]
        if content
        else info.identity.records
    )
    return replace(
        identity,
        portable_id=digest_of(source, target_id, options, code),
        whole_signatures=whole,
        signatures=whole + signatures(*(content.parts if content else ())),
    )


def _without(identity: Any, location: Any) -> Any:
    """Return what is left of a file source's identity without its path: an Embulk job's parser."""
    if isinstance(identity, list):
        return [_without(part, location) for part in identity]
    return None if identity == location else identity


def refuse_second_run(spec: JobSpec, identity: JobIdentity) -> None:
    """Refuse a job that has run to its end before, unless the user asks for a new run."""
    if spec.job.restart or spec.job.job_id or _continues_many_tables(spec):
        return
    earlier = last_with_signature(identity.signatures) if identity.signatures else None
    if earlier is None:
        return
    what, rest = "This job has run before", ""
    if set(identity.whole_signatures).isdisjoint(earlier.signatures):
        what = "Some of this job's input has been applied before"
        rest = "Give only the files or the rejects that are new. "
    raise DynaferryError(
        f"{what}: {earlier.title} ended at {shown_time(earlier.ended)}, after "
        f"{counted(earlier.read, 'record')}. A second run would apply its updates twice. "
        f"{how_to_do_the_rejects(earlier)}{rest}To apply all of it again, give --restart, or a new "
        "--job-id for each run.",
        code="already_ran",
    )


def refuse_unless_state_lasts(spec: JobSpec) -> None:
    """Refuse to start if this run could be a retry whose earlier state is lost."""
    job, platform = spec.job, platform_with_new_disks()
    if _continues_many_tables(spec) or is_lasting():
        return
    if job.job_id or job.resume:
        flag = "--job-id" if job.job_id else "--resume"
        why = f"{flag} is for runs that are retried, perhaps on a new disk"
        once = f"leave out {flag}" + (" and give --restart" if platform else "")
    elif platform and not job.restart:
        why = f"{platform} retries a run on a new disk"
        once = "give --restart"
    else:
        return
    raise DynaferryError(
        f"This job is not safe to repeat, and the state folder {current_store().location} has no "
        f"record of it. That does not show that it never ran: {why}. First make sure that no "
        "earlier run has written to the table. Then give --state s3://BUCKET/PREFIX, or set "
        "DYNAFERRY_STATE_DIR to a folder that outlives each run and run `dynaferry jobs init` "
        f"there once, by hand. For a run that nothing will retry, {once}.",
        code="state_not_lasting",
    )


def finished_record(state: JobState) -> FinishedJob:
    record, counts = state.record, state.checkpoint().counts
    return FinishedJob(
        id=digest_of(state.id, record.began),
        title=record.title,
        ended=time.time(),
        run=record.run,
        signatures=record.signatures or [],
        edits=record.edits,
        read=counts.read,
        rejected=counts.rejected,
        rejects_file=saved_rejects_path(state),
        undo_log=record.undo_log,
    )


def how_to_do_the_rejects(job: FinishedJob) -> str:
    if not job.rejected:
        return ""
    rejects = f"It had {counted(job.rejected, 'reject')}, listed in {job.rejects_file}."
    if job.edits:
        return f"{rejects} To change only those items, choose them by key with --where. "
    return f"{rejects} To load only those, fix them there and give that file as the source. "


def _continues_many_tables(spec: JobSpec) -> bool:
    return spec.parent is not None and spec.parent.resumed
