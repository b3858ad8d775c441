"""The same jobs through the command and through the library, small and large."""

import sys
import tempfile
import time

from bench import data
from bench.edits import bad_deploy
from bench.running import measure, ours
from support.continuous import at

_SQL = "SELECT status, count(*), sum(total) FROM items GROUP BY 1"
_TABLE, _COPY, _LAKE = "ddb://orders", "ddb://orders-copy", "iceberg://local/lake.orders"


def _library(call):
    names = "Read, Write, changes, copy, query, rewind, verify"
    return [sys.executable, "-c", f"from dynaferry import {names}\n{call}"]


def _jobs(folder, count, database):
    """For each job, in an order that makes each source first: the command and the call."""
    create, keys = "write=Write(create=True)", folder / "keys.txt"
    keys.write_text("".join(f"user-{n:09d}\n" for n in range(0, count, 10)))
    export, listed = str(data.export_of(data.order, folder, count)), f"id IN @{keys}"
    jobs, backup = {}, bad_deploy(folder, count)
    for name, url in (("SQLite", database), ("Iceberg", _LAKE)):
        jobs[f"table to {name}"] = (
            ("copy", _TABLE, url, "--create"),
            f"copy({_TABLE!r}, {url!r}, {create})",
        )
        jobs[f"verify, table with {name}"] = ("verify", _TABLE, url), f"verify{_TABLE, url}"
    return jobs | {
        "SQLite to a table": (
            ("copy", database, _COPY, "--table=orders"),
            f"copy({database!r}, {_COPY!r}, read=Read(table='orders'))",
        ),
        "Iceberg to a table": (("copy", _LAKE, _COPY), f"copy{_LAKE, _COPY}"),
        "query on a table": (("query", _TABLE, _SQL), f"query{_TABLE, _SQL}"),
        "query on an export": (("query", export, _SQL), f"query{export, _SQL}"),
        "a tenth of the keys, with IN @FILE": (
            ("copy", "ddb://source", "ddb://target", "--where", listed),
            f"copy('ddb://source', 'ddb://target', where={listed!r})",
        ),
        "changes of a stream": (("changes", "orders"), "for _ in changes('orders'): pass"),
        "changes of a backup": (("changes", backup), f"for _ in changes({backup!r}): pass"),
        "rewind": (
            ("rewind", "orders", backup, "--at", at(1), "--until", at(9)),
            f"rewind('orders', {backup!r}, at={at(1)!r}, until={at(9)!r})",
        ),
    }


def interfaces(folder):
    """3,000 and 300,000 orders, through the command and the library"""
    for count in (3000, 300_000):
        for interface in ("command", "library"):
            home = tempfile.mkdtemp(dir=folder)
            env = {
                "PYICEBERG_CATALOG__LOCAL__URI": f"sqlite:///{home}/catalog.db",
                "PYICEBERG_CATALOG__LOCAL__WAREHOUSE": f"file://{home}",
            }
            for what, (words, call) in _jobs(folder, count, f"sqlite:///{home}/shop.db").items():
                command = ours(*words) if interface == "command" else _library(call)
                stream = (
                    {"changes": count, "scan_began": time.time() - 60} if "stream" in what else {}
                )
                run = measure(command, folder, env=env, items=count, **stream)
                assert run.stats.get("streamed", 0) == stream.get("changes", 0)
                print(f"  {what}, {count:,}, {interface}: {run}", flush=True)
