"""The SQL that creates an Athena table over the Parquet that dynaferry writes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.choice import sql_name

with needs_extra("parquet", "Writing Parquet"):
    import pyarrow as pa

# This keeps a statement well within Athena's 256 KB.
_FOLDERS_IN_A_STATEMENT = 50
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def athena_ddl(
    name: str, schema: Any, root: str, partitions: Sequence[str] = (), folders: Iterable[str] = ()
) -> str:
    """Return the statements that create the table and add its partitions.

    `folders` are the Hive paths under `root` that hold files, and `partitions` are the names in
    those paths.
    """
    table = f"`{sql_name(name) if name else 'items'}`"
    location = root.rstrip("/") if root.startswith("s3://") else "s3://BUCKET/FOLDER"
    columns = ",\n".join(f"  `{field.name}` {_type(field.type)}" for field in schema)
    names = list(map(sql_name, partitions))
    partitioned = ", ".join(f"`{name}` string" for name in names)
    lines = [
        f"CREATE EXTERNAL TABLE {table} (\n{columns}\n)",
        partitioned and f"PARTITIONED BY ({partitioned})",
        f"STORED AS PARQUET\nLOCATION {_literal(f'{location}/')};",
    ]
    # MSCK finds only the folders that are named exactly as the columns are, and so in lower case.
    if names != list(partitions):
        lines += _additions(table, location, names, sorted(set(folders)))
    elif names:
        lines.append(f"MSCK REPAIR TABLE {table};")
    return "\n".join(filter(None, lines))


def _additions(table: str, location: str, names: list[str], folders: list[str]) -> Iterator[str]:
    def partition(folder: str) -> str:
        values = (unquote(part.partition("=")[2]) for part in folder.split("/") if "=" in part)
        pairs = ", ".join(f"`{n}` = {_literal(v)}" for n, v in zip(names, values, strict=True))
        return f"  PARTITION ({pairs}) LOCATION {_literal(f'{location}/{folder}')}"

    # Hive reserves the name that stands for a missing value. Such folders get statements of their
    # own, so that a refusal does not keep the other folders out.
    for missing in (False, True):
        added = [
            partition(folder) for folder in folders if ("=__HIVE_DEFAULT_" in folder) == missing
        ]
        for start in range(0, len(added), _FOLDERS_IN_A_STATEMENT):
            some = "\n".join(added[start : start + _FOLDERS_IN_A_STATEMENT])
            yield f"ALTER TABLE {table} ADD IF NOT EXISTS\n{some};"


def _literal(text: str) -> str:
    text = text.replace("\\", "\\\\").replace("'", "\\'")
    text = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return f"'{text}'"


def _type(kind: Any) -> str:
    if pa.types.is_struct(kind):
        return f"struct<{','.join(f'`{field.name}`:{_type(field.type)}' for field in kind)}>"
    if pa.types.is_list(kind):
        return f"array<{_type(kind.value_type)}>"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return "boolean" if pa.types.is_boolean(kind) else str(kind)
