"""The folders of exports and backups, and what their manifests say."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase

import msgspec

from dynaferry.aws.storage.base import File, Store, for_each, read_whole
from dynaferry.base.errors import DynaferryError
from dynaferry.formats import manifests
from dynaferry.formats.manifests import DataFile, Details, Summary

IN_EXPORT = re.compile(rf"(.*{manifests.ROOT}/[0-9]{{14}}-[0-9a-f]{{8}})/")

Find = Callable[[str], File | None]


class DamagedError(DynaferryError):
    """An export's manifests cannot be read, or do not agree with its files."""

    # This is the ARN of the export's table, if it could still be read.
    arn = ""


def is_table_of(arn: str, table: str) -> bool:
    """Return whether the ARN matches `table`, which is a name or an ARN and may hold a `*`."""
    ours = arn if table.startswith("arn:") else arn.rpartition("/")[2]
    return bool(ours) and fnmatchcase(ours, table)


@dataclass
class Export:
    """One export or backup: its folder, and what its manifests say."""

    folder: str
    summary: Summary
    entries: list[DataFile] = field(default_factory=list)
    details: Details = field(default_factory=Details)

    def __str__(self) -> str:
        return self.folder

    @property
    def arn(self) -> str:
        """The ARN of the export's table. It is empty for a backup of files."""
        return self.summary.table_arn or self.details.table_arn or ""

    @property
    def table(self) -> str:
        return self.arn.rpartition("/")[2]

    def is_of(self, table: str) -> bool:
        return is_table_of(self.arn, table)


class ExportFolders:
    """The exports and backups among the files that were listed under a path."""

    def __init__(self, store: Store, files: list[File]) -> None:
        self._store = store
        self.files = {store.absolute(file.path): file for file in files}
        # The listing saves a request for each manifest.
        self.find: Find = self.files.get if store.remote else store.find
        self.finished = sorted(self._holding(manifests.SUMMARY))
        # `--keep` has begun to remove these.
        self.removed = self._holding(manifests.REMOVED) - {*self.finished}
        begun = self._holding(manifests.STARTED, manifests.FILES)
        begun |= {found[1] for found in map(IN_EXPORT.match, self.files) if found}
        self.unfinished = sorted(begun - {*self.finished} - self.removed)

    def read(self, notes: list[str]) -> tuple[list[Export], dict[str, DamagedError]]:
        """Return the finished exports, without their data files, and the damaged ones by folder."""

        def attempt(folder: str) -> Export | DamagedError:
            try:
                return read_summary(self._store, folder, notes, self.find)
            except DamagedError as error:
                with suppress(DamagedError):
                    error.arn = _read_details(self._store, folder, self.find).table_arn or ""
                return error

        results = dict(
            zip(self.finished, for_each(self._store, attempt, self.finished), strict=True)
        )
        return (
            [one for one in results.values() if isinstance(one, Export)],
            {folder: one for folder, one in results.items() if isinstance(one, DamagedError)},
        )

    def damage(self, export: Export) -> str | None:
        """Return what the export lacks, judged by its manifests and the listing alone."""
        try:
            read_manifest(self._store, export, [], self.find)
            _locate(export, self.find)
        except DamagedError as error:
            return str(error)
        return None

    def _holding(self, *names: str) -> set[str]:
        return {posixpath.dirname(path) for path in self.files if posixpath.basename(path) in names}


def moment(time: datetime | None) -> str:
    return (
        time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if time
        else "an unknown time"
    )


def _manifest(store: Store, folder: str, name: str, notes: list[str], find: Find) -> bytes:
    if not (file := find(f"{folder}/{name}")):
        raise DamagedError(
            f"{folder}/{name} is missing, so the export is not whole. Fetch or make it again."
        )
    content = read_whole(store, file)
    recorded = find(f"{folder}/{name.replace('.json', '.md5')}")
    if recorded and read_whole(store, recorded).strip().decode(
        errors="replace"
    ) != manifests.checksum(manifests.new_md5(content).digest()):
        notes.append(f"{file.path} was edited after the export. Its data files are still checked.")
    return content.removeprefix(b"\xef\xbb\xbf")


def read_summary(store: Store, folder: str, notes: list[str], find: Find | None = None) -> Export:
    """Read an export's summary and its details, but not yet its list of data files."""
    find = find or store.find
    content = _manifest(store, folder, manifests.SUMMARY, notes, find)
    with _naming_damage(f"{folder}/{manifests.SUMMARY}"):
        summary = msgspec.json.decode(content, type=Summary)
    return Export(folder, summary, details=_read_details(store, folder, find))


def _read_details(store: Store, folder: str, find: Find) -> Details:
    file = find(f"{folder}/{manifests.DEFINITION}")
    with _naming_damage(f"{folder}/{manifests.DEFINITION}"):
        return manifests.decode_details(read_whole(store, file), file.path) if file else Details()


@contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise DamagedError(
            f"{path} is damaged: {error}. Fetch it again, or move its folder away."
        ) from None


def read_manifest(store: Store, export: Export, notes: list[str], find: Find | None = None) -> None:
    try:
        content = _manifest(store, export.folder, manifests.FILES, notes, find or store.find)
        export.entries = msgspec.json.Decoder(DataFile).decode_lines(content)
    except msgspec.DecodeError as error:
        raise DamagedError(f"A manifest in {export} is damaged: {error}. Fetch it again.") from None
    if (listed := sum(entry.item_count for entry in export.entries)) != export.summary.item_count:
        raise DamagedError(
            f"{export}/{manifests.FILES} lists {listed:,} items, and the summary says "
            f"{export.summary.item_count:,}. Fetch the export again."
        )


def locate_data(store: Store, export: Export) -> list[File]:
    present = {
        f"{folder}/{posixpath.basename(file.path)}": file
        for folder in _data_folders(export)
        for file in store.under(folder)
    }
    return _locate(export, present.get)


def _data_folders(export: Export) -> list[str]:
    shared = [f"{posixpath.dirname(export.folder)}/data"] if export.summary.incremental else []
    return [f"{export}/data", *shared]


def _locate(export: Export, find: Find) -> list[File]:
    """Find an export's data files by their names.

    A manifest's keys start at the original bucket's root, so only their last part is trusted.
    """
    files = []
    for entry in export.entries:
        name = posixpath.basename(entry.data_file_s3_key)
        paths = [f"{folder}/{name}" for folder in _data_folders(export)]
        file = next(filter(None, map(find, paths)), None)
        if file is None:
            raise DamagedError(f"{paths[-1]} is in the manifest but is missing. Fetch it again.")
        files.append(file)
    return files
