"""The files that a path, a folder or a glob names."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File, Store
from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import (
    Address,
    could_name_table,
)

_WILDCARD = re.compile(r"[*?\[]")


class MissingFilesError(DynaferryError):
    """A source names no file."""


@dataclass(frozen=True)
class Listing:
    """What a SOURCE names, and the files that it stands for."""

    path: str
    kind: Literal["file", "folder", "glob"]
    files: list[File]

    @property
    def root(self) -> str:
        """The folder, or the one that a glob spells out before its first wildcard."""
        if self.kind == "folder":
            return self.path.rstrip("/")
        return _WILDCARD.split(self.path)[0].rpartition("/")[0]


def list_files(store: Store, path: str) -> Listing:
    if not path:
        raise DynaferryError("A path is empty. If it comes from a variable, set that.")
    if not (address := Address.parse(path)).is_path:
        raise DynaferryError(
            f"{address} is not a source that dynaferry reads. "
            "URLs start with ddb://, s3://, iceberg://, postgresql://, mysql:// or sqlite:///."
        )
    try:
        file = store.find(path)
    except AwsError as error:
        # A policy for `exports/*` does not cover the name `exports`.
        if not error.denied:
            raise
        return _list_despite(error, store, path)
    if file:
        return Listing(path, "file", [file])
    if listing := _list_several(store, path):
        return listing
    advice = f"For a table, write ddb://{path}." if could_name_table(path) else "Check the path."
    raise MissingFilesError(f"There is no file at {path}, and none under it. {advice}")


def _list_several(store: Store, path: str) -> Listing | None:
    if files := list(store.under(path)):
        return Listing(path, "folder", sorted(files, key=_natural))
    if files := list(store.matching(path)) if _WILDCARD.search(path) else []:
        return Listing(path, "glob", sorted(files, key=_natural))
    return None


def _list_despite(denial: AwsError, store: Store, path: str) -> Listing:
    try:
        listing = _list_several(store, path)
    except AwsError as error:
        if not error.denied:
            raise
        raise DynaferryError(
            f"Access to {path} was denied. Check the path, and allow the IAM actions s3:GetObject "
            "and s3:ListBucket: without the second, S3 also denies a file that is missing."
        ) from error
    if listing is None:
        raise DynaferryError(
            f"There is no file under {path}/. Check the path. If it names a file: {denial}"
        ) from denial
    return listing


def some_paths(paths: Collection[str]) -> str:
    """Name the first few paths, for a message."""
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(sorted(paths)[:3]) + more


def _natural(file: File) -> list[str | int]:
    """Return a sort key that puts part-2 before part-10."""
    return [
        int(piece) if index % 2 else piece
        for index, piece in enumerate(re.split(r"([0-9]+)", file.path))
    ]
