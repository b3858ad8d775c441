"""A job's folder on S3: a head, and the segments of patches that it names."""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dynaferry.base.concurrency import in_background
from dynaferry.base.errors import DynaferryError
from dynaferry.state.portable import patches
from dynaferry.state.portable.bucket import Bucket
from dynaferry.state.portable.changes import PIECE_BYTES, Changes
from dynaferry.state.portable.leases import Head, Lease
from dynaferry.state.portable.patches import Patch
from dynaferry.state.store import DamagedStateError

# Patches stay in the head up to the first size. Up to the second, the head carries them while their
# segment is uploaded beside it. Either way a commit takes one round trip, which writes wait for.
_MOST_TAIL_BYTES, _MOST_CARRIED_BYTES = 64 << 10, 2 << 20
# The files are stored again once their patches cost twice as much to read, and this much more.
# Each request counts as so many bytes.
_SPARE_COST, _REQUEST_COST = 64 << 20, 128 << 10
_PIECES_REPEATED_AT_ONCE = 4


class JobHead(msgspec.Struct, kw_only=True):
    """What a job's head holds besides its lease."""

    # These are copies of the job's record and status, for those who do not need its files.
    record: msgspec.Raw = msgspec.Raw(b"null")
    status: dict[str, Any] = {}
    # Each entry is a prefix of names, with its first and its last number. The newest patches
    # follow in `tail`.
    segments: list[tuple[str, int, int]] = []
    tail: bytes = b""
    cost: int = 0

    def segment_names(self, job: str) -> list[str]:
        numbered = ((run, n) for run, first, last in self.segments for n in range(first, last + 1))
        return [f"jobs/{job}/segments/{run}-{number}" for run, number in numbered]


def job_head_in(head: Head | None) -> JobHead:
    return (head and msgspec.json.decode(head.content, type=JobHead | None)) or JobHead()


def download(
    bucket: Bucket,
    job: str,
    head: JobHead,
    folder: Path,
    skip: int = 0,
    after_each: Callable[[], None] = lambda: None,
) -> None:
    """Make the job's files in a folder to which the first `skip` segments have been applied."""
    where = f"heads/{job}.json"
    try:
        for where, stored in bucket.get_each(head.segment_names(job)[skip:]):  # noqa: B007
            if stored is None:
                raise ValueError("it is missing")
            patches.apply(patches.decode(stored.body), folder)
            after_each()
        where = f"heads/{job}.json"
        patches.apply(patches.decode(head.tail), folder)
    except (ValueError, msgspec.DecodeError) as error:
        raise DamagedStateError(job, bucket.url + where, error) from error


class _Upload(NamedTuple):
    """The upload of a segment that holds the start of a head's tail."""

    number: int
    length: int
    done: Future[None]


class Replica:
    """Keeps one running job's folder on S3.

    `capture` runs on the job's event loop. `commit` blocks, and any thread may call it.
    """

    def __init__(self, bucket: Bucket, job: str, lease: Lease, folder: Path) -> None:
        self.job, self.folder, self._bucket, self._lease = job, folder, bucket, lease
        self._head = job_head_in(lease.head)
        download(bucket, job, self._head, folder, after_each=lease.renew_if_due)
        self.changes = Changes(folder)
        self.record, self.status = bytes(self._head.record), self._head.status
        # These count the changes that must be on S3 before the next write: those that have been
        # made, and those that are there.
        self.made = self.committed = 0
        self._captured: list[_Capture] = []
        self._capturing = threading.Lock()
        self._is_capture_unfinished = False
        # A run may claim one job twice, so its id alone would not make these names unique.
        self._prefix, self._next_segment = uuid.uuid4().hex, 0
        self._upload: _Upload | None = None
        # While the files are being stored again, these are how many segments, and how much cost,
        # that will make needless.
        self._needless: tuple[int, int] | None = None

    def require(self) -> None:
        """Make the next write wait for the folder as it is now. Any thread may call this."""
        with self._capturing:
            self.made += 1

    def capture(self, *, tidy: bool = False) -> None:
        """Take the folder as it is now. With `tidy`, also work on making old segments needless."""
        # The patches that a failed capture had found are gone, and later ones build on them.
        if self._is_capture_unfinished:
            raise DynaferryError(
                f"The job's files in {self.folder} could not be read, so its state on S3 stays at "
                "its last commit."
            )
        self._is_capture_unfinished = True
        changes, head, made = self.changes, self._head, self.made
        found = _frames(changes.find())
        ends_repeat = False
        if tidy and self._needless is None and head.cost > 2 * changes.size + _SPARE_COST:
            with self._lease.writing:
                self._needless = len(self._head.segment_names(self.job)), self._head.cost
            changes.begin_repeating()
        if tidy and changes.is_repeating:
            found += _frames(changes.repeat(_PIECES_REPEATED_AT_ONCE))
            ends_repeat = not changes.is_repeating
        with self._capturing:
            self._captured.append(
                _Capture(found, self.record, dict(self.status), made, ends_repeat)
            )
        self._is_capture_unfinished = False

    def commit(self, *, release: bool = False) -> None:
        """Put all that has been captured on S3."""
        # A run that has lost a job of many tables must not leave one table's job behind.
        self._lease.leases.keep_in_force()
        with self._lease.writing:
            with self._capturing:
                captured = list(self._captured)
            # A thread may come to commit after the job has been released.
            if self._lease.is_released or not (captured or release):
                return
            head = msgspec.structs.replace(self._head, segments=list(self._head.segments))
            if self._upload and self._upload.done.exception() is None:
                self._move_to_segment(head, self._upload)
            for capture in captured:
                head.record, head.status = msgspec.Raw(capture.record), capture.status
                for frame, size in capture.frames:
                    head.tail, head.cost = head.tail + frame, head.cost + size
                    if len(head.tail) > _MOST_CARRIED_BYTES:
                        self._move_to_segment(head, self._upload_tail(head))
            upload = self._upload_tail(head) if len(head.tail) > _MOST_TAIL_BYTES else None
            if upload and release:
                self._move_to_segment(head, upload)
            ends_repeat = any(capture.ends_repeat for capture in captured)
            dropped = self._drop_needless(head) if ends_repeat else []
            (self._lease.release if release else self._lease.write)(msgspec.json.encode(head))
            self._head, self._upload = head, upload
            self.committed = max([self.committed, *(capture.made for capture in captured)])
            with self._capturing:
                del self._captured[: len(captured)]
            if ends_repeat:
                self._needless = None
        # What stays is removed when the job ends.
        with suppress(DynaferryError):
            self._bucket.remove(dropped)

    def wait_for_upload(self) -> None:
        if self._upload:
            self._upload.done.exception()

    def _upload_tail(self, head: JobHead) -> _Upload:
        # No number is used twice, as a head that names it may have landed without a reply.
        number = self._next_segment
        self._next_segment += 1
        name = f"jobs/{self.job}/segments/{self._prefix}-{number}"
        done = in_background(partial(self._bucket.put, name, head.tail))
        return _Upload(number, len(head.tail), done)

    def _move_to_segment(self, head: JobHead, upload: _Upload) -> None:
        upload.done.result()
        number = upload.number
        self._lease.renew_if_due()
        first = number
        if head.segments and head.segments[-1][::2] == (self._prefix, number - 1):
            first = head.segments.pop()[1]
        head.segments.append((self._prefix, first, number))
        head.tail, head.cost = head.tail[upload.length :], head.cost + _REQUEST_COST

    def _drop_needless(self, head: JobHead) -> list[str]:
        assert self._needless is not None
        count, cost = self._needless
        dropped = head.segment_names(self.job)[:count]
        while count:
            prefix, first, last = head.segments.pop(0)
            if first + count <= last:
                head.segments.insert(0, (prefix, first + count, last))
            count -= min(count, last - first + 1)
        head.cost -= cost
        return dropped


class _Capture(msgspec.Struct):
    # Each frame comes with the size of its patches before compression.
    frames: list[tuple[bytes, int]]
    record: bytes
    status: dict[str, Any]
    made: int
    ends_repeat: bool


def _frames(found: Iterable[Patch]) -> list[tuple[bytes, int]]:
    return [(patches.encode(some), size) for some, size in _in_groups(found)]


def _in_groups(found: Iterable[Patch]) -> Iterator[tuple[list[Patch], int]]:
    group, size = list[Patch](), 0
    for patch in found:
        group.append(patch)
        size += len(patch.data)
        if size >= PIECE_BYTES:
            yield group, size
            group, size = [], 0
    if group:
        yield group, size
