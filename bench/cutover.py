"""Timing a short cut-over, and weighing the state of the job before it."""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.running import ask, ours, server_with

SETTLE = 5
_FOLLOWING_SECONDS = 10, 50


@dataclass
class Timed:
    verified_after: float
    # The job's state, soon after it is verified and 50,000 changes later.
    state_bytes: list
    pause: float


def time_cutover(folder, items):
    settings = {"items": items, "changes": 10**9, "changes_a_second": 1000, "live": True}
    with server_with(settings) as port, tempfile.TemporaryDirectory(dir=folder) as work:
        url = f"http://127.0.0.1:{port}"
        env = os.environ | {"AWS_ENDPOINT_URL": url, "DYNAFERRY_STATE_DIR": f"{work}/state"}
        command, began = ours("sync", "source", "target", "--quiet"), time.monotonic()
        # The server gives every table the same items, so the target has them from the start.
        job = subprocess.Popen([*command, "--verify", "--overwrite"], env=env, cwd=work)
        try:
            while not any(
                _is_verified(path) for path in Path(work).glob("state/jobs/*/status.json")
            ):
                assert job.poll() is None
                time.sleep(0.2)
            verified_after, sizes = time.monotonic() - began, []
            for seconds in _FOLLOWING_SECONDS:
                time.sleep(seconds)
                sizes.append(sum(map(_size, Path(work).glob("state/jobs/*/*"))))
            ask(url, "StopWriters")
            scanned, stopped = ask(url, "Stats")["read units"], time.monotonic()
            subprocess.run([*command, "--cutover", f"--settle={SETTLE}"], env=env, check=True)
            pause = time.monotonic() - stopped
            assert job.wait() == 0
            assert ask(url, "Stats")["read units"] == scanned
        finally:
            job.kill()
    return Timed(verified_after, sizes, pause)


def _is_verified(status):
    return json.loads(status.read_bytes()).get("verified")


def _size(path):
    """A database counts with what its log holds. SQLite reuses the log's file from 4 MB on."""
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return database.execute(query).fetchone()[0]
    is_passing = path.suffix in (".db-wal", ".db-shm") or path.suffix[1:].isdigit()
    return 0 if is_passing else path.stat().st_size
