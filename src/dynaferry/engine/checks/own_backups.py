"""Keeping a backup from harming the live table that it was made from."""

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceInfo


def check_restore_in_place(info: SourceInfo, target: Table, *, has_time: bool) -> None:
    """Check a source that is a backup of a table with the target's ARN."""
    as_of, created = info.origin.as_of, target.description.get("CreationDateTime", 0)
    # A table that was made after the backup only has the same name.
    if as_of and as_of.timestamp() + 1 < created:
        return
    if "--mask" in info.coverage.shaped:
        raise DynaferryError(
            f"{info.name} is a copy of {target} that was made with --mask, so this job would "
            "replace real values with their masks. Restore it into another table. To put back "
            "changes of the last 24 hours, use `dynaferry rewind`."
        )
    if info.identity.view and not has_time:
        raise DynaferryError(
            f"{info.name} is a continuous backup of {target}, and its end is always behind that "
            "table, so this job would undo the newest writes. Give the time that you want with "
            "--at, or use `dynaferry rewind`."
        )
