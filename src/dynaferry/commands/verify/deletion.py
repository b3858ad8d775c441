"""Deciding whether the items that only the target has may be deleted."""

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.key_mapping import undetermined_keys
from dynaferry.engine.encoding.plan import Plan
from dynaferry.model.shaper import Shaper
from dynaferry.spec.values import most_deletes


def check_source_is_whole(info: SourceInfo, plan: Plan) -> None:
    """Refuse `--delete-extra` if the source is known, before it is read, to be incomplete."""
    if info.coverage.partial or info.of_rejects or plan.shape.limit is not None or plan.shape.where:
        raise DynaferryError(
            f"This reads only part of a table from {info.name}, so --delete-extra would delete "
            "good items. Leave it out, or verify against the whole."
        )
    if info.coverage.may_miss_records:
        raise DynaferryError(
            f"Not every file of {info.name} is read ({info.coverage.files_ignored:,} ignored), "
            "so --delete-extra could delete good items. Leave it out, or, if those hold no items, "
            "name the others with a glob."
        )
    shaper = Shaper(plan.shape, plan.keys)
    if (
        info.table
        and plan.keys
        and (shaper.transform or undetermined_keys(shaper, info.table.keys, plan.keys))
    ):
        raise DynaferryError(
            f"Under this shape an extra item cannot be looked up in {info.name}, where it may "
            "just have been added. Leave out --delete-extra, or verify against a backup."
        )


def reason_to_keep(*, items: int, rejected: int, partial: bool) -> str | None:
    """Return the reason why no item may be deleted, if reading the source has shown one."""
    if rejected:
        return "The source has rejects, which may be the extra items. Fix them in the source."
    if partial:
        return "The source holds only part of a table. Verify against the whole."
    if not items:
        return "The source is empty. Check that it is the right one."
    return None


def over_the_limit(deletes: int, table: str, items: int, limit: str | int | None) -> str | None:
    """Return the reason why this many of a table's items may not be deleted, if there is one."""
    if deletes <= most_deletes("50%" if limit is None else limit, items):
        return None
    bound = "half" if limit is None else f"--max-deletes {limit} allows"
    return (
        f"--delete-extra would delete {deletes:,} of the {items:,} items in {table}, which is more "
        f"than {bound}. List them with --dry-run --diff FILE, and if they should go, give "
        f"--max-deletes {deletes}."
    )
