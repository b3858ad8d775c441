"""A transfer's parsing and encoding, which move to the crew's workers if that is faster."""

import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from dynaferry.base.cores import can_afford_double_work
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.touches import Touches
from dynaferry.engine.pipeline.encoding_ahead import Piece, encoded_ahead, first_piece
from dynaferry.engine.pipeline.library_state import library_state, modules_of
from dynaferry.model.batches import Batch, Position, Unparsed
from dynaferry.model.transforms import Script
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.workers.crew import Crew, Task
from dynaferry.runtime.workers.parcels import Parcel, UnsendableError
from dynaferry.state.checkpointer import Checkpointer

# A table's default quota takes this many writes a second.
_QUOTA = 40_000
_COSTLY = Touches.TRANSFORM | Touches.MASKS | Touches.FILTER

_Encode = Callable[[Batch | Unparsed], Piece]


def may_share(plan: Plan, sink: Sink) -> bool:
    """Return whether workers could help. One process outruns a table, unless shaping is costly."""
    if plan.shape.limit is not None:
        return False
    if plan.edit:
        return plan.shape.transform is not None
    if plan.touches & _COSTLY:
        return True
    # One process normalises an item once for both sides of a comparison, and workers do it twice.
    return can_afford_double_work() if plan.digests else sink.spools


class SharedEncoding:
    """Gives a transfer its `feed`. Reading, writing and all state stay in this process."""

    def __init__(
        self, source: Source, plan: Plan, sink: Sink, checkpointer: Checkpointer, crew: Crew
    ) -> None:
        self._source, self._checkpointer, self._has_quota = source, checkpointer, not sink.spools
        self._began = time.monotonic()
        self._read_before, self._progress_before = checkpointer.counts.read, checkpointer.progress
        self._parts = self._records = 0
        self._progress = 0.0
        self._task = Task(
            crew,
            _encoding(plan),
            most=None,
            parcel=partial(_parcel, plan),
            share_done=self._share_done,
        )

    async def feed(self, part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        pieces = encoded_ahead(self._source, part, position, self._task.run, self._ahead)
        self._parts += 1
        try:
            async with aclosing(pieces):
                async for writes in pieces:
                    self._records += writes.batch.count
                    self._progress += writes.batch.progress
                    yield writes
                    del writes
        finally:
            self._parts -= 1

    def close(self) -> None:
        self._task.close()

    def _ahead(self) -> int:
        return math.ceil(self._task.ahead / self._parts)

    def _share_done(self) -> float | None:
        """Return how much of this run is encoded, or 1 if encoding sooner would gain nothing."""
        stored = self._checkpointer.counts.read - self._read_before
        if self._has_quota and (
            stored < self._records / 2 or stored > _QUOTA * (time.monotonic() - self._began)
        ):
            return 1
        # A table's count of its items is hours old, and may be far too low.
        size = (self._source.info.size or 0) - self._progress_before
        return self._progress / size if self._progress <= size > 0 else None


def _encoding(plan: Plan) -> _Encode:
    return partial(first_piece, Encoder(plan))


def _parcel(plan: Plan) -> Parcel[Callable[[], _Encode]]:
    """Pack the plan with the very function that runs here, so that its file is not run again."""
    from dynaferry.engine.pipeline.stateless import modules_if_stateless

    transform = plan.shape.transform
    if transform is None:
        return Parcel(partial(_encoding, plan))
    function = transform.loaded() if isinstance(transform, Script) else transform
    modules = modules_if_stateless(function)
    if modules is None:
        raise UnsendableError("it may hold state")
    plan = replace(plan, shape=replace(plan.shape, transform=function))
    used = modules_of(modules.standard)
    return Parcel(partial(_encoding_if_alike, plan, used, library_state(used)), modules.own)


def _encoding_if_alike(plan: Plan, modules: list[str], state: list[Any]) -> _Encode:
    if library_state(modules) != state:
        raise UnsendableError("the program has changed the standard library")
    return _encoding(plan)
