"""Keeping a repair from undoing the work of a sync whose position the target holds."""

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceInfo
from dynaferry.connectors.sql_tables.job_rows import JobRow
from dynaferry.engine.targets.contract import Target
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.held_positions import decode_position


def refuse_against_sync(
    spec: JobSpec, source: SourceInfo, target: Target, rows: list[JobRow]
) -> None:
    """Refuse a repair of a sync's tables, unless it writes just what that sync would."""
    for row in rows:
        held = decode_position(row.position, str(target)) if row.position else None
        if held is None or "follow" not in held.documents:
            continue
        job = f"the sync {row.job} ({row.title})"
        release = "delete its rows from dynaferry_jobs"
        if row.finished:
            raise DynaferryError(
                f"The table {row.table} may be live since the cut-over of {job}, so --repair would "
                f"replace the application's writes. If that is what you want, {release}."
            )
        give_up = f"To give that sync up instead, stop it and {release}."
        if source.table is None:
            raise DynaferryError(
                f"The table {row.table} belongs to {job}, and {source.name} may be older than what "
                f"that has written. Repair from the DynamoDB table itself. {give_up}"
            )
        (shape, code), key = shape_identity(spec.shape), spec.shape.mask_key
        if (row.job, held.input) != (
            digest_of("sync", source.table.arn, target.identity.id, shape),
            digest_of(digest_of(code), digest_of(None), key and key.secret),
        ):
            raise DynaferryError(
                f"This would write other rows to {row.table} than {job} does. Give the same "
                f"source, shape options, mask key, --entity and --to-table. {give_up}"
            )
