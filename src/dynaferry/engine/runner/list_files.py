"""Reading the files of `IN @FILE`, once and before the job is planned."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import replace
from itertools import islice

from dynaferry.aws.storage.base import File, Store
from dynaferry.aws.storage.compression import decompressed
from dynaferry.base.concurrency import Threaded
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.files.listing import list_files, some_paths
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import SourceRequest
from dynaferry.connectors.whole_reads import read_in_order
from dynaferry.formats.reading import Input, metered_text
from dynaferry.formats.registry import format_by_name
from dynaferry.model.batches import BATCH_RECORDS, Batch, TextColumns
from dynaferry.model.casts import text_of
from dynaferry.model.column_uses import ColumnUses
from dynaferry.model.conditions import LISTED_TYPES, Path, Test
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec
from dynaferry.state.opening import working_folder
from dynaferry.state.value_lists import ValueLists

Entries = list[list[str]]


@asynccontextmanager
async def with_lists(spec: JobSpec, runtime: Runtime) -> AsyncIterator[JobSpec]:
    """Give the spec with the entries of its files in its shape."""
    tests = dict.fromkeys(Shaper(spec.shape, None).file_tests)
    if not tests:
        yield spec
        return
    if spec.pace.ray not in (None, "local"):
        raise DynaferryError(
            "The workers of a Ray cluster cannot read the list of an IN @FILE. Give --workers "
            "without --ray.",
            code="usage",
        )
    with working_folder() as folder, closing(ValueLists(folder / "lists.db")) as lists:
        for test in tests:
            read = 0
            async with aclosing(_entries(test, spec, runtime)) as blocks:
                async for entries in blocks:
                    lists.add(test.file, test.operands, entries)
                    read += len(entries)
                    runtime.reporter.progress(Progress(f"Reading {test.file}", read))
        await asyncio.to_thread(lists.finish)
        yield replace(spec, shape=replace(spec.shape, lists=lists))


async def _entries(test: Test, spec: JobSpec, runtime: Runtime) -> AsyncGenerator[Entries, None]:
    address = Address.parse(test.file, spec.connection)
    try:
        if not address.is_path or address.kind == spec.source_address.kind == "pipe":
            raise DynaferryError("Write its values to a file first.")
        store = runtime.store(test.file, spec.connection)
        listing = await asyncio.to_thread(list_files, store, test.file)
        if all(file.size == 0 for file in listing.files):
            raise DynaferryError(
                "It is empty. Check the step that produced it. A list of no values needs a header, "
                "or an empty line."
            )
        if len(test.operands) == 1 and not any(format_by_name(f.path) for f in listing.files):
            blocks = Threaded(_lines(store, listing.files)).values()
        else:
            blocks = _records(address, test.paths(), runtime, runtime.reporter)
        async with aclosing(blocks):
            async for entries in blocks:
                yield entries
    except DynaferryError as error:
        # The readers' advice names options, and those describe only the job's source.
        advice = (
            " Options do not apply to a list, so first convert it with `dynaferry copy`. Or save "
            "it as UTF-8 text with a value on each line, under a name that ends in .txt."
        )
        raise DynaferryError(
            f"The list @{address} cannot be used. {error}{advice if ' --' in str(error) else ''}"
        ) from error


def _lines(store: Store, files: list[File]) -> Generator[Entries, None, None]:
    for file in files:
        with (
            store.open(file) as raw,
            decompressed(raw, file.path) as stream,
            metered_text(Input(name=file.path, stream=stream), newline=None) as (text, meter),
        ):
            while lines := list(islice(text, BATCH_RECORDS)):
                meter.take()
                yield [[_unpadded(line.removesuffix("\n"))] for line in lines if line.strip()]


def _unpadded(text: str) -> str:
    """Refuse spaces round a value, because a table can have the keys "a" and "a " side by side."""
    if text != text.strip():
        raise DynaferryError(
            f"Its value {quoted(text)} has spaces round it. Remove them, or if they are part of "
            "the value, save the list as JSON Lines."
        )
    return text


async def _records(
    address: Address, paths: list[Path], runtime: Runtime, reporter: Reporter
) -> AsyncGenerator[Entries, None]:
    names = frozenset(str(path).casefold() for path in paths)
    request = SourceRequest(
        address=address,
        expected=names,
        uses=ColumnUses(as_text=names),
        final_state=True,
    )
    async with open_source(request, runtime, reporter) as source:
        async with aclosing(read_in_order(source.info.parts, source.read)) as batches:
            async for batch in batches:
                yield _entries_in(batch, paths)
        await source.confirm()


def _entries_in(batch: Batch, paths: list[Path]) -> Entries:
    def place(index: int) -> str:
        return f"Line {batch.lines[index]:,}" if batch.lines else "A record"

    columns = {name.casefold(): name for name in batch.columns or ()}
    # A header's case does not matter, unless it tells two columns apart.
    names = [
        str(path) if str(path) in (batch.columns or ()) else columns.get(str(path).casefold())
        for path in paths
    ]
    for path, name in zip(paths, names, strict=True) if batch.columns else ():
        if name is None and path.name not in batch.names():
            raise DynaferryError(
                f"It has no column {quoted(path)}, but only {some_paths(batch.names())}. Put that "
                "name in its header. If it has no header, and a value on each line, end its name "
                "in .txt."
            )
    for index, unreadable in batch.unreadable.items():
        raise DynaferryError(f"{place(index)} cannot be read: {unreadable.reason}. Fix it.")
    entries = []
    for index, cells in enumerate(batch.cells()):
        texts = []
        for path, name in zip(paths, names, strict=True):
            value = cells.get(name or str(path)) or path.of(cells)
            if value is None or next(iter(value)) not in LISTED_TYPES:
                raise DynaferryError(
                    f"{place(index)} has no text or number for {quoted(path)}. Fix or remove it."
                )
            text = text_of(value)
            texts.append(_unpadded(text) if isinstance(batch, TextColumns) else text)
        entries.append(texts)
    return entries
