"""The log of one table's continuous backup, whose segments lie loose or in packs."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File, Store, for_each, read_whole
from dynaferry.formats.backup_log.packs import Pack, segment_name
from dynaferry.formats.backup_log.records import Header
from dynaferry.formats.backup_log.segments import DamagedLogError, Segment

_SEGMENT = re.compile(r".*/log/([0-9]{12})\.jsonl\.gz")
_PACK = re.compile(r".*/packs/([0-9]{12})-([0-9]{12})-([0-9]+)\.zip")
# This many loose segments are fetched from S3 together.
_AT_ONCE = 8


class PackFile(NamedTuple):
    """A pack, as its name describes it. It has no change that is dated after `newest`."""

    first: int
    last: int
    newest: int
    file: File


class Log:
    """Reads a log while its writer may be adding to it and packing it. Every method blocks."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store, self.folder = store, folder
        self.loose: dict[int, File] = {}
        self.packs: list[PackFile] = []

    def list_files(self) -> None:
        # A segment is removed only once its pack exists, so this order misses none.
        loose = self._listed("log", _SEGMENT)
        self.loose = {int(found[1]): file for found, file in loose}
        packs = self._listed("packs", _PACK)
        self.packs = [PackFile(int(m[1]), int(m[2]), int(m[3]), file) for m, file in packs]

    def segment_path(self, number: int) -> str:
        return f"{self.folder}/log/{segment_name(number)}"

    def pack_path(self, first: int, last: int, newest: int) -> str:
        return f"{self.folder}/packs/{first:012}-{last:012}-{newest}.zip"

    @property
    def last(self) -> int:
        """The highest number of any segment, or 0 if there is none."""
        return max([0, *self.loose, *(pack.last for pack in self.packs)])

    def runs(self) -> list[range]:
        """List the runs of consecutive numbers that the listed files have."""
        runs: list[range] = []
        pieces = [(n, n) for n in self.loose] + [(pack.first, pack.last) for pack in self.packs]
        for first, last in sorted(pieces):
            if runs and first <= runs[-1].stop:
                runs[-1] = range(runs[-1].start, max(runs[-1].stop, last + 1))
            else:
                runs.append(range(first, last + 1))
        return runs

    def has_grown(self, last: int) -> bool:
        """Return whether a segment follows this one, at less cost than a listing."""
        find = self.store.find
        return bool(find(self.segment_path(last + 1))) or not find(self.segment_path(last))

    def header(self, number: int) -> Header:
        return next(self.segments(number, number)).header

    def missing(self, number: int) -> DamagedLogError:
        return DamagedLogError(
            number, f"{self.segment_path(number)} is missing, and no pack has that segment"
        )

    def segments(
        self,
        first: int,
        last: int,
        *,
        after: int | None = None,
        partitions: Collection[str] | None = None,
    ) -> Iterator[Segment]:
        """Yield the segments from one number to another, or raise for the first that is missing.

        Packs are left out if they have no change dated `after` a time, or none in `partitions`.
        """
        number, listed_for = first, None

        def is_wanted(file: PackFile, pack: Pack) -> bool:
            if after is not None and file.newest <= after:
                return False
            return partitions is None or pack.may_have(partitions, number)

        while number <= last:
            before = number
            with suppress(_GoneError):
                for reached, segment in self._from(number, last, is_wanted):
                    if segment:
                        yield segment
                    number = reached + 1
            if number == before:
                # The writer may have packed the segment since the files were listed.
                if listed_for == number:
                    raise self.missing(number)
                listed_for = number
                self.list_files()

    def _from(
        self, first: int, last: int, is_wanted: Callable[[PackFile, Pack], bool]
    ) -> Iterator[tuple[int, Segment | None]]:
        """Read on from one pack, or from a few loose files. A pack that is not wanted gives `None`.

        A pack comes first, because a writer that has lost the log may have reused a packed number.
        """
        try:
            if packed := next((p for p in self.packs if p.first <= first <= p.last), None):
                with self.store.open(packed.file) as stream:
                    pack = Pack(stream, packed.file.path)
                    if not is_wanted(packed, pack):
                        yield packed.last, None
                        return
                    for number in range(first, min(last, packed.last) + 1):
                        yield number, pack.segment(number)
                return
            limits = [last + 1, first + (_AT_ONCE if self.store.remote else 1)]
            limits += [pack.first for pack in self.packs if pack.first > first]
            limits += [n for n in range(first, min(limits)) if n not in self.loose]
            files = [self.loose[number] for number in range(first, min(limits))]
            contents = for_each(self.store, lambda file: read_whole(self.store, file), files)
            for number, (file, content) in enumerate(zip(files, contents, strict=True), first):
                yield number, Segment(content, number, file.path)
        except FileNotFoundError:
            raise _GoneError from None
        except AwsError as error:
            raise (
                _GoneError if error.code in ("NoSuchKey", "PreconditionFailed") else error
            ) from None

    def _listed(self, name: str, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], File]]:
        files = sorted(self.store.under(f"{self.folder}/{name}"), key=lambda file: file.path)
        return [(found, file) for file in files if (found := pattern.fullmatch(file.path))]


class _GoneError(Exception):
    """A file was removed or replaced after it was listed."""
