"""Copying a table into PostgreSQL."""

import subprocess
import sys
from pathlib import Path

from bench.running import PEERS, compare, flat, measure, ours, script
from support import servers

ITEMS = 300_000
_SCRIPTS = Path(__file__).with_name("pydynox_scripts.py")


def _ask(url, function, statement):
    """The drivers stay out of this process, whose memory every measured one begins with."""
    code = f"from support.sql import {function}; print({function}({url!r}, {statement!r}))"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def to_database(folder):
    """300,000 orders, from a table to PostgreSQL"""
    with servers.postgresql() as url:

        def run(command, count=ITEMS, table="orders"):
            measured = measure(command, folder, items=count)
            assert _ask(url, "select", f"SELECT count(*) FROM {table}") == f"[({count},)]"
            _ask(url, "execute", f"DROP TABLE {table}")
            return measured

        def median(command):
            return sorted((run(command) for _ in range(3)), key=lambda run: run.cpu)[1]

        our = median(copy := ours("copy", "ddb://orders", url, "--create"))
        their = median([PEERS / "python", _SCRIPTS, "to_postgresql", url])
        compare("beside pydynox and psycopg's COPY", our, their, 2)
        dlt = script("dlt_to_postgresql", url, python=PEERS / "python")
        compare("beside dlt", our, run(dlt, table="dlt.orders"), 15)
        flat("table to PostgreSQL", our, run(copy, 10 * ITEMS))
