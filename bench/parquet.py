"""Writing Parquet."""

import gzip
import shutil
import sys

from bench import data
from bench.running import flat, measure, median, ours, report

ITEMS = 300_000
_S, _N = "STRUCT(S VARCHAR)", "STRUCT(N VARCHAR)"
_TEXTS = ["pk", "sk", "status", "created", "email", "currency", "payment", "note"]
_ITEM = f"""STRUCT({", ".join(f"{name} {_S}" for name in _TEXTS)}, total {_N},
    gift STRUCT(BOOL BOOLEAN), tags STRUCT(SS VARCHAR[]),
    ship STRUCT(M STRUCT(street {_S}, city {_S}, zip {_S})),
    lines STRUCT(L STRUCT(M STRUCT(sku {_S}, qty {_N}, price {_N}))[]))"""
RUN_SQL = "import duckdb, sys; duckdb.sql(sys.argv[1])"
# With auto_detect left on, DuckDB takes five times as long.
_SELECT = f"""COPY (
    SELECT {", ".join(f"Item.{name}.S AS {name}" for name in _TEXTS)},
        Item.total.N::DECIMAL(18,2) AS total, Item.gift.BOOL AS gift, Item.tags.SS AS tags,
        {{'street': Item.ship.M.street.S, 'city': Item.ship.M.city.S, 'zip': Item.ship.M.zip.S}}
            AS ship,
        [{{'sku': l.M.sku.S, 'qty': l.M.qty.N::INTEGER, 'price': l.M.price.N::DECIMAL(18,2)}}
            FOR l IN Item.lines.L] AS lines
    FROM read_json('FILES', format='newline_delimited', auto_detect=false,
        records=true, columns={{Item: '{_ITEM}'}})
) TO 'out.parquet' (COMPRESSION zstd)"""


def _beside_duckdb(what, source, files, folder, cpu_goal=None, clock_goal=None):
    select = _SELECT.replace("FILES", str(files))
    their = median(5, [sys.executable, "-c", RUN_SQL, select], folder)
    our = median(5, ours("copy", source, "out.parquet"), folder)
    detail = f"(ours {our}; theirs {their})"
    report(what, our.cpu / their.cpu, "x DuckDB's CPU", at_most=cpu_goal, detail=detail)
    report(what, our.seconds / their.seconds, "x DuckDB's time", at_most=clock_goal)
    return our


def _single_files(folder):
    """The same orders in one file. Away from its manifests, each of its items must be checked."""
    inside = data.one_data_file(folder, ITEMS)
    away, lines = shutil.copy(inside, folder / "away.json.gz"), folder / "away.jsonl"
    with gzip.open(inside) as packed, lines.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return {
        "a data file in its export": inside,
        "a data file away from its export": away,
        "our own JSON Lines": lines,
    }


def parquet(folder):
    """300,000 orders, from an export to Parquet"""
    export = data.export_of(data.order, folder, ITEMS)
    our = _beside_duckdb("an export's folder", export, export / "data/*.json.gz", folder, 2, 1)
    for what, path in _single_files(folder).items():
        run = _beside_duckdb(what, path, path, folder)
        report(what, run.seconds / our.seconds, "x the folder's time", at_most=1.1)

    messy = measure(ours("copy", data.export_of(data.messy, folder, ITEMS), "out.parquet"), folder)
    report(
        "attributes that change type", messy.cpu / our.cpu, "x the orders' CPU", detail=f"({messy})"
    )

    large = data.export_of(data.order, folder, 10 * ITEMS)
    flat("one file", our, measure(ours("copy", large, "out.parquet"), folder))
    partitioned = "lake/", "--to-format=parquet", "--partition-by=status"
    runs = (measure(ours("copy", source, *partitioned), folder) for source in (export, large))
    flat("a partitioned folder", *runs)
