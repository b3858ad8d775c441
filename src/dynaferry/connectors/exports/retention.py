"""`--keep`: removing our older backups of a table."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from dynaferry.aws.storage.base import Store, for_each
from dynaferry.base.errors import DynaferryError
from dynaferry.base.wording import counted
from dynaferry.connectors.exports.folders import Export, ExportFolders
from dynaferry.connectors.exports.runs import obsolete_runs
from dynaferry.formats import manifests

# This matches what a backup writes. Anything else in its folder is the user's.
_OUR_FILE = re.compile(
    r"(.*)/(?:_started|table-definition\.json|manifest-files\.json|manifest-\w+\.md5"
    r"|data/[0-9]{6,}\.(?:json|ion)\.gz)"
)


@dataclass
class Retention:
    """What becomes of the backups that are older than the newest N."""

    removed: set[str] = field(default_factory=set)
    # These folders are kept despite their age, each for the reason given.
    spared: dict[str, str] = field(default_factory=dict)


def remove_older(store: Store, target: str, new: Collection[str], keep: int) -> Retention:
    """Leave `keep` backups like each of the `new` ones, which are folders under the `target`."""
    root = store.absolute(target + manifests.ROOT)
    # Files that are reached through a link are left alone.
    files = [file for file in store.under(root) if store.absolute(file.path) == file.path]
    folders = ExportFolders(store, files)
    exports, _ = folders.read([])
    ours = {e.folder: e for e in exports if posixpath.dirname(e.folder) == root and _is_ours(e)}
    if root.endswith(f"/bases/{manifests.ROOT}"):
        # A backup with a record beside it is a base, which a continuous backup's log depends on.
        for folder in list(ours):
            if store.find(f"{target}{posixpath.basename(folder)}.json"):
                del ours[folder]
    surplus = {folder for folder in folders.removed if posixpath.dirname(folder) == root}
    newest = [f"{root}/{posixpath.basename(folder.rstrip('/'))}" for folder in new]
    spared: dict[str, str] = {}
    for found in for_each(store, partial(_retention, folders, ours, keep), newest):
        surplus |= found.removed
        spared |= found.spared
    contents: dict[str, list[str]] = {folder: [] for folder in surplus}
    for file in filter(None, map(_OUR_FILE.fullmatch, folders.files)):
        contents.get(file[1], []).append(file[0])
    for_each(store, lambda folder: _remove(store, folder, contents[folder]), sorted(surplus))
    left = [e.summary.start_time for e in exports if e.folder not in surplus]
    store.remove(obsolete_runs(files, list(filter(None, left))))
    return Retention(surplus, spared)


def _retention(
    folders: ExportFolders, ours: dict[str, Export], keep: int, folder: str
) -> Retention:
    new = ours.get(folder)
    if new is None or folders.damage(new):
        raise DynaferryError(f"The new backup in {folder} was changed or removed.")
    older = [e for e in ours.values() if _is_like(e, new) and _time_order(e) < _time_order(new)]
    older.sort(key=_time_order, reverse=True)
    # A damaged backup does not count as kept, and takes the place of no other.
    intact = [export for export in older if folders.damage(export) is None]
    kept = [new, *intact[: keep - 1]]
    if len(kept) < keep:
        return Retention()
    surplus = {export.folder for export in older if _time_order(export) < _time_order(kept[-1])}
    reasons = _last_before_losses(new, intact) | _last_of_replaced_tables(new, intact, keep)
    return Retention(
        removed=surplus - reasons.keys(),
        spared={folder: reason for folder, reason in reasons.items() if folder in surplus},
    )


def _last_before_losses(new: Export, older: list[Export]) -> dict[str, str]:
    """Find the last backup with over twice the items of the new one, and so on back from that.

    As the count doubles at each step, there are only ever a few. `older` starts with the newest.
    """
    reasons, now = {}, new.summary.item_count
    most = now
    for export in older:
        if export.summary.item_count > 2 * most:
            most = export.summary.item_count
            reasons[export.folder] = f"it has {counted(most, 'item')}, and the new one has {now:,}"
    return reasons


def _last_of_replaced_tables(new: Export, older: list[Export], most: int) -> dict[str, str]:
    """Find the last backup with items of each earlier table that had this name.

    Only the `most` latest count, or the backups of a table that is made anew each night would
    all stay for ever.
    """
    last: dict[str, Export] = {}
    for export in older:
        table = export.summary.table_id
        if new.arn and table != new.summary.table_id and export.summary.item_count:
            last.setdefault(table, export)
    reason = f"it is the last backup with items of a table {new.table} that has been replaced"
    return {export.folder: reason for export in list(last.values())[:most]}


def _time_order(export: Export) -> tuple[object, str]:
    return export.summary.reaches, export.folder


def _is_ours(export: Export) -> bool:
    details = export.details
    return not export.summary.export_arn and bool(details.source or details.definition)


def _is_like(old: Export, new: Export) -> bool:
    """Return whether the new backup replaces the old: it has the same source, scope and options."""
    ours, theirs = new.details, old.details
    if theirs.source is None:
        # Version 1 recorded neither its source nor how it was made.
        same = (old.arn, old.summary.table_id) == (new.arn, new.summary.table_id)
        return same and ours.scope.whole
    return (old.arn, theirs.source, theirs.scope, theirs.options) == (
        new.arn,
        ours.source,
        ours.scope,
        ours.options,
    )


def _remove(store: Store, folder: str, files: list[str]) -> None:
    """Remove a backup's files.

    A mark is written first and removed last, so that the next run finishes what a kill interrupts.
    """
    mark, summary = (f"{folder}/{name}" for name in (manifests.REMOVED, manifests.SUMMARY))
    with store.create(mark, "keep"):
        pass
    store.remove([summary, *files, mark])
