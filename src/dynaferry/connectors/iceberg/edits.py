"""Working out which files a commit adds and removes, and writing the new ones."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.typedef import Record as Partition
from pyroaring import BitMap

from dynaferry.base.errors import ChangedError
from dynaferry.connectors.iceberg.compaction import to_rewrite
from dynaferry.connectors.iceberg.contents import Contents
from dynaferry.connectors.iceberg.groups import TooManyGroupsError, grouped
from dynaferry.connectors.iceberg.key_digests import DIGEST, DIGEST_BYTES, as_array
from dynaferry.connectors.iceberg.pending import Pending
from dynaferry.connectors.iceberg.reading import read_file, without
from dynaferry.connectors.iceberg.records import Record
from dynaferry.connectors.iceberg.rows import rows_for
from dynaferry.connectors.iceberg.writing import NewFiles
from dynaferry.connectors.parquet_folders.chunks import MOST_PARTITIONS
from dynaferry.formats.arrow.observed import ObservedItems


@dataclass(kw_only=True)
class Edit:
    """The change that one attempt at a commit makes to the files of the snapshot that it read."""

    table: Table
    contents: Contents
    record: Record
    # These are the table's schema after the commit, and the part of it that holds items.
    schema: Schema
    own: Schema
    # This is `None` until the table's first rows are published.
    spec: PartitionSpec | None
    new_files: NewFiles
    # This raises once the job has stopped.
    check_open: Callable[[], None]
    added: list[DataFile] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)
    # This has the positions in each new delete file.
    new_deletes: dict[str, dict[str, BitMap]] = field(default_factory=dict)
    # These count the rows that a put replaces, and those that go with nothing in their place.
    replaced: int = 0
    deleted: int = 0

    def __post_init__(self) -> None:
        # This has the deleted positions of each old data file that stays.
        self._staying = dict(self.contents.deleted)

    def delete_rows(self, pending: Pending, everything: bool) -> BitMap:
        """Delete the rows of the waiting writes' keys. Returns the puts that are outdated."""
        files = list(self.contents.data.values())
        matches = pending.match(map(self._digests_of, files))
        for number, file in enumerate(files):
            before, rows = self._staying[file.file_path], file.record_count
            replaced = matches.replaced[number] - before
            after = (
                BitMap(range(rows)) if everything else before | replaced | matches.deleted[number]
            )
            self.replaced += len(replaced)
            self.deleted += len(after) - len(before) - len(replaced)
            self._staying[file.file_path] = after
            if len(after) >= rows:
                self._remove(file)
        return matches.outdated

    def write_rows(
        self, pending: Pending, observed: ObservedItems, outdated: BitMap
    ) -> tuple[list[DataFile], Counter[str]]:
        """Write the puts. Returns their files, and how often each attribute has overflowed."""
        overflowed, files, spec = Counter[str](), [], self.spec
        assert spec is not None
        blocks = pending.items.blocks()
        rows = rows_for(blocks, observed, self.own, self.record.meanings, overflowed)
        by = [self.own.find_field(one.source_id).name for one in spec.fields]
        try:
            with grouped(
                self._without(pending.with_digests(rows), outdated), by, MOST_PARTITIONS
            ) as partitions:
                for values, batches in partitions.items():
                    self.check_open()
                    place = spec.spec_id, Partition(*values)
                    files += self.new_files.write_rows(batches, self.own, *place)
        except TooManyGroupsError:
            raise ChangedError(
                f"--partition-by gives over {MOST_PARTITIONS:,} partitions in one commit, which is "
                "the limit. Drop the table, and choose attributes with fewer values."
            ) from None
        return files, overflowed

    def compact(self, writes: int) -> None:
        files = {self.contents.data[path]: deleted for path, deleted in self._staying.items()}
        for group in to_rewrite(files, writes):
            rows = chain.from_iterable(self._without(self._rows_of(f), files[f]) for f in group)
            place = group[0].spec_id, group[0].partition
            self.added += self.new_files.write_rows(rows, self.schema, *place)
            for file in group:
                self._remove(file)

    def write_deletes(self) -> None:
        """Leave one delete file for each data file that has deleted rows, and drop all others."""
        due = {path for path, deleted in self._staying.items() if deleted}
        for path, named in self.contents.deletes.items():
            data_file = next(iter(named), "")
            if data_file in due and named == {data_file: self._staying[data_file]}:
                due.remove(data_file)
            else:
                self.removed.add(path)
        for path in sorted(due):
            self.check_open()
            file = self.new_files.write_deletes(self.contents.data[path], self._staying[path])
            self.added.append(file)
            self.new_deletes[file.file_path] = {path: self._staying[path]}

    def _remove(self, file: DataFile) -> None:
        self.removed.add(file.file_path)
        del self._staying[file.file_path]

    def _digests_of(self, file: DataFile) -> Any:
        self.check_open()
        return self.new_files.digests.open(self.table, file, self.own, self.record)

    def _rows_of(self, file: DataFile) -> Iterator[Any]:
        with self._digests_of(file) as digests:
            for batch in read_file(self.table, file, self.schema):
                yield batch.append_column(DIGEST, as_array(digests.read(len(batch) * DIGEST_BYTES)))

    def _without(self, batches: Iterator[Any], positions: BitMap) -> Iterator[Any]:
        start = 0
        for batch in batches:
            self.check_open()
            yield without(batch, start, positions)
            start += len(batch)
