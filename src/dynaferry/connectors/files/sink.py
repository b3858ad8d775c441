"""One file, or standard output, as a target."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, zip_longest
from typing import Any, BinaryIO

from dynaferry.aws.storage.base import ExistsError, File, Store
from dynaferry.aws.storage.compression import compressed, split_compression
from dynaferry.aws.storage.streams import StandardOutput, writing_to
from dynaferry.base.catalog import FORMATS, load
from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_file
from dynaferry.connectors.files.spool import ItemSpool
from dynaferry.connectors.sink import ItemSink
from dynaferry.formats.reading import Input
from dynaferry.formats.registry import read_file, writer_for
from dynaferry.formats.writing import Blocks, Output
from dynaferry.model.shaper import without_empty
from dynaferry.model.values import normalised_item
from dynaferry.state.jobs import JobState
from dynaferry.state.upgrades.questions import began_with_plain_spool


async def render(write: Callable[[Blocks], Any], spool: ItemSpool) -> Any:
    """Write the spool out on a thread. If the job is cancelled, it stops at the next block."""
    cancelled = threading.Event()

    def blocks() -> Iterator[list[bytes]]:
        for block in spool.blocks():
            if cancelled.is_set():
                raise InterruptedError
            yield block

    try:
        return await asyncio.to_thread(write, blocks)
    finally:
        cancelled.set()


def refuse_existing(store: Store, path: str, overwrite: bool) -> None:
    if not overwrite and store.find(path):
        raise ExistsError(path)


class FileSink(ItemSink):
    """Spools every item, and writes the file at the end: the last item may add a column."""

    def __init__(self, store: Store, format: str, output: Output, job: JobState) -> None:
        self._store, self._format, self._output, self._job = store, format, output, job
        self._count: int
        length, self._count = job.checkpoint().sink or (0, 0)
        own_spool, plain = FORMATS[format].spool, job.folder / "items"
        if own_spool and not began_with_plain_spool(plain):
            self._spool: ItemSpool = load(own_spool)(job.folder / "parsed", length)
        else:
            self._spool = ItemSpool(plain, length)
        check = FORMATS[format].item_check
        self._check: Callable[[bytes, int], str | None] | None = load(check) if check else None
        self._pipe = StandardOutput() if output.name == "-" else None

    def refusals(self, items: list[bytes]) -> dict[int, str]:
        if self._check is None:
            return {}
        reasons = map(self._check, items, count(self._count))
        return {index: reason for index, reason in enumerate(reasons) if reason}

    async def add(self, items: list[bytes]) -> None:
        self._spool.add(items)
        self._count += len(items)
        self.touched = True

    def checkpoint(self) -> list[int]:
        return [self._spool.sync(), self._count]

    async def commit(self) -> None:
        self._output.observed = self._spool.observed()
        self._output.count = self._count
        if self._pipe:
            await render(partial(self._write, self._pipe.write), self._spool)
            return
        record = self._job.record.output
        again, record.file_begun = record.file_begun, True
        self._job.save()
        await render(partial(self._create, again), self._spool)

    async def close(self) -> None:
        self._spool.close()

    def _create(self, again: bool, blocks: Blocks) -> None:
        path, replace = self._output.name, self._output.format.overwrite
        if not replace and self._store.find(path):
            # The job may have been killed just after it published this file.
            if not (again and self._is_written(blocks)):
                raise ExistsError(path)
            replace = True
        with self._store.create(path, self._job.id, replace) as file:
            self._write(file.write, blocks)

    def _is_written(self, blocks: Blocks) -> bool:
        """Return whether the file holds exactly what this job would write."""
        file = self._store.find(self._output.name)
        if file is None:
            return False
        if self._format == "parquet":
            # Its bytes differ between releases of dynaferry and of pyarrow, and its items do not.
            return self._has_same_items(file, blocks)
        ours = hashlib.sha256()
        self._write(ours.update, blocks)
        with self._store.open(file) as stream:
            theirs = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
        return bool(ours.digest() == theirs.digest())

    def _has_same_items(self, file: File, blocks: Blocks) -> bool:
        with scratch_file() as ours, self._store.open(file) as theirs:
            self._write(ours.write, blocks)
            ours.seek(0)
            pairs = zip_longest(self._items_in(ours), self._items_in(theirs))
            try:
                return all(our_item == their_item for our_item, their_item in pairs)
            except DynaferryError:
                return False

    def _items_in(self, stream: BinaryIO) -> Iterator[object]:
        for batch in read_file(Input(name=self._output.name, stream=stream)):
            yield from batch.unreadable
            yield from (normalised_item(without_empty(cells)) for cells in batch.cells())

    def _write(self, receive: Callable[[Any], object], blocks: Blocks) -> None:
        compression = split_compression(self._output.name)[1]
        with writing_to(receive) as file, compressed(file, compression) as stream:
            writer_for(self._format)(blocks, stream, self._output)
            stream.flush()


class PipeSink(ItemSink):
    """Standard output in a format with one item to a line, which needs no spool."""

    def __init__(self, line_encoder: str, output: Output) -> None:
        self._encode: Callable[[list[bytes], Output], bytes] = load(line_encoder)
        self._output = output
        self._pipe = StandardOutput()

    async def add(self, items: list[bytes]) -> None:
        self.touched = True
        await asyncio.to_thread(self._pipe.write, self._encode(items, self._output))
