"""Files on this machine, and standard input."""

import glob
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dynaferry.aws.storage.base import ExistsError, File
from dynaferry.base.durable_files import make_folder, whole_file
from dynaferry.base.errors import DynaferryError

_ABANDONED_SECONDS = 600


class LocalStore:
    """The `Store` for this machine's files."""

    remote = False

    def absolute(self, path: str) -> str:
        return path if path == "-" else Path(path).resolve().as_posix()

    def find(self, path: str) -> File | None:
        if path == "-":
            return File(path, None)
        try:
            status = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(status.st_mode):
            return None
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return File(Path(path).as_posix(), size, str(status.st_mtime_ns))

    def under(self, folder: str) -> Iterator[File]:
        if not Path(folder).is_dir():
            return
        # A folder that cannot be listed must not pass for an empty one.
        for parent, _, names in os.walk(folder, onerror=_raise, followlinks=True):
            yield from filter(None, (self._listed(str(Path(parent, name))) for name in names))

    def entries(self, folder: str) -> tuple[list[File], list[str]]:
        _, folders, names = next(os.walk(folder), (folder, [], []))
        files = filter(None, (self.find(f"{folder}/{name}") for name in names))
        return list(files), [f"{folder}/{name}" for name in folders]

    def starting_with(self, start: str) -> Iterator[File]:
        return self.matching(glob.escape(start) + "*")

    def matching(self, pattern: str) -> Iterator[File]:
        return filter(None, map(self._listed, glob.iglob(pattern, recursive=True)))  # noqa: PTH207

    def open(self, file: File) -> BinaryIO:
        return (
            os.fdopen(os.dup(sys.stdin.fileno()), "rb")
            if file.path == "-"
            else Path(file.path).open("rb")
        )

    def check_writable(self, path: str) -> None:
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise DynaferryError(
                f"{path} is not a regular file. Use - for a pipe, or end a folder with /."
            )
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise DynaferryError(
                f"{folder} is not a folder that you can write to. Choose another target."
            )

    @contextmanager
    def create(
        self, path: str, writer: str, replace: bool = True, *, fences: bool = False
    ) -> Iterator[BinaryIO]:
        target = Path(path).resolve()
        make_folder(target.parent)
        # The name is unique because the same job may also be running with another state folder.
        partial = target.with_name(f".dynaferry-{writer}.{secrets.token_hex(4)}.partial")
        try:
            for stale in target.parent.glob(f".dynaferry-{writer}.*partial"):
                with suppress(FileNotFoundError):
                    # A rival's file must stay, so that the loser learns that the path is taken.
                    if not fences or time.time() - stale.stat().st_mtime > _ABANDONED_SECONDS:
                        stale.unlink()
            with whole_file(target, partial, private=False, replace=replace) as stream:
                if target.exists():
                    shutil.copymode(target, partial)
                yield stream
                if not partial.exists():
                    raise DynaferryError(
                        f"{path} could not be written: {partial.name} was removed, as happens "
                        "when the same job runs twice at once. Let the other run end."
                    )
        except FileExistsError:
            raise ExistsError(path) from None
        except OSError as error:
            raise DynaferryError(
                f"{path} could not be written: {error.strerror}. Free some space, or check the "
                "folder."
            ) from error

    def remove(self, paths: list[str]) -> None:
        for path in map(Path, paths):
            path.unlink(missing_ok=True)
            # An empty folder is removed to match S3, where a folder disappears with its last file.
            with suppress(OSError):
                path.parent.rmdir()

    def _listed(self, path: str) -> File | None:
        """Return the file at a listed path.

        A broken link counts, so that it is not silently left out.
        """
        return self.find(path) if Path(path).exists() else File(Path(path).as_posix(), 0)


def _raise(error: OSError) -> None:
    # A folder that has been removed since its parent was listed holds nothing.
    if not isinstance(error, FileNotFoundError):
        raise error
