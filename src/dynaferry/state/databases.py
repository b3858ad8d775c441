"""Opening the SQLite databases in the state folder."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from dynaferry.base.durable_files import sync_folder
from dynaferry.state.folder import refuse_newer


def open_database(
    path: Path, schema: str, upgrades: Sequence[Callable[[sqlite3.Connection], None]] = ()
) -> sqlite3.Connection:
    """Open a database that survives a loss of power, and create or upgrade it as needed.

    The schema is the newest. `upgrades[n]` takes the content from version n + 1 to the next.
    """
    path.touch(mode=0o600)
    database = sqlite3.connect(path, check_same_thread=False)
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
    with database:
        for upgrade in upgrades[stored - 1 :] if stored else ():
            upgrade(database)
        database.execute(f"PRAGMA user_version = {newest}")
    return database


def read_database(path: Path) -> sqlite3.Connection:
    """Open another job's database as it is. Raise `sqlite3.OperationalError` if it is gone."""
    # A read-only connection could not recover the log of a job that was killed.
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
