"""The kinds of source. Adding one takes its module and a line in `SOURCES`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager

from dynaferry.base.catalog import load
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.connectors.files.listing import list_files
from dynaferry.connectors.files.source import open_files
from dynaferry.connectors.frames import is_frame, open_frame
from dynaferry.connectors.python import open_iterable
from dynaferry.connectors.rewinding import RewindingSource
from dynaferry.connectors.source import AppliedExports, Opener, Source, SourceRequest
from dynaferry.connectors.used_iterators import used_once
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import ICEBERG

Open = Callable[[SourceRequest, Runtime, Reporter], AbstractAsyncContextManager[Source]]

# For each kind of `Address`, this names the function that opens it. Any other URL is refused
# when it is listed as a path.
SOURCES = {
    "table": "connectors.dynamodb.source:open_table_source",
    "database": "connectors.registry:open_database",
    ICEBERG: "connectors.iceberg.source:open_iceberg",
    "object": "connectors.registry:open_object",
    **dict.fromkeys(("local", "s3", "pipe"), "connectors.registry:open_path"),
}
# A file that is named alone is an export's manifest or data only if it has one of these endings.
_EXPORT_FILES = (".json", ".json.gz", ".ion.gz")


@asynccontextmanager
async def open_source(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator[Source]:
    opener: Open = load(SOURCES.get(request.address.kind, SOURCES["local"]))
    with used_once(request.address.given):
        async with opener(request, runtime, UniqueNotes(reporter)) as source:
            if source.info.identity.transient:
                async with aclosing(RewindingSource(source)) as rewinding:
                    yield rewinding
            else:
                yield source


def open_object(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AbstractAsyncContextManager[Source]:
    given = request.address.given
    if isinstance(given, Opener):
        return given.open_source(request, runtime, reporter)
    if is_frame(given):
        return open_frame(request, reporter)
    if isinstance(given, bytes | Mapping) or not isinstance(given, Iterable | AsyncIterable):
        raise DynaferryError(
            "A source is a path, a URL, a data frame or an iterable of dicts, not a "
            f"{type(given).__name__}."
        )
    return open_iterable(given, request.twice)


@asynccontextmanager
async def open_database(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator[Source]:
    """Open the items of a table that dynaferry made, or else the rows of a table or a query."""
    from dynaferry.connectors.sql.source import HoldsItemsError, open_sql
    from dynaferry.connectors.sql_tables.source import open_own_table

    url, read = request.address.given, request.read
    opening: AbstractAsyncContextManager[Source] = open_sql(url, read, request.increment)
    async with AsyncExitStack() as stack:
        try:
            source = await stack.enter_async_context(opening)
        except HoldsItemsError:
            if not read.table:
                raise
            source = await stack.enter_async_context(open_own_table(url, read.table))
        yield source


@asynccontextmanager
async def open_path(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator[Source]:
    """Open the backups and exports at a path, or else its files."""
    store = runtime.store(request.address.given, request.address.connection)
    listing = await asyncio.to_thread(list_files, store, request.address.given)
    opening: AbstractAsyncContextManager[Source]
    chain = None
    if listing.kind != "file" or store.absolute(listing.path).endswith(_EXPORT_FILES):
        from dynaferry.connectors.exports.finding import find_exports

        wanted = request.read, request.view, request.applied or AppliedExports()
        chain = await asyncio.to_thread(find_exports, store, listing, *wanted)
    if chain:
        from dynaferry.connectors.exports.source import ExportChain

        opening = ExportChain(chain).open_source(request, runtime, reporter)
    else:
        opening = open_files(store, listing, request, reporter)
    async with opening as source:
        yield source
