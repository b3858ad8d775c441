"""The result of `read`."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import AbstractAsyncContextManager, closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from dynaferry.api.reading.kept import KeptItems, KeptStream
from dynaferry.api.reading.stream import JobStream, Stream, blocks_of
from dynaferry.base.concurrency import on_callers_thread, uninterrupted
from dynaferry.base.errors import DynaferryError, RefusedError, StoppedError, explain
from dynaferry.base.extras import needs_extra
from dynaferry.base.redaction import Redactor, without_password
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.python import open_batches
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.formats.writing import Blocks, leading_names
from dynaferry.model.batches import Batch, RawItems
from dynaferry.model.codec.to_plain import plain_items
from dynaferry.model.results import Summary
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    TableAddress,
)
from dynaferry.spec.job import JobSpec

if TYPE_CHECKING:
    from dynaferry.formats.arrow.from_items import ItemColumns


class Reading:
    """The items of a source, as `read` returns them. Nothing is read until you ask for items.

    Loop over it to get dicts, call `to_pandas`, `to_arrow` or `to_polars`, or pass it to `copy` or
    `verify` as the source. After a read has reached its end, `summary` holds its counts.

    Each loop and each `to_pandas` reads the source again. The first use as Arrow keeps the items on
    disk, and every later use gives those same items until you call `close`.
    """

    def __init__(self, spec: JobSpec, strict: bool, reporter: Reporter) -> None:
        # This holds the counts of the last read, once that read has reached its end.
        self.summary: Summary | None = None
        self._spec, self._strict = spec, strict
        self._redact = Redactor([spec.source])
        self._reporter = reporter
        source = spec.source
        self._name = without_password(source) if isinstance(source, str) else "the iterable"
        self._begun = False
        self._streams: weakref.WeakSet[JobStream] = weakref.WeakSet()
        self._kept: KeptItems | None = None
        self._columns: ItemColumns | None = None
        self._keeping = threading.Lock()

    def __repr__(self) -> str:
        return f"<Reading of {self._name}>"

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        with closing(blocks_of(self.stream())) as blocks:
            for block in blocks:
                yield from plain_items(block)

    def to_pandas(self) -> Any:
        """Read the source into a `pandas.DataFrame`.

        Every value is exact, and an absent attribute is NaN or NA. This needs pandas.
        """
        _import_library("pandas")
        from dynaferry.api.reading.pandas_frames import frame_of

        stream = self.stream()
        blocks = deque(blocks_of(stream))
        leading = leading_names(stream.key_types, self._spec.shape.select)
        return frame_of(blocks, list(stream.key_types), leading)

    def to_arrow(self) -> Any:
        """Read the source into a `pyarrow.Table` of typed columns.

        This needs the `parquet` extra.
        """
        return self._arrow_reader().read_all()

    def to_polars(self) -> Any:
        """Read the source into a `polars.DataFrame`, with the same columns as `to_arrow` gives.

        This needs Polars and the `parquet` extra.
        """
        return _import_library("polars").from_arrow(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def close(self) -> None:
        """Stop any loop that is under way, and remove the items that are kept on disk."""
        for stream in list(self._streams):
            stream.close()
        kept, columns, self._kept, self._columns = self._kept, self._columns, None, None
        if columns:
            columns.close()
        if kept:
            kept.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def stream(self) -> Stream:
        """Start one pass over the items, in DynamoDB JSON."""
        if self._kept:
            return KeptStream(self._kept)
        if self._begun and self.runs_once:
            raise RefusedError(
                f"This would be a second read of {self._name}, which can be read only once. Keep "
                "the items of the first, as with list() or to_arrow()."
            )
        self._begun, self.summary = True, None
        stream = JobStream(self._spec, self._strict, self._reporter, self._redact, self._ended)
        self._streams.add(stream)
        return stream

    @property
    def runs_once(self) -> bool:
        """Whether a second read would find the source used up."""
        source = self._spec.source
        if self._kept:
            return False
        if (kind := self._spec.source_address.kind) != "object":
            return kind == "pipe" or (kind == "local" and Path(source).is_fifo())
        one_pass = isinstance(source, Iterator | AsyncIterator) or hasattr(
            source, "read_next_batch"
        )
        return one_pass or getattr(source, "runs_once", False) is True

    def live_table(self) -> TableAddress | None:
        """Return the table that a read would be scanning while its items are used, if any."""
        source = self._spec.source
        if self._kept:
            return None
        if isinstance(source, Reading):
            return source.live_table()
        address = self._spec.source_address
        return address.table() if address.is_table else None

    def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AbstractAsyncContextManager[Source]:
        """Open this read as the source of another job, which gets the items still encoded."""
        if request.twice and self.runs_once:
            raise DynaferryError(
                f"This job reads its source twice, and {self._name} runs once. Pass a list."
            )
        return open_batches(self._batches, f"the read of {self._name}")

    async def _batches(self) -> AsyncGenerator[Batch, None]:
        stream: Stream | None = None
        try:
            stream, done = self.stream(), 0
            block = await on_callers_thread(stream.next_block)
            while True:
                following = block and await on_callers_thread(stream.next_block)
                lines, done = list(range(done + 1, done + len(block) + 1)), done + len(block)
                origin = f"the read of {self._name}"
                yield RawItems(records=block, origin=origin, lines=lines, last=not following)
                if not (block := following):
                    return
        except (RefusedError, StoppedError) as error:
            # Only the cause is passed on, as the job that takes the items reports its own state.
            raise DynaferryError(explain(error.__cause__ or error)) from error
        finally:
            if stream:
                await uninterrupted(asyncio.to_thread(stream.close))

    def _ended(self, summary: Summary) -> None:
        self.summary = summary

    def _arrow_reader(self) -> Any:
        """Return a reader of record batches.

        The whole source is read first, because the last item may add a column or change a type.
        """
        with needs_extra("parquet", "Arrow"):
            import pyarrow as pa

            from dynaferry.formats.arrow.from_items import ItemColumns
        with self._keeping:
            kept = self._kept = self._kept or KeptItems(self.stream())
            if self._columns is None:
                blocks = _only_keys(kept.key_types) if kept.empty else kept.blocks
                leading = leading_names(kept.key_types, self._spec.shape.select)
                self._columns = ItemColumns(blocks(), leading, compact=True)
                weakref.finalize(self, self._columns.close)
                for note in self._columns.notes:
                    self._reporter.note(note)
            columns = self._columns
        batches = () if kept.empty else self._record_batches(columns)
        return pa.RecordBatchReader.from_batches(columns.schema, batches)

    def _record_batches(self, columns: "ItemColumns") -> Iterator[Any]:
        """Yield the batches. As a method, it keeps this object and its files alive for a reader."""
        yield from columns.batches()


def _only_keys(key_types: dict[str, str]) -> Blocks:
    """Make up one item of keys alone, from which an empty result takes its columns."""
    # This text is valid as a string, as a number and as base64.
    item = msgspec.json.encode({name: {kind: "1000"} for name, kind in key_types.items()})
    return lambda: iter([[item]] if key_types else [])


def _import_library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise RefusedError(
            f"to_{name} needs the package {name}, which is not installed. Install it with: pip "
            f"install {name}"
        ) from error
