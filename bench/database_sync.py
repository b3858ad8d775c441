"""A live sync into PostgreSQL. Run as a module, this prints the positions that are committed."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

from bench.running import flat, measure, ours, report
from support import servers
from support.servers import ROOT

ITEMS = 10_000
RATE = 20_000
# The backfill, and the changes that have waited for it, are left out of the lag.
_WARM_UP_SECONDS = 5


class _Seen(NamedTuple):
    """What another connection saw in the database, this long after the first change was made."""

    seconds: float
    # This many changes are applied, and so is every change before the number `complete`.
    applied: int
    complete: int


def _sync(folder, changes, rate):
    with servers.postgresql() as url, tempfile.TemporaryFile("w+") as output:
        # The drivers stay out of this process, whose memory every measured one begins with.
        watch = [sys.executable, "-m", "bench.database_sync", url]
        with subprocess.Popen(watch, stdout=output, cwd=ROOT) as watcher:
            try:
                run = measure(
                    ours("sync", "orders", url, "--create"),
                    folder,
                    until=lambda status: (
                        status.get("read") == ITEMS + changes and not status["spool_records"]
                    ),
                    items=ITEMS,
                    changes=changes,
                    changes_a_second=rate,
                    live=True,
                )
            finally:
                watcher.terminate()
        output.seek(0)
        began = run.stats["first read"]
        seen = [_Seen(at - began, *counts) for at, *counts in map(json.loads, output)]
    assert seen[-1].applied == changes, seen[-1]
    return run, seen


def _longest_lag(seen, changes, rate):
    """Return the greatest age of a change that had been made, and was not yet committed."""
    waiting = (one for one in seen if one.seconds > _WARM_UP_SECONDS and one.applied < changes)
    return max(one.seconds - one.complete / rate for one in waiting)


def database_sync(folder):
    """A live sync of orders into PostgreSQL, with both images, on four shards"""
    # The changes come faster than they can be applied, so the job sets the pace.
    (small, _), (large, seen) = (_sync(folder, n, 5 * RATE) for n in (200_000, 2_000_000))
    seconds = next(one.seconds for one in seen if one.applied == 2_000_000)
    report("applied", 2_000_000 / seconds, " changes a second", RATE, detail=f"({large})")
    report("applied", 2_000_000 / large.cpu, " changes for each second of the job's own CPU")
    flat("200,000 changes applied", small, large)
    _, seen = _sync(folder, 30_000, 1000)
    report("longest lag at 1,000 a second", _longest_lag(seen, 30_000, 1000), " s", at_most=2)


def _print_positions(url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as database:
        while True:
            with suppress(psycopg.errors.UndefinedTable):
                query = "SELECT position FROM dynaferry_jobs WHERE position IS NOT NULL"
                for (text,) in database.execute(query):
                    position = json.loads(text)
                    shards = position["documents"]["follow"]["shards"]
                    complete = min((int(one["sequence"] or 0) for one in shards), default=0)
                    applied = position["checkpoint"]["counts"]["read"] - ITEMS
                    print(json.dumps([time.time(), applied, complete]), flush=True)
            time.sleep(0.05)


if __name__ == "__main__":
    _print_positions(sys.argv[1])
