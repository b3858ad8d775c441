"""All that uses PyIceberg's private names. Check it before the pinned minor version is raised."""

from functools import partial

from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import _read_deletes
from pyiceberg.manifest import DataFile, ManifestContent, ManifestWriterV2
from pyroaring import BitMap


class DeleteManifestWriter(ManifestWriterV2):
    """Writes a manifest of delete files."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def read_deletes(io: FileIO, file: DataFile) -> dict[str, BitMap]:
    """Return the positions that a delete file names, by the paths of their data files."""
    found = _read_deletes(io, file) if file.record_count else {}
    return {path: BitMap(positions.to_pylist()) for path, positions in found.items()}


def set_timeout(catalog: Catalog, seconds: float) -> None:
    """Limit the wait for a REST catalog's reply, which otherwise has no end."""
    if session := getattr(catalog, "_session", None):
        session.request = partial(session.request, timeout=seconds)
