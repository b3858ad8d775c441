"""A source whose records go through a job's filters."""

from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.commands.embulk.filters import Filter, Schema, Step
from dynaferry.commands.embulk.rows import position_fields, rows_of
from dynaferry.commands.embulk.typecasts import type_of
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.model.batches import Batch, ChangeEvents, Items, Position, Unreadable
from dynaferry.model.shaper import Cells, without_empty
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import digest_of


@dataclass
class FilteredInput:
    """Opens the source `inner` and filters it.

    `types` are the column types that the job declares.
    """

    inner: Any
    filters: Sequence[Filter]
    types: Mapping[str, str]

    @property
    def path(self) -> Any:
        return getattr(self.inner, "path", None)

    @property
    def identity(self) -> str:
        return digest_of(getattr(self.inner, "identity", None), msgspec.to_builtins(self.filters))

    @asynccontextmanager
    async def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AsyncIterator[Source]:
        # The columns that the job needs may be ones that the filters make.
        request = replace(request, expected=frozenset())
        async with self.inner.open_source(request, runtime, reporter) as source:
            yield FilteredSource(source, self.filters, self.types, reporter)


@dataclass(kw_only=True)
class _Filtered(Items):
    """A batch of filtered records that keeps the originals.

    A reject holds its record as it was read, so that it is filtered only once when it is fixed and
    loaded.
    """

    before: Batch

    def slice(self, start: int, stop: int | None = None) -> Self:
        return replace(super().slice(start, stop), before=self.before.slice(start, stop))

    def original(self, record: Cells, index: int) -> tuple[str, Any]:
        return _as_read(self.before, index)


def _as_read(batch: Any, index: int) -> tuple[str, Any]:
    position = bisect_left(batch.indexes, index)
    form, content = batch.original(batch.records[position], index)
    return form, content


class FilteredSource:
    """A source that filters another's records one for one, and keeps their positions."""

    def __init__(
        self, inner: Source, filters: Sequence[Filter], types: Mapping[str, str], reporter: Reporter
    ) -> None:
        self.inner = inner
        self._filters = filters
        self._reporter = UniqueNotes(reporter)
        self._plans: dict[tuple[tuple[str, ...] | None, bool], tuple[Schema, list[Step]]] = {}
        info = inner.info
        self._types = {
            n: types.get(n) or kind for n, kind in _sampled_types(info.evidence.samples).items()
        }
        if info.parts.change_stages:
            raise self._has_changes()
        self.info = replace(
            info,
            identity=replace(
                info.identity,
                records=[info.identity.records, digest_of(msgspec.to_builtins(filters))],
            ),
            evidence=replace(
                info.evidence, samples=[self._filtered(sample) for sample in info.evidence.samples]
            ),
            parts=replace(
                info.parts,
                # A worker or an export would give the records without the filters.
                reopen=None,
            ),
            options=info.options - {"via_export"},
            keys=None,
            origin=replace(info.origin, definition=None),
        )

    @property
    def limiter(self) -> RateLimiter | None:
        return self.inner.limiter

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        async with aclosing(self.inner.read(part, after)) as batches:
            async for batch in batches:
                yield self._filtered(batch)

    async def confirm(self) -> None:
        await self.inner.confirm()

    def _filtered(self, batch: Batch) -> Batch:
        if isinstance(batch, ChangeEvents):
            raise self._has_changes()
        if not batch.records and batch.columns is None:
            return batch
        form = (batch.columns, not batch.records)
        if form not in self._plans:
            self._plans[form] = self._plan(*form)
        schema, steps = self._plans[form]
        records = rows_of(batch)
        for index, cells in enumerate(records):
            if isinstance(cells, Unreadable):
                continue
            try:
                for step in steps:
                    cells = step(cells)
                if not schema.tabular:
                    cells = {name: cell or {"NULL": True} for name, cell in cells.items()}
                records[index] = cells
            except BadRecordError as error:
                records[index] = Unreadable(str(error), *_as_read(batch, index))
        columns = tuple(schema.types) if schema.tabular else None
        return _Filtered.of(records, columns=columns, before=batch, **position_fields(batch))

    def _plan(self, columns: tuple[str, ...] | None, empty: bool) -> tuple[Schema, list[Step]]:
        info, tabular = self.inner.info, columns is not None
        schema = Schema(
            types=self._types if columns is None else {n: self._types.get(n) for n in columns},
            tabular=tabular,
            complete=(tabular or info.evidence.fully_sampled) and not info.of_rejects,
            note=self._reporter.note,
            empty=empty,
        )
        steps = []
        for filter in self._filters:
            schema, step = filter.plan(schema)
            steps.append(step)
        return schema, steps

    def _has_changes(self) -> DynaferryError:
        return DynaferryError(
            f"{self.inner.info.name} holds changes, which the job's filters cannot follow. Load "
            "it with `dynaferry copy`."
        )


def _sampled_types(samples: Sequence[Batch]) -> dict[str, str | None]:
    """Return each column's type in the samples, or `None` for a column with several types."""
    found: dict[str, set[str | None]] = {}
    for sample in samples:
        for name in sample.names():
            found.setdefault(name, set())
        for cells in sample.cells():
            for name, value in without_empty(cells).items():
                if "NULL" not in value:
                    found[name].add(type_of(value))
    return {name: kinds.pop() if len(kinds) == 1 else None for name, kinds in found.items()}
