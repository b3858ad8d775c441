"""The files of one snapshot, and which rows of each are deleted."""

from dataclasses import dataclass, field
from functools import cached_property

from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestFile,
    read_manifest_list,
)
from pyiceberg.table.snapshots import Snapshot
from pyroaring import BitMap

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.iceberg.internals import read_deletes

Manifests = dict[ManifestFile, list[ManifestEntry]]


@dataclass
class Contents:
    """The live entries of a snapshot's manifests, with what its delete files say."""

    manifests: Manifests = field(default_factory=dict)
    # For each delete file, this has the positions that it names in each data file.
    deletes: dict[str, dict[str, BitMap]] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[DataFile]:
        return [entry.data_file for entries in self.manifests.values() for entry in entries]

    @cached_property
    def data(self) -> dict[str, DataFile]:
        return {one.file_path: one for one in self.files if one.content == DataFileContent.DATA}

    @cached_property
    def deleted(self) -> dict[str, BitMap]:
        """The positions of the deleted rows of each data file."""
        deleted = {path: BitMap() for path in self.data}
        for named in self.deletes.values():
            for path in named.keys() & deleted.keys():
                deleted[path] |= named[path]
        return deleted

    @property
    def rows(self) -> int:
        return sum(file.record_count - len(self.deleted[path]) for path, file in self.data.items())


def read_manifests(io: FileIO, snapshot: Snapshot | None, known: Manifests) -> Manifests:
    """Return each manifest's live entries. Files never change, so what is `known` is not read."""
    listed = read_manifest_list(io.new_input(snapshot.manifest_list)) if snapshot else ()
    return {one: known[one] if one in known else one.fetch_manifest_entry(io) for one in listed}


def read_contents(io: FileIO, snapshot: Snapshot | None, known: Contents, table: str) -> Contents:
    contents = Contents(read_manifests(io, snapshot, known.manifests))
    for file in contents.files:
        path = file.file_path
        if file.content == DataFileContent.EQUALITY_DELETES:
            raise DynaferryError(
                f"{table} has equality deletes, such as Flink writes, which dynaferry cannot "
                "apply. Compact the table first, as with Athena's OPTIMIZE or Spark's "
                "rewrite_data_files."
            )
        if file.content == DataFileContent.POSITION_DELETES:
            contents.deletes[path] = known.deletes.get(path) or read_deletes(io, file)
        elif file.file_format != FileFormat.PARQUET:
            raise DynaferryError(
                f"{table} has the {file.file_format.name} file {path}, and dynaferry reads only "
                "Parquet. Set the table's write.format.default to parquet, and rewrite its files."
            )
    return contents
