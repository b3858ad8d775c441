"""Continuing a migration: checking a run against the earlier ones, and recording it for later."""

import time
from typing import Any

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.options import Follow, Shape
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.commands.sync.cutover.verdicts import stream_is_off
from dynaferry.commands.sync.lineage import check_lineage, followed_arn
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import stream_arn
from dynaferry.engine.pipeline.transfer import TICK_SECONDS
from dynaferry.model.transforms import Function, Script
from dynaferry.spec.identity import digest_of, known_as, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobState
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.records import JobRecord


def refuse_restart_of_live_target(earlier: JobState, new: Table) -> None:
    record = earlier.record.migration
    if record.cut_over and not record.is_over:
        raise DynaferryError(
            f"This migration was cut over, and --restart would overwrite {new}, the live "
            "table. Leave it out to go on carrying changes back. To start over all the same, "
            f"first give --rollback, or run `dynaferry jobs forget {earlier.id}`."
        )


def refuse_new_transform_after_cutover(earlier: JobRecord, transform_code: Any) -> None:
    if earlier.migration.cut_over and earlier.fingerprint != digest_of(transform_code):
        raise DynaferryError(
            "A list of values or the transform has changed since the cut-over, so the job cannot "
            "tell which old item belongs to a new one. Put it back as it was."
        )


def refuse_other_transforms(running: JobRecord, follow: Follow, transform_code: Any) -> None:
    """Refuse to send a request to a running job whose transforms differ from this command's."""
    if running.fingerprint != digest_of(transform_code):
        raise DynaferryError(
            "A list of values or the transform has changed since the running job began, and the "
            "target holds what the old one gave. Put it back as it was, or stop the job and give "
            "--restart."
        )
    reverse, recorded = follow.reverse_transform, running.migration.reverse_fingerprint
    if reverse and recorded not in (None, fingerprint_of(reverse)):
        raise DynaferryError(
            "The running job has another reverse transform. Stop it, and run this again."
        )


def review_streams(record: MigrationRecord, follow: Follow, old: Table, new: Table) -> None:
    """Update the record with what became of both streams, and raise if changes were lost."""
    followed = new if record.cut_over else old
    if not record.cut_over and record.back_stream != stream_arn(new):
        record.back_stream = None
    review_closed_stream(record, followed)
    try:
        check_lineage(record, old, new)
    except GapError as error:
        raise StoppedError(
            f"{error} while the job was stopped, {advice_after_gap(record, old, new)}"
        ) from error
    refuse_to_follow_closed_stream(record, follow, followed)
    if record.stream_closed:
        # The table may have been written since, and no stream would show that.
        record.baseline = None


def review_closed_stream(record: MigrationRecord, followed: Table) -> None:
    # The job may have been stopped before it could switch the stream off.
    record.stream_closed &= stream_arn(followed) != followed_arn(record)


def refuse_to_follow_closed_stream(
    record: MigrationRecord, follow: Follow, followed: Table
) -> None:
    if record.stream_closed and Request.of(follow) is None:
        raise DynaferryError(stream_is_off(followed, record.cut_over))


def dry_run_of_begun_job(job: str) -> DynaferryError:
    return DynaferryError(
        f"This migration has begun, as the job {job}, and a dry run shows only what a new one "
        "would do. `dynaferry jobs` shows how far it is."
    )


def advice_after_gap(record: MigrationRecord, old: Table, new: Table) -> str:
    """Return the rest of a sentence that begins by saying how changes were lost."""
    if record.cut_over:
        return (
            f"so changes are lost and {old} is stale. {new} stays the live table; "
            "to go back now, sync the other way. Do not give --restart, which overwrites it."
        )
    return (
        "so changes are lost and the target is stale. Start over with --restart; the "
        "cut-over then names the items that were deleted meanwhile, as extra."
    )


def remember_options(
    record: MigrationRecord,
    spec: JobSpec,
    written: WrittenKeys,
    *,
    overwrite: bool,
    reverse_fingerprint: str | None,
) -> None:
    """Record the options that also hold for later runs, and void a baseline that they outdate."""
    if reverse_fingerprint not in (None, record.reverse_fingerprint):
        # The baseline used another rule, or none, to decide which items are the target's own.
        record.baseline, record.reverse_fingerprint = None, reverse_fingerprint
    if overwrite and not record.overwrites:
        written.mark_incomplete()
        # The baseline has ignored the items that only the target has.
        record.overwrites, record.one_way, record.baseline = True, False, None
    record.took_over = written.incomplete
    remember_follow_options(record, spec)


def remember_follow_options(record: MigrationRecord, spec: JobSpec) -> None:
    follow = spec.follow
    record.masked = list(spec.shape.mask)
    record.one_way |= follow.one_way
    record.reversible |= follow.reversible
    record.verifies |= follow.verify or follow.reversible
    if follow.settle is not None and Request.of(follow) is None:
        record.settle = follow.settle
    if isinstance(follow.reverse_transform, Script):
        script = follow.reverse_transform
        record.reverse_transform = f"{known_as(script.path)}:{script.function}"
    elif follow.reverse_transform:
        record.reverse_transform = ""


def record_start_of_run(state: JobState) -> None:
    record = state.record.migration
    if state.rerun and not record.backfilled:
        # The stopped run may have left writes unacknowledged.
        record.backfill_doubt = state.last_seen + TICK_SECONDS
    record.last_run = time.time()


def fingerprint_of(transform: str | Function | None) -> str:
    return digest_of(shape_identity(Shape(transform=transform)))
