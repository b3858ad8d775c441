"""Preparing a copy that 0.1.0 began for its next run, or refusing to continue it.

0.1.0 rounded MySQL's FLOAT, read its TIMESTAMP in the server's time zone, and gave some PostgreSQL
arrays as text. 0.2.0 continued such a job with the same values. Today those rows are read again.
"""

import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from dynaferry.base.durable_files import whole_file
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.reporting import Reporter
from dynaferry.base.wording import counted
from dynaferry.model.write_mode import Mode
from dynaferry.spec.addresses import Address
from dynaferry.state.checkpointer import KEYS_FILE
from dynaferry.state.databases import read_database
from dynaferry.state.jobs import JobFiles, JobState
from dynaferry.state.records import PartState
from dynaferry.state.rejects_file import discard_rejects
from dynaferry.state.repeats import count_missing
from dynaferry.state.upgrades.database import UNCOUNTED, stored_position

# A SQL source has one part. Its position is a count of rows, a key and this version. A job that
# 0.1.0 began has no version there, or 2 if 0.2.0 continued it.
_SQL_PART = "all"
_SQL_VERSION = 3
# The digests of the keys that were written before the rows were read again.
_EARLIER_KEYS = "earlier-keys"
# 0.1.0 saved a boolean key as Python prints it, which the database cannot compare.
_BOOLEANS = (["text", "True"], ["text", "False"])


def refuse_unless_resumable(
    job: JobFiles, source: str, mode: Mode, *, repeatable: bool, edits: bool
) -> None:
    """Refuse a stopped job that cannot end with the right data.

    Call it before the job's state is opened, because 0.2.0 cannot read that state afterwards.
    """
    record = job.saved_record()
    if record is None or not record.started or record.committed:
        return
    if edits and not repeatable and not record.edits:
        raise DynaferryError(
            "An earlier version stopped this job, and did not record which of the last items it "
            "had changed, so a resume would change those twice. Choose the items that are left "
            f"with --where, after `dynaferry jobs forget {job.id}`."
        )
    if Address.parse(source).kind != "database" or _corrects_by_writing_again(mode):
        return
    with closing(read_database(job.files() / "state.db")) as database:
        position = stored_position(database, _SQL_PART)
    # A job with no position may have written its first rows. Version 1 did not record `began`.
    is_old = _is_old(position) if position else record.began is None
    if is_old and not _can_continue(source, position):
        harm = "would apply its updates twice" if not repeatable else "would not replace its items"
        raise DynaferryError(
            f"This job ({job.id}) was begun by dynaferry 0.1.0, which read some SQL types "
            f"differently. Reading its rows again {harm}. Either finish it with dynaferry 0.2.0 "
            "and --resume, which keeps 0.1.0's values: MySQL's FLOAT rounded and its TIMESTAMP in "
            "the server's zone, and some PostgreSQL arrays as text. Or put the items that it wrote "
            "back as they were, and give --restart."
        )


def prepare_to_resume(job: JobState, source: str, mode: Mode, reporter: Reporter) -> None:
    """Replace the position of a SQL load that 0.1.0 began. Call it before the sink is opened."""
    if Address.parse(source).kind != "database" or job.record.committed:
        return
    part = job.part(_SQL_PART)
    if not (part.position and _is_old(part.position)):
        return
    if _corrects_by_writing_again(mode):
        _rewind(job)
        reporter.note(
            "dynaferry 0.1.0 began this job, and read some SQL types differently, so every row is "
            "read again."
        )
    else:
        assert _can_continue(source, part.position)
        part = PartState([*part.position[:2], _SQL_VERSION], part.finished)
        job.save_checkpoint(job.checkpoint(), {_SQL_PART: part}, ())


def complete_checkpoint(job: JobState, *, has_transform: bool, drops: Iterable[str]) -> None:
    """Add to a checkpoint of version 1 the totals that depend on the job's options."""
    if not job.document(UNCOUNTED, bool):
        return
    checkpoint = job.checkpoint()
    # Without a transform, only a write's condition could skip a record, after it had been shaped.
    if not has_transform:
        checkpoint.shaped += checkpoint.counts.skipped
    # Any path of --drop may have matched a record that was read then.
    checkpoint.dropped |= frozenset(drops)
    with job.database:
        job.database.execute("DELETE FROM documents WHERE name = ?", (UNCOUNTED,))
        job.save_checkpoint(checkpoint, {}, ())


def stop_if_keys_changed(job: JobState, table: str) -> None:
    """Stop a job that has read its rows again, if some keys of the first reading did not recur."""
    earlier = job.folder / _EARLIER_KEYS
    if earlier.exists() and (stale := count_missing(earlier, job.folder / KEYS_FILE)):
        raise StoppedError(
            f"Every row has been read again into {table}, but dynaferry 0.1.0 wrote "
            f"{counted(stale, 'key')} that no row gives now. Either those rows have changed, or "
            "the key holds a FLOAT or a TIMESTAMP, which 0.1.0 read wrongly. Delete the items "
            "under those keys. If the table is to hold only these rows, `dynaferry verify --repair "
            "--delete-extra` does that, given this job's source, target and shape options. Then "
            f"run `dynaferry jobs forget {job.id}`."
        )


def _is_old(position: list[Any]) -> bool:
    return position[2:3] != [_SQL_VERSION]


def _corrects_by_writing_again(mode: Mode) -> bool:
    """Return whether a second write of a row replaces the values that the first one stored."""
    keeps_first_value = mode.update is not None and "if_not_exists" in mode.update.text
    return mode.repeatable and not (mode.name == "insert" or mode.newer_by or keeps_first_value)


def _can_continue(source: str, position: list[Any] | None) -> bool:
    """Return whether the rows so far were read rightly, and the position has today's form."""
    key = (position and position[1]) or ()
    return source.lower().startswith("sqlite") and not any(value in _BOOLEANS for value in key)


def _rewind(job: JobState) -> None:
    """Forget the job's position, counts and rejects, and keep the digests of its keys."""
    _copy_start(job.folder / KEYS_FILE, job.folder / _EARLIER_KEYS, job.checkpoint().keys_length)
    discard_rejects(job)
    # The position goes last, so that after a kill the next run repeats all of this.
    with job.database:
        job.database.execute("DELETE FROM documents WHERE name IN ('checkpoint', ?)", (UNCOUNTED,))
        job.database.execute("DELETE FROM parts")


def _copy_start(source: Path, target: Path, length: int) -> None:
    if length:
        with source.open("rb") as file, whole_file(target, target.with_suffix(".partial")) as copy:
            shutil.copyfileobj(file, copy)
            copy.truncate(length)
