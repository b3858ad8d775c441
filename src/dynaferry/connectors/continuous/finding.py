"""Finding the continuous backups under a folder."""

import re

from dynaferry.aws.storage.base import File, Store, for_each
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.log import Log
from dynaferry.connectors.exports.folders import is_table_of
from dynaferry.connectors.files.listing import Listing, list_files, some_paths

_OUR_FILE = re.compile(
    r"(.*/|)(?:log/[0-9]{12}\.jsonl\.gz|packs/[0-9]{12}-[0-9]{12}-[0-9]+\.zip"
    r"|bases/[0-9]{14}-[0-9a-f]{8}\.json)"
)


def folder_for(store: Store, target: str, table: str) -> str:
    """Return the folder of a table's continuous backup, which is usually two below the target.

    Messages and `ls` show the lower levels, so those continue a backup that is there.
    """
    target = target.rstrip("/")
    for folder in (target, f"{target}/{table}"):
        log = Log(store, folder)
        log.list_files()
        if log.last:
            return folder
    return f"{target}/continuous/{table}"


def backups_in(store: Store, listing: Listing) -> tuple[list[ContinuousBackup], list[File]]:
    """Return the continuous backups under a folder, and the files that are in none of them."""
    if listing.kind != "folder":
        return [], listing.files
    inside = tuple(
        {found[1] for file in listing.files if (found := _OUR_FILE.fullmatch(file.path))}
    )
    folders = sorted(store.absolute(prefix or ".").rstrip("/") for prefix in inside)
    backups = [ContinuousBackup(store, folder) for folder in folders]
    for_each(store, ContinuousBackup.refresh, backups)
    return backups, [file for file in listing.files if not file.path.startswith(inside)]


def of_table(backups: list[ContinuousBackup], table: str | None) -> list[ContinuousBackup]:
    """Keep the backups that `--table` chooses. One with no log to say its table is an error."""
    for backup in backups:
        name = backup.folder.rpartition("/")[2]
        if not backup.spans and is_table_of(f"/{name}", (table or "*").rpartition("/")[2]):
            raise backup.damaged_end or DynaferryError(
                f"The continuous backup {backup} has no log. Fetch it again, or name a backup in "
                f"{backup}bases/ to restore only that."
            )
    return [backup for backup in backups if is_table_of(backup.table_arn, table or "*")]


def only_one(
    backups: list[ContinuousBackup], where: str, *, can_take_each: bool = True
) -> ContinuousBackup:
    names = {backup.table for backup in backups}
    if len(names) < len(backups):
        raise DynaferryError(
            f"{where} holds several continuous backups. Name one's folder: "
            f"{some_paths(list(map(str, backups)))}."
        )
    if len(backups) > 1:
        each = ", or to restore each, put a * in the target, as in 'ddb://restored-*'"
        raise DynaferryError(
            f"{where} holds continuous backups of several tables: {some_paths(names)}. Choose one "
            f"with --table{each if can_take_each else ''}."
        )
    return backups[0]


def find_backup(store: Store, path: str, table: str | None) -> ContinuousBackup:
    """Return the one continuous backup under the path, or the one that is of this table."""
    backups, _ = backups_in(store, list_files(store, path))
    if chosen := of_table(backups, table):
        return only_one(chosen, path, can_take_each=False)
    raise none_of_table(backups, path, table)


def none_of_table(backups: list[ContinuousBackup], where: str, table: str | None) -> DynaferryError:
    if not backups:
        return DynaferryError(
            f"{where} holds no continuous backup, and only that has a log of changes. `dynaferry "
            "sync TABLE FOLDER/` keeps one."
        )
    return DynaferryError(
        f"{where} holds no continuous backup of {quoted(table)}. It has those of "
        f"{some_paths({backup.table for backup in backups})}; see `dynaferry ls`."
    )
