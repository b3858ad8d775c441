"""The index that pandas keeps beside a frame's columns."""

import re
from typing import Any

from dynaferry.base.extras import needs_extra

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa

_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__|__null_dask_index__")


def row_numbers(schema: Any, expected: frozenset[str]) -> frozenset[str]:
    """Return the columns that hold an unnamed index of whole numbers that the job does not name."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    # An index is also stored under such a name if a column has its own.
    named = {one.get("field_name") for one in described if _is_name(one.get("name"))}
    return frozenset(
        field.name
        for field in schema
        if _UNNAMED_INDEX.fullmatch(field.name)
        and pa.types.is_integer(field.type)
        and field.name not in named | expected
    )


def range_indexes(schema: Any) -> dict[str, range]:
    """Return the named indexes that are stored only as their start, stop and step."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict)
        and _is_name(index["name"])
        and str(index["name"]) not in schema.names
    }


def _is_name(name: object) -> bool:
    return name not in (None, "") and not _UNNAMED_INDEX.fullmatch(str(name))
