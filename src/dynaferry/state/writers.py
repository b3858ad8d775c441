"""The jobs that have written to each table, as a migration's comparison cannot see their writes."""

import secrets
from typing import Protocol

from dynaferry.spec.identity import digest_of
from dynaferry.state.jobs import JobFiles
from dynaferry.state.shared_files import (
    Content,
    read_shared,
    update_shared,
)
from dynaferry.state.upgrades.questions import older_writers


class Written(Protocol):
    """A DynamoDB table, or another target that a migration writes."""

    @property
    def id(self) -> str:
        """The text by which every job knows it."""

    @property
    def location(self) -> list[str]:
        """Where it is. A DynamoDB table gives its endpoint and its ARN."""


def note_writer(table: Written, job: str) -> None:
    """Record that a job writes the table. Call it before each run's first write."""
    run = f"{job}:{secrets.token_hex(4)}"

    def add_run(content: Content) -> Content:
        others = _runs_in(content, table, but=job)
        # The last one stays, so that this job still sees that another has written before it.
        kept = [one for one in others[:-1] if JobFiles(_job_of(one)).running] + others[-1:]
        return {"jobs": [*kept, run]}

    update_shared(writers_file(table), add_run, lock="writers")


def last_writers(table: Written, but: str, *, fresh: bool = True) -> list[str]:
    """Return the last runs that wrote the table, without those of the job `but`.

    Each is a job's id, and a random text that tells this run from the job's others.
    """
    return _runs_in(read_shared(writers_file(table), fresh=fresh), table, but)


def _runs_in(content: Content, table: Written, but: str) -> list[str]:
    runs = (content or older_writers(table.location)).get("jobs", ())
    return [run for run in runs if _job_of(run) != but]


def busy_writer(table: Written, but: str) -> str | None:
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


def writers_file(table: Written) -> str:
    return f"writers/{digest_of(table.id)}.json"
