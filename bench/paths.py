"""Each source, target and mode on ordinary data: beside pydynox, and alone."""

import sys
from pathlib import Path

from bench import data
from bench.pacing import sorted_input
from bench.running import PEERS, compare, measure, median, ours, report

ORDERS, ROWS = 300_000, 500_000
_SCRIPTS = Path(__file__).with_name("pydynox_scripts.py")
_TRANSFORM = """
def label(order):
    order["label"] = f"{order['status']}#{order['created']}"
    return order
"""
_COPY = "copy", "ddb://orders", "ddb://orders-copy"


def _peer(*arguments):
    return [PEERS / "python", _SCRIPTS, *arguments]


def _library(source, target):
    return [sys.executable, "-c", f"import dynaferry; dynaferry.copy({str(source)!r}, {target!r})"]


def beside_pydynox(folder, count):
    """For each job: our command, the script, the items written and the goal."""
    rows = count * ROWS // ORDERS
    rows_csv, orders_csv = data.rows_csv(folder, rows), data.orders_csv(folder, count)
    plain = data.orders_file(folder, count, "plain.jsonl")
    (folder / "label.py").write_text(_TRANSFORM)
    return {
        f"four-column CSV, {rows:,} rows": (
            ours("copy", rows_csv, "ddb://rows", *data.RENAMES),
            _peer("load_rows", rows_csv),
            rows,
            2,
        ),
        "eight-column CSV": (
            ours("copy", orders_csv, "ddb://orders", "--type=total:N"),
            _peer("load_csv", orders_csv),
            count,
            2,
        ),
        "plain JSON Lines to a table": (
            ours("copy", plain, "ddb://orders"),
            _peer("load_json", plain),
            count,
            2,
        ),
        "table to table with a transform": (
            ours(*_COPY, f"--transform={folder}/label.py:label"),
            _peer("transform"),
            count,
            2,
        ),
        "table to plain JSON": (
            ours("copy", "ddb://orders", "out.jsonl", "--plain"),
            _peer("to_json"),
            None,
            1.5,
        ),
    }


def alone(folder, count):
    """For each job that has no peer here: our command and the items written."""

    def load(ending):
        return ours("copy", data.orders_file(folder, count, ending), "ddb://orders"), count

    orders_csv, lines = data.orders_csv(folder, count), data.orders_file(folder, count, "jsonl")
    plain = data.orders_file(folder, count, "plain.jsonl")
    jobs = {
        "table to table": (ours(*_COPY), count),
        "with --set": (ours(*_COPY, "--set=label={status}#{created}"), count),
        "with --drop": (ours(*_COPY, "--drop=email"), count),
        "with --rename": (ours(*_COPY, "--rename=ship=address"), count),
        "with --select": (ours(*_COPY, "--select=pk,sk,total"), count),
        "with a nested --drop": (ours(*_COPY, "--drop=ship.zip"), count),
        "with --where": (ours(*_COPY, "--where=currency = 'EUR'"), count),
        "with --mask": (ours(*_COPY, "--mask=email"), count),
        "with --mode delete": (ours(*_COPY, "--mode=delete"), count),
        "our own .jsonl to a table": load("jsonl"),
        "a JSON array to a table": load("json"),
        "Ion to a table": load("ion"),
        "plain JSON Lines with --set": (
            ours("copy", plain, "ddb://orders", "--set=label={status}#{created}"),
            count,
        ),
        "verify, table with table": (ours("verify", *_COPY[1:]), None),
        "verify, file with table": (ours("verify", lines, "ddb://orders"), None),
        "inspect --all": (ours("inspect", "ddb://orders", "--all"), None),
        "library: table to table": (_library(*_COPY[1:]), count),
        "library: CSV to a table": (_library(orders_csv, "ddb://orders"), count),
        "library: plain JSON Lines to a table": (_library(plain, "ddb://orders"), count),
        "library: table to CSV": (_library("ddb://orders", "out.csv"), None),
    }
    endings = "csv", "ion", "jsonl", "jsonl.gz", "json", "parquet", "xlsx"
    for target in (*(f"out.{ending}" for ending in endings), "backup/"):
        jobs[f"table to {target}"] = ours("copy", "ddb://orders", target), None
    return jobs


def _compare(folder, count, runs):
    """The goals are for `ORDERS` items."""
    for what, (*commands, written, goal) in beside_pydynox(folder, count).items():
        our, their = (median(runs, one, folder, written, items=count) for one in commands)
        compare(what, our, their, goal if count == ORDERS else None)
        sooner = 1 if count == ORDERS else None
        report(f"{what}, by the clock", their.seconds / our.seconds, "x sooner", sooner)


def _time_alone(folder, count):
    for what, (command, written) in alone(folder, count).items():
        print(f"  {what}: {measure(command, folder, written, items=count)}", flush=True)


def startup(folder):
    """The command itself, the median of nine runs"""
    report("--help", median(9, ours("copy", "--help"), folder).seconds, " s", at_most=0.3)
    row = data.orders_csv(folder, 1)
    command = median(9, ours("copy", row, "ddb://orders"), folder, 1)
    report("a one-row load", command.cpu, " s CPU", at_most=0.25)
    library = median(9, _library(row, "ddb://orders"), folder, 1)
    report("the same through the library", library.cpu, " s CPU")


def quick(folder):
    """Start-up, 300,000 orders beside pydynox with one run of each, and sorted input"""
    startup(folder)
    _compare(folder, ORDERS, 1)
    sorted_input(folder)


def pydynox(folder):
    """300,000 orders beside pydynox, the median of three runs"""
    _compare(folder, ORDERS, 3)


def paths(folder):
    """300,000 orders on every other path"""
    _time_alone(folder, ORDERS)


def small(folder):
    """3,000 orders on every path"""
    _compare(folder, 3000, 3)
    _time_alone(folder, 3000)
