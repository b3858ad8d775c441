"""Writing Parquet."""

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
    FROM read_json('EXPORT/data/*.json.gz', format='newline_delimited', auto_detect=false,
        records=true, columns={{Item: '{_ITEM}'}})
) TO 'out.parquet' (COMPRESSION zstd)"""


def parquet(folder):
    """300,000 orders, from an export to Parquet"""
    export = data.export_of(data.order, folder, ITEMS)
    select = _SELECT.replace("EXPORT", str(export))
    their = median(5, [sys.executable, "-c", RUN_SQL, select], folder)
    our = median(5, ours("copy", export, "out.parquet"), folder)
    detail = f"(ours {our}; theirs {their})"
    report("one file", our.cpu / their.cpu, "x DuckDB's CPU", at_most=2, detail=detail)

    messy = measure(ours("copy", data.export_of(data.messy, folder, ITEMS), "out.parquet"), folder)
    report(
        "attributes that change type", messy.cpu / our.cpu, "x the orders' CPU", detail=f"({messy})"
    )

    large = data.export_of(data.order, folder, 10 * ITEMS)
    flat("one file", our, measure(ours("copy", large, "out.parquet"), folder))
    partitioned = "lake/", "--to-format=parquet", "--partition-by=status"
    runs = (measure(ours("copy", source, *partitioned), folder) for source in (export, large))
    flat("a partitioned folder", *runs)
