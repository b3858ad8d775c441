"""An undo log on S3, where an object cannot be appended to.

The object at the log's URL starts as the header. Each group of lines is a part, which is named
`URL.parts/LOG_ID/OFFSET` after its place in the log. A part is created only if its name is free,
so two runs can never both continue a log. When the job ends, the parts are joined into the object.
"""

import io
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import BinaryIO

import msgspec

from dynaferry.aws.session import Session
from dynaferry.aws.storage.base import File
from dynaferry.aws.storage.s3 import S3Store
from dynaferry.aws.storage.s3_client import S3Client, split_url
from dynaferry.aws.storage.s3_upload import write_if_unchanged
from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_file
from dynaferry.formats.undo_log import (
    Entry,
    Header,
    LogFile,
    changed_meanwhile,
    line_of,
    read_entries,
    read_header,
)
from dynaferry.state.portable.bucket import Bucket

PART_VERSION = 1


class _PartHeader(msgspec.Struct):
    """A part's first line, which is not a line of the log."""

    dynaferry_undo_part: int
    # This tells a run's own part from an equal one of another run, after a lost reply.
    run: str = ""


class S3LogFile(LogFile):
    """The `LogFile` for an `s3://` URL. It reads and continues the log as `find` last saw it."""

    def __init__(self, url: str, session: Session) -> None:
        self.name = url
        self._store, self._client = S3Store(session), S3Client(session)
        # A part need not wait for the job's state to be committed, as the table's writes do that.
        self._bucket = Bucket(f"{url}.parts", session)
        self._guard = write_guard.get()
        self._part_header = line_of(_PartHeader(PART_VERSION, uuid.uuid4().hex))
        self._object: File | None = None
        self._id = ""
        self._parts: list[str] = []
        self._unsent: deque[bytes] = deque()
        # An upload goes on in its thread after the task that waited for it has been cancelled.
        self._sending = threading.Lock()

    def find(self) -> File | None:
        found = self._object = self._store.find(self.name)
        if found is None:
            return None
        with self._store.open(found) as stream:
            self._id = read_header(stream, self.name).id
        # A run that was killed while it removed the parts leaves some that the object has too.
        self._parts = [name for name in self._all_parts() if name >= self._part_at(found.size or 0)]
        return File(self.name, found.size, "".join([found.version, *self._parts[-1:]]))

    def fingerprint(self, found: File) -> list[object]:
        return [found.size, *self._parts[-1:]]

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Blocks(self._blocks()))

    def written_at(self) -> float:
        url = self._bucket.url + self._parts[-1] if self._parts else self.name
        head = self._client.call("head_object", "GetObject", url, Key=split_url(url)[1])
        return float(head["LastModified"].timestamp())

    def create(self, header: Header) -> None:
        if self._object:
            self._end_earlier_log()
        self._replace_object(io.BytesIO(line_of(header)))
        if not self.find() or self._id != header.id:
            raise changed_meanwhile(self.name)

    def open_to_append(self) -> int:
        self._copy = scratch_file()
        try:
            self._copy.writelines(self._blocks())
        except BaseException:
            self._copy.close()
            raise
        return self._copy.tell()

    def append(self, lines: bytes) -> None:
        if lines:
            self._unsent.append(lines)

    def sync(self) -> None:
        with self._sending:
            while self._unsent:
                # A run that has lost its job must not take the name of its successor's next part.
                if self._guard:
                    self._guard.before_effect()
                self._add_part(self._copy.tell(), self._unsent[0])
                self._copy.write(self._unsent.popleft())

    def finish(self, length: int) -> None:
        self.sync()
        self._replace_object(self._copy)
        # The log is whole by now, and parts that stay beside it are ignored.
        with suppress(DynaferryError):
            self._bucket.remove(self._all_parts())

    def close(self) -> None:
        with closing(self._copy):
            self.sync()

    def _end_earlier_log(self) -> None:
        """Keep the job of a log without changes from adding any, as it may be running elsewhere."""
        with self.open() as stream:
            has_ended = any(read_entries(stream, self.name))
        if not has_ended:
            end = sum(map(len, self._blocks()))
            self._add_part(end, line_of(Entry(end, fate="finished")))

    def _replace_object(self, content: BinaryIO) -> None:
        version = self._object.version if self._object else None
        if not write_if_unchanged(self._client, self.name, content, version):
            raise changed_meanwhile(self.name)

    def _add_part(self, offset: int, lines: bytes) -> None:
        name, body = self._part_at(offset), self._part_header + lines
        if self._bucket.replace(name, body, None) is None:
            stored = self._bucket.get(name)
            if stored is None or stored.body != body:
                raise DynaferryError(
                    f"Another run has written to the undo log {self.name}. Make sure that only one "
                    "job is given that log."
                )

    def _part_at(self, offset: int) -> str:
        return f"{self._id}/{offset:016}"

    def _all_parts(self) -> list[str]:
        return sorted(listed.name for listed in self._bucket.starting_with(f"{self._id}/"))

    def _blocks(self) -> Iterator[bytes]:
        assert self._object is not None
        with self._store.open(self._object) as stream:
            yield from iter(lambda: stream.read(1 << 20), b"")
        offset = self._object.size or 0
        for name, stored in self._bucket.get_each(self._parts):
            if stored is None or name != self._part_at(offset):
                raise DynaferryError(
                    f"The undo log {self.name} has a gap, so it cannot be trusted: "
                    f"{self._bucket.url}{self._part_at(offset)} is missing. Put that object back."
                )
            lines = _lines_of_part(stored.body, self._bucket.url + name)
            offset += len(lines)
            yield lines


def _lines_of_part(body: bytes, url: str) -> bytes:
    first, _, lines = body.partition(b"\n")
    with suppress(msgspec.DecodeError):
        if msgspec.json.decode(first, type=_PartHeader).dynaferry_undo_part > PART_VERSION:
            raise DynaferryError(f"{url} was written by a newer dynaferry. Upgrade to read it.")
        if lines.endswith(b"\n"):
            return lines
    raise DynaferryError(f"{url} has been edited or damaged. Put back an unchanged copy.")


class _Blocks(io.RawIOBase):
    """Reads a series of blocks as one stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
