"""Making names survive a loss of power. Syncing a file saves its bytes, but not its name."""

import errno
import os
from pathlib import Path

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


def publish(partial: Path, target: Path) -> None:
    """Rename a file or folder whose content is synced, and return once the new name is on disk."""
    partial.replace(target)
    sync_folder(target.parent)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make the folder and its parents where they are missing, and sync the name of each."""
    if folder.is_dir():
        return
    missing_parents = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(mode=mode, parents=True, exist_ok=True)
    for made in (folder, *missing_parents):
        sync_folder(made.parent)
