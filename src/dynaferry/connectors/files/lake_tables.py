"""Delta Lake, Iceberg and Hudi tables, whose Parquet files still hold rows that were deleted."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File, Store
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.hive import without_partitions
from dynaferry.connectors.files.listing import Listing
from dynaferry.formats.registry import format_by_name

# These limit the search for a log that is outside the source: the folders, and the files in each.
_SEARCHED_FOLDERS = 10
_SEARCHED_FILES = 1000


@dataclass(frozen=True)
class _Kind:
    """A table format, known by a file in the folder `log`."""

    name: str
    log: str
    log_file: str
    # This is the advice on how to read the rows of the table at `{table}`.
    remedy: str


_AS_PLAIN = "Write its current rows as plain Parquet, and load that folder. "
_KINDS = (
    _Kind(
        "a Delta Lake",
        "_delta_log",
        r".+",
        _AS_PLAIN + "In Python: pyarrow.dataset.write_dataset(deltalake.DeltaTable({table!r})"
        ".to_pyarrow_dataset(), 'plain', format='parquet')",
    ),
    _Kind(
        "an Iceberg",
        "metadata",
        r"(v[0-9]+|[0-9]+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?",
        "Name it by its catalog instead, as iceberg://CATALOG/NAMESPACE.TABLE",
    ),
    _Kind(
        "a Hudi",
        ".hoodie",
        r".+",
        _AS_PLAIN + "In Spark: spark.read.format('hudi').load({table!r}).write.parquet('plain')",
    ),
)


def refuse_lake_tables(store: Store, listing: Listing) -> None:
    """Raise if the folder or glob holds a Delta Lake, Iceberg or Hudi table, or a part of one."""
    for kind in _KINDS:
        pattern = re.compile(rf"(?:(.*)/)?{re.escape(kind.log)}/{kind.log_file}")
        for file in chain(listing.files, _log_files(store, listing, kind)):
            if match := pattern.fullmatch(file.path):
                table = match[1] or "."
                raise DynaferryError(
                    f"{table} is {kind.name} table, whose files also hold rows that were deleted "
                    f"or replaced. {kind.remedy.format(table=table)}."
                )


def _log_files(store: Store, listing: Listing, kind: _Kind) -> Iterator[File]:
    for folder in _possible_tables(store, listing):
        try:
            yield from islice(store.under(posixpath.join(folder, kind.log)), _SEARCHED_FILES)
        except PermissionError:
            continue
        except AwsError as error:
            # A policy may cover only the source's own prefix.
            if not error.denied:
                raise


def _possible_tables(store: Store, listing: Listing) -> list[str]:
    """List the folders that may hold a table whose log the listing would not show."""
    paths = [file.path for file in listing.files if format_by_name(file.path) == "parquet"]
    if not paths:
        return []
    inner = dict.fromkeys(map(posixpath.dirname, paths)) if listing.kind == "glob" else ()
    root = store.absolute(listing.root or ".")
    folders: dict[str, None] = {}
    for folder in (root, *islice(inner, _SEARCHED_FOLDERS)):
        table = without_partitions(store.absolute(folder or "."))
        # Iceberg keeps `data` beside `metadata`.
        folders |= dict.fromkeys((table, table.removesuffix("/data")))
    return [one for one in folders if one != "s3:/" and (listing.kind, one) != ("folder", root)]
