"""Reading only the files whose paths sort after `last_path`, the last one that was loaded."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from dynaferry.aws.storage.base import Store
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.files.listing import Listing
from dynaferry.connectors.files.source import open_files
from dynaferry.connectors.python import open_iterable
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.formats.registry import Reader
from dynaferry.model.watermarks import Watermark


class _Options(Protocol):
    bucket: str | None
    last_path: str | None
    incremental: bool


@asynccontextmanager
async def open_new_files(
    options: _Options,
    store: Store,
    listing: Listing,
    request: SourceRequest,
    reporter: Reporter,
    reader: Reader,
) -> AsyncIterator[Source]:
    """Open the new files in a sorted listing. If no file is new, the source is empty."""
    location, root = store.absolute(listing.path), f"s3://{options.bucket}/"
    increment = request.increment if options.incremental else None
    start = increment.start(location) if increment else None
    last = str(start.values[0]) if start else options.last_path or ""
    if last and not options.bucket:
        last = Path(last).as_posix()
    files = [file for file in listing.files if file.path.removeprefix(root) > last]
    if increment and (end := increment.end_of_stopped_run()):
        later = [file for file in files if file.path.removeprefix(root) > str(end.values[0])]
        if later:
            files = files[: -len(later)]
            reporter.note(f"The files after {end.values[0]} are left for the next run.")
    if files:
        if increment:
            increment.end = Watermark(values=[files[-1].path.removeprefix(root)])
        async with open_files(
            store, Listing(listing.path, "file", files), request, reporter, reader
        ) as source:
            yield source
        return
    reporter.note(f"No file comes after {last}.")
    async with open_iterable([], twice=False) as nothing:
        # The identity stays the same, so that a job which was killed after it had moved its
        # position is still found.
        nothing.info = replace(
            nothing.info,
            name=listing.path,
            identity=replace(nothing.info.identity, location=location, records=location),
        )
        yield nothing
