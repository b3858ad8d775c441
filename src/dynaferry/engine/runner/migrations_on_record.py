"""Keeping a job that writes a table from harming the migrations in its state folder."""

from typing import Any

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.names import ShapedSample
from dynaferry.engine.checks.own_backups import check_restore_in_place
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.spec.identity import digest_of, mask_key_digest, shape_identity
from dynaferry.state.jobs import JobFiles, recorded_jobs
from dynaferry.state.keys_from_other_jobs import KeysForMigration
from dynaferry.state.records import JobRecord
from dynaferry.state.writers import note_writer


def refuse_against_migrations(steps: Steps[Any]) -> None:
    """Refuse a job that would undo a migration's work, or its application's.

    A backup or an export of a table counts as that table.
    """
    spec, target = steps.spec, steps.target_table
    copies = spec.command in ("copy", "run") or spec.check.repair
    if target is None or not (copies or spec.follow.overwrite):
        return
    info = steps.source.info
    if info.origin.table_arn == target.arn and (info.table is None or info.table.id == target.id):
        check_restore_in_place(info, target, has_time=spec.read.at is not None)
        return
    between = []
    for job, record in _migrations_of(target):
        if _is_its_other_table(info, target, record):
            between.append((job, record))
        elif record.migration.table_ids[1] == target.id and not record.migration.rolled_back:
            _refuse_from_elsewhere(steps, target, job, record)
    # A second sync between the same tables has rules of its own.
    if between and copies:
        # Tables can be migrated there and back again, and the last switch says which one is live.
        _check_copy_between(steps, target, *max(between, key=lambda one: _last_change(one[1])))


def refuse_undo_from_before_a_switch(table: Table, log: str, written_at: float) -> None:
    """Refuse an undo log from before the table went live, since the application uses its items."""
    for job, record in _migrations_of(table):
        is_live = record.migration.has_moved and record.migration.table_ids[1] == table.id
        if is_live and written_at < _last_change(record):
            raise DynaferryError(
                f"{log} is from before {_named(job, record)} made {table} the live table, so "
                "undoing it would take away items that the application uses. If that is what you "
                f"want, {_forget(job)}."
            )


def note_writes(steps: Steps[Any], limits: list[TableLimit]) -> None:
    """Invalidate a migration's comparison of each table that this job is about to write."""
    # A repair does this itself, once it has found something to write.
    for limit in () if steps.spec.command == "verify" else limits:
        if limit.kind == "Write":
            note_writer(limit.table, steps.state.id)


def _check_copy_between(steps: Steps[Any], target: Table, job: JobFiles, record: JobRecord) -> None:
    """Check a copy or a repair from one of the migration's tables to the other."""
    migration = record.migration
    target_is_new = migration.table_ids[1] == target.id
    if target_is_new == migration.has_moved:
        raise DynaferryError(
            f"{target} is the live table of {_named(job, record)}, so this job would replace the "
            "application's writes with items from the table that it does not use. If that is what "
            f"you want, {_forget(job)}."
        )
    if not target_is_new or migration.is_over:
        return
    info = steps.source.info
    source = (
        info.table.location if info.table else [target.client.endpoint_name, info.origin.table_arn]
    )
    shape, code = shape_identity(steps.spec.shape)
    if (job.id, record.fingerprint, record.mask_key_digest) != (
        digest_of("sync", *source, *target.location, shape),
        digest_of(code),
        mask_key_digest(steps.spec.shape),
    ):
        masks = ", with its masks and its key," if record.mask_key_digest else ""
        raise DynaferryError(
            f"This job would write other items to {target} than {_named(job, record)} does, as "
            f"that has other shape options or another endpoint. Give the same options{masks} or "
            f"else {_forget(job)}."
        )
    steps.before_writing = KeysForMigration(job).add


def _refuse_from_elsewhere(
    steps: Steps[Any], target: Table, job: JobFiles, record: JobRecord
) -> None:
    """Check a job that writes the migration's new table from some other source."""
    spec, migration = steps.spec, record.migration
    if spec.follow.overwrite or spec.check.delete_extra:
        flag, harm = "--overwrite", "replace"
        if spec.check.delete_extra:
            flag, harm = "--delete-extra", "delete"
        raise DynaferryError(
            f"{target} has the items of {_named(job, record)}, which has another source, and "
            f"{flag} would {harm} them. Leave it out, or if they should go, {_forget(job)}."
        )
    masked = [] if migration.is_over else migration.masked
    unmasked = [path for path in masked if path not in (*spec.shape.mask, *spec.shape.drop)]
    info = steps.source.info
    lacking = (
        ShapedSample(info, Shape()).lacking(unmasked)
        if "--mask" not in info.coverage.shaped
        else unmasked
    )
    for path in (path for path in unmasked if path not in lacking):
        raise DynaferryError(
            f"{info.name} has {quoted(path)}, which {_named(job, record)} masks in {target}. Give "
            f"the same --mask, or if the real values may go there, {_forget(job)}."
        )


def _migrations_of(table: Table) -> list[tuple[JobFiles, JobRecord]]:
    """List the table's migrations. They are found by its id, as it may have several endpoints."""
    return [(job, one) for job, one in recorded_jobs() if table.id in one.migration.table_ids]


def _is_its_other_table(info: SourceInfo, target: Table, record: JobRecord) -> bool:
    if info.table:
        return info.table.id in record.migration.table_ids
    source = target.client.endpoint_name, info.origin.table_arn
    both_ways = digest_of(*source, *target.location), digest_of(*target.location, *source)
    return record.ends in both_ways


def _last_change(record: JobRecord) -> float:
    switch = record.migration.switch
    return switch.time if switch else record.began or 0


def _named(job: JobFiles, record: JobRecord) -> str:
    return f"the migration {job.id} ({record.title})"


def _forget(job: JobFiles) -> str:
    return f"stop that job if it runs, and run `dynaferry jobs forget {job.id}`"
