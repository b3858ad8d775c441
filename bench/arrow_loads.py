"""Parquet, frames and Arrow streams into a table."""

import sys
from pathlib import Path

import duckdb

from bench import data
from bench.running import PEERS, compare, flat, measure, median, ours
from dynaferry.model.values import plain_json

ROWS = 300_000
_SCRIPTS = str(Path(__file__).with_name("arrow_load_scripts.py"))
_PEER = PEERS / "python"


def orders_parquet(folder, times=1):
    """As DuckDB writes the orders: structs, lists and doubles. pydynox takes no datetime."""
    lines, path = folder / "orders.jsonl", folder / f"orders-{times}.parquet"
    if not lines.exists():
        with lines.open("w") as file:
            file.writelines(plain_json({"M": data.order(n)}) + "\n" for n in range(ROWS))
    if not path.exists():
        with duckdb.connect() as database:
            database.sql("SET enable_progress_bar = false")
            database.sql(f"""COPY (
                SELECT pk AS myHashKey, sk || '#' || range AS myRangeKey,
                    * EXCLUDE (pk, sk, range) REPLACE (created::VARCHAR AS created)
                FROM read_json('{lines}'), range({times})
            ) TO '{path}'""")
    return path


def _median(command, folder):
    return median(3, command, folder, ROWS)


def parquet_load(folder):
    """300,000 orders from DuckDB's Parquet into a table"""
    path = orders_parquet(folder)
    our = _median(ours("copy", path, "ddb://rows"), folder)
    their = _median([_PEER, _SCRIPTS, "pydynox_parquet", path], folder)
    compare("against pyarrow and pydynox, the median of three runs", our, their, 2)
    large = orders_parquet(folder, 10)
    flat("Parquet", our, measure(ours("copy", large, "ddb://rows"), folder, 10 * ROWS))


def frame_load(folder):
    """300,000 orders from a frame into a table. Both sides build it with pandas.read_parquet"""
    path = orders_parquet(folder)
    our = _median([sys.executable, _SCRIPTS, "our_frame", path], folder)
    their = _median([_PEER, _SCRIPTS, "pydynox_frame", path], folder)
    compare("against pyarrow and pydynox, the median of three runs", our, their, 2)
    print(f"  building the frame alone: {measure([_PEER, _SCRIPTS, 'only_frame', path], folder)}")
    streams = (
        measure(
            [sys.executable, _SCRIPTS, "our_stream", orders_parquet(folder, n)], folder, n * ROWS
        )
        for n in (1, 10)
    )
    flat("an Arrow stream", *streams)
