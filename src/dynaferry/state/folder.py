"""The state folder. Only its owner can enter it."""

import json
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeVar, cast

from platformdirs import user_state_dir

from dynaferry.base.durable_files import make_folder, sync_folder
from dynaferry.base.errors import DynaferryError

T = TypeVar("T")

_JSON_VERSION = 1
# About two seconds in all.
_BUSY_PAUSES = [0.002 * 2**attempt for attempt in range(10)]


def state_folder(name: str) -> Path:
    root = Path(os.environ.get("DYNAFERRY_STATE_DIR") or user_state_dir("dynaferry"))
    make_folder(root, mode=0o700)
    make_folder(root / name, mode=0o700)
    return root / name


def scratch_file() -> BinaryIO:
    """A nameless file that goes when it is closed. Not in /tmp, which may be held in memory."""
    return cast(BinaryIO, tempfile.TemporaryFile(dir=state_folder("scratch")))


def open_private(path: Path | str, mode: str) -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def when_free(use: Callable[[], T]) -> T:
    """Windows refuses to replace or remove a file that is open, and to open one meanwhile."""
    for pause in _BUSY_PAUSES:
        try:
            return use()
        except PermissionError:
            time.sleep(pause)
    return use()


def write_json(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    with open_private(partial, "wb") as file:
        file.write(json.dumps({"version": _JSON_VERSION, **content}).encode())
        if durable:
            file.flush()
            os.fsync(file.fileno())
    try:
        when_free(lambda: partial.replace(path))
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is not there."""
    try:
        content: dict[str, Any] = json.loads(when_free(path.read_bytes))
    except (FileNotFoundError, ValueError):
        return {}
    _check_version(content.pop("version"), _JSON_VERSION, path)
    return content


def open_database(
    path: Path,
    schema: str,
    upgrades: Sequence[Callable[[sqlite3.Connection], None]] = (),
    durable: bool = True,
) -> sqlite3.Connection:
    """`upgrades[n]` takes the content from version n + 1 to the next. The schema is the newest."""
    path.touch(mode=0o600)
    database = sqlite3.connect(path, check_same_thread=False)
    stored, newest = database.execute("PRAGMA user_version").fetchone()[0], len(upgrades) + 1
    _check_version(stored, newest, path)
    if durable and not stored:
        # A new database is often the first file of a new folder, whose own name must last too.
        sync_folder(path.parent)
        sync_folder(path.parent.parent)
    if durable:
        safety = "PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST"
    else:
        safety = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"
    database.executescript(f"PRAGMA auto_vacuum = FULL; {safety}; BEGIN; {schema}")
    with database:
        for upgrade in upgrades[stored - 1 :] if stored else ():
            upgrade(database)
        database.execute(f"PRAGMA user_version = {newest}")
    return database


def _check_version(version: int, newest: int, path: Path) -> None:
    if version > newest:
        raise DynaferryError(
            f"{path} was written by a newer dynaferry. Upgrade to continue that job."
        )
