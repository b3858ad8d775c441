"""Jobs with the workers that they choose for themselves, beside the same jobs in one process."""

from bench import data
from bench.running import measure, ours, report
from dynaferry.base.cores import usable_cores

SMALL, LARGE = 5000, 500_000
_TRANSFORMS = """
import hashlib

def label(order):
    order["label"] = f"{order['status']}#{order['created']}"
    return order

def sign(order):
    order["signature"] = hashlib.pbkdf2_hmac("sha256", order["status"].encode(), b"salt", 100)
    return order
"""


def jobs(folder, count):
    """Each job's arguments."""
    (folder / "shapes.py").write_text(_TRANSFORMS)
    label, sign = (f"--transform={folder}/shapes.py:{name}" for name in ("label", "sign"))
    rows, plain = data.orders_csv(folder, count), data.orders_file(folder, count, "plain.jsonl")
    copy = "copy", "ddb://orders", "ddb://orders-copy"
    return {
        "CSV to a table": ("copy", rows, "ddb://orders"),
        "table to table, a cheap transform": (*copy, label),
        "table to table, a costly transform": (*copy, sign),
        "CSV to JSON Lines, a cheap transform": ("copy", rows, "out.jsonl", label),
        "plain JSON Lines to CSV": ("copy", plain, "out.csv"),
        "table to CSV": ("copy", "ddb://orders", "out.csv"),
        "table to Ion": ("copy", "ddb://orders", "out.ion"),
        "table to plain JSON": ("copy", "ddb://orders", "out.jsonl", "--plain"),
        "table to a Parquet folder": ("copy", "ddb://orders", "out/", "--to-format=parquet"),
        "verify": ("verify", "ddb://orders", "ddb://orders-copy"),
        "inspect --all": ("inspect", "ddb://orders", "--all"),
    }


def compare_with_one_process(what, arguments, folder, count):
    one, chosen = (
        measure(ours(*arguments, *more), folder, items=count) for more in (["--workers=1"], [])
    )
    report(
        f"{what}, {count:,}",
        one.seconds / chosen.seconds,
        "x sooner",
        # A job that starts no workers is only as fast, and the clock is noisy.
        at_least=0.8,
        detail=f"for {chosen.cpu / one.cpu:.2f}x the CPU (default {chosen}; one process {one})",
    )


def cores(folder):
    """Nested orders, by default and with --workers 1"""
    print(f"  The jobs share {usable_cores()} cores with the server.")
    for count in (SMALL, LARGE):
        for what, arguments in jobs(folder, count).items():
            compare_with_one_process(what, arguments, folder, count)
