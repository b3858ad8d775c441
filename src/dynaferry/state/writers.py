"""The jobs that have written to each table, as a migration's comparison cannot see their writes."""

import secrets
from pathlib import Path

from dynaferry.aws.tables import Table
from dynaferry.spec.identity import digest_of
from dynaferry.state.folder import read_json, state_folder, write_json
from dynaferry.state.jobs import JobFiles
from dynaferry.state.locks import holding_lock
from dynaferry.state.upgrades.questions import older_writers


def note_writer(table: Table, job: str) -> None:
    """Record that a job writes the table. Call it before each run's first write."""
    with holding_lock("writers"):
        others = last_writers(table, but=job)
        # The last one stays, so that this job still sees that another has written before it.
        kept = [run for run in others[:-1] if JobFiles(_job_of(run)).running] + others[-1:]
        write_json(_path(table), {"jobs": [*kept, f"{job}:{secrets.token_hex(4)}"]}, durable=True)


def last_writers(table: Table, but: str) -> list[str]:
    """Return the last runs that wrote the table, without those of the job `but`.

    Each is a job's id, and a random text that tells this run from the job's others.
    """
    runs = (read_json(_path(table)) or older_writers(table.location)).get("jobs", ())
    return [run for run in runs if _job_of(run) != but]


def busy_writer(table: Table, but: str) -> str | None:
    """Return the id of another job that may yet change any of the table's items."""
    for job in (JobFiles(_job_of(run)) for run in last_writers(table, but)):
        record = job.saved_record() if job.running else None
        if record is None:
            continue
        migration = record.migration
        # A sync runs for days, and keeps to keys of its own unless it is told otherwise.
        writes_back = migration.cut_over and migration.table_ids[0] == table.id
        if (
            not migration.lineage
            or writes_back
            or (migration.overwrites and not migration.cut_over)
        ):
            return job.id
    return None


def _job_of(run: str) -> str:
    return run.partition(":")[0]


def _path(table: Table) -> Path:
    return state_folder("writers") / f"{digest_of(table.id)}.json"
