"""Checking a sync against the other migrations that are on record for its tables."""

from typing import Protocol

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.spec.identity import digest_of
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobFiles, recorded_jobs
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import JobRecord


class OldTable(Protocol):
    """The table whose items a sync copies, either directly or from its backup."""

    @property
    def location(self) -> list[str]:
        """The table's endpoint and ARN."""


def jobs_to_replace(id: str, spec: JobSpec, old: OldTable, new: Table) -> list[JobFiles]:
    """List the jobs with another shape that --restart replaces. Without it, they refuse the sync.

    A forgotten option would otherwise start a second job, writing other items there.
    """
    others = [(other, its.migration) for other, its in _syncs(old, new) if other.id != id]
    for other, its in others:
        if (its.cut_over and not its.is_over) or not spec.job.restart or other.is_alive():
            follow = spec.follow
            flag = " with --rollback" if follow.rollback else " with --cutover" * follow.cutover
            leftovers = (
                "the cut-over then names the items that only the old options gave, as extra"
                if spec.source_address.is_table
                else "the job then deletes the items that only the old options gave"
            )
            otherwise = (
                f"It was cut over, so --restart would overwrite {new}, which may be live."
                if its.has_moved
                else f"To change them, stop that job and give --restart: {leftovers}."
            )
            raise DynaferryError(
                f"The job {other.id} syncs these tables with other shape options. Give the same "
                f"options{flag}. {otherwise}"
            )
    return [other for other, _ in others]


def inherit_stale_keys(
    written: WrittenKeys, record: MigrationRecord, old: OldTable, new: Table
) -> bool:
    """Add to `written` the keys that migrations in the other direction left behind in `new`.

    Returns false if one of them changed the keys, so that any item of `new` may be such an item.
    """
    others = _cut_over_the_other_way(record, old, new)
    for other, its in others:
        if its.keeps_keys and record.lineage is None:
            written.inherit(other)
    return all(its.keeps_keys for _, its in others)


def _cut_over_the_other_way(
    record: MigrationRecord, old: OldTable, new: Table
) -> list[tuple[JobFiles, MigrationRecord]]:
    """List the migrations that moved the application off `new`, whose items are thus stale."""
    # A backup can be followed into a new table that has the name of the lost one.
    others = [] if old.location == new.location else _syncs(new, old)
    for other, its in others:
        if other.is_alive():
            raise DynaferryError(
                f"The job {other.id} syncs these tables the other way, so each would echo the "
                "other's writes. Cut it over, or stop it."
            )
        if record.switch and _last_run(its) > record.switch.time:
            raise DynaferryError(
                f"The job {other.id} has synced these tables the other way since the cut-over, "
                f"so {old} may be live, and carrying changes back would overwrite it. Go on with "
                "that job."
            )
    return [(other, its.migration) for other, its in others if its.migration.has_moved]


def refuse_a_target_that_goes_back_whole(id: str, new: Table) -> None:
    for other, record in recorded_jobs():
        same_target = record.destination == digest_of(new.location)
        takes_all = record.migration.takes_every_key and not record.migration.is_over
        if other.id != id and same_target and takes_all:
            raise DynaferryError(
                f"The job {other.id} is --reversible, and would take this job's items in {new} "
                "for its own and carry them back. Run that job with a --reverse-transform that "
                "returns None for them."
            )


def _syncs(source: OldTable, target: OldTable) -> list[tuple[JobFiles, JobRecord]]:
    ends = digest_of(*source.location, *target.location)
    return [(job, record) for job, record in recorded_jobs() if record.ends == ends]


def _last_run(record: JobRecord) -> float:
    """Return the latest time at which the job is known to have been running."""
    switch = record.migration.switch
    return max(record.migration.last_run, record.began or 0, switch.time if switch else 0)
