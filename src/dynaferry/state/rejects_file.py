"""The rejects file: a copy of the job's rejects that becomes the user's once they change it."""

import io
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.state.jobs import JobState
from dynaferry.state.reject_log import RejectLog
from dynaferry.state.rejects_places import LocalPlace, Place, digest_of_content

_DOCUMENT = "rejects file"
_BEFORE_RESTART = "rejects file before the restart"
# Each new version of the file is written whole. This keeps that to a twentieth of a job's time.
_REST_PER_SECOND_OF_WRITING = 20


@dataclass(frozen=True, kw_only=True)
class RejectsTarget:
    """Where a job's rejects are to go."""

    # This is an absolute path or a URL. If it is taken, the rejects go to a new file beside it.
    path: str
    is_given: bool
    # This gives the place of any path, as an earlier run may have had another --rejects.
    place_of: Callable[[str], Place]


class _Content(msgspec.Struct):
    digest: str
    last_row: int


class _Record(msgspec.Struct, kw_only=True):
    path: str | None = None
    content: _Content = msgspec.field(default_factory=lambda: _Content("", 0))
    # The rows up to this one are in earlier files, which the user has changed or removed.
    after_row: int = 0
    earlier_paths: list[str] = []
    # These are a new version of the file and its temporary name, which on S3 is empty.
    coming: tuple[_Content, str] | None = None
    # These are the job's own versions that may yet turn up, by a late upload.
    strays: list[_Content] = []


class RejectsFile:
    """Shows the saved rejects in a file, which is replaced only while it is as the job left it.

    Otherwise the job goes on in a new file. No reject is in two, so none is loaded twice.
    """

    def __init__(
        self, job: JobState, log: RejectLog, target: RejectsTarget, note: Callable[[str], None]
    ) -> None:
        """Take up the job's file, if it has one."""
        self._job, self._log, self._target, self._note = job, log, target, note
        self._record = job.document(_DOCUMENT, _Record) or _Record()
        self._not_before = 0.0
        self._ended = False
        # The log may hold rejects that the file lacks.
        self.stale = True
        if target.is_given:
            job.record.rejects_file = target.path
            job.save()
        self._leave_if_changed()

    @property
    def path(self) -> str | None:
        return self._record.path

    @property
    def earlier_paths(self) -> list[str]:
        return self._record.earlier_paths

    def claim(self) -> None:
        """Make an empty file if the job has none, so that no other job can take its name."""
        if self._record.path is None:
            wanted = self._target.path
            path = next(filter(self._target.place_of(wanted).reserve, _names_like(wanted)))
            if self._target.is_given and path != wanted:
                self._note(f"{wanted} is taken, so the rejects go to {path}.")
            self._record.path = path
            self._record.content = _Content(digest_of_content(io.BytesIO()), self._record.after_row)
            self._save()

    def update_if_due(self) -> None:
        if time.monotonic() >= self._not_before:
            self.update()

    def finish(self) -> None:
        """Write the final version of the file, now that no record is still to come."""
        self._ended = self.stale = True
        self.update()

    def update(self) -> None:
        started = time.monotonic()
        while self.stale:
            self._leave_if_changed()
            self.stale = self._log.last_row() > self._record.after_row and not self._write()
            now = time.monotonic()
            self._not_before = now + (now - started) * _REST_PER_SECOND_OF_WRITING

    def _write(self) -> bool:
        """Publish a new version. Return false if the user has changed the file meanwhile."""
        self.claim()
        record, path = self._record, self._record.path
        assert path is not None
        place, last_row = self._target.place_of(path), self._log.last_row()

        def announce(digest: str, partial: str) -> bool:
            record.coming = _Content(digest, last_row), partial
            self._save()
            # The user may have saved an edit while a large file was written.
            return place.digest(path) == record.content.digest

        lines = self._log.lines(record.after_row, self._ended)
        try:
            if not place.replace(path, lines, self._job.id, announce):
                return False
        except OSError as error:
            raise DynaferryError(
                f"{path} could not be written: {error.strerror}. Free some space."
            ) from error
        assert record.coming is not None
        record.content, record.coming = record.coming[0], None
        self._save()
        return True

    def _leave_if_changed(self) -> None:
        record = self._record
        if record.path is None:
            return
        is_unchanged = _settle(record, self._target.place_of(record.path))
        if record.coming:
            partial, record.coming = record.coming[1], None
            self._save()
            _remove_partial(partial)
        if is_unchanged:
            return
        self._note(
            f"{record.path} was changed or removed, so the job leaves it alone. Further rejects "
            "go to a new file, without those that it held."
        )
        if record.content.last_row > record.after_row:
            record.earlier_paths.append(record.path)
        record.path, record.after_row, record.strays = None, record.content.last_row, []
        self._save()

    def _save(self) -> None:
        self._job.save_document(_DOCUMENT, self._record)
        # The file must never be ahead of the record and the checkpoint that a resume would find.
        self._job.claim.flush()


def saved_rejects_path(job: JobState) -> str | None:
    """Return the path of the file that the job last wrote its rejects to."""
    return (job.document(_DOCUMENT, _Record) or _Record()).path


def clear_but_remember_rejects(job: JobState) -> None:
    """Clear the job's state, and keep what `remove_file_from_before_restart` needs."""
    record = job.document(_DOCUMENT, _Record) or job.document(_BEFORE_RESTART, _Record)
    job.clear()
    if record:
        job.save_document(_BEFORE_RESTART, record)


def remove_file_from_before_restart(job: JobState, target: RejectsTarget) -> None:
    """Remove the file at the target if the job wrote it before a restart, and it is unchanged."""
    record = job.document(_BEFORE_RESTART, _Record)
    if record and record.path:
        if record.path == target.path:
            _remove_if_unchanged(record, target.place_of(target.path))
        job.save_document(_BEFORE_RESTART, _Record())


def discard_rejects(job: JobState) -> None:
    """Forget the job's rejects, and remove their local file unless the user has changed it."""
    _remove_if_unchanged(job.document(_DOCUMENT, _Record) or _Record(), LocalPlace())
    with job.database:
        job.database.execute("DELETE FROM rejects")
        job.database.execute("DELETE FROM documents WHERE name = ?", (_DOCUMENT,))


def _remove_if_unchanged(record: _Record, place: Place) -> None:
    if record.path and _settle(record, place):
        place.remove(record.path)
    if record.coming:
        _remove_partial(record.coming[1])


def _settle(record: _Record, place: Place) -> bool:
    """Set the record's content to the version that was last published.

    Return whether the file still holds that version.
    """
    assert record.path is not None
    digest = place.digest(record.path)
    if record.coming:
        record.strays.append(record.coming[0])
    for version in (record.content, *record.strays):
        if version.digest == digest:
            record.content = version
            return True
    # A local version is published by renaming it, which takes its temporary name away.
    if record.coming and record.coming[1] and not Path(record.coming[1]).exists():
        record.content = record.coming[0]
    return False


def _remove_partial(partial: str) -> None:
    if partial:
        Path(partial).unlink(missing_ok=True)


def _names_like(path: str) -> Iterator[str]:
    yield path
    stem = os.path.splitext(path)[0].removesuffix(".rejects")  # noqa: PTH122
    yield from (f"{stem}.{number}.rejects.jsonl" for number in count(2))
