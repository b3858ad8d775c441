"""Which of the files under a folder or a glob hold data."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from dynaferry.aws.definitions import Definition
from dynaferry.aws.storage.base import File, Store, read_whole
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.files.emr_exports import is_manifest, listed_files
from dynaferry.connectors.files.hive import partition_of
from dynaferry.connectors.files.lake_tables import refuse_lake_tables
from dynaferry.connectors.files.listing import Listing, some_paths
from dynaferry.connectors.files.parquet_runs import STAGED, part_of_a_run, refuse_unfinished_run
from dynaferry.formats.manifests import ROOT
from dynaferry.formats.registry import format_by_name
from dynaferry.model.keys import KeySchema

# This matches the marker files that Hadoop, Spark, Athena, macOS and Excel leave beside data.
_MARKER = re.compile(
    r"_(SUCCESS|temporary|metadata|common_metadata|spark_metadata|_MACOSX|started)"
    rf"|{STAGED}|_(started|committed)_(vacuum)?[0-9]+|.*_\$folder\$|.*\.metadata"
    r"|\..*\.crc|\.DS_Store|\._.*|~\$.*"
)
_HIDDEN_OR_REJECTS = re.compile(r"\..*|.*\.rejects\.jsonl")
_EXPORT_DATA = re.compile(rf"(.*/)?{ROOT}/([^/]+/)?data/[^/]+")


@dataclass(frozen=True)
class Selection:
    """The files to read, and the definition of their table if the folder has one."""

    files: list[File]
    definition: Definition | None = None
    ignored: int = 0
    # This many of the ignored files are markers, which hold no records.
    markers: int = 0
    # These files were ignored because no data format has their ending.
    unknown: list[str] = field(default_factory=list)
    # These are the values of each file's Hive folders.
    partitions: dict[File, dict[str, str]] = field(default_factory=dict)
    # The files are not known to be all of the Parquet run, backup or export that they belong to.
    partial: bool = False


def select_files(
    store: Store, listing: Listing, table: str | None, reporter: Reporter
) -> Selection:
    selection = _data_files(store, listing, table, reporter)
    paths = [file.path for file in selection.files]
    lacking = part_of_a_run(store, listing, paths) or _without_manifest(listing, paths)
    if lacking:
        reporter.note(f"{lacking} It counts as only part of a table.")
    return replace(selection, partial=bool(lacking))


def _without_manifest(listing: Listing, paths: list[str]) -> str | None:
    if not any(map(_EXPORT_DATA.fullmatch, paths)):
        return None
    return (
        f"{listing.path} names data files of a backup or an export, but not the folder whose "
        "manifest shows that they are whole."
    )


def _data_files(store: Store, listing: Listing, table: str | None, reporter: Reporter) -> Selection:
    if listing.kind == "file":
        if len(listing.files) == 1 and is_manifest(store, listing.files[0]):
            return Selection(listed_files(store, listing.files[0], []))
        return Selection(listing.files)
    refuse_lake_tables(store, listing)
    refuse_unfinished_run(listing)
    is_folder = listing.kind == "folder"
    given = PurePosixPath(listing.path).parts

    def is_named(pattern: re.Pattern[str], file: File) -> bool:
        path = PurePosixPath(file.path)
        if is_folder:
            inside = list(path.parts[len(given) :])
        else:
            # A folder that the glob spells out is read, whatever its name.
            inside = [*(part for part in path.parent.parts if part not in given), path.name]
        return any(map(pattern.fullmatch, inside))

    unmarked = [file for file in listing.files if not is_named(_MARKER, file)]
    markers = len(listing.files) - len(unmarked)
    files = [file for file in unmarked if not is_named(_HIDDEN_OR_REJECTS, file)]
    if hidden := {file.path for file in set(unmarked) - set(files)}:
        reporter.note(f"Ignored hidden files and rejects files: {some_paths(hidden)}.")
    if is_folder and (dump := _dynamodump(store, listing.path, files, table)):
        # The dump's schema is read too, so it does not count as ignored.
        return replace(dump, ignored=len(listing.files) - len(dump.files) - 1, markers=markers)
    if manifests := [file for file in files if is_manifest(store, file)]:
        export = _emr_export(store, listing.path, manifests, files, reporter)
        unread = set(listing.files) - {*export, *manifests}
        return Selection(export, ignored=len(unread), markers=markers)
    known = [file for file in files if format_by_name(file.path)]
    others = [file.path for file in files if not format_by_name(file.path)]
    others = others if is_folder and known else []
    if others:
        reporter.note(f"Ignored files with no data format's ending: {some_paths(others)}.")
        files = known
    if not files:
        raise DynaferryError(f"{listing.path} holds no data files. Check the path.")
    return Selection(
        files,
        ignored=len(listing.files) - len(files),
        markers=markers,
        unknown=others,
        partitions={file: values for file in files if (values := partition_of(file, listing))},
    )


def _emr_export(
    store: Store, path: str, manifests: list[File], files: list[File], reporter: Reporter
) -> list[File]:
    folder = manifests[0].path.removesuffix("manifest")
    # Read together, an older export would bring deleted items back.
    if len(manifests) > 1 or not all(file.path.startswith(folder) for file in files):
        raise DynaferryError(
            f"{path} holds more than one Data Pipeline or EMR export, or other files beside one. "
            f"Name the manifest of the one to read: {some_paths([one.path for one in manifests])}."
        )
    listed = listed_files(store, manifests[0], files)
    if others := [file.path for file in set(files) - {*listed, *manifests}]:
        reporter.note(f"Ignored files that the manifest does not list: {some_paths(others)}.")
    return listed


def _dynamodump(store: Store, path: str, files: list[File], table: str | None) -> Selection | None:
    """Select a table's files in a dynamodump, which has TABLE/schema.json beside TABLE/data/."""
    schemas = {
        PurePosixPath(file.path).parent: file
        for file in files
        if file.path.rpartition("/")[2] == "schema.json"
    }
    data = {
        folder: [file for file in files if PurePosixPath(file.path).parent == folder / "data"]
        for folder in schemas
    }
    dumps = [folder for folder in schemas if data[folder] and table in (None, folder.name)]
    if len(dumps) > 1 or (not dumps and any(data.values())):
        names = ", ".join(folder.name for folder in schemas)
        raise DynaferryError(f"{path} holds dumps of the tables {names}. Choose one with --table.")
    if not dumps:
        return None
    schema = schemas[dumps[0]]
    try:
        description = json.loads(read_whole(store, schema))["Table"]
        KeySchema.of(description)
    except (ValueError, KeyError, TypeError) as error:
        raise DynaferryError(
            f"{schema.path} is not a table description ({error!r}). Fix it."
        ) from None
    return Selection(data[dumps[0]], Definition(description))
