"""Finding the Parquet files that a new one may be queried together with."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import BinaryIO

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File, Store

# Only this many of the last names are looked at. If names hold a date, those are the newest.
_FILES, _FOLDERS = 20, 3
_DATED = re.compile(r"([^=]+=)?[0-9][0-9TZ:._-]*|.*[0-9]{4}-?[0-9]{2}-?[0-9]{2}.*")


def neighbours_of(store: Store, path: str) -> Iterator[tuple[str, Callable[[], BinaryIO]]]:
    """Yield the other Parquet files in a path's folder, and in folders with a similar path.

    A similar path differs only in its digits, as `m=02/d=01` does from `m=01/d=31`.
    """
    if path == "-":
        return
    own, is_folder = store.absolute(path).rstrip("/"), path.endswith("/")
    *above, name = own.split("/")
    # The bucket's name is never treated as a dated folder.
    fixed = 3 if store.remote else 1
    if len(above) < fixed:
        return
    depth = len(above) - len(list(takewhile(_DATED.fullmatch, reversed(above[fixed:]))))
    folders = _similar_folders(store, "/".join(above[:depth]), above[depth:] + [name] * is_folder)
    files: list[File] = []
    try:
        for folder in islice((one for one in folders if one != own), _FOLDERS):
            if is_folder:
                files += islice(filter(_is_parquet, store.under(folder)), 1)
            else:
                files += (one for one in store.entries(folder)[0] if _is_parquet(one))
    except AwsError as error:
        # A policy may allow access to the target's own folder alone.
        if not error.denied:
            raise
    others = (file for file in files if file.path != own)
    for file in sorted(others, key=lambda file: file.path)[-_FILES:]:
        yield file.path, partial(store.open, file)


def _similar_folders(store: Store, folder: str, names: list[str]) -> Iterator[str]:
    """Yield the subfolders that have these names apart from the digits, the last one first."""
    if not names:
        yield folder
        return
    wanted = _undated(names[0])
    inside = (one for one in store.entries(folder)[1] if _undated(one[len(folder) + 1 :]) == wanted)
    for one in sorted(inside, reverse=True)[: _FOLDERS + 1]:
        yield from _similar_folders(store, one, names[1:])


def _undated(name: str) -> str:
    return re.sub("[0-9]+", "0", name)


def _is_parquet(file: File) -> bool:
    return bool(file.size) and file.path.lower().endswith(".parquet")
