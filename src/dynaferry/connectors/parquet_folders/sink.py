"""A folder of Parquet files, which all have the same columns, as a target."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import msgspec

from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import quoted
from dynaferry.base.wording import counted
from dynaferry.connectors.files.hive import MISSING, without_partitions
from dynaferry.connectors.files.sink import render
from dynaferry.connectors.files.spool import ItemSpool
from dynaferry.connectors.parquet_folders.chunk_writer import ChunkWriter
from dynaferry.connectors.parquet_folders.chunks import Chunk, Partition, Partitioner, into_chunks
from dynaferry.connectors.parquet_folders.publishing import Folder
from dynaferry.connectors.sink import ItemSink
from dynaferry.formats.arrow.choice import sql_name, unique_name
from dynaferry.formats.arrow.layout import Layout
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.parquet.athena import athena_ddl
from dynaferry.formats.parquet.writer import choose_layout, note_overflow
from dynaferry.formats.writing import Output
from dynaferry.runtime.workers.group import WorkerGroup
from dynaferry.state.jobs import JobState

# This is a chunk's size as DynamoDB JSON. A worker holds one chunk, compressed, and its file.
FILE_BYTES = 256 << 20

# This calls a method of a `ChunkWriter`.
_Call = Callable[..., Awaitable[Any]]


class ParquetFolderSink(ItemSink):
    """Spools every item, and writes the files at the end: the last item may add a column."""

    def __init__(
        self,
        folder: Folder,
        output: Output,
        job: JobState,
        start_workers: Callable[[], WorkerGroup] | None = None,
    ) -> None:
        self._folder, self._output, self._job = folder, output, job
        self._start_workers = start_workers
        self._size: int
        length, self._size = job.checkpoint().sink or (0, 0)
        self._spool = ItemSpool(job.folder / "items", length)
        self._partitioner = Partitioner(output.format.partition_by, _partition_names(output))

    async def add(self, items: list[bytes]) -> None:
        # Checking here makes too many partitions stop the job now, and not after the whole read.
        self._partitioner.check(items)
        self._spool.add(items)
        self._size += sum(map(len, items))
        self.touched = True

    def checkpoint(self) -> list[int]:
        return [self._spool.sync(), self._size]

    async def commit(self) -> None:
        folder, output, record = self._folder, self._output, self._job.record.output
        run = None if record.files is None else folder.run(record.files)
        if run is not None and await asyncio.to_thread(folder.is_published, run):
            output.notes, output.athena_ddl = record.notes, record.athena_ddl
            output.differing_columns = record.differing_columns
        else:
            record.file_begun, record.files = True, None
            self._job.save()
            await asyncio.to_thread(folder.clear)
            names = await self._stage()
            record.notes, record.athena_ddl = output.notes, output.athena_ddl
            record.differing_columns, record.files = output.differing_columns, len(names)
            self._job.save()
            await asyncio.to_thread(folder.publish, names)
        await asyncio.to_thread(folder.tidy)

    async def close(self) -> None:
        self._spool.close()

    async def _stage(self) -> list[str]:
        """Write and stage every file, and return the names that they will be published under."""
        async with AsyncExitStack() as stack:
            calls = await self._writers(stack)
            chunks = await self._chunks(len(calls))
            observed = await self._observe(chunks, calls)
            layout = await asyncio.to_thread(self._layout, observed, chunks)
            overflowed = []

            async def write(number: int, chunk: Chunk, call: _Call) -> None:
                own = msgspec.structs.replace(
                    layout,
                    constants=chunk.partition.constants,
                    nameless=_nameless(self._partitioner.names, chunk.partition),
                )
                content, rows = await call("write", _frames(chunk), observed, own)
                overflowed.append(rows)
                await asyncio.to_thread(self._folder.stage, number, content)

            await _each(chunks, calls, write)
        note_overflow(sum(overflowed), self._output)
        self._output.note(f"Wrote {counted(len(chunks), 'file')} to {self._output.name}")
        if any(f"={MISSING}/" in chunk.partition.path for chunk in chunks):
            self._output.note(
                f"Items with no value that can name a folder are under {MISSING}. A query sees "
                "NULL for them, and pandas needs read_parquet(…, partitioning=None)."
            )
        run = self._folder.run(len(chunks))
        return [chunk.partition.path + run.name(number) for number, chunk in enumerate(chunks)]

    async def _writers(self, stack: AsyncExitStack) -> list[_Call]:
        if self._start_workers is None:
            here = ChunkWriter()
            return [lambda method, *arguments: getattr(here, method)(*arguments)]
        workers = stack.enter_context(self._start_workers())
        writer = await workers.add(ChunkWriter)
        return [partial(workers.call, number, writer) for number in range(workers.size)]

    async def _chunks(self, writers: int) -> list[Chunk]:
        folder = self._job.folder / "chunks"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        most = min(FILE_BYTES, self._size // writers + 1)
        chunks = await render(
            lambda blocks: into_chunks(blocks(), self._partitioner, folder, most), self._spool
        )
        # A query fails on a folder with no file, so an empty job writes one. It does not if there
        # are partitions, as a file outside them would break the queries of the other runs.
        return chunks or [Chunk(Partition("", {}), folder / "none")] * (not self._partitioner.names)

    async def _observe(self, chunks: list[Chunk], calls: list[_Call]) -> ObservedItems:
        observed, waiting = ObservedItems(), dict[int, ObservedItems]()
        merged = 0

        async def observe(number: int, chunk: Chunk, call: _Call) -> None:
            nonlocal merged
            waiting[number] = await call("observe", _frames(chunk))
            # They are merged in order, so that the columns' order does not depend on the workers'
            # pace.
            while merged in waiting:
                observed.merge(waiting.pop(merged))
                merged += 1

        await _each(chunks, calls, observe)
        return observed

    def _layout(self, observed: ObservedItems, chunks: list[Chunk]) -> Layout:
        output, inside = self._output, self._partitioner.names
        layout = choose_layout(observed, output, inside)
        for attribute, name in zip(output.format.partition_by, inside, strict=True):
            if name != attribute:
                output.note(f"The folders for {quoted(attribute)} are named {quoted(name)}.")
        if output.format.athena_ddl:
            root, partitions = without_partitions(output.name.rstrip("/")), output.partitions
            name, outside = PurePosixPath(root).name, output.name.removeprefix(root).lstrip("/")
            folders = (outside + chunk.partition.path for chunk in chunks)
            output.athena_ddl = athena_ddl(
                name, layout.schema(), root, [*partitions, *inside], folders
            )
        return layout


def _partition_names(output: Output) -> list[str]:
    taken, names = set(map(str.lower, output.partitions)), []
    for attribute in output.format.partition_by:
        name = sql_name(attribute) if output.format.athena_ddl else attribute
        # pandas and Athena ignore a folder whose name starts with `_` or `.`.
        names.append(unique_name(name.lstrip("_.") or "partition", taken))
    return names


def _nameless(names: Sequence[str], partition: Partition) -> tuple[str, ...]:
    """List the folders that a query may read as null. DuckDB does so with the text NULL."""
    values = (folder.partition("=")[2] for folder in partition.path.split("/"))
    pairs = zip(names, values, strict=False)
    return tuple(name for name, value in pairs if value == MISSING or value.upper() == "NULL")


def _frames(chunk: Chunk) -> bytes:
    return chunk.spool.read_bytes() if chunk.size else b""


async def _each(
    chunks: list[Chunk], calls: list[_Call], work: Callable[[int, Chunk, _Call], Awaitable[None]]
) -> None:
    waiting = enumerate(chunks)

    async def keep_working(call: _Call) -> None:
        for number, chunk in waiting:
            await work(number, chunk, call)

    await all_of(*map(keep_working, calls))
