"""Loading a simulated table: how near to its limits a job runs, and whether it keeps its own."""

from concurrent.futures import ThreadPoolExecutor

from bench import data
from bench.running import measure, ours, report
from bench.virtual_time import run_in_virtual_time
from dynaferry import Shape
from dynaferry.spec.job import JobSpec

UPDATE = JobSpec(
    command="update",
    source="ddb://source",
    target="ddb://source",
    shape=Shape(set={"label": "new"}),
)
_LATENCY = 0.005
_INDEXED = {"partitions": 8, "index": "column_d"}


def keys_csv(folder, count, rows_per_key):
    """Rows with only the key attributes, sorted by key."""
    path = folder / f"keys-{count}-{rows_per_key}.csv"
    if not path.exists():
        with path.open("w") as file:
            file.write("column_a,column_b\n")
            file.writelines(f"key-{n // rows_per_key:07},{n:09}\n" for n in range(count))
    return path


def share_of_ceiling(stats):
    """The least time that the fullest partition allows, as a percentage of the time taken."""
    return 100 * stats["least seconds"] / (stats["last write"] - stats["first write"])


def share_refused(stats):
    return 100 * stats["refused"] / (stats["written"] + stats["refused"])


def sorted_input(folder):
    """240,000 sorted rows, 1,000 to a key, into 8 partitions of 1,000 writes a second"""
    _against_ceiling("sorted, 1,000 rows a key", _load_sorted(folder).stats)


def pacing(folder):
    """A simulated table with partitions of 1,000 writes a second, and 5 ms replies"""
    _commands(folder)
    _limits(folder)
    print("  On a virtual clock:")
    _partitions_and_keys(folder)
    _other_tables(folder)
    _scans(folder)


def _load_sorted(folder):
    command = ours("copy", keys_csv(folder, 240_000, 1000), "ddb://flat")
    return measure(command, folder, 240_000, latency=_LATENCY, table={"partitions": 8})


def _commands(folder):
    """Side by side, as they mostly wait."""
    count = 120_000
    load = ours("copy", data.rows_csv(folder, count), "ddb://flat")
    scan = ours("copy", "ddb://source", "ddb://target")

    def run(command, **table):
        table["partitions"] = 4
        return measure(command, folder, count, latency=_LATENCY, items=count, table=table)

    with ThreadPoolExecutor(3) as pool:
        runs = {
            "8 partitions, 1,000 rows a key": pool.submit(_load_sorted, folder),
            "4 partitions, random keys, an index": pool.submit(run, load, index="column_d"),
            "4 partitions, from a scan": pool.submit(run, scan, scanned=count),
        }
    for what, future in runs.items():
        _against_ceiling(what, future.result().stats)


def _partitions_and_keys(folder):
    for partitions, count in {1: 60_000, 4: 160_000, 8: 280_000, 16: 360_000, 32: 400_000}.items():
        for rows_per_key in (1, 10, 100, 1000, 10_000):
            stats = virtual_load(folder, count, rows_per_key, partitions=partitions)
            _against_ceiling(f"partitions {partitions}, rows a key {rows_per_key:,}", stats)


def _other_tables(folder):
    cases = {
        "an index": (240_000, {"index": "column_b"}),
        "an index of 2 partitions": (80_000, {"index": "column_b", "index_partitions": 2}),
        "items of 5 units": (60_000, {"units": 5}),
        "35 ms replies": (240_000, {"latency": 0.035}),
        "500 units provisioned": (40_000, {"provisioned": 500}),
        "the same, 300 s banked": (300_000, {"provisioned": 500, "banked_seconds": 300}),
    }
    for what, (count, table) in cases.items():
        stats = virtual_load(folder, count, 1000, partitions=8, **table)
        _against_ceiling(f"8 partitions, 1,000 rows a key, {what}", stats)


def _scans(folder):
    count = 340_000
    copy = JobSpec(command="copy", source="ddb://source", target="ddb://target")
    for spec, partitions in ((copy, 8), (copy, 16), (copy, 32), (UPDATE, 8), (UPDATE, 32)):
        table = {"partitions": partitions, "scanned": count}
        stats = run_in_virtual_time(spec, folder, latency=_LATENCY, items=count, table=table)
        assert stats["written"] == count, stats
        _against_ceiling(f"{partitions} partitions, {spec.command} from a scan", stats)


def virtual_load(folder, count, rows_per_key, latency=_LATENCY, **table):
    source = keys_csv(folder, count, rows_per_key)
    spec = JobSpec(command="copy", source=source, target="ddb://flat")
    stats = run_in_virtual_time(spec, folder, latency=latency, table=table)
    assert stats["written"] == count, stats
    return stats


def _against_ceiling(what, stats):
    report(what, share_of_ceiling(stats), "% of the ceiling", 90)
    report(f"{what}, refused", share_refused(stats), "% of writes", at_most=5)


def _limits(folder):
    count = 30_000
    load = ours("copy", data.rows_csv(folder, count), "ddb://flat", "--max-wcu")
    copy = ours("copy", "ddb://source", "ddb://target", "--workers=2", "--max-wcu=2000")
    backup = ours("copy", "ddb://source", "backup/", "--max-rcu=400")
    shared = _INDEXED | {"provisioned": 4000, "application": 0.4}

    def run(command, written=count, **server):
        return measure(command, folder, written, latency=0.01, **server)

    with ThreadPoolExecutor(3) as pool:
        futures = [
            pool.submit(run, [*load, "50%"], table=shared),
            pool.submit(run, [*load, "none"], table=shared),
            pool.submit(run, copy, items=count, table={"partitions": 8}),
            pool.submit(run, [*load, "4000"], table=_INDEXED),
            pool.submit(run, backup, None, items=100_000),
        ]
    half, unlimited, workers, indexed, reads = (future.result() for future in futures)
    report(
        "at --max-wcu 50%, writes refused to an application at 40%",
        half.stats.get("application throttled", 0),
        "",
        at_most=0,
    )
    report("with no limit, writes refused to it", unlimited.stats["application throttled"], "", 1)
    for what, units, seconds, limit in (
        ("at --max-wcu 50%, the job's rate", count, half.span("write"), 2000),
        ("--max-wcu on two workers", workers.stats["write units"], workers.span("write"), 2000),
        ("--max-wcu with an index", indexed.stats["write units"], indexed.span("write"), 4000),
        ("--max-rcu", reads.stats["read units"], reads.span("read"), 400),
    ):
        report(what, 100 * units / seconds / limit, "% of the limit", 90, 110)
