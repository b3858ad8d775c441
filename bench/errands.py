"""Fetching keys that a file lists, and SQL over an export."""

import sys

from bench import data
from bench.parquet import RUN_SQL
from bench.running import flat, measure, median, ours, report

_TABLE_ITEMS, _KEYS, _ORDERS = 1_000_000, 10_000, 300_000
_SQL = "SELECT status, count(*), sum(total) FROM items GROUP BY 1"
_THEIR_SQL = """SELECT Item.status.S, count(*), sum(Item.total.N::DECIMAL(18,2))
    FROM read_json('EXPORT/data/*.json.gz'OPTIONS) GROUP BY 1"""
# DuckDB is fastest if it is told the types of just the two attributes.
_TYPED = """, format='newline_delimited', auto_detect=false, records=true,
    columns={Item: 'STRUCT(status STRUCT(S VARCHAR), total STRUCT(N VARCHAR))'}"""


def _fetch(folder, keys, items):
    path = folder / f"ids-{keys}.txt"
    path.write_text("".join(f"user-{n * (items // keys):09d}\n" for n in range(keys)))
    command = ours("copy", "ddb://source", "ddb://target", "--where", f"id IN @{path}")
    return measure(command, folder, keys, items=items)


def errands(folder):
    """10,000 keys from a table of a million, and a GROUP BY on an export of 300,000 orders"""
    run = _fetch(folder, _KEYS, _TABLE_ITEMS)
    others = run.stats.get("scanned", 0) + run.stats["different keys read"] - _KEYS
    detail = (
        f"({run.stats['keys read']:,} reads of {run.stats['different keys read']:,} keys; {run})"
    )
    report("IN @FILE", others, " other items read", at_most=0, detail=detail)
    flat("IN @FILE of 100,000", *(_fetch(folder, n, 10 * n) for n in (100_000, 1_000_000)))

    export = data.export_of(data.order, folder, _ORDERS)
    our = median(5, ours("query", export, _SQL), folder)
    for what, options, goal in (
        ("read_json", "", 1.5),
        ("read_json given the types", _TYPED, None),
    ):
        sql = _THEIR_SQL.replace("OPTIONS", options).replace("EXPORT", str(export))
        their = median(3, [sys.executable, "-c", f"{RUN_SQL}.fetchall()", sql], folder)
        detail = f"(ours {our}; theirs {their})"
        report("query", our.cpu / their.cpu, f"x the CPU of {what}", at_most=goal, detail=detail)
    large = data.export_of(data.order, folder, 10 * _ORDERS)
    flat("query", our, measure(ours("query", large, _SQL), folder))
