"""The file formats and the databases. Adding one takes its module and an entry here.

Modules are named and not imported, so that `--help` is instant and a missing extra matters only
to the jobs that need it.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A file format. Its functions are named as `module:function`, under `dynaferry`."""

    endings: tuple[str, ...] = ()
    # A file with no known ending is recognised by these first bytes.
    starts: tuple[bytes, ...] = ()
    # This pattern recognises the first bytes of a format in which they vary.
    start_pattern: bytes | None = None
    # This function turns an `Input` into its batches.
    reader: str
    # The reader honours these options. Others are refused.
    reader_options: frozenset[str] = frozenset()
    # The reader needs a stream that it can seek in.
    seeks: bool = False
    # This function writes the `Blocks` to a stream. It is empty for a format that is only read.
    writer: str = ""
    writer_options: frozenset[str] = frozenset()
    # This names a spool class whose blocks suit the writer better than lists of items do.
    spool: str | None = None
    # This function takes an item and the count of items before it. If the format cannot hold the
    # item, it returns the reason.
    item_check: str | None = None
    # This function turns items into lines. A format that has one can be written to a pipe.
    line_encoder: str | None = None


def _delimited(name: str, *endings: str) -> FileFormat:
    return FileFormat(
        endings=endings,
        reader=f"formats.csv.reader:read_{name}",
        reader_options=frozenset({"encoding", "delimiter", "skip_rows", "infer", "empty"})
        | {"quote", "escape", "columns", "null"},
        writer=f"formats.csv.writer:write_{name}",
        writer_options=frozenset({"delimiter", "no_formula_guard"}),
    )


FORMATS = {
    "csv": _delimited("csv", ".csv"),
    "tsv": _delimited("tsv", ".tsv", ".tab"),
    "json": FileFormat(
        endings=(".json",),
        starts=(b"{", b"["),
        reader="formats.json.reader:read_json",
        reader_options=frozenset({"encoding", "table", "array"}),
        writer="formats.json.writer:write_json_array",
        writer_options=frozenset({"plain"}),
    ),
    "jsonl": FileFormat(
        endings=(".jsonl", ".ndjson"),
        reader="formats.json.reader:read_json",
        reader_options=frozenset({"encoding", "table", "array"}),
        writer="formats.json.writer:write_json_lines",
        writer_options=frozenset({"plain"}),
        line_encoder="formats.json.writer:json_lines",
    ),
    "dynamodb-json": FileFormat(
        reader="formats.json.reader:read_json",
        reader_options=frozenset({"encoding", "table", "array"}),
        writer="formats.json.writer:write_json_lines",
    ),
    "mongodb-json": FileFormat(
        reader="formats.json.reader:read_json", reader_options=frozenset({"encoding", "array"})
    ),
    "emr": FileFormat(
        start_pattern=rb'[^\x00-\x03\n]+\x03\{\s*"',
        reader="formats.json.reader:read_emr",
        reader_options=frozenset({"encoding"}),
    ),
    "ion": FileFormat(
        endings=(".ion",),
        starts=(b"$ion_",),
        reader="formats.ion.reader:read_ion",
        reader_options=frozenset({"encoding"}),
        writer="formats.ion.writer:write_ion",
        line_encoder="formats.ion.writer:ion_lines",
    ),
    "parquet": FileFormat(
        endings=(".parquet",),
        starts=(b"PAR1",),
        reader="formats.parquet.reader:read_parquet",
        reader_options=frozenset({"empty", "null"}),
        seeks=True,
        writer="formats.parquet.writer:write_parquet",
        writer_options=frozenset({"athena_ddl"}),
        spool="connectors.files.parsed_spool:ParsedSpool",
    ),
    "xlsx": FileFormat(
        endings=(".xlsx", ".xlsm"),
        starts=(b"PK\x03\x04",),
        reader="formats.xlsx.reader:read_xlsx",
        reader_options=frozenset({"sheet", "skip_rows", "columns", "empty", "null"}),
        seeks=True,
        writer="formats.xlsx.writer:write_xlsx",
        item_check="formats.xlsx.writer:check_item",
    ),
}


@dataclass(frozen=True)
class DatabaseKind:
    """A database's classes, each of which is made from the text after a URL's `://`."""

    # These name its `Database`, which runs a query, and its `SqlConnection`, which holds items.
    queries: str
    tables: str


def _database(name: str) -> DatabaseKind:
    queries, tables = (
        f"connectors.{package}.{name}:{name.title()}" for package in ("sql", "sql_tables")
    )
    return DatabaseKind(queries, f"{tables}Tables")


# Each key is a URL's scheme.
DATABASES = {
    **dict.fromkeys(("postgresql", "postgres"), _database("postgresql")),
    **dict.fromkeys(("mysql", "mariadb"), _database("mysql")),
    "sqlite": _database("sqlite"),
}


def format_by_pattern(start: bytes) -> str | None:
    patterns = {name: one.start_pattern for name, one in FORMATS.items() if one.start_pattern}
    return next((name for name, pattern in patterns.items() if re.match(pattern, start)), None)


def load(reference: str) -> Any:
    """Import what an entry names."""
    module, _, name = reference.partition(":")
    return getattr(import_module(f"dynaferry.{module}"), name)
