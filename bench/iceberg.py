"""Iceberg tables, in a SQL catalog and a local folder."""

import json
import os
import re
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from bench import data
from bench.running import PEERS, ask, compare, flat, measure, ours, report, server_with
from dynaferry.cli.demo.emulator import isolated_environment

ITEMS, ROWS = 300_000, 500_000
URL = "iceberg://local/lake.orders"
_SCRIPTS = Path(__file__).with_name("iceberg_scripts.py")
_COPY = ours("copy", "ddb://orders", URL, "--create")
_THEIR_COPY = [PEERS / "python", _SCRIPTS, "copy"]


class _Lake:
    """A new catalog, with its own state folder, which holds the cache of digests."""

    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.env = {
            "PYICEBERG_CATALOG__LOCAL__URI": f"sqlite:///{self.folder}/catalog.db",
            "PYICEBERG_CATALOG__LOCAL__WAREHOUSE": self.folder.as_uri(),
            "DYNAFERRY_STATE_DIR": f"{self.folder}/state",
        }

    def run(self, command, written=None, env=None, **server):
        return measure(command, self.folder, written, env=self.env | (env or {}), **server)

    def fill(self, command, count):
        run = self.run(command, items=count)
        assert _rows(self.metadata()) == count
        return run

    def result_of(self, python, name, *arguments):
        self.run([python, _SCRIPTS, name, self.folder / "result", *arguments])
        return json.loads((self.folder / "result").read_bytes())

    def location(self):
        with closing(sqlite3.connect(self.folder / "catalog.db")) as catalog:
            query = "SELECT metadata_location FROM iceberg_tables WHERE table_name = 'orders'"
            return Path(catalog.execute(query).fetchone()[0].removeprefix("file://"))

    def metadata(self):
        return json.loads(self.location().read_bytes())


def _total(metadata, what):
    return int(metadata["snapshots"][-1]["summary"][f"total-{what}"])


def _rows(metadata):
    return _total(metadata, "records") - _total(metadata, "position-deletes")


def _median(runs):
    return sorted(runs, key=lambda run: run.cpu)[len(runs) // 2]


def iceberg_copies(folder):
    """Orders, from a table to Iceberg and back"""
    for count, goal in ((3000, None), (ITEMS, 3)):
        pairs = [[_Lake(folder).fill(c, count) for c in (_COPY, _THEIR_COPY)] for _ in range(3)]
        our, their = map(_median, zip(*pairs, strict=True))
        compare(f"{count:,} orders, beside pydynox and PyIceberg", our, their, goal)
    call = f"import dynaferry as d; d.copy('ddb://orders', {URL!r}, write=d.Write(create=True))"
    run = _Lake(folder).fill([sys.executable, "-c", call], ITEMS)
    report("the library call", run.cpu, " s CPU", detail=f"({run})")
    sizes = {count: _Lake(folder) for count in (ITEMS, 10 * ITEMS)}
    flat("table to Iceberg", *(lake.fill(_COPY, count) for count, lake in sizes.items()))
    partitioned = [*_COPY, "--partition-by", "status"]
    flat("the same in four partitions", *(_Lake(folder).fill(partitioned, n) for n in sizes))
    back = ours("copy", URL, "ddb://orders-copy")
    flat("Iceberg to a table", *(lake.run(back, count) for count, lake in sizes.items()))
    run = sizes[ITEMS].run(ours("verify", "ddb://orders", URL), items=ITEMS)
    report("verify", run.cpu, " s CPU", detail=f"({run})")


@contextmanager
def _syncing(lake, rows):
    """Start a sync. Gives its folder in /proc, and a function that commits 1,000 more changes."""
    with server_with({"items": rows}) as port:
        url, expected = f"http://127.0.0.1:{port}", rows
        env = isolated_environment() | lake.env | {"AWS_ENDPOINT_URL": url}
        command = ours("sync", "orders", URL, "--create", "--commit-every", "0.1", "--quiet")

        def wait():
            seen = None
            while process.poll() is None:
                time.sleep(0.02)
                try:
                    location = lake.location()
                except (sqlite3.OperationalError, TypeError):
                    # The job has not made the table yet.
                    continue
                if location != seen:
                    seen, metadata = location, json.loads(location.read_bytes())
                    position = json.loads(metadata["properties"].get("dynaferry.position", "null"))
                    if position and position["checkpoint"]["counts"].get("read") == expected:
                        return metadata
            raise AssertionError("The sync has ended.")

        def commit():
            nonlocal expected
            expected += 1000
            ask(url, "ChangeOrders")
            return wait()

        with subprocess.Popen(command, env=env, cwd=lake.folder) as process:
            try:
                wait()
                yield Path(f"/proc/{process.pid}"), commit
            finally:
                process.send_signal(signal.SIGINT)


def _cpu(process):
    user, system = (process / "stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) / 1024


def _cpu_of_commit(lake, rows, commits=20):
    """All of the job's CPU counts, so reading the stream does, and merging small files."""
    with _syncing(lake, rows) as (process, commit):
        commit()
        before = _cpu(process)
        for _ in range(commits):
            commit()
        return (_cpu(process) - before) / commits


def _changes_file(folder, rows, round):
    """Plain JSON, in which a deleted order has the attribute `gone`."""
    typed, path = folder / "changes.jsonl", folder / f"changes-{rows}-{round}.jsonl"
    changes = data.scattered_changes(rows, round)
    items = (item | ({"gone": {"BOOL": True}} if gone else {}) for item, gone in changes)
    typed.write_bytes(b"".join(data.encoded({"Item": item}) + b"\n" for item in items))
    measure(ours("copy", typed, path, "--plain"), folder)
    return typed, path


def iceberg_commits(folder):
    """900 updates and 100 deletes, scattered over an Iceberg table of orders"""
    theirs = _Lake(folder)
    theirs.fill(_THEIR_COPY, ROWS)
    plain = [_changes_file(folder, ROWS, round)[1] for round in range(4)]
    their = statistics.median(theirs.result_of(PEERS / "python", "change", *plain[:3]))
    their_process = theirs.run([PEERS / "python", _SCRIPTS, "change", "result", plain[3]])
    lakes = {rows: _Lake(folder) for rows in (ROWS, 10 * ROWS)}
    small, large = (_cpu_of_commit(lake, rows) for rows, lake in lakes.items())
    detail = f"(ours {small:.3f} s CPU; theirs {their:.2f} s)"
    report("a commit of a sync, beside PyIceberg", their / small, "x less CPU", 20, detail=detail)
    report("at ten times the rows", large / small, "x", at_most=2, detail=f"({large:.3f} s CPU)")
    for rows, lake in lakes.items():
        caches = {"warm": {}, "cold": {"DYNAFERRY_STATE_DIR": f"{lake.folder}/other"}}
        for round, (cache, env) in enumerate(caches.items(), 100):
            typed, _ = _changes_file(folder, rows, round)
            # The table still belongs to the stopped sync, and `--restart` takes it over.
            command = ours("copy", typed, URL, "--delete-where", "gone = true", "--restart")
            run = lake.run(command, env=env)
            assert rows - 2300 <= _rows(lake.metadata()) < rows - 2100
            what = f"a whole `copy` into {rows:,} rows, with a {cache} cache"
            if rows == ROWS:
                compare(what, run, their_process)
            else:
                report(what, run.cpu, " s CPU", detail=f"({run})")


def iceberg_upkeep(folder):
    """500 such commits to 500,000 orders"""
    lake, kept, megabytes, cpu = _Lake(folder), {}, [], []
    wear = {
        "the most deleted rows": lambda metadata: _total(metadata, "position-deletes"),
        "the most files": lambda one: _total(one, "data-files") + _total(one, "delete-files"),
    }
    with _syncing(lake, ROWS) as (process, commit):
        for number in range(1, 501):
            metadata = commit()
            megabytes.append(_peak_megabytes(process))
            cpu.append(_cpu(process))
            kept.setdefault("the first", (number, metadata))
            for name, of in wear.items():
                if name not in kept or of(metadata) > of(kept[name][1]):
                    kept[name] = number, metadata
    kept["the last"] = number, metadata
    early, late = megabytes[49], megabytes[-1]
    detail = f"({early:.0f} MB; {late:.0f} MB)"
    report("memory after 500 commits, beside 50", late / early, "x", at_most=1.3, detail=detail)
    for start in (0, 400):
        each = (cpu[start + 99] - cpu[start]) / 99
        report(f"commits {start + 1} to {start + 100}", 1000 * each, " ms CPU each")
    first = {}
    for name, (number, metadata) in kept.items():
        for reader, seconds in _read(lake, number, metadata).items():
            ratio = seconds / first.setdefault(reader, seconds)
            what = f"a full read by {reader} after commit {number}, {name}"
            report(what, ratio, "x", at_most=2, detail=f"({seconds:.2f} s CPU)")


def _read(lake, number, metadata):
    """Return each reader's CPU for the table as it was, whose files have not yet expired."""
    path, name = lake.location().with_name(f"{number}-kept.metadata.json"), f"lake.at{number}"
    if not path.exists():
        path.write_text(json.dumps(metadata))
        lake.run([sys.executable, _SCRIPTS, "register", name, path])
    rows, seconds = lake.result_of(sys.executable, "read", path)
    assert rows == _rows(metadata), rows
    our = lake.run(ours("copy", f"iceberg://local/{name}", "ddb://orders-copy"), rows)
    return {"chdb": seconds, "dynaferry": our.cpu}
