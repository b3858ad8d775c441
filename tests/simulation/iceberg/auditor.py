"""What must hold of an Iceberg table after every commit."""

import json
from pathlib import Path

from dynaferry.connectors.iceberg.records import POSITION, record_of
from simulation.checks import check_equal, require
from simulation.iceberg.files import Files


class Auditor:
    """Watches the catalog. It gives `check_rows` the items and the record of each commit."""

    def __init__(self, world, catalog, files, keys, check_rows):
        self._world, self._catalog, self._files = world, catalog, files
        self._keys, self._check_rows = keys, check_rows
        # These are of the last commit by a job.
        self.record = self.writer = None
        self.items = {}
        self.positions = []
        catalog.watchers.append(self._after_commit)

    def final_items(self):
        """Read every file again, now that the table may have more columns."""
        self._check_files()
        return self._items(Files())

    def _after_commit(self, sender):
        self._check_files()
        table, items = self._catalog.table, self._items(self._files)
        record = record_of(table, "the table")
        if sender:
            self._world.log(
                f"{sender} commits {record.epoch}.{record.counter}, with {len(items)} rows"
            )
            self._check_turn(record, sender)
            summary = table.current_snapshot().summary
            rows = int(summary["total-records"]) - int(summary["total-position-deletes"])
            check_equal(rows, len(items), "Accounted for", "the rows in the snapshot's summary")
            if position := json.loads(table.properties[POSITION]):
                self.positions.append(position)
        if sender and record.published and record.counter > 1:
            self._check_rows(items, record)
        else:
            require(items == self.items, "Harmless", "the rows change with nothing published")
        self.record, self.writer, self.items = record, sender or self.writer, items

    def _check_turn(self, record, sender):
        if record.counter > 1:
            require(sender is self.writer, "One runner", f"{sender} commits after another's claim")

    def _check_files(self):
        table = self._catalog.table
        require(Path(table.metadata_location).exists(), "Intact", "the metadata file is missing")
        for path in self._files.named_by(table.metadata.snapshots):
            require(Path(path).exists(), "Intact", f"a snapshot names {path}, which is missing")

    def _items(self, files):
        items = {}
        for item in files.items(self._catalog.table):
            key = self._keys.of(item)
            require(key not in items, "Exact", f"two rows have the key {key}")
            items[key] = item
        return items
