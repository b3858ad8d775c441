"""The seam between formats and the places that hold files."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol, TypeVar

from dynaferry.base.errors import ChangedError, DynaferryError

T = TypeVar("T")
U = TypeVar("U")

_AT_ONCE = 16


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed."""

    path: str
    # This is `None` for a pipe.
    size: int | None
    # This changes when the content does.
    version: str = ""


class ExistsError(DynaferryError):
    """A file is in the way of one that may not replace it."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} exists. Give --overwrite to replace it, or choose another name.")


class NoConditionsError(DynaferryError):
    """A server cannot create an object only if it is missing, in one step."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(
            f"The server of {path} {why}, so it cannot keep two writers apart. Use one that "
            "honours If-None-Match."
        )


class Store(Protocol):
    """A place that holds files. Paths use `/`, and every method blocks."""

    # A remote store is reached through AWS, and so uses a job's connection options.
    remote: bool

    def absolute(self, path: str) -> str:
        """Return the path in a form that does not depend on the working folder."""

    def find(self, path: str) -> File | None:
        """Return the file at this path, if there is one. A folder is not a file."""

    def under(self, folder: str) -> Iterator[File]:
        """Yield every file in the folder, at any depth."""

    def entries(self, folder: str) -> tuple[list[File], list[str]]:
        """Return the files and the folders that are directly in the folder."""

    def starting_with(self, start: str, /) -> Iterator[File]:
        """Yield the files whose paths begin with this text. On S3, that is at any depth."""

    def matching(self, pattern: str) -> Iterator[File]:
        """Yield every file that matches the glob."""

    def open(self, file: File) -> BinaryIO:
        """Open the file for reading. The stream is seekable, unless the file is a pipe."""

    def check_writable(self, path: str) -> None:
        """Raise now what `create` would raise at the end of a long job."""

    def create(
        self, path: str, writer: str, replace: bool = True, *, fences: bool = False
    ) -> AbstractContextManager[BinaryIO]:
        """Write a file that appears, or replaces an older one, only when the block succeeds.

        Without `replace`, a file that is there by then stays, and `ExistsError` is raised. What a
        killed run of the same `writer` left behind is cleared away.

        With `fences`, the file decides between rival writers, so a server that can only look first
        and write afterwards raises `NoConditionsError`.
        """

    def remove(self, paths: list[str]) -> None:
        """Remove these files, in order. One that is gone already is no error."""


def confirm_files(store: Store, files: Iterable[File]) -> None:
    """Raise `ChangedError` unless each file is as it was when it was listed."""
    for file in files:
        if file.size is not None and store.find(file.path) != file:
            raise ChangedError(f"{file.path} was changed or removed while the job ran.")


def read_whole(store: Store, file: File) -> bytes:
    with store.open(file) as stream:
        return stream.read()


def for_each(store: Store, call: Callable[[T], U], values: list[T]) -> list[U]:
    """Call a function on each value.

    On S3 several calls run at once, as backups add up to thousands of small requests.
    """
    if not store.remote or len(values) < 2:
        return list(map(call, values))
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(call, values))
