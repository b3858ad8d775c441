"""The seam between formats and the places that hold files."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from dynaferry.options import Connection


@dataclass(frozen=True)
class File:
    path: str
    # `None` for a pipe.
    size: int | None
    # Changes when the content does.
    version: str = ""


class Store(Protocol):
    """Paths use `/`. Every method blocks."""

    def absolute(self, path: str) -> str: ...

    def find(self, path: str) -> File | None:
        """The file at this path. A folder is not a file."""

    def under(self, folder: str) -> Iterator[File]:
        """Every file in the folder, at any depth."""

    def matching(self, pattern: str) -> Iterator[File]: ...

    def open(self, file: File) -> BinaryIO:
        """Seekable, unless the file is a pipe."""

    def check_writable(self, path: str) -> None:
        """Raise now what `create` would raise at the end of a long job."""

    def create(self, path: str, writer: str) -> AbstractContextManager[BinaryIO]:
        """The file appears, or replaces an older one, only when the block ends well.

        What a killed run of the same `writer` left behind is cleared away.
        """


def store_for(path: str, connection: Connection) -> Store:
    if path.startswith("s3://"):
        from dynaferry.storage.s3 import S3Store

        return S3Store(connection)
    from dynaferry.storage.local import LocalStore

    return LocalStore()


def read_whole(store: Store, file: File) -> bytes:
    with store.open(file) as stream:
        return stream.read()
