"""Keeping a repair from undoing the work of a sync whose position the target holds."""

from collections.abc import Sequence

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.targets.holding import HoldingTarget
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.held_positions import FOLLOW, Holding


def refuse_against_sync(
    spec: JobSpec, source: SourceInfo, target: HoldingTarget, rows: Sequence[Holding]
) -> None:
    """Refuse a repair of a sync's tables, unless it writes just what that sync would."""
    for row in rows:
        held = row.decoded(str(target))
        if held is None or FOLLOW not in held.documents:
            continue
        job = f"the sync {row.job} ({row.title})"
        release = "delete its rows from dynaferry_jobs"
        if held.is_cut_over:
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
        code, key = shape_identity(spec.shape)[1], spec.shape.mask_key
        if (row.job, held.input) != (
            target.id_of_sync(source.table.arn, spec.shape),
            digest_of(digest_of(code), digest_of(None), key and key.secret),
        ):
            raise DynaferryError(
                f"This would write other rows to {row.table} than {job} does. Give the same "
                f"source, shape options, mask key, --entity and --to-table. {give_up}"
            )
