"""The temporary files of a comparison."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from dynaferry.base.errors import DynaferryError


def temporary_database(schema: str) -> sqlite3.Connection:
    """A database with no name lives in a temporary file that cannot outlast the process."""
    database = sqlite3.connect("", check_same_thread=False)
    with naming_a_full_disk():
        database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


@contextmanager
def naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _no_room(error.strerror, "TMPDIR") from error
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(
            ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
        ):
            raise
        variable = "SQLITE_TMPDIR" if os.environ.get("SQLITE_TMPDIR") else "TMPDIR"
        raise _no_room(error, variable) from error


def _no_room(cause: object, variable: str) -> DynaferryError:
    folder = os.environ.get(variable) or "the system's temporary folder"
    return DynaferryError(
        f"The comparison's temporary file could not be written in {folder}: {cause}. Free "
        f"some space there, or set {variable} to a folder with more."
    )
