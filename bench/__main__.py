"""Run every benchmark, or those that are named. Exits 1 if a goal is missed."""

import compileall
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import data
from bench.arrow_loads import frame_load, parquet_load
from bench.continuous import continuous
from bench.cores import cores
from bench.cutover import SETTLE, time_cutover
from bench.database_sync import database_sync
from bench.databases import to_database
from bench.edits import edits
from bench.errands import errands
from bench.iceberg import iceberg_commits, iceberg_copies, iceberg_upkeep
from bench.interfaces import interfaces
from bench.pacing import pacing
from bench.parquet import parquet
from bench.paths import paths, pydynox, quick, small, startup
from bench.reads import reads
from bench.running import PEERS, compare, flat, measure, misses, ours, report, script
from support import servers

ROWS = 300_000


def _load(folder, count, **server):
    return measure(
        ours("copy", data.rows_csv(folder, count), "ddb://rows", *data.RENAMES),
        folder,
        count,
        **server,
    )


def load(folder):
    """Four-column CSV rows, with instant replies"""
    for count, goal in ((ROWS, 8), (1_000_000, 12)):
        # A run of a few seconds is at the mercy of the machine's noise, which the script's long one
        # averages out.
        runs = sorted((_load(folder, count) for _ in range(5)), key=lambda run: run.cpu)
        print(
            f"  {count:,} rows, our five runs: {', '.join(f'{run.cpu:.1f}' for run in runs)} s "
            "CPU; the median counts"
        )
        our = runs[2]
        compare(
            f"{count:,} rows",
            our,
            measure(script("load_csv", data.rows_csv(folder, count)), folder, count),
            goal,
        )
    small, large = _load(folder, 200_000), _load(folder, 2_000_000)
    report("memory at 2,000,000 rows", large.megabytes, " MB", at_most=300)
    flat("200,000 rows", small, large)


def latency(folder):
    """300,000 CSV rows, with 35 ms replies"""
    our = _load(folder, ROWS, latency=0.035)
    their = measure(script("load_csv", data.rows_csv(folder, ROWS)), folder, ROWS, latency=0.035)
    report(
        "done", their.seconds / our.seconds, "x sooner", 50, detail=f"(ours {our}; theirs {their})"
    )


def median_by_clock(command, folder, written, **server):
    """Run the command three times, with 35 ms replies."""
    runs = [measure(command, folder, written, latency=0.035, **server) for _ in range(3)]
    return sorted(runs, key=lambda run: run.seconds)[1]


def state_on_s3(folder):
    """State on S3 beside local state, with 35 ms replies from both services"""
    adding = ours("update", "source", "--update-expression", "ADD n 1")
    jobs = {
        "a load of {:,} rows": (
            (ROWS, 1_000_000),
            lambda count: ours("copy", data.rows_csv(folder, count), "ddb://rows", *data.RENAMES),
        ),
        "an exactly-once update of {:,} items": ((30_000, 100_000), lambda count: adding),
    }
    for what, (counts, command_for) in jobs.items():
        uploaded = []
        for count in counts:
            local, on_s3 = (
                median_by_clock([*command_for(count), *state], folder, count, items=count)
                for state in ([], ["--state", "s3://bench/state"])
            )
            detail = f"(local {local}; S3 {on_s3}, {on_s3.stats['S3 requests']} requests)"
            ratio = on_s3.seconds / local.seconds
            report(what.format(count), ratio, "x the time", at_most=1.2, detail=detail)
            uploaded.append(on_s3.stats["S3 bytes"] / on_s3.stats["checkpointed"])
        detail = f"({uploaded[0]:.1f} and {uploaded[1]:.1f} bytes)"
        ratio = uploaded[1] / uploaded[0]
        report("uploaded for each checkpointed record", ratio, "x", at_most=1.1, detail=detail)


def tables(folder):
    """300,000 items of twelve attributes, out of a table"""
    our = measure(ours("copy", "ddb://source", "ddb://target"), folder, ROWS, items=ROWS)
    compare(
        "table to table", our, measure(script("copy_table", "source"), folder, ROWS, items=ROWS), 15
    )
    report("table to table, memory", our.megabytes, " MB", at_most=500)
    for what, command in {
        "backup": ours("copy", "ddb://source", "backup/"),
        "Parquet": ours("copy", "ddb://source", "out.parquet"),
        "verify": ours("verify", "ddb://source", "ddb://target"),
        "inspect --all": ours("inspect", "ddb://source", "--all"),
    }.items():
        flat(what, *(measure(command, folder, items=count) for count in (ROWS, 10 * ROWS)))


def many(folder):
    """Small tables of twelve-attribute items, with 35 ms replies"""

    for items in (100, 1000):
        for what, target in (("copied", "ddb://copy-{}"), ("backed up", "backup/")):
            written = items if "{}" in target else 0
            one = ours("copy", "ddb://small-0", target.format(0))
            each = ours("copy", "ddb://small-*", target.format("*"))
            one, fifty = (
                median_by_clock(command, folder, n * written or None, tables=n, items=items)
                for command, n in ((one, 1), (each, 50))
            )
            report(
                f"50 tables of {items:,} items {what}",
                fifty.seconds / one.seconds,
                "x the time of one",
                at_most=3,
                detail=f"(one {one}; 50 {fifty})",
            )
    copy = ours("copy", "ddb://small-*", "ddb://copy-*")
    few, lots = (measure(copy, folder, n * 10_000, tables=n, items=10_000) for n in (40, 400))
    flat("40 tables of 10,000 items", few, lots)


def exports(folder):
    """300,000 items of twelve attributes, out of an export"""

    def load_export(count, ion=False):
        return measure(
            ours("copy", path := data.export(folder, count, ion), "ddb://target"), folder, count
        ), path

    our, path = load_export(ROWS)
    their = measure(script("load_export", path), folder, ROWS)
    compare("DynamoDB JSON", our, their, 8)
    flat("DynamoDB JSON", our, load_export(10 * ROWS)[0])
    compare("Ion, beside the same JSON script", load_export(ROWS, ion=True)[0], their)


def sync(folder):
    """Changes to twelve-attribute items, with both images, on four shards"""
    command = ours("sync", "source", "target", "--cutover")
    run = measure(command, folder, ROWS, changes=ROWS)
    report(
        "read, spooled and replayed",
        ROWS / run.span("write"),
        " changes a second",
        20_000,
        detail=f"({run})",
    )
    run = measure(command, folder, 20_000, changes=20_000, changes_a_second=1000)
    report("worst lag at 1,000 changes a second", run.stats["lag"], " s", at_most=2)
    flat(
        "100,000 changes spooled",
        *(measure(command, folder, n, changes=n, stall_scan=True) for n in (100_000, 1_000_000)),
    )


def cutover(folder):
    """`sync --verify` on twelve-attribute items, with 1,000 changes a second"""
    for items in (100_000, 1_000_000):
        run = time_cutover(folder, items)
        detail = f"({run.pause:.1f} s in all; verified after {run.verified_after:.0f} s)"
        report(
            f"{items:,} items, pause past --settle",
            run.pause - SETTLE,
            " s",
            at_most=2,
            detail=detail,
        )
        before, after = run.state_bytes
        detail = f"({before / 2**20:.2f} MB; {after / 2**20:.2f} MB)"
        report(
            f"{items:,} items, state 50,000 changes later",
            after / before,
            "x",
            at_most=1.1,
            detail=detail,
        )


def sql(folder):
    """300,000 rows of five columns, out of PostgreSQL"""
    with servers.postgresql() as url:
        columns = (
            "'user-' || n AS id, n, (n / 100.0)::numeric(12, 2) AS total, 'note ' || n AS note, "
            "now() AS created"
        )
        create = f"CREATE TABLE orders AS SELECT {columns} FROM generate_series(1, {10 * ROWS}) n"
        subprocess.run(
            [
                sys.executable,
                "-c",
                f"from support.sql import execute; execute({url!r}, {create!r})",
            ],
            check=True,
        )
        query = "SELECT * FROM orders LIMIT {}".format
        our, large = (
            measure(ours("copy", url, "ddb://target", "--query", query(n)), folder, n)
            for n in (ROWS, 10 * ROWS)
        )
        compare(
            "query to table", our, measure(script("load_query", url, query(ROWS)), folder, ROWS), 5
        )
        flat("query to table", our, large)


def workers(folder):
    """30,000 records through a CPU-bound transform"""
    (folder / "slow.py").write_text(
        "def f(record):\n    return record | {'sum': sum(n * n for n in range(25_000))}\n"
    )
    sources = {
        "a table": ["ddb://source", "ddb://target"],
        "a file": [data.rows_csv(folder, 30_000), "ddb://flat"],
    }
    for what, ends in sources.items():
        command = ours("copy", *ends, "--transform", f"{folder}/slow.py:f", "--workers")
        one, two = (measure([*command, n], folder, 30_000, items=30_000) for n in (1, 2))
        report(
            f"two workers, from {what}",
            one.seconds / two.seconds,
            "x faster",
            1.7,
            detail=f"({one.seconds:.1f} s; {two.seconds:.1f} s)",
        )


def peers(folder):
    """100,000 rows or items, beside other tools"""
    count, python, rows = 100_000, PEERS / "python", data.rows_csv(folder, 100_000)

    def beside(what, our, their, written=None):
        compare(what, *(measure(command, folder, written, items=count) for command in (our, their)))

    dump = [
        PEERS / "dynamodump",
        "-r",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "--accessKey",
        "demo",
        "--secretKey",
        "demo",
    ]
    dump += ["-s", "source", "--dumpPath", folder / "dump", "--skipThroughputUpdate"]
    beside(
        "CSV to table, awswrangler",
        ours("copy", rows, "ddb://flat"),
        script("wrangler_load", rows, python=python),
        count,
    )
    beside(
        "table to CSV, awswrangler",
        ours("copy", "ddb://source", "out.csv"),
        script("wrangler_export", "source", python=python),
    )
    beside(
        "backup, dynamodump",
        ours("copy", "ddb://source", f"{folder}/backup/"),
        [*dump, "-m", "backup"],
    )
    beside(
        "restore, dynamodump",
        ours("copy", f"{folder}/backup/", "ddb://target"),
        [*dump, "-m", "restore", "-d", "target", "--dataOnly"],
        count,
    )


def main():
    servers.isolate()
    # As an install does. A checkout would otherwise be compiled in every run that may not cache.
    compileall.compile_dir(servers.ROOT / "src", quiet=1)
    every = {
        f.__name__: f
        for f in (
            startup,
            pydynox,
            paths,
            small,
            load,
            tables,
            many,
            edits,
            exports,
            parquet,
            parquet_load,
            frame_load,
            reads,
            errands,
            interfaces,
            sync,
            cutover,
            continuous,
            sql,
            to_database,
            database_sync,
            iceberg_copies,
            iceberg_commits,
            iceberg_upkeep,
            pacing,
            workers,
            cores,
            peers,
            state_on_s3,
            latency,
        )
    }
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="dynaferry-bench-") as folder:
        for name in sys.argv[1:] or every:
            benchmark = quick if name == "quick" else every[name]
            print(f"{name}: {benchmark.__doc__}", flush=True)
            benchmark(Path(folder))
    sys.exit(f"Missed: {'; '.join(misses)}" if misses else 0)


main()
