"""Keeping a continuous backup, and restoring it."""

import tempfile
from pathlib import Path

from bench.running import flat, measure, median, ours, report
from dynaferry.formats.backup_log.segments import Segment

RATE = 30_000


def _back_up(folder, items, changes, rate):
    """Return the run, and the folder of a backup that has all the changes and can be restored."""
    target = tempfile.mkdtemp(dir=folder)
    run = measure(
        ours("sync", "orders", f"{target}/", "--settle", 0),
        folder,
        until=lambda status: status.get("read") == changes and status["restorable"],
        items=items,
        changes=changes,
        changes_a_second=rate,
        live=True,
    )
    return run, Path(target, "continuous", "orders")


def _longest_wait(backup):
    """Return the longest time from the start of a change's second to the storing of its segment."""
    waits = []
    for path in backup.glob("log/*"):
        header = Segment(path.read_bytes(), int(path.name[:12]), path).header
        waits += [path.stat().st_mtime - header.oldest] if header.oldest else []
    return max(waits)


def continuous(folder):
    """A continuous backup of orders in a local folder, with both images, on four shards"""
    (small, _), (large, backup) = (_back_up(folder, 10_000, n, RATE) for n in (200_000, 2_000_000))
    report("logged", 2_000_000 / large.cpu, " changes a CPU second", RATE, detail=f"({large})")
    size = sum(path.stat().st_size for path in backup.glob("log/*"))
    report("stored for each change", size / 2_000_000, " bytes")
    flat("200,000 changes logged", small, large)
    for rate, one in ((RATE, backup), (100, _back_up(folder, 10_000, 3000, 100)[1])):
        report(f"longest wait at {rate:,} a second", _longest_wait(one), " s", at_most=15)

    def restore(source, items, runs):
        return median(runs, ours("copy", f"{source}/", "ddb://orders-copy"), folder, items)

    restores = []
    for items, runs in ((300_000, 3), (3_000_000, 1)):
        _, backup = _back_up(folder, items, items // 10, RATE)
        (base,) = backup.glob("bases/AWSDynamoDB/*")
        our, plain = restore(backup, items, runs), restore(base, items, runs)
        what, detail = f"{items:,} items and a tenth as many changes", f"({our}; plain {plain})"
        report(what, our.cpu / plain.cpu, "x a plain restore's CPU", at_most=1.5, detail=detail)
        restores.append(our)
    size = sum(path.stat().st_size for path in base.glob("data/*"))
    report("stored for each item", size / items, " bytes")
    flat("a restore of 300,000 items", *restores)
