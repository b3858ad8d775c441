"""From what SOURCE names to the source that reads it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager

from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.connectors.dynamodb.source import open_table_source
from dynaferry.connectors.exports.finding import find_exports
from dynaferry.connectors.files.listing import list_files
from dynaferry.connectors.files.source import open_files
from dynaferry.connectors.frames import is_frame, open_frame
from dynaferry.connectors.python import open_iterable
from dynaferry.connectors.rewinding import RewindingSource
from dynaferry.connectors.source import Opener, Source, SourceRequest
from dynaferry.connectors.used_iterators import used_once
from dynaferry.runtime.runtime import Runtime


@asynccontextmanager
async def open_source(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator[Source]:
    with used_once(request.address.given):
        async with await _opener(request, runtime, UniqueNotes(reporter)) as source:
            if source.info.transient:
                async with aclosing(RewindingSource(source)) as rewinding:
                    yield rewinding
            else:
                yield source


async def _opener(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AbstractAsyncContextManager[Source]:
    address, given = request.address, request.address.given
    if isinstance(given, Opener):
        return given.open_source(request, runtime, reporter)
    if address.is_table:
        return open_table_source(request, runtime, reporter)
    if address.kind == "database":
        from dynaferry.connectors.sql.source import open_sql

        return open_sql(given, request.read, request.increment)
    if is_frame(given):
        return open_frame(request, reporter)
    if isinstance(given, bytes | Mapping) or not isinstance(given, Iterable | AsyncIterable):
        raise DynaferryError(
            "A source is a path, a URL, a data frame or an iterable of dicts, not a "
            f"{type(given).__name__}."
        )
    if not isinstance(given, str):
        return open_iterable(given, request.twice)
    store = runtime.store(given, address.connection)
    listing = await asyncio.to_thread(list_files, store, given)
    if chain := await asyncio.to_thread(find_exports, store, listing, request.read):
        from dynaferry.connectors.exports.source import ExportChain

        return ExportChain(chain).open_source(request, runtime, reporter)
    return open_files(store, listing, request, reporter)
