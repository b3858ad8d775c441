"""Removing the older backups that exceed `--keep`, once a new backup is made."""

import asyncio

from dynaferry.aws.storage.base import Store
from dynaferry.base.errors import DynaferryError, explain
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.exports.retention import remove_older
from dynaferry.model.results import Summary

TRANSIENT_KEEP = (
    "--keep removes older backups of the same source, and nothing shows which of them came from "
    "the same pipe or Python object as this one. Write the items to a file and back that up, or "
    "leave out --keep."
)


async def keep_newest(
    store: Store, target: str, new: list[str], keep: int, summary: Summary, reporter: Reporter
) -> None:
    """Remove the older backups, and record in the summary which were removed or spared."""
    reporter.progress(Progress("Removing older backups", 0))
    try:
        retention = await asyncio.to_thread(remove_older, store, target, new, keep)
    except (DynaferryError, OSError) as error:
        raise DynaferryError(
            f"The backup was made, but --keep could not remove the older ones. {explain(error)}"
        ) from error
    summary.removed_backups += sorted(retention.removed)
    for folder, reason in sorted(retention.spared.items()):
        summary.spared_backups.append(folder)
        reporter.note(f"--keep leaves {folder}/, because {reason}. You may remove it by hand.")
