"""Finding the exports that a path names, whether it is a data file, a manifest or a folder."""

import posixpath
from dataclasses import replace
from datetime import datetime

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import Store
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Read
from dynaferry.base.wording import counted
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.finding import backups_in, none_of_table, of_table, only_one
from dynaferry.connectors.continuous.restoring import View, choose_restore
from dynaferry.connectors.exports.chains import (
    Chain,
    chain_after,
    choose_chain,
    chosen_by,
    latest_moment,
)
from dynaferry.connectors.exports.folders import (
    IN_EXPORT,
    DamagedError,
    Export,
    ExportFolders,
    is_table_of,
    moment,
    read_manifest,
    read_summary,
)
from dynaferry.connectors.exports.runs import expected_tables, missed_by_last_run
from dynaferry.connectors.files.listing import Listing, some_paths
from dynaferry.connectors.source import AppliedExports
from dynaferry.formats import manifests


def find_exports(
    store: Store,
    listing: Listing,
    read: Read | None,
    view: View | None = None,
    applied: AppliedExports = AppliedExports(),
) -> Chain | None:
    """Return the exports or continuous backup that the listing names, or `None` for plain files.

    `read` chooses among them. It is `None` for a command that has no such options. `view` is what
    an earlier run of the job read of a continuous backup, and `applied` what the target has.
    """
    backups, others = backups_in(store, listing)
    table, listing = read.table if read else None, replace(listing, files=others)
    if chosen := of_table(backups, table):
        return _continuous(only_one(chosen, listing.path), listing, read, view)
    chain = _find_chain(store, listing, read, applied)
    if backups and chain is None:
        raise none_of_table(backups, listing.path, table)
    return chain


def refuse_both_kinds(backup: ContinuousBackup, exports: list[Export], where: str) -> None:
    """Refuse to choose between a continuous backup and these other backups or exports."""
    if exports:
        raise DynaferryError(
            f"{where} holds a continuous backup, and also other backups or exports. Name the "
            f"folder of the kind that you want: {backup} or "
            f"{posixpath.dirname(exports[0].folder)}/."
        )


def _continuous(
    backup: ContinuousBackup, rest: Listing, read: Read | None, view: View | None
) -> Chain:
    if read is None:
        raise DynaferryError(
            f"{backup} is a continuous backup, whose log only dynaferry can apply. First make an "
            f"ordinary backup of it: dynaferry copy {backup} FOLDER/"
        )
    folders = ExportFolders(backup.store, rest.files)
    exports = [one for one in folders.read([])[0] if read.table is None or one.is_of(read.table)]
    refuse_both_kinds(backup, exports, rest.path)
    restore = choose_restore(backup, read.at, view)
    notes = restore.notes()
    ignored = count_ignored_files(folders, [], notes)
    return Chain(rest.path, [restore.export], notes, ignored, restore)


def _find_chain(
    store: Store, listing: Listing, read: Read | None, applied: AppliedExports
) -> Chain | None:
    notes: list[str] = []
    path, folders = store.absolute(listing.path).rstrip("/"), None
    damaged: dict[str, DamagedError] = {}
    is_manifest = posixpath.basename(path) in (manifests.SUMMARY, manifests.FILES)
    if listing.kind == "file" and not is_manifest:
        one = _one_data_file(store, path, notes)
        return Chain(path, chosen_by(read or Read(), [one], listing.path), notes) if one else None
    if listing.kind == "file" or (listing.kind == "folder" and _is_data_folder(store, path)):
        exports = [read_summary(store, posixpath.dirname(path), notes)]
    elif listing.kind == "folder":
        folders = ExportFolders(store, listing.files)
        exports, damaged = finished_exports(folders, notes)
    else:
        return None
    if not exports:
        return None
    eligible = chosen_by(read or Read(), exports, listing.path)
    later = chain_after(applied, eligible, listing.path, read or Read())
    chosen = choose_chain(eligible, listing.path, notes, read) if later is None else later
    if later is not None:
        assert applied.until is not None
        since = f"the target has the table as of {moment(applied.until)}"
        new = f"Reading {counted(len(later), 'new export')}" if later else "No export is new"
        notes.append(f"{new}: {since}.")
    elif len(exports) > 1 or (read and read.at):
        more = f" and {len(chosen) - 1:,} incremental after it" if len(chosen) > 1 else ""
        reached = moment(chosen[-1].summary.reaches)
        notes.append(f"Reading the export {chosen[0]}{more}: the table as of {reached}.")
    for export in chosen:
        read_manifest(store, export, notes)
    # With nothing to read, the newest export still says which table this is.
    chosen = chosen or [replace(max(eligible, key=lambda e: e.summary.reaches), entries=[])]
    if folders is None:
        return Chain(listing.path, chosen, notes, continues=later is not None)
    last = chosen[-1]
    refuse_damaged(damaged, last.summary.reaches, read.table if read else None, notes)
    expected = expected_tables(store, listing.files, latest_moment(read or Read()))
    if missed := missed_by_last_run(last.arn, eligible, expected):
        notes.append(missed)
    unusable = [*_as_new_but_not_whole(eligible, last), *damaged]
    ignored = count_ignored_files(folders, unusable, notes)
    return Chain(listing.path, chosen, notes, ignored, continues=later is not None)


def count_ignored_files(folders: ExportFolders, unusable: list[str], notes: list[str]) -> int:
    """Count the files that are in no export, in an unfinished one, or in an `unusable` folder."""
    strays = _outside_exports(list(folders.files), folders.finished)
    if strays:
        notes.append(f"Ignored files that are in no export or backup: {some_paths(strays)}.")
    inside = tuple(f"{folder}/" for folder in (*unusable, *folders.unfinished))
    return len(strays) + sum(path.startswith(inside) for path in folders.files)


def refuse_damaged(
    damaged: dict[str, DamagedError], chosen: datetime, table: str | None, notes: list[str]
) -> None:
    """Raise for a damaged export, unless it is another table's or is older, going by its name."""
    for folder, error in damaged.items():
        name = posixpath.basename(folder)
        older = IN_EXPORT.fullmatch(f"{folder}/") and int(name[:14]) < chosen.timestamp() * 1000
        if not older and not (table and error.arn and not is_table_of(error.arn, table)):
            raise error
    if damaged:
        notes.append(f"Ignored damaged exports or backups: {some_paths(damaged)}.")


def finished_exports(
    folders: ExportFolders, notes: list[str]
) -> tuple[list[Export], dict[str, DamagedError]]:
    """Return the finished exports and the damaged ones, or none if the files are plain ones."""
    if unfinished := folders.unfinished or ([] if folders.finished else sorted(folders.removed)):
        if not folders.finished:
            raise DynaferryError(
                f"{unfinished[-1]} has no {manifests.SUMMARY}: that export or backup did not "
                "finish. Wait for it, resume it, or make a new one."
            )
        notes.append(f"Ignored exports or backups that did not finish: {some_paths(unfinished)}.")
    if not folders.finished and any(f"/{manifests.ROOT}/data/" in path for path in folders.files):
        raise DynaferryError(
            "These are the data files of incremental exports. Name the folder with their manifests."
        )
    exports, damaged = folders.read(notes)
    for error in () if exports else damaged.values():
        raise error
    return exports, damaged


def _as_new_but_not_whole(exports: list[Export], last: Export) -> list[str]:
    return [
        e.folder
        for e in exports
        if e.summary.reaches == last.summary.reaches and e.details.scope != last.details.scope
    ]


def _outside_exports(paths: list[str], folders: list[str]) -> list[str]:
    inside = tuple(f"{folder}/" for folder in folders)
    return [p for p in paths if f"/{manifests.ROOT}/" not in p and not p.startswith(inside)]


def _is_data_folder(store: Store, path: str) -> bool:
    return posixpath.basename(path) == "data" and _has_summary(store, posixpath.dirname(path))


def _has_summary(store: Store, folder: str) -> bool:
    try:
        return store.find(f"{folder}/{manifests.SUMMARY}") is not None
    except AwsError as error:
        # A policy may deny the parent of any folder called data. That is an error only for an
        # export, which must not be read without its checks.
        if error.denied and not IN_EXPORT.fullmatch(f"{folder}/"):
            return False
        raise


def _one_data_file(store: Store, path: str, notes: list[str]) -> Export | None:
    folder, name = posixpath.split(path)
    if posixpath.basename(folder) != "data" or not name.endswith((".json.gz", ".ion.gz")):
        return None
    parent = posixpath.dirname(folder)
    owners = [parent]
    if posixpath.basename(parent) == manifests.ROOT:
        owners = [
            posixpath.dirname(f.path) for f in store.matching(f"{parent}/*/{manifests.SUMMARY}")
        ]
    for owner in owners:
        if _has_summary(store, owner):
            export = read_summary(store, owner, notes)
            read_manifest(store, export, notes)
            export.entries = [
                entry for entry in export.entries if entry.data_file_s3_key.endswith(f"/{name}")
            ]
            if export.entries:
                return export
    return None
