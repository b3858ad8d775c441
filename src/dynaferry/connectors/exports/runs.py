"""The list of tables that a multi-table backup writes first, so that a restore misses none."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

import msgspec

from dynaferry.aws.storage.base import File, Store, read_whole
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.exports.folders import Export, moment
from dynaferry.formats import manifests

VERSION = 1
_PATH = re.compile(rf"(.*{manifests.ROOT}/runs/)([0-9]{{14}})-([0-9a-f]{{12}})\.json")


class _Content(msgspec.Struct):
    version: int
    tables: list[str] = []


class Run(NamedTuple):
    """One multi-table backup. The runs of a `series` have the same source and folder."""

    series: str
    began: datetime
    file: File


def write_run(store: Store, folder: str, source: str, began: float, tables: list[str]) -> None:
    """Write a run's list of tables. `source` is a digest, and `tables` are ARNs."""
    path = f"{folder}{manifests.ROOT}/runs/{int(began * 1000):014}-{source}.json"
    with store.create(path, source) as file:
        file.write(msgspec.json.format(msgspec.json.encode(_Content(VERSION, tables))))


def expected_tables(store: Store, files: Iterable[File], at: datetime) -> dict[str, datetime]:
    """Return the tables of each series' last run up to a time, each with when its run began."""
    latest = {run.series: run for run in _runs(files) if run.began <= at}
    return {
        table: run.began
        for run in sorted(latest.values(), key=lambda run: run.began)
        for table in _tables(store, run.file)
    }


def missed_by_last_run(
    arn: str, exports: list[Export], expected: dict[str, datetime]
) -> str | None:
    """Return a warning if the last run that should have backed the table up did not."""
    began = expected.get(arn)
    made = (export.summary.start_time for export in exports if export.arn == arn)
    if began is None or any(time is None or time >= began for time in made):
        return None
    name = arn.rpartition("/")[2]
    return f"The backup of many tables that began at {moment(began)} has none of {name}."


def obsolete_runs(files: Iterable[File], backups: list[datetime]) -> list[str]:
    """List the files of the runs with no backup left. `backups` are when those left began."""
    times = sorted(backups)
    return [
        run.file.path
        for _, series in groupby(_runs(files), key=lambda run: run.series)
        for run, following in pairwise(series)
        if bisect_left(times, run.began) == bisect_left(times, following.began)
    ]


def _runs(files: Iterable[File]) -> list[Run]:
    runs = [
        Run(found[1] + found[3], datetime.fromtimestamp(int(found[2]) / 1000, UTC), file)
        for file in files
        if (found := _PATH.fullmatch(file.path))
    ]
    return sorted(runs, key=lambda run: run[:2])


def _tables(store: Store, file: File) -> list[str]:
    try:
        content = msgspec.json.decode(read_whole(store, file), type=_Content)
    except msgspec.DecodeError as error:
        raise DynaferryError(f"{file.path} is damaged: {error}. Fetch it again.") from None
    if content.version > VERSION:
        raise DynaferryError(f"{file.path} was written by a newer dynaferry. Upgrade to read it.")
    return content.tables
