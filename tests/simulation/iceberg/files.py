"""Which files and rows a snapshot has, worked out without the writer's own account of that."""

import json
from functools import cache

import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFileContent, read_manifest_list

from dynaferry.connectors.iceberg.columns import own_schema
from dynaferry.connectors.iceberg.reading import read_file
from dynaferry.connectors.iceberg.records import record_of
from dynaferry.connectors.iceberg.rows import StoredRows
from simulation.dynamodb.values import stored_item


class Files:
    """Reads each file once, as none ever changes."""

    def __init__(self):
        self.io = io = PyArrowFileIO()
        self._manifests = cache(lambda path: list(read_manifest_list(io.new_input(path))))
        self._entries = cache(lambda manifest: manifest.fetch_manifest_entry(io))
        self._deletes = cache(lambda path: pq.ParquetFile(path).read(use_threads=False).to_pylist())
        self._items = {}

    def named_by(self, snapshots):
        """Yield each path before its file is read."""
        for snapshot in snapshots:
            yield snapshot.manifest_list
            for manifest in self._manifests(snapshot.manifest_list):
                yield manifest.manifest_path
                yield from (entry.data_file.file_path for entry in self._entries(manifest))

    def entries(self, snapshot):
        manifests = self._manifests(snapshot.manifest_list)
        return [entry for manifest in manifests for entry in self._entries(manifest)]

    def live_rows(self, snapshot):
        """Return the positions that are not deleted in each data file."""
        entries = self.entries(snapshot)
        data = [one for one in entries if one.data_file.content == DataFileContent.DATA]
        deleted = {
            (row["file_path"], row["pos"], one.data_file.partition): one.sequence_number
            for one in entries
            if one.data_file.content == DataFileContent.POSITION_DELETES
            for row in self._deletes(one.data_file.file_path)
        }

        def is_live(entry, position):
            row = entry.data_file.file_path, position, entry.data_file.partition
            return deleted.get(row, -1) < entry.sequence_number

        return {
            one.data_file: [at for at in range(one.data_file.record_count) if is_live(one, at)]
            for one in data
        }

    def items(self, table):
        """Return the items of the current snapshot."""
        items = []
        for file, positions in self.live_rows(table.current_snapshot()).items():
            if file not in self._items:
                self._items[file] = list(_items_in(table, file))
            items += [self._items[file][at] for at in positions]
        return items


def _items_in(table, file):
    meanings = record_of(table, "the table").meanings
    schema = own_schema(table.schema(), meanings, "the table")
    rows = StoredRows(schema, meanings)
    for batch in read_file(table, file, schema):
        for record in rows.records(batch, batch):
            yield stored_item(json.loads(record) if isinstance(record, bytes) else record)
