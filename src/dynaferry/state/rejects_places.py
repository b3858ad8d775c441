"""The two kinds of place that hold a rejects file: this machine and S3."""

import hashlib
import io
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol

from dynaferry.base.durable_files import open_private, publish, sync_file, sync_folder
from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_file

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

# This is told a new version's digest and its temporary path, if it has one, just before the version
# is published. It returns whether to go on.
Announce = Callable[[str, str], bool]


class Place(Protocol):
    """Holds rejects files. Every method blocks."""

    def digest(self, path: str) -> str:
        """Return a digest of the file's content, or empty text if the file is gone."""

    def reserve(self, path: str) -> bool:
        """Create an empty file, unless the name is taken. Return whether it was created."""

    def replace(self, path: str, lines: Iterable[bytes], job: str, announce: Announce) -> bool:
        """Replace the file in one step, and return whether that was done."""

    def remove(self, path: str) -> None: ...


class LocalPlace:
    """The `Place` for this machine's files."""

    def digest(self, path: str) -> str:
        try:
            with Path(path).open("rb") as file:
                return digest_of_content(file)
        except OSError:
            return ""

    def reserve(self, path: str) -> bool:
        try:
            open_private(path, "xb").close()
        except FileExistsError:
            return False
        except OSError as error:
            raise DynaferryError(
                f"{path} could not be made: {error.strerror}. Give --rejects FILE."
            ) from error
        return True

    def replace(self, path: str, lines: Iterable[bytes], job: str, announce: Announce) -> bool:
        target = Path(path).resolve()
        partial = target.with_name(f".dynaferry-{job}-{uuid.uuid4().hex[:8]}.partial")
        try:
            with open_private(partial, "xb") as file:
                file.writelines(lines)
                sync_file(file)
            # If a loss of power took this name, a resume would think that the file was published.
            sync_folder(target.parent)
            is_wanted = announce(self.digest(str(partial)), str(partial))
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        if is_wanted:
            publish(partial, target)
        return is_wanted

    def remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)


class S3Place:
    """The `Place` for `s3://` URLs."""

    def __init__(self, session: "Session") -> None:
        from dynaferry.aws.storage.s3 import S3Store
        from dynaferry.aws.storage.s3_client import S3Client

        self._store, self._client = S3Store(session), S3Client(session)

    def digest(self, path: str) -> str:
        if file := self._store.find(path):
            with self._store.open(file) as stream:
                return digest_of_content(stream)
        return ""

    def reserve(self, path: str) -> bool:
        return self._write(path, io.BytesIO(), None)

    def replace(self, path: str, lines: Iterable[bytes], job: str, announce: Announce) -> bool:
        old = self._store.find(path)
        with scratch_file() as file:
            file.writelines(lines)
            file.seek(0)
            is_wanted = announce(digest_of_content(file), "")
            return is_wanted and old is not None and self._write(path, file, old.version)

    def remove(self, path: str) -> None:
        self._store.remove([path])

    def _write(self, path: str, content: BinaryIO, version: str | None) -> bool:
        from dynaferry.aws.storage.s3_upload import write_if_unchanged

        return write_if_unchanged(self._client, path, content, version)


def digest_of_content(stream: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()
