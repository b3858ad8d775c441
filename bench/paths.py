"""Each source, target and mode on ordinary data: beside pydynox, and beside a plain copy."""

import sys
from pathlib import Path

from bench import data
from bench.pacing import sorted_input
from bench.running import PEERS, compare, median, ours, report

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
    load = "copy", orders_csv, "ddb://orders", "--type=total:N"
    return {
        f"four-column CSV, {rows:,} rows": (
            ours("copy", rows_csv, "ddb://rows", *data.RENAMES),
            _peer("load_rows", rows_csv),
            rows,
            2,
        ),
        "eight-column CSV": (ours(*load), _peer("load_csv", orders_csv), count, 2),
        "the same with --mode insert": (
            ours(*load, "--mode=insert"),
            _peer("insert_csv", orders_csv),
            count,
            2.5,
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


def beside_a_copy(folder, count):
    """For each job: our command, the items written and the bound."""

    def load(ending):
        return ours("copy", data.orders_file(folder, count, ending), "ddb://orders")

    return {
        "with --set": (ours(*_COPY, "--set=label={status}#{created}"), count, 1.5),
        "with --drop": (ours(*_COPY, "--drop=email"), count, 1.5),
        "our own .jsonl to a table": (load("jsonl"), count, 1.7),
        "verify, table with table": (ours("verify", *_COPY[1:]), None, 2),
        "table to CSV": (ours("copy", "ddb://orders", "out.csv"), None, 2.5),
        "table to Ion": (ours("copy", "ddb://orders", "out.ion"), None, 2.5),
        "Ion to a table": (load("ion"), count, 4),
    }


def others(folder, count):
    """As `beside_a_copy`, for the jobs that have no bound."""
    orders_csv, lines = data.orders_csv(folder, count), data.orders_file(folder, count, "jsonl")
    plain = data.orders_file(folder, count, "plain.jsonl")
    jobs = {
        "with --rename": (ours(*_COPY, "--rename=ship=address"), count),
        "with --select": (ours(*_COPY, "--select=pk,sk,total"), count),
        "with a nested --drop": (ours(*_COPY, "--drop=ship.zip"), count),
        "with --where": (ours(*_COPY, "--where=currency = 'EUR'"), count),
        "with --mask": (ours(*_COPY, "--mask=email"), count),
        "with --mode delete": (ours(*_COPY, "--mode=delete"), count),
        "with --mode merge": (ours(*_COPY, "--mode=merge"), count),
        "with --newer-by": (ours(*_COPY, "--newer-by=created"), count),
        "a JSON array to a table": (
            ours("copy", data.orders_file(folder, count, "json"), "ddb://orders"),
            count,
        ),
        "plain JSON Lines with --set": (
            ours("copy", plain, "ddb://orders", "--set=label={status}#{created}"),
            count,
        ),
        "verify, file with table": (ours("verify", lines, "ddb://orders"), None),
        "inspect --all": (ours("inspect", "ddb://orders", "--all"), None),
        "library: table to table": (_library(*_COPY[1:]), count),
        "library: CSV to a table": (_library(orders_csv, "ddb://orders"), count),
        "library: plain JSON Lines to a table": (_library(plain, "ddb://orders"), count),
        "library: table to CSV": (_library("ddb://orders", "out.csv"), None),
    }
    for target in ("out.jsonl", "out.jsonl.gz", "out.json", "backup/", "out.parquet", "out.xlsx"):
        jobs[f"table to {target}"] = ours("copy", "ddb://orders", target), None
    return {what: (*job, None) for what, job in jobs.items()}


def _compare(folder, count, runs, against_a_copy):
    """The goals are for `ORDERS` items."""

    def run(command, written, runs=runs):
        return median(runs, command, folder, written, items=count)

    for what, (our, their, written, goal) in beside_pydynox(folder, count).items():
        compare(what, run(our, written), run(their, written), goal if count == ORDERS else None)
    plain = run(ours(*_COPY), count)
    print(f"  table to table, unchanged: {plain}", flush=True)
    for what, (command, written, bound) in against_a_copy.items():
        our, bound = run(command, written, runs if bound else 1), bound if count == ORDERS else None
        report(what, our.cpu / plain.cpu, "x the copy's CPU", at_most=bound, detail=f"({our})")


def startup(folder):
    """The command itself, the median of nine runs"""
    report("--help", median(9, ours("copy", "--help"), folder).seconds, " s", at_most=0.3)
    row = data.orders_csv(folder, 1)
    command = median(9, ours("copy", row, "ddb://orders"), folder, 1)
    report("a one-row load", command.cpu, " s CPU", at_most=0.25)
    library = median(9, _library(row, "ddb://orders"), folder, 1)
    report("the same through the library", library.cpu, " s CPU")


def quick(folder):
    """300,000 orders on the main paths, one run of each"""
    startup(folder)
    _compare(folder, ORDERS, 1, beside_a_copy(folder, ORDERS))
    sorted_input(folder)


def paths(folder):
    """300,000 orders on every path; where there is a bound, the median of three runs"""
    _compare(folder, ORDERS, 3, beside_a_copy(folder, ORDERS) | others(folder, ORDERS))


def small(folder):
    """3,000 orders on every path"""
    _compare(folder, 3000, 3, beside_a_copy(folder, 3000) | others(folder, 3000))
