"""Writing files that appear only when they are whole, and that survive a loss of power.

Syncing a file saves its bytes but not its name, so its folder is synced too.
"""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

T = TypeVar("T")

# These pauses add up to about two seconds.
_BUSY_PAUSES = [0.002 * 2**attempt for attempt in range(10)]
# Windows cannot open a folder, nor can a user who may only write to it. Some file systems, such as
# network shares, cannot sync one.
_CANNOT_SYNC = {errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP}


def sync_folder(folder: Path) -> None:
    """Return once the names in the folder are on disk, where the system can promise that."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def retry_while_busy(use: Callable[[], T]) -> T:
    """Try again while a file is busy: Windows refuses to replace or remove one that is open."""
    for pause in _BUSY_PAUSES:
        try:
            return use()
        except PermissionError:
            time.sleep(pause)
    return use()


def open_private(path: Path | str, mode: str) -> BinaryIO:
    """Open a file that, if it is new, only its owner can read."""
    return cast(BinaryIO, open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)))


@contextmanager
def whole_file(
    target: Path, partial: Path, *, private: bool = True, replace: bool = True, durable: bool = True
) -> Iterator[BinaryIO]:
    """Write the file `partial`, and rename it to `target` if the block ends well.

    Without `replace`, a target that exists by then stays, and `FileExistsError` is raised.
    """
    try:
        with open_private(partial, "wb") if private else partial.open("wb") as file:
            yield file
            if durable:
                sync_file(file)
        (_replace if replace else _rename_if_absent)(partial, target)
        if durable:
            sync_folder(target.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def publish(partial: Path, target: Path) -> None:
    """Rename a file or folder whose content is synced, and return once the new name is on disk."""
    _replace(partial, target)
    sync_folder(target.parent)


def _replace(partial: Path, target: Path) -> None:
    retry_while_busy(lambda: partial.replace(target))


def _rename_if_absent(partial: Path, target: Path) -> None:
    try:
        os.link(partial, target)
    except OSError:
        if target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        # Some file systems have no hard links.
        _replace(partial, target)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make the folder and its parents where they are missing, and sync the name of each."""
    if folder.is_dir():
        return
    missing_parents = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(mode=mode, parents=True, exist_ok=True)
    for made in (folder, *missing_parents):
        sync_folder(made.parent)
