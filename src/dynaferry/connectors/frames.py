"""pandas and polars frames, and Arrow tables and streams, as a source."""

import asyncio
import re
import sys
import uuid
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from dynaferry.base.concurrency import on_callers_thread
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import Evidence, SourceIdentity, SourceInfo, SourceRequest
from dynaferry.formats.batcher import batch_per_part
from dynaferry.model.batches import Batch, Omissions, Position
from dynaferry.runtime.ratelimit.limiter import RateLimiter

_NAME = "the frame"
_SERIES = "A Series has no columns. Pass series.to_frame(), or series.to_list() if it holds dicts."
_REFUSED = {
    ("pandas", "Series"): _SERIES,
    ("polars", "Series"): _SERIES,
    ("polars", "LazyFrame"): "A LazyFrame has no rows yet. Pass frame.collect().",
}


def is_frame(given: object) -> bool:
    kinds = [("pandas", "DataFrame"), *_REFUSED]
    return hasattr(type(given), "__arrow_c_stream__") or any(
        _is_instance(given, *kind) for kind in kinds
    )


def _is_instance(given: object, package: str, kind: str) -> bool:
    """Check an object's type without importing its package, as its owner will have done so."""
    return isinstance(given, getattr(sys.modules.get(package), kind, ()))


@asynccontextmanager
async def open_frame(request: SourceRequest, reporter: Reporter) -> AsyncIterator["FrameSource"]:
    for kind, refusal in _REFUSED.items():
        if _is_instance(request.address.given, *kind):
            raise DynaferryError(refusal)
    if request.twice and hasattr(type(request.address.given), "__next__"):
        raise _single_use_error()
    source = FrameSource(request, reporter)
    try:
        await source.inspect()
        yield source
    finally:
        # After Ctrl-C the caller's thread takes no more calls.
        if (task := asyncio.current_task()) and not task.cancelling():
            await on_callers_thread(source.close)


class FrameSource:
    """Reads a frame or a stream, on the thread that passed it in."""

    info: SourceInfo
    limiter: RateLimiter | None = None

    def __init__(self, request: SourceRequest, reporter: Reporter) -> None:
        self._request = request
        self._reporter = reporter
        self._first: Batch | None = None
        self._notes: list[str] = []
        self._count: int | None = None
        self._stream = ExitStack()

    async def inspect(self) -> None:
        first = self._first = await on_callers_thread(self._begin)
        for note in self._notes:
            self._reporter.note(note)
        identity = uuid.uuid4().hex
        self.info = SourceInfo(
            name=_NAME,
            identity=SourceIdentity(
                location=identity,
                records=identity,
                unresumable="it is a frame in memory",
                transient=True,
            ),
            options=frozenset({"empty", "null"}),
            evidence=Evidence(samples=[first], fully_sampled=first.last),
            size=self._count,
            estimated_items=self._count,
        )

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        batch, self._first = self._first or await on_callers_thread(self._begin), None
        # A stream does not say whether it can be read again, so an empty second read is the only
        # sign.
        if self.info.evidence.samples[0].count and not batch.count:
            raise _single_use_error()
        yield batch
        while not batch.last:
            batch = await on_callers_thread(self._next)
            yield batch

    async def confirm(self) -> None:
        """Do nothing, because the frame is the caller's own and there is nothing to compare."""

    def close(self) -> None:
        """Close the stream, because DuckDB runs no other query on its connection until then."""
        self._stream.close()

    def _begin(self) -> Batch:
        self.close()
        is_pandas = _is_instance(self._request.address.given, "pandas", "DataFrame")
        self._batches, left_out = self._from_pandas() if is_pandas else self._from_arrow()
        first = self._next()
        first.omissions = Omissions(columns=left_out) if left_out else None
        return first

    def _next(self) -> Batch:
        batch = next(self._batches)
        batch.progress = batch.count if self._count else 0
        return batch

    def _from_pandas(self) -> tuple[Iterator[Batch], frozenset[str]]:
        from dynaferry.formats.arrow.pandas_rows import PandasRows

        request, frame = self._request, self._request.address.given
        _check_names(list(frame.columns))
        self._count = len(frame)
        rows = PandasRows(frame, request.format.null, request.expected)
        return batch_per_part(rows.parts(), rows.batch, _NAME), rows.left_out

    def _from_arrow(self) -> tuple[Iterator[Batch], frozenset[str]]:
        from dynaferry.formats.arrow.streams import (
            open_stream,
            parts_of,
            refuse_opaque_columns,
            with_legends,
        )
        from dynaferry.formats.arrow.to_items import rows_of
        from dynaferry.formats.parquet.tags import holds_tagged_items, tagged_batches

        request, frame = self._request, self._request.address.given
        if _is_instance(frame, "polars", "DataFrame"):
            _check_polars_types(frame)
            self._count = frame.height
        elif _is_instance(frame, "pyarrow", "Table") or _is_instance(
            frame, "pyarrow", "RecordBatch"
        ):
            self._count = frame.num_rows
        elif _is_instance(frame, "duckdb", "DuckDBPyRelation"):
            _check_duckdb_types(frame)
        reader = self._stream.enter_context(open_stream(frame, _NAME))
        _check_names(reader.schema.names)
        refuse_opaque_columns(reader.schema)
        if holds_tagged_items(reader.schema, _NAME):
            tagged = parts_of(reader, lambda part: part, _NAME)
            return tagged_batches(reader.schema, tagged, _NAME), frozenset()
        null, expected = request.format.null, request.expected
        rows = rows_of(reader.schema, _NAME, count=self._count, null=null, expected=expected)
        self._notes = rows.notes
        batches = with_legends(reader, _NAME, in_memory=self._count is not None)
        parts = parts_of(batches, lambda part: rows.records(part, part), _NAME)
        return batch_per_part(parts, rows.batch, _NAME), rows.left_out


def _check_names(names: Sequence[Any]) -> None:
    for name, count in Counter(names).items():
        if isinstance(name, tuple):
            raise DynaferryError(
                f"The frame's columns have several levels, as in {name!r}. Give each one name, as "
                "with frame.columns = ['_'.join(map(str, name)) for name in frame.columns]."
            )
        if not isinstance(name, str):
            raise DynaferryError(
                f"The frame has a column named {name}, and an attribute's name is text. Name its "
                "columns, or pass frame.rename(columns=str)."
            )
        if count > 1:
            raise DynaferryError(
                f"The frame has {count} columns named {quoted(name)}. Rename or drop all but one."
            )


def _check_polars_types(frame: Any) -> None:
    for name, kind in frame.schema.items():
        # Arrow would be given the objects' addresses, as binary values.
        if kind == sys.modules["polars"].Object:
            raise DynaferryError(
                f"The frame's column {quoted(name)} holds Python objects, which Arrow cannot read. "
                "Pass frame.iter_rows(named=True)."
            )


def _check_duckdb_types(relation: Any) -> None:
    for name, kind in zip(relation.columns, map(str, relation.types), strict=True):
        # Arrow would be given a negative number for a large one, and a variant's inner bytes.
        if found := re.search(r"\b(UHUGEINT|VARIANT)(?=$|[,)\[])", kind):
            raise DynaferryError(
                f"The frame's column {quoted(name)} has DuckDB's own type {found[1]}, which Arrow "
                "cannot read. Cast it to text, or leave it out."
            )


def _single_use_error() -> DynaferryError:
    return DynaferryError(
        "This job reads its source twice, and an Arrow stream runs once. Pass a table, as from "
        "reader.read_all(), or write the stream to a file first."
    )
