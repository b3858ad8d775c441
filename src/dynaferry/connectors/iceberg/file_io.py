"""PyIceberg's access to files, through the job's own stores.

Those have the job's credentials and retries, and they sync a local file before a commit names it.
"""

from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, OutputFile, load_file_io

from dynaferry.aws.storage.base import Store
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import DynaferryError
from dynaferry.spec.identity import exact_digest_of

# PyIceberg makes a `FileIO` from properties alone, so one of them holds the store for S3.
_S3_STORE = "dynaferry.s3"
# A catalog's configuration, or its reply, says with these how to reach S3.
_S3_SETTINGS = ("s3.", "client.")


def file_io_properties(s3: Store) -> dict[str, Any]:
    return {PY_IO_IMPL: f"{__name__}.{StoreFileIO.__name__}", _S3_STORE: s3}


class StoreFileIO(FileIO):
    """Leaves to PyIceberg any other cloud, and S3 if the catalog says how to reach it."""

    def new_input(self, location: str) -> InputFile:
        if place := self.place_of(location):
            return _StoredFile(location, *place)
        return self._default(location).new_input(location)

    def new_output(self, location: str) -> OutputFile:
        if place := self.place_of(location):
            return _StoredFile(location, *place)
        return self._default(location).new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        location = location if isinstance(location, str) else location.location
        if place := self.place_of(location):
            place[0].remove([place[1]])
        else:
            self._default(location).delete(location)

    def place_of(self, location: str) -> tuple[Store, str] | None:
        """Return the job's store for a location, and the path in it."""
        if location.startswith(("/", "file:")):
            return LocalStore(), "/" + location.removeprefix("file:").lstrip("/")
        is_configured = any(name.startswith(_S3_SETTINGS) for name in self.properties)
        if location.startswith("s3://") and not is_configured:
            return self.properties[_S3_STORE], location
        return None

    def _default(self, location: str) -> FileIO:
        if "_io" not in vars(self):
            self._io = load_file_io({**self.properties, PY_IO_IMPL: None}, location)
        return self._io


class _StoredFile(InputFile, OutputFile):
    def __init__(self, location: str, store: Store, path: str) -> None:
        super().__init__(location)
        self._store, self._path = store, path
        self._written: _Output | None = None

    def __len__(self) -> int:
        return self._written.tell() if self._written else self._found().size or 0

    def exists(self) -> bool:
        return self._store.find(self._path) is not None

    def to_input_file(self) -> InputFile:
        return self

    def open(self, seekable: bool = True) -> Any:
        return self._store.open(self._found())

    def create(self, overwrite: bool = False) -> Any:
        """Begin the file. Each has a random name, so none is ever in the way."""
        self._written = _Output(self._store, self._path)
        return self._written

    def _found(self) -> Any:
        if file := self._store.find(self._path):
            return file
        raise DynaferryError(
            f"{self._path} is missing, although the Iceberg table names it. Put it back, or drop "
            "the table from its catalog and copy it again."
        )


class _Output:
    """A stream whose file appears when it is closed, and not if its block fails."""

    def __init__(self, store: Store, path: str) -> None:
        self._stack, self._size, self.closed = ExitStack(), 0, False
        self._stream = self._stack.enter_context(store.create(path, exact_digest_of(path)))

    def write(self, data: bytes) -> int:
        self._stream.write(data)
        self._size += len(data)
        return len(data)

    def tell(self) -> int:
        return self._size

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.closed = True
        self._stack.__exit__(kind, error, traceback)
