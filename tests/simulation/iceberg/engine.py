"""Another engine, which compacts the table and expires its snapshots."""

import itertools
import random
import uuid
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, RemoveSnapshotsUpdate, SetSnapshotRefUpdate

from dynaferry.connectors.iceberg.reading import read_file


class Engine:
    """Acts soon after some of a job's commits, and between a job's load and its commit."""

    def __init__(self, world, catalog, files):
        self._world, self._catalog, self._files = world, catalog, files
        self._chance = random.Random(world.chance.random())
        self._share = self._chance.choice([0, 0.2, 0.6])
        catalog.watchers.append(self._after_commit)

    def _after_commit(self, sender):
        if sender and self._chance.random() < self._share:
            seconds = self._chance.uniform(0, self._chance.choice([0.5, 5]))
            self._world.clock.call_later(seconds, self._act)

    def _act(self):
        # Its changes to files are no steps of the process whose thread the clock has borrowed.
        threads = self._world.threads
        process, threads.process = threads.process, None
        try:
            self._chance.choice([self._compact, self._compact, self._expire])(self._catalog.table)
        finally:
            threads.process = process

    def _compact(self, table):
        """Rewrite each partition as one file, with its rows in a new order."""
        parent, partitions = table.current_snapshot(), defaultdict(list)
        for file, positions in self._files.live_rows(parent).items():
            rows = pa.Table.from_batches(read_file(table, file, table.schema()))
            partitions[file.partition].append(rows.take(positions))
        if not partitions:
            return
        self._world.log("another engine compacts the table")
        id, sequence = self._chance.getrandbits(62), table.metadata.next_sequence_number()
        files = [self._write_rows(table, *partition) for partition in partitions.items()]
        output = self._files.io.new_output(_new_path(table, "metadata"))
        with write_manifest(2, table.spec(), table.schema(), output, id, "null") as manifest:
            for file in files:
                manifest.add(ManifestEntry.from_args(status=1, data_file=file))
        path = _new_path(table, "metadata")
        output = self._files.io.new_output(path)
        with write_manifest_list(2, output, id, parent.snapshot_id, sequence, "null") as listed:
            listed.add_manifests([manifest.to_manifest_file()])
        rows = str(sum(file.record_count for file in files))
        snapshot = Snapshot(
            snapshot_id=id,
            parent_snapshot_id=parent.snapshot_id,
            sequence_number=sequence,
            manifest_list=path,
            summary=Summary(Operation.REPLACE, **{"total-records": rows}),
            schema_id=table.schema().schema_id,
        )
        main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id)
        self._catalog.apply([AddSnapshotUpdate(snapshot=snapshot), main])

    def _write_rows(self, table, partition, parts):
        rows, path = pa.concat_tables(parts), _new_path(table, "data")
        rows = rows.take(self._chance.sample(range(len(rows)), len(rows)))
        pq.write_table(rows, path, store_schema=False)
        return DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=FileFormat.PARQUET,
            partition=partition,
            record_count=len(rows),
            file_size_in_bytes=Path(path).stat().st_size,
        )

    def _expire(self, table):
        """Expire the snapshots that were replaced a while ago, and remove their files."""
        snapshots = table.metadata.snapshots
        before = (self._world.clock.time() - self._chance.choice([0, 10])) * 1000
        old = [one for one, then in itertools.pairwise(snapshots) if then.timestamp_ms < before]
        if not old:
            return
        self._world.log(f"another engine expires {len(old)} snapshots")
        self._catalog.apply([RemoveSnapshotsUpdate(snapshot_ids=[one.snapshot_id for one in old])])
        kept = self._files.named_by(self._catalog.table.metadata.snapshots)
        for path in set(self._files.named_by(old)).difference(kept):
            Path(path).unlink()


def _new_path(table, folder):
    return f"{table.location()}/{folder}/{uuid.uuid4().hex}"
