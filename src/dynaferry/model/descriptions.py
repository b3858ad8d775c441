"""What the statuses in a table's description mean for a job."""

from typing import Any

from dynaferry.base.errors import DynaferryError


class DeletingTableError(DynaferryError):
    """The table is being deleted."""


def usable(description: dict[str, Any]) -> dict[str, Any]:
    """Return the description without the indexes that are being deleted, which may lack keys.

    It raises if the table is being deleted or is archived. A table whose KMS key is said to be
    inaccessible passes: that status lags behind the key, and each request gives the truth.
    """
    where, status = f"ddb://{description['TableName']}", description.get("TableStatus")
    if status == "DELETING":
        raise DeletingTableError(
            f"{where} is being deleted. Check the name, or wait until it is gone and make it anew."
        )
    if status in ("ARCHIVING", "ARCHIVED"):
        raise DynaferryError(
            f"{where} is archived, which happens when its KMS key is inaccessible for a week. "
            "Enable the key, and restore the archive's backup as a new table."
        )
    return description | {
        kind: [index for index in description[kind] if index.get("IndexStatus") != "DELETING"]
        for kind in ("GlobalSecondaryIndexes", "VectorIndexes")
        if kind in description
    }


def is_changing(description: dict[str, Any]) -> bool:
    """Return whether the table or an index is being created, updated or deleted."""
    indexes = description.get("GlobalSecondaryIndexes", ())
    statuses = {description["TableStatus"], *(index.get("IndexStatus") for index in indexes)}
    return not statuses.isdisjoint({"CREATING", "UPDATING", "DELETING"})
