"""Exports by Data Pipeline and EMR, in which the file `manifest` lists the data files."""

import posixpath
import re

import msgspec

from dynaferry.aws.storage.base import File, Store, read_whole
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.listing import some_paths

_SIGNATURE = re.compile(rb'"name"\s*:\s*"DynamoDB-export"')


class _Entry(msgspec.Struct):
    url: str


class _Manifest(msgspec.Struct):
    entries: list[_Entry]


def is_manifest(store: Store, file: File) -> bool:
    if posixpath.basename(file.path) != "manifest" or not file.size:
        return False
    with store.open(file) as stream:
        return bool(_SIGNATURE.search(stream.read(256)))


def listed_files(store: Store, manifest: File, known: list[File]) -> list[File]:
    """Find the files that a manifest lists.

    They must be beside it, as the export may have moved.
    """
    try:
        entries = msgspec.json.decode(read_whole(store, manifest), type=_Manifest).entries
    except msgspec.DecodeError as error:
        raise DynaferryError(
            f"{manifest.path} is damaged ({error}), so the export's files are not known. Fetch it "
            "again."
        ) from None
    folder, by_path = posixpath.dirname(manifest.path), {file.path: file for file in known}
    paths = [posixpath.join(folder, posixpath.basename(entry.url)) for entry in entries]
    files = {path: by_path.get(path) or store.find(path) for path in paths}
    if missing := [path for path, file in files.items() if file is None]:
        raise DynaferryError(
            f"{manifest.path} lists files that are missing: {some_paths(missing)}. Fetch the "
            "whole export again."
        )
    if not files:
        raise DynaferryError(f"{manifest.path} lists no files, so the export holds no items.")
    return list(filter(None, files.values()))
