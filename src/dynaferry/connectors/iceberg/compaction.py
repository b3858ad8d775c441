"""Choosing the data files that a commit rewrites, so that queries do not slow down."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from pyiceberg.manifest import DataFile
from pyroaring import BitMap

from dynaferry.connectors.iceberg.writing import FILE_BYTES

_MOST_DELETED = 1 / 5
# This many small files of about one size are merged, so a row is rewritten once for each time that
# the table grows by this factor.
_MERGED_AT_ONCE = 4
_SMALLEST_ROWS = 1024
# Scattered changes wear all files alike. So a commit rewrites only about this many rows for each
# of its own, which keeps up with them and spreads the work.
_ROWS_FOR_A_WRITE, _FREE_ROWS = 20, 100_000


def to_rewrite(files: Mapping[DataFile, BitMap], writes: int) -> Iterator[list[DataFile]]:
    """Yield groups of files of one partition. `files` has the deleted positions of each."""

    def live(file: DataFile) -> int:
        return file.record_count - len(files[file])

    def deleted(file: DataFile) -> float:
        return len(files[file]) / file.record_count

    tiers = defaultdict(list)
    for file in files:
        if file.file_size_in_bytes < FILE_BYTES // 2:
            tier = int(math.log(max(live(file), _SMALLEST_ROWS), _MERGED_AT_ONCE))
            tiers[file.spec_id, file.partition, tier].append(file)
    merged = [group for group in tiers.values() if len(group) >= _MERGED_AT_ONCE]
    others = set(files).difference(*merged)
    worn = sorted((f for f in others if deleted(f) >= _MOST_DELETED), key=deleted, reverse=True)
    room = _ROWS_FOR_A_WRITE * writes + _FREE_ROWS
    for group in [*sorted(merged, key=len, reverse=True), *([file] for file in worn)]:
        if room <= 0:
            return
        room -= sum(map(live, group))
        yield group
