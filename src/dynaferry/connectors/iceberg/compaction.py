"""Choosing the data files that a commit rewrites, so that queries do not slow down."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from pyiceberg.manifest import DataFile
from pyroaring import BitMap

from dynaferry.connectors.iceberg.writing import FILE_BYTES

_MOST_DELETED = 1 / 5
# A reader pays for each file. So a partition's smallest files are merged once there are this many.
_FEWEST_MERGED = 4
# The largest of them has at most this many times the rows of the others. A row's file thus grows by
# half each time that the row is rewritten, once it is past the size that is cheap in any case.
_LARGEST_TO_OTHERS, _CHEAP_ROWS = 2, 2048
# Scattered changes wear all files alike. So a commit rewrites only about this many rows for each
# of its own, which keeps up with them and spreads the work.
_ROWS_FOR_A_WRITE, _FREE_ROWS = 20, 100_000


def to_rewrite(files: Mapping[DataFile, BitMap], writes: int) -> Iterator[list[DataFile]]:
    """Yield groups of files of one partition. `files` has the deleted positions of each."""

    def live(file: DataFile) -> int:
        return file.record_count - len(files[file])

    def deleted(file: DataFile) -> float:
        return len(files[file]) / file.record_count

    def smallest(some: list[DataFile]) -> list[DataFile]:
        rows = list(map(live, some))
        fitting = (
            at
            for at, before in enumerate(accumulate(rows[:-1], initial=0))
            if rows[at] <= max(_LARGEST_TO_OTHERS * before, _CHEAP_ROWS)
        )
        return some[: max(fitting, default=0) + 1]

    small = defaultdict(list)
    for file in sorted(files, key=live):
        if file.file_size_in_bytes < FILE_BYTES // 2:
            small[file.spec_id, file.partition].append(file)
    merged = [group for group in map(smallest, small.values()) if len(group) >= _FEWEST_MERGED]
    others = set(files).difference(*merged)
    worn = sorted((f for f in others if deleted(f) >= _MOST_DELETED), key=deleted, reverse=True)
    room = _ROWS_FOR_A_WRITE * writes + _FREE_ROWS
    for group in [*sorted(merged, key=len, reverse=True), *([file] for file in worn)]:
        if room <= 0:
            return
        room -= sum(map(live, group))
        yield group
