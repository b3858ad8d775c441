"""The rejects file: a copy of the job's rejects that becomes the user's once they change it."""

import hashlib
import re
import time
import uuid
from collections.abc import Callable
from itertools import count
from pathlib import Path

import msgspec

from dynaferry.base.durable_files import open_private, publish, sync_file, sync_folder
from dynaferry.base.errors import DynaferryError
from dynaferry.state.jobs import JobState
from dynaferry.state.reject_log import RejectLog

_DOCUMENT = "rejects file"
# Each new version of the file is written whole. This keeps that to a twentieth of a job's time.
_REST_PER_SECOND_OF_WRITING = 20


class _Content(msgspec.Struct):
    digest: str
    last_row: int


class _Record(msgspec.Struct, kw_only=True):
    path: str | None = None
    content: _Content = msgspec.field(default_factory=lambda: _Content("", 0))
    # The rows up to this one are in earlier files, which the user has changed or removed.
    after_row: int = 0
    earlier_paths: list[str] = []
    # These are a new version of the file and its temporary name. If nothing has that name, the
    # version has been published.
    coming: tuple[_Content, str] | None = None


class RejectsFile:
    """Shows the saved rejects in a file, which is replaced only while it is as the job left it.

    Otherwise the job goes on in a new file. No reject is in two, so none is loaded twice.
    """

    def __init__(
        self, job: JobState, log: RejectLog, wanted: Path | str, note: Callable[[str], None]
    ) -> None:
        """Take up the job's file, if it has one. `wanted` is a path, or a name to make one from."""
        self._job, self._log, self._wanted, self._note = job, log, wanted, note
        self._record = _recovered(job)
        self._not_before = 0.0
        self._ended = False
        # The log may hold rejects that the file lacks.
        self.stale = True
        if isinstance(wanted, Path):
            job.record.rejects_file = str(wanted)
            job.save()
        self._leave_if_changed()

    @property
    def path(self) -> str | None:
        return self._record.path

    @property
    def earlier_paths(self) -> list[str]:
        return self._record.earlier_paths

    def claim(self) -> None:
        """Make the file, if the job has none."""
        if self._record.path is None:
            path = _new_file(self._wanted)
            if isinstance(self._wanted, Path) and path != self._wanted:
                self._note(f"{self._wanted} is taken, so the rejects go to {path}.")
            self._record.path = str(path)
            self._record.content = _Content(_digest_of(path), self._record.after_row)
            self._save()

    def update_if_due(self) -> None:
        if time.monotonic() >= self._not_before:
            self.update()

    def finish(self) -> None:
        """Write the final version of the file, now that no record is still to come."""
        self._ended = self.stale = True
        self.update()

    def update(self) -> None:
        if not self.stale:
            return
        started = time.monotonic()
        self._leave_if_changed()
        if self._log.last_row() > self._record.after_row:
            self.claim()
            try:
                self._write()
            except OSError as error:
                raise DynaferryError(
                    f"{self.path} could not be written: {error.strerror}. Free some space."
                ) from error
        self.stale = False
        now = time.monotonic()
        self._not_before = now + (now - started) * _REST_PER_SECOND_OF_WRITING

    def _write(self) -> None:
        record = self._record
        assert record.path is not None
        path = Path(record.path).resolve()
        partial = path.with_name(f".dynaferry-{self._job.id}-{uuid.uuid4().hex[:8]}.partial")
        try:
            with open_private(partial, "xb") as file:
                file.writelines(self._log.lines(record.after_row, self._ended))
                sync_file(file)
            # If a loss of power took this name, a resume would think that the file was published.
            sync_folder(path.parent)
            content = _Content(_digest_of(partial), self._log.last_row())
            record.coming = content, str(partial)
            self._save()
        except BaseException:
            record.coming = None
            partial.unlink(missing_ok=True)
            raise
        # This is checked again, because the user may have saved an edit while a large file was
        # written.
        if not _is_unchanged(record):
            self._record = _recovered(self._job)
            self._leave_if_changed()
            self.update()
            return
        publish(partial, path)
        record.content, record.coming = content, None
        self._save()

    def _leave_if_changed(self) -> None:
        record = self._record
        if record.path is None or _is_unchanged(record):
            return
        self._note(
            f"{record.path} was changed or removed, so the job leaves it alone. Further rejects "
            "go to a new file, without those that it held."
        )
        if record.content.last_row > record.after_row:
            record.earlier_paths.append(record.path)
        record.path, record.after_row = None, record.content.last_row
        self._save()

    def _save(self) -> None:
        self._job.save_document(_DOCUMENT, self._record)


def saved_rejects_path(job: JobState) -> str | None:
    """Return the path of the file that the job last wrote its rejects to."""
    return (job.document(_DOCUMENT, _Record) or _Record()).path


def remove_if_unchanged(job: JobState, path: Path) -> None:
    """Remove the job's rejects file, if it is at this path and as the job left it."""
    record = _recovered(job)
    if record.path == str(path) and _is_unchanged(record):
        path.unlink()


def discard_rejects(job: JobState) -> None:
    """Forget the job's rejects, and remove their file unless the user has changed it."""
    if path := saved_rejects_path(job):
        remove_if_unchanged(job, Path(path))
    with job.database:
        job.database.execute("DELETE FROM rejects")
        job.database.execute("DELETE FROM documents WHERE name = ?", (_DOCUMENT,))


def _recovered(job: JobState) -> _Record:
    record = job.document(_DOCUMENT, _Record) or _Record()
    if record.coming:
        content, partial = record.coming
        record.coming = None
        if not Path(partial).exists():
            record.content = content
        job.save_document(_DOCUMENT, record)
        Path(partial).unlink(missing_ok=True)
    return record


def _is_unchanged(record: _Record) -> bool:
    return record.path is not None and _digest_of(Path(record.path)) == record.content.digest


def _digest_of(path: Path) -> str:
    """Return a digest of the file's content, or empty text if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _new_file(wanted: Path | str) -> Path:
    """Create an empty file under an unused name, so that no other job can take that name."""
    if isinstance(wanted, Path):
        first, stem = wanted, wanted.stem.removesuffix(".rejects")
    else:
        stem = re.sub(r"[^\w.-]+", "_", wanted).strip("._-")[:100] or "dynaferry"
        first = Path(f"{stem}.rejects.jsonl").absolute()
    for number in count(1):
        path = first if number == 1 else first.with_name(f"{stem}.{number}.rejects.jsonl")
        try:
            open_private(path, "xb").close()
        except FileExistsError:
            continue
        except OSError as error:
            raise DynaferryError(
                f"{path} could not be made: {error.strerror}. Give --rejects FILE."
            ) from error
        break
    return path
