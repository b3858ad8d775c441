"""Keeping a masked backup from replacing the real values of the table that it was made from."""

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import SourceInfo


def refuse_masks_over_originals(info: SourceInfo, target: Table) -> None:
    """Check a source that is a backup of a table with the target's ARN."""
    as_of, created = info.origin.as_of, target.description.get("CreationDateTime", 0)
    # A table that was made after the backup only has the same name.
    if "--mask" in info.coverage.shaped and not (as_of and as_of.timestamp() + 1 < created):
        raise DynaferryError(
            f"{info.name} is a backup of {target} that was made with --mask, so this job would "
            "replace real values with their masks. Restore it into another table. To put back "
            "changes of the last 24 hours, use `dynaferry rewind`."
        )
