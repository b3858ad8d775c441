"""Reading a table from Python."""

import sys
from pathlib import Path

from bench.running import PEERS, compare, flat, measure, report

ITEMS = 300_000
_SCRIPTS = Path(__file__).with_name("read_scripts.py")


def reads(folder):
    """300,000 orders, out of a table into Python"""

    def run(name, count=ITEMS, python=sys.executable):
        return measure([python, _SCRIPTS, name, count], folder, items=count)

    our = sorted((run("to_pandas") for _ in range(3)), key=lambda run: run.cpu)[1]
    compare("to pandas, beside awswrangler", our, run("wrangler", python=PEERS / "python"), 8)
    for name in ("to_arrow", "to_polars"):
        report(name, (our := run(name)).cpu, " s CPU", detail=f"({our})")
    flat("a loop", run("loop"), run("loop", 10 * ITEMS))
