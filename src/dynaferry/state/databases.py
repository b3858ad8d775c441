"""Opening the SQLite databases in the state folder."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dynaferry.base.durable_files import sync_folder
from dynaferry.state.json_files import refuse_newer
from dynaferry.state.store import FolderWatcher, watcher_of


class _WatchedDatabase(sqlite3.Connection):
    """Tells a watcher of each commit, and of its closing."""

    path: Path
    watcher: FolderWatcher | None = None

    def commit(self) -> None:
        has_changes = self.in_transaction
        super().commit()
        if has_changes and self.watcher:
            self.watcher.synced(self.path)

    def __exit__(self, *failure: Any) -> Any:
        if failure[0] is None:
            self.commit()
        return super().__exit__(*failure)

    def close(self) -> None:
        watcher, self.watcher = self.watcher, None
        if watcher:
            watcher.close_database(self.path, super().close)
        else:
            super().close()


def open_database(
    path: Path, schema: str, upgrades: Sequence[Callable[[sqlite3.Connection], None]] = ()
) -> sqlite3.Connection:
    """Open a database that survives a loss of power, and create or upgrade it as needed.

    The schema is the newest. `upgrades[n]` takes the content from version n + 1 to the next.
    """
    path.touch(mode=0o600)
    watcher = watcher_of(path)
    kind = _WatchedDatabase if watcher else sqlite3.Connection
    database = sqlite3.connect(path, check_same_thread=False, factory=kind)
    stored, newest = database.execute("PRAGMA user_version").fetchone()[0], len(upgrades) + 1
    refuse_newer(stored, newest, path)
    if not stored:
        # A new database is often the first file of a new folder, whose own name must last too.
        sync_folder(path.parent)
        sync_folder(path.parent.parent)
    database.executescript(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST; "
        f"BEGIN; {schema}"
    )
    if watcher and isinstance(database, _WatchedDatabase):
        database.path, database.watcher = path, watcher
        watcher.opened_database(path, database, is_new=not stored)
    with database:
        for upgrade in upgrades[stored - 1 :] if stored else ():
            upgrade(database)
        database.execute(f"PRAGMA user_version = {newest}")
    return database


def read_database(path: Path) -> sqlite3.Connection:
    """Open another job's database as it is. Raise `sqlite3.OperationalError` if it is gone."""
    # A read-only connection could not recover the log of a job that was killed.
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
