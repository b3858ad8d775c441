"""The file names that show whether a folder of our Parquet holds one whole run."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from dynaferry.aws.storage.base import Store
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.hive import without_partitions
from dynaferry.connectors.files.listing import Listing

# This file is written last, and Spark and Hadoop wait for it. polars ignores it only if it is
# empty.
SUCCESS = "_SUCCESS"
# On S3, a run's files wait in this folder, which is removed once they are all in place.
STAGED = "_dynaferry-staged"

_PART = re.compile(r"(?:.*/)?part-[0-9]+-of-([0-9]+)-dynaferry1-([0-9a-f]+)-([0-9]+)\.parquet")


class Run(NamedTuple):
    """The facts in the name of each of a run's files. The 1 in the name is the format's version."""

    files: int
    # This is a digest of the job and the state folder that wrote the run.
    writer: str
    # This is in milliseconds since the epoch.
    began: int

    def name(self, number: int) -> str:
        return f"part-{number:05}-of-{self.files:05}-dynaferry1-{self.writer}-{self.began}.parquet"


def run_of(path: str) -> Run | None:
    match = _PART.fullmatch(path)
    return Run(int(match[1]), match[2], int(match[3])) if match else None


def runs_in(paths: Iterable[str]) -> Counter[Run]:
    """Count the files of each run. Two copies of a file count as one."""
    names = {path.rpartition("/")[2] for path in paths}
    return Counter(filter(None, map(run_of, names)))


def refuse_unfinished_run(listing: Listing) -> None:
    paths = {file.path for file in listing.files}
    for path in paths:
        folder, staged, _ = path.partition(f"{STAGED}/")
        if staged and folder + SUCCESS not in paths:
            raise DynaferryError(
                f"{folder} is being written, or its job has stopped. Wait for that job, or "
                "resume it."
            )


def part_of_a_run(store: Store, listing: Listing, paths: list[str]) -> str | None:
    """Describe what the paths lack, if the source chooses only some of a run's files.

    It raises if the source asks for files of a run that are not there.
    """
    short = {run: files for run, files in runs_in(paths).items() if files < run.files}
    if not short:
        return None
    if not _names_a_part(store, listing):
        present = runs_in(file.path for file in store.under(listing.root or "."))
        for run in short:
            if present[run] < run.files:
                raise DynaferryError(
                    f"The Parquet run in {listing.path} has {present[run]:,} of its {run.files:,} "
                    "files, so it is not whole. Wait for its job, or fetch it again. To read a "
                    "file that is left, name that file alone."
                )
    read, written = sum(short.values()), sum(run.files for run in short)
    return f"{listing.path} names {read:,} of the {written:,} Parquet files of a run."


def _names_a_part(store: Store, listing: Listing) -> bool:
    """Return whether the source names single files, or a partition inside a run's folder."""
    if listing.kind == "file":
        return True
    root = listing.root
    return without_partitions(root) != root and store.find(f"{root}/{SUCCESS}") is None
