"""Writing the manifests and the manifest list of a new snapshot."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestEntry,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from dynaferry.connectors.iceberg.edits import Edit
from dynaferry.connectors.iceberg.internals import DeleteManifestWriter

# A manifest with fewer entries than the first is merged into the commit's own.
_FEWEST_ENTRIES, _MOST_ENTRIES = 50, 500


def write_snapshot(edit: Edit, specs: dict[int, PartitionSpec], notes: dict[str, str]) -> Snapshot:
    """Write the snapshot's manifests and their list. `notes` go in its summary."""
    id, metadata = secrets.randbits(62) + 1, edit.table.metadata
    parent, sequence = metadata.current_snapshot_id, metadata.next_sequence_number()
    manifests = _write_manifests(edit, specs, id)
    output = edit.new_files.output("metadata", "-list.avro")
    with write_manifest_list(2, output, id, parent, sequence, "deflate") as writer:
        writer.add_manifests(manifests)
    removed = [file for file in edit.contents.files if file.file_path in edit.removed]
    staying = [file for file in edit.contents.files if file.file_path not in edit.removed]
    counts = _counts("added", edit.added) | _counts("removed", removed)
    counts = {name: count for name, count in counts.items() if count}
    counts |= _counts("total", [*staying, *edit.added]) | {"total-equality-deletes": 0}
    operation = Operation.OVERWRITE if edit.removed or edit.new_deletes else Operation.APPEND
    # Readers order snapshots by time, and this machine's clock may be behind the last writer's.
    now = max(int(time.time() * 1000), metadata.last_updated_ms + 1)
    return Snapshot.model_validate(
        {
            "snapshot-id": id,
            "parent-snapshot-id": parent,
            "sequence-number": sequence,
            "timestamp-ms": now,
            "manifest-list": output.location,
            "summary": Summary(operation, **{n: str(v) for n, v in counts.items()}, **notes),
            "schema-id": edit.schema.schema_id,
        }
    )


def commit_request(
    edit: Edit, snapshot: Snapshot, properties: dict[str, str], expired: list[int]
) -> CommitTableRequest:
    """Ask to add the snapshot, provided that the table is still as the edit found it."""
    table, metadata = edit.table, edit.table.metadata
    updates: list[dict[str, Any]] = []
    if edit.schema.schema_id != metadata.current_schema_id:
        updates.append({"action": "add-schema", "schema": edit.schema})
        updates.append({"action": "set-current-schema", "schema-id": -1})
    if edit.spec and edit.spec.spec_id not in table.specs():
        updates.append({"action": "add-spec", "spec": edit.spec})
        updates.append({"action": "set-default-spec", "spec-id": -1})
    # The branch keeps any retention that has been set for it.
    main = metadata.refs["main"].model_dump() if "main" in metadata.refs else {"type": "branch"}
    main |= {"ref-name": "main", "snapshot-id": snapshot.snapshot_id}
    updates.append({"action": "add-snapshot", "snapshot": snapshot})
    updates.append({"action": "set-snapshot-ref", **main})
    updates.append({"action": "set-properties", "updates": properties})
    if expired:
        updates.append({"action": "remove-snapshots", "snapshot-ids": expired})
    unchanged: dict[str, dict[str, Any]] = {
        "table-uuid": {"uuid": metadata.table_uuid},
        "ref-snapshot-id": {"ref": "main", "snapshot-id": metadata.current_snapshot_id},
        "current-schema-id": {"current-schema-id": metadata.current_schema_id},
        "last-assigned-field-id": {"last-assigned-field-id": metadata.last_column_id},
    }
    return CommitTableRequest.model_validate(
        {
            "identifier": {"namespace": table.name()[:-1], "name": table.name()[-1]},
            "requirements": [{"type": f"assert-{name}", **v} for name, v in unchanged.items()],
            "updates": updates,
        }
    )


def _write_manifests(edit: Edit, specs: dict[int, PartitionSpec], id: int) -> list[ManifestFile]:
    def kind_of(file: DataFile) -> tuple[bool, int]:
        return file.content == DataFileContent.DATA, file.spec_id

    manifests = []
    due: dict[tuple[bool, int], list[ManifestEntry]] = defaultdict(list)
    for file in edit.added:
        due[kind_of(file)].append(ManifestEntry.from_args(status=1, data_file=file))
    for manifest, entries in edit.contents.manifests.items():
        if not entries:
            continue
        kind = kind_of(entries[0].data_file)
        loses_one = any(entry.data_file.file_path in edit.removed for entry in entries)
        if loses_one or (kind in due and len(entries) < _FEWEST_ENTRIES):
            due[kind] += entries
        else:
            manifests.append(manifest)
    for (is_data, spec), entries in due.items():
        for start in range(0, len(entries), _MOST_ENTRIES):
            output = edit.new_files.output("metadata", ".avro")
            kind_of_writer = ManifestWriterV2 if is_data else DeleteManifestWriter
            with kind_of_writer(specs[spec], edit.schema, output, id, "deflate") as writer:
                for entry in entries[start : start + _MOST_ENTRIES]:
                    if entry.snapshot_id is None:
                        writer.add(entry)
                    elif entry.data_file.file_path in edit.removed:
                        writer.delete(entry)
                    else:
                        writer.existing(entry)
            manifests.append(writer.to_manifest_file())
    return manifests


def _counts(change: str, files: Iterable[DataFile]) -> dict[str, int]:
    """Count files under the names that Iceberg gives these counts in a summary."""
    counts = Counter[str]()
    for file in files:
        is_data = file.content == DataFileContent.DATA
        counts["data-files" if is_data else "delete-files"] += 1
        counts["records" if is_data else "position-deletes"] += file.record_count
        counts["files-size"] += file.file_size_in_bytes
    of_data = "deleted" if change == "removed" else change
    return {f"{of_data}-{name}": counts[name] for name in ("data-files", "records")} | {
        f"{change}-{name}": counts[name]
        for name in ("delete-files", "position-deletes", "files-size")
    }
