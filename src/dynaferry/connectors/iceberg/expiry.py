"""Expiring old snapshots, and finding the files that no remaining snapshot names."""

import time

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.utils.properties import property_as_bool, property_as_int

from dynaferry.connectors.iceberg.contents import Manifests, read_manifests

MAX_AGE = "history.expire.max-snapshot-age-ms"
REMOVES_METADATA = "write.metadata.delete-after-commit.enabled"
_FIVE_DAYS_MS = 5 * 24 * 3600 * 1000
# Expiry waits until the oldest snapshot is this much overdue, and so takes many at once.
_OVERDUE = 1.01
_MOST_AT_ONCE = 200


def due_to_expire(metadata: TableMetadata) -> list[int]:
    """Return the oldest snapshots that are too old, apart from those of tags and branches."""
    properties, now = metadata.properties, time.time() * 1000
    age = property_as_int(properties, MAX_AGE, _FIVE_DAYS_MS) or 0
    fewest = property_as_int(properties, "history.expire.min-snapshots-to-keep", 1) or 1
    named = {ref.snapshot_id for ref in metadata.refs.values()}
    oldest_first = sorted(metadata.snapshots, key=lambda one: one.timestamp_ms)[:-fewest]
    old = [s for s in oldest_first if now - s.timestamp_ms > age and s.snapshot_id not in named]
    is_due = old and now - old[0].timestamp_ms > age * _OVERDUE
    if not (is_due and property_as_bool(properties, "gc.enabled", True)):
        return []
    return [snapshot.snapshot_id for snapshot in old[:_MOST_AT_ONCE]]


def files_to_remove(io: FileIO, before: TableMetadata, after: TableMetadata) -> list[str]:
    """List the files in the table's folder that a commit has left with nothing to name them."""
    paths = _named_only_by_expired(io, before, after)
    if property_as_bool(after.properties, REMOVES_METADATA, False):
        logged = {entry.metadata_file for entry in after.metadata_log}
        paths |= {entry.metadata_file for entry in before.metadata_log} - logged
    return sorted(path for path in paths if path.startswith(after.location.rstrip("/") + "/"))


def _named_only_by_expired(io: FileIO, before: TableMetadata, after: TableMetadata) -> set[str]:
    kept = {snapshot.snapshot_id: snapshot for snapshot in after.snapshots}
    expired = [one for one in before.snapshots if one.snapshot_id not in kept]
    if not expired:
        return set()
    # A file stays from the snapshot that adds it to the one that removes it. So if an expired
    # snapshot shares it with any other, it shares it with one that lacks its parent, or with a tag.
    named = {ref.snapshot_id for ref in after.refs.values()}
    edges = [s for id, s in kept.items() if s.parent_snapshot_id not in kept or id in named]
    known: Manifests = {}

    def files_of(snapshots: list[Snapshot]) -> set[str]:
        manifests: Manifests = {}
        for snapshot in snapshots:
            manifests |= read_manifests(io, snapshot, known)
            known.update(manifests)
        paths = {entry.data_file.file_path for entries in manifests.values() for entry in entries}
        return paths.union(
            (manifest.manifest_path for manifest in manifests), (s.manifest_list for s in snapshots)
        )

    # A snapshot that was rolled back or staged has the files of its parent, which may be kept.
    parents = [kept[s.parent_snapshot_id] for s in expired if s.parent_snapshot_id in kept]
    # Another engine may have picked a staged snapshot's files, so only the main line's are removed.
    line, parent_of = set(), {s.snapshot_id: s.parent_snapshot_id for s in before.snapshots}
    at = before.current_snapshot_id
    while at in parent_of:
        line.add(at)
        at = parent_of[at]
    on_line = [one for one in expired if one.snapshot_id in line]
    return files_of(on_line) - files_of([*edges, *parents]) | {s.manifest_list for s in expired}
