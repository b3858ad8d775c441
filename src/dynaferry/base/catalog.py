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
    # First bytes, by which a file with no known ending is recognised.
    starts: tuple[bytes, ...] = ()
    # A pattern for them, where they are not fixed.
    start_pattern: bytes | None = None
    # From an `Input` to its batches.
    reader: str
    # The options that the reader honours. Others are refused.
    reader_options: frozenset[str] = frozenset()
    # The reader needs a stream that it can seek in.
    seeks: bool = False
    # Writes the `Blocks` to a stream. Empty for a format that is only read.
    writer: str = ""
    writer_options: frozenset[str] = frozenset()
    # The class of a spool whose blocks suit the writer better than lists of items do.
    spool: str | None = None
    # From an item and the count before it, to the reason why it does not fit, if it does not.
    item_check: str | None = None
    # For a format with one item to a line: from items to their lines. It can go down a pipe.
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

# A URL's scheme, and the `Database` class that is made from what follows its `://`.
DATABASES = {
    "postgresql": "connectors.sql.postgresql:Postgresql",
    "postgres": "connectors.sql.postgresql:Postgresql",
    "mysql": "connectors.sql.mysql:Mysql",
    "mariadb": "connectors.sql.mysql:Mysql",
    "sqlite": "connectors.sql.sqlite:Sqlite",
}


def format_by_pattern(start: bytes) -> str | None:
    patterns = {name: one.start_pattern for name, one in FORMATS.items() if one.start_pattern}
    return next((name for name, pattern in patterns.items() if re.match(pattern, start)), None)


def load(reference: str) -> Any:
    """Import what an entry names."""
    module, _, name = reference.partition(":")
    return getattr(import_module(f"dynaferry.{module}"), name)
