"""A SOURCE that replaces a job's `in:` section."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from dynaferry.base.options import non_defaults
from dynaferry.base.reporting import Reporter
from dynaferry.commands.embulk.parsers import Parser
from dynaferry.commands.embulk.rows import position_fields, rows_of, typed_row
from dynaferry.commands.embulk.values import converter
from dynaferry.connectors.exports.finding import find_exports
from dynaferry.connectors.files.listing import Listing, list_files
from dynaferry.connectors.files.source import open_files
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.formats.reading import Input
from dynaferry.formats.registry import Reader, format_by_name, read_file
from dynaferry.formats.rejects import EMBULK, is_rejects_path
from dynaferry.model.batches import Batch, Items, Unreadable
from dynaferry.model.values import Value
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.commands import READING
from dynaferry.spec.identity import digest_of

# These are the formats that each parser reads, as the endings of file names give them.
_FORMATS = {"csv": ("csv", "tsv"), "json": ("json", "jsonl"), "jsonl": ("json", "jsonl")}


@dataclass
class SourceOverride:
    """Opens any source. Files go through the job's parser, or at least take its column types."""

    source: Any
    parser: Parser | None
    # This is set if the shape may name columns that do not exist.
    lenient: bool
    # This is set if the job has a parser that is not supported.
    skips_parser: bool = False

    @property
    def path(self) -> Any:
        return getattr(self.source, "path", self.source)

    @property
    def identity(self) -> str | None:
        return str(Address.parse(self.source)) if isinstance(self.source, str) else None

    @asynccontextmanager
    async def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AsyncIterator[Source]:
        if self.skips_parser:
            reporter.note("The job's `parser` is not supported, so its column types are not used.")
        request = replace(request, address=Address.parse(self.source, request.address.connection))
        if self.parser and request.address.is_path:
            opened = _open_files(self.parser, request, runtime, reporter)
        else:
            opened = open_source(request, runtime, reporter)
        async with opened as source:
            source.info = replace(
                source.info,
                evidence=replace(
                    source.info.evidence, lenient=self.lenient or source.info.evidence.lenient
                ),
            )
            yield source


@asynccontextmanager
async def _open_files(
    parser: Parser, request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator[Source]:
    store = runtime.store(request.address.given, request.address.connection)
    listing = await asyncio.to_thread(list_files, store, request.address.given)
    if await asyncio.to_thread(find_exports, store, listing, request.read):
        async with open_source(request, runtime, reporter) as export:
            yield export
        return
    is_rejects = await asyncio.to_thread(is_rejects_path, request.address.given, store)
    if is_rejects:
        reader: Reader = parser.read_rejects_file
    elif _is_for_parser(parser, listing, request):
        reader = parser
    else:
        reader = partial(_read_with_types, parser)
    async with open_files(store, listing, request, reporter, reader) as source:
        if not is_rejects:
            # The options are pinned and kept out of the job's id, so that a job which version 1
            # stopped is still found.
            source.info = replace(
                source.info,
                identity=replace(
                    source.info.identity, pin=digest_of(msgspec.to_builtins(parser.options))
                ),
            )
        yield source


def _is_for_parser(parser: Parser, listing: Listing, request: SourceRequest) -> bool:
    """Return whether the job's parser should read the files.

    It should not if an option says how to read them, or if their names show another format.
    """
    if non_defaults(request.format).keys() & set(READING):
        return False
    named = {format_by_name(file.path) for file in listing.files} - {None}
    return not named or not named.isdisjoint(_FORMATS.get(parser.options.type, ()))


def _read_with_types(parser: Parser, source: Input) -> Iterator[Batch]:
    """Read a file as `copy` does, and give each column the parser's type for its name."""
    defaults = parser.options.default_timestamp_format, parser.options.default_timezone
    # Parquet's and Excel's dates have no format of their own, and come as ISO 8601.
    casts = {column.name: converter(column, *defaults, or_iso=True) for column in parser.columns}
    for batch in read_file(source):
        if source.is_rejects or not casts:
            yield batch
        elif batch.columns is None:
            source.notes.append(
                f"{source.name} keeps its own types, because the job's types apply only to columns."
            )
            yield batch
        else:
            converters = {name: casts.get(name, _unchanged) for name in batch.columns}
            records = [
                replace(one, form=EMBULK + one.form)
                if isinstance(one, Unreadable)
                else typed_row(one, converters)
                for one in rows_of(batch)
            ]
            yield Items.of(records, columns=batch.columns, **position_fields(batch))


def _unchanged(value: Value) -> Value:
    return value
