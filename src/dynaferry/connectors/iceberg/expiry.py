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
# Every commit and every query reads the list of all snapshots. This is five days at one a minute.
_MOST_SNAPSHOTS = 7200


def due_to_expire(metadata: TableMetadata) -> list[int]:
    """Return the oldest snapshots that are too old, apart from those of tags and branches."""
    properties, now = metadata.properties, time.time() * 1000
    age = property_as_int(properties, MAX_AGE, _FIVE_DAYS_MS) or 0
    fewest = property_as_int(properties, "history.expire.min-snapshots-to-keep", 1) or 1
    named = _kept_by_refs(metadata, now)
    oldest_first = sorted(metadata.snapshots, key=lambda one: one.timestamp_ms)
    if MAX_AGE not in properties and len(oldest_first) > _MOST_SNAPSHOTS:
        age = min(age, int(now) + 1 - oldest_first[-_MOST_SNAPSHOTS].timestamp_ms)
    old = [
        one
        for one in oldest_first[:-fewest]
        if now - one.timestamp_ms > age and one.snapshot_id not in named
    ]
    is_due = old and now - old[0].timestamp_ms > age * _OVERDUE
    if not (is_due and property_as_bool(properties, "gc.enabled", True)):
        return []
    return [snapshot.snapshot_id for snapshot in old[:_MOST_AT_ONCE]]


def _kept_by_refs(metadata: TableMetadata, now: float) -> set[int]:
    """Return the snapshot of each tag and branch, and the history that a branch asks to keep."""
    kept, snapshots = set(), {one.snapshot_id: one for one in metadata.snapshots}
    for ref in metadata.refs.values():
        fewest, since = ref.min_snapshots_to_keep or 1, now - (ref.max_snapshot_age_ms or 0)
        at = snapshots.get(ref.snapshot_id)
        while at and (fewest > 0 or at.timestamp_ms > since):
            kept.add(at.snapshot_id)
            at, fewest = snapshots.get(at.parent_snapshot_id or 0), fewest - 1
    return kept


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
    # A snapshot's files are new, or its parent's, or those of a snapshot that it was picked from.
    # So a later one whose parent is kept need not be read, and nearly all are such.
    newest = max(one.sequence_number or 0 for one in expired)
    sharing = [
        one
        for one in kept.values()
        if (one.sequence_number or 0) <= newest
        or one.parent_snapshot_id not in kept
        or (one.summary and one.summary["source-snapshot-id"])
    ]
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

    return files_of(expired) - files_of(sharing)
