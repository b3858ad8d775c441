"""Starting or resuming a job, and keeping it apart from other unfinished jobs."""

import time
from dataclasses import replace

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Job
from dynaferry.base.reporting import Reporter, duration
from dynaferry.base.wording import counted
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.spec.paths import overlap
from dynaferry.state.finished import FinishedJob, remember
from dynaferry.state.jobs import JobFiles, JobState, recorded_jobs
from dynaferry.state.records import JobRecord, NamedRun
from dynaferry.state.rejects_file import clear_but_remember_rejects
from dynaferry.state.upgrades import questions as upgrades


def with_id_of_earlier_run(identity: JobIdentity, name: str | None) -> JobIdentity:
    """Take the id of the unfinished job that this run continues, if its files lay elsewhere."""
    if not (name or identity.portable_id) or JobFiles(identity.id).temporary:
        return identity
    jobs = recorded_jobs()
    for job, record in jobs if name else ():
        if record.unfinished_name == name:
            if record.destination != identity.destination:
                raise DynaferryError(
                    f"The job {quoted(name)} has stopped part-way in writing {record.target}. Run "
                    "it from the folder in which it began, so that it finds that target again."
                )
            return replace(identity, id=job.id)
    for job, record in jobs if identity.portable_id else ():
        if (record.portable_id, record.parent) == (identity.portable_id, identity.parent):
            return replace(identity, id=job.id)
    return identity


def is_stopped_with_same_input(identity: JobIdentity) -> bool:
    """Return whether the job is unfinished, and its input is the one that it began with."""
    record = JobFiles(identity.id).saved_record()
    return record is not None and record.started and _has_same_input(record, identity)


def is_new_job(record: JobRecord, identity: JobIdentity, name: str | None) -> bool:
    """Say whether this run is another job than the earlier one, which has only its clean-up left.

    An incremental load has yet to move its position, and a migration never starts anew by itself.
    """
    if not record.committed or record.position or record.migration.lineage:
        return False
    if name and record.run:
        return name != record.run.name
    same_input = _has_same_input(record, identity) and identity.mask_key == record.mask_key_digest
    return not same_input or bool(identity.unresumable and not identity.signatures)


def start_or_resume(
    state: JobState, identity: JobIdentity, options: Job, run: NamedRun | None, reporter: Reporter
) -> bool:
    """Mark the job as started, and return whether this run continues an earlier one."""
    if state.record.started and not options.restart:
        _refuse_another_name(state.record, identity, run)
        _resume(state, identity, options, reporter)
        state.record.run = state.record.run or run
        _save_identity(state, identity)
        return True
    if identity.loads_rejects and identity.repeats_updates:
        _refuse_early_rejects(identity)
    earlier_rejects_file = state.record.rejects_file
    if not state.is_new:
        clear_but_remember_rejects(state)
    state.record.started = True
    state.record.run = run
    state.record.edits = identity.edits
    state.record.began = time.time()
    state.record.fingerprint = digest_of(identity.fingerprint)
    state.record.pin = digest_of(identity.pin)
    state.record.content = identity.content
    state.record.mask_key_digest = identity.mask_key
    state.record.earlier_rejects_file = earlier_rejects_file
    _save_identity(state, identity)
    return False


def deal_with_other_jobs(identity: JobIdentity, options: Job, reporter: Reporter) -> None:
    """Refuse to start beside an unfinished job that has done part of this one's work."""
    for other, record in _overlapping_jobs(identity):
        _deal_with(other, record, identity, options, reporter)


def continues(identity: JobIdentity, options: Job) -> bool:
    """Return whether a run would continue an earlier one, and change nothing.

    Raise if an earlier run is in its way.
    """
    if options.restart or options.dry_run:
        return False
    own = JobFiles(identity.id)
    if own.is_alive():
        raise DynaferryError(
            f"This job ({own.id}) is already running. Wait for it, or stop it.",
            code="already_running",
        )
    record = own.saved_record()
    started = record is not None and record.started
    if started and not options.resume:
        raise DynaferryError(
            f"An earlier run of this job ({own.id}) is unfinished. Give --resume to continue it. "
            f"{how_to_restart(identity.repeats_updates)}",
            code="needs_resume",
        )
    if not started:
        deal_with_other_jobs(identity, options, Reporter())
    return started


def how_to_restart(repeats_updates: bool) -> str:
    if repeats_updates:
        return (
            "--restart starts over, but the updates that were applied would be applied a second "
            "time: first leave their records out, as with --where, or reset the table. With an "
            "undo log, `dynaferry undo` does that."
        )
    return "Give --restart to start over."


def _save_identity(state: JobState, identity: JobIdentity) -> None:
    record = state.record
    record.title, record.ends, record.parent = identity.title, identity.ends, identity.parent
    record.source_path, record.destination = identity.source_path, identity.destination
    record.repeats_updates = identity.repeats_updates
    record.resumable = identity.unresumable is None
    if not record.committed or record.signatures is None:
        record.portable_id, record.signatures = identity.portable_id, list(identity.signatures)
    state.save()
    state.publish(parent=identity.parent, name=record.run.name if record.run else None)


def _refuse_another_name(record: JobRecord, identity: JobIdentity, run: NamedRun | None) -> None:
    """Refuse to continue a named run under another name.

    A migration is exempt: it keeps its first name, whatever the commands that end it are called.
    """
    if run and record.run and run.name != record.run.name and not record.migration.lineage:
        name = quoted(record.run.name)
        raise DynaferryError(
            f"The run {name} of this job is unfinished. First finish it, by giving this command "
            f"with --job-id {name} and its own input. {how_to_restart(identity.repeats_updates)}"
        )


def _has_same_input(record: JobRecord, identity: JobIdentity) -> bool:
    if record.pin not in (None, digest_of(identity.pin)):
        return False
    if record.content and identity.content:
        return record.content == identity.content
    return record.fingerprint == digest_of(identity.fingerprint)


def _refuse_early_rejects(identity: JobIdentity) -> None:
    """Refuse to load rejects while the job that may have written them is unfinished.

    A job lists all its rejects when it ends, and cannot know that some were loaded.
    """
    for other, record in recorded_jobs():
        same_target = record.destination == identity.destination
        # An unfinished load of this same file is reported by `deal_with_other_jobs`.
        if same_target and record.repeats_updates and record.ends != identity.ends:
            raise DynaferryError(
                f"The job {other.id} ({record.title}) is unfinished. It lists its rejects "
                "again when it ends, so any that are loaded now would be applied twice. First "
                "finish it, with its own options and --resume, and then load them. If it will "
                f"never be finished, run `dynaferry jobs forget {other.id}`."
            )


def _resume(state: JobState, identity: JobIdentity, options: Job, reporter: Reporter) -> None:
    record, checkpoint = state.record, state.checkpoint()
    age = max(0.0, time.time() - (record.began or state.last_seen - checkpoint.seconds))
    done = f"An earlier run of this job stopped after {counted(checkpoint.counts.read, 'record')}"
    restart = how_to_restart(identity.repeats_updates)
    reason = identity.unresumable
    if reason is None and not _has_same_input(record, identity):
        reason = "its input, a list of values or its transform has changed since"
    if identity.mask_key != record.mask_key_digest:
        reason = "it was masked with another key, which you may still set again"
    # A committed job has only its clean-up left, which reads nothing.
    if reason and not record.committed:
        raise DynaferryError(
            f"{done}, and --resume is not possible: {reason}. {restart}",
            code="other" if identity.unresumable else "input_changed",
        )
    if not options.resume:
        raise DynaferryError(
            f"{done}. Give --resume to continue it. {restart}", code="needs_resume"
        )
    state.age = round(age, 1)
    reporter.note(f"{done}, and the job began {duration(age)} ago. Resuming.")


def _overlapping_jobs(identity: JobIdentity) -> list[tuple[JobFiles, JobRecord]]:
    def overlaps(other: JobRecord) -> bool:
        if other.repeats_updates and set(identity.signatures) & set(other.signatures or ()):
            return True
        if upgrades.may_be_same_work(other, identity):
            return True
        if identity.parent and other.parent == identity.parent:
            return False
        ours, theirs = identity.source_path, other.source_path
        if ours and theirs and other.destination == identity.destination:
            return overlap(ours, theirs)
        return other.ends == identity.ends

    if identity.ends is None:
        return []
    return [(job, one) for job, one in recorded_jobs() if job.id != identity.id and overlaps(one)]


def _deal_with(
    other: JobFiles, record: JobRecord, identity: JobIdentity, options: Job, reporter: Reporter
) -> None:
    """Refuse, report or forget another job that has done part of this one's work.

    A changed option gives a job another id, so its run would repeat what the other job has done.
    """
    status = other.status()
    repeats_updates = upgrades.repeats_updates(record, identity)
    if other.is_alive():
        reporter.note(
            f"The job {other.id} is running with the same source and target, and other options."
        )
    elif parent := other.parent():
        if not options.restart:
            raise DynaferryError(
                f"The unfinished job {parent.id} ({parent.status().get('title')}) has stopped "
                "part-way with this source and target. Finish it with its own command and "
                f"--resume, or run `dynaferry jobs forget {parent.id}`."
            )
    elif not options.restart:
        raise DynaferryError(
            f"The unfinished job {other.id} ({record.title}) stopped after "
            f"{counted(status.get('read', 0), 'record')}. It had other options or another path to "
            "this source or target, or a table has been re-created since. To continue it, give "
            "its source, its options and --resume. "
            f"{how_to_restart(repeats_updates)} If this is meant as a separate job, finish that "
            f"one first, or run `dynaferry jobs forget {other.id}`."
        )
    elif repeats_updates or record.source_path not in (None, identity.source_path):
        # If that job were forgotten, its next --resume would start from nothing and do its work
        # twice.
        reporter.note(
            f"The unfinished job {other.id} with the same source and target stays, until you "
            f"resume it or run `dynaferry jobs forget {other.id}`."
        )
    else:
        if record.unfinished_name:
            # A late retry of that name must not start again, on top of this run.
            id = digest_of(other.id, record.began)
            remember(FinishedJob(id=id, title=record.title, ended=time.time(), run=record.run))
        other.forget()
        reporter.note(
            f"Forgot the unfinished job {other.id}, which had the same source and target."
        )
