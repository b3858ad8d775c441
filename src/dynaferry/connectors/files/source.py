"""Files as a source, read one after another."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import ExitStack, aclosing, asynccontextmanager, closing
from functools import cache
from pathlib import PurePosixPath
from typing import BinaryIO

from dynaferry.aws.storage.base import File, Store, confirm_files
from dynaferry.base.catalog import FORMATS, load
from dynaferry.base.reporting import Reporter
from dynaferry.base.scratch import scratch_file
from dynaferry.connectors.files.content import file_digest
from dynaferry.connectors.files.dms import DmsFiles
from dynaferry.connectors.files.listing import Listing
from dynaferry.connectors.files.replay import in_order, refuse_late_changes, refuse_unread_changes
from dynaferry.connectors.files.selection import Selection, select_files
from dynaferry.connectors.source import (
    BlockingSource,
    Content,
    Coverage,
    Evidence,
    Origin,
    Source,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
    skipping,
)
from dynaferry.formats.json.constants import CONSTANTS
from dynaferry.formats.partitions import with_partition
from dynaferry.formats.reading import EmptyInputError, Input
from dynaferry.formats.registry import Reader, format_by_name, read_file
from dynaferry.formats.rejects import digest_of_origins
from dynaferry.model.batches import Batch, Items, Position, Unparsed
from dynaferry.model.keys import KeySchema
from dynaferry.spec.identity import digest_of

# This many files have their first rows checked before anything is written.
_CHECKED_FILES = 100


@asynccontextmanager
async def open_files(
    store: Store,
    listing: Listing,
    request: SourceRequest,
    reporter: Reporter,
    reader: Reader = read_file,
) -> AsyncIterator[Source]:
    selection = await asyncio.to_thread(select_files, store, listing, request.read.table, reporter)
    with (
        closing(FileSource(store, selection, request, reporter, reader)) as source,
        ExitStack() as stack,
    ):
        if request.twice and selection.files[0].size is None:
            await asyncio.to_thread(source.keep_pipe, stack.enter_context(scratch_file()))
        await source.inspect(listing.path)
        refuse_unread_changes(source.info.evidence.samples, selection.unknown, listing.path)
        async with in_order(source, request, reporter) as ordered:
            yield ordered


class FileSource(BlockingSource):
    """Reads files. A position is a file's number, and the count of its records."""

    def __init__(
        self,
        store: Store,
        selection: Selection,
        request: SourceRequest,
        reporter: Reporter,
        reader: Reader,
    ) -> None:
        self._store = store
        self._dms = DmsFiles(selection.files, request)
        self._files = self._dms.in_order
        self._ignored = selection.ignored
        self._markers = selection.markers
        self._partial = selection.partial
        self._partitions = selection.partitions
        self._request = request
        self._reporter = reporter
        self._reader = reader
        self._kept_pipe: BinaryIO | None = None
        self._defers = False
        # The readers fill these in as they go.
        self._definition = selection.definition
        self._formats: set[str] = set()
        self._is_rejects = False
        self._samples: list[Batch] = []

    def keep_pipe(self, kept: BinaryIO) -> None:
        """Copy the pipe to a file, so that it can be read twice."""
        with self._store.open(self._files[0]) as pipe:
            shutil.copyfileobj(pipe, kept)
        kept.flush()
        self._kept_pipe = kept

    async def inspect(self, path: str) -> None:
        store, files = self._store, self._files
        size = None if files[0].size is None else sum(file.size or 0 for file in files)
        first = await self.first_batch()
        samples = self._samples = [first, *await asyncio.to_thread(self._other_samples)]
        estimate = first.count * size / first.progress if size and first.progress else None
        versions: list[object] = [(store.absolute(f.path), f.size, f.version) for f in files]
        # A stopped job whose records lacked their folders' values must not go on with them.
        versions += [sample.partition for sample in samples if sample.partition]
        self.info = SourceInfo(
            name=_name_of(path),
            identity=SourceIdentity(
                location=store.absolute(path),
                records=store.absolute(path),
                fingerprint=digest_of(versions),
                content=None if size is None else cache(self._content),
                unresumable="it is a pipe" if size is None else None,
                transient=size is None,
            ),
            options=self._options(),
            coverage=Coverage(
                partial=self._partial or any(sample.partial for sample in samples),
                files_ignored=self._ignored,
                may_miss_records=self._ignored > self._markers,
            ),
            evidence=Evidence(samples=samples, fully_sampled=len(files) == 1 and first.last),
            size=size,
            estimated_items=estimate,
            of_rejects=self._is_rejects,
            keys=KeySchema.of(self._definition.table) if self._definition else None,
            origin=Origin(definition=self._definition),
        )

    async def confirm(self) -> None:
        await asyncio.to_thread(confirm_files, self._store, self._files)

    async def read_unparsed(
        self, part: str, after: Position
    ) -> AsyncGenerator[Batch | Unparsed, None]:
        self._defers = True
        try:
            async with aclosing(self.read(part, after)) as batches:
                async for batch in batches:
                    yield batch
        finally:
            self._defers = False

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        start, skip = after or (0, 0)
        for number in range(start, len(self._files)):
            for batch, seen in skipping(self._read_one(self._files[number]), skip):
                refuse_late_changes(self._samples, batch)
                batch.position = [number, seen]
                yield batch
            skip = 0

    def _content(self, download: bool) -> Content:
        store = self._store
        whole = [[file_digest(store, f, download), self._partition_of(f)] for f in self._files]
        if self._is_rejects:
            # A rejects file still counts as the same file once more of its records have been fixed.
            parts = [file_digest(store, f, True, digest_of_origins) for f in self._files]
        else:
            empty = {at for at, sample in enumerate(self._samples) if not sample.count}
            parts = [
                digest_of(PurePosixPath(file.path).name, whole[at])
                for at, file in enumerate(self._files)
                if file.size and at not in empty
            ]
        return Content(digest_of(whole), tuple(parts))

    def _options(self) -> frozenset[str]:
        formats = set(self._formats)
        if not self._request.format.from_format:
            formats.update(filter(None, (format_by_name(file.path) for file in self._files)))
        # Loading each reader shows a missing extra now, and not when its first file is reached.
        for name in formats:
            load(FORMATS[name].reader)
        options = {"from_format"}.union(*(FORMATS[name].reader_options for name in formats))
        # In JSON, `--null` applies only to the constants that are not valid there.
        if "array" in options and self._request.format.null in CONSTANTS:
            options.add("null")
        if self._store.remote:
            options.add("from_connection")
        return frozenset(options)

    def _other_samples(self) -> list[Batch]:
        samples = []
        for file in self._files[1:_CHECKED_FILES]:
            with closing(self._read_one(file)) as batches:
                samples.append(next(batches, Items(records=[])).slice(0, 20))
        return samples

    def _open(self, file: File) -> BinaryIO:
        if self._kept_pipe is None:
            return self._store.open(file)
        os.lseek(self._kept_pipe.fileno(), 0, os.SEEK_SET)
        return os.fdopen(os.dup(self._kept_pipe.fileno()), "rb")

    def _read_one(self, file: File) -> Generator[Batch, None, None]:
        partition = self._partition_of(file)
        with self._open(file) as stream:
            source = Input(
                name=_name_of(file.path),
                stream=stream,
                format=self._dms.format_of(file),
                table=self._request.read.table,
                expected=self._request.expected - {name.casefold() for name in partition},
                uses=self._request.uses,
            )
            before = 0
            try:
                for number, batch in enumerate(self._reader(source)):
                    self._learn_from(source)
                    batch.omissions, source.omissions = source.omissions, None
                    if file.size:
                        batch.progress = max(0, stream.tell() - before)
                        before = max(before, stream.tell())
                    takes_partition = partition and _holds_rows(batch) and not source.is_rejects
                    whole = with_partition(batch, partition) if takes_partition else batch
                    if not number:
                        source.partial |= self._dms.is_partial(file, whole)
                    whole.partial = source.partial
                    yield whole
                    # The code above looks into a file's first batch, and into any with a partition.
                    source.may_defer = self._defers and not partition
            except EmptyInputError:
                # Spark and Athena leave empty parts among full ones.
                alone = len(self._files) == 1 or not any(other.size for other in self._files)
                if alone and not self._request.may_be_empty:
                    raise

    def _partition_of(self, file: File) -> dict[str, str]:
        values, null = self._partitions.get(file, {}), self._request.format.null
        values = {name: "" if text == null else text for name, text in values.items()}
        return values | self._dms.added_cells(file)

    def _learn_from(self, source: Input) -> None:
        while source.notes:
            self._reporter.note(source.notes.pop(0))
        if source.format_name:
            self._formats.add(source.format_name)
        self._is_rejects = source.is_rejects
        self._definition = source.definition or self._definition


def _holds_rows(batch: Batch) -> bool:
    """Return whether the batch holds a table's rows or plain JSON, which take partition values.

    DynamoDB's own items are whole wherever they are kept.
    """
    return batch.columns is not None or (isinstance(batch, Items) and bool(batch.texts))


def _name_of(path: str) -> str:
    return "standard input" if path == "-" else path
