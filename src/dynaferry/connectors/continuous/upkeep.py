"""Keeping a continuous backup small: packing its segments, and removing what it no longer needs."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from dynaferry.aws.storage.base import ExistsError, read_whole
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.log import Log
from dynaferry.formats import manifests
from dynaferry.formats.backup_log.packs import write_pack

# An hour with no changes has 60 segments.
_FEWEST_IN_A_PACK = 50
_PACK_BYTES = 128 << 20
# Readers ignore this, as it is no record of a base.
_ABANDONED = b'{"version": 1, "abandoned": true}\n'


def pack_segments(log: Log, first: int, last: int) -> None:
    """Move the loose segments from one number to another into packs, if there are enough."""
    packed = {n for n in log.loose if any(pack.first <= n <= pack.last for pack in log.packs)}
    _remove_segments(log, sorted(number for number in packed if number <= last))
    for numbers, size in list(_groups(log, [n for n in log.loose if first <= n <= last])):
        newest = max(span.newest for span in log.header(numbers[-1]).spans)
        with log.store.create(log.pack_path(numbers[0], numbers[-1], newest), "pack") as stream:
            write_pack(stream, log.segments(numbers[0], numbers[-1]), size)
        _remove_segments(log, numbers)


def _groups(log: Log, numbers: list[int]) -> Iterator[tuple[list[int], int]]:
    """Yield the numbers for each pack, which are consecutive, and the size of those segments."""
    for _, run in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        group, size = [], 0
        for _, number in run:
            group.append(number)
            size += log.loose[number].size or 0
            if size >= _PACK_BYTES:
                yield group, size
                group, size = [], 0
        if len(group) >= _FEWEST_IN_A_PACK:
            yield group, size


def remove_expired(backup: ContinuousBackup, oldest: float) -> int:
    """Remove what only times before `oldest` need, and return the first segment that stays."""
    old_enough = [
        base.record
        for span in backup.spans
        for base in backup.usable_bases(span)
        if base.record.ended <= min(oldest, span.horizon)
    ]
    if not old_enough:
        return 0
    kept, log = old_enough[-1], backup.log
    # The bases go first, so that none is ever left without its log.
    for base in backup.bases:
        if base.record.first < kept.first:
            backup.store.remove([backup.base_path(base.record.backup)])
            _remove_base_folder(backup, base.record.backup)
    backup.store.remove([pack.file.path for pack in log.packs if pack.last < kept.first])
    _remove_segments(log, sorted(number for number in log.loose if number < kept.first))
    return kept.first


def remove_abandoned_bases(backup: ContinuousBackup) -> None:
    """Remove the backups that never became a base, or whose removal was interrupted.

    A name starts with its time. One that is newer than every base may still be being written.
    """
    folders, recorded = backup.base_folders, {base.record.backup for base in backup.bases}
    for name in map(posixpath.basename, (*folders.finished, *folders.unfinished)):
        if name < max(recorded, default="") and name not in recorded and _abandon(backup, name):
            _remove_base_folder(backup, name)


def _abandon(backup: ContinuousBackup, name: str) -> bool:
    """Take the place of the backup's record, unless it has one. Return whether it is abandoned.

    A stalled process that wrote the backup then cannot make a base of it when it wakes.
    """
    store, path = backup.store, backup.base_path(name)
    with suppress(ExistsError), store.create(path, "abandoned", replace=False) as stream:
        stream.write(_ABANDONED)
    file = store.find(path)
    return file is not None and read_whole(store, file) == _ABANDONED


def _remove_base_folder(backup: ContinuousBackup, name: str) -> None:
    folder = f"{backup.folder}/bases/{manifests.ROOT}/{name}/"
    files = [path for path in backup.base_folders.files if path.startswith(folder)]
    # The data goes before the files beside it, so that a local folder is empty at the end.
    files.sort(key=lambda path: (not path.endswith(manifests.SUMMARY), -path.count("/")))
    backup.store.remove(files)


def _remove_segments(log: Log, numbers: list[int]) -> None:
    log.store.remove([log.segment_path(number) for number in numbers])
    for number in numbers:
        log.loose.pop(number, None)
