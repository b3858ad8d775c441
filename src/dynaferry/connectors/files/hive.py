"""The `name=value` folders in which Hive, Spark, Athena, DuckDB and pandas keep a column."""

import re
from itertools import takewhile
from urllib.parse import unquote

from dynaferry.aws.storage.base import File
from dynaferry.connectors.files.listing import Listing

_PARTITION = re.compile(r"([^=]+)=([^=]*)")
MISSING = "__HIVE_DEFAULT_PARTITION__"


def partition_of(file: File, listing: Listing) -> dict[str, str]:
    """Return the values in a file's `name=value` folders. A missing value is empty.

    The folders are those inside the source, and those that the source's own path ends with.
    """
    if listing.kind == "file":
        return {}
    outside = without_partitions(listing.root)
    folders = _names(file.path)[len(_names(outside)) : -1]
    pairs = (match.groups() for match in map(_PARTITION.fullmatch, folders) if match)
    return {_unescaped(name): "" if text == MISSING else _unescaped(text) for name, text in pairs}


def without_partitions(folder: str) -> str:
    """Return the path without the `name=value` folders that it ends with."""
    names = folder.split("/")
    count = len(list(takewhile(_PARTITION.fullmatch, reversed(names))))
    return "/".join(names[: len(names) - count])


def names_above(path: str) -> list[str]:
    """Return the names in the `name=value` folders that a path ends with. A folder ends in `/`."""
    folder = path.rpartition("/")[0]
    ending = _names(folder[len(without_partitions(folder)) :])
    return [_unescaped(name.partition("=")[0]) for name in ending]


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
