"""Questions about older state that can be answered only while a job runs."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from dynaferry.base.options import Format, Shape
from dynaferry.model.keys import KeySchema
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.json_files import read_json
from dynaferry.state.local_store import current_store
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import JobRecord


def may_be_same_work(old: JobRecord, new: JobIdentity) -> bool:
    """Return whether an older record lacks the facts that would tell its job from the new one."""
    # Version 1 recorded only the title of a copy.
    if old.ends is None and old.title == new.title:
        return True
    # Versions 1 and 2 did not record what a job's files held, so the new job's may be a copy.
    both_add = bool(old.repeats_updates and new.signatures)
    both_read_files = bool(old.source_path and new.source_path)
    same_target = old.destination == new.destination
    return old.signatures is None and both_add and both_read_files and same_target


def repeats_updates(old: JobRecord, new: JobIdentity) -> bool:
    """Return whether the recorded job is unsafe to repeat. Version 1 did not record that."""
    return new.repeats_updates if old.repeats_updates is None else old.repeats_updates


def options_that_a_resume_may_need(stopped: Iterable[JobRecord], title: str) -> set[str]:
    """Return the options that a stopped job with this title may have, although they do nothing.

    Earlier releases accepted some such options and made them part of the job's id, so every resume
    needs them. After the first resume, the record no longer shows which release began the job.
    """
    if not any(record.title == title for record in stopped):
        return set()
    in_id = {option.name for option in (*fields(Shape), *fields(Format))} - {"overwrite", "keep"}
    return in_id | {"table", "via_export", "at_least_once"}


def older_journal_identity(item: bytes) -> bytes:
    """Return the identity under which version 1 journalled an update: that of its whole item."""
    return xxh3_128_digest(item)


def journalled_key(text: str, schema: KeySchema) -> Any:
    """Return the attributes of a journalled key, or its text if version 2 stored only that."""
    return schema.key_item(msgspec.json.decode(text)) if text.startswith('["') else text


def older_writers(location: Sequence[Any]) -> dict[str, Any]:
    """Return the list of a table's writers as version 2 kept it: by location, and only repairs."""
    store = current_store()
    return {} if store.portable else read_json(store.fetch(f"repairs/{digest_of(*location)}.json"))


def has_unrecorded_writes(migration: MigrationRecord) -> bool:
    """Return whether version 1 began the migration, and so kept only its backfill's counted keys.

    The target may then hold items that the job wrote without a record: those in flight when it
    stopped, and those of changes from before `backfilled_at`.
    """
    return migration.lineage is not None and not migration.replays_from


def began_with_plain_spool(spool: Path) -> bool:
    """Return whether the job has a plain spool, which version 1 used for every file format."""
    return spool.exists()
